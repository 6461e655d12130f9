"""A wide penalised problem as a narrow one with the same optimum."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastglm.backends.blas import serial_blas
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.linear.data import transposed_product
from fastglm.linear.dual import is_wide_ridge, prior_variances, row_products
from fastglm.linear.objectives import PenalisedLoss
from fastglm.linear.problem import Problem
from fastglm.optim._cholesky import Cholesky
from fastglm.optim.objective import Minimum, Point
from fastglm.pairwise.points import without_empty_columns

# With more rows, their products cost more than the passes of L-BFGS usually do.
MAX_ROWS = 700
# This share of the products' mean diagonal covers their rounding.
JITTER = 1e-11


class Narrowing(NamedTuple):
    problem: Problem
    start: Floats | None
    # From its (columns, k) coefficients to those of the wide problem.
    widen: Callable[[Floats], Floats]
    is_exact: bool

    def widened(self, minimum: Minimum, wide: Problem, tol: float) -> Minimum:
        x = self.widen(minimum.x.reshape(-1, wide.likelihood.predictors)).ravel()
        if self.is_exact:
            return replace(minimum, x=x, point=Point(x, minimum.value, x[:0]))
        # The jitter only adds columns, so the narrow optimum is no higher than the wide one.
        point = PenalisedLoss(wide).evaluate(x, False)
        agrees = abs(point.value - minimum.value) <= tol * abs(minimum.value)
        return Minimum(x, point.value, minimum.converged and agrees, point, minimum.scale)


def narrowing_of(problem: Problem, start: Floats | None) -> Narrowing | None:
    data, matrix = problem.data, problem.data.matrix
    if data.is_partitioned or data.resident or problem.bounds is not None:
        return None
    if matrix.is_sparse:
        found = without_empty_columns(matrix, problem.likelihood.n_cuts)
        return found and on_columns(problem, *found, start)
    # From a warm start, a few passes cost less than the rows' products.
    few_rows = start is None and matrix.n_rows <= min(MAX_ROWS, matrix.n_dense / 3)
    return _in_the_span_of_rows(problem) if few_rows and is_wide_ridge(problem) else None


def on_columns(problem: Problem, narrow: Matrix, kept: Indices, start: Floats | None) -> Narrowing:
    """With a matrix of the `kept` columns alone."""
    width, k = problem.data.matrix.n_columns, problem.likelihood.predictors
    places = np.full(width, -1)
    places[kept] = np.arange(len(kept))
    used: Indices = (own := places[problem.columns])[own >= 0]
    ridge, lasso, start = (
        None if own is None else own.reshape(width, k)[kept].ravel()
        for own in (problem.ridge, problem.lasso, start)
    )

    def widen(coef: Floats) -> Floats:
        whole = np.zeros((width, k))
        whole[kept] = coef
        return whole

    data = replace(problem.data, matrix=narrow)
    narrowed = replace(problem, data=data, columns=used, ridge=ridge, lasso=lasso)
    return Narrowing(narrowed, start, widen, True)


def _in_the_span_of_rows(problem: Problem) -> Narrowing | None:
    """With V = 1 / ridge and X V X' = L L', the columns of L under a unit ridge fit the same."""
    matrix, variances = problem.data.matrix, prior_variances(problem)
    n_rows, kernel = matrix.n_rows, row_products(matrix, variances)
    kernel.flat[:: n_rows + 1] += JITTER * kernel.diagonal().mean()
    try:
        with serial_blas():
            lower = np.linalg.cholesky(kernel)
    except np.linalg.LinAlgError:
        return None
    data = replace(problem.data, matrix=Matrix(n_rows, lower).widened(problem.likelihood.n_cuts))
    narrowed = replace(problem, data=data, columns=np.arange(1 - problem.intercept, 1 + n_rows))
    narrowed.ridge = narrowed.uniform_ridge(1.0)

    def widen(coef: Floats) -> Floats:
        # slopes = V X' a,  where X V X' a = L coef
        solve, fitted = Cholesky(kernel, np.arange(n_rows)).solve, coef[1 : 1 + n_rows]
        duals = [solve(np.einsum("ij,j", lower, column)) for column in fitted.T]
        whole = transposed_product(matrix, np.array(duals)).T * variances[:, None]
        whole[0], whole[problem.cuts] = coef[0], coef[narrowed.cuts]
        return whole

    return Narrowing(narrowed, None, widen, False)
