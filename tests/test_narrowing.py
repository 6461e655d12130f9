"""Wide problems that are solved as narrow ones, against solving them as they are."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from fastglm import (
    InputError,
    LinearRegression,
    LogisticRegression,
    OrdinalRegression,
    PoissonRegression,
    SoftmaxRegression,
)
from fastglm.linear import fitting, narrowing

N = 40
rng = np.random.default_rng(0)
Y, WEIGHTS = np.arange(N) % 3, np.append(0, rng.uniform(0.5, 2, N - 1))
DENSE = 50 + rng.normal(size=(N, 1100)) / 20
DENSE[5] = DENSE[4]
WIDE = {
    "dense": DENSE,
    "frame": pd.DataFrame(DENSE).assign(level=pd.Categorical(np.arange(N) % 4)),
    "sparse": sp.random_array((N, 6000), density=0.01, format="csr", random_state=0),
}
MODELS = [
    LinearRegression,
    LogisticRegression,
    SoftmaxRegression,
    PoissonRegression,
    OrdinalRegression,
]


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"l1_ratio": 0.2}], ids=str)
@pytest.mark.parametrize("kind", WIDE)
@pytest.mark.parametrize("make", MODELS)
def test_the_optimum_is_the_same(make, kind, options, monkeypatch):
    X, y, used = WIDE[kind], Y > 0 if make is LogisticRegression else Y, []
    if kind != "sparse" and options:
        X = X - 50 if kind == "dense" else X.assign(level=X["level"].cat.codes) - 50

    def watched(*arguments):
        used.append(narrowing.narrowing_of(*arguments))
        return used[-1]

    monkeypatch.setattr(fitting, "narrowing_of", watched)
    quick = make(alpha=0.02, **options).fit(X, y, WEIGHTS)
    monkeypatch.setattr(fitting, "narrowing_of", lambda *_: None)
    for name in ("suits_dual", "suits_sparse_dual"):
        monkeypatch.setattr(fitting, name, lambda _: False)
    plain = make(alpha=0.02, **options).fit(X, y, WEIGHTS)
    assert any(used) == (kind == "sparse" if quick.l1_ratio else make is not LinearRegression)
    assert_allclose(quick.objective_, plain.objective_, rtol=1e-8)
    assert_allclose(quick.coef_, plain.coef_, atol=2e-3 * abs(plain.coef_).max())
    assert_allclose(quick.score(X, y), plain.score(X, y), atol=1e-3)


def test_columns_too_unequal_for_the_rows_products_are_finished_as_they_are():
    X = (DENSE - 50) * np.append(1e7, np.ones(1099))
    quick, plain = (
        LogisticRegression(alpha=0.02, solver=solver).fit(X, Y > 0) for solver in ("auto", "newton")
    )
    assert_allclose(quick.objective_, plain.objective_, rtol=1e-8)


@pytest.mark.parametrize("alpha", [1e-10, 1e-3, 1e3])
def test_a_sparse_ridge_with_an_offset_and_copied_rows_equals_the_closed_form(alpha):
    X, offset = WIDE["sparse"][[0, *range(N - 1)]], 1e4 + np.sin(np.arange(N))
    model = LinearRegression(alpha=alpha).fit(X, Y, offset=offset)
    rows, y = X.toarray() - X.mean(axis=0), Y - offset - (Y - offset).mean()
    duals = np.linalg.solve(rows @ rows.T + N * alpha * np.eye(N), y)
    assert_allclose(model.objective_, alpha / 2 * duals @ y, rtol=1e-6)
    assert_allclose(model.predict(X, offset), Y - N * alpha * duals, atol=1e-4)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("make", MODELS[:2])
def test_a_nan_is_named(make, kind):
    X = WIDE[kind].copy()
    (X if kind == "dense" else X.data).flat[0] = np.nan
    with pytest.raises(InputError, match=r"NaN in column \d+, row 0"):
        make(alpha=0.02).fit(X, 1.0 * (Y > 0))


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("X", [sp.csr_array((N, 6000)), np.ones((N, 1100))], ids=["empty", "flat"])
@pytest.mark.parametrize("make", [LinearRegression, PoissonRegression])
def test_columns_that_hold_nothing(make, X, l1_ratio):
    model = make(alpha=0.02, l1_ratio=l1_ratio).fit(X, Y)
    assert_allclose(model.predict(X), Y.mean())
    assert not model.coef_.any()
