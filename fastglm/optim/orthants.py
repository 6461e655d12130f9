"""L-BFGS with an L1 penalty: OWL-QN (Andrew and Gao, 2007).

Within one orthant the penalty is linear, so L-BFGS applies. Two departures save steps: only values
at zero must follow the sign of their slope, and secants leave out the values that did not move.
"""

import math
from collections.abc import Callable

import numpy as np

from fastglm.core._scan import dot
from fastglm.core.progress import Progress
from fastglm.core.types import Floats
from fastglm.optim._orthants import least_subgradient, step_within_orthant
from fastglm.optim.descent import new_secants, partial_is_stale, remaining_partial
from fastglm.optim.line_search import MAX_TRIALS, SUFFICIENT_DECREASE
from fastglm.optim.objective import Minimum, NotFinite, Objective, Point, Tolerance


def minimize_with_lasso(
    objective: Objective,
    smooth: Point,
    lasso: Floats,
    tolerance: Tolerance,
    max_steps: int,
    progress: Progress,
    memory: int | None = None,
    is_done: Callable[[Point], bool] | None = None,
) -> Minimum:
    """Add sum lasso |x| to an objective with a diagonal curvature model; else as `minimize`."""
    point = _penalised(smooth, lasso, dot(lasso, np.abs(smooth.x)))
    if not math.isfinite(point.value):
        raise NotFinite
    model, age = objective.curvature(smooth), 0
    secants = new_secants(len(lasso), memory)
    gains: list[float] = []

    def is_level() -> bool:
        """Small gains may only mean poor steps, unless the slope is small too."""
        return dot(point.gradient, model(point.gradient)) / 2 <= tolerance.promised

    while len(gains) < max_steps:
        ascent = secants.solve(point.gradient, model, True)
        rebuild = bool(gains) and partial_is_stale(gains, age, 0.0, abs(point.value))
        moved = _search(objective, point, ascent, lasso, rebuild)
        if moved is None:
            if not secants.count:  # not even the slope itself leads down
                return Minimum(point.x, point.value, is_level(), point, tolerance.scale)
            secants = new_secants(len(lasso), memory)
            continue
        before, after = point.details.gradient, moved.details.gradient
        secants.push(point.x, moved.x, before, np.where(moved.x != point.x, after, before))
        gains.append(point.value - moved.value)
        point, age = moved, age + 1
        if rebuild:
            model, age = objective.curvature(point.details), 0
        target = tolerance.target(point.value)
        progress.record(point.value, gains[-1], target)
        if (is_done and is_done(point)) or (remaining_partial(gains) <= target and is_level()):
            return Minimum(point.x, point.value, True, point, tolerance.scale)
    return Minimum(point.x, point.value, False, point, tolerance.scale)


def _penalised(smooth: Point, lasso: Floats, penalty: float) -> Point:
    slope = least_subgradient(smooth.x, smooth.gradient, lasso)
    return Point(smooth.x, smooth.value + penalty, slope, smooth)


def _search(
    objective: Objective, start: Point, ascent: Floats, lasso: Floats, with_curvature: bool
) -> Point | None:
    length = 1.0
    for trial in range(MAX_TRIALS):
        x, penalty = step_within_orthant(start.x, length, ascent, start.gradient, lasso)
        expected = dot(start.gradient, start.x - x)
        if abs(expected) <= 1e-15 * abs(start.value):
            break
        if expected > 0:
            smooth = objective.evaluate(x, with_curvature)
            if start.value - (smooth.value + penalty) >= SUFFICIENT_DECREASE * expected:
                return _penalised(smooth, lasso, penalty)
        length *= 0.4 / (1 + trial)
    return None
