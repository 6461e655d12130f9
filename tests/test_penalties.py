"""The lasso and elastic net, bounds, paths and cross-validation."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn import linear_model
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import GroupKFold, KFold

import fastglm
from fastglm import GLM, LinearRegression, LogisticRegression, PoissonRegression
from fastglm.linear import homotopy, working_set
from fastglm.linear._passes import NO_CURVATURE
from fastglm.linear.validation import stratified_folds
from tests.support import MODELS, T_X, T_Y, means, problem, seeds


@pytest.fixture(params=["matrix", "columns"])
def route(request, monkeypatch):
    """Either solver, with a working set so small that its checks have to enlarge it."""
    monkeypatch.setattr(homotopy, "_suits_matrix", lambda *_: request.param == "matrix")
    monkeypatch.setattr(working_set, "CANDIDATES", 2)
    monkeypatch.setattr(working_set, "CANDIDATES_PER_ACTIVE", 0)


def violation(model, *data):
    """How far a fit is from the conditions of the optimum, as a gradient."""
    fit = model._revisit(*data)
    problem, x = fit.problem, fit.x
    gradient = problem.data.sums(problem.likelihood, x, NO_CURVATURE).gradient + problem.ridge * x
    lasso = 0 if problem.lasso is None else problem.lasso
    step = x - gradient
    step = np.sign(step) * np.maximum(abs(step) - lasso, 0)
    step = step if problem.bounds is None else step.clip(*problem.bounds)
    return abs(step - x)[problem.places].max()


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("kind", MODELS)
def test_every_family_reaches_the_optimum(kind, form, route):
    X, y = problem(kind, 80, 30)
    rng = np.random.default_rng(1)
    X, weights = form(X * (rng.random(X.shape) < 0.6)), rng.integers(3, size=80)
    offset = rng.normal(0, 0.2, (80, 3) if kind == "softmax" else 80)
    factors = np.r_[0, rng.uniform(0.5, 2, 29)]
    options = {"penalty_factor": factors, "bounds": (-0.15, None), "standardize": True}
    model = MODELS[kind](alpha=0.03, l1_ratio=0.8, tol=1e-13, **options).fit(X, y, weights, offset)
    assert violation(model, X, y, weights, offset) < 1e-6
    assert 0 < np.count_nonzero(model.coef_) < model.coef_.size
    assert model.coef_.min() == -0.15


@pytest.mark.parametrize("capacity", [15, 2000])
def test_a_sparse_lasso_by_the_gram_matrix_of_its_working_set(capacity, monkeypatch):
    monkeypatch.setattr(working_set, "MAX_GRAM_SIZE", capacity)
    rng = np.random.default_rng(0)
    X, weights = sp.random_array((3000, 600), density=0.01, rng=rng).tocsr(), rng.random(3000)
    y = X[:, :60] @ rng.normal(size=60) + rng.normal(0, 0.1, 3000)
    model = LinearRegression(alpha=2e-4, l1_ratio=1, tol=1e-13).fit(X, y, weights)
    oracle = linear_model.Lasso(2e-4, tol=1e-12).fit(X, y, weights)
    assert_allclose(model.coef_, oracle.coef_, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "negative_binomial"])
def test_a_path_is_the_fits_one_by_one(kind, l1_ratio, route):
    X, y = problem(kind, 150, 12)
    model = MODELS[kind](l1_ratio=l1_ratio, standardize=True, alphas=12)
    path = model.path(X, y)
    assert not hasattr(model, "coef_")
    if l1_ratio:
        assert path.n_nonzero[0] == 0
        assert model.path(X, y, alphas=[0.999 * path.alphas[0]]).n_nonzero[0] > 0
    for at in (0, 4, 11):
        model.set_params(alpha=path.alphas[at], tol=1e-13).fit(X, y)
        assert_allclose(path.objectives[at], model.objective_, rtol=1e-9)
        assert_allclose(path.deviances[at], model.deviance_, rtol=1e-5)
        assert_allclose(path.coefs[at], model.coef_, atol=3e-4)
        assert_allclose(path.intercepts[at], model.intercept_, atol=3e-4)
        if kind == "ordinal":
            assert_allclose(path.thresholds[at], model.thresholds_, atol=3e-4)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(300, 20), (40, 1200)])
def test_lasso_path_against_scikit_learn(shape, intercept):
    X, y = problem("gaussian", *shape)
    X = X + X[:, :1] + 0.3
    path = LinearRegression(l1_ratio=1, standardize=False, fit_intercept=intercept).path(X, y)
    peer = linear_model.Lasso(fit_intercept=intercept, tol=1e-11, max_iter=10**6)
    for at in (5, 40, 70):
        peer.set_params(alpha=path.alphas[at]).fit(X, y)
        theirs = np.mean((peer.predict(X) - y) ** 2) / 2 + peer.alpha * abs(peer.coef_).sum()
        errors = X @ path.coefs[at] + path.intercepts[at] - y
        ours = np.mean(errors**2) / 2 + peer.alpha * abs(path.coefs[at]).sum()
        assert_allclose([ours, path.objectives[at]], theirs, rtol=2e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [3.0, 1e-9])
def test_a_wide_ridge_against_scikit_learn(alpha, intercept):
    X, y = problem("gaussian", 30, 1200)
    X, Y, weights = X + 1, np.column_stack([y, y**2]), 1 + np.arange(30) % 3
    model = LinearRegression(alpha=alpha, fit_intercept=intercept).fit(X, Y, weights)
    peer = linear_model.Ridge(60 * alpha, fit_intercept=intercept, solver="svd").fit(X, Y, weights)
    assert_allclose(model.coef_, peer.coef_, atol=1e-10)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-8)
    assert model.n_iter_ == 1
    path = model.path(X, Y, weights, alphas=alpha * np.arange(1, 12))
    assert_allclose(path.coefs[-1], peer.coef_, atol=1e-10)
    loss = np.average((peer.predict(X) - Y) ** 2, axis=0, weights=weights).sum() / 2
    assert_allclose(path.objectives[-1], loss + alpha / 2 * (peer.coef_**2).sum())
    assert_allclose(path.deviances[-1], 120 * loss, atol=1e-12)


def test_several_targets_are_separate_lassos(route):
    X, y = problem("gaussian", 60, 9)
    Y, model = np.column_stack([y, X[:, 0] - y]), LinearRegression(alpha=0.1, l1_ratio=1)
    apart = [model.fit(X, target).coef_.copy() for target in Y.T]
    assert_allclose(model.fit(X, Y).coef_, apart, atol=1e-5)


def test_non_negative_least_squares_with_opposite_columns(route):
    X, y = problem("gaussian", 50, 8)
    X[:, 7] = -X[:, 6]
    for sign in (1, -1):
        model = LinearRegression(bounds=(0, None), fit_intercept=False).fit(X, sign * y)
        assert model.coef_.min() == 0
        assert_allclose(model.predict(X), X @ nnls(X, sign * y)[0], atol=1e-6)


def test_bounds_cure_separation_only_on_their_side():
    x = T_X.ravel()
    model = LogisticRegression(bounds=(None, 2)).fit(T_X, x)
    assert (model.coef_.item(), model.alpha_, model.separated_) == (2, 0, [])
    assert_allclose(model.intercept_, -1, atol=1e-6)
    with pytest.warns(fastglm.SeparationWarning):
        LogisticRegression(bounds=(0, None)).fit(T_X, x)
    with pytest.warns(fastglm.SeparationWarning):
        LogisticRegression(alpha=1, penalty_factor=[0]).fit(T_X, x)


def test_bounds_that_exclude_zero(route):
    X, y = problem("poisson")
    model = PoissonRegression(alpha=10, l1_ratio=1, bounds={0: (0.1, 0.2), "x1": (-1, -0.3)})
    assert_array_equal(model.fit(X, y).coef_, [0.1, -0.3, 0])
    assert_array_equal(model.path(X, y).coefs[0], [0.1, -0.3, 0])


def test_factors_by_name_and_by_level(route):
    X, y = problem("poisson", 300)
    frame = pd.DataFrame({"x": X[:, 0], "g": pd.qcut(X[:, 1], 3, labels=list("abc"))})
    model = PoissonRegression(alpha=9, l1_ratio=1, penalty_factor={"g": 0}).fit(frame, y)
    plain = PoissonRegression().fit(frame[["g"]], y)
    assert model.coef_names_ == ["x", "g[b]", "g[c]"]
    assert_allclose(model.coef_, [0, *plain.coef_], atol=1e-5)
    model.set_params(penalty_factor={"g[a]": 0, "g": 2}).fit(frame, y)
    assert_array_equal(model.coef_ != 0, [False, True, False, False])


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@settings(max_examples=5)
@given(seed=seeds)
def test_units_do_not_matter_to_a_chosen_alpha(l1_ratio, seed):
    X, y = problem("gaussian", 60, 5, seed)
    model = LinearRegression(alpha="cv", l1_ratio=l1_ratio, alphas=20)
    expected, moved = model.fit(X, y).predict(X), X * [1e-4, 1, 1e5, -3, 1] + [0, 2000, 0, 5, 0]
    assert_allclose(model.fit(moved, 1e3 * y).predict(moved) / 1e3, expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["poisson", "softmax", "ordinal"])
def test_weights_are_copies_under_standardising(kind):
    X, y = problem(kind, 100, 6)
    counts, model = np.arange(100) % 3, MODELS[kind](alpha=0.02, l1_ratio=1, standardize=True)
    expected = means(model.fit(X.repeat(counts, 0), y.repeat(counts)), X)
    assert_allclose(means(model.fit(sp.csr_array(X), y, counts), X), expected, atol=1e-4)


@pytest.mark.parametrize(("kind", "power"), [(PoissonRegression, 1), (LinearRegression, 0)])
def test_cross_validation_against_a_loop(kind, power):
    X, y = problem("poisson", 200, 10)
    rng, alphas = np.random.default_rng(0), np.geomspace(1, 1e-3, 12)
    weights, offset = rng.integers(4, size=200), rng.normal(0, 0.3, 200)
    splits = list(GroupKFold(4).split(X, y, np.arange(200) % 9))
    model = kind(alpha="cv", l1_ratio=0.5, alphas=alphas[::-1], cv=splits)
    results = model.fit(X, y, weights, offset).cv_results_

    def held_out(alpha, train, test):
        fold = kind(alpha=alpha, l1_ratio=0.5)
        fold.fit(X[train], y[train], weights[train], offset[train])
        predicted = fold.predict(X[test], offset[test])
        return mean_tweedie_deviance(y[test], predicted, sample_weight=weights[test], power=power)

    scores = np.array([[held_out(alpha, *split) for alpha in alphas] for split in splits])
    sizes = [weights[test].sum() for _, test in splits]
    mean = np.average(scores, 0, sizes)
    error = np.sqrt(np.average((scores - mean) ** 2, 0, sizes) / 3)
    assert_allclose([results.deviances, results.std_errors], [mean, error], rtol=1e-3)
    assert model.alpha_ == alphas[mean.argmin()]
    sparing = model.set_params(alpha="cv_1se").fit(X, y, weights, offset).alpha_
    assert sparing == alphas[mean <= mean.min() + error[mean.argmin()]].max() > results.alpha_min
    assert not hasattr(model.set_params(alpha=0.1).fit(X, y), "cv_results_")


@pytest.mark.parametrize("kind", MODELS)
def test_folds_are_seeded_and_threads_agree(kind, monkeypatch):
    monkeypatch.setattr("fastglm.backends.threads.MIN_SHARE_COST", 1e3)
    X, y = problem(kind, 3000, 8)
    results = []
    for threads, seed in ((1, None), (3, None), (1, 5)):
        with fastglm.config(threads=threads):
            model = MODELS[kind](alpha="cv", l1_ratio=0.5, alphas=8, random_state=seed).fit(X, y)
        results.append(pickle.loads(pickle.dumps(model)).cv_results_.fold_deviances)
    assert_allclose(results[0], results[1], rtol=1e-6)
    assert abs(results[0] - results[2]).max() > 1e-4


def test_folds_are_stratified_and_keep_a_lone_row_in_training():
    y = np.repeat([0, 1, 2], [90, 10, 1])
    posed = LogisticRegression()._pose(np.arange(101.0)[:, None], y, None, None, None)
    folds = stratified_folds(posed.problem, 5, np.random.default_rng(0))
    splits = [[side.matrix.rows for side in make()] for make in folds]
    assert [np.bincount(y[test], minlength=3).tolist() for _, test in splits] == [[18, 2, 0]] * 5
    assert all(len(np.union1d(*split)) == 101 for split in splits)
    assert all(np.ptp(test[:18]) > 40 for _, test in splits)


def test_a_warm_start_needs_fewer_steps(route):
    X, y = problem("logistic", 300, 20)
    model = LogisticRegression(alpha=0.01, l1_ratio=1, warm_start=True)
    cold = model.fit(X, y).objective_, model.n_iter_
    assert_allclose(model.fit(X, y).objective_, cold[0], rtol=1e-9)
    assert model.n_iter_ < cold[1]


def test_a_lasso_whose_usual_start_has_invalid_means(route):
    X, y = problem("gamma", 100, 5)
    offset = np.linspace(-3, 3, 100)
    model = GLM("gamma", link="identity", alpha=0.02, l1_ratio=1, tol=1e-12)
    assert violation(model.fit(X, y + 4, offset=offset), X, y + 4, None, offset) < 1e-5


def test_stopping_short_warns(route):
    X, y = problem("logistic")
    model = LogisticRegression(alpha=1e-3, l1_ratio=1, max_iter=1, tol=1e-14)
    with pytest.warns(fastglm.ConvergenceWarning, match="max_iter=1"):
        assert not model.fit(X, y).converged_
    with pytest.warns(fastglm.ConvergenceWarning, match="path stopped short"):
        model.path(X, y)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_are_named(value, route):
    X, y = problem("logistic", 30, 12)
    X[7, 9] = value
    for model in (LogisticRegression(alpha=alpha, l1_ratio=1) for alpha in (9.0, "cv")):
        for method in (model.fit, model.path):
            with pytest.raises(fastglm.InputError, match="column 9, row 7"):
                method(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": "auto", "l1_ratio": 1}, "needs a penalty"),
        ({"alpha": "auto", "penalty_factor": [1]}, "needs a penalty"),
        ({"l1_ratio": 1, "solver": "newton"}, "solver='auto'"),
        ({"bounds": (0, 1), "solver": "sgd"}, "solver='auto'"),
        ({"penalty_factor": [1, 2]}, "each of the 1 features"),
        ({"penalty_factor": [-1]}, "from 0 up"),
        ({"penalty_factor": {"age": 1}}, "names 'age'"),
        ({"bounds": (1, 0)}, "above the upper one for 'x0'"),
        ({"bounds": (np.nan, 0)}, "None for no limit"),
        ({"bounds": [(0, 1), (0, 1)]}, "no list of pairs"),
        ({"penalty_factor": pd.Series({"age": 1})}, "names 'age'"),
        ({"bounds": 0}, r"\(lower, upper\)"),
        ({"standardize": "yes"}, "True or False"),
        ({"standardize": np.ones(3)}, "True or False"),
        ({"alpha": "cv", "cv": 1}, "2 or more folds"),
        ({"alpha": "cv", "cv": [([0, 99], [1])]}, "pairs of train and test"),
        ({"alpha": "cv", "cv": GroupKFold(2)}, "For groups"),
        ({"alpha": "cv", "cv": iter(())}, "no split"),
        ({"alpha": "cv", "alphas": [0.1, 0]}, "above 0"),
        ({"alpha": "cv", "alphas": 0}, "above 0"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(fastglm.ParameterError, match=message):
        LogisticRegression(**{"alpha": 1.0, **options}).fit(T_X, T_Y)


def test_a_fold_without_a_class_is_refused():
    with pytest.raises(fastglm.InputError, match="lacks one of the classes"):
        LogisticRegression(alpha="cv", cv=KFold(2)).fit(T_X, np.sort(T_Y))
