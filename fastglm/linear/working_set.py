"""Coordinate descent on a working set of columns, for when the whole Hessian is too dear."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fastglm.core.resources import fits_in_memory, require_memory
from fastglm.core.types import Floats, Indices, Mask
from fastglm.design._columns import Columns
from fastglm.design._gram import Gram
from fastglm.families._likelihoods import (
    LOWER,
    LOWER_ETA,
    UPPER,
    UPPER_ETA,
    UPPER_LOWER,
    RowTerms,
)
from fastglm.linear._coordinates import Quadratic, penalty_value
from fastglm.linear.data import pass_cost
from fastglm.linear.problem import Problem
from fastglm.linear.proximal import LASSO, LOW, ProximalNewton, Solution, scaled
from fastglm.linear.strategy import Settings
from fastglm.linear.strips import StripProducts
from fastglm.linear.thresholds import among_cuts, by_cut
from fastglm.optim.objective import NotFinite

# One pass over all columns checks up to this many alphas, which span at most this ratio.
MAX_BLOCK = 12
BLOCK_SPAN = 0.55
# The working set takes this many of the zero coefficients, and more as others become non-zero.
CANDIDATES = 300
CANDIDATES_PER_ACTIVE = 1.5
# After a long step the strong rule admits all, so a gradient must also be this near the lasso.
LEAST_PULL = 0.65
# A coefficient outside the working set may have this much more gradient than its lasso absorbs.
SLACK = 1 + 1e-8
# A sweep takes this many numbers of a matrix in the time of one sparse entry.
GRAM_SPEED = 5
MAX_GRAM_SIZE = 2000
# Longer rows have more pairs of entries than a fit's sweeps repay.
LONGEST_GRAM_ROW = 80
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
        self.products = StripProducts(matrix, self.block_size * k)
        self.gram: Gram | None = None
        self.has_matrix = False
        self.before = np.zeros(len(self.origin))
        self.cut_gradient = np.zeros(problem.likelihood.n_cuts)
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
        self.x[: len(self.eta)] += self._centring(self.x[self.places])
        self._move_to(self.x[self.places])

    def _centring(self, x: Floats) -> Floats:
        """What centring the columns adds to the intercepts, for x on the working set."""
        k = len(self.eta)
        columns, predictors = np.divmod(self.places, k)
        return np.bincount(predictors, self.columns.means[columns] * x, k).astype(float)

    def _work_on(self, chosen: Mask) -> None:
        self.places, k = np.flatnonzero(chosen), len(self.eta)
        wanted = self.places if k == 1 else np.unique(self.places // k)
        wanted = wanted[self.columns.lacking(wanted)]
        if len(wanted):
            require_memory(8 * len(wanted) * self.columns.step, "Coordinate descent", WAY_OUT)
            self.columns.fetch(wanted)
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
        self.cut_gradient = gradient - np.einsum("ai,i", own, self.terms.gradient[0])

    def _minimise(self, x: Floats, penalty: Floats, target: float) -> tuple[float, bool]:
        if self.model is None:
            matrix = self._gram_matrix()
            coupling = self.coupling if self.problem.likelihood.coupled else None
            self.has_matrix = matrix is not None
            self.model = (
                Quadratic.of_columns(self.columns, self.places, self.weights, coupling)
                if matrix is None
                else Quadratic.of_matrix(matrix)
            )
        forcing = 0.0 if self.is_quadratic else self.forcing
        if self.has_matrix:
            gradient = self.columns.transposed_product(self.places, self.residuals)
            return self.model.minimise(x, self.anchor, gradient, None, penalty, target, forcing)
        linear = np.zeros(len(x))
        linear[len(x) - len(self.cut_gradient) :] = self.cut_gradient
        return self.model.minimise(x, self.anchor, linear, self.residuals, penalty, target, forcing)

    def _gram_matrix(self) -> Floats | None:
        """Of the working set, if it never changes and is quicker to sweep than sparse columns."""
        matrix = self.problem.data.matrix
        if not (
            self.is_quadratic
            and self.problem.has_lone_predictor
            and matrix.n_dense <= matrix.entries_per_row <= LONGEST_GRAM_ROW
            and len(self.places) ** 2 < GRAM_SPEED * self.columns.count_values(self.places)
            and fits_in_memory(16 * matrix.n_rows * (1 + matrix.entries_per_row))
        ):
            return None
        self.gram = self.gram or Gram(self.columns, self.weights, MAX_GRAM_SIZE)
        return self.gram.among(self.places)

    def _gradients(self, residuals: Floats) -> Floats:
        """The gradient in every coefficient, as a row for each of some (k, step) residuals."""
        matrix, (count, k, _) = self.problem.data.matrix, residuals.shape
        products = self.products(residuals[:, :, : matrix.n_rows].reshape(count * k, -1))
        return products.reshape(count, k, -1).transpose(0, 2, 1).reshape(count, -1)

    def _null_gradient(self, penalty: Floats) -> Floats:
        self.x[self.places] = self._descend(self.anchor, penalty.take(self.places, axis=1)).x
        gradient = self._gradients(self.residuals[None])[0]
        if not np.isfinite(gradient).all():
            raise NotFinite
        return gradient * self.allowed

    def _candidates(self, kept: Mask, scores: Floats, least: float) -> Mask:
        """`kept`, and the most promising others whose scores exceed `least`."""
        others = np.flatnonzero((scores > least) & self.allowed & ~kept)
        most = CANDIDATES + int(CANDIDATES_PER_ACTIVE * np.count_nonzero(self.anchor))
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
            least = max(2 * block[-1] - self.alpha, LEAST_PULL * block[-1])
            chosen = self._candidates(self.unscreened | (self.x != 0), self.pulls, least)
            yield from self._solve_block(block, chosen)
            done += len(block)

    def _solve_block(self, block: list[float], chosen: Mask) -> Iterator[Solution]:
        """Solve on the chosen coefficients, and again with more wherever another should enter."""
        starts: list[Floats] = []
        while block:
            earlier = self.places
            self._work_on(chosen)
            starts = [_widened(x, earlier, self.places) for x in starts]
            solutions, gradients = self._solve_each(block, starts)
            # The gradients are in units of each alpha, so a coefficient should enter above 1.
            excess = np.maximum(
                self._pulls(gradients.max(axis=0)), self._pulls(gradients.min(axis=0))
            )
            if not math.isfinite(excess.sum()):
                raise NotFinite
            left_out, n_good = self.allowed & ~chosen, len(block)
            if (left_out & (excess > SLACK)).any():
                n_good = int(((self._pulls(gradients) > SLACK) & left_out).any(axis=1).argmax())
                chosen = self._candidates(chosen, excess, 0.9)
            self.pulls = self._pulls(gradients[-1]) * block[-1]
            whole = np.zeros(len(self.x))
            for x, *others in solutions[:n_good]:
                whole[self.places] = x
                whole[: len(self.eta)] -= self._centring(x)
                yield Solution(whole, *others)  # type: ignore[arg-type]
            block, starts = block[n_good:], [solution.x for solution in solutions[n_good:]]

    def _solve_each(
        self, block: list[float], starts: list[Floats]
    ) -> tuple[list[Solution], Floats]:
        """The solutions on the working set, and their whole gradients over their alphas."""
        penalty, solutions = self.penalty.take(self.places, axis=1), []
        residuals = np.empty((len(block), *self.residuals.shape))
        x, before = self.x[self.places], self.before[self.places]
        self.anchor = x
        for number, alpha in enumerate(block):
            here = scaled(penalty, alpha)
            guess = starts[number] if starts else self._ahead(x, before, alpha, here)
            if self.is_quadratic:
                solution = self._descend(guess, here)
            else:
                self._move_if_better(guess, here)
                solution = self._descend(self.anchor, here)
            if alpha != self.alpha:
                before, self.alpha_before = x, self.alpha
            x, self.alpha = solution.x, alpha
            solutions.append(solution)
            np.divide(self.residuals, alpha, out=residuals[number])
        self.x[self.places], self.before[self.places] = x, before
        return solutions, self._gradients(residuals)

    def _move_if_better(self, x: Floats, penalty: Floats) -> None:
        if x is not self.anchor:
            loss = self._try(x)
            if loss + penalty_value(penalty, x) < self.loss + penalty_value(penalty, self.anchor):
                self._accept(x, loss, False)


def _widened(x: Floats, places: Indices, more_places: Indices) -> Floats:
    wide = np.zeros(len(more_places))
    wide[more_places.searchsorted(places)] = x
    return wide
