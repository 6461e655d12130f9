"""A line search for the strong Wolfe conditions that tolerates rounding and infeasible points."""

import math

from fastglm.core._scan import dot
from fastglm.core.types import Floats
from fastglm.optim.objective import Fidelity, Objective, Point

SUFFICIENT_DECREASE = 1e-4
FLAT_ENOUGH = 0.9
MAX_TRIALS = 60
# Below this relative change, values may be mostly rounding, while slopes are still reliable.
VALUE_NOISE = 1e-9


def search_line(
    objective: Objective, start: Point, ascent: Floats, rate: float, with_curvature: bool
) -> Point | None:
    """A better point at start - t * ascent, or None. The value falls at `rate` when t is 0."""
    best: Point | None = None
    low, low_value, low_slope = 0.0, start.value, -rate
    noise = VALUE_NOISE * abs(start.value)
    high, t, most_shrink = math.inf, 1.0, 0.1
    for trial in range(MAX_TRIALS):
        x = start.x - (t * ascent if trial else ascent)
        point = objective.evaluate(x, with_curvature and not trial)
        slope = -dot(point.gradient, ascent)
        change = point.value - start.value
        feasible = math.isfinite(change + slope)
        if abs(change) <= noise and t * rate <= noise:
            change = 0.5 * t * (slope - rate)
        decreased = feasible and change <= -SUFFICIENT_DECREASE * t * rate
        if decreased and abs(slope) <= FLAT_ENOUGH * rate:
            return point
        if decreased and slope < 0 and not trial and objective.fidelity is Fidelity.CLOSE:
            return point  # going further could carry other rows onto a plateau of the loss
        if decreased and (best is None or point.value <= best.value):
            best = point
        if decreased and slope < 0:
            low, low_value, low_slope = t, point.value, slope
        else:
            high, high_value, high_slope = t, point.value if feasible else math.inf, slope

        if math.isinf(high):
            t *= 4
        elif low and (high < 1.05 * low or (math.isinf(high_value) and high <= 2 * low)):
            break
        elif low and high > 10 * low:
            t = math.sqrt(low * high)
        else:
            width = high - low
            share = _minimum_share(high_value - low_value, low_slope * width, high_slope * width)
            if share < most_shrink and not low:
                # A step can be too long by many orders of magnitude, so shrink ever faster.
                t, most_shrink = high * most_shrink, most_shrink / 2
            else:
                t = low + width * min(max(share, 0.1), 0.9)
    return best


def _minimum_share(rise: float, low_slope: float, high_slope: float) -> float:
    """Where, from 0 to 1, the cubic through the two ends of a bracket is least."""
    middle = low_slope + high_slope - 3 * rise
    square = middle * middle - low_slope * high_slope
    if not 0 < square < math.inf:
        return 0.0
    root = math.sqrt(square)
    divisor = high_slope - low_slope + 2 * root
    return 1 - (high_slope + root - middle) / divisor if divisor > 0 else 0.5
