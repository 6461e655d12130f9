"""Lloyd's algorithm. No bit of its result depends on the number of threads."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import add, itemgetter
from typing import NamedTuple

import numpy as np

from fastglm.backends.parts import Parts, Whole, each
from fastglm.backends.threads import share_out
from fastglm.core._scan import dot
from fastglm.core.checks import only
from fastglm.core.progress import Progress
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats, Indices
from fastglm.generative._centres import Centres
from fastglm.generative._lloyd import BY_CENTRE, BY_ROW, TO_OWN, Assigner
from fastglm.generative._moments import SUMS, Moments
from fastglm.generative.data import BrokenRows, Data
from fastglm.generative.moments import add_up


class Assignment:
    """Each row's nearest centre. With `bounded`, it remembers enough to follow moving centres."""

    def __init__(self, data: Data, bounded: bool = False, strict: bool = True) -> None:
        self.data, self._strict = data, strict
        self.labels = np.full(data.n_rows, -1, np.int32)
        self._bounds = np.empty((data.n_rows, 2)) if bounded else None
        self._previous: Floats | None = None
        self._shares: list[Assigner] = []

    def _run(
        self, centres: Floats, cost: float, work: Callable[[Assigner, int, int], None]
    ) -> None:
        data = self.data
        n_entries = data.n_rows * data.values_per_row if data.is_sparse else None
        prepared = Centres(centres, self._previous, n_entries)
        if n_entries is not None:
            # With fewer entries than columns, each is looked up in every centre.
            cost += 0.5 * (1 if n_entries > data.n_columns else len(centres))

        # Making their buffers again would take as long as a step on a few thousand rows.
        spare = iter([share for share in self._shares if share.adopt(prepared)])

        def new_share() -> Assigner:
            return next(spare, None) or Assigner(
                data.matrix, data.scale, prepared, self.labels, self._bounds
            )

        self._shares = share_out(data.n_rows, 5 + cost * data.values_per_row, new_share, work)
        if self._strict and any(share.is_broken for share in self._shares):
            raise BrokenRows

    def update(self, centres: Floats) -> Array:
        self._run(centres, 0.5 + 0.01 * len(centres), Assigner.assign)
        self._previous = centres
        return self.labels

    def squared_distances(
        self, centres: Floats, output: int = TO_OWN, ceilings: Floats | None = None
    ) -> Floats:
        """To each row's own centre, or to all."""
        n_rows, k = self.data.n_rows, len(centres)
        shape = {TO_OWN: (n_rows,), BY_ROW: (n_rows, k), BY_CENTRE: (k, n_rows)}[output]
        require_memory(8 * math.prod(shape), "The distances", "Pass fewer rows.")
        out, cost = np.empty(shape), 0.4 + 0.1 * k * (output != TO_OWN)
        self._run(centres, cost, lambda share, *span: share.measure(out, output, ceilings, *span))
        return out

    def inertia(self, centres: Floats) -> float:
        squares, weights = self.squared_distances(centres), self.data.weights
        return float((squares if weights is None else squares * weights).sum())

    def margins(self) -> Floats:
        """After a first bounded update: about how much further, squared, the second centre is."""
        assert self._bounds is not None
        return self._bounds[:, 1] ** 2 - self._bounds[:, 0] ** 2


@dataclass
class Clustering:
    centres: Floats
    # None for partitions. Then each cluster's weight.
    labels: Array | None
    totals: Floats
    inertia: float
    # The sum of the centres' squared moves in each step.
    shifts: list[float]
    converged: bool


class Members:
    """Each cluster's sums, which only the rows that change cluster need to touch."""

    def __init__(self, data: Data, k: int, labels: Array) -> None:
        self.data, self.labels = data, labels.copy()
        self._moments = Moments(SUMS, k, data.n_columns)
        self.totals, self.sums = self._moments.totals, self._moments.sums[:, : data.n_columns]
        self.counts = np.bincount(labels, minlength=k)
        self._add_up(data, labels)

    def _add_up(self, data: Data, labels: Array) -> None:
        part = add_up(data, SUMS, len(self.counts), labels)
        self.totals += part.totals
        self.sums += part.firsts

    def follow(self, labels: Array) -> None:
        rows, data = (labels != self.labels).nonzero()[0], self.data
        if not len(rows):
            return
        new, old, k = labels[rows], self.labels[rows], len(self.counts)
        self.labels[rows] = new
        self.counts += np.bincount(new, minlength=k) - np.bincount(old, minlength=k)
        weights = only(data.weights, rows)
        moved = Data(data.matrix.take(rows), weights, data.scale, data.expand)
        if len(rows) * data.values_per_row < 2e5 + self.sums.size:
            self._moments.add(moved.reader(), new, weights, 0, len(rows), old)
        else:
            self._add_up(moved, new)
            self._add_up(replace(moved, weights=-moved.each_weight()), old)
        if not self.counts.all():
            self.totals[self.counts == 0] = self.sums[self.counts == 0] = 0


class Tally(NamedTuple):
    """By cluster: its rows, their weight and their weighted sum."""

    counts: Indices
    totals: Floats
    sums: Floats

    def means(self, otherwise: Floats) -> Floats:
        empty = self.totals <= 0
        means = self.sums / np.where(empty, 1, self.totals)[:, None]
        if empty.any():
            means[empty] = otherwise[empty]
        return means


class Outlier(NamedTuple):
    minus_square: float
    label: int
    weight: float
    row: Floats


class Clusters:
    """Some rows, which follow moving centres. What it keeps from earlier ones only saves work."""

    def __init__(self, data: Data) -> None:
        self.data, self.assignment = data, Assignment(data, bounded=True)
        self._latest: tuple[Floats, Members] | None = None

    def follow(self, centres: Floats) -> Tally:
        if self._latest is None:
            members = Members(self.data, len(centres), self.assignment.update(centres))
        else:
            before, members = self._latest
            if (before != centres).any():
                members.follow(self.assignment.update(centres))
        self._latest = centres, members
        return Tally(members.counts.copy(), members.totals.copy(), members.sums.copy())

    def finish(self, centres: Floats) -> tuple[Floats, float]:
        return self.follow(centres).totals, self.assignment.inertia(centres)

    def outliers(self, centres: Floats, count: int) -> list[Outlier]:
        """The rows furthest from their centres."""
        self.follow(centres)
        squares, labels = self.assignment.squared_distances(centres), self.assignment.labels
        rows = np.sort(np.argpartition(-squares, min(count, len(squares)) - 1)[:count])
        # Rows that sit on their centre, to rounding, would only make a copy of it.
        rows = rows[squares[rows] > 1e-24 * np.einsum("ij,ij->i", centres, centres)[labels[rows]]]
        weights = np.ones(len(rows)) if self.data.weights is None else self.data.weights[rows]
        return list(map(Outlier, -squares[rows], labels[rows], weights, self.data.rows(rows)))


def refill(clusters: Parts[Clusters], tally: Tally, centres: Floats) -> None:
    """Give each empty cluster one of the rows furthest from their centres."""
    empty = np.flatnonzero(tally.counts == 0).tolist()
    if not empty:
        return
    count = len(centres) + len(empty)

    def furthest(*lists: list[Outlier]) -> list[Outlier]:
        return sorted(chain(*lists), key=itemgetter(0))[:count]

    found = clusters.reduce(lambda part: furthest(part.outliers(centres, count)), furthest)
    for _, label, weight, row in found:
        if empty and tally.counts[label] > 1:
            for c, sign in ((label, -1), (empty.pop(0), 1)):
                tally.counts[c] += sign
                tally.totals[c] += sign * weight
                tally.sums[c] += sign * weight * row


def finished(
    clusters: Parts[Clusters], centres: Floats, shifts: list[float], converged: bool
) -> Clustering:
    totals, inertia = clusters.reduce(lambda part: part.finish(centres), each(add))
    labels = clusters.value.assignment.labels if isinstance(clusters, Whole) else None
    return Clustering(centres, labels, totals, inertia, shifts, converged)


def lloyd(
    data: Data, centres: Floats, max_steps: int, tolerance: float, label: str | None = None
) -> Clustering:
    """Until the centres' squared moves add up to no more than `tolerance`."""
    clusters, progress, converged = data.parts.map(Clusters).shelved(), Progress(label), False
    try:
        while not converged and len(progress.values) < max_steps:
            tally = clusters.reduce(partial(Clusters.follow, centres=centres), each(add))
            refill(clusters, tally, centres)
            moved = tally.means(centres)
            gaps = (moved - centres).ravel()
            shift = dot(gaps, gaps)
            progress.record(shift, done=len(progress.values) / max_steps)
            centres, converged = moved, shift <= tolerance
    finally:
        progress.close()
    return finished(clusters, centres, progress.values, converged)
