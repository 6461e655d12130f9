"""Coordinate descent on a working set of columns, for when the whole Hessian is too dear."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastglm.core.resources import require_memory
from fastglm.core.types import Floats, Mask
from fastglm.design._columns import Columns
from fastglm.families._likelihoods import (
    LOWER,
    LOWER_ETA,
    UPPER,
    UPPER_ETA,
    UPPER_LOWER,
    RowTerms,
)
from fastglm.linear._coordinates import Quadratic, penalty_value
from fastglm.linear.data import pass_cost, transposed_product
from fastglm.linear.problem import Problem
from fastglm.linear.proximal import LASSO, LOW, ProximalNewton, Solution, scaled
from fastglm.linear.strategy import Settings
from fastglm.linear.thresholds import among_cuts, by_cut
from fastglm.optim.objective import NotFinite

# One pass over all columns checks up to this many alphas, which span at most this ratio.
MAX_BLOCK = 8
BLOCK_SPAN = 0.65
# The working set takes this many of the zero coefficients, and more as others become non-zero.
CANDIDATES = 300
CANDIDATES_PER_ACTIVE = 3
# A coefficient outside the working set may have this much more gradient than its lasso absorbs.
SLACK = 1 + 1e-8
WAY_OUT = "Use a larger alpha, fewer columns, or a solver of gradient descent."


class ColumnSolver(ProximalNewton):
    """`x` is in the coordinates of the copied columns, which are centred on their means."""

    def __init__(self, problem: Problem, settings: Settings, start: Floats | None) -> None:
        super().__init__(problem, settings)
        data, matrix, k = problem.data, problem.data.matrix, problem.likelihood.predictors
        row_bytes = 12 * matrix.entries_per_row + 8 * (16 * k + 3 * problem.likelihood.n_cuts)
        require_memory(matrix.n_rows * row_bytes, "Coordinate descent", WAY_OUT)
        shares = data.shares()
        self.columns = Columns(
            matrix, shares if problem.intercept else None, problem.likelihood.n_cuts
        )
        self.terms = RowTerms(problem.likelihood, problem.y, shares)
        self.eta, self.weights, self.residuals, self.coupling = np.zeros((4, k, self.columns.step))
        self.allowed = np.zeros(len(self.origin), dtype=bool)
        self.allowed[problem.places] = True
        self.unscreened = self.allowed & (self.penalty[LASSO] == 0)
        # Checks of sparse columns cost no more than a few sweeps, so each alpha gets its own.
        cheap = matrix.n_dense < 10 * matrix.entries_per_row or pass_cost(matrix, k) < 100
        self.block_size = 1 if cheap or k > 1 else MAX_BLOCK
        self.pulls, self.alpha = np.zeros(len(self.origin)), math.inf
        self.earlier: tuple[float, Floats] | None = None
        self._stand_at(self.origin)
        cold = self.loss
        if start is not None:
            self._stand_at(start.clip(*self.penalty[LOW:]) * self.allowed)
        self._begin(cold if math.isfinite(cold) else self.loss)
        if not math.isfinite(self.loss):
            self._stand_at(self.origin)

    def _stand_at(self, x: Floats) -> None:
        self.x = x.copy()
        self._work_on(self.unscreened | (x != 0))
        self.x[: len(self.eta)] += self._centring(self.x)
        self._move_to(self.x[self.places])

    def _centring(self, x: Floats) -> Floats:
        """What centring the columns adds to the intercepts."""
        k = len(self.eta)
        columns, predictors = np.divmod(self.places, k)
        return np.bincount(predictors, self.columns.means[columns] * x[self.places], k).astype(float)

    def _work_on(self, chosen: Mask) -> None:
        self.places, k = np.flatnonzero(chosen), len(self.eta)
        wanted = self.places if k == 1 else np.unique(self.places // k)
        wanted = wanted[self.columns.lacking(wanted)]
        if len(wanted):
            require_memory(8 * len(wanted) * self.columns.step, "Coordinate descent", WAY_OUT)
            self.columns.fetch(wanted)
        self.linear = np.zeros(len(self.places))
        self.model: Quadratic | None = None

    def _move_to(self, x: Floats) -> None:
        self._accept(x, self._try(x), False)

    def _try(self, x: Floats) -> float:
        data, n_rows = self.problem.data, self.problem.data.matrix.n_rows
        slopes = len(x) - self.problem.likelihood.n_cuts
        self.eta[:, :n_rows] = 0 if data.offset is None else data.offset.T
        self.columns.add_product(self.places[:slopes], x[:slopes], self.eta)
        self.terms.eta[:] = self.eta[:, :n_rows]
        return self.terms.evaluate(x[slopes:])

    def _accept(self, x: Floats, loss: float, surprised: bool) -> None:
        self.anchor, self.loss = x, loss
        terms, n_rows = self.terms, self.problem.data.matrix.n_rows
        self.residuals[:, :n_rows] = terms.gradient
        if not self.is_quadratic:
            self.model = None
        if self.problem.likelihood.coupled:
            self.weights[:, :n_rows] = terms.coupling
            self.coupling[:, :n_rows] = terms.coupling / np.sqrt(self.problem.data.shares())
        else:
            self.weights[:, :n_rows] = terms.curvature
        if self.problem.likelihood.n_cuts and math.isfinite(loss):
            self._pose_cuts()

    def _pose_cuts(self) -> None:
        """Give the thresholds columns, and spare rows, with which X'WX is the whole Hessian."""
        y, n_cuts, sides = self.problem.y, self.problem.likelihood.n_cuts, self.terms.coupling
        both, spare = sides[UPPER_LOWER], self.columns.spare
        cross = by_cut(y, sides[UPPER_ETA], sides[LOWER_ETA], n_cuts)
        curvature, own = self.terms.curvature[0], spare[:, : len(y)]
        own[:] = cross / np.where(curvature > 1e-300, curvature, np.inf)
        corner = among_cuts(y, -sides[UPPER_ETA] - both, -sides[LOWER_ETA] - both, both, n_cuts)
        values, vectors = np.linalg.eigh(corner - np.einsum("ai,bi", own, cross))
        spare[:, len(y) : len(y) + n_cuts] = vectors * np.sqrt(values.clip(0))
        self.weights[0, len(y) : len(y) + n_cuts] = 1
        gradient = by_cut(y, sides[UPPER], sides[LOWER], n_cuts).sum(axis=1)
        self.linear[-n_cuts:] = gradient - np.einsum("ai,i", own, self.terms.gradient[0])

    def _minimise(self, x: Floats, penalty: Floats, target: float) -> tuple[float, bool]:
        if self.model is None:
            coupling = self.coupling if self.problem.likelihood.coupled else None
            self.model = Quadratic.of_columns(self.columns, self.places, self.weights, coupling)
        forcing = 0.0 if self.is_quadratic else self.forcing
        return self.model.minimise(
            x, self.anchor, self.linear, self.residuals, penalty, target, forcing
        )

    def _gradients(self, residuals: list[Floats]) -> Floats:
        """The gradient in every coefficient, as a row for each of these (k, step) residuals."""
        matrix, k = self.problem.data.matrix, len(self.eta)
        products = transposed_product(matrix, np.concatenate(residuals)[:, : matrix.n_rows])
        if not math.isfinite(products.sum()):
            raise NotFinite
        return (
            products.reshape(-1, len(residuals), k).transpose(1, 0, 2).reshape(len(residuals), -1)
        )

    def _null_gradient(self, penalty: Floats) -> Floats:
        self.x[self.places] = self._descend(self.anchor, penalty.take(self.places, axis=1)).x
        gradient = self._gradients([self.residuals])[0] * self.allowed
        self.pulls = self._pulls(gradient)
        self.alpha = float(self.pulls.max())
        return gradient

    def _candidates(self, kept: Mask, scores: Floats, least: float) -> Mask:
        """`kept`, and the most promising others whose scores exceed `least`."""
        others = np.flatnonzero((scores > least) & self.allowed & ~kept)
        most = CANDIDATES + CANDIDATES_PER_ACTIVE * np.count_nonzero(self.x[self.places])
        if len(others) > most:
            others = others[np.argpartition(scores[others], -most)[-most:]]
        chosen = kept.copy()
        chosen[others] = True
        return chosen

    def follow(self, alphas: Sequence[float]) -> Iterator[Solution]:
        done = 0
        while done < len(alphas):
            block = alphas[done : done + self.block_size]
            block = [alpha for alpha in block if alpha >= BLOCK_SPAN * block[0]]
            # The strong rule: a gradient rarely moves faster than alpha does.
            least = 2 * block[-1] - self.alpha if self.alpha < math.inf else math.inf
            chosen = self._candidates(self.unscreened | (self.x != 0), self.pulls, max(least, 0))
            yield from self._solve_block(block, chosen)
            done += len(block)

    def _solve_block(self, block: list[float], chosen: Mask) -> Iterator[Solution]:
        """Solve on the chosen coefficients, and again with more wherever another should enter."""
        starts: list[Floats] = []
        while block:
            self._work_on(chosen)
            solutions, residuals = self._solve_each(block, starts)
            pulls = self._pulls(self._gradients(residuals))
            excess = pulls * (self.allowed & ~chosen) / np.array(block)[:, None]
            failed = np.flatnonzero(excess.max(axis=1) > SLACK)
            n_good = failed[0] if len(failed) else len(block)
            for solution in solutions[:n_good]:
                x = solution.x.copy()
                x[: len(self.eta)] -= self._centring(x)
                yield solution._replace(x=x)
            self.pulls, self.alpha = pulls[-1], block[-1]
            block, starts = block[n_good:], [solution.x for solution in solutions[n_good:]]
            if block:
                chosen = self._candidates(chosen, excess.max(axis=0), 0.9)

    def _solve_each(
        self, block: list[float], starts: list[Floats]
    ) -> tuple[list[Solution], list[Floats]]:
        penalty = self.penalty.take(self.places, axis=1)
        solutions, residuals = [], []
        self.anchor = self.x[self.places]
        for number, alpha in enumerate(block):
            here = scaled(penalty, alpha)
            if starts:
                self._move_to(starts[number][self.places])
            elif not self._move_ahead(alpha, here) or self.problem.likelihood.n_cuts:
                self._move_to(self.anchor)
            solution = self._descend(self.anchor, here)
            if not starts or number:
                self.earlier = self.alpha, self.x
            self.x, self.alpha = np.zeros(len(self.x)), alpha
            self.x[self.places] = solution.x
            solutions.append(solution._replace(x=self.x))
            residuals.append(self.residuals.copy())
        return solutions, residuals

    def _move_ahead(self, alpha: float, penalty: Floats) -> bool:
        """Go on along the line through the last two solutions, if that lowers the objective."""
        if self.earlier is None or not math.inf > self.earlier[0] > self.alpha > alpha:
            return False
        share = min((self.alpha - alpha) / (self.earlier[0] - self.alpha), 2.0)
        x = self.anchor + share * (self.anchor - self.earlier[1][self.places])
        x[(x * self.anchor <= 0) & (penalty[LASSO] > 0)] = 0
        x = x.clip(*penalty[LOW:])
        loss = self._try(x)
        if not loss + penalty_value(penalty, x) < self.loss + penalty_value(penalty, self.anchor):
            return False
        self._accept(x, loss, False)
        return True
