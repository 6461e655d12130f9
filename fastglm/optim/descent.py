"""Newton's method and L-BFGS as one loop.

Each step divides the gradient by a curvature model, corrected by the steps since that model was
built. With the Hessian rebuilt at every step this is Newton's method; with its diagonal, rebuilt
now and then, it is preconditioned L-BFGS.
"""

import math
from collections.abc import Callable

from fastglm.core._scan import dot
from fastglm.core.progress import Progress
from fastglm.optim._secants import Secants
from fastglm.optim.line_search import search_line
from fastglm.optim.objective import Fidelity, Minimum, NotFinite, Objective, Point, Solve, Tolerance

MEMORY = 10
# Above this many coefficients, sweeping the memory rivals a pass, and half of it does as well.
LONG_VECTOR = 200_000
# Where the loss is not convex, secants from far away mislead; they only rescue a rebuilt
# matrix that has been slow for this many steps. Separation takes a true Hessian about 30.
PLAIN_STEPS = {Fidelity.EXACT: 60, Fidelity.CLOSE: 30, Fidelity.PARTIAL: 0}


def minimize(
    objective: Objective,
    point: Point,
    tolerance: Tolerance,
    max_steps: int,
    progress: Progress,
    model: Solve | None = None,
    memory: int | None = None,
    is_done: Callable[[Point], bool] | None = None,
) -> Minimum:
    """Descend from an evaluated point. `model` is a first curvature model from elsewhere.

    `is_done` sees the point after each step, and can end the descent before `tolerance` does.
    """
    if not math.isfinite(point.value):
        raise NotFinite
    exact = objective.fidelity is Fidelity.EXACT
    partial = objective.fidelity is Fidelity.PARTIAL
    age = 0 if model is None else 1  # steps since the model was built
    model = model or objective.curvature(point)
    scale, plain_steps = tolerance.scale, PLAIN_STEPS[objective.fidelity]
    secants: Secants | None = None
    gaps: list[float] = []
    while True:
        gradient = point.gradient
        ascent = secants.solve(gradient, model, partial) if secants else model(gradient)
        # The quadratic model's estimate of the gap to the optimum.
        gap = 0.5 * dot(gradient, ascent)
        if not gaps and not math.isfinite(gap):
            raise NotFinite
        target = tolerance.target(point.value)
        if gaps:
            progress.record(point.value, gap, target)
            if is_done and is_done(point):
                return Minimum(point.x, point.value, True, point, scale)
        gaps.append(gap)
        remaining = remaining_partial(gaps) if partial else _remaining(gaps, exact and not age)
        if partial and 1e-4 * target < remaining <= target:
            # L-BFGS can linger on a plateau for a dozen steps, which looks like the end.
            remaining = max(
                remaining, target * objective.gap_bound(point) / (tolerance.promised or target)
            )
        if remaining <= target or abs(gap) <= 1e-26 * scale:
            if exact and len(gaps) <= max_steps:
                # So near the optimum the model is right, and its step needs no pass to confirm.
                value = point.value - min(gap, abs(point.value))
                progress.record(value)
                return Minimum(point.x - ascent, value, True, point, scale)
            return Minimum(point.x, point.value, True, point, scale)
        if len(gaps) > max_steps:
            return Minimum(point.x, point.value, False, point, scale)
        stalled = not partial and len(gaps) > 6 and min(gaps[-5:]) >= min(gaps[:-5])
        if stalled and remaining <= tolerance.acceptable(point.value):
            return Minimum(point.x, point.value, True, point, scale)  # rounding rules from here

        cost = objective.curvature_cost
        if partial:
            rebuild = partial_is_stale(gaps, age, cost, abs(point.value))
        else:
            rebuild = cost <= 1 or _whole_is_stale(gaps, age, cost, abs(point.value), target)
        moved = search_line(objective, point, ascent, 2 * gap, rebuild) if gap > 0 else None
        if moved is None:
            if not age and not secants:
                converged = gap <= tolerance.acceptable(point.value) * (1e-3 if partial else 1)
                return Minimum(point.x, point.value, converged, point, scale)
            moved, rebuild, secants = point, True, None
        elif rebuild and len(gaps) < plain_steps:
            secants = None
        else:
            secants = secants or new_secants(len(gradient), memory)
            secants.push(point.x, moved.x, gradient, moved.gradient)
        point, age = moved, age + 1
        if rebuild:
            model, age = objective.curvature(point), 0


def new_secants(size: int, memory: int | None) -> Secants:
    return Secants(size, memory or (MEMORY if size <= LONG_VECTOR else MEMORY // 2))


def _remaining(gaps: list[float], trusted: bool) -> float:
    """A cautious gap under a whole matrix, which unless it is the Hessian must prove itself."""
    if gaps[-1] < 0:
        return math.inf
    if trusted:
        return gaps[-1]
    return gaps[-1] * (10 if len(gaps) > 1 and gaps[-1] < 0.2 * gaps[-2] else 100)


def remaining_partial(gaps: list[float]) -> float:
    """A partial model sees only the next step's gain, so extrapolate the recent gains."""
    window = max(2, len(gaps) // 8)
    recent, earlier = sum(gaps[-window:]), sum(gaps[-2 * window : -window])
    if not 0 <= recent < 0.9 * earlier:
        return math.inf
    return max(10 * gaps[-1], 3 * recent * recent / (earlier - recent))


def _whole_is_stale(gaps: list[float], age: int, cost: float, value: float, target: float) -> bool:
    """Whether a new matrix would save more evaluations than it costs."""
    if gaps[-1] > 3e-3 * value:
        return cost <= 3 * (age + 1)
    if not age or len(gaps) < 2 or 3 * age < cost:
        return False
    rate = gaps[-1] / gaps[-2] if min(gaps[-2:]) > 0 else 1.0
    return rate >= 1 or math.log(0.1 * target / gaps[-1]) / math.log(rate) > cost + 2.5


def partial_is_stale(gaps: list[float], age: int, cost: float, value: float) -> bool:
    """Rebuild at ever longer intervals, until the steps no longer change the curvature."""
    return age + 1 >= max(cost / 2, len(gaps) / 2) and sum(gaps[-age - 1 :]) > 1e-3 * value
