"""Exact sums of bumps over weighted points, on the tiles of `pairwise`."""

from itertools import pairwise

import numpy as np

from fastglm.backends.threads import parallel_map
from fastglm.core.types import Floats, Indices
from fastglm.generative.bumps import Bump
from fastglm.generative.scores import log_of
from fastglm.pairwise.forms import BALL, DECAY, SQUARED, Form
from fastglm.pairwise.operator import Operator

QUERIES_AT_ONCE = 512
# Below this many, leaving out far points saves less than it costs.
FEW_TERMS = 200_000
# Above this share of the total weight, all that lies beyond the bump's reach is below rounding.
TRUSTED = 1e-6


class KernelSums:
    """Points are in units of the bandwidth, sorted by their first column."""

    def __init__(self, points: Floats, weights: Floats, bump: Bump) -> None:
        self.points, self.weights, self.bump = points, weights / weights.sum(), bump
        self._firsts = np.ascontiguousarray(points[:, 0])
        is_normal = bump.power is None
        self._form = (
            Form(SQUARED, DECAY, 0.5) if is_normal else Form(SQUARED, BALL, degree=bump.power or 0)
        )
        # This also compiles the tile before the threads need it.
        self._whole = Operator(self._form, points)

    def _sums(self, queries: Floats, reach: float) -> Floats:
        """Each run of sorted queries meets only the points within reach along the first column."""
        if len(queries) * self.points.size < FEW_TERMS or not len(queries):
            return self._whole.product(queries, self.weights)
        order = np.argsort(queries[:, 0])
        runs = [
            order[a:b] for a, b in pairwise([*range(0, len(order), QUERIES_AT_ONCE), len(order)])
        ]
        # Neighbouring runs cost alike, so dealing them out evens the threads' shares.
        runs = runs[::2] + runs[1::2]

        def sum_run(rows: Indices) -> Floats:
            low, high = queries[rows[[0, -1]], 0]
            near = slice(
                self._firsts.searchsorted(low - reach),
                self._firsts.searchsorted(high + reach, "right"),
            )
            if near.start == near.stop:
                return np.zeros(len(rows))
            return Operator(self._form, self.points[near]).product(
                queries[rows], self.weights[near]
            )

        sums = np.empty(len(queries))
        cost = 3e4 + 0.3 * QUERIES_AT_ONCE * self.points.size
        sums[np.concatenate(runs)] = np.concatenate(parallel_map(sum_run, runs, cost))
        return sums

    def _in_logs(self, queries: Floats, left_out: Indices | None) -> Floats:
        """For normal bumps, each query's sum relative to its greatest term."""
        operator, logs = Operator(Form(SQUARED), self.points), np.empty(len(queries))
        log_weights, step = log_of(self.weights), 1 + 2**18 // len(self.points)
        for start in range(0, len(queries), step):
            rows = slice(start, start + step)
            terms = log_weights - 0.5 * operator.matrix(queries[rows])
            if left_out is not None:
                terms[np.arange(len(terms)), left_out[rows]] = -np.inf
            top = terms.max(axis=1, keepdims=True)
            logs[rows] = top[:, 0] + np.log(np.exp(np.maximum(terms - top, -700)).sum(axis=1))
        return logs

    def logs(self, queries: Floats) -> Floats:
        """The log of the weighted mean of the bumps' heights."""
        sums = self._sums(queries, self.bump.reach)
        if self.bump.power is not None:
            return log_of(sums)
        if sums.min(initial=1) >= TRUSTED:
            return np.log(sums)
        sums[sums < TRUSTED] = self._sums(queries[sums < TRUSTED], 38.0)
        logs, faint = log_of(sums), sums < 1e-280
        logs[faint] = self._in_logs(queries[faint], None)
        return logs

    def logs_without_own(self, rows: Indices) -> Floats:
        """The same at these of the points, each left out of its own mean. For normal bumps."""
        own = self.weights[rows]
        others = self._sums(self.points[rows], self.bump.reach) - own
        logs, faint = log_of(np.maximum(others, 0)), others < 1e-9 * own + 1e-15
        logs[faint] = self._in_logs(self.points[rows[faint]], rows[faint])
        return logs - np.log(np.maximum(1 - own, 1e-300))
