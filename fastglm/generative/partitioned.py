"""The rows of a generative model as Dask partitions. Each is a `Data`."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from operator import add
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from fastglm.backends.collections import without_rows
from fastglm.backends.parts import Block, Parts, each, first, in_parts, pooled
from fastglm.core.checks import check_not_empty, is_sparse
from fastglm.core.errors import InputError
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design._tile import read_rows
from fastglm.design.tables import Table, as_table
from fastglm.generative.data import Data, Input, read_table


def read_partitions(
    X: Any, sample_weight: Any, y: Any, reads_once: bool
) -> tuple[Table, Parts[Input]]:
    blocks = in_parts(X, reads_once, y=y, sample_weight=sample_weight)
    columns, sparse = as_table(without_rows(X)), is_sparse(without_rows(X))
    check_not_empty(1, columns.n_columns)

    def read(block: Block) -> Input:
        if is_sparse(block["X"]) != sparse:
            raise InputError("X is sparse in its blocks or in its meta=, but not in both.")
        return Input(*read_table(block["X"], block["sample_weight"]), block["y"])

    return columns, blocks.map(read)


class Tally(NamedTuple):
    # By the partition's number.
    n_rows: dict[int, int]
    # The weighted mean of the weights, and their total.
    weights: tuple[float, float]
    n_entries: float
    # The numbers of all and of dense columns, and whether the others are sparse.
    columns: tuple[int, int, bool]
    # A partition's rows, and its centre, so that the greatest is the largest partition's.
    centre: tuple[int, list[float]]

    @classmethod
    def of(cls, data: Data, number: int) -> "Tally":
        matrix, n_rows = data.matrix, data.n_rows
        return cls(
            {number: n_rows},
            (data.typical_weight(), data.total_weight),
            n_rows * matrix.entries_per_row,
            (matrix.n_columns, matrix.n_dense, matrix.is_sparse),
            (n_rows, cast(Floats, matrix.centred().shift).tolist()),
        )


@dataclass
class Survey:
    """Rows are counted once, and only if a model asks."""

    parts: Parts[Data]

    @cached_property
    def tally(self) -> Tally:
        merge = each(dict.__or__, pooled, add, first, max)
        return self.parts.map_numbered(Tally.of).reduce(Tally._make, merge)


class PartitionedData(Data):
    """`matrix` has the columns and the shift, but none of the rows."""

    def __init__(
        self, parts: Parts[Data], survey: Survey | None = None, view: dict[str, Any] | None = None
    ) -> None:
        self._parts = parts if survey else parts.shelved()
        self._survey, self._view = survey or Survey(self._parts), view or {}
        self.scale, self.expand = self._view.get("scale"), self._view.get("expand", True)

    @property
    def parts(self) -> Parts[Data]:
        return self._parts

    @cached_property
    def matrix(self) -> Matrix:  # type: ignore[override]
        n_columns, n_dense, sparse = self._survey.tally.columns
        nothing = (np.zeros(1, np.intp), np.zeros(0, np.intp), np.zeros(0)) if sparse else None
        matrix = Matrix(0, np.empty((0, n_dense - 1)), None, nothing, n_columns - n_dense)
        return matrix.shifted(self._view.get("shift"))

    @property
    def n_rows(self) -> int:
        return sum(self._survey.tally.n_rows.values())

    @property
    def total_weight(self) -> float:
        return self._survey.tally.weights[1]

    @property
    def weight_of_a_row(self) -> float:
        return min(1.0, self._survey.tally.weights[0])

    def about(self, shift: Floats | None, **changes: Any) -> Data:
        parts = self._parts.map(lambda part: part.about(shift, **changes))
        return PartitionedData(parts, self._survey, self._view | changes | {"shift": shift})

    def centred(self, **changes: Any) -> Data:
        return self.about(np.array(self._survey.tally.centre[1]), **changes)

    def take(self, rows: Indices) -> NoReturn:
        raise TypeError("Partitions have no common row numbers. Use parts.")

    def rows(self, numbers: Indices) -> Floats:
        """For numbers that ascend."""
        sizes = dict(sorted(self._survey.tally.n_rows.items()))
        spans = dict(zip(sizes, pairwise(accumulate(sizes.values(), initial=0)), strict=True))

        def own(part: Data, number: int) -> Floats:
            start, stop = spans[number]
            return part.rows(numbers[(start <= numbers) & (numbers < stop)] - start)

        return np.concatenate(list(self._parts.map_numbered(own).gather(np.asarray).values()))

    def collect(self, pieces: Parts[Data]) -> Data:
        tally, matrix = self._survey.tally, self.matrix
        per_row = matrix.n_dense + 2 * tally.n_entries / self.n_rows
        require_memory(
            16 * per_row * pieces.reduce(lambda piece: piece.n_rows),
            "The sample of rows that seeds the clusters",
            "Pass the first centres as init= or means_init=.",
        )
        blocks, weights = zip(*pieces.gather(_values).values(), strict=True)
        if matrix.is_sparse:
            from scipy.sparse import vstack

            from fastglm.design.sparse import canonical_matrix

            collected = canonical_matrix(vstack(blocks, format="csr"))
        else:
            collected = Matrix(sum(map(len, blocks)), np.concatenate(blocks))
        return Data(
            collected.shifted(matrix.shift), np.concatenate(weights), self.scale, self.expand
        )


def _values(data: Data) -> tuple[Any, Floats]:
    """The rows as the user has them, and their weights."""
    matrix, weights = data.matrix, data.each_weight()
    if not matrix.is_sparse:
        return read_rows(matrix.shifted(None), 0, data.n_rows)[:, 1:], weights
    return data.csr if matrix.rows is None else data.csr[matrix.rows], weights
