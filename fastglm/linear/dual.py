"""Ridge least squares on more columns than rows, through a system of rows by rows."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastglm.backends.blas import serial_blas
from fastglm.backends.threads import share_out
from fastglm.core._scan import dot
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.linear.objectives import PenalisedLoss
from fastglm.linear.problem import Problem
from fastglm.linear.strategy import Settings
from fastglm.linear.strips import STRIP_WIDTH, StripProducts
from fastglm.optim._cholesky import Cholesky
from fastglm.optim.conjugate import conjugate_gradients
from fastglm.optim.objective import Minimum, NotFinite, Point, Solve
from fastglm.pairwise.points import as_dense, read_points

# With more rows the matrix costs more than L-BFGS usually does; with fewer columns, X'X is cheap.
MAX_ROWS, MIN_COLUMNS = 2000, 1000
MAX_CONDITION = 1e8
# Sparse rows are iterated on if there are this many columns for each, for at most so many steps.
SPARSE_WIDTH, MAX_CONJUGATE_STEPS = 5, 300
HEAVY_COLUMNS = 64
# One pass over X turns this many solutions into coefficients.
BLOCK = 8


def _has_a_ridge_alone(problem: Problem) -> bool:
    """On every slope, with all rows at hand."""
    ridge, k = problem.ridge, problem.likelihood.predictors
    return (
        problem.is_smooth
        and not problem.data.is_partitioned
        and len(problem.free) - problem.intercept == problem.data.matrix.n_columns - 1
        and ridge is not None
        and bool((ridge[k : problem.cuts.start * k] > 0).all())
    )


def is_wide_ridge(problem: Problem) -> bool:
    matrix = problem.data.matrix
    return matrix.n_dense > max(MIN_COLUMNS, matrix.n_rows) and _has_a_ridge_alone(problem)


def suits_dual(problem: Problem) -> bool:
    few_rows = problem.data.matrix.n_rows <= MAX_ROWS
    return problem.is_least_squares and few_rows and is_wide_ridge(problem)


def prior_variances(problem: Problem) -> Floats:
    """1 / ridge for each column, and 0 for the intercept and the thresholds."""
    assert problem.ridge is not None
    ridge = problem.ridge[:: problem.likelihood.predictors]
    return np.divide(1, ridge, out=np.zeros(len(ridge)), where=ridge > 0)


def row_products(matrix: Matrix, variances: Floats) -> Floats:
    """X diag(variances) X'"""
    n_rows, n_dense, spreads = matrix.n_rows, matrix.n_dense, np.sqrt(variances)
    # An even number of even strips, so that two threads finish together.
    n_strips = min(-(-n_dense // (2 * STRIP_WIDTH)) * 2, n_dense - 1)
    spans = list(pairwise(1 + (n_dense - 1) * at // n_strips for at in range(n_strips + 1)))

    def add(total: Floats, start: int, stop: int) -> None:
        for first, last in spans[start:stop]:
            strip, scale = matrix.strip(first, last), spreads[first:last]
            if (rows := read_points(strip, np.zeros(len(scale)), scale, False)) is None:
                raise NotFinite
            with np.errstate(all="ignore"):
                total += rows @ rows.T

    with serial_blas():
        total, *parts = share_out(
            len(spans), 5.0 * n_rows**2, lambda: np.zeros((n_rows, n_rows)), add
        )
    if matrix.entries_per_row:
        scale = spreads[n_dense:]
        few = len(scale) < STRIP_WIDTH
        levels = read_points(matrix.entries_alone(), np.zeros(len(scale)), scale, not few)
        if levels is None:
            raise NotFinite
        with serial_blas():
            parts.append(as_dense(levels @ levels.T))
    with np.errstate(all="ignore"):
        total = sum(parts, total)
    if not np.isfinite(total).all():
        raise NotFinite
    return total


class DualRidge:
    """Solves a problem with its ridge times any alpha."""

    def __init__(self, problem: Problem) -> None:
        data, k = problem.data, problem.likelihood.predictors
        self.problem, self.roots = problem, np.sqrt(data.shares())
        self.variances, n_rows = prior_variances(problem), data.matrix.n_rows
        self.products = StripProducts(data.matrix, k * BLOCK)
        self.kernel = row_products(data.matrix, self.variances) * np.outer(self.roots, self.roots)
        self.start = problem.null_start()[:k]
        y = problem.y if data.offset is None else problem.y - data.offset.reshape(problem.y.shape)
        self.targets = self.roots * (y.reshape(n_rows, k) - self.start).T

    def resolves(self, alpha: float) -> bool:
        """Whether this ridge is strong enough for the solution to keep its digits."""
        return bool(self.kernel.trace() < MAX_CONDITION * alpha)

    def follow(self, alphas: Sequence[float]) -> Iterator[tuple[Floats, float, float]]:
        """The coefficients, the objective and the loss at each alpha."""
        k = len(self.start)
        for first in range(0, len(alphas), BLOCK):
            block = alphas[first : first + BLOCK]
            solved = list(map(self._solve, block))
            slopes = self.products(self.roots * np.concatenate([duals for duals, _ in solved]))
            for at, (duals, moves) in enumerate(solved):
                coef = (slopes[at * k : (at + 1) * k] * self.variances).T.copy()
                coef[0] = self.start + moves
                value = 0.5 * block[at] * float((duals * self.targets).sum())
                yield coef.ravel(), value, 0.5 * float(((block[at] * duals) ** 2).sum())

    def _solve(self, alpha: float) -> tuple[Floats, Floats]:
        # With Z = S X for the roots S of the shares, and V = 1 / ridge:  slopes = V Z' a,  where
        # (Z V Z' + alpha I) a = S (y - intercept),  and the intercept makes S'a zero.
        size = len(self.roots)
        solve = Cholesky(self.kernel, np.arange(size), np.full(size, alpha)).solve
        duals, level = (
            np.array([solve(target.copy()) for target in self.targets]),
            solve(self.roots),
        )
        moves = (
            self.problem.intercept * (duals * self.roots).sum(axis=1) / (level * self.roots).sum()
        )
        return duals - np.outer(moves, level), moves


def solve_dual(problem: Problem, settings: Settings) -> Minimum:
    """Under a ridge too weak for the rows' products to resolve, it may not converge."""
    dual = DualRidge(problem)
    x, value, _ = next(dual.follow([1.0]))
    point, converged = Point(x, value, x[:0]), dual.resolves(1.0)
    if not converged:
        objective = PenalisedLoss(problem)
        point = objective.evaluate(x, False)
        converged = objective.gap_bound(point) <= settings.tol * point.value
    settings.progress.record(point.value)
    return Minimum(x, point.value, converged, point, point.value)


def suits_sparse_dual(problem: Problem) -> bool:
    matrix = problem.data.matrix
    return (
        matrix.is_sparse
        and matrix.n_columns > max(MIN_COLUMNS, SPARSE_WIDTH * matrix.n_rows)
        and problem.is_least_squares
        and problem.has_lone_predictor
        and _has_a_ridge_alone(problem)
    )


def _preconditioner(rows: Any, roots: Floats, level: Floats) -> Solve:
    """Of I + Z Z' as D + U U', with the heaviest columns in U and the others' diagonal in D.

    It keeps to the vectors that are orthogonal to `level`.
    """
    squares = np.square(rows.data)
    heft = np.bincount(rows.indices, squares, rows.shape[1])
    heavy = (heft > heft.sum() / (20 * HEAVY_COLUMNS)).nonzero()[0]
    heavy = heavy[heft[heavy].argsort()[-HEAVY_COLUMNS:]]
    U = rows[:, heavy].toarray()
    light = (type(rows)((squares, rows.indices, rows.indptr), rows.shape)).sum(axis=1)
    light -= np.einsum("ij,ij->i", U, U)
    scale = (1 + roots**2 * light.clip(0)) ** -0.5
    U = np.column_stack([U * (scale * roots)[:, None], scale * level])
    # Woodbury's identity. The last column has an infinite variance, as an intercept has.
    ridge = np.append(np.ones(len(heavy)), not level.any())
    inner = Cholesky(U.T @ U, np.arange(len(ridge)), ridge).solve

    def solve(right: Floats) -> Floats:
        scaled = scale * right
        return scale * (scaled - U @ inner(scaled @ U))

    return solve


def solve_sparse_dual(problem: Problem, settings: Settings) -> Minimum:
    """The same system by conjugate gradients, whose vectors are as short as the rows are few."""
    data, variances = problem.data, prior_variances(problem)
    spreads, roots, start = np.sqrt(variances[1:]), np.sqrt(data.shares()), problem.null_start()[0]
    rows = read_points(data.matrix, np.zeros(len(spreads)), spreads, True)
    if rows is None:
        raise NotFinite
    columns, level = rows.T, roots * problem.intercept

    def centred(values: Floats) -> Floats:
        return values - level * dot(level, values)

    def multiply(a: Floats) -> Floats:
        return centred(roots * (rows @ (columns @ (roots * a[:, 0]))))[:, None] + a

    offset = 0 if data.offset is None else data.offset.ravel()
    targets = roots * (problem.y.ravel() - offset - start)
    right = centred(targets)
    scale, most = dot(right, right) / 2, min(settings.steps_left, MAX_CONJUGATE_STEPS)

    squared_residuals = []

    def precondition(residual: Floats) -> Floats:
        squared_residuals.append(dot(residual, residual))
        return centred(approximate(residual[:, 0]))[:, None]

    def is_done(gains: Floats, _gaps: Floats) -> bool:
        # Half the squared residual is the duality gap, and half the gain the dual objective.
        settings.progress.record(float(gains[0] + squared_residuals[-1]) / 2)
        return bool(squared_residuals[-1] <= settings.tol * gains[0])

    with np.errstate(all="ignore"), serial_blas():
        approximate = _preconditioner(rows, roots, level)
        duals, converged = conjugate_gradients(
            multiply, precondition, right[:, None], is_done, most
        )
        slopes = columns @ (roots * duals[:, 0])
        x = np.append(start + dot(level, targets - roots * (rows @ slopes)), slopes * spreads)
    point = PenalisedLoss(problem).evaluate(x, False)
    if not math.isfinite(point.value):
        raise NotFinite
    return Minimum(x, point.value, converged, point, scale)
