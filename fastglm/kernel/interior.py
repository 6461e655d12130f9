"""Mehrotra's interior point method for a linear SVM. Each step solves a system in X'DX."""

import numpy as np

from fastglm.core.progress import Progress
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.kernel.dual import Machine
from fastglm.kernel.exact import Factor
from fastglm.linear._passes import FULL
from fastglm.linear.data import Data, gram_cost
from fastglm.pairwise.points import Points

MAX_COLUMNS = 4096
MAX_STEPS, TYPICAL_STEPS = 200, 25


def interior_cost(matrix: Matrix) -> float:
    """Nanoseconds for a whole fit."""
    per_row = gram_cost(matrix) + 40 + matrix.n_dense + 4 * matrix.entries_per_row
    return TYPICAL_STEPS * (8e4 + matrix.n_rows * per_row + 0.005 * matrix.n_columns**3)


def newton_factor(data: Data, ridge: Floats) -> Factor:
    """Of X'WX over the data's total weight, plus diag(ridge)."""
    gram = data.moments(FULL)[0, :, : len(ridge)]
    return Factor.with_jitter(gram.copy, ridge + 1e-15 * gram.diagonal())


def solve_by_interior_point(
    points: Points,
    matrix: Matrix,
    signs: Floats,
    costs: Floats,
    tol: float,
    max_steps: int,
    progress: Progress,
) -> Machine:
    """The conditions are w = X'(y alpha), y'alpha = 0, y (Xw + b) - 1 = surplus - loss,

    and alpha surplus = (cost - alpha) loss = 0, with all four factors at least 0.
    """
    # The intercept, then w.
    x, penalised = np.zeros(matrix.n_columns), np.sign(np.arange(matrix.n_columns))
    # Rows: alpha and cost - alpha; their partners surplus and loss.
    shares, slacks = np.array([costs, costs]) / 2, np.ones((2, len(costs)))
    best, best_gap = Machine(x[1:], 0.0, float(costs.sum()), 0, False), np.inf

    def margins(x: Floats) -> Floats:
        return signs * (points @ x[1:] + x[0])

    def pull(alpha: Floats) -> Floats:
        return np.append(signs @ alpha, (signs * alpha) @ points)

    for step in range(min(max_steps, MAX_STEPS) + 1):
        shortfalls, imbalance = 1 - margins(x), pull(shares[0]) - penalised * x
        primal = float(x[1:] @ x[1:] / 2 + costs @ np.maximum(shortfalls, 0))
        w = imbalance[1:] + x[1:]
        gap = abs(primal - shares[0].sum() + w @ w / 2) + abs(imbalance[0]) * (1 + abs(x[0]))
        products = shares * slacks
        # On badly scaled columns, rounding in X'(y alpha) hides a gap that has closed.
        gap = min(gap, 1e3 * products.sum())
        progress.record(primal, gap, tol * primal)
        if gap < best_gap:
            best_gap, best = gap, Machine(x[1:], float(x[0]), primal, step, gap <= 1e-5 * primal)
        if gap <= tol * primal:
            return best._replace(converged=True)

        weights = 1 / (slacks / shares).sum(axis=0)
        factor = newton_factor(Data(matrix, None, weights, None, 1.0), penalised)
        wanted, unmet = -products, shortfalls + slacks[0] - slacks[1]
        for is_prediction in (True, False):
            # Newton's step towards products + wanted
            right = unmet + wanted[0] / shares[0] - wanted[1] / shares[1]
            dx = factor.solve(imbalance + pull(weights * right))
            d_shares = weights * (right - margins(dx)) * [[1], [-1]]
            d_slacks = (wanted - slacks * d_shares) / shares
            fastest = -min((d_shares / shares).min(), (d_slacks / slacks).min())
            length = 1 / max(fastest / 0.995, 1)
            if is_prediction:
                reached = ((shares + length * d_shares) * (slacks + length * d_slacks)).sum()
                level = (reached / products.sum()) ** 3 * products.sum() / (2 * costs.sum())
                wanted = level * costs - products - d_shares * d_slacks
        x, shares, slacks = x + length * dx, shares + length * d_shares, slacks + length * d_slacks
    return best
