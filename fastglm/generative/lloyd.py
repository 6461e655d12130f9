"""Lloyd's algorithm. No bit of its result depends on the number of threads."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastglm.backends.threads import share_out
from fastglm.core._scan import dot
from fastglm.core.progress import Progress
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats, Indices
from fastglm.generative._centres import Centres
from fastglm.generative._lloyd import Assigner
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

    def _run(
        self, centres: Floats, cost: float, work: Callable[[Assigner, int, int], None]
    ) -> None:
        data = self.data
        n_entries = data.n_rows * data.values_per_row if data.is_sparse else None
        prepared = Centres(centres, self._previous, n_entries)

        def new_share() -> Assigner:
            return Assigner(data.matrix, data.scale, prepared, self.labels, self._bounds)

        shares = share_out(data.n_rows, 5 + cost * data.values_per_row, new_share, work)
        if self._strict and any(share.is_broken for share in shares):
            raise BrokenRows

    def update(self, centres: Floats) -> Array:
        self._run(centres, 0.5 + 0.01 * len(centres), Assigner.assign)
        self._previous = centres
        return self.labels

    def squared_distances(self, centres: Floats, to_all: bool = False) -> Floats:
        """To each row's own centre, or to all."""
        shape = (self.data.n_rows, len(centres)) if to_all else (self.data.n_rows,)
        require_memory(8 * np.prod(shape, dtype=float), "The distances", "Pass fewer rows.")
        out, cost = np.empty(shape), 0.4 + 0.1 * len(centres) * to_all
        self._run(centres, cost, lambda share, start, stop: share.measure(out, to_all, start, stop))
        return out

    def inertia(self, centres: Floats) -> float:
        squares, weights = self.squared_distances(centres), self.data.weights
        return float((squares if weights is None else squares * weights).sum())

    def margins(self) -> Floats:
        """After a first bounded update: about how much further, squared, the second centre is."""
        assert self._bounds is not None
        return self._bounds[:, 1] ** 2 - self._bounds[:, 0] ** 2

    def move(self, rows: Indices, labels: Indices) -> None:
        self.labels[rows] = labels
        if self._bounds is not None:
            self._bounds[rows] = np.inf, 0


@dataclass
class Clustering:
    centres: Floats
    labels: Array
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
        self.counts = np.zeros(k, np.intp)
        self._add(data, labels, 1)

    def _add(self, data: Data, labels: Array, sign: int) -> None:
        k = len(self.counts)
        self.counts += sign * np.bincount(labels, minlength=k)
        if sign < 0:
            data = replace(
                data, weights=-np.ones(len(labels)) if data.weights is None else -data.weights
            )
        if data.n_rows * data.values_per_row < 1e5 + self.sums.size:
            self._moments.add(data.reader(), labels, data.weights, 0, data.n_rows)
        else:
            part = add_up(data, SUMS, k, labels)
            self.totals += part.totals
            self.sums += part.firsts

    def follow(self, labels: Array) -> int:
        """Returns how many rows changed."""
        rows = np.flatnonzero(labels != self.labels)
        if len(rows):
            moved = self.data.take(rows)
            self._add(moved, labels[rows], 1)
            self._add(moved, self.labels[rows], -1)
            self.labels[rows] = labels[rows]
            self.totals[self.counts == 0] = self.sums[self.counts == 0] = 0
        return len(rows)

    def means(self, otherwise: Floats) -> Floats:
        empty = self.totals <= 0
        means = self.sums / np.where(empty, 1, self.totals)[:, None]
        means[empty] = otherwise[empty]
        return means


def refill(assignment: Assignment, members: Members, centres: Floats) -> int:
    """Give each empty cluster one of the rows furthest from their centres. Returns how many."""
    empty = np.flatnonzero(members.counts == 0)
    if not len(empty):
        return 0
    squares, spare = assignment.squared_distances(centres), members.counts - 1
    # Rows that sit on their centre, to rounding, would only make a copy of it.
    floors = 1e-24 * np.einsum("ij,ij->i", centres, centres)[assignment.labels]
    count = min(len(squares), len(centres) + len(empty))
    furthest = np.argpartition(-squares, count - 1)[:count]
    rows: list[int] = []
    for row in furthest[np.lexsort((furthest, -squares[furthest]))].tolist():
        if len(rows) < len(empty) and squares[row] > floors[row] and spare[assignment.labels[row]]:
            spare[assignment.labels[row]] -= 1
            rows.append(row)
    assignment.move(np.array(rows, np.intp), empty[: len(rows)])
    return members.follow(assignment.labels)


def lloyd(
    data: Data, centres: Floats, max_steps: int, tolerance: float, label: str | None = None
) -> Clustering:
    """Until no row changes cluster, or the centres' squared moves add up to under `tolerance`."""
    assignment, progress = Assignment(data, bounded=True), Progress(label)
    members = Members(data, len(centres), assignment.update(centres))
    n_changed, converged = data.n_rows, False
    try:
        while not converged and len(progress.values) < max_steps:
            n_changed += refill(assignment, members, centres)
            moved = members.means(centres)
            gaps = (moved - centres).ravel()
            shift = dot(gaps, gaps)
            progress.record(shift, done=len(progress.values) / max_steps)
            centres, converged = moved, not n_changed or shift <= tolerance
            if n_changed:
                n_changed = members.follow(assignment.update(centres))
    finally:
        progress.close()
    inertia = assignment.inertia(centres)
    return Clustering(centres, assignment.labels, inertia, progress.values, converged)
