"""Proximal Newton: coordinate descent on a quadratic model of the loss, then a line search."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastglm.core._scan import dot
from fastglm.core.types import Floats, Indices
from fastglm.families.links import LINKS
from fastglm.linear._coordinates import Quadratic, extrapolate, penalty_value
from fastglm.linear._passes import FULL, NO_CURVATURE
from fastglm.linear.objectives import HessianObjective, lower_hessian, symmetric
from fastglm.linear.problem import Problem
from fastglm.linear.strategy import MAX_NEWTON_STEPS, Settings, tolerance_for
from fastglm.optim.objective import NotFinite

LASSO, RIDGE, LOW, HIGH = range(4)
MAX_BACKTRACKS = 40
# A step that fails so many tries is made again within a box, in which each coefficient moves a
# predictor that has no units about this far.
TRIES_WITHOUT_BOX, REACH = 3, 3.0
# A column is nearly constant if its squared mean is this share of its mean square.
NEARLY_CONSTANT = 0.9999


class Solution(NamedTuple):
    x: Floats
    value: float
    loss: float
    converged: bool


def scaled(penalty: Floats, alpha: float) -> Floats:
    result = penalty.copy()
    result[:LOW] *= alpha
    return result


class ProximalNewton:
    """Solves a problem with its penalties times each of a run of alphas.

    It works on the coefficients at `places`. The model of the loss is built around `anchor`.
    """

    places: Indices
    anchor: Floats
    loss: float
    # The share of a step's gain that its subproblem may leave unsolved.
    forcing = 1e-2
    # The share of a step's gain that the model is trusted to be right to.
    model_error = 1e-2
    # Whether the last step needs no pass to confirm it.
    trusts_last_step = False
    # How much nearer than the tolerance the subproblems are solved.
    margin = 0.3
    # Passes do not centre sparse columns, and lose what a nearly constant one adds to the ones.
    loses_digits = False

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings = problem, settings
        size = problem.data.matrix.n_columns * problem.likelihood.predictors
        # A row each for the lasso, the ridge, and the lower and upper bounds.
        self.penalty = np.zeros((4, size))
        self.penalty[LOW], self.penalty[HIGH] = -np.inf, np.inf
        if problem.bounds is not None:
            self.penalty[LOW:] = problem.bounds
        for row, values in ((LASSO, problem.lasso), (RIDGE, problem.ridge)):
            if values is not None:
                self.penalty[row] = values
        self.origin = np.zeros(size)
        self.origin[problem.places] = problem.null_start().clip(*self.penalty[LOW:])[problem.places]
        self.is_quadratic = problem.is_least_squares
        self.lasso_reciprocals = 1 / np.where(self.penalty[LASSO] > 0, self.penalty[LASSO], np.inf)
        self.pulls = np.zeros(size)
        # The alphas of the last solution, and of the one before it.
        self.alpha, self.alpha_before = math.inf, math.inf

    def _has_nearly_constant(self, linear: Floats, squares: Floats) -> bool:
        """From the weighted sums of each column and of its square, the ones first."""
        if not (self.problem.intercept and self.problem.data.matrix.is_sparse):
            return False
        return bool((linear[1:] ** 2 > NEARLY_CONSTANT * squares[0] * squares[1:]).any())

    def _begin(self, loss: float) -> None:
        """Note the loss at the start, which sets the scale of the tolerance."""
        if not math.isfinite(loss):
            raise NotFinite
        self.value = loss
        self.tolerance = tolerance_for(self.problem, self.settings.tol, abs(loss))

    def _minimise(self, x: Floats, penalty: Floats, target: float) -> tuple[float, bool]:
        raise NotImplementedError

    def _try(self, x: Floats) -> float:
        """The loss at x."""
        raise NotImplementedError

    def _accept(self, x: Floats, loss: float, surprised: bool) -> None:
        """Move the anchor to the point last tried."""
        raise NotImplementedError

    def _null_gradient(self, penalty: Floats) -> Floats:
        """Minimise under this penalty, and return the whole gradient of the loss there."""
        raise NotImplementedError

    def follow(self, alphas: Sequence[float]) -> Iterator[Solution]:
        """The solution at each alpha in turn, which should fall. Its x lasts until the next."""
        raise NotImplementedError

    def largest_alpha(self) -> float:
        """Fit the columns without a lasso. Returns the alpha below which others join them."""
        held, penalty = self.penalty[LASSO] > 0, scaled(self.penalty, 0.0)
        penalty[LOW:, held] = self.origin[held]
        self.pulls = self._pulls(self._null_gradient(penalty))
        self.alpha = float(self.pulls.max())
        return self.alpha

    def _pulls(self, gradient: Floats) -> Floats:
        """The alpha below which each coefficient would leave zero; the last axis is the places."""
        if self.problem.bounds is not None:
            low, high = self.problem.bounds
            gradient = np.maximum(gradient * (low < 0), -gradient * (high > 0))
        return abs(gradient) * self.lasso_reciprocals

    def _ahead(self, x: Floats, before: Floats, alpha: float, penalty: Floats) -> Floats:
        """A guess on the line through the last two solutions, or `x` itself if there is none."""
        if not math.inf > self.alpha_before > self.alpha > alpha:
            return x
        share = min((self.alpha - alpha) / (self.alpha_before - self.alpha), 2.0)
        return extrapolate(x, before, share, penalty)

    @cached_property
    def _reach(self) -> Floats:
        _, squares, filled = self.problem.data.column_moments()
        sizes = np.sqrt(squares / np.maximum(filled, 1e-300))
        return np.repeat(REACH / np.maximum(sizes, 1e-200), self.problem.likelihood.predictors)

    def _boxed(self, penalty: Floats) -> Floats:
        """The penalty, with its bounds drawn in around the anchor.

        A line search judges a step as a whole, so it can let a rare column's few rows be thrown to
        where the loss has no curvature left. Only bounds keep the next step from there finite.
        """
        reach, boxed = self._reach[self.places] + abs(self.anchor), penalty.copy()
        np.maximum(penalty[LOW], self.anchor - reach, out=boxed[LOW])
        np.minimum(penalty[HIGH], self.anchor + reach, out=boxed[HIGH])
        return boxed

    def _descend(self, start: Floats, penalty: Floats) -> Solution:
        last_gain, exact = 0.0, self.problem.likelihood.exact_curvature
        value = self.loss + penalty_value(penalty, self.anchor)
        can_box, in_box = LINKS[self.problem.link].unitless, False
        for _ in range(min(self.settings.max_iter, MAX_NEWTON_STEPS)):
            x, target = start.copy(), self.tolerance.target(min(value, self.value, key=abs))
            limits = self._boxed(penalty) if in_box else penalty
            gain, solved = self._minimise(x, limits, self.margin * target)
            may_retry = can_box and not in_box and not 0 <= gain <= 100 * target
            if not (math.isfinite(gain) or may_retry):
                raise NotFinite
            # What a step leaves is about its gain times the ratio of the last two gains.
            shrinkage = min(10 * gain / last_gain, 1.0) if last_gain > 0 else 1.0
            left = gain * max(shrinkage, self.model_error) if exact else 30 * gain
            near = (solved and self.is_quadratic) or -target <= left <= target
            if near and self.trusts_last_step:
                value -= gain
                return self._finish(x, value, value - penalty_value(penalty, x), True)
            tries = TRIES_WITHOUT_BOX if may_retry else MAX_BACKTRACKS
            if not (math.isfinite(gain) and self._search_line(x, penalty, value, gain, tries)):
                if may_retry:
                    start, last_gain, in_box = self.anchor, 0.0, True
                    continue
                near = gain <= 100 * self.tolerance.acceptable(value)
                return self._finish(self.anchor, value, self.loss, near)
            value = self.loss + penalty_value(penalty, self.anchor)
            if near:
                return self._finish(self.anchor, value, self.loss, True)
            self.settings.progress.record(value, gain, target)
            start, last_gain, in_box = self.anchor, gain, False
        return self._finish(self.anchor, value, self.loss, False)

    def _finish(self, x: Floats, value: float, loss: float, converged: bool) -> Solution:
        self.value = value
        return Solution(x, value, loss, converged)

    def _search_line(
        self, x: Floats, penalty: Floats, value: float, gain: float, tries: int
    ) -> bool:
        step, noise = 1.0, 1e-14 * abs(value)
        for _ in range(tries):
            trial = x if step == 1 else self.anchor + step * (x - self.anchor)
            loss = self._try(trial)
            fall = value - loss - penalty_value(penalty, trial)
            if fall >= 1e-4 * step * gain - noise:
                self._accept(trial, loss, abs(fall - gain) > 0.2 * gain + 1e4 * noise)
                return True
            if step * gain <= noise:
                break
            step *= 0.3
        return False


class MatrixSolver(ProximalNewton):
    """With the Hessian of all columns, which secants keep up to date for as long as that pays."""

    # Sweeps over a matrix cost little beside a pass.
    forcing = 1e-6
    margin = 1e-2

    def __init__(self, problem: Problem, settings: Settings, start: Floats | None) -> None:
        super().__init__(problem, settings)
        self.places, self.whole = problem.places, self.origin.copy()
        self.rebuild_cost = HessianObjective(problem).curvature_cost
        self.trusts_last_step = self.is_quadratic or (
            problem.likelihood.exact_curvature and LINKS[problem.link].unitless
        )
        self.x, cold = self.origin[self.places], math.nan
        if start is not None:
            warm, cold = start.clip(*self.penalty[LOW:])[self.places], self._try(self.x)
            if not self._try(warm) >= cold and math.isfinite(self.sums.loss):
                self.x = warm
        self._rebuild(self.x)
        self._begin((cold if math.isfinite(cold) else self.loss) + 0 * float(self.hessian.trace()))
        hessian, k = self.hessian, problem.likelihood.predictors
        self.loses_digits = self._has_nearly_constant(hessian[0, ::k], hessian.diagonal()[::k])

    def _try(self, x: Floats, mode: int = NO_CURVATURE) -> float:
        self.whole[self.places] = x
        self.sums = self.problem.data.sums(self.problem.likelihood, self.whole, mode)
        return self.sums.loss

    def _rebuild(self, x: Floats) -> None:
        self.anchor, self.loss = x, self._try(x, FULL)
        self.gradient = self.sums.gradient[self.places]
        self.padded = np.zeros((len(x), -(-len(x) // 8) * 8))
        self.hessian = self.padded[:, : len(x)]
        whole = symmetric(lower_hessian(self.problem, self.sums.curvature))
        self.hessian[:] = whole.take(self.places, 0).take(self.places, 1)
        self.model, self.model_error, self.wasted = Quadratic.of_matrix(self.padded), 1e-3, 0.0

    def _accept(self, x: Floats, loss: float, surprised: bool) -> None:
        # A new Hessian is due once the passes that it might have saved have cost as much.
        self.wasted += 1 + surprised * (1 + self.rebuild_cost / 3)
        if self.wasted > self.rebuild_cost + 1 or not self.problem.likelihood.exact_curvature:
            self._rebuild(x)
            return
        gradient = self.sums.gradient[self.places]
        step, change = x - self.anchor, gradient - self.gradient
        expected = np.einsum("ij,j", self.hessian, step)
        actual, modelled = dot(step, change), dot(step, expected)
        if 0 < 0.1 * modelled < actual < 10 * modelled and modelled > 1e-18 * abs(loss):
            self.hessian += np.outer(change, change / actual)
            self.hessian -= np.outer(expected, expected / modelled)
            self.model = Quadratic.of_matrix(self.padded)
        self.anchor, self.loss, self.gradient, self.model_error = x, loss, gradient, 0.03

    def _minimise(self, x: Floats, penalty: Floats, target: float) -> tuple[float, bool]:
        forcing = 0.0 if self.is_quadratic else self.forcing
        return self.model.minimise(x, self.anchor, self.gradient, None, penalty, target, forcing)

    def _spread(self, values: Floats) -> Floats:
        whole = np.zeros(len(self.origin))
        whole[self.places] = values
        return whole

    def _null_gradient(self, penalty: Floats) -> Floats:
        self.x = self._descend(self.anchor, penalty.take(self.places, axis=1)).x
        return self._spread(self.gradient + np.einsum("ij,j", self.hessian, self.x - self.anchor))

    def follow(self, alphas: Sequence[float]) -> Iterator[Solution]:
        penalty, before = self.penalty.take(self.places, axis=1), self.x
        for alpha in alphas:
            self.wasted = max(self.wasted - 1, 0)  # any model needs one pass for each alpha
            here = scaled(penalty, alpha)
            x, value, loss, converged = self._descend(
                self._ahead(self.x, before, alpha, here), here
            )
            self.x, before, self.alpha, self.alpha_before = x, self.x, alpha, self.alpha
            yield Solution(self._spread(x), value, loss, converged)
