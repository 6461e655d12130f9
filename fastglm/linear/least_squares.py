"""Least squares by the normal equation, refined against the rows until its digits are right."""

import math

import numpy as np

from fastglm.backends.blas import serial_blas
from fastglm.core._scan import dot
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats, Indices, Mask
from fastglm.design._tile import read_rows
from fastglm.linear._passes import FULL, NO_CURVATURE
from fastglm.linear.aliasing import find_aliased
from fastglm.linear.problem import Problem
from fastglm.linear.strategy import Settings
from fastglm.linear.triangular import TRUSTED_PIVOT, triangular_factor, triangular_solver
from fastglm.optim._cholesky import Cholesky
from fastglm.optim.objective import Minimum, NotFinite, Point, Solve

MAX_REFINEMENTS = 6
# One solve loses about 1 / pivot units in the last place, and subtracting the explained from
# the total sum of squares loses their ratio.
SAFE_SHARE = 1e-2
# Long double has no vector code, so only data this small get a last step in it.
MAX_POLISHED_SIZE = 20_000


def solve_normal(problem: Problem, settings: Settings) -> tuple[Minimum, Mask]:
    """The minimum, and which of the problem's columns were left out as aliased."""
    data, k, columns = problem.data, problem.likelihood.predictors, problem.columns
    n_columns = data.matrix.n_columns
    require_memory(
        4 * 8 * n_columns**2,
        f"The normal equation for {n_columns:,} columns",
        "Use solver='auto' or 'lbfgs', which need no such matrix.",
    )
    x = problem.null_start()
    sums = data.sums(problem.likelihood, x, FULL)
    gram = sums.curvature[0]
    if not math.isfinite(sums.loss + gram.trace()):
        raise NotFinite
    ridge = None if problem.ridge is None else problem.ridge[::k].copy()
    factor = Cholesky(gram, columns, ridge)
    aliased = np.zeros(len(columns), dtype=bool)
    if factor.least_pivot < TRUSTED_PIVOT and ridge is None:
        aliased = find_aliased(data, columns, settings.rounding, gram)
        columns = columns[~aliased]
        factor = Cholesky(gram, columns)
    solve: Solve = factor.solve
    if factor.least_pivot < TRUSTED_PIVOT:
        upper = triangular_factor(data, columns, ridge)
        solve = triangular_solver(upper, columns)

    value, last_gain = sums.loss, math.inf
    for _ in range(MAX_REFINEMENTS):
        step = _solve_each(solve, sums.gradient, k)
        gain = 0.5 * dot(sums.gradient, step)
        if not math.isfinite(gain):
            raise NotFinite
        if gain > last_gain / 4:
            break  # what is left is rounding
        x, before, value, last_gain = x - step, value, max(value - gain, 0.0), gain
        settings.progress.record(value)
        if (factor.least_pivot > SAFE_SHARE or gain < 1e-20 * before) and value > 1e-3 * before:
            break
        sums = data.sums(problem.likelihood, x, NO_CURVATURE)
        value = sums.loss + (0.0 if problem.ridge is None else sums.add_ridge(problem.ridge, x))
    if factor.least_pivot <= SAFE_SHARE and data.matrix.n_rows * n_columns * k <= MAX_POLISHED_SIZE:
        x = x - _solve_each(solve, _extended_gradient(problem, x), k)
    return Minimum(x, value, True, Point(x, value, sums.gradient, sums), value), aliased


def _solve_each(solve: Solve, gradient: Floats, k: int) -> Floats:
    if k == 1:
        return solve(gradient)
    return np.stack([solve(column.copy()) for column in gradient.reshape(-1, k).T], 1).ravel()


def _extended_gradient(problem: Problem, x: Floats) -> Floats:
    """The gradient in long double. Its rounding is what limits refinement on alike columns."""
    gradient = problem.data.parts.reduce(problem.by_part(_extended_sums, x))
    return (gradient if problem.ridge is None else gradient + problem.ridge * x).astype(np.float64)


def _extended_sums(problem: Problem, x: Floats) -> Array:
    data, matrix = problem.data, problem.data.matrix
    rows = read_rows(matrix.shifted(None), 0, matrix.n_rows).astype(np.longdouble)
    if matrix.shift is not None:
        rows[:, : matrix.n_dense] -= matrix.shift
    errors = rows @ x.reshape(matrix.n_columns, -1) - problem.y.reshape(matrix.n_rows, -1)
    if data.offset is not None:
        errors += data.offset.reshape(errors.shape)
    if data.weights is not None:
        errors *= data.weights[:, None]
    return (rows.T @ errors).ravel() / data.total_weight


def minimum_norm(problem: Problem, x: Floats, aliased: Mask) -> Floats:
    """Of all coefficients that predict as `x` does, those with the shortest slopes."""
    data, k = problem.data, problem.likelihood.predictors
    kept, dropped = problem.columns[~aliased], problem.columns[aliased]
    # Regressing the dropped columns on the kept ones gives the directions that change nothing.
    upper = triangular_factor(data, np.concatenate([kept, dropped]))
    null = np.zeros((data.matrix.n_columns, len(dropped)))
    null[dropped] = np.eye(len(dropped))
    coef = x.reshape(-1, k)
    with serial_blas():
        top = upper[: len(kept)]
        null[kept] = -np.linalg.solve(top[:, : len(kept)], top[:, len(kept) :])
        return (coef - null @ np.linalg.lstsq(null[1:], coef[1:])[0]).ravel()


def solve_wide(problem: Problem, settings: Settings) -> Minimum:
    """The minimum-norm solution by SVD, for more columns than rows."""
    data, k = problem.data, problem.likelihood.predictors
    n_rows, n_columns = data.matrix.n_rows, data.matrix.n_columns
    require_memory(
        4 * 8 * n_rows * n_columns,
        f"The pseudo-inverse of {n_rows:,} rows by {n_columns:,} columns",
        "Use solver='auto' or 'lbfgs', which need no dense copy.",
    )
    slopes: Indices = problem.columns[problem.intercept :]
    rows = read_rows(data.matrix, 0, n_rows)[:, slopes]
    if not np.isfinite(rows).all():
        raise NotFinite
    y = problem.y if data.offset is None else problem.y - data.offset.reshape(problem.y.shape)
    y, shares = y.reshape(n_rows, k), data.shares()
    row_mean, y_mean = problem.intercept * shares @ rows, problem.intercept * shares @ y
    roots = np.sqrt(shares)[:, None]
    rows -= row_mean
    rows *= roots
    coef = np.zeros((n_columns, k))
    coef[slopes] = np.linalg.lstsq(rows, (y - y_mean) * roots)[0]
    coef[0] = y_mean - row_mean @ coef[slopes]
    sums = data.sums(problem.likelihood, coef.ravel(), NO_CURVATURE)
    settings.progress.record(sums.loss)
    point = Point(coef.ravel(), sums.loss, sums.gradient, sums)
    return Minimum(point.x, point.value, True, point, point.value)
