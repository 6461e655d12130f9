"""The log-linear model's training problem, with the whole Hessian where that is small."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from fastglm.backends.blas import serial_blas
from fastglm.backends.threads import share_out
from fastglm.core.types import Array, Floats, Indices, Mask
from fastglm.optim._cholesky import Cholesky
from fastglm.optim.objective import Fidelity, NotFinite, Point, Solve
from fastglm.structured._choices import Choices, ChoiceSums
from fastglm.structured.problem import Loss, Problem, mean_squares_of

MOST_FOR_NEWTON = 1000


@dataclass
class Examples:
    """Example i has the rows offsets[i]:offsets[i + 1], one for each candidate."""

    offsets: Indices
    starts: Indices
    features: Array
    values: Floats
    n_features: int

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.offsets, self.starts, self.features, self.values, self.n_features)

    def problem(self, chosen: Indices, weights: Floats) -> Problem:
        """Without penalties."""
        n_rows, size = np.diff(self.offsets), self.n_features
        shares = np.repeat(weights / n_rows, np.diff(self.starts[self.offsets]))
        counts = np.bincount(self.features, shares, size).astype(float)
        with np.errstate(over="ignore"):
            squares = np.bincount(self.features, shares * self.values**2, size).astype(float)
        return Problem(
            partial(ChoiceSums, self.choices, chosen),
            weights,
            self.offsets,
            10 + 3 * len(self.values) / self.offsets[-1],
            np.arange(size),
            np.arange(size + 1),
            2 * counts,
            mean_squares_of(counts, squares),
            1 + counts.sum() / weights.sum(),
            float((weights * np.log(n_rows)).sum()),
            np.zeros(size),
            np.zeros(size),
        )


class NewtonLoss(Loss):
    fidelity = Fidelity.EXACT

    def __init__(self, problem: Problem, examples: Examples) -> None:
        super().__init__(problem)
        self._examples = examples
        active = np.minimum(np.diff(examples.starts[examples.offsets]), problem.size)
        self._products = float((np.diff(examples.starts) ** 2).sum() + (active**2).sum())
        self.curvature_cost = self._products / (3 * len(examples.values) + 1)

    def _hessian(self, x: Floats) -> Floats:
        problem, size = self.problem, self.problem.size

        def new_share() -> tuple[ChoiceSums, Floats]:
            sums = problem.new_sums(problem.weights, x)
            assert isinstance(sums, ChoiceSums)
            return sums, np.zeros((size, size))

        def add(share: tuple[ChoiceSums, Floats], start: int, stop: int) -> None:
            share[0].add_hessian(share[1], start, stop)

        count = len(problem.weights)
        shares = share_out(count, 20 + self._products / count, new_share, add, size**2)
        hessian = np.sum([part for _, part in shares], axis=0)
        if not np.isfinite(hessian).all():
            raise NotFinite
        return hessian

    @cached_property
    def _basis(self) -> Floats:
        """The directions that change some probability. Others, such as adding the same to every
        label's weight for a column, are left at 0.
        """
        scales = 1 / np.sqrt(self.problem.mean_squares * (self.problem.counts + 1e-300))
        hessian = self._hessian(np.zeros(len(scales))) * scales * scales[:, None]
        with serial_blas():
            sizes, directions = np.linalg.eigh(hessian)
        kept = sizes > 1e-14 * np.sqrt(self._examples.offsets[-1])
        return scales[:, None] * directions[:, kept] / np.sqrt(sizes[kept])

    def curvature(self, point: Point) -> Solve:
        hessian = self._hessian(point.x)
        if self.problem.ridge.any():
            return Cholesky(hessian, np.arange(len(hessian)), self.problem.ridge).solve
        basis = self._basis
        with serial_blas():
            sizes, directions = np.linalg.eigh(basis.T @ hessian @ basis)
            root = basis @ directions / np.sqrt(np.maximum(sizes, 1e-15))
        return lambda vector: np.einsum("ij,j->i", root, np.einsum("ij,i->j", root, vector))

    def separated(self, x: Floats) -> Mask:
        """The features whose weights are still running off to infinity at this unpenalised fit."""
        # At a true optimum Newton's step is nothing; on the way to infinity, it still cuts some
        # candidate's probability by a factor near e.
        point = self.evaluate(x, False)
        step = self.curvature(point)(point.gradient)
        log_probabilities = self._examples.choices.log_probabilities
        before = log_probabilities(x)
        present = np.repeat(self.problem.weights > 0, np.diff(self._examples.offsets))
        falls = (before - log_probabilities(x - step))[present].max() > 0.3
        sizes = np.abs(step) * np.sqrt(self.problem.mean_squares)
        return falls & (sizes > 0.01 * sizes.max(initial=0))
