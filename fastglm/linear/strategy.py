"""Which curvature models to try, in which order, and from where."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastglm.core.checks import as_generator
from fastglm.core.progress import Progress
from fastglm.core.resources import fits_in_memory, require_memory
from fastglm.core.types import Floats
from fastglm.linear.data import LEAST_SAMPLED_ROWS, pass_cost
from fastglm.linear.objectives import (
    ClassBlockObjective,
    DiagonalObjective,
    HessianObjective,
    PenalisedLoss,
)
from fastglm.linear.problem import Problem
from fastglm.optim.descent import minimize
from fastglm.optim.objective import Minimum, Point, Solve, Tolerance
from fastglm.optim.rules import Rule

# "auto" builds no square matrix with more rows than this.
MAX_MATRIX_SIZE = 4096
# Up to this cost in evaluations, the Hessian beats L-BFGS even on easy problems.
CHEAP_HESSIAN = 12
# Newton's method that needs more is creeping along the edge of the family's range.
MAX_NEWTON_STEPS = 200
# Above this cost, a sample's Hessian is tried before the exact one.
DEAR_HESSIAN = 2.5
SAMPLE_ROWS_PER_COEFFICIENT = 24
# Below this many nanoseconds for a pass, a sample saves less than it costs to set up.
MIN_SAMPLED_COST = 1e6

# An evaluated point, the intercept-only objective, and perhaps a first curvature model.
Start = tuple[Point, float, Solve | None]


@dataclass(slots=True)
class Settings:
    solver: str
    tol: float
    max_iter: int
    progress: Progress
    # The relative rounding error of the stored columns.
    rounding: float = 2.0**-53
    # The rule of gradient descent, if that is the solver.
    rule: Rule | None = None
    random_state: Any = None

    def generator(self) -> "np.random.Generator":
        return as_generator(self.random_state)

    @property
    def steps_left(self) -> int:
        return max(self.max_iter - len(self.progress.values), 0)

    def quiet(self, solver: str) -> "Settings":
        """For a side calculation, whose steps are not part of the fit's history."""
        return replace(self, solver=solver, rule=None, progress=Progress())


class NearlySingular(Exception):
    """The first Hessian leaves it open whether some columns are aliased."""


def solve(
    problem: Problem, settings: Settings, start: Floats | None, check_rank: bool = False
) -> Minimum:
    """Minimise from `start` if that is better than the intercept-only fit.

    With `check_rank`, the first Hessian doubles as proof that no column is aliased.
    """
    stages = _plan(problem, settings.solver)
    objective, null = stages[0][0], problem.null_start()
    sample = _useful_sample(problem) if start is None and settings.solver == "auto" else None
    if sample is None:
        point, scale, model = _start_from(objective, null, start)
    else:
        point, scale, model = _start_from_sample(objective, null, sample)
    if check_rank and model is None and not objective.is_clearly_regular(point):
        raise NearlySingular
    return _climb(stages, point, tolerance_for(problem, settings.tol, abs(scale)), settings, model)


def _start_from(objective: PenalisedLoss, null: Floats, start: Floats | None) -> Start:
    cold = objective.evaluate(null, start is None)
    if start is None:
        return cold, cold.value, None
    warm = objective.evaluate(start, True)
    if not math.isfinite(cold.value):
        return warm, warm.value, None
    return warm if warm.value < cold.value else cold, cold.value, None


def _useful_sample(problem: Problem) -> Problem | None:
    """A sample whose fit is a good start, if that is worth finding."""
    data, likelihood = problem.data, problem.likelihood
    if data.matrix.n_rows < LEAST_SAMPLED_ROWS:
        return None
    cost = data.matrix.n_rows * pass_cost(data.matrix, likelihood.predictors)
    if cost < MIN_SAMPLED_COST or not likelihood.exact_curvature:
        return None
    size = data.matrix.n_columns * likelihood.predictors
    sample = replace(problem, data=data.sample(SAMPLE_ROWS_PER_COEFFICIENT * size))
    if sample.data is data:
        return None
    # A sample that misses a rare outcome would put its intercept at infinity.
    means, distribution = sample.mean_y(), problem.distribution
    return sample if ((distribution.low < means) & (means < distribution.high)).all() else None


def _start_from_sample(objective: PenalisedLoss, null: Floats, sample: Problem) -> Start:
    scale = PenalisedLoss(sample).evaluate(null, False).value
    if not 0 < abs(scale) < math.inf:
        return _start_from(objective, null, None)
    # A sample may be separated, or see a level once, where the whole is not.
    ridge = sample.weak_ridge()[1]
    steadied = replace(sample, ridge=ridge if sample.ridge is None else ridge + sample.ridge)
    # Nearer than this to the sample's optimum is no nearer to the true one.
    noise = len(null) / sample.data.matrix.n_rows
    start = solve(steadied, Settings("auto", 0.3 * noise, 50, Progress()), None).x

    model: Solve | None = None
    if isinstance(objective, HessianObjective) and objective.curvature_cost > DEAR_HESSIAN:
        rough = HessianObjective(sample)
        point = rough.evaluate(start, True)
        model = rough.curvature(point) if rough.is_clearly_regular(point) else None
    point = objective.evaluate(start, model is None)
    if point.value < scale + 0.1 * abs(scale):
        return point, scale, model
    return _start_from(objective, null, start)


def tolerance_for(problem: Problem, tol: float, scale: float) -> Tolerance:
    if problem.ridge is not None:
        return Tolerance(tol, scale)
    # A gap g is sqrt(2 g n / dispersion) standard errors, so tol = 1e-9 gives under 1e-4 of one.
    data = problem.data
    ceiling = 4 * tol / data.total_weight if problem.distribution.unit_dispersion else math.inf
    return Tolerance(tol, scale, max(data.matrix.n_rows / 8, 1), ceiling)


def _plan(problem: Problem, solver: str) -> list[tuple[PenalisedLoss, float]]:
    """Objectives to try in turn, each with its allowance of steps.

    A cheap model gets about the time that the next one would take, so neither an easy nor an
    ill-conditioned problem costs much more than its best method.
    """
    if solver == "lbfgs":
        return [(DiagonalObjective(problem), math.inf)]
    hessian = HessianObjective(problem)
    if solver == "newton":
        require_memory(
            hessian.n_bytes,
            f"Newton's method on {hessian.size:,} coefficients",
            "Use solver='auto' or 'lbfgs', which need no such matrix.",
        )
        hessian.curvature_cost = 0
        return [(hessian, MAX_NEWTON_STEPS)]
    models: list[PenalisedLoss] = []
    if hessian.size <= MAX_MATRIX_SIZE and fits_in_memory(hessian.n_bytes):
        sampled = problem.data.matrix.n_rows / (SAMPLE_ROWS_PER_COEFFICIENT * hessian.size)
        share = max(1 / min(max(sampled / 4, 1), 4), hessian.fixed_share)
        if share * hessian.curvature_cost <= CHEAP_HESSIAN:
            return [(hessian, MAX_NEWTON_STEPS)]
        models.append(hessian)
    if problem.likelihood.coupled and problem.data.matrix.n_columns <= MAX_MATRIX_SIZE:
        blocks = ClassBlockObjective(problem)
        if blocks.step_cost < 3 and fits_in_memory(blocks.n_bytes):
            models.insert(0, blocks)
    allowances = [model.curvature_cost * (2 if model is hessian else 0.5) for model in models]
    allowances.append(MAX_NEWTON_STEPS if hessian in models else math.inf)
    return list(zip([DiagonalObjective(problem), *models], allowances, strict=True))


def _climb(
    stages: list[tuple[PenalisedLoss, float]],
    point: Point,
    tolerance: Tolerance,
    settings: Settings,
    model: Solve | None,
) -> Minimum:
    for objective, allowance in stages:
        steps = int(min(allowance, settings.steps_left))
        minimum = minimize(objective, point, tolerance, steps, settings.progress, model)
        if minimum.converged or not settings.steps_left:
            break
        point, model = minimum.point, None
    return minimum
