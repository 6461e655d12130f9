"""Expectation-maximisation for a mixture of normals."""

import math
from dataclasses import dataclass, field

import numpy as np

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
        data, scores, order = self.data, components.scores(), ORDERS[self.covariance_type]
        k, d = components.means.shape

        def new_share() -> tuple[Scorer, Moments]:
            return scores.scorer([data]), Moments(order, k, d, components.means)

        def add(share: tuple[Scorer, Moments], start: int, stop: int) -> None:
            share[0].expect(share[1], data.weights, start, stop)

        cost = scores.row_cost([data]) + k * row_cost(order, data) / 2
        shares = share_out(data.n_rows, cost, new_share, add, state_size(order, k, d))
        if any(scorer.is_broken for scorer, _ in shares):
            raise BrokenRows
        summary = Summary.of(Sums.of([moments for _, moments in shares], d), components.means)
        return sum(scorer.total for scorer, _ in shares) / data.total_weight, summary

    def maximize(self, summary: Summary) -> Components:
        totals, typical = summary.totals[:, 0], self.typical
        is_tied, d = self.covariance_type == "tied", len(typical)
        divisors = totals.sum(keepdims=True) if is_tied else np.where(totals > 0, totals, 1)
        covariances = (summary.scatters.T / divisors).T
        is_full = covariances.ndim == 3
        if self.covariance_type == "spherical":
            covariances = covariances.mean(axis=1, keepdims=True).repeat(d, axis=1)
            typical = np.full(d, typical.mean())
        few_rows = (d + 0.5 if is_full else 1.5) * self.data.weight_of_a_row
        covariances += (self.added or 0) * (np.eye(d) if is_full else 1)
        floor = FLOOR if self.added is None else 1e-14

        def above(covariance: Floats, floor: float) -> Floats:
            return (
                floored(covariance, typical, floor)
                if is_full
                else np.maximum(covariance, floor * typical)
            )

        for c, covariance in enumerate(covariances):
            safe = above(covariance, floor)
            is_point = ((covariance.diagonal() if is_full else covariance) < 1e-12 * typical).all()
            is_flat = divisors[c] < few_rows and not np.array_equal(safe, covariance)
            if self.added is None and (is_point or is_flat):
                self.collapsed.add(c)
            covariances[c] = above(covariance, COLLAPSED_FLOOR) if c in self.collapsed else safe
        return Components(totals / totals.sum(), summary.means, covariances)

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
