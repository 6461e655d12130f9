"""The SVM solvers against their twins and LIBSVM."""

import threading
import time

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.metrics import log_loss

import fastglm
from fastglm import RBF, SVC, rbf_kernel
from fastglm.core.progress import Progress
from fastglm.kernel import dual, linear_svm, pairs
from fastglm.kernel.calibration import log_probabilities
from fastglm.pairwise.operator import Operator
from fastglm.reference import kernel as twin
from tests.support import problem, seeds


def signed_problem(seed, n_rows):
    X, y = problem("logistic", n_rows, 3, seed)
    y[:2] = 0, 1
    return X, 2 * y - 1, np.random.default_rng(seed).uniform(0.1, 3, n_rows)


def hinge_objective(X, signs, costs, w, b):
    return w @ w / 2 + costs @ np.maximum(1 - signs * (X @ w + b), 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("cache_bytes", [0, 40 * 8 * 90, 1e6])
@pytest.mark.parametrize("shared", [False, True])
@settings(max_examples=3)
@given(seeds)
def test_smo_matches_the_twin(dtype, cache_bytes, shared, seed):
    X, signs, costs = signed_problem(seed, 90)
    K, operator = rbf_kernel(X, gamma=1), Operator(RBF(1).form(1), X.astype(dtype))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dual, "ONE_SET", 0)
        patch.setattr(dual, "WORTH_CACHING", 0)
        patch.setattr(dual, "WORTH_SHARING", 0 if shared else 100)
        patch.setattr(dual, "working_set_size", lambda *_: 10)
        machine = dual.solve_dual(
            operator, np.arange(90), signs, costs, 1e-7, 10**6, cache_bytes, Progress()
        )
    a, intercept = twin.smo(K, signs, costs)
    assert machine.converged
    assert_allclose(K @ machine.coef + machine.intercept, K @ a + intercept, atol=1e-5)
    assert_allclose(machine.objective, signs @ a - a @ K @ a / 2, rtol=1e-6)


@pytest.mark.parametrize("method", ["interior", "smoothing", "coordinates"])
@pytest.mark.parametrize("sparse", [False, True])
@settings(max_examples=3)
@given(seeds)
def test_linear_solvers_match_the_twin(method, sparse, seed):
    X, signs, costs = signed_problem(seed, 30)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linear_svm, "MAX_COLUMNS", 0 if method == "coordinates" else 9)
        if method != "interior":
            patch.setattr(linear_svm, "QUICK", 0)
            patch.delattr(linear_svm, "solve_by_interior_point")
        points = sp.csr_array(X) if sparse else X
        machine = linear_svm.solve_linear(points, signs, costs, 1e-9, 10**8, Progress())
    w, b = twin.coordinate_ascent(X, signs, costs, 500)
    reached = hinge_objective(X, signs, costs, machine.coef, machine.intercept)
    assert machine.converged
    assert_allclose(machine.objective, reached)
    assert reached <= hinge_objective(X, signs, costs, w, b) * (1 + 1e-8)
    assert_allclose(machine.coef, w, atol=0.02)


@pytest.mark.parametrize("kind", ["logistic", "softmax"])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_matches_libsvm(kind, kernel):
    X, y = problem(kind, 700, 4)
    labels, weights = np.array(["a", "b", "c"])[y.astype(int)], 0.5 + np.arange(700) % 3
    options = {"kernel": kernel, "gamma": 0.2, "C": 0.5, "tol": 1e-6, "class_weight": {"a": 2}}
    if kernel == "linear":
        options |= {"tol": 1e-4, "C": 0.02}  # LIBSVM crawls otherwise
    theirs = svm.SVC(coef0=1, break_ties=True, **options).fit(X, labels, weights)
    ours = SVC(standardize=False, **options).fit(X, labels, weights)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    if kernel == "linear":
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    elif kernel == "rbf":
        assert_array_equal(ours.support_, theirs.support_)
        assert_array_equal(ours.n_support_, theirs.n_support_)
        assert_allclose(ours.support_vectors_, theirs.support_vectors_, atol=1e-14)
        assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=0.02)


@pytest.mark.parametrize(("n_rows", "width"), [(6500, 4), (1500, 300)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_large_fits_close_the_duality_gap_on_any_thread_count(n_rows, width, dtype):
    X, y = problem("logistic", n_rows, width)
    X, fits = X.astype(dtype), []
    for count in (1, 3):
        with fastglm.config(threads=count):
            fits.append(SVC(gamma=1 / width).fit(X, y))
    assert_array_equal(fits[0].dual_coef_, fits[1].dual_coef_)
    a, decisions = fits[0].dual_coef_[0], fits[0].decision_function(X)
    norm = a @ (decisions[fits[0].support_] - fits[0].intercept_)
    primal = norm / 2 + np.maximum(1 - (2 * y - 1) * decisions, 0).sum()
    assert_allclose(fits[0].objective_, abs(a).sum() - norm / 2, rtol=1e-6)
    assert_allclose(fits[0].objective_, primal, rtol=1e-4)


@pytest.mark.parametrize("standardize", [True, False])
def test_random_labels_on_huge_columns_finish_promptly(standardize):
    rng = np.random.default_rng(0)
    X, y = 1000 * rng.standard_normal((20, 2)), rng.integers(2, size=20)
    model = SVC("linear", standardize=standardize).fit(X, y)
    assert model.converged_ and model.n_iter_ < 100
    assert_allclose(model.decision_function(X), X @ model.coef_[0] + model.intercept_, atol=1e-9)


@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("shape", [(40_000, 10), (400, 200)])
def test_larger_linear_fits_reach_the_interior_point_optimum(scale, shape, monkeypatch):
    X, y = problem("logistic", *shape)
    X[:, 0] *= scale
    reached = SVC("linear", standardize=False).fit(X, y).objective_
    monkeypatch.setattr(linear_svm, "QUICK", np.inf)
    assert_allclose(reached, SVC("linear", standardize=False).fit(X, y).objective_, rtol=1e-4)


@pytest.mark.parametrize("n_rows", [100, 1000, 20_000])
def test_a_linear_fit_far_from_the_origin(n_rows):
    X, y = problem("logistic", n_rows)
    near, far = (SVC("linear", standardize=False).fit(X + shift, y) for shift in (0, 1e9))
    assert_allclose(far.objective_, near.objective_, rtol=1e-4)
    assert_allclose(far.decision_function(X + 1e9), near.decision_function(X), atol=0.05)


def test_tight_groups_far_apart_keep_float64():
    X, y = problem("logistic", 600, 2)
    X[:300] += 1e7
    found = SVC(gamma=1.0).fit(X, y).decision_function(X)
    X[:300] -= 1e7 - 100
    assert_allclose(found, svm.SVC(gamma=1.0).fit(X, y).decision_function(X), atol=0.01)


def test_ctrl_c_in_one_pair_ends_those_on_other_threads(monkeypatch):
    started, steps = threading.Event(), []

    def endless(*arguments):
        if threading.current_thread() is threading.main_thread():
            started.wait(10)
            raise KeyboardInterrupt
        for step in range(2000):
            started.set()
            time.sleep(0.005)
            steps.append(step)
            arguments[-1].record(0.0)

    monkeypatch.setattr(pairs, "solve_dual", endless)
    with fastglm.config(threads=2), pytest.raises(KeyboardInterrupt):
        SVC().fit(*problem("softmax", 600))
    assert 0 < len(steps) < 2000


def test_stopping_short_warns():
    with pytest.warns(fastglm.ConvergenceWarning, match="SVC stopped short"):
        assert not SVC(max_iter=10).fit(*problem("logistic", 1000)).converged_


@pytest.mark.parametrize("kind", ["logistic", "softmax"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_probabilities_are_calibrated_and_agree_with_predict(kind, kernel):
    X, y = problem(kind, 5000, 2, seed=3)
    X[:, 0] += y
    model = SVC(kernel, probability=True).fit(X[:1000], y[:1000])
    chances = model.predict_proba(X[1000:])
    assert_array_equal(model.classes_[chances.argmax(axis=1)], model.predict(X[1000:]))
    best = fastglm.LogisticRegression().fit(X, y).predict_proba(X[1000:])
    assert log_loss(y[1000:], chances) < log_loss(y[1000:], best) + 0.06
    assert abs(chances.max(axis=1).mean() - model.score(X[1000:], y[1000:])) < 0.03
    assert not hasattr(SVC(), "predict_proba")


def test_coupling_recovers_consistent_probabilities():
    logs = np.log(np.random.default_rng(0).dirichlet(np.full(4, 3), 9))
    first, second = np.triu_indices(4, 1)
    assert_allclose(log_probabilities((logs[:, second] - logs[:, first]).T, 4), logs)


def test_probabilities_for_classes_of_one_row():
    X = np.array([[0.0], [5], [10]])
    model = SVC(probability=True).fit(X, ["x", "y", "z"])
    assert model.predict(X).tolist() == ["x", "y", "z"]


def test_a_class_of_weight_zero_is_absent():
    X, y = problem("softmax", 100)
    model = SVC(class_weight={1: 0}).fit(X, y)
    assert model.classes_.tolist() == [0, 2]
    assert_allclose(
        model.decision_function(X), SVC().fit(X[y != 1], y[y != 1]).decision_function(X)
    )


@pytest.mark.parametrize("sparse", [False, True])
def test_wide_classes_that_separate_reach_the_optimum_of_libsvm(sparse, monkeypatch):
    monkeypatch.setattr(linear_svm, "QUICK", 0)
    rng = np.random.default_rng(0)
    X, signs = rng.normal(size=(80, 5000)), rng.choice([-1, 1], 80)
    X *= rng.random(X.shape) < (0.05 if sparse else 1)
    ours = SVC("linear", standardize=False).fit(sp.csr_array(X) if sparse else X, signs)
    theirs = svm.SVC(kernel="linear", tol=1e-10).fit(X, signs)
    reached = hinge_objective(X, signs, np.ones(80), ours.coef_[0], ours.intercept_[0])
    assert_allclose(reached, ours.objective_, rtol=1e-9)
    assert_allclose(reached, np.sum(theirs.coef_**2) / 2, rtol=1e-4)
