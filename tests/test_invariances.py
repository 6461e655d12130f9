"""Changes to the data that must not change the fit."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.support import MODELS, fit_quietly, means, problem, seeds

# The second shape has too many columns for maximum likelihood, so the ridge is tested too.
shapes = st.sampled_from([(120, 3), (24, 90)])
every_model = pytest.mark.parametrize("kind", MODELS)
few = settings(max_examples=8)


def fitted_means(kind, X, y, weights=None, at=None):
    return means(fit_quietly(MODELS[kind](), X, y, weights), X if at is None else at)


@every_model
@few
@given(seeds, shapes)
def test_units_of_columns(kind, seed, shape):
    X, y = problem(kind, *shape, seed)
    rng = np.random.default_rng(seed)
    moved = (X + rng.normal(0, 1e4, shape[1])) * 10.0 ** rng.integers(-9, 10, shape[1])
    assert_allclose(fitted_means(kind, moved, y), fitted_means(kind, X, y), 1e-4, 1e-5)


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "gamma", "tweedie"])
@few
@given(seeds, shapes, st.sampled_from([1e-9, 1e9]))
def test_units_of_y(kind, seed, shape, unit):
    X, y = problem(kind, *shape, seed)
    assert_allclose(fitted_means(kind, X, y * unit) / unit, fitted_means(kind, X, y), 1e-4, 1e-9)


@every_model
@few
@given(seeds, shapes)
def test_weights_are_copies_and_zero_is_absence(kind, seed, shape):
    X, y = problem(kind, *shape, seed)
    copies = np.random.default_rng(seed).integers(4, size=len(y))
    repeated = fitted_means(kind, X.repeat(copies, axis=0), y.repeat(copies), at=X)
    spoilt_X, spoilt_y = X.copy(), y.astype(float)
    spoilt_X[copies == 0], spoilt_y[copies == 0] = np.nan, np.nan
    assert_allclose(fitted_means(kind, spoilt_X, spoilt_y, copies, at=X), repeated, 1e-4, 1e-5)


@every_model
@few
@given(seeds, shapes)
def test_row_order(kind, seed, shape):
    X, y = problem(kind, *shape, seed)
    order = np.random.default_rng(seed).permutation(len(y))
    assert_allclose(
        fitted_means(kind, X[order], y[order], at=X), fitted_means(kind, X, y), 1e-4, 1e-5
    )


@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "softmax"])
@few
@given(seeds)
def test_an_offset_along_a_column_moves_its_coefficient(kind, seed):
    X, y = problem(kind, seed=seed)
    plain, moved = MODELS[kind]().fit(X, y), MODELS[kind]().fit(X, y, offset=0.5 * X[:, 0] + 3)
    assert_allclose(moved.coef_.ravel() + [0.5, 0, 0], plain.coef_.ravel(), atol=1e-5)
    assert_allclose(means(moved, X, offset=0.5 * X[:, 0] + 3), means(plain, X), atol=1e-4)


def test_units_of_sparse_columns_under_the_ridge():
    X, y = problem("logistic", 30, 90)
    X[abs(X) < 1] = 0
    scaled = sp.csr_array(X * np.geomspace(1e-6, 1e6, 90))
    assert_allclose(
        fitted_means("logistic", scaled, y), fitted_means("logistic", sp.csr_array(X), y), 1e-4
    )
