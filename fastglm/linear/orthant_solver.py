"""A lasso on many columns from passes alone: for partitions, and for tall sparse matrices."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastglm.core.types import Floats
from fastglm.families.links import LINKS
from fastglm.linear._passes import DIAGONAL, NO_CURVATURE, Sums
from fastglm.linear.data import pass_cost
from fastglm.linear.narrowing import on_columns
from fastglm.linear.objectives import DiagonalObjective
from fastglm.linear.problem import Problem
from fastglm.linear.proximal import HIGH, LASSO, LOW, RIDGE, ProximalNewton, Solution
from fastglm.linear.strategy import Settings, solve
from fastglm.optim.objective import NotFinite, Point, Solve
from fastglm.optim.orthants import minimize_with_lasso
from fastglm.pairwise.points import only_columns

# OWL-QN judges its gap by its recent gains, which is rough, so it aims this much nearer.
STRICTNESS = 1e-2
# The curvature is taken as at least this share of that at the start. A rare column whose rows are
# all fitted has next to none, and its step would dwarf every other.
LEAST_CURVATURE = 0.03
# From this many stored values, and so many for each column, passes on all threads beat sweeps
# down columns, which miss the cache at every row.
MANY_VALUES, VALUES_PER_COLUMN = 50_000, 20
# Coordinate descent takes over after this many steps for each predictor, up to a limit.
PATIENCE, MOST_PATIENCE = 600, 2000
# Nanoseconds of a step for each coefficient, most of them in the memory of L-BFGS.
COEFFICIENT_COST = 50
# A column is left out while its gradient is under this share of its lasso.
LEAST_PULL = 0.3


class PlainDiagonal(DiagonalObjective):
    """Steps within an orthant need a model that moves each coefficient alone."""

    def __init__(self, problem: Problem, floor: Floats) -> None:
        self.problem, self.floor = problem, floor

    def curvature(self, point: Point) -> Solve:
        problem, diagonal = self.problem, self._second_sums(point)[1].ravel()
        if not np.isfinite(diagonal).all():
            raise NotFinite
        diagonal = np.maximum(diagonal, self.floor)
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
        sums = problem.data.sums(problem.likelihood, self.origin, DIAGONAL)
        self.floor = LEAST_CURVATURE * sums.curvature[1].ravel()
        self._begin(sums.loss)
        self.loses_digits = self._has_nearly_constant(*sums.curvature)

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
            objective = PlainDiagonal(replace(self.problem, ridge=ridge), self.floor)
            start = objective.evaluate(self.x, True)
            found = minimize_with_lasso(
                objective, start, lasso, tolerance, settings.max_iter, settings.progress
            )
            self.x = found.x
            yield Solution(found.x, found.value, found.point.details.details.loss, found.converged)

    def screened(self) -> Solution:
        """The solution at alpha = 1, on few columns where the others would slow each step."""
        problem, k = self.problem, self.problem.likelihood.predictors
        matrix = problem.data.matrix
        pass_time = matrix.n_rows * pass_cost(matrix, k)
        if not matrix.is_sparse or len(self.x) * COEFFICIENT_COST < pass_time:
            return next(self.follow([1.0]))
        is_kept = ((self.penalty[LASSO] == 0) | (self.x != 0)).reshape(-1, k).any(axis=1)
        pulls = self._column_pulls()
        while True:
            is_kept |= pulls > LEAST_PULL
            kept = np.flatnonzero(is_kept)
            narrowing = on_columns(problem, only_columns(matrix, kept), kept, self.x)
            solver = OrthantSolver(narrowing.problem, self.settings, narrowing.start)
            found = next(solver.follow([1.0]))
            self.x = narrowing.widen(found.x.reshape(-1, k)).ravel()
            if not found.converged or not ((pulls := self._column_pulls())[~is_kept] > 1).any():
                return found._replace(x=self.x)

    def _column_pulls(self) -> Floats:
        pulls = self._pulls(self._sums(self.x).gradient)
        if not np.isfinite(pulls).all():
            raise NotFinite
        return pulls.reshape(-1, self.problem.likelihood.predictors).max(axis=1)


def suits_orthants(problem: Problem) -> bool:
    """Whether a lone fit in memory should try passes before it copies the columns."""
    matrix = problem.data.matrix
    n_values = matrix.n_rows * matrix.entries_per_row
    return (
        problem.bounds is None
        and not problem.data.is_partitioned
        and (problem.is_least_squares or LINKS[problem.link].unitless)
        and matrix.n_dense < 10 * matrix.entries_per_row
        and n_values >= max(MANY_VALUES, VALUES_PER_COLUMN * matrix.n_columns)
    )


def try_orthants(
    problem: Problem, settings: Settings, start: Floats | None
) -> tuple[Solution, float] | None:
    """A solution that may not have converged, and the objective's scale; None if it is no use."""
    patience = min(PATIENCE * problem.likelihood.predictors, MOST_PATIENCE, settings.max_iter // 2)
    solver = OrthantSolver(problem, replace(settings, max_iter=patience), start)
    return None if solver.loses_digits else (solver.screened(), solver.tolerance.scale)
