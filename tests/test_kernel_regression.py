"""Kernel regression, kernel ridge and Gaussian processes, against outside answers."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn import gaussian_process, kernel_approximation, kernel_ridge, linear_model
from sklearn.gaussian_process import kernels
from sklearn.pipeline import make_pipeline

import fastglm
from benchmarks.kernel_datasets import waves
from fastglm import (
    RBF,
    GaussianProcessRegressor,
    KernelFeatures,
    KernelRegression,
    KernelRidge,
    Laplacian,
    Matern,
    rbf_kernel,
)
from fastglm.kernel import exact, least_squares, selection
from fastglm.kernel.likelihood import Evaluation, Search
from fastglm.kernel.sample import Sample
from tests.support import run_python
from tests.test_kernel_models import peak_bytes

X, Y = waves(300, 5)
NEW, NEW_Y = waves(200, 5, seed=1)
WEIGHTS = np.random.default_rng(0).uniform(0.2, 3, 300)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear"])
def test_ridge_matches_scikit_learn(kernel):
    options = {"kernel": kernel, "gamma": 0.2, "alpha": 0.1}
    both = np.column_stack([Y, Y**2])
    theirs = kernel_ridge.KernelRidge(**options).fit(X, both, WEIGHTS)
    ours = KernelRidge(fit_intercept=False, standardize=False, **options).fit(X, both, WEIGHTS)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-7)
    assert_allclose(ours.score(X, both, WEIGHTS), theirs.score(X, both, WEIGHTS))


def test_the_attributes_reproduce_the_predictions():
    model = GaussianProcessRegressor(length_scale="per_column").fit(X * 7 + 3, Y)
    new, centers = ((rows - model.shift_) * model.scale_ for rows in (NEW, model.centers_))
    expected = model.intercept_ + model.kernel_(new, centers) @ model.dual_coef_
    assert_allclose(model.predict(NEW), expected, atol=1e-9)


def test_linear_kernel_ridge_is_ridge_with_a_free_intercept():
    expected = linear_model.Ridge(30).fit(X + 3, Y + 50, WEIGHTS).predict(NEW)
    for centers in ("all", 20):
        model = KernelRidge("linear", alpha=30, standardize=False, centers=centers)
        assert_allclose(model.fit(X + 3, Y + 50, WEIGHTS).predict(NEW), expected)


@pytest.mark.parametrize("kind", [KernelRidge, KernelRegression, GaussianProcessRegressor])
def test_a_constant_is_predicted_everywhere(kind):
    model = kind().fit(np.arange(10.0)[:, None], np.full(10, 1000.0))
    assert_array_equal(model.predict([[-1e6], [4.5], [30]]), 1000)


@pytest.mark.parametrize(("alpha", "precisions"), [(0.5, ["float32"]), (1e-6, ["float64"])])
def test_a_float32_factor_is_refined_to_float64_accuracy(alpha, precisions, monkeypatch):
    seen, original = [], exact.Factor.__init__
    monkeypatch.setattr(exact, "WORTH_REFINING", 100)
    monkeypatch.setattr(
        exact.Factor, "__init__", lambda self, A: original(self, A) or seen.append(A.dtype)
    )
    model = KernelRidge(gamma=0.2, alpha=alpha).fit(X, Y)
    assert seen == precisions
    assert_allclose(model.predict(X) + alpha * model.dual_coef_, Y, rtol=0, atol=1e-9)
    assert abs(model.dual_coef_.sum()) < 1e-9 * abs(model.dual_coef_).sum()


def test_no_ridge_interpolates_even_with_copies():
    model = KernelRidge(alpha=0).fit(np.vstack([X[:50], X[:5]]), np.append(Y[:50], Y[:5]))
    assert_allclose(model.predict(X[:50]), Y[:50], atol=1e-9)


def test_centres_match_nystroem_and_ridge_without_holding_the_features():
    many, y = waves(60_000, 5)
    features = kernel_approximation.Nystroem(gamma=0.2, n_components=200, random_state=0)
    theirs = make_pipeline(features, linear_model.Ridge(0.1)).fit(many, y)
    ours = KernelRidge(gamma=0.2, alpha=0.1, centers=features.components_, tol=1e-13)
    assert ours.fit(many, y).n_iter_ > 2
    assert_allclose(ours.predict(NEW), theirs.predict(NEW), atol=1e-5)
    assert peak_bytes(lambda: ours.fit(many, y)) < 60_000 * 200 * 8 / 3
    with pytest.warns(fastglm.ConvergenceWarning, match="max_iter"):
        assert not ours.set_params(max_iter=1).fit(many, y).converged_


def test_all_rows_as_centres_give_the_exact_ridge_even_if_most_are_redundant():
    fits = [KernelRidge(alpha=0.01, centers=c).fit(X[:, :1], Y) for c in ("all", 300)]
    assert len(fits[1].centers_) < 40
    assert_allclose(fits[1].predict(X[:, :1]), fits[0].predict(X[:, :1]), atol=1e-6)


@pytest.mark.parametrize("centers", ["auto", 40])
def test_alpha_zero_is_the_pseudo_inverse(centers):
    model = KernelRegression(gamma=0.5, alpha=0, centers=centers).fit(X, Y)
    basis = np.column_stack([np.ones(300), rbf_kernel(X, model.centers_, 0.5)])
    assert basis.shape[1] == (301 if centers == "auto" else 41)
    assert_allclose([model.intercept_, *model.coef_], np.linalg.pinv(basis) @ Y, atol=1e-8)


def test_features_under_a_linear_model_are_the_same_regression():
    ours = KernelRegression(centers=50, alpha=1e-3).fit(X, Y)
    pipeline = make_pipeline(KernelFeatures(centers=50), fastglm.LinearRegression(alpha=1e-3))
    assert_allclose(pipeline.fit(X, Y).predict(NEW), ours.predict(NEW), atol=1e-8)
    whitened = KernelFeatures(gamma=0.3, whiten=True).fit_transform(X)
    assert_allclose(whitened @ whitened.T, rbf_kernel(X, gamma=0.3), atol=1e-8)


def test_the_chosen_ridge_minimises_the_error_of_refits_without_each_row(monkeypatch):
    monkeypatch.setattr(selection, "CAUTION", 0)
    x, y, weights = X[:40], Y[:40], WEIGHTS[:40]
    model = KernelRegression(gamma=0.1).fit(x, y, weights)
    basis = rbf_kernel(x, gamma=0.1)

    def score(ridge):
        held_out = [
            linear_model.Ridge(ridge)
            .fit(basis, y, weights * (np.arange(40) != i))
            .predict(basis)[i]
            for i in range(40)
        ]
        spread = y - np.average(y, weights=weights)
        return 1 - weights @ (y - held_out) ** 2 / (weights @ spread**2)

    ridge = model.alpha_ * weights.sum()
    assert_allclose(model.cv_score_, score(ridge))
    assert model.cv_score_ > max(score(ridge * 2), score(ridge / 2))


@pytest.mark.parametrize(
    ("model", "n_rows"),
    [
        (KernelRegression(), 300),
        (KernelRegression(centers=150), 20_000),
        (GaussianProcessRegressor(), 300),
        (GaussianProcessRegressor(centers=150, tuning_rows=500), 20_000),
    ],
    ids=repr,
)
def test_defaults_find_a_narrow_width(model, n_rows):
    rng = np.random.default_rng(0)
    x, new = rng.uniform(0, 60, (n_rows, 1)), np.linspace(1, 59, 100)[:, None]
    model.fit(x, np.sin(x[:, 0]) + 0.1 * rng.standard_normal(n_rows))
    assert np.std(model.predict(new) - np.sin(new[:, 0])) < (0.05 if n_rows < 1000 else 0.01)


def test_a_few_rows_on_a_line_explode_less_with_caution(monkeypatch):
    def explosions():
        rng, grid = np.random.default_rng(0), np.linspace(-4, 4, 50)[:, None]
        lines = [(x, x[:, 0] + rng.normal(0, 0.2, 15)) for x in rng.standard_normal((40, 15, 1))]
        return sum(np.std(KernelRegression().fit(*xy).predict(grid) - grid.T) for xy in lines)

    cautious = explosions()
    monkeypatch.setattr(selection, "CAUTION", 0)
    assert cautious <= explosions() / 2


def test_large_squares_are_factored_by_blocks(monkeypatch):
    expected = KernelRidge(alpha=0.01).fit(X, Y).dual_coef_
    monkeypatch.setattr(exact, "LARGEST_THREADED_SQUARE", 100)
    monkeypatch.setattr(exact, "BLOCK", 70)
    assert_allclose(KernelRidge(alpha=0.01).fit(X, Y).dual_coef_, expected, atol=1e-8)
    assert not exact.Factor(np.diag([1.0] * 150 + [-1])).exists


def test_centres_that_the_sample_misses_are_fitted_with_the_whole_gram_matrix(monkeypatch):
    monkeypatch.setattr(least_squares, "sketch_size", lambda _: 10)
    model = KernelRidge(alpha=1e-6, centers=300).fit(X, Y)
    assert 15 < model.n_iter_ < 30
    assert_allclose(model.predict(NEW), KernelRidge(alpha=1e-6).fit(X, Y).predict(NEW), atol=1e-5)


def test_centres_are_seeded_distinct_training_rows():
    many = np.repeat(waves(2100, 5)[0], 2, axis=0)
    first, again, other = (KernelFeatures(random_state=s).fit(many).centers_ for s in (0, 0, 1))
    assert len(np.unique(first, axis=0)) == 2000
    assert_allclose(rbf_kernel(first, many).max(axis=1), 1)
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [("rbf", kernels.RBF), ("matern", kernels.Matern)],
)
@pytest.mark.parametrize("lengths", [1.5, [1, 2, 3, 4, 5]])
@pytest.mark.parametrize("centers", ["all", 300])
def test_a_given_process_matches_scikit_learn(kernel, shape, lengths, centers):
    theirs = gaussian_process.GaussianProcessRegressor(
        2.0 * shape(lengths), alpha=0.1 / WEIGHTS, optimizer=None
    ).fit(X, Y)
    options = {"length_scale": lengths, "centers": centers, "fit_intercept": False}
    ours = GaussianProcessRegressor(kernel, alpha=0.1, signal_variance=2, **options)
    ours.fit(X, Y, WEIGHTS)
    assert_allclose(ours.log_marginal_likelihood_value_, theirs.log_marginal_likelihood_value_)
    assert_allclose(ours.length_scale_, lengths)
    for option in ({"return_std": True}, {"return_cov": True}):
        pairs = zip(ours.predict(NEW, **option), theirs.predict(NEW, **option), strict=True)
        for found, expected in pairs:
            assert_allclose(found, expected, atol=1e-7)


def test_centres_and_the_exact_process_agree_about_the_intercept():
    exact, projected = (GaussianProcessRegressor(centers=c).fit(X, Y + 9) for c in ("all", 300))
    assert_allclose(projected.intercept_, exact.intercept_, rtol=1e-6)
    assert_allclose(projected.log_marginal_likelihood_value_, exact.log_marginal_likelihood_value_)
    assert_allclose(projected.predict(NEW, True), exact.predict(NEW, True), atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("option", "start"), [("auto", 1.0), ("per_column", np.ones(5))])
def test_tuning_reaches_the_likelihood_of_scikit_learn(option, start):
    kernel = kernels.ConstantKernel() * kernels.RBF(start) + kernels.WhiteKernel()
    theirs = gaussian_process.GaussianProcessRegressor(kernel).fit(X, Y)
    ours = GaussianProcessRegressor(length_scale=option, standardize=False, fit_intercept=False)
    reached = ours.fit(X, Y).log_marginal_likelihood_value_
    assert reached > theirs.log_marginal_likelihood_value_ - 1e-3
    logs = np.log([ours.signal_variance_, *ours.length_scale_[: np.size(start)], ours.alpha_])
    assert_allclose(theirs.log_marginal_likelihood(logs), reached)


@pytest.mark.parametrize("kernel", [RBF(), Laplacian(), Matern(nu=0.5), Matern(nu=2.5)])
@pytest.mark.parametrize("n_widths", [1, 5])
def test_the_gradient_of_the_likelihood(kernel, n_widths):
    logs = np.linspace(-2, -1, n_widths + 2)
    sample = Sample(X, Y[:, None], WEIGHTS, np.arange(300))
    search = Search(kernel.form(1.0), sample, True, logs, np.ones(len(logs), bool), 1.0).on(sample)
    expected = approx_fprime(logs, lambda at: Evaluation(search, at).value, 1e-7)
    assert_allclose(Evaluation(search, logs).derivatives()[0], expected, atol=1e-3)


def test_a_smooth_curve_on_a_long_axis():
    x = np.linspace(0, 1e4, 20)[:, None]
    middles = (x[1:] + x[:-1]) / 2
    model = GaussianProcessRegressor().fit(x, np.sin(x[:, 0] / 2000))
    assert_allclose(model.predict(middles), np.sin(middles[:, 0] / 2000), atol=1e-3)


@pytest.mark.parametrize("alpha", ["auto", 1e-10, 0])
@pytest.mark.parametrize("second", [1.0, 1.001])
def test_a_copied_row_under_a_huge_variance(alpha, second):
    x = np.array([[0.0], [1], [1], [2], [3]])
    model = GaussianProcessRegressor(RBF(0.5), signal_variance=1e8, alpha=alpha)
    means, deviations = model.fit(x, [0, 1, second, 0, -1]).predict(x, return_std=True)
    assert_allclose(means, [0, 1, 1, 0, -1], atol=2e-3)
    assert (deviations < 0.1).all()


def test_intervals_cover_new_rows_and_copies_do_not_hide_the_noise():
    model = GaussianProcessRegressor().fit(np.vstack([X, X[:100]]), np.append(Y, Y[:100]))
    means, deviations = model.predict(NEW, return_std=True, with_noise=True)
    assert 0.88 < np.mean(abs(NEW_Y - means) < 1.96 * deviations) < 0.99


def test_samples_have_the_posterior_moments():
    model, new = GaussianProcessRegressor().fit(X[:40], Y[:40]), NEW[[0, 1, 1, 2]]
    mean, covariance = model.predict(new, return_cov=True)
    draws = model.sample_y(new, 100_000)
    assert_allclose(draws.mean(axis=1), mean, atol=0.01)
    assert_allclose(np.cov(draws), covariance, atol=0.02 * covariance.max())


def test_tuning_holds_few_squares():
    many, y = waves(1200, 5)
    model = GaussianProcessRegressor(length_scale="per_column")
    model.fit(X, Y)
    with fastglm.config(threads=1):
        assert peak_bytes(lambda: model.fit(many, y)) < 3 * 8 * 1200**2


def test_the_example():
    done = run_python("examples/kernels.py")
    assert (done.returncode, done.stderr) == (0, "")
    line, *curves = map(float, re.findall(r"R2 (\S+)", done.stdout))
    assert line < 0.3 < 0.6 < min(curves)
