"""Expectation-maximisation for a mixture of normals."""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import add

import numpy as np

from fastglm.backends.parts import each
from fastglm.backends.threads import share_out
from fastglm.core.progress import Progress
from fastglm.core.types import Floats
from fastglm.generative._moments import POOLED, PRODUCTS, SQUARES, Moments
from fastglm.generative._scores import Scorer
from fastglm.generative.data import BrokenRows, Data
from fastglm.generative.moments import Summary, Sums, row_cost, state_size
from fastglm.generative.scores import Scores, floored, gaussian_scores, inverse_roots

ORDERS = {"full": PRODUCTS, "tied": POOLED, "diag": SQUARES, "spherical": SQUARES}
# Least variances, as shares of the typical ones: for any component, and for one that collapsed.
FLOOR, COLLAPSED_FLOOR = 1e-6, 1e-2


@dataclass
class Components:
    weights: Floats
    means: Floats
    # (k or 1, d, d), or (k, d) for diagonal ones.
    covariances: Floats

    def roots(self) -> Floats:
        return (
            inverse_roots(self.covariances)
            if self.covariances.ndim == 3
            else self.covariances**-0.5
        )

    def scores(self) -> Scores:
        roots = self.roots()
        every = np.broadcast_to(roots, (len(self.means), *roots.shape[1:]))
        return gaussian_scores(self.weights, self.means, every)


@dataclass
class Run:
    components: Components
    # The mean log-likelihood before each step.
    history: list[float]
    n_steps: int
    converged: bool


def _expect(scores: Scores, means: Floats, order: int, data: Data) -> tuple[float, Sums]:
    k, d = means.shape

    def new_share() -> tuple[Scorer, Moments]:
        return scores.scorer([data]), Moments(order, k, d, means)

    def add_rows(share: tuple[Scorer, Moments], start: int, stop: int) -> None:
        share[0].expect(share[1], data.weights, start, stop)

    cost = scores.row_cost([data]) + k * row_cost(order, data) / 2
    shares = share_out(data.n_rows, cost, new_share, add_rows, state_size(order, k, d))
    if any(scorer.is_broken for scorer, _ in shares):
        raise BrokenRows
    return sum(scorer.total for scorer, _ in shares), Sums.of([own for _, own in shares], d)


def _above(covariance: Floats, typical: Floats, floor: float) -> Floats:
    if covariance.ndim == 1:
        return np.maximum(covariance, floor * typical)
    return floored(covariance, typical, floor)


@dataclass
class EM:
    data: Data
    covariance_type: str
    # Added to each variance. None keeps them above a floor instead, which EM does exactly.
    added: float | None
    # Each column's variance within a component, as far as it is known at the start.
    typical: Floats
    collapsed: set[int] = field(default_factory=set)

    def expect(self, components: Components) -> tuple[float, Summary]:
        """The mean log-likelihood, and the moments of the rows' shares in each component."""
        work = partial(_expect, components.scores(), components.means, ORDERS[self.covariance_type])
        total, sums = self.data.parts.reduce(work, each(add, Sums.joined))
        return total / self.data.total_weight, Summary.of(sums, components.means)

    def maximize(self, summary: Summary) -> Components:
        totals, typical, d = summary.totals[:, 0], self.typical, len(self.typical)
        is_tied = self.covariance_type == "tied"
        divisors = totals.sum(keepdims=True) if is_tied else np.where(totals > 0, totals, 1)
        covariances = (summary.scatters.T / divisors).T
        if self.covariance_type == "spherical":
            covariances = covariances.mean(axis=1, keepdims=True).repeat(d, axis=1)
            typical = np.full(d, typical.mean())
        for c, weight in enumerate(divisors):
            covariances[c] = self._regularised(c, covariances[c], weight, typical)
        return Components(totals / totals.sum(), summary.means, covariances)

    def _regularised(self, c: int, covariance: Floats, weight: float, typical: Floats) -> Floats:
        """Notes whether component c has collapsed, onto a point or onto too few rows."""
        is_full, d = covariance.ndim == 2, len(typical)
        if self.added is not None:
            covariance = covariance + self.added * (np.eye(d) if is_full else 1)
        safe = _above(covariance, typical, FLOOR if self.added is None else 1e-14)
        is_point = ((covariance.diagonal() if is_full else covariance) < 1e-12 * typical).all()
        has_few_rows = weight < (d + 0.5 if is_full else 1.5) * self._unit
        if self.added is None and (is_point or (has_few_rows and (safe != covariance).any())):
            self.collapsed.add(c)
        return _above(covariance, typical, COLLAPSED_FLOOR) if c in self.collapsed else safe

    @cached_property
    def _unit(self) -> float:
        return self.data.weight_of_a_row

    def run(self, components: Components, max_steps: int, tolerance: float) -> Run:
        progress, converged, n_steps = Progress("GaussianMixture"), False, 0
        history, before = progress.values, components
        try:
            while n_steps < max_steps and not converged:
                value, summary = self.expect(components)
                gain, n_collapsed = (
                    value - (history[-1] if history else -math.inf),
                    len(self.collapsed),
                )
                if gain < -1e-12 * (abs(value) + 1):
                    # Only an added variance can bring this about, since it is no part of EM.
                    components, converged = before, True
                    break
                progress.record(value, done=n_steps / max_steps)
                before, components, n_steps = components, self.maximize(summary), n_steps + 1
                converged = abs(gain) < tolerance
                if len(self.collapsed) > n_collapsed:
                    # A higher floor makes a new problem, whose climb starts here.
                    history.clear()
                    converged = False
        finally:
            progress.close()
        return Run(components, history, n_steps, converged)
