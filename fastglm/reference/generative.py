"""Twins of the moments, scores, nearest-centre and binning kernels."""

import itertools
import math
from collections.abc import Sequence

Vector = Sequence[float]
Rows = Sequence[Vector]


def scatter(rows: Rows, weights: Vector) -> tuple[list[float], list[list[float]]]:
    """The weighted mean, and the sums of products about it."""
    pairs, columns = list(zip(rows, weights, strict=True)), range(len(rows[0]))
    mean = [math.fsum(w * x[j] for x, w in pairs) / math.fsum(weights) for j in columns]
    return mean, [
        [math.fsum(w * (x[a] - mean[a]) * (x[b] - mean[b]) for x, w in pairs) for b in columns]
        for a in columns
    ]


def log_normal(x: Vector, mean: Vector, root: Rows) -> float:
    """The log density, where root' root is the precision and root is lower triangular."""
    total = 0.0
    for i, line in enumerate(root):
        z = sum(line[j] * (x[j] - mean[j]) for j in range(i + 1))
        total += math.log(line[i]) - (z * z + math.log(2 * math.pi)) / 2
    return total


def posterior(scores: Vector) -> tuple[float, list[float]]:
    """The log of the sum of exp(scores), and each one's share of it."""
    top = max(scores)
    total = top + math.log(sum(math.exp(score - top) for score in scores))
    return total, [math.exp(score - total) for score in scores]


def nearest(x: Vector, centres: Rows) -> int:
    return min(range(len(centres)), key=lambda c: math.dist(x, centres[c]))


def lloyd(rows: Rows, weights: Vector, centres: Rows, steps: int) -> tuple[Rows, list[int]]:
    """No cluster may become empty."""
    for _ in range(steps):
        labels = [nearest(x, centres) for x in rows]
        centres = [
            [
                math.fsum(w * x[j] for x, w in members) / math.fsum(w for _, w in members)
                for j in range(len(rows[0]))
            ]
            for c in range(len(centres))
            if (members := [(rows[i], weights[i]) for i, own in enumerate(labels) if own == c])
        ]
    return centres, [nearest(x, centres) for x in rows]


def linear_bins(places: Rows, weights: Vector, shape: Sequence[int]) -> list[float]:
    """Each node's mass in C order, for points given in nodes along each axis."""
    inside = [all(0 <= v < n - 1 for v, n in zip(x, shape, strict=True)) for x in places]
    return [
        sum(
            w * ok * math.prod(max(1 - abs(v - at), 0) for v, at in zip(x, node, strict=True))
            for x, w, ok in zip(places, weights, inside, strict=True)
        )
        for node in itertools.product(*map(range, shape))
    ]


def cell_of(x: Vector, edges: Rows) -> int:
    cell = 0
    for value, own in zip(x, edges, strict=True):
        if not own[0] <= value <= own[-1]:
            return -1
        cell = cell * (len(own) - 1) + sum(value >= edge for edge in own[1:-1])
    return cell


def measure_columns(rows: Rows) -> list[list[float]]:
    """The least and greatest values, and the sums of x - first row and of its square."""
    columns = list(zip(*rows, strict=True))
    sums = [[math.fsum((x - own[0]) ** power for x in own) for own in columns] for power in (1, 2)]
    return [list(map(min, columns)), list(map(max, columns)), *sums]


def share_logs(counts: Vector, alpha: float) -> list[float]:
    """The log of each count's smoothed share."""
    total = math.fsum(counts) + alpha * len(counts)
    return [math.log((count + alpha) / total) for count in counts]


def binary_logs(count: float, total: float, alpha: float) -> tuple[float, float]:
    """The logs of the smoothed chances of being on and off."""
    chance = (count + alpha) / (total + 2 * alpha)
    return math.log(chance), math.log(1 - chance)
