"""Starting centres for k-means."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from fastglm.backends.parts import Parts
from fastglm.core._scan import dot
from fastglm.core.types import Floats, Indices
from fastglm.generative._lloyd import BY_CENTRE
from fastglm.generative.data import Data
from fastglm.generative.lloyd import Assignment, lloyd

# With many times more rows than this, a weighted sample stands in for them.
SAMPLE_ROWS = 16_384
SAMPLE_ROWS_PER_CLUSTER = 100
SAMPLE_STEPS = 10
MOST_SWAPS = 8


def _at_shares(weights: Floats, shares: Floats) -> Indices:
    running = weights.cumsum()
    # The least row whose running total exceeds the draw has weight.
    return np.minimum(running.searchsorted(shares * running[-1], "right"), len(weights) - 1)


def _draw(weights: Floats, count: int, rng: np.random.Generator) -> Indices:
    return _at_shares(weights, rng.random(count))


def random_rows(data: Data, k: int, rng: np.random.Generator) -> Floats:
    """Distinct rows: the first k to arrive, if each does so at the rate of its weight."""
    generator = data.parts.generators(rng)

    def earliest(times: Floats, rows: Callable[[Indices], Floats]) -> tuple[Floats, Floats]:
        order = np.argpartition(times, min(k, len(times)) - 1)[:k]
        order = order[np.argsort(times[order])]
        return times[order], rows(order)

    def of_part(part: Data, number: int) -> tuple[Floats, Floats]:
        return earliest(
            generator(number).exponential(size=part.n_rows) / part.each_weight(), part.rows
        )

    def merge(*two: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        times, rows = map(np.concatenate, zip(*two, strict=True))
        return earliest(times, rows.__getitem__)

    return data.parts.map_numbered(of_part).reduce(lambda pair: pair, merge)[1]


def greedy_seeds(data: Data, k: int, rng: np.random.Generator) -> Floats:
    """k-means++, keeping the best of several rows drawn by their squared distance to the seeds."""
    weights, assignment = data.each_weight(), Assignment(data)
    n_trials = 4 + int(2 * math.log(k))
    seeds, nearest = np.empty((k, data.n_columns)), np.full(data.n_rows, np.inf)
    for number in range(k):
        rows = _draw(weights * nearest, n_trials, rng) if number else _draw(weights, 1, rng)
        trials = data.rows(rows)
        squares = assignment.squared_distances(trials, BY_CENTRE, nearest)
        best = int(np.argmin([dot(own, weights) for own in squares]))
        seeds[number], nearest = trials[best], squares[best]
    return seeds


def _sample(
    data: Data, chances: Parts[tuple[Data, Floats]], size: int, rng: np.random.Generator
) -> Data:
    """Rows drawn by these chances, with weights that make sums over them unbiased."""
    totals = chances.gather(lambda part: part[1].sum())
    ends = np.cumsum([0, *totals.values()])
    places, spans = rng.random(size) * ends[-1], dict(zip(totals, pairwise(ends), strict=True))

    def draw(part: tuple[Data, Floats], number: int) -> Data | None:
        (own, odds), (start, stop) = part, spans[number]
        shares = (places[(start <= places) & (places < stop)] - start) / (stop - start)
        rows, copies = np.unique(_at_shares(odds, shares), return_counts=True)
        weights = copies * own.each_weight()[rows] * ends[-1] / (size * odds[rows])
        return replace(own.take(rows), weights=weights) if len(rows) else None

    return data.collect(chances.map_numbered(draw))


def _with_costs(seeds: Floats, data: Data) -> tuple[Data, Floats]:
    assignment = Assignment(data)
    assignment.update(seeds)
    return data, data.each_weight() * assignment.squared_distances(seeds)


def plus_plus(data: Data, k: int, rng: np.random.Generator, tolerance: float) -> Floats:
    size = max(SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER * k)
    if data.n_rows <= 4 * size:
        return greedy_seeds(data.collect(data.parts), k, rng)
    # Half the sample goes by distance to rough seeds, so that small, far clusters are in it.
    weighed = data.parts.map(lambda part: (part, part.each_weight()))
    rough = greedy_seeds(_sample(data, weighed, size // 8, rng), k, rng)
    costed = data.parts.map(partial(_with_costs, rough)).shelved()
    weight, cost = data.total_weight, costed.reduce(lambda part: part[1].sum()) or 1
    chances = costed.map(lambda part: (part[0], part[0].each_weight() / weight + part[1] / cost))
    sample = _sample(data, chances, size, rng)
    return _swapped(sample, greedy_seeds(sample, k, rng), tolerance, rng)


def _swapped(data: Data, seeds: Floats, tolerance: float, rng: np.random.Generator) -> Floats:
    """Lloyd's steps cannot move a centre from a crowded group to a neglected one. This can.

    It splits the worst clusters and then drops the least useful centres, as in Fritzke's breathing
    k-means (2020), with fewer each time that this fails to pay.
    """
    weights, k, assignment = data.each_weight(), len(seeds), Assignment(data)
    best, count = lloyd(data, seeds, SAMPLE_STEPS, tolerance), min(k // 2, 2 + k // 8)
    for _ in range(MOST_SWAPS):
        if not count:
            break
        assert best.labels is not None
        assignment.labels[:] = best.labels
        costs = weights * assignment.squared_distances(best.centres)
        worst = np.argsort(-np.bincount(best.labels, costs, k), kind="stable")[:count]
        rows = np.concatenate([_draw(costs * (best.labels == c), 1, rng) for c in worst])
        added = best.centres[worst] + 0.1 * (data.rows(rows) - best.centres[worst])
        grown = lloyd(data, np.vstack([best.centres, added]), SAMPLE_STEPS, tolerance).centres
        trial = lloyd(data, _most_useful(data, grown, k), SAMPLE_STEPS, tolerance)
        count = count if trial.inertia < 0.999 * best.inertia else count // 2
        best = min(best, trial, key=lambda run: run.inertia)
    return best.centres


def _most_useful(data: Data, centres: Floats, k: int) -> Floats:
    assignment = Assignment(data, bounded=True)
    labels = assignment.update(centres)
    uses = np.bincount(labels, data.each_weight() * assignment.margins(), len(centres))
    kept, is_needed = np.ones(len(centres), bool), np.zeros(len(centres), bool)
    for _ in range(len(centres) - k):
        c = np.where(kept & ~is_needed, uses, np.inf).argmin()
        kept[c] = False
        # Two centres in one group each look useless, but only one can go.
        is_needed[np.where(kept, np.square(centres - centres[c]).sum(axis=1), np.inf).argmin()] = (
            True
        )
    return centres[kept]
