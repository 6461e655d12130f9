"""Each compiled kernel against its reference twin. `test_runtime` repeats this for each build."""

import math

import mpmath
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastglm.core import _scan
from fastglm.design._codes import tally_codes
from fastglm.design._columns import Columns
from fastglm.design._gram import Gram
from fastglm.design._matrix import Matrix
from fastglm.design._tile import add_rows_by_group, first_non_finite, read_rows, widen_ranges
from fastglm.families._likelihoods import (
    Likelihood,
    RowTerms,
    ordered_probabilities,
)
from fastglm.families._saturated import saturated_poisson
from fastglm.families.links import LINKS
from fastglm.linear._coordinates import Quadratic, extrapolate, penalty_value
from fastglm.linear._diagonal import CentredDiagonal
from fastglm.linear._passes import (
    DIAGONAL,
    FULL,
    MEAN,
    NO_CURVATURE,
    PREDICTOR,
    PROBABILITIES,
    TOP_CLASS,
)
from fastglm.linear.data import Data, predict, transposed_product, weighted_powers
from fastglm.linear.objectives import softmax_hessian
from fastglm.linear.strips import StripProducts
from fastglm.optim._cholesky import Cholesky
from fastglm.optim._secants import Secants
from fastglm.reference import coordinates, design, families, linear, optim
from tests.support import seeds

DTYPES = ["f8", "f4", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
LAYOUTS = ["C", "F", "strided", "columns", "factors", "sparse"]
SHAPES = [("gaussian", 0), ("binomial", 0), ("negative_binomial", 0.7)]
SHAPES += [("tweedie", power) for power in (1, 1.3, 2, 2.5, 3)]


def random_matrix(rng, layout, n_rows, width, dtypes=DTYPES):
    """A Matrix, perhaps of some rows and perhaps centred, and its reference rows."""
    values = (rng.random((n_rows, width)) * 3).astype(rng.choice(dtypes))
    levels, n_indexed = [[]] * n_rows, 0
    if layout == "sparse":
        values = values * (rng.random(values.shape) < 0.4)
        csr, index = sp.csr_array(values), rng.choice(["i4", "i8"])
        arrays = (csr.indptr.astype(index), csr.indices.astype(index), csr.data)
        matrix = Matrix(n_rows, sparse=arrays, n_indexed=width)
    elif layout == "factors":
        codes, n_indexed = rng.integers(3, size=(2, n_rows)), 6
        factors = [
            ((codes[f] - 1).astype(rng.choice(DTYPES[2:6])), -1, np.arange(3) + 3 * f)
            for f in (0, 1)
        ]
        matrix, levels = Matrix(n_rows, values, factors, None, 6), (codes.T + [0, 3]).tolist()
    else:
        views = {
            "C": values,
            "F": np.asfortranarray(values),
            "strided": values.repeat(2, axis=1)[::-1].copy()[::-1, ::2],
            "columns": [column.copy() for column in values.T],
        }
        matrix = Matrix(n_rows, views[layout])
    kept = np.arange(n_rows)
    if rng.random() < 0.5:
        kept = np.union1d(kept[rng.random(n_rows) < 0.7], [0])
        matrix = matrix.take(kept)
    shift = None
    if rng.random() < 0.5 and layout != "sparse":
        matrix = matrix.centred()
        shift = matrix.shift.tolist()
    rows = design.expand(values.tolist(), levels, n_indexed, shift)
    return matrix, [rows[i] for i in kept]


@pytest.mark.parametrize("layout", LAYOUTS)
@given(seeds, st.integers(1, 600), st.integers(1, 40))
def test_reading_rows(layout, seed, n_rows, width):
    rng = np.random.default_rng(seed)
    matrix, rows = random_matrix(rng, layout, n_rows, width)
    assert_array_equal(read_rows(matrix, 0, len(rows)), rows)

    groups = rng.integers(3, size=len(rows))
    ranges = np.zeros((3, 3, matrix.n_columns))
    ranges[0], ranges[1] = np.inf, -np.inf
    widen_ranges(matrix, groups, ranges, 0, len(rows))
    unstored = ranges[2] < np.bincount(groups, minlength=3)[:, None]
    low, high = design.ranges(rows, groups.tolist(), 3)
    assert_array_equal(np.where(unstored, np.minimum(ranges[0], 0), ranges[0]), low)
    assert_array_equal(np.where(unstored, np.maximum(ranges[1], 0), ranges[1]), high)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("k", "most_rows", "most_width"), [(1, 300, 12), (1, 40, 70), (3, 280, 9), (11, 12, 9)]
)
@settings(max_examples=5)
@given(seed=seeds)
def test_passes(layout, k, most_rows, most_width, seed):
    rng = np.random.default_rng(seed)
    size = rng.integers([most_rows // 2, most_width // 2], [most_rows, most_width])
    matrix, rows = random_matrix(rng, layout, *size.tolist())
    n, p = len(rows), matrix.n_columns
    coef, offset, weights = rng.normal(0, 0.1, (p, k)), rng.normal(size=(n, k)), rng.random(n)
    if k == 1:
        likelihood, y = Likelihood("binomial", "logit"), rng.random((n, 1))
        row_loss = families.glm_loss("binomial", "logit", 0, True)
    else:
        likelihood, y = Likelihood("softmax", predictors=k), rng.dirichlet(np.ones(k), n)
        row_loss = families.softmax_loss
    shares = (weights / weights.sum()).tolist()
    loss, gradient, hessian = linear.sums(rows, row_loss, y, shares, offset, coef.tolist())
    hessian, data = np.array(hessian), Data.of(matrix, y, weights, offset)

    full = data.sums(likelihood, coef.ravel(), FULL)
    assert_allclose(full.loss, loss, rtol=1e-12)
    assert_allclose(full.gradient, gradient, atol=1e-13)
    assert_allclose(
        np.tril(softmax_hessian(full.curvature, k, False)), np.tril(hessian), atol=1e-13
    )
    linears, squares = data.sums(likelihood, coef.ravel(), DIAGONAL).curvature
    assert_allclose(squares.ravel(), hessian.diagonal(), atol=1e-13)
    assert_allclose(linears.T, [hessian[c, c::k] for c in range(k)], atol=1e-13)

    eta = linear.predictors(rows, offset, coef.tolist())
    assert_allclose(data.predict(likelihood, coef, PREDICTOR).reshape(n, k), eta, atol=1e-13)
    expected = [families.softmax(row if k > 1 else [0, *row]) for row in eta]
    assert_allclose(data.predict(likelihood, coef, PROBABILITIES), expected, 1e-12)
    assert_array_equal(data.predict(likelihood, coef, TOP_CLASS), np.argmax(expected, axis=1))


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=15)
@given(seeds, st.integers(1, 1100), st.integers(1, 110))
def test_products_of_float64_rows_where_they_lie(layout, seed, n_rows, width):
    rng = np.random.default_rng(seed)
    matrix, rows = random_matrix(rng, layout, min(n_rows, 20_000 // width), width, ["f8"])
    coef, y = rng.normal(size=(matrix.n_columns, 1)), rng.normal(size=len(rows))
    data, squares = Data.of(matrix, y), Likelihood("gaussian")
    eta = np.ravel(linear.predictors(rows, [[0]] * len(rows), coef.tolist()))
    assert_allclose(data.predict(squares, coef, PREDICTOR), eta, atol=1e-12)
    expected = np.ravel(design.transposed_product(rows, [(eta - y).tolist()]))
    assert_allclose(transposed_product(matrix, (eta - y)[None])[0], expected, atol=1e-9)
    gradient = data.sums(squares, coef.ravel(), NO_CURVATURE).gradient
    assert_allclose(gradient, expected / len(rows), atol=1e-11)
    powers = [design.transposed_product(np.power(rows, p).tolist(), [y.tolist()]) for p in (1, 2)]
    assert_allclose(weighted_powers(matrix, y), np.array(powers)[:, :, 0], atol=1e-10)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=5)
@given(seeds, st.integers(1, 90), st.integers(1, 20))
def test_a_gram_matrix_that_grows(layout, seed, n_rows, width):
    rng = np.random.default_rng(seed)
    matrix, rows = random_matrix(rng, layout, n_rows, width)
    columns, size = Columns(matrix, None, 0), matrix.n_columns
    columns.fetch(np.arange(1, matrix.n_dense))
    weights = np.pad(rng.random(len(rows)), (0, columns.step - len(rows)))
    weighted = (np.transpose(rows) * weights[: len(rows)]).tolist()
    whole, gram = np.array(design.transposed_product(rows, weighted)), Gram(columns, weights, size)
    for count in rng.integers(size + 1, size=3):
        places = rng.permutation(size)[:count]
        assert_allclose(gram.among(places)[:, :count], whole[places][:, places], atol=1e-12)
        assert_allclose(columns.transposed_product(places, weights), whole[0, places], atol=1e-12)
    assert Gram(columns, weights, size - 1).among(np.arange(size)) is None


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@settings(max_examples=4)
@given(seeds, st.integers(1, 300), st.integers(1, 12), st.integers(2, 6))
def test_ordinal_passes(layout, link, seed, n_rows, width, n_classes):
    rng = np.random.default_rng(seed)
    matrix, rows = random_matrix(rng, layout, n_rows, width)
    n, likelihood = len(rows), Likelihood("ordinal", link, n_classes)
    cuts = rng.uniform(0.1, 0.3, n_classes - 2).cumsum()
    coef = np.append(rng.normal(0, 0.04, matrix.n_columns), cuts)
    y, weights, offset = rng.integers(n_classes, size=n), rng.random(n), rng.normal(0.5, 0.3, n)
    data = Data.of(matrix.widened(len(cuts)), y.astype(float), weights, offset)
    loss, gradient, hessian = linear.ordinal_sums(rows, link, y, data.shares(), offset, coef)

    full = data.sums(likelihood, coef, FULL)
    assert_allclose(full.loss, loss, rtol=1e-10)
    assert_allclose(full.gradient, gradient, atol=1e-9)
    assert_allclose(np.tril(full.curvature[0, :, : len(coef)]), np.tril(hessian), atol=1e-8)
    linears, squares = data.sums(likelihood, coef, DIAGONAL).curvature[:, :, 0]
    assert_allclose([linears, squares], [hessian[0], np.diagonal(hessian)], atol=1e-8)

    out, thresholds = np.empty((n, n_classes)), np.append(0, cuts)
    ordered_probabilities(link, thresholds, offset, out, True, 0, n)
    losses = [
        families.ordinal_loss(link, thresholds, *row)[0] for row in zip(offset, y, strict=True)
    ]
    assert_allclose(-out[np.arange(n), y], losses, rtol=1e-10)
    terms = RowTerms(likelihood, data.y, weights)
    terms.eta[:] = offset
    assert_allclose(terms.losses(cuts), weights * losses, rtol=1e-10)


@pytest.mark.parametrize("label", range(3))
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_ordinal_tails_against_high_precision(link, label):
    def below(z):
        if link == "cloglog":
            return -mpmath.expm1(-mpmath.exp(z))
        return mpmath.ncdf(z) if link == "probit" else 1 / (1 + mpmath.exp(-z))

    def loss(eta):
        return -mpmath.log(np.diff([0, below(-eta), below(mpmath.mpf(1.5) - eta), 1])[label])

    likelihood = Likelihood("ordinal", link, 3)
    far = {"logit": (-600, 600), "probit": (-35, 35), "cloglog": (-4.5, 600)}[link]
    with mpmath.workdps(400):
        for eta in (*far, far[0] / 8, far[1] / 8, 0.7):
            ours = likelihood.derivatives(
                np.array([eta]), np.array([label]), np.ones(1), np.array([1.5])
            )
            exact = list(
                map(float, mpmath.diffs(loss, mpmath.mpf(eta), 2, h=mpmath.mpf(10) ** -30))
            )
            assert_allclose([ours[0], ours[1].item(), ours[2].item()], exact, 1e-7, 1e-200)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=8)
@given(seeds, st.sampled_from([(200, 9), (9, 1100)]), st.integers(1, 9))
def test_products_by_columns(layout, seed, shape, k):
    rng = np.random.default_rng(seed)
    matrix, rows = random_matrix(rng, layout, *shape)
    values, groups = rng.normal(size=(k, len(rows))), rng.integers(3, size=len(rows))
    expected = design.transposed_product(rows, values.tolist())
    assert_allclose(StripProducts(matrix, 9)(values).T, expected, atol=1e-11)
    add_rows_by_group(matrix, values[0], groups, sums := np.zeros((3, matrix.n_columns)))
    assert_allclose(sums, design.sums_by_group(rows, values[0], groups, 3), atol=1e-11)

    columns = Columns(matrix, rng.dirichlet(np.ones(len(rows))), 0)
    everything, coef = np.arange(matrix.n_columns), rng.normal(size=matrix.n_columns)
    columns.fetch(everything[columns.lacking(everything)])
    columns.add_product(everything, coef, eta := np.zeros((1, columns.step)))
    assert_allclose(eta[0, : len(rows)], (rows - columns.means) @ coef, atol=1e-11)


@pytest.mark.parametrize("form", ["matrix", "columns", "coupled"])
@settings(max_examples=12)
@given(seed=seeds, layout=st.sampled_from(LAYOUTS))
def test_coordinate_descent(form, seed, layout):
    rng = np.random.default_rng(seed)
    matrix, rows = random_matrix(rng, layout, 40, 3)
    n, k, X = len(rows), 3 if form == "coupled" else 1, np.array(rows)
    columns, size = Columns(matrix, None, 0), k * matrix.n_columns
    columns.fetch(np.arange(1, matrix.n_dense))
    weights, residuals = np.zeros((2, k, columns.step))
    weights[:, :n], residuals[:, :n] = rng.dirichlet([2, 2, 2], n).T[:k], rng.normal(size=(k, n))
    by_row = np.einsum("ai,ab->iab", weights, np.eye(k))
    by_row -= (k > 1) * np.einsum("ai,bi->iab", weights, weights)
    hessian = np.einsum("ij,iab,il->jalb", X, by_row[:n], X).reshape(size, size)
    gradient = (X.T @ residuals[:, :n].T).ravel()
    limits = rng.choice([0, 0.2, np.inf], (2, size)) * [[-1], [1]]
    penalty = np.vstack([rng.choice([0, 1, 3], size), rng.uniform(1, 2, size), limits])
    anchor, x = rng.normal(size=(2, size)).clip(*limits)

    if form == "matrix":
        model = Quadratic.of_matrix(np.pad(hessian, ((0, 0), (0, -size % 8))))
        gain, solved = model.minimise(x, anchor, gradient, None, penalty, 1e-16, 0)
    else:
        model = Quadratic.of_columns(columns, np.arange(size), weights, weights if k > 1 else None)
        gain, solved = model.minimise(x, anchor, 0 * gradient, residuals, penalty, 1e-16, 0)
    twin = coordinates.minimise(*(a.tolist() for a in (hessian, gradient, anchor, penalty)), 700)
    assert solved
    assert_allclose(x, twin[0], atol=1e-6)
    assert_allclose(gain, twin[1], atol=1e-10)
    assert_allclose(penalty_value(penalty, x), coordinates.penalty_value(penalty, x))
    assert_allclose(
        extrapolate(x, anchor, 2, penalty), coordinates.extrapolate(x, anchor, 2, penalty)
    )


def test_column_kernels_check_their_indices():
    columns = Columns(Matrix(3, np.ones((3, 2))), None, 0)
    with pytest.raises(IndexError, match="not been fetched"):
        Quadratic.of_columns(columns, np.arange(3), np.ones((1, 8)), None)
    with pytest.raises(IndexError):
        columns.fetch(np.array([3]))
    with pytest.raises(ValueError, match="no columns for the thresholds"):
        Data.of(Matrix(3), np.zeros(3)).sums(Likelihood("ordinal", "logit", 4), np.ones(1), FULL)


def test_class_numbers_equal_one_hot_rows():
    rng = np.random.default_rng(0)
    eta, labels, weights = rng.normal(size=(21, 4)), rng.integers(4, size=21), rng.random(21)
    by_number = Likelihood("softmax", predictors=4, labels=True).derivatives(eta, labels, weights)
    by_row = Likelihood("softmax", predictors=4).derivatives(eta, np.eye(4)[labels], weights)
    for a, b in zip(by_number, by_row, strict=True):
        assert_array_equal(a, b)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(("distribution", "shape"), SHAPES)
def test_likelihoods(distribution, shape, link):
    rng = np.random.default_rng(1)
    eta = np.array([LINKS[link].predictor(mean) for mean in rng.uniform(0.05, 0.95, 37)])
    y, weights = rng.random(37) * (1 if distribution == "binomial" else 3), rng.random(37)
    y[:9] *= shape >= 2
    likelihood = Likelihood(distribution, link, shape)
    row_loss = families.glm_loss(distribution, link, shape, likelihood.exact_curvature)
    rows = [row_loss([e], [target]) for e, target in zip(eta, y, strict=True)]
    loss, gradient, curvature = likelihood.derivatives(eta, y, weights)
    assert_allclose(loss, weights @ [row[0] for row in rows], rtol=1e-12)
    assert_allclose(gradient[:, 0], weights * [row[1][0] for row in rows], rtol=1e-11)
    assert_allclose(curvature[:, 0], weights * [row[2][0][0] for row in rows], rtol=1e-11)
    assert_allclose(link_means(link, eta), [families.inverse_link(link, e)[0] for e in eta], 1e-13)


def link_means(link, eta):
    return predict(Matrix(len(eta)), Likelihood("gaussian", link), eta, np.zeros(1), MEAN)[0]


def one_row(likelihood, eta, y):
    loss, gradient, curvature = likelihood.derivatives(np.array([eta]), np.array([y]), np.ones(1))
    return loss, gradient[0, 0], curvature[0, 0]


def test_exp_is_within_two_ulps_and_keeps_special_values():
    x = np.concatenate([np.linspace(-707.9, 709.7, 20001), np.linspace(-1, 1, 2001), [1e-300]])
    assert_allclose(link_means("log", x), [math.exp(value) for value in x], rtol=4.5e-16)
    special = np.array([-np.inf, -1e300, -709, 709.8, 1e300, np.inf, np.nan])
    assert_array_equal(link_means("log", special), [0, 0, 0, np.inf, np.inf, np.inf, np.nan])


def test_log_is_within_two_ulps_and_keeps_special_values():
    # With y = 1 and the identity link, the binomial loss is -log(eta).
    likelihood = Likelihood("binomial", "identity")
    for x in [5e-324, 1e-310, *np.geomspace(1e-307, 0.5, 500), *np.linspace(0.5, 1 - 1e-16, 500)]:
        assert_allclose(one_row(likelihood, x, 1)[0], -math.log(x), rtol=4.5e-16)
    assert not any(math.isfinite(one_row(likelihood, x, 1)[0]) for x in (0, -1, np.nan, np.inf))


@pytest.mark.parametrize("y", [0, 1])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_binomial_tails_against_high_precision(link, y):
    def loss(eta):
        if link == "cloglog":
            return -mpmath.log1p(-mpmath.exp(-mpmath.exp(eta))) if y else mpmath.exp(eta)
        signed = eta if y else -eta
        return (
            mpmath.log1p(mpmath.exp(-signed))
            if link == "logit"
            else -mpmath.log(mpmath.ncdf(signed))
        )

    with mpmath.workdps(300):
        for eta in [-600, -45, -31, -29, -13, -11, -3, -1e-9, 0, 0.5, 3, 6, 13, 29, 31, 45, 500]:
            if (link, y) == ("cloglog", 1) and eta > 6:
                expected = [0, 0, 0]
            else:
                expected = [float(d) for d in mpmath.diffs(loss, eta, 2, h=mpmath.mpf(10) ** -30)]
            assert_allclose(one_row(Likelihood("binomial", link), eta, y), expected, 1e-9, 1e-300)


@pytest.mark.parametrize(("distribution", "shape"), [*SHAPES[2:], ("tweedie", 1 + 1e-9)])
def test_deviance_of_huge_counts_keeps_its_digits(distribution, shape):
    # So near the mean, the loss is the squared error over twice the variance.
    y, error = 1e12, 1e-6
    expected = (y * error) ** 2 / (2 * families.variance(distribution, shape, y)[0])
    loss = one_row(Likelihood(distribution, "log", shape), math.log(y) + error, y)[0]
    assert_allclose(loss, expected, rtol=1e-3)


def test_saturated_poisson():
    y, weights = np.array([0, 1, 2.5, 255, 256, 9999, 10001, 1e6]), np.arange(1.0, 9)
    assert_allclose(saturated_poisson(y, weights), families.saturated_poisson(y, weights), 1e-9)


@given(seeds, st.integers(1, 90))
def test_cholesky_in_any_order_with_aliased_columns(seed, size):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((2 * size + 5, size)) * 10.0 ** rng.integers(-3, 4, size)
    X[:, rng.integers(size)] = 2 * X[:, rng.integers(size)]
    X[:, rng.integers(size)] = 0
    gram, right = X.T @ X, X.T @ rng.standard_normal(len(X))
    order = rng.permutation(size)[: max(size - 2, 1)]
    factor = Cholesky(np.tril(gram), order, floor=1e-9, drop=True)
    solution, pivots = optim.eliminate(gram[np.ix_(order, order)].tolist(), right[order], 1e-9)
    assert_allclose(factor.pivots, pivots, atol=1e-10)
    assert_allclose(factor.solve(right)[order], solution, rtol=1e-7)
    assert not np.delete(factor.solve(right), order).any()


@given(seeds, st.integers(1, 20), st.integers(0, 7), st.booleans())
def test_secants(seed, size, n_steps, rescale):
    rng = np.random.default_rng(seed)
    root, model = rng.standard_normal((size + 3, size)), rng.random(size) + 0.5
    xs = rng.standard_normal((n_steps + 1, size))
    gradients = xs @ root.T @ root
    secants = Secants(size, 4)
    for i in range(n_steps):
        secants.push(xs[i], xs[i + 1], gradients[i], gradients[i + 1])
    pairs = list(zip(np.diff(xs, axis=0), np.diff(gradients, axis=0), strict=True))[-4:]
    scale = 1
    if rescale and pairs:
        s, y = pairs[-1]
        scale = s @ y / (y @ (model * y))
    expected = optim.bfgs_solve(np.diag(scale * model), pairs, xs[0])
    assert_allclose(secants.solve(xs[0], lambda g: model * g, rescale), expected, 1e-9, 1e-12)


@given(seeds, st.integers(1, 20), st.integers(1, 11))
def test_centred_diagonal(seed, size, k):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(30), rng.random((30, size - 1))])
    hessians = [X.T * weights @ X for weights in rng.random((k, 30))]
    sums = np.array([[h[0], h.diagonal()] for h in hessians]).transpose(1, 2, 0).copy()
    ridge, right = rng.random((size, k)), rng.standard_normal((size, k))
    ridge[0] = 0
    expected = np.transpose(
        [linear.centred_diagonal_solve(hessians[c], ridge[:, c], right[:, c]) for c in range(k)]
    )
    for zero_sum in {False, k > 1}:
        solved = CentredDiagonal(sums, np.arange(size), ridge, zero_sum).solve(right)
        centre = zero_sum * expected.mean(axis=1, keepdims=True)
        assert_allclose(solved.reshape(size, k), expected - centre, atol=1e-11)


@given(seeds, st.integers(1, 50))
def test_scans(seed, size):
    rng = np.random.default_rng(seed)
    values, weights, codes = rng.standard_normal(size), rng.random(size), rng.integers(-2, 5, size)
    assert_allclose(_scan.summarize(values, weights), design.summarize(values, weights), atol=1e-13)
    assert_allclose(_scan.dot(values, weights), optim.dot(values, weights), atol=1e-13)
    assert _scan.count_between(values, -0.5, 1) == design.count_between(values, -0.5, 1)
    assert_allclose(tally_codes(codes, -2, 7, weights), design.tally_codes(codes, -2, 7, weights))
    X = rng.random((size, 9))
    assert first_non_finite(Matrix(size, X)) is None
    X[rng.integers(size, size=2), rng.integers(9, size=2)] = np.nan, np.inf
    rows = design.expand(X, [[]] * size, 0)
    assert first_non_finite(Matrix(size, X))[:2] == design.first_non_finite(rows)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Matrix(3, np.ones((2, 2))),
        lambda: Matrix(3, [np.ones(2)]),
        lambda: Matrix(2, None, [(np.array([0, 2]), 0, np.arange(2))], None, 2),
        lambda: Matrix(2, None, [(np.array([0, 1]), 0, np.array([0, 2]))], None, 2),
        lambda: Matrix(2).take(np.array([2])),
        lambda: Matrix(2).take(np.array([1, 0])),
        lambda: Matrix(2).shifted(np.zeros(2)),
        lambda: read_rows(Matrix(2), 0, 3),
        lambda: tally_codes(np.array([5]), 0, 5, None),
        lambda: Cholesky(np.eye(2), np.array([2])),
        lambda: Cholesky(np.eye(2), np.arange(2)).solve(np.ones(3)),
        lambda: Data.of(Matrix(2), np.ones(3)).sums(Likelihood("gaussian"), np.zeros(1), FULL),
        lambda: Data.of(Matrix(2), np.ones(2)).sums(Likelihood("gaussian"), np.zeros(2), FULL),
    ],
)
def test_kernels_refuse_what_would_overrun(call):
    with pytest.raises((ValueError, IndexError)):
        call()
