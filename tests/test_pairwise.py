"""Kernel tiles against their twins and against scikit-learn."""

import math
import os
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern as TheirMatern
from sklearn.metrics import pairwise as theirs

import fastglm
from fastglm import RBF, Laplacian, Linear, Matern, Polynomial, rbf_kernel
from fastglm.core import simd
from fastglm.core._cpu import supported_levels
from fastglm.pairwise import forms
from fastglm.pairwise._points import Rows
from fastglm.pairwise.operator import Operator
from fastglm.pairwise.points import distinct_rows
from fastglm.reference import pairwise as twin
from tests.support import run_python, seeds

KERNELS = {
    RBF(0.3): twin.rbf,
    Laplacian(0.2): twin.laplacian,
    Matern(0.3, 0.5): twin.matern,
    Matern(0.3, 1.5): twin.matern,
    Matern(0.3, 2.5): twin.matern,
    Polynomial(0.1, 3, 0.5): twin.polynomial,
    Linear(): twin.product,
}
sizes = st.sampled_from([1, 5, 7, 32, 33, 70])


def rows(rng, n_rows, width, density=1.0):
    values = rng.standard_normal((n_rows, width)) * (rng.random((n_rows, width)) < density)
    return values * 2 / np.sqrt(width * density)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("sparse", [False, True])
@given(seeds, st.sampled_from(list(KERNELS)), sizes, sizes, st.sampled_from([1, 3, 33, 140]))
def test_tiles_match_the_twin(dtype, sparse, seed, kernel, n, m, width):
    rng = np.random.default_rng(seed)
    X, Y = (rows(rng, size, width, 0.15 if sparse else 1).astype(dtype) for size in (n, m))
    Y[0] = X[-1]
    expected = np.array(twin.matrix(KERNELS[kernel], X.tolist(), Y.tolist(), **asdict(kernel)))
    points, centers = (sp.csr_array(A) if sparse else A for A in (X, Y))
    operator, coef = Operator(kernel.form(1.0), centers), rng.standard_normal((m, 3))
    error = 50 * np.finfo(dtype).eps * max(1, abs(expected).max())
    assert operator.matrix(points).dtype == dtype
    assert_allclose(operator.matrix(points), expected, rtol=0, atol=error)
    assert_allclose(operator.product(points, coef), expected @ coef, rtol=0, atol=error * m)
    summed = operator.sum_over_blocks(points, lambda _, block: block.sum(axis=0), 1.0)
    assert_allclose(summed, expected.sum(axis=0), rtol=0, atol=error * n)
    assert_allclose(operator.diagonal(), operator.square().diagonal(), rtol=0, atol=error)


@pytest.mark.parametrize("level", [level for level in supported_levels() if level != simd.LEVEL])
def test_the_other_vector_builds(level):
    script = """if 1:
        import numpy as np, fastglm
        X = np.random.default_rng(0).random((700, 3))
        for kernel in ("rbf", "linear"):
            print(fastglm.SVC(kernel, tol=1e-7).fit(X, X[:, 0] > X[::-1, 1]).objective_)
    """
    X = np.random.default_rng(0).random((700, 3))
    here = [fastglm.SVC(k, tol=1e-7).fit(X, X[:, 0] > X[::-1, 1]) for k in ("rbf", "linear")]
    done = run_python("-c", script, env=os.environ | {"FASTGLM_SIMD": level})
    assert (done.returncode, done.stderr) == (0, "")
    assert_allclose(np.array(done.stdout.split(), float), [m.objective_ for m in here], rtol=1e-8)


@pytest.mark.parametrize("width", [4, 400])
def test_large_matrices_match_scikit_learn_on_any_thread_count(width):
    rng = np.random.default_rng(0)
    X, Y = rows(rng, 3100, width), rows(rng, 500, width)
    for count in (1, 3):
        with fastglm.config(threads=count):
            assert_allclose(rbf_kernel(X, Y), theirs.rbf_kernel(X, Y), atol=1e-14)
            assert_allclose(rbf_kernel(Y, gamma=0.2), theirs.rbf_kernel(Y, gamma=0.2), atol=1e-14)
    assert_allclose(Laplacian()(Y), theirs.laplacian_kernel(Y), atol=1e-14)
    assert_allclose(Polynomial()(Y), theirs.polynomial_kernel(Y), rtol=1e-12, atol=1e-14)
    assert_allclose(Matern(0.125, 2.5)(Y), TheirMatern(2.0, nu=2.5)(Y), atol=1e-14)


@pytest.mark.parametrize(("dtype", "last"), [(np.float64, 700), (np.float32, 85)])
def test_decay_is_accurate_down_its_tail_and_then_zero(dtype, last):
    u = np.concatenate([np.geomspace(1e-12, last, 3000), [0, 800, 1e30]]).astype(dtype)
    values = Laplacian(1.0)(u[:, None], np.zeros((1, 1), dtype))[:, 0]
    exact = np.exp(-u[:-3].astype(float))
    assert (abs(values[:-3] / exact - 1) <= np.finfo(dtype).eps * (2 + u[:-3])).all()
    assert values[-3:].tolist() == [1, 0, 0]


@pytest.mark.parametrize("kernel", [RBF(1.0), Matern(1.0, 2.5)])
@pytest.mark.parametrize("width", [2, 40])
def test_overflowing_distances_give_zero(kernel, width):
    assert_array_equal(kernel(np.eye(2, width) * 1e200), np.eye(2))


@pytest.mark.parametrize(("dtype", "far"), [(np.float64, 1e9), (np.float32, 1e4)])
@pytest.mark.parametrize("width", [3, 200])
@pytest.mark.parametrize("sparse", [False, True])
def test_groups_far_from_the_origin_and_each_other(dtype, far, width, sparse):
    X = rows(np.random.default_rng(0), 150, width, 0.1 if sparse else 1)
    X[:, 0] += far * (np.arange(150) % 3 - 0.5)
    X = X.astype(dtype)
    for kernel, metric in ((RBF(0.3), "sqeuclidean"), (Laplacian(0.3), "cityblock")):
        values = kernel(sp.csr_array(X) if sparse else X)
        assert_allclose(values, np.exp(-0.3 * cdist(X, X, metric)), atol=20 * np.finfo(dtype).eps)
        assert (values.diagonal() == 1).all()


@pytest.mark.parametrize("kernel", list(KERNELS)[:5])
def test_slopes_are_derivatives(kernel):
    X, form = rows(np.random.default_rng(0), 20, 3), kernel.form(1.0)
    ends = [Operator(form._replace(gamma=form.gamma * math.exp(h)), X) for h in (1e-5, -1e-5)]
    u = Operator(forms.Form(form.measure, gamma=form.gamma), X).square()
    expected = (ends[0].square() - ends[1].square()) / 2e-5
    assert_allclose(Operator(form.slope(), X).square() * u, expected, atol=1e-9)


def test_products_by_runs_of_centres():
    rng = np.random.default_rng(0)
    X, centers, coef = rows(rng, 900, 5), rows(rng, 60, 5), rng.random((60, 2))
    K, groups = rbf_kernel(X, centers), np.array([0, 10, 10, 60])
    parts = Operator(RBF().form(0.2), centers).product(X, coef, groups)
    assert_allclose(
        parts, [(K[:, :10] @ coef[:10]).T, np.zeros((2, 900)), (K[:, 10:] @ coef[10:]).T]
    )


def test_very_wide_sparse_rows():
    rng = np.random.default_rng(0)
    columns = np.sort(rng.choice(50, (90, 4)) * 100_000 + np.arange(4), axis=1)
    X = sp.csr_array((rng.random(360), columns.ravel(), np.arange(91) * 4), (90, 5_000_000))
    assert_allclose(rbf_kernel(X, gamma=0.5), theirs.rbf_kernel(X, gamma=0.5), atol=1e-14)
    assert_allclose(Linear()(X, X[::2]), (X @ X[::2].T).toarray(), atol=1e-14)


def test_any_container_gives_the_same_matrix():
    X = np.random.default_rng(0).integers(0, 3, (40, 9)) * np.eye(40, 9, dtype=int).cumsum(0)
    expected, frame = rbf_kernel(X.astype(float)), pd.DataFrame(X).add_prefix("c")
    for same in (X, X.tolist(), np.asfortranarray(X), X.astype(">f8"), frame, sp.coo_array(X)):
        assert_allclose(rbf_kernel(same), expected)
        assert_allclose(rbf_kernel(X, same), expected)
    assert_allclose(rbf_kernel(frame, frame.iloc[:, ::-1]), expected)
    assert rbf_kernel(frame.astype("float32")).dtype == np.float32
    assert rbf_kernel(X.astype("float32"), X).dtype == np.float64
    assert rbf_kernel(X[:0], X).shape == (0, 40)
    assert rbf_kernel(X, X[:0]).shape == (40, 0)


@pytest.mark.parametrize(
    ("work", "error", "message"),
    [
        (lambda: rbf_kernel([[1.0], [np.nan]]), fastglm.InputError, "X contains NaN .* row 1"),
        (lambda: rbf_kernel([[1]], np.array([[np.inf]])), fastglm.InputError, "Y contains inf"),
        (lambda: rbf_kernel([[1, 2]], [[1]]), fastglm.InputError, "2 columns, but Y has 1"),
        (lambda: rbf_kernel([1, 2]), fastglm.InputError, "Reshape"),
        (lambda: Polynomial(degree=9)([[1e99]]), fastglm.InputError, "NaN or infinity"),
        (lambda: rbf_kernel(np.ones((3_000_000, 1))), fastglm.MemoryLimitError, "fewer rows"),
        (lambda: RBF(0), fastglm.ParameterError, "gamma"),
        (lambda: Matern(nu=2), fastglm.ParameterError, "nu"),
        (lambda: Polynomial(degree=1.5), fastglm.ParameterError, "degree"),
    ],
)
def test_bad_input(work, error, message):
    with pytest.raises(error, match=message):
        work()


def test_compiled_code_checks_what_it_is_given():
    operator = Operator(RBF().form(1.0), np.ones((40, 3)))
    for points in (np.ones((2, 4)), np.ones((2, 3), "float32"), sp.csr_array(np.ones((2, 3)))):
        with pytest.raises(ValueError, match="one width"):
            operator.product(points, np.ones(40))
    with pytest.raises(ValueError, match="expected rows"):
        operator.matrix(np.ones((2, 3)), out=np.empty((2, 39)))
    with pytest.raises(ValueError, match="ascending"):
        Rows(sp.csr_array(([1.0, 2.0], [1, 0], [0, 2]), (1, 2)))


@given(seeds, st.booleans())
def test_distinct_rows_match_the_twin(seed, sparse):
    rng = np.random.default_rng(seed)
    table, weights = rng.integers(-1, 2, (60, 4)).astype(float), rng.integers(1, 9, 60) * 1.0
    points = sp.csr_array(table[:, 1:]) if sparse else table[:, 1:]
    at, totals = distinct_rows(points, weights, table[:, 0].copy())
    found = list(zip(map(tuple, table[at]), totals, strict=True))
    assert found == twin.distinct_rows(table.tolist(), weights)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("n_tags", [0, 1])
def test_long_runs_of_rows_are_sorted_as_short_ones_are(sparse, n_tags):
    rng = np.random.default_rng(0)
    table = rng.choice([-2, -1e-320, 0, 0, 0, 1, 1e300], (3000, 4))
    X, weights = table[:, n_tags:].copy(), rng.random(3000)
    tags = table[:, :1].copy() if n_tags else None
    rows, totals = distinct_rows(sp.csr_array(X) if sparse else X, weights, tags)
    expected, expected_totals = zip(*twin.distinct_rows(table.tolist(), weights), strict=True)
    assert list(map(tuple, table[rows])) == list(expected)
    assert rows.tolist() == [(table == row).all(axis=1).argmax() for row in expected]
    assert_allclose(totals, expected_totals)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kernel", [RBF(0.3), Laplacian(0.02), Linear()])
@pytest.mark.parametrize("width", [512, 1025, 1700])
def test_rows_that_are_summed_a_part_at_a_time(width, kernel, dtype):
    rng = np.random.default_rng(0)
    X, coef = rows(rng, 137, width).astype(dtype), rng.standard_normal(137)
    X[1:3] = X[0] * dtype(1.001)
    exact = X.astype(float)
    metric = "cityblock" if isinstance(kernel, Laplacian) else "sqeuclidean"
    linear = kernel == Linear()
    K = exact @ exact.T if linear else np.exp(-kernel.gamma * cdist(exact, exact, metric))
    error = 200 * np.finfo(dtype).eps
    with fastglm.config(threads=3):
        assert_allclose(Operator(kernel.form(1), X).square(), K, rtol=0, atol=error)
        for count in (9, 137):
            product = Operator(kernel.form(1), X[:count].copy()).product(X, coef[:count])
            assert_allclose(product, K[:, :count] @ coef[:count], rtol=0, atol=10 * error)


@given(seeds)
def test_sorting_by_a_column_whose_high_bits_tie(seed):
    rng = np.random.default_rng(seed)
    near = 1 + rng.integers(400, size=3000) * 2.0**-52
    first = np.where(rng.random(3000) < 0.9, near, rng.choice([-1e300, -0.0, 0.0, 1e300], 3000))
    X = np.column_stack([first, rng.integers(3, size=3000)])
    firsts, totals = distinct_rows(X, np.ones(3000))
    _, expected, counts = np.unique(X + 0.0, axis=0, return_index=True, return_counts=True)
    assert_array_equal(firsts, expected)
    assert_array_equal(totals, counts)
