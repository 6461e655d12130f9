"""The loops of core, design, families, optim and linear."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from benchmarks.tracking.loops import codes, loop, normal, positive, with_ones
from fastglm import PoissonRegression
from fastglm.core import _scan
from fastglm.design import _codes, _matrix, _tile
from fastglm.design._columns import Columns
from fastglm.design._gram import Gram
from fastglm.families import _likelihoods, _saturated
from fastglm.families._likelihoods import Likelihood
from fastglm.families.custom import Family
from fastglm.linear import _coordinates, _passes
from fastglm.linear._diagonal import CentredDiagonal
from fastglm.linear.data import Data, predict, transposed_product
from fastglm.optim import Adam, _orthants
from fastglm.optim._cholesky import Cholesky
from fastglm.optim._secants import Secants
from fastglm.pairwise.points import as_matrix
from fastglm.reference import coordinates, descent, design, families, linear, optim, orthants

LOGISTIC = Likelihood("binomial", "logit")
LOGISTIC_TWIN = families.glm_loss("binomial", "logit", 0, True)
POISSON_TWIN = families.glm_loss("tweedie", "log", 1, True)


def twins(compiled, twin, *arguments):
    """For two functions of the same arguments. The twin gets lists."""
    lists = [a.tolist() if isinstance(a, np.ndarray) else a for a in arguments]
    return partial(compiled, *arguments), partial(twin, *lists)


@loop("core._scan.summarize")
def summary():
    return twins(_scan.summarize, design.summarize, normal(60_000), positive(60_000))


@loop("core._scan.count_between")
def count_between():
    return twins(_scan.count_between, design.count_between, normal(100_000), -0.5, 1)


@loop("core._scan.dot")
def dot():
    return twins(_scan.dot, optim.dot, normal(40_000), positive(40_000))


@loop("design._codes.tally_codes")
def tally():
    arguments = codes(60_000, 30), 0, 30, positive(60_000)
    return twins(_codes.tally_codes, design.tally_codes, *arguments)


@loop("design._matrix.Matrix", "design._tile.read_rows")
def reading_rows():
    X, levels = normal(2000, 12).astype(np.float32), codes(2000, 5)
    matrix = _matrix.Matrix(len(X), X, [(levels, 0, np.arange(5))], None, 5)
    twin = partial(design.expand, X.tolist(), levels[:, None].tolist(), 5)
    return partial(_tile.read_rows, matrix, 0, len(X)), twin


@loop("design._tile.first_non_finite")
def finding_a_nan():
    X = normal(3000, 20)
    X[-1, -1] = np.nan
    matrix, rows = with_ones(X)
    return lambda: _tile.first_non_finite(matrix)[:2], partial(design.first_non_finite, rows)


@loop("design._tile.widen_ranges")
def ranges():
    (matrix, rows), groups = with_ones(normal(3000, 20)), codes(3000, 2)

    def compiled():
        found = np.multiply.outer([np.inf, -np.inf, 1], np.ones((2, 21)))
        _tile.widen_ranges(matrix, groups, found, 0, len(rows))
        return found[:2]

    return compiled, partial(design.ranges, rows, groups.tolist(), 2)


@loop("design._tile.add_transposed_product")
def transposed():
    (matrix, rows), values = with_ones(normal(3000, 30)), positive(3, 3000)
    twin = partial(design.transposed_product, rows, values.tolist())
    return lambda: transposed_product(matrix, values).T, twin


@loop("design._tile.add_rows_by_group")
def sums_by_group():
    (matrix, rows), values, groups = with_ones(normal(3000, 30)), positive(3000), codes(3000, 9)

    def compiled():
        _tile.add_rows_by_group(matrix, values, groups, sums := np.zeros((9, 31)))
        return sums

    return compiled, partial(design.sums_by_group, rows, values.tolist(), groups.tolist(), 9)


@loop("design._columns.Columns")
def product_by_columns():
    (matrix, rows), coef, every = with_ones(normal(1500, 40)), positive(41), np.arange(41)

    def compiled():
        columns = Columns(matrix, None, 0)
        columns.fetch(every[1:])
        columns.add_product(every, coef, eta := np.zeros((1, columns.step)))
        return eta[0, : len(rows), None]

    return compiled, partial(linear.predictors, rows, [[0]] * len(rows), coef[:, None].tolist())


@loop("design._gram.Gram")
def sparse_gram():
    X, weights = normal(2000, 23) * (codes((2000, 23), 5) == 0), positive(2000)
    columns, rows = Columns(as_matrix(sp.csr_array(X)), None, 0), with_ones(X)[1]
    twin = partial(design.transposed_product, rows, (np.transpose(rows) * weights).tolist())
    return lambda: Gram(columns, weights, 24).among(np.arange(24)), twin


def derivatives(likelihood, row_loss, eta, y):
    rows, ones = list(zip(eta.tolist(), y.tolist(), strict=True)), np.ones(len(y))

    def twin():
        return [row_loss(*row)[1] for row in rows]

    return lambda: likelihood.derivatives(eta, y, ones)[1], twin


@loop("families._likelihoods.Likelihood", "families._likelihoods.RowTerms")
def logistic_loss():
    return derivatives(LOGISTIC, LOGISTIC_TWIN, normal(10_000, 1), 1.0 * codes((10_000, 1), 2))


@loop("families._likelihoods.Likelihood")
def tweedie_loss():
    pair = Likelihood("tweedie", "log", 1.5), families.glm_loss("tweedie", "log", 1.5, True)
    return derivatives(*pair, normal(10_000, 1), positive(10_000, 1))


@loop("families._likelihoods.Likelihood")
def softmax_loss():
    pair = Likelihood("softmax", predictors=6), families.softmax_loss
    return derivatives(*pair, normal(3000, 6), np.eye(6)[codes(3000, 6)])


@loop("families.compiling")
def written_family():
    family = Family(
        loss=lambda y, eta: np.exp(eta) - y * eta,
        gradient=lambda y, eta: np.exp(eta) - y,
        curvature=lambda y, eta: np.exp(eta),
    )
    likelihood = family.likelihood("log")
    return derivatives(likelihood, POISSON_TWIN, normal(10_000, 1), positive(10_000, 1))


@loop("families._likelihoods.ordered_probabilities")
def ordered_probabilities():
    eta, thresholds = normal(1000), np.array([-1.0, 0, 1])

    def compiled():
        out = np.empty((len(eta), 4))
        _likelihoods.ordered_probabilities("logit", thresholds, eta, out, True, 0, len(eta))
        return -out

    def twin():
        cuts = thresholds.tolist()
        return [[families.ordinal_loss("logit", cuts, e, c)[0] for c in range(4)] for e in eta]

    return compiled, twin


@loop("families._saturated.saturated_poisson")
def saturated_poisson():
    arguments = 1.0 * codes(30_000, 9), positive(30_000)
    return twins(_saturated.saturated_poisson, families.saturated_poisson, *arguments)


@loop("optim._cholesky.Cholesky")
def cholesky():
    X, right, order = normal(200, 90), normal(90), np.arange(90)
    gram = X.T @ X
    twin = partial(optim.eliminate, gram.tolist(), right.tolist(), 1e-14)
    return lambda: Cholesky(gram, order).solve(right), lambda: twin()[0]


@loop("optim._secants.Secants")
def secants():
    xs, bends = normal(9, 150), positive(150)
    gradients = xs * bends

    def compiled():
        memory = Secants(150, 8)
        for i in range(8):
            memory.push(xs[i], xs[i + 1], gradients[i], gradients[i + 1])
        return memory.solve(xs[0], np.copy, False)

    pairs = list(
        zip(np.diff(xs, axis=0).tolist(), np.diff(gradients, axis=0).tolist(), strict=True)
    )
    return compiled, partial(optim.bfgs_solve, np.eye(150).tolist(), pairs, xs[0].tolist())


@loop("optim._orthants.least_subgradient", "optim._orthants.step_within_orthant")
def orthant_step():
    (x, gradient), lasso = normal(2, 20_000) * codes((2, 20_000), 2), positive(20_000)
    lists = x.tolist(), gradient.tolist(), lasso.tolist()

    def compiled():
        slope = _orthants.least_subgradient(x, gradient, lasso)
        return _orthants.step_within_orthant(x, 1, slope, slope, lasso)[0]

    def twin():
        slope = list(map(orthants.least_subgradient, *lists))
        return list(map(orthants.orthant_step, lists[0], slope, slope, lists[2]))

    return compiled, twin


def hessian_pass(matrix, rows):
    n, size = len(rows), matrix.n_columns
    y, coef = 1.0 * codes((n, 1), 2), normal(size, 1) / size
    data, lists = Data.of(matrix, y), (y.tolist(), [1 / n] * n, [[0]] * n, coef.tolist())
    return (
        lambda: np.tril(data.sums(LOGISTIC, coef.ravel(), _passes.FULL).curvature[0, :, :size]),
        lambda: np.tril(linear.sums(rows, LOGISTIC_TWIN, *lists)[2]),
    )


@loop("linear._passes.Sums")
def dense_pass():
    return hessian_pass(*with_ones(normal(2000, 20)))


@loop("linear._passes.Sums")
def fortran_pass():
    return hessian_pass(*with_ones(np.asfortranarray(normal(2000, 20))))


@loop("linear._passes.Sums")
def sparse_pass():
    X = normal(2000, 60) * (codes((2000, 60), 8) == 0)
    return hessian_pass(as_matrix(sp.csr_array(X)), with_ones(X)[1])


@loop("linear._passes.Sums")
def ordinal_pass():
    (matrix, rows), y = with_ones(normal(2000, 10)), codes(2000, 4)
    coef, likelihood = np.append(normal(11) / 9, [1, 2]), Likelihood("ordinal", "logit", 4)
    data, lists = Data.of(matrix.widened(2), 1.0 * y), (y.tolist(), [1 / 2000] * 2000, [0] * 2000)
    return (
        lambda: data.sums(likelihood, coef, _passes.FULL).gradient,
        lambda: linear.ordinal_sums(rows, "logit", *lists, coef.tolist())[1],
    )


@loop("linear._passes.predict_rows")
def predictors():
    (matrix, rows), coef = with_ones(normal(3000, 30)), normal(31, 1)
    twin = partial(linear.predictors, rows, [[0]] * len(rows), coef.tolist())
    return lambda: predict(matrix, LOGISTIC, None, coef, _passes.PREDICTOR)[0][:, None], twin


@loop("linear._passes.predict_few")
def few_predictors():
    X, coef = normal(50, 30), normal(31, 1)
    twin = partial(linear.predictors, with_ones(X)[1], [[0]] * len(X), coef.tolist())
    return lambda: _passes.predict_few(X, LOGISTIC, coef, _passes.PREDICTOR)[:, None], twin


@loop("linear._diagonal.CentredDiagonal")
def centred_diagonal():
    size = 5000
    first, squares, ridge, right = *(positive(3, size) + [[0], [9], [0]]), normal(size)
    first[0], squares[0], ridge[0] = 1, 1, 0
    sums, every = np.array([first, squares])[:, :, None].copy(), np.arange(size)
    # The twin reads only the first row and the diagonal.
    hessian = [first.tolist(), *({j: square} for j, square in enumerate(squares.tolist()[1:], 1))]
    twin = partial(linear.centred_diagonal_solve, hessian, ridge.tolist(), right.tolist())
    return lambda: CentredDiagonal(sums, every, ridge, False).solve(right), twin


def penalty(size):
    return np.array([positive(size), positive(size), *np.full((2, size), np.inf) * [[-1], [1]]])


@loop("linear._coordinates.Quadratic", rtol=1e-6)
def coordinate_descent():
    X, gradient, limits, start = normal(600, 96), 3 * normal(96), penalty(96), np.zeros(96)
    hessian = X.T @ X / 100

    def compiled():
        x = start.copy()
        _coordinates.Quadratic.of_matrix(hessian).minimise(
            x, start, gradient, None, limits, 1e-16, 0
        )
        return x

    lists = [array.tolist() for array in (hessian, gradient, start, limits)]
    return compiled, lambda: coordinates.minimise(*lists, 25)[0]


@loop("linear._coordinates.penalty_value")
def penalty_value():
    arguments = penalty(20_000), normal(20_000)
    return twins(_coordinates.penalty_value, coordinates.penalty_value, *arguments)


@loop("linear._coordinates.extrapolate")
def extrapolation():
    arguments = *normal(2, 20_000), 0.5, penalty(20_000)
    return twins(_coordinates.extrapolate, coordinates.extrapolate, *arguments)


@loop("linear._batches.Chunk", "linear.steps")
def adam_epoch():
    n, d = 5000, 6
    X, y = normal(n, d), 1.0 * codes(n, 4)
    solver = Adam(learning_rate=0.002, batch_size=1, epochs=1)
    model = PoissonRegression(solver=solver, alpha=0.01, random_state=0)
    batches = np.random.default_rng(0).permutation(n)[:, None].tolist()
    data = with_ones(X)[1], POISSON_TWIN, y[:, None].tolist(), [1] * n, [[0]] * n

    def twin():
        coef = [[descent.Coefficient("adam", ridge)] for ridge in [0] + [0.01] * d]
        return np.ravel(descent.run_epoch(coef, *data, batches, 0.002)[-1][1:])

    return lambda: model.fit(X, y).coef_, twin
