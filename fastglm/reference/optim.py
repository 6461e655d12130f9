"""The minimisers' linear algebra."""

import math
from collections.abc import Sequence

from fastglm.reference.design import Rows, Vector


def dot(a: Vector, b: Vector) -> float:
    return math.fsum(x * y for x, y in zip(a, b, strict=True))


def eliminate(matrix: Rows, right: Vector, floor: float) -> tuple[list[float], list[float]]:
    """Gauss-Jordan in column order, dropping columns whose pivot is under `floor` of the diagonal.

    Returns the solution and those relative pivots.
    """
    rows = [[*row, value] for row, value in zip(matrix, right, strict=True)]
    pivots = []
    for j, row in enumerate(rows):
        pivots.append(row[j] / matrix[j][j] if matrix[j][j] else 0.0)
        lead = row[j] if pivots[j] >= floor else math.inf
        row[:] = [value / lead for value in row]
        for other in rows:
            if other is not row:
                factor = other[j]
                other[:] = [a - factor * b for a, b in zip(other, row, strict=True)]
    return [row[-1] for row in rows], pivots


def bfgs_solve(inverse: Rows, pairs: Sequence[tuple[Vector, Vector]], right: Vector) -> list[float]:
    """Update a whole inverse by H = (I - s y'/s.y) H (I - y s'/s.y) + s s'/s.y, and apply it."""
    places = range(len(right))
    for s, y in pairs:
        bend, h = dot(s, y), [dot(row, y) for row in inverse]
        stretch = (1 + dot(y, h) / bend) / bend
        inverse = [
            [
                inverse[a][b] - (s[a] * h[b] + h[a] * s[b]) / bend + stretch * s[a] * s[b]
                for b in places
            ]
            for a in places
        ]
    return [dot(row, right) for row in inverse]
