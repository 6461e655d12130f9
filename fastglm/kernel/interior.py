"""Mehrotra's interior point method for a linear SVM. Each step solves a system in X'DX."""

import numpy as np

from fastglm.core.progress import Progress
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.design._tile import read_rows
from fastglm.kernel._interior import InteriorPoint
from fastglm.kernel.dual import Machine
from fastglm.kernel.exact import Factor
from fastglm.linear._passes import FULL, PREDICTOR
from fastglm.linear.data import SQUARED_ERROR, Data, gram_cost, predict, transposed_product
from fastglm.optim._cholesky import Cholesky
from fastglm.optim.objective import Solve

MAX_COLUMNS = 4096
# Up to this many, calling LAPACK takes longer than factoring.
FEW_COLUMNS = 128
# Up to this many products for X'DX, a dense copy of X is quicker than the calls for a pass.
FEW_PRODUCTS = 500_000
MAX_STEPS, TYPICAL_STEPS = 200, 25


def interior_cost(matrix: Matrix) -> float:
    """Nanoseconds for a whole fit."""
    per_row = gram_cost(matrix) + 40 + matrix.n_dense + 4 * matrix.entries_per_row
    return TYPICAL_STEPS * (8e4 + matrix.n_rows * per_row + 0.005 * matrix.n_columns**3)


def newton_solver(data: Data, ridge: Floats) -> Solve:
    """Of X'WX over the data's total weight, plus diag(ridge)."""
    gram = data.moments(FULL)[0]
    if len(ridge) <= FEW_COLUMNS:
        return Cholesky(gram, np.arange(len(ridge)), ridge, 1e-15).solve
    gram = gram[:, : len(ridge)]
    return Factor.with_jitter(gram.copy, ridge + 1e-15 * gram.diagonal()).solve


def solve_by_interior_point(
    matrix: Matrix, signs: Floats, costs: Floats, tol: float, max_steps: int, progress: Progress
) -> Machine:
    """To a duality gap of `tol` as a share of the objective, or as near as rounding allows."""
    size, penalised = matrix.n_columns, np.ones(matrix.n_columns)
    if matrix.n_rows * size * size <= FEW_PRODUCTS:
        X, order = read_rows(matrix, 0, matrix.n_rows), np.arange(size)
        point = InteriorPoint(X.dot, X.T.dot, size, signs, costs)

        def solver() -> Solve:
            return Cholesky((X.T * point.weights).dot(X), order, penalised, 1e-15).solve

    else:
        point = InteriorPoint(
            lambda x: predict(matrix, SQUARED_ERROR, None, x, PREDICTOR)[0],
            lambda values: transposed_product(matrix, values[None])[0],
            size,
            signs,
            costs,
        )

        def solver() -> Solve:
            return newton_solver(Data(matrix, None, point.weights, None, 1.0), penalised)

    penalised[0] = 0
    best, best_gap = Machine(point.x[1:], 0.0, float(costs.sum()), 0, False), np.inf
    for step in range(min(max_steps, MAX_STEPS) + 1):
        (primal, gap), x = point.measure(), point.x
        progress.record(primal, gap, tol * primal)
        if gap < best_gap:
            best_gap, best = gap, Machine(x[1:], float(x[0]), primal, step, gap <= 1e-5 * primal)
        if gap <= tol * primal:
            return best._replace(converged=True)
        point.step(solver())
    return best
