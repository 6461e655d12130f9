"""One two-class linear SVM, without a kernel matrix.

It minimises |w|^2 / 2 + sum of cost max(0, 1 - y (x . w + b)). Far more rows than columns suit
Newton's method on a smoothed hinge, and other shapes coordinate ascent. An interior point method,
which takes a few dozen steps at any scale, solves small problems and those where the others crawl.
"""

import math

import numpy as np

from fastglm.backends.threads import MAX_SLICE_COST
from fastglm.core._scan import dot
from fastglm.core.progress import Progress
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.kernel._coordinates import ascend
from fastglm.kernel.dual import ONE_SET, Machine
from fastglm.kernel.interior import MAX_COLUMNS, interior_cost, solve_by_interior_point
from fastglm.kernel.smoothing import solve_by_smoothing
from fastglm.linear._passes import PREDICTOR
from fastglm.linear.data import SQUARED_ERROR, pass_cost, predict, transposed_product
from fastglm.pairwise._points import Rows
from fastglm.pairwise.points import Points, as_matrix

# Nanoseconds of the interior point method, below which a problem is mostly fixed costs.
QUICK = 1e7
# The penalty on sum(a), as a share of the rows' mean square.
STIFFNESS = 0.03
# Rows for each column, from which a problem counts as tall.
TALL = 5


def _lower_bound(matrix: Matrix, a: Floats, w: Floats) -> float:
    """The dual objective, after shrinking the heavier class's a so that sum(a) = 0."""
    total = a.sum()
    heavier = a * (a * total > 0)
    w = w - total / (heavier.sum() or 1) * transposed_product(matrix, heavier[None])[0, 1:]
    return float(abs(a).sum() - abs(total) - w @ w / 2)


def _best_stretch(margins: Floats, costs: Floats, square: float) -> float:
    """The s from 1 up that minimises s^2 square / 2 + sum of cost max(0, 1 - s margin).

    Where few rows lie inside the margin, it clears at little cost those that are all but on it.
    """
    inside = (margins < 1).nonzero()[0]
    margins, pulls = margins[inside], costs[inside] * margins[inside]
    if not 0 < square < (total := pulls.sum()):
        return 1.0
    near = (margins > 0.9).nonzero()[0]
    near = near[np.argsort(-margins[near])]
    # Each row stops pulling at s = 1 / margin. Between those, the best s is the pull over `square`.
    ends = np.append(1 / margins[near], 1 / 0.9)
    wishes = (total - np.append(0, pulls[near].cumsum())) / square
    return max(float(np.minimum(ends, wishes).max()), 1.0)


def solve_linear(
    points: Points, signs: Floats, costs: Floats, tol: float, max_steps: int, progress: Progress
) -> Machine:
    """To a duality gap of `tol` as a share of the objective."""
    (n, width), matrix = points.shape, as_matrix(points)
    patience = interior_cost(matrix) if width <= MAX_COLUMNS else math.inf
    small = n <= ONE_SET and patience < QUICK
    if not small:
        # One factorisation should cost no more than a few passes.
        factors_quickly = width <= MAX_COLUMNS and width**3 <= 1000 * n * pass_cost(matrix, 1)
        if factors_quickly and n >= TALL * width and patience > QUICK:
            machine = solve_by_smoothing(matrix, signs, costs, tol, max_steps, progress)
        else:
            machine = solve_by_coordinates(points, signs, costs, tol, max_steps, patience, progress)
        if machine.converged or machine.n_steps >= max_steps:
            return machine
    tol = min(tol, 1e-10) if small else tol / 100
    return solve_by_interior_point(matrix, signs, costs, tol, max_steps, progress)


def solve_by_coordinates(
    points: Points,
    signs: Floats,
    costs: Floats,
    tol: float,
    max_steps: int,
    patience: float,
    progress: Progress,
) -> Machine:
    """A step is as many visits as there are rows. Gives up after about `patience` nanoseconds."""
    (n, width), matrix, rows = points.shape, as_matrix(points), Rows(points, 2)
    records, weights = np.zeros((n, 4)), np.zeros(width + 2)
    records[:, 1], records[:, 2] = signs * costs, rows.row_sizes
    # Centring leaves long dense rows no curvature along the ones, and 1 / n restores just that.
    share = 1 / n if n < width and not rows.sparse else STIFFNESS
    stiffness, visit_cost = share * rows.row_sizes.mean() or 1.0, 10 + rows.entries_per_row / 2
    a, w = records[:, 0], weights[:-2]
    active, target, visits = np.arange(n), 1.0, 0
    while True:
        most = min(int(MAX_SLICE_COST / visit_cost) + 1, max_steps * n - visits)
        done, violation = ascend(rows, records, weights, active, stiffness, target, most, visits)
        visits += done + n
        x = np.append(weights[-2], w)
        margins, square = signs * predict(matrix, SQUARED_ERROR, None, x, PREDICTOR)[0], dot(w, w)
        stretch, shortfalls = _best_stretch(margins, costs, square), 1 - margins
        primal = stretch**2 * square / 2 + dot(costs, np.maximum(1 - stretch * margins, 0))
        gap = primal - (abs(a).sum() - square / 2 - weights[-2] * weights[-1])
        if gap <= tol * primal:
            gap = primal - _lower_bound(matrix, a, w)
        progress.record(primal, gap, tol * primal)
        if gap <= tol * primal or visits >= max_steps * n or visits * visit_cost > patience:
            x *= stretch
            return Machine(x[1:], float(x[0]), primal, visits // n, gap <= tol * primal)
        if violation <= target:
            target *= min(max(math.sqrt(tol * primal / gap), 0.2), 0.6)
        margin = max(violation, target)
        settled = np.where(a == 0, shortfalls < -margin, (shortfalls > margin) & (abs(a) == costs))
        active = np.flatnonzero(~settled)
