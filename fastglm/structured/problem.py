"""A penalised sum over examples, and its evaluation across threads."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from fastglm.backends.parts import Parts, each
from fastglm.backends.threads import share_out
from fastglm.core._scan import dot
from fastglm.core.types import Floats, Indices
from fastglm.optim.objective import Fidelity, Point, Solve
from fastglm.optim.rules import draw_held_out
from fastglm.structured._sums import Sums, zeros_on_a_line


@dataclass
class Problem:
    """Minimise sum of weights * loss + sum of ridge / 2 * x^2 + sum of lasso * |x|.

    The kernels read x from `cells` of a longer array, which is cut into groups.
    """

    # From the examples' weights and that array.
    new_sums: Callable[[Floats, Floats], Sums]
    weights: Floats
    # Example i is the units offsets[i]:offsets[i + 1] of work, of this many nanoseconds each.
    offsets: Indices
    unit_cost: float
    cells: Indices
    group_starts: Indices
    # By group: how often its value is not zero, and that value's mean square.
    counts: Floats
    mean_squares: Floats
    # How many groups add to a typical score.
    overlap: float
    # That of a uniform guess, ignoring any constraints.
    loss_at_zero: float
    ridge: Floats
    lasso: Floats
    # If the examples lie in partitions: each one's problem. `weights` is then just their mean.
    parts: "Parts[Problem] | None" = None

    @property
    def size(self) -> int:
        return int(self.group_starts[-1])

    def by_weight(self, by_group: Floats) -> Floats:
        return np.repeat(by_group, np.diff(self.group_starts))[self.cells]

    def penalty(self, x: Floats) -> float:
        return 0.5 * dot(self.ridge * x, x) + dot(self.lasso, np.abs(x))


class Loss:
    """The objective without its L1 term."""

    fidelity = Fidelity.PARTIAL
    curvature_cost = 0.5

    def __init__(self, problem: Problem, perceptron: bool = False) -> None:
        self.problem, self._perceptron = problem, perceptron
        self._placed = zeros_on_a_line(problem.size)
        self._idle: list[Sums] = []

    def shares(self, x: Floats, with_diagonal: bool = False) -> list[Sums]:
        """Each thread's sums, which last until the next call."""
        problem = self.problem
        self._placed[problem.cells] = x

        def new_share() -> Sums:
            try:
                sums = self._idle.pop()
            except IndexError:
                sums = problem.new_sums(problem.weights, self._placed)
                sums.perceptron = self._perceptron
            sums.clear(with_diagonal)
            return sums

        def add_units(sums: Sums, start: int, stop: int) -> None:
            sums.add(*np.searchsorted(problem.offsets, (start, stop)))

        shares = share_out(
            int(problem.offsets[-1]), problem.unit_cost, new_share, add_units, problem.size
        )
        self._idle += shares
        return shares

    def value(self, x: Floats) -> float:
        """Without any penalty."""
        if (parts := self.problem.parts) is not None:
            return parts.reduce(lambda part: Loss(part).value(x))
        return sum(sums.loss for sums in self.shares(x))

    def evaluate(self, x: Floats, with_curvature: bool) -> Point:
        gradient = self.problem.ridge * x
        penalty, planes = 0.5 * dot(gradient, x), [gradient] + [np.zeros(len(x))] * with_curvature
        if (parts := self.problem.parts) is None:
            loss = self._add_to(x, *planes)
        else:
            loss, added = parts.reduce(partial(Loss._of_part, x, len(planes)), each(add))
            for plane, part in zip(planes, added, strict=True):
                plane += part
        return Point(x, penalty + loss, gradient, planes[1] if with_curvature else None)

    def _add_to(self, x: Floats, gradient: Floats, diagonal: Floats | None = None) -> float:
        shares = self.shares(x, diagonal is not None)
        for sums in shares:
            sums.collect(self.problem.cells, gradient, diagonal)
        return sum(sums.loss for sums in shares)

    @staticmethod
    def _of_part(x: Floats, n_planes: int, part: Problem) -> tuple[float, Floats]:
        planes = np.zeros((n_planes, len(x)))
        return Loss(part)._add_to(x, *planes), planes

    def curvature(self, point: Point) -> Solve:
        # Attributes such as a word and its suffix overlap so much that dividing by the diagonal
        # overshoots. Its geometric mean with one occurrence's curvature takes the fewest steps.
        diagonal = (point if point.details is not None else self.evaluate(point.x, True)).details
        problem = self.problem
        single = problem.by_weight(problem.mean_squares) * problem.weights.mean() + problem.ridge
        spread = np.sqrt(1 + diagonal / single)
        # The common factor only sets the first step's length.
        inverse = 1 / (single * spread * (spread.max(initial=1) * problem.overlap))
        return lambda vector: vector * inverse

    def gap_bound(self, point: Point) -> float:
        ridge = self.problem.ridge
        return 0.5 * dot(point.gradient / ridge, point.gradient) if ridge.all() else 0.0


class Watch:
    """Follows the loss on held-out examples, and with `patience` says when to stop."""

    def __init__(self, held_out: Problem, perceptron: bool, patience: int | None) -> None:
        self._loss, self._patience = Loss(held_out, perceptron), patience
        self.values: list[float] = []
        self.best: Floats | None = None
        self._least, self._since_best = math.inf, 0

    def has_run_out(self, x: Floats) -> bool:
        self.values.append(self._loss.value(x))
        if self._patience is None:
            return False
        self._since_best += 1
        if self.values[-1] < self._least:
            self.best, self._least, self._since_best = x, self.values[-1], 0
        return self._since_best >= self._patience


def hold_out(weights: Floats, share: float, rng: "np.random.Generator") -> tuple[Floats, Floats]:
    """The weights of the examples to train on, and of those to watch."""
    held = draw_held_out(len(weights), share, rng)
    return weights * ~held, weights * held


def mean_squares_of(counts: Floats, squares: Floats) -> Floats:
    """1 for a group that has no values to go by."""
    return np.divide(squares, counts, out=np.ones(len(counts)), where=~(squares < 1e-280))
