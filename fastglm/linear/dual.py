"""Ridge least squares on more dense columns than rows, through a matrix of rows by rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastglm.backends.threads import serial_blas, share_out
from fastglm.core.types import Floats
from fastglm.design._tile import read_rows
from fastglm.linear.objectives import PenalisedLoss
from fastglm.linear.problem import Problem
from fastglm.linear.strategy import Settings
from fastglm.linear.strips import StripProducts
from fastglm.optim._cholesky import Cholesky
from fastglm.optim.objective import Minimum, NotFinite, Point

# With more rows the matrix costs more than L-BFGS usually does; with fewer columns, X'X is cheap.
MAX_ROWS, MIN_COLUMNS = 2000, 1000
MAX_CONDITION = 1e8
# One pass over X turns this many solutions into coefficients.
BLOCK = 8


def suits_dual(problem: Problem) -> bool:
    matrix, ridge = problem.data.matrix, problem.ridge
    return (
        problem.is_least_squares
        and problem.is_smooth
        and not problem.data.is_partitioned
        and matrix.n_rows <= MAX_ROWS
        and matrix.n_columns == matrix.n_dense > max(MIN_COLUMNS, matrix.n_rows)
        and len(problem.columns) - problem.intercept == matrix.n_columns - 1
        and ridge is not None
        and bool((ridge[problem.likelihood.predictors :] > 0).all())
    )


class DualRidge:
    """Solves a problem with its ridge times any alpha."""

    def __init__(self, problem: Problem) -> None:
        assert problem.ridge is not None
        data, k = problem.data, problem.likelihood.predictors
        self.problem, self.roots = problem, np.sqrt(data.shares())
        self.variances = np.append(0, 1 / problem.ridge[k::k])
        self.products, n_rows = StripProducts(data.matrix, k * BLOCK), data.matrix.n_rows
        strips = list(zip(self.products.firsts, self.products.strips, strict=True))

        def add(total: Floats, start: int, stop: int) -> None:
            for first, strip in strips[start:stop]:
                rows = read_rows(strip, 0, n_rows)
                with np.errstate(all="ignore"):
                    rows *= np.sqrt(
                        np.append(0, self.variances[first : first + strip.n_columns - 1])
                    )
                    total += rows @ rows.T

        with serial_blas():
            parts = share_out(len(strips), 5.0 * n_rows**2, lambda: np.zeros((n_rows, n_rows)), add)
        if not all(np.isfinite(part).all() for part in parts):
            raise NotFinite
        self.kernel = np.sum(parts, axis=0) * np.outer(self.roots, self.roots)
        self.start = problem.null_start()[:k]
        y = problem.y if data.offset is None else problem.y - data.offset.reshape(problem.y.shape)
        self.targets = self.roots * (y.reshape(n_rows, k) - self.start).T

    def resolves(self, alpha: float) -> bool:
        """Whether this ridge is strong enough for the solution to keep its digits."""
        return bool(self.kernel.trace() < MAX_CONDITION * alpha)

    def follow(self, alphas: Sequence[float]) -> Iterator[tuple[Floats, float, float]]:
        """The coefficients, the objective and the loss at each alpha."""
        k = len(self.start)
        for first in range(0, len(alphas), BLOCK):
            block = alphas[first : first + BLOCK]
            solved = list(map(self._solve, block))
            slopes = self.products(self.roots * np.concatenate([duals for duals, _ in solved]))
            for at, (duals, moves) in enumerate(solved):
                coef = (slopes[at * k : (at + 1) * k] * self.variances).T.copy()
                coef[0] = self.start + moves
                value = 0.5 * block[at] * float((duals * self.targets).sum())
                yield coef.ravel(), value, 0.5 * float(((block[at] * duals) ** 2).sum())

    def _solve(self, alpha: float) -> tuple[Floats, Floats]:
        # With Z = S X for the roots S of the shares, and V = 1 / ridge:  slopes = V Z' a,  where
        # (Z V Z' + alpha I) a = S (y - intercept),  and the intercept makes S'a zero.
        size = len(self.roots)
        solve = Cholesky(self.kernel, np.arange(size), np.full(size, alpha)).solve
        duals, level = (
            np.array([solve(target.copy()) for target in self.targets]),
            solve(self.roots),
        )
        moves = (
            self.problem.intercept * (duals * self.roots).sum(axis=1) / (level * self.roots).sum()
        )
        return duals - np.outer(moves, level), moves


def solve_dual(problem: Problem, settings: Settings) -> Minimum:
    """Under a ridge too weak for the rows' products to resolve, it may not converge."""
    dual = DualRidge(problem)
    x, value, _ = next(dual.follow([1.0]))
    point, converged = Point(x, value, x[:0]), dual.resolves(1.0)
    if not converged:
        objective = PenalisedLoss(problem)
        point = objective.evaluate(x, False)
        converged = objective.gap_bound(point) <= settings.tol * point.value
    settings.progress.record(point.value)
    return Minimum(x, point.value, converged, point, point.value)
