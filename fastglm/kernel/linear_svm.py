"""One two-class linear SVM, without a kernel matrix.

It minimises |w|^2 / 2 + sum of cost max(0, 1 - y (x . w + b)). Coordinate ascent is quickest on
well-scaled data. Where it crawls, an interior point method takes a few dozen steps at any scale.
"""

import math

import numpy as np

from fastglm.backends.threads import MAX_SLICE_COST
from fastglm.core.progress import Progress
from fastglm.core.types import Floats
from fastglm.kernel._coordinates import ascend
from fastglm.kernel.dual import Machine
from fastglm.kernel.interior import MAX_COLUMNS, interior_cost, solve_by_interior_point
from fastglm.pairwise._points import Rows
from fastglm.pairwise.points import Points, as_matrix

# Nanoseconds below which the interior point method is too quick to try anything else.
QUICK = 5e6
# The penalty on sum(a), as a share of the rows' mean square.
STIFFNESS = 0.1


def _lower_bound(points: Points, a: Floats, w: Floats) -> float:
    """The dual objective, after shrinking the heavier class's a so that sum(a) = 0."""
    total = a.sum()
    heavier = np.flatnonzero(a * total > 0)
    share = total / a[heavier].sum() if len(heavier) else 0.0
    w = w - share * (a[heavier] @ points[heavier])
    return float(abs(a).sum() - abs(total) - w @ w / 2)


def solve_linear(
    points: Points, signs: Floats, costs: Floats, tol: float, max_steps: int, progress: Progress
) -> Machine:
    """To a duality gap of `tol` as a share of the objective."""
    (n, width), matrix = points.shape, as_matrix(points)
    patience = interior_cost(matrix) if width <= MAX_COLUMNS else math.inf
    if patience < QUICK:
        return solve_by_interior_point(points, matrix, signs, costs, min(tol, 1e-10), progress)
    rows = Rows(points, 2)
    records, weights = np.zeros((n, 4)), np.zeros(width + 2)
    records[:, 1], records[:, 2] = signs * costs, rows.row_sizes
    stiffness, visit_cost = STIFFNESS * rows.row_sizes.mean() or 1.0, 10 + rows.entries_per_row / 2
    a, w = records[:, 0], weights[:-2]
    active, target, visits, most = np.arange(n), 1.0, 0, int(MAX_SLICE_COST / visit_cost) + 1
    while True:
        _, done, violation = ascend(rows, records, weights, active, stiffness, target, most, visits)
        visits += done + n
        shortfalls = 1 - signs * (points @ w + weights[-2])
        primal = float(w @ w / 2 + costs @ np.maximum(shortfalls, 0))
        gap = primal - (abs(a).sum() - w @ w / 2 - weights[-2] * weights[-1])
        if gap <= tol * primal:
            gap = primal - _lower_bound(points, a, w)
        progress.record(primal, gap, tol * primal)
        if gap <= tol * primal or visits >= max_steps:
            return Machine(w.copy(), float(weights[-2]), primal, visits, gap <= tol * primal)
        if visits * visit_cost > patience:
            return solve_by_interior_point(points, matrix, signs, costs, tol / 100, progress)
        if violation <= target:
            target *= min(max(math.sqrt(tol * primal / gap), 0.2), 0.6)
        margin = max(violation, target)
        settled = np.where(a == 0, shortfalls < -margin, (shortfalls > margin) & (abs(a) == costs))
        active = np.flatnonzero(~settled)
