"""Lassos on sparse columns that are rare, alike or nearly constant, by each solver."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

from benchmarks.datasets import ewt_nouns, ewt_words
from fastglm import LinearRegression, LogisticRegression, SoftmaxRegression
from fastglm.linear import homotopy, orthant_solver
from tests.support import MODELS, outcome
from tests.test_penalties import violation


@pytest.fixture
def by_passes(monkeypatch):
    """Small problems take the route of tall ones. Gives the starts that sweeps then got."""
    starts, sweep = [], homotopy._sweep
    monkeypatch.setattr(homotopy, "_suits_matrix", lambda *_: False)
    monkeypatch.setattr(orthant_solver, "MANY_VALUES", 0)
    monkeypatch.setattr(orthant_solver, "VALUES_PER_COLUMN", 0)
    monkeypatch.setattr(homotopy, "_sweep", lambda *given: starts.append(given[2]) or sweep(*given))
    return starts


def rare_columns(kind, n_rows=600, n_columns=80):
    rng = np.random.default_rng(0)
    shape = n_rows, n_columns
    X = sp.csr_array(rng.random(shape) * (rng.random(shape) < 0.7 / np.arange(1, 1 + n_columns)))
    return X, outcome(kind, X @ rng.normal(0, 0.7, n_columns), rng), rng


@pytest.mark.parametrize("least_pull", [0.3, 1.0])
@pytest.mark.parametrize("kind", MODELS)
def test_passes_reach_the_optimum_whatever_columns_they_first_leave_out(
    kind, least_pull, by_passes, monkeypatch
):
    X, y, rng = rare_columns(kind)
    weights, offset = rng.integers(3, size=600), rng.normal(0, 0.2, (600, 3))
    data = X, y, weights, offset if kind == "softmax" else offset[:, 0]
    monkeypatch.setattr(orthant_solver, "LEAST_PULL", least_pull)
    monkeypatch.setattr(orthant_solver, "COEFFICIENT_COST", 1e9)
    factors = np.r_[0, rng.uniform(0.5, 2, 79)]
    model = MODELS[kind](alpha=1e-3, l1_ratio=0.9, penalty_factor=factors).fit(*data)
    assert not by_passes
    assert violation(model, *data) < 2e-6
    assert 0 < np.count_nonzero(model.coef_) < model.coef_.size


def test_passes_agree_with_scikit_learn(by_passes):
    X, y, _ = rare_columns("gaussian")
    model = LinearRegression(alpha=1e-3, l1_ratio=1).fit(X, y)
    oracle = linear_model.Lasso(1e-3, tol=1e-12).fit(X, y)
    assert_allclose(model.coef_, oracle.coef_, atol=1e-4)
    assert_array_equal(model.coef_ == 0, oracle.coef_ == 0)


def test_sweeps_go_on_from_passes_that_are_slow(by_passes, monkeypatch):
    monkeypatch.setattr(orthant_solver, "PATIENCE", 3)
    X, y, _ = rare_columns("logistic")
    model = LogisticRegression(alpha=1e-3, l1_ratio=1).fit(X, y)
    assert by_passes[0].any()
    assert violation(model, X, y, None, None) < 1e-6


def test_passes_survive_columns_that_lose_their_curvature(by_passes):
    X, tags = (part[:2500] for part in ewt_words())
    X, y = X[:, np.asarray(X.sum(axis=0)).ravel() > 12], np.unique(tags, return_inverse=True)[1] % 4
    model = SoftmaxRegression(alpha=2e-5, l1_ratio=1).fit(X, y)
    assert not by_passes
    assert violation(model, X, y, None, None) < 1e-6


def test_sweeps_recover_rows_thrown_to_where_the_loss_is_flat(monkeypatch):
    monkeypatch.setattr(homotopy, "suits_orthants", lambda _: False)
    X, y = ewt_nouns()
    model = LogisticRegression(alpha=1e-5, l1_ratio=1).fit(X, y)
    assert violation(model, X, y, None, None) < 1e-6


@pytest.mark.parametrize("shape", [(3000, 12), (300, 900), (20_000, 900)])
@pytest.mark.parametrize("kind", ["gaussian", "logistic"])
def test_a_sparse_column_of_times_fits_as_it_would_when_centred(kind, shape):
    rng = np.random.default_rng(0)
    rest = sp.random_array(shape, density=5 / shape[1], rng=rng)
    seconds = rng.normal(0, 1000, (shape[0], 1))
    y = outcome(kind, seconds[:, 0] / 1000 + rest @ rng.normal(size=shape[1]), rng)
    far, near = (
        MODELS[kind](alpha=1e-3, l1_ratio=1).fit(sp.hstack([seconds + origin, rest]).tocsr(), y)
        for origin in (1.7e9, 0)
    )
    assert_allclose(far.objective_, near.objective_, rtol=1e-8)
    assert_allclose(far.coef_, near.coef_, atol=2e-3)
