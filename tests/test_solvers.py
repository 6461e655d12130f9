"""The default solver on each of its routes, and aliasing and separation in hard cases."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import fastglm
from benchmarks import datasets
from fastglm import GLM, LinearRegression, LogisticRegression, PoissonRegression, SoftmaxRegression
from fastglm.linear import objectives, strategy
from tests.support import MODELS, fit_quietly, means, outcome, problem, seeds


def awkward(kind, n_rows, n_columns, seed=0):
    """Correlated, uncentred and heavy-tailed columns and rare flags, sorted by the outcome."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns)).cumsum(axis=1)
    X[:, 1], X[:, 2] = np.exp(X[:, 1]), rng.random(n_rows) < 40 / n_rows
    eta = np.tanh(X @ rng.normal(0, 1 / n_columns, n_columns)) + X[:, 2]
    y = outcome(kind, eta, rng)
    order = np.argsort(y)
    return X[order] + 50 * (np.arange(n_columns) > 2), y[order]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("shape", [(150_000, 6), (70_000, 90), (1500, 250)])
@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_auto_reaches_newtons_optimum(kind, shape, alpha):
    X, y = awkward(kind, *shape)
    exact = fit_quietly(MODELS[kind](alpha=alpha, solver="newton", tol=1e-12), X, y)
    model = fit_quietly(MODELS[kind](alpha=alpha), X, y)
    if kind == "negative_binomial":  # its deviance also moves with the dispersion
        for fit in (model, exact):
            fit.objective_ -= (fit.deviance_ / 2 + fit.log_likelihood_) / len(y)
    assert model.objective_ == pytest.approx(exact.objective_, rel=1e-9)
    assert model.separated_ == exact.separated_


def test_unpenalised_fit_is_within_a_ten_thousandth_of_a_standard_error():
    X, y = awkward("logistic", 200_000, 80)
    model = LogisticRegression().fit(X, y)
    p, ones_first = model.predict_proba(X)[:, 1], np.column_stack([np.ones(len(y)), X - X.mean(0)])
    gradient, hessian = ones_first.T @ (p - y), ones_first.T * (p * (1 - p)) @ ones_first
    assert np.sqrt(gradient @ np.linalg.solve(hessian, gradient)) < 1e-4


@pytest.mark.parametrize("kind", ["gaussian", "logistic", "poisson", "softmax"])
def test_lbfgs_on_sparse_counts_reaches_newtons_optimum(kind):
    rng = np.random.default_rng(0)
    X = sp.csr_array(rng.poisson(3 / np.arange(1, 401), (3000, 400)))
    y = outcome(kind, np.tanh(X @ rng.normal(0, 0.3, 400)), rng)
    exact, model = (MODELS[kind](alpha=1e-4, solver=s).fit(X, y) for s in ("newton", "lbfgs"))
    assert model.objective_ == pytest.approx(exact.objective_, rel=1e-9)


def test_many_classes_and_columns():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 150)).cumsum(axis=1) / 10
    y = (X @ rng.normal(0, 0.2, (150, 12)) + rng.gumbel(size=(6000, 12))).argmax(axis=1)
    exact, model = (SoftmaxRegression(alpha=1e-4, solver=s).fit(X, y) for s in ("newton", "auto"))
    assert model.objective_ == pytest.approx(exact.objective_, rel=1e-9)


def test_a_million_columns_need_no_square_matrix():
    rng = np.random.default_rng(0)
    X = sp.random_array((2000, 1_000_000), density=2e-5, rng=rng, format="csr")
    y = rng.random(2000) < 0.3
    model = fit_quietly(LogisticRegression(), X, y)
    residuals = y - model.predict_proba(X)[:, 1]
    counts = np.maximum((X != 0).sum(axis=0), 1)
    ridge = model.alpha_ * (X * X).sum(axis=0) / counts / 2
    assert_allclose(X.T @ residuals / 2000, ridge * model.coef_[0], atol=1e-7)


def test_matrix_free_fits_do_not_check_for_aliasing():
    X, y = problem("poisson")
    model = PoissonRegression(solver="lbfgs").fit(X[:, [0, 1, 2, 0]], y)
    assert model.aliased_ is None
    assert model.deviance_ == pytest.approx(PoissonRegression().fit(X, y).deviance_, rel=1e-9)


def test_as_many_columns_as_rows_get_a_ridge():
    X, y = problem("gaussian", 10, 10)
    with pytest.warns(fastglm.AutoRidgeWarning, match="as many columns as rows"):
        model = LinearRegression().fit(X, y)
    standardised = LinearRegression(alpha=0.1).fit(X / X.std(axis=0), y)
    assert model.alpha_ == 0.1
    assert_allclose(model.coef_ * X.std(axis=0), standardised.coef_)
    exact = LinearRegression(alpha=0).fit(X, y)
    assert exact.aliased_ == ["x9"]
    assert_allclose(exact.predict(X), y)


def test_stopping_short_warns():
    with pytest.warns(fastglm.ConvergenceWarning, match="max_iter=2"):
        model = PoissonRegression(max_iter=2).fit(*problem("poisson"))
    assert (model.converged_, model.n_iter_) == (False, 2)


@pytest.mark.parametrize("kind", ["poisson", "softmax"])
def test_warm_start(kind):
    X, y = problem(kind)
    model = MODELS[kind](warm_start=True).fit(X + 9, y)
    cold_steps, coef = model.n_iter_, model.coef_.copy()
    assert model.fit(X + 9, y).n_iter_ == 1 < cold_steps
    assert_allclose(model.coef_, coef, rtol=1e-8)
    assert_allclose(model.fit(X * 1e6, y).coef_ * 1e6, coef, rtol=1e-6)
    assert model.fit(X[:, :2], y).coef_.shape[-1] == 2


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "softmax"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_aliased_columns_up_to_their_rounding(kind, dtype):
    X, y = problem(kind, 500, 3)
    X = (X + [1000, 0, 0]).astype(dtype)
    padded = np.column_stack([X[:, :2], 0.3 * X[:, 0] + X[:, 1], np.full(500, 0.1, dtype), X[:, 2]])
    model = MODELS[kind]().fit(padded, y)
    assert model.aliased_ == ["x2", "x3"]
    assert_allclose(means(model, padded), means(MODELS[kind]().fit(X, y), X), rtol=1e-7)


@pytest.mark.parametrize("kind", ["gaussian", "logistic", "gamma", "softmax"])
def test_nearly_alike_columns_are_kept_and_fitted(kind):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 2000)
    y = outcome(kind, np.sin(4 * x), rng)
    powers = (x[:, None] + 3) ** np.arange(1, 9)
    model = MODELS[kind]().fit(np.column_stack([powers, powers[:, 0] + powers[:, 1]]), y)
    orthogonal = MODELS[kind]().fit(np.polynomial.legendre.legvander(x, 8)[:, 1:], y)
    assert model.aliased_ == ["x8"]
    assert model.deviance_ == pytest.approx(orthogonal.deviance_, rel=1e-8)


def is_separated(X, y):
    """By linear programming: is there a direction that helps some row and harms none?"""
    rows = np.column_stack([np.ones(len(y)), X])
    classes = np.eye(y.max() + 1)
    margins = np.array(
        [
            np.kron(row, classes[c] - other)
            for row, c in zip(rows, y, strict=True)
            for other in classes
        ]
    )
    return (
        -linprog(-margins.sum(axis=0), -margins, np.zeros(len(margins)), bounds=(-1, 1)).fun > 1e-7
    )


@settings(max_examples=150)
@given(seeds, st.integers(8, 40), st.integers(1, 4), st.integers(2, 3), st.booleans())
def test_separation_agrees_with_linear_programming(seed, n_rows, n_columns, k, discrete):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    X = X.round() if discrete else X
    scores = X @ rng.normal(0, 2, (n_columns, k)) + rng.gumbel(size=(n_rows, k))
    y = np.r_[np.arange(k), scores.argmax(axis=1)[k:]]
    for alpha in ("auto", 0):
        model = fit_quietly(LogisticRegression(alpha=alpha), X, y)
        assert bool(model.separated_) == is_separated(X, y)
        assert model.n_iter_ < 80


@pytest.mark.parametrize("n_rows", [300, 200_000])
@pytest.mark.parametrize("level", ["a", "c"])
def test_a_level_without_claims(n_rows, level):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": rng.choice(["b", "d"], n_rows), "x": rng.random(n_rows)})
    y = rng.poisson(1, n_rows)
    frame.loc[100:102, "g"], y[100:103] = level, 0
    for alpha in ("auto", 0):
        with pytest.warns(fastglm.SeparationWarning):
            model = PoissonRegression(alpha=alpha).fit(frame, y)
        assert model.separated_ == [f"g[{level}]"]
        rate = model.predict(frame[100:101])[0]
        assert rate < 1e-7 if alpha == 0 else 0.1 < rate < 0.8


@pytest.mark.parametrize("kind", ["logistic", "probit", "poisson", "tweedie", "softmax"])
@pytest.mark.parametrize("shape", [(300, 4), (100_000, 60)])
def test_separation_by_two_columns_together(kind, shape):
    X, y = problem(kind, *shape)
    X[:, 3] = X[:, 1]
    X[np.flatnonzero(y == 0)[:3], 3] += 1
    with pytest.warns(fastglm.SeparationWarning):
        assert MODELS[kind]().fit(X, y).separated_ == ["x1", "x3"]


@pytest.mark.parametrize("outlier", [1e3, 1e6, 1e8])
def test_an_outlier_on_the_right_side_is_not_separation(outlier):
    X, y = problem("logistic", 300, 2)
    expected = LogisticRegression().fit(X, y).coef_
    model = LogisticRegression().fit(np.vstack([X, outlier * np.sign(expected)]), [*y, 1])
    assert_allclose(model.coef_, expected, rtol=1e-6)


@pytest.mark.parametrize("kind", ["poisson", "logistic", "softmax"])
def test_an_outcome_too_rare_for_the_sample(kind):
    X = problem("gaussian", 300_000)[0]
    y = np.arange(300_000) % 2 * 2 if kind == "softmax" else np.zeros(300_000)
    y[100:104] = 1
    model, exact = (MODELS[kind](solver=solver).fit(X, y) for solver in ("auto", "newton"))
    assert_allclose(model.coef_, exact.coef_, atol=1e-4)


def test_rare_flags_in_unbalanced_data():
    rng = np.random.default_rng(0)
    X, y = np.zeros((30_000, 6)), rng.random(30_000) < 0.001
    X[:, 0] = 3 * y + rng.standard_normal(30_000)
    for flag in range(1, 6):
        X[10 * flag : 10 * flag + 3, flag], y[10 * flag : 10 * flag + 2] = 1, True
    model = LogisticRegression().fit(X, y)
    assert_allclose(X.T @ model.predict_proba(X)[:, 1], X.T @ y, rtol=1e-7)


@pytest.mark.parametrize("family", ["poisson", "gamma", "inverse_gaussian"])
def test_means_over_many_orders_of_magnitude(family):
    X = np.repeat(np.eye(4)[:, 1:], 2, axis=0)
    y = np.repeat([1e-3, 1, 1e3, 1e6], 2) * np.tile([0.5, 1.5], 4)
    assert_allclose(GLM(family).fit(X, y).predict(X)[::2], [1e-3, 1, 1e3, 1e6], rtol=1e-4)


def test_dispersion_is_not_misled_by_an_outlying_mean():
    rng = np.random.default_rng(0)
    x = np.r_[rng.standard_normal(20_000), 300]
    y = rng.poisson(rng.gamma(1, np.exp(np.minimum(x, 5))))
    model = GLM("negative_binomial").fit(x[:, None], y)
    for nearby in (0.99 * model.dispersion_, 1.01 * model.dispersion_):
        other = GLM(fastglm.NegativeBinomial(nearby)).fit(x[:, None], y)
        assert other.log_likelihood_ < model.log_likelihood_


def test_lbfgs_does_not_stop_on_a_plateau():
    X, y = problem("gaussian", 60, 5000)
    model = LinearRegression(alpha=1e-2).fit(X, y)
    centred = X - X.mean(axis=0)
    duals = np.linalg.solve(centred @ centred.T + 0.6 * np.eye(60), y - y.mean())
    assert model.objective_ - 1e-2 / 2 * duals @ (y - y.mean()) < 1e-9 * y.var() / 2


def test_starts_that_need_more_than_the_mean():
    X, y = problem("gamma")
    X = abs(X) + 0.1
    for options, offset in (({"fit_intercept": False}, 0 * y), ({}, np.linspace(-3, 3, 200))):
        model = GLM("gamma", link="inverse", **options).fit(X, y, offset=offset)
        assert_allclose(X.T @ model.predict(X, offset), X.T @ y, rtol=1e-7)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_no_copy_of_x_is_made(order, dtype):
    X, labels, target = datasets.correlated(100_000, 100)
    X = X.astype(dtype, order=order)
    for model, y in ((LogisticRegression(), labels), (LinearRegression(), target)):
        tracemalloc.start()
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 0.1 * X.nbytes


@pytest.mark.parametrize("allowance", range(4))
@pytest.mark.parametrize("kind", ["poisson", "softmax"])
def test_newton_takes_over_from_the_diagonal_after_any_step(kind, allowance, monkeypatch):
    X, y = problem(kind, 200, 6)
    expected = MODELS[kind](alpha=1e-3).fit(X, y).objective_

    def plan(posed, _):
        first, second = objectives.DiagonalObjective(posed), objectives.HessianObjective(posed)
        return [(first, allowance), (second, 50)]

    monkeypatch.setattr(strategy, "_plan", plan)
    assert_allclose(MODELS[kind](alpha=1e-3).fit(X, y).objective_, expected, rtol=1e-9)
