"""An SVM for each pair of classes, kept as arrays."""

from dataclasses import dataclass
from itertools import combinations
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

    def _solve(self, rows: Indices, signs: Floats, cache: float, progress: Progress) -> Machine:
        _, tol, steps, _, _ = self.settings
        costs = self.costs[rows]
        if self.operator is not None:
            steps = steps or max(5 * 10**7, 2000 * len(rows))
            return solve_dual(self.operator, rows, signs, costs, tol, steps, cache, progress)
        points = self.sample.points if len(rows) == len(self.sample) else self.sample.points[rows]
        steps = steps or max(10**8, 5000 * len(rows))
        return solve_linear(points, signs, costs, tol / 10, steps, progress)

    def fit(self, rows: Indices) -> tuple[Pairs, Indices, list[Machine]]:
        """Also returns the support vectors' places in the sample. Every class must be in `rows`."""
        k, labels, progress = self.n_classes, self.sample.y, self.settings.progress
        # The first working set takes the first rows, which in sorted order would all be alike.
        mixed = rows if self.operator is None else np.random.default_rng(0).permutation(rows)
        members = [mixed[labels[mixed] == label] for label in range(k)]
        pairs, cache = list(combinations(range(k), 2)), self.settings.cache_bytes
        cache = min(cache, free_memory() / 4) if len(rows) ** 2 > 2**22 else cache
        one_by_one = k == 2 or 2 * len(rows) / k >= WORTH_SHARING

        def solve(pair: tuple[int, int]) -> Machine:
            first, second = members[pair[0]], members[pair[1]]
            both = rows if k == 2 and self.operator is None else np.concatenate([first, second])
            signs = np.where(labels[both] == pair[1], 1.0, -1.0)
            if k == 2:
                return self._solve(both, signs, cache, progress)
            return self._solve(both, signs, cache / (one_by_one or thread_count()), Progress())

        machines: list[Machine] = []
        # Batches keep the progress bar moving, and the threads' shares alike.
        batch = 1 if one_by_one else max(48, 8 * thread_count())
        for start in range(0, len(pairs), batch):
            some = pairs[start : start + batch]
            machines += (
                [solve(*some)]
                if one_by_one
                else parallel_map(solve, some, 1e5 + 1e3 * len(rows) / k)
            )
            if k > 2:
                progress.record(sum(m.objective for m in machines), done=len(machines) / len(pairs))

        intercepts = np.array([machine.intercept for machine in machines])
        if self.operator is None:
            slopes = np.column_stack([machine.coef for machine in machines])
            return Pairs(k, intercepts, slopes), rows[:0], machines
        coef = np.zeros((len(self.sample), k - 1))
        for (first, second), machine in zip(pairs, machines, strict=True):
            count = len(members[first])
            coef[members[first], second - 1] = machine.coef[:count]
            coef[members[second], first] = machine.coef[count:]
        support = np.flatnonzero(coef.any(axis=1))
        support = support[np.lexsort([self.sample.rows[support], labels[support]])]
        starts = np.searchsorted(labels[support], np.arange(k + 1))
        centers = self.sample.points[support]
        return Pairs(k, intercepts, coef[support], centers, starts), support, machines
