"""A linear SVM on many rows, by Newton's method on a hinge whose corner is ever less rounded.

With the shortfall s = 1 - y (x . w + b), a row's alpha is cost * clip(s / width + 1/2, 0, 1). Only
the rows on the rounded part have curvature, so a step costs little more than one product Xd.
"""

import math

import numpy as np
from scipy.optimize import brentq

from fastglm.core.progress import Progress
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.kernel.dual import Machine
from fastglm.kernel.interior import newton_solver
from fastglm.linear._passes import NO_CURVATURE, PREDICTOR
from fastglm.linear.data import SQUARED_ERROR, Data, predict

FIRST_WIDTH, NARROWING = 3.0, 0.2
MAX_STEPS = 400
# A sample of this many rows for each column gives the curvature of a wide corner.
ROWS_PER_COLUMN = 50


def _transposed(matrix: Matrix, rows: Indices, values: Floats) -> Floats:
    """X[rows]' values"""
    data = Data(matrix.take(rows), values, None, None, 1.0)
    return -data.sums(SQUARED_ERROR, np.zeros(matrix.n_columns), NO_CURVATURE).gradient


def _step_length(
    levels: Floats, falls: Floats, costs: Floats, width: float, slope: float, bend: float
) -> float:
    """The best share of a step that lowers each unclipped alpha / cost by `falls`."""
    ends = levels - falls
    at = np.flatnonzero(((levels > 0) | (ends > 0)) & ((levels < 1) | (ends < 1)))
    levels, falls = levels[at], falls[at]
    gains = width * costs[at] * falls
    slope += gains @ levels.clip(0, 1)

    def derivative(t: float) -> float:
        return float(slope + t * bend - gains @ (levels - t * falls).clip(0, 1))

    if not derivative(0) < 0:
        return 0.0
    return (
        1.0 if derivative(1) <= 0 else brentq(derivative, 0, 1, xtol=1e-30, rtol=0.02, disp=False)
    )


def solve_by_smoothing(
    matrix: Matrix, signs: Floats, costs: Floats, tol: float, max_steps: int, progress: Progress
) -> Machine:
    """To a duality gap of `tol` as a share of the objective, unless rounding prevents it."""
    # The intercept, then w; and X'(y alpha).
    x, pull = np.zeros((2, matrix.n_columns))
    penalised, signed_costs = np.sign(np.arange(matrix.n_columns)), signs * costs
    shortfalls, shares, width = np.ones(len(signs)), np.zeros(len(signs)), FIRST_WIDTH
    # What the last step gained, if the width has not changed since.
    gain = math.inf
    for step in range(min(max_steps, MAX_STEPS) + 1):
        levels = shortfalls / width + 0.5
        earlier, shares = shares, levels.clip(0, 1)
        changed = np.flatnonzero(shares != earlier)
        pull += _transposed(matrix, changed, signed_costs[changed] * (shares - earlier)[changed])
        gradient, corner = penalised * x - pull, np.flatnonzero(shares == levels)

        losses = costs @ np.maximum(shortfalls, 0)
        primal = float(x[1:] @ x[1:] / 2 + losses)
        # The duality gap: the rounded corner's part, and that of the gradient.
        rounding = losses - (costs * shares) @ shortfalls
        gap = rounding + gradient[1:] @ gradient[1:] / 2 + abs(gradient[0]) * (1 + abs(x[0]))
        progress.record(primal, gap, tol * primal)
        if gap <= tol * primal:
            return Machine(x[1:], float(x[0]), primal, step, True)

        aim = gradient
        if gain < 0.1 * rounding and rounding > 0.7 * tol * primal:
            # While the same rows stay on the corner, the optimum is linear in its width.
            narrowing = max(NARROWING, min(math.sqrt(0.3 * tol * primal / rounding), 0.6))
            width, levels = width * narrowing, (levels - 0.5) / narrowing + 0.5
            moves = signed_costs[corner] * (levels[corner] - shares[corner])
            aim = gradient - _transposed(matrix, corner, moves)
        near = Data.of(matrix.take(corner), weights=costs[corner])
        some = near.sample(ROWS_PER_COLUMN * len(x))
        some.total_weight = width * (some.total_weight / near.total_weight if len(corner) else 1)
        ridge = penalised + (1 - penalised) * (not len(corner)) * costs.mean() / width
        direction = -newton_solver(some, ridge)(aim)

        rises = signs * predict(matrix, SQUARED_ERROR, None, direction[:, None], PREDICTOR)[0]
        slope = x[1:] @ direction[1:] - (costs * levels.clip(0, 1)) @ rises
        bend = float(direction[1:] @ direction[1:])
        length = _step_length(levels, rises / width, costs, width, slope, bend)
        if not length and aim is gradient and gain == 0:
            break
        gain = max(-length * slope / 2, 0) if aim is gradient else math.inf
        x += length * direction
        shortfalls -= length * rises
    return Machine(x[1:], float(x[0]), primal, step, False)
