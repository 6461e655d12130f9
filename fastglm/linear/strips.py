"""Repeated products values @ X with a wide dense X, a strip of columns at a time."""

import numpy as np

from fastglm.backends.threads import parallel_map
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.design._tile import add_transposed_product
from fastglm.linear.data import transposed_product

# The sums of this many columns stay in cache, and with the ones they fill whole vectors.
STRIP_WIDTH = 495


class StripProducts:
    """Takes up to `most` rows of values. A result lasts until the next: fresh pages are slow."""

    def __init__(self, matrix: Matrix, most: int) -> None:
        self.matrix = matrix
        wide = matrix.n_dense > 2 * STRIP_WIDTH and not matrix.entries_per_row
        self.firsts = range(1, matrix.n_dense if wide else 0, STRIP_WIDTH)
        self.strips = [
            matrix.strip(at, min(at + STRIP_WIDTH, matrix.n_dense)) for at in self.firsts
        ]
        self.parts = np.zeros((len(self.strips), (1 + STRIP_WIDTH) * most))
        self.out = np.zeros((most * wide, matrix.n_columns))

    def __call__(self, values: Floats) -> Floats:
        if not self.strips:
            return transposed_product(self.matrix, values)
        values, (k, n_rows) = np.ascontiguousarray(values), values.shape
        # All is made ready first, since threads that stay long in Python wait for each other.
        self.parts[:, : (1 + STRIP_WIDTH) * k] = 0
        listed = zip(self.strips, self.parts, strict=True)
        jobs = [(strip, values, part[: strip.n_columns * k]) for strip, part in listed]
        cost = n_rows * STRIP_WIDTH / 4
        parallel_map(lambda job: add_transposed_product(*job, 0, n_rows), jobs, cost)
        self.out[:k, 0] = self.parts[0, :k]
        for first, (strip, _, part) in zip(self.firsts, jobs, strict=True):
            self.out[:k, first : first + strip.n_columns - 1] = part[k:].reshape(-1, k).T
        return self.out[:k]
