"""The design matrix as a list of rows."""

import math
from collections.abc import Sequence

Vector = Sequence[float]
Rows = Sequence[Vector]


def expand(
    numeric: Rows, levels: Sequence[Sequence[int]], n_indexed: int, shift: Vector | None = None
) -> list[list[float]]:
    """A 1, each row's numbers less `shift`, then a 1 in each of its level columns."""
    rows = []
    for numbers, columns in zip(numeric, levels, strict=True):
        dense = [1.0, *map(float, numbers)]
        if shift is not None:
            dense = [value - centre for value, centre in zip(dense, shift, strict=True)]
        rows.append(dense + [float(columns.count(j)) for j in range(n_indexed)])
    return rows


def tally_codes(codes: Sequence[int], lowest: int, n_codes: int, weights: Vector) -> list[float]:
    totals = [0.0] * n_codes
    for code, weight in zip(codes, weights, strict=True):
        totals[code - lowest] += weight
    return totals


def ranges(rows: Rows, groups: Sequence[int], n_groups: int) -> list[list[list[float]]]:
    """The least and the greatest value of each group and column."""
    return [
        [
            [
                pick(
                    (row[j] for row, g in zip(rows, groups, strict=True) if g == group),
                    default=none,
                )
                for j in range(len(rows[0]))
            ]
            for group in range(n_groups)
        ]
        for pick, none in ((min, math.inf), (max, -math.inf))
    ]


def first_non_finite(rows: Rows) -> tuple[int, int] | None:
    places = (
        (i, j) for i, row in enumerate(rows) for j, x in enumerate(row) if not math.isfinite(x)
    )
    return next(places, None)


def summarize(values: Vector, weights: Vector) -> tuple[float, float, float]:
    return min(values), max(values), math.fsum(x * w for x, w in zip(values, weights, strict=True))


def count_between(values: Vector, low: float, high: float) -> int:
    return sum(low < value < high for value in values)


def transposed_product(rows: Rows, values: Rows) -> list[list[float]]:
    """X' values', for a list of vectors with a value for each row."""
    return [
        [math.fsum(x * v for x, v in zip(column, vector, strict=True)) for vector in values]
        for column in zip(*rows, strict=True)
    ]


def sums_by_group(rows: Rows, values: Vector, groups: Sequence[int], n_groups: int) -> Rows:
    sums = [[0.0] * len(rows[0]) for _ in range(n_groups)]
    for row, value, group in zip(rows, values, groups, strict=True):
        sums[group] = [total + value * x for total, x in zip(sums[group], row, strict=True)]
    return sums
