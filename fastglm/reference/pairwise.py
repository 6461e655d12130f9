"""Kernels from their definitions, one pair of rows at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

Row = Sequence[float]


def product(x: Row, y: Row) -> float:
    return math.fsum(a * b for a, b in zip(x, y, strict=True))


def squared_distance(x: Row, y: Row) -> float:
    return math.fsum((a - b) ** 2 for a, b in zip(x, y, strict=True))


def absolute_distance(x: Row, y: Row) -> float:
    return math.fsum(abs(a - b) for a, b in zip(x, y, strict=True))


def rbf(x: Row, y: Row, gamma: float) -> float:
    return math.exp(-gamma * squared_distance(x, y))


def laplacian(x: Row, y: Row, gamma: float) -> float:
    return math.exp(-gamma * absolute_distance(x, y))


def polynomial(x: Row, y: Row, gamma: float, degree: int, coef0: float) -> float:
    return (gamma * product(x, y) + coef0) ** degree


def matern(x: Row, y: Row, gamma: float, nu: float) -> float:
    length = 1 / math.sqrt(2 * gamma)
    r = math.sqrt(2 * nu * squared_distance(x, y)) / length
    return {0.5: 1, 1.5: 1 + r, 2.5: 1 + r + r * r / 3}[nu] * math.exp(-r)


def matrix(
    kernel: Callable[..., float], X: Sequence[Row], Y: Sequence[Row], **parameters: Any
) -> list[list[float]]:
    return [[kernel(x, y, **parameters) for y in Y] for x in X]


def distinct_rows(rows: Sequence[Row], weights: Row) -> list[tuple[tuple[float, ...], float]]:
    """Each different row with its total weight, in dictionary order."""
    totals: dict[tuple[float, ...], float] = {}
    for row, weight in zip(rows, weights, strict=True):
        totals[tuple(row)] = totals.get(tuple(row), 0.0) + weight
    return sorted(totals.items())
