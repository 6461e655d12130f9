"""Firth's logistic regression: the likelihood times Jeffreys' prior, whose maximum is finite."""

import math
from dataclasses import replace

import numpy as np

from fastglm.core.errors import ParameterError
from fastglm.core.types import Floats, Indices
from fastglm.linear._passes import FULL, NO_CURVATURE
from fastglm.linear.covariance import inverse_root, row_covariances
from fastglm.linear.data import Data
from fastglm.linear.fitting import Fit, fit_coefficients
from fastglm.linear.objectives import row_curvatures
from fastglm.linear.problem import Problem
from fastglm.linear.strategy import MAX_MATRIX_SIZE, Settings, tolerance_for
from fastglm.optim._cholesky import Cholesky
from fastglm.optim.descent import minimize
from fastglm.optim.objective import Fidelity, Minimum, Point, Solve


class FirthObjective:
    """The mean of the loss, less half the log determinant of X'WX. Only `free` columns move."""

    fidelity = Fidelity.CLOSE
    # Secants add the prior's own curvature to the matrix, so it is worth keeping for some steps.
    curvature_cost = 2.0

    def __init__(self, problem: Problem, free: Indices) -> None:
        self.problem, self.free = problem, free

    def evaluate(self, x: Floats, with_curvature: bool) -> Point:
        problem, data = self.problem, self.problem.data
        plain = data.sums(problem.likelihood, x, FULL)
        gram = plain.curvature[0]
        pivots = Cholesky(gram, problem.columns).pivots * gram.diagonal()[problem.columns]
        if not (math.isfinite(plain.loss) and (pivots > 0).all()):
            return Point(x, math.inf, x)
        root = inverse_root(problem, gram, problem.columns, problem.by_part(row_curvatures, x))
        padded = data.derive(problem.by_part(_padded, x, root))
        sums = padded.sums(problem.likelihood, x, FULL if with_curvature else NO_CURVATURE)
        prior = 0.5 * float(np.log(pivots * data.total_weight).sum()) / data.total_weight
        return Point(x, plain.loss - prior, sums.gradient, sums)

    def curvature(self, point: Point) -> Solve:
        sums = point.details if point.details.mode else self.evaluate(point.x, True).details
        return Cholesky(sums.curvature[0], self.free).solve

    def gap_bound(self, point: Point) -> float:
        return 0.0


def _padded(problem: Problem, x: Floats, root: Floats) -> Data:
    """The prior's gradient is that of half a leverage of successes and of failures per row."""
    data = problem.data
    leverages = row_curvatures(problem, x) * row_covariances(data.matrix, root[:, None])[:, 0, 0]
    weights = data.shares() * data.total_weight
    y = (weights * problem.y + leverages / 2) / (weights + leverages)
    return Data(data.matrix, y, weights + leverages, data.offset, data.total_weight)


def maximise_with_prior(problem: Problem, free: Indices, settings: Settings) -> Minimum:
    objective = FirthObjective(problem, free)
    start = problem.null_start()
    scale = problem.data.sums(problem.likelihood, start, NO_CURVATURE).loss
    # The value has an arbitrary constant, from the columns' units, so the tolerance is absolute.
    tolerance = tolerance_for(problem, settings.tol, scale)
    tolerance = replace(tolerance, scale=1e3 * scale, ceiling=1e-3 * tolerance.target(scale))
    point = objective.evaluate(start, True)
    return minimize(objective, point, tolerance, settings.max_iter, settings.progress)


def fit_firth(problem: Problem, settings: Settings) -> Fit:
    """Maximum likelihood runs first, to name the aliased and the separated columns."""
    if len(problem.columns) > MAX_MATRIX_SIZE:
        raise ParameterError(
            f"firth=True takes at most {MAX_MATRIX_SIZE:,} columns. Use alpha instead."
        )
    plain = fit_coefficients(problem, problem.columns, 0.0, settings.quiet("newton"), None)
    problem = plain.problem
    minimum = maximise_with_prior(problem, problem.columns, settings)
    loss = problem.data.sums(problem.likelihood, minimum.x, NO_CURVATURE).loss
    return replace(plain, minimum=minimum, prior=minimum.value - loss)
