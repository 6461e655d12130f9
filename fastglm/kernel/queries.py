"""New rows of X, and predictions made of them a block at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.families._likelihoods import Likelihood
from fastglm.kernel.embedding import Embedding
from fastglm.linear._passes import PREDICTOR
from fastglm.linear.data import SQUARED_ERROR, predict
from fastglm.pairwise.device_operator import operator_for, runs_on_device
from fastglm.pairwise.operator import Operator
from fastglm.pairwise.points import Points, as_matrix, plain_points

# A prediction holds about this many numbers at a time, whatever the number of rows.
BLOCK_NUMBERS = 2**21
# Counting a point as no smaller than this keeps blocks of short rows in cache.
LEAST_POINT = 32
# Up to this many values are copied sooner than it is found that they need not be.
FEW_VALUES = 20_000


@dataclass(slots=True)
class Queries:
    """New rows, which become points a block at a time."""

    embedding: Embedding
    matrix: Matrix
    table: Floats | None
    on_gpu: bool = False
    # The row of the table at which these start.
    first: int = 0
    # The user's array, if it needs no reading.
    ready: Points | None = None

    @classmethod
    def of(
        cls, embedding: Embedding, X: Any, matrix: Matrix, rows: Indices | None = None
    ) -> "Queries":
        matrix = matrix if rows is None else matrix.take(rows)
        if embedding.kernel is not None:
            many = matrix.n_rows * matrix.n_dense > FEW_VALUES and not matrix.is_sparse
            return cls(embedding, matrix, None, ready=embedding.in_place(matrix) if many else None)
        whole = X if rows is None and embedding.schema.keys is None else None
        return cls(embedding, matrix, plain_points(whole, matrix, embedding.schema, False, False))

    def operator(self, centers: Points) -> Operator:
        return Operator(self.embedding.form(self.table), centers)

    def fastest_operator(self, centers: Points) -> Operator:
        """On the GPU, if that is wanted and takes this kernel."""
        form = self.embedding.form(self.table)
        return operator_for(form, centers, self.on_gpu and runs_on_device(form, centers))

    def take(self, start: int, stop: int) -> "Queries":
        if stop - start == self.matrix.n_rows:
            return self
        matrix = self.matrix.take(np.arange(start, stop))
        ready = None if self.ready is None else self.ready[start:stop]
        return replace(self, matrix=matrix, first=self.first + start, ready=ready)

    def points(self) -> Points:
        if self.table is not None:
            return -1.0 - self.first - np.arange(self.matrix.n_rows)[:, None]
        if self.ready is not None and self._are_finite():
            return self.ready
        return self.embedding.read(self.matrix)

    def _are_finite(self) -> bool:
        zeros = np.zeros(self.matrix.n_columns)
        return predict(as_matrix(self.ready), SQUARED_ERROR, None, zeros, PREDICTOR)[1]

    def blocks(self, numbers_per_row: float) -> Iterator[tuple[slice, "Queries"]]:
        """At least one run of rows, for work that holds so many numbers a row."""
        n_rows = self.matrix.n_rows
        height = max(int(BLOCK_NUMBERS / numbers_per_row) // 128, 2) * 128
        for start in range(0, max(n_rows, 1), height):
            yield slice(start, start + height), self.take(start, min(start + height, n_rows))

    @property
    def point_size(self) -> float:
        """The numbers that a point counts for."""
        matrix = self.matrix
        if self.ready is not None:
            return max(matrix.n_columns / 8, LEAST_POINT)
        stored = matrix.n_dense + 2 * matrix.entries_per_row
        return max(stored if self.embedding.sparse else matrix.n_columns, LEAST_POINT)

    def linear(self, coef: Floats, intercepts: Floats) -> Floats:
        """points @ coef + intercepts, from X where it lies."""
        embedding, matrix, k = self.embedding, self.matrix, len(intercepts)
        table = np.empty((1 + len(coef), k))
        table[0] = intercepts
        np.multiply(coef, embedding.scale[:, None], out=table[1:])
        if matrix.n_columns > len(table):
            table = np.concatenate([table, embedding.schema.mean_effects(table)])
        if matrix.is_sparse and embedding.shift.any():
            table[0] -= np.einsum("j,jc", embedding.shift, table[1:])
        shift = np.zeros(matrix.n_dense)
        shift[1:] = embedding.shift[: len(shift) - 1]
        likelihood = Likelihood("gaussian", predictors=k)
        out, finite = predict(matrix.shifted(shift), likelihood, None, table, PREDICTOR)
        if not finite:
            embedding.schema.refuse_non_finite(matrix)
        return out.reshape(-1, k)

    def empty(self, row_shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
        shape = (self.matrix.n_rows, *row_shape)
        require_memory(8 * math.prod(shape), "The result", "Pass fewer rows at a time.")
        return np.empty(shape, dtype)

    def map_rows(self, compute: Callable[["Queries"], Array], numbers_per_row: float) -> Array:
        """`compute(rows)` of all blocks, stacked."""
        for rows, some in self.blocks(numbers_per_row):
            part = compute(some)
            if some is self:
                return np.ascontiguousarray(part)
            if not rows.start:
                out = self.empty(part.shape[1:], part.dtype)
            out[rows] = part
        return out

    def map(self, compute: Callable[[Points], Array], numbers_per_row: int = 1) -> Array:
        """`compute(points)` of all blocks, stacked."""
        return self.map_rows(lambda some: compute(some.points()), self.point_size + numbers_per_row)
