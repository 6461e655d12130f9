"""A lasso on many columns from passes alone, for rows that are in partitions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastglm.core.types import Floats
from fastglm.linear._passes import NO_CURVATURE, Sums
from fastglm.linear.objectives import DiagonalObjective
from fastglm.linear.problem import Problem
from fastglm.linear.proximal import HIGH, LASSO, LOW, RIDGE, ProximalNewton, Solution
from fastglm.linear.strategy import Settings, solve
from fastglm.optim.objective import NotFinite, Point, Solve
from fastglm.optim.orthants import minimize_with_lasso

# OWL-QN judges its gap by its recent gains, which is rough, so it aims this much nearer.
STRICTNESS = 1e-2


class PlainDiagonal(DiagonalObjective):
    """Steps within an orthant need a model that moves each coefficient alone."""

    def curvature(self, point: Point) -> Solve:
        problem, diagonal = self.problem, self._second_sums(point)[1].ravel()
        if not np.isfinite(diagonal).all():
            raise NotFinite
        curvature = (diagonal if problem.ridge is None else diagonal + problem.ridge)[
            problem.places
        ]
        inverse = np.zeros(len(diagonal))
        inverse[problem.places] = 1 / np.where(curvature > 0, curvature, np.inf)
        return lambda vector: vector * inverse


class OrthantSolver(ProximalNewton):
    def __init__(self, problem: Problem, settings: Settings, start: Floats | None) -> None:
        super().__init__(problem, settings)
        self.x = self.origin if start is None else start
        self._begin(self._sums(self.origin).loss)

    def _sums(self, x: Floats) -> Sums:
        return self.problem.data.sums(self.problem.likelihood, x, NO_CURVATURE)

    def _null_gradient(self, penalty: Floats) -> Floats:
        problem, k = self.problem, self.problem.likelihood.predictors
        columns = problem.columns[(penalty[LOW] < penalty[HIGH])[problem.columns * k]]
        if len(columns):
            free = replace(problem, columns=columns, ridge=None, lasso=None)
            self.x = solve(free, self.settings.quiet("lbfgs"), None).x
        return self._sums(self.x).gradient

    def follow(self, alphas: Sequence[float]) -> Iterator[Solution]:
        settings = self.settings
        tolerance = replace(self.tolerance, relative=STRICTNESS * self.tolerance.relative)
        for alpha in alphas:
            lasso, ridge = alpha * self.penalty[LASSO], alpha * self.penalty[RIDGE]
            objective = PlainDiagonal(replace(self.problem, ridge=ridge))
            start = objective.evaluate(self.x, True)
            found = minimize_with_lasso(
                objective, start, lasso, tolerance, settings.max_iter, settings.progress
            )
            self.x = found.x
            yield Solution(found.x, found.value, found.point.details.details.loss, found.converged)
