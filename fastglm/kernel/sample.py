"""Training rows as points, with their targets and weights."""

from dataclasses import dataclass

import numpy as np

from fastglm.core.types import Floats, Indices
from fastglm.pairwise.points import Points, distinct_rows


def at_most(rows: Indices, count: int, rng: np.random.Generator) -> Indices:
    """A random choice, in the order given."""
    if len(rows) <= count:
        return rows
    return rows[np.sort(rng.choice(len(rows), count, replace=False))]


@dataclass(slots=True)
class Sample:
    points: Points
    # (rows, targets) for a regressor, and each row's place among the classes for a classifier.
    y: Floats
    # All positive.
    weights: Floats
    # Where each row is in the user's X.
    rows: Indices

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, at: Indices) -> "Sample":
        return Sample(self.points[at], self.y[at], self.weights[at], self.rows[at])

    def merged(self) -> "Sample":
        """With copies of a row as one row of their total weight, in order of y and then of x."""
        at, weights = distinct_rows(self.points, self.weights, self.y)
        return Sample(self.points[at], self.y[at], weights, self.rows[at])

    def at_most(self, count: int, rng: np.random.Generator) -> "Sample":
        return self if len(self) <= count else self.take(at_most(np.arange(len(self)), count, rng))

    def mean_y(self) -> Floats:
        """Exact for a constant y."""
        return self.y[0] + self.weights @ (self.y - self.y[0]) / self.weights.sum()
