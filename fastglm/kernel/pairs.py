"""An SVM for each pair of classes, kept as arrays."""

from dataclasses import dataclass
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from fastglm.backends.threads import parallel_map
from fastglm.core.progress import Progress
from fastglm.core.resources import free_memory
from fastglm.core.settings import thread_count
from fastglm.core.types import Floats, Indices
from fastglm.kernel.dual import ONE_SET, WORTH_SHARING, Machine, solve_dual
from fastglm.kernel.linear_svm import solve_linear
from fastglm.kernel.sample import Sample
from fastglm.pairwise.forms import Form
from fastglm.pairwise.operator import Operator
from fastglm.pairwise.points import Points


class Settings(NamedTuple):
    C: float
    tol: float
    max_steps: int | None
    cache_bytes: float
    progress: Progress


@dataclass(slots=True)
class Pairs:
    """Decisions of the pairs (0, 1), (0, 2), ..., (1, 2), ..., positive for the later class."""

    n_classes: int
    intercepts: Floats
    # Linear: (columns, pairs). Else (support vectors, classes - 1): each vector's coefficient
    # against each other class.
    coef: Floats
    # The support vectors in order of class, and where each class starts.
    centers: Points | None = None
    starts: Indices | None = None

    def decide(self, operator: Operator | None, points: Points) -> Floats:
        """(pairs, points)"""
        if operator is None:
            return (points @ self.coef + self.intercepts).T
        points = points.astype(operator.centers.dtype, copy=False)
        by_class = operator.product(points, self.coef, self.starts)
        first, second = np.triu_indices(self.n_classes, 1)
        return by_class[first, second - 1] + by_class[second, first] + self.intercepts[:, None]


def votes(decisions: Floats, n_classes: int) -> Floats:
    """(points, classes): the pairs won, plus under a third of a vote by the summed decisions."""
    wins, sums = np.zeros((2, n_classes, decisions.shape[1]))
    start = 0
    for first in range(n_classes - 1):
        against = decisions[start : start + n_classes - 1 - first]
        won, start = against > 0, start + len(against)
        wins[first + 1 :] += won
        sums[first + 1 :] += against
        wins[first] += len(against) - won.sum(axis=0)
        sums[first] -= against.sum(axis=0)
    return np.ascontiguousarray((wins + sums / (3 * (abs(sums) + 1))).T)


class _Watch(Progress):
    """Ends the pairs on other threads at their next step, once one has failed or seen Ctrl-C."""

    __slots__ = ("abandoned",)

    def __init__(self) -> None:
        super().__init__()
        self.abandoned = False

    def record(self, value: float, gap: float = 0, target: float = 1, done: float = 1) -> None:
        if self.abandoned:
            raise _Abandoned


class _Abandoned(Exception):
    pass


class Trainer:
    """Fits all pairs on any subset of one sample. Without a form the SVMs are linear."""

    def __init__(self, form: Form | None, sample: Sample, n_classes: int, settings: Settings):
        self.sample, self.n_classes, self.settings = sample, n_classes, settings
        self.costs = settings.C * sample.weights
        self.operator = None if form is None else Operator(form, sample.points)
        self.single = False
        if form is not None and self.operator is not None and len(sample) > ONE_SET:
            # Errors in the kernel values reach the gradient in proportion to |alpha|.
            squares = np.sort(np.bincount(sample.y.astype(np.intp), self.costs**2))[-2:]
            error = self.operator.single_precision_error() * np.sqrt(squares.sum())
            if error < settings.tol:
                self.operator, self.single = Operator(form, sample.points.astype(np.float32)), True

    def _solve(
        self, first: Indices, second: Indices, cache_bytes: float, progress: Progress
    ) -> Machine:
        """The machine that is positive on the second of two classes' rows."""
        (_, tol, steps, _, _), sample = self.settings, self.sample
        rows = np.concatenate([first, second])
        whole = self.operator is None and len(rows) == len(sample)
        rows = np.arange(len(sample)) if whole else rows
        signs, costs = np.where(sample.y[rows] == sample.y[second[0]], 1.0, -1.0), self.costs[rows]
        if self.operator is not None:
            steps = steps or max(5 * 10**7, 2000 * len(rows))
            return solve_dual(self.operator, rows, signs, costs, tol, steps, cache_bytes, progress)
        points = sample.points if whole else sample.points[rows]
        steps = steps or max(10**8 // len(rows), 5000)
        return solve_linear(points, signs, costs, tol / 10, steps, progress)

    def _solve_all(self, members: list[Indices]) -> list[Machine]:
        cache, progress = self.settings.cache_bytes, self.settings.progress
        n_rows = sum(map(len, members))
        cache = min(cache, free_memory() / 4) if n_rows > 2000 and self.operator else cache
        if len(members) == 2:
            return [self._solve(members[0], members[1], cache, progress)]
        pairs, pair_rows, watch = (
            list(combinations(members, 2)),
            2 * n_rows / len(members),
            _Watch(),
        )
        # Large pairs go one by one, each with all threads. Small ones are shared out.
        shared = pair_rows < WORTH_SHARING
        cache, batch = (
            (cache / thread_count(), max(48, 8 * thread_count())) if shared else (cache, 1)
        )

        def solve(pair: tuple[Indices, Indices]) -> list[Machine]:
            try:
                return [] if watch.abandoned else [self._solve(*pair, cache, watch)]
            except _Abandoned:
                return []
            except BaseException:
                watch.abandoned = True
                raise

        machines: list[Machine] = []
        try:
            for start in range(0, len(pairs), batch):
                cost = shared * (1e5 + 500 * pair_rows)
                machines += chain(*parallel_map(solve, pairs[start : start + batch], cost))
                progress.record(sum(m.objective for m in machines), done=len(machines) / len(pairs))
        finally:
            watch.abandoned = True
        return machines

    def fit(self, rows: Indices) -> tuple[Pairs, Indices, list[Machine]]:
        """Also returns the support vectors' places in the sample. Every class must be in `rows`."""
        k, labels = self.n_classes, self.sample.y
        # The first working set takes the first rows, which in sorted order would all be alike.
        mixed = rows if self.operator is None else np.random.default_rng(0).permutation(rows)
        members = [mixed[labels[mixed] == label] for label in range(k)]
        machines = self._solve_all(members)
        intercepts = np.array([machine.intercept for machine in machines])
        if self.operator is None:
            slopes = np.column_stack([machine.coef for machine in machines])
            return Pairs(k, intercepts, slopes), rows[:0], machines
        coef = np.zeros((len(self.sample), k - 1))
        for (first, second), machine in zip(combinations(range(k), 2), machines, strict=True):
            count = len(members[first])
            coef[members[first], second - 1] = machine.coef[:count]
            coef[members[second], first] = machine.coef[count:]
        support = np.flatnonzero(coef.any(axis=1))
        support = support[np.lexsort([self.sample.rows[support], labels[support]])]
        starts = np.searchsorted(labels[support], np.arange(k + 1))
        centers = self.sample.points[support]
        return Pairs(k, intercepts, coef[support], centers, starts), support, machines
