"""The rows of a problem as Dask partitions. Each is a `Data`, and only their sums come back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add, or_
from typing import Any, ClassVar, NamedTuple, NoReturn, cast

import numpy as np

from fastglm.backends.partitions import Partitions
from fastglm.backends.parts import Parts, each
from fastglm.core.errors import InputError
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.families._likelihoods import Likelihood
from fastglm.linear._passes import Sums
from fastglm.linear.data import Data, pass_cost

# Nanoseconds to read and check a value that is not kept in memory, and to send a sum.
READ_COST, SEND_COST = 8.0, 10.0
# A sample saves time only if a whole pass takes this many times its scheduling.
WORTH_SAMPLING = 1.5
# Rows may be sorted, so a sample of whole partitions takes them from several places.
LEAST_PARTITIONS = 4


@dataclass(frozen=True)
class Shape:
    """What a `Matrix` says of itself, without its rows."""

    n_rows: int
    n_columns: int
    n_dense: int
    is_sparse: bool
    entries_per_row: float
    shift: Floats | None


class Elsewhere:
    """Stands for y, the weights or the offset, so that code which reads them here fails."""


class Tally(NamedTuple):
    n_rows: int
    weight: float
    n_entries: float
    y_total: float
    has_weights: bool
    has_offset: bool
    # The numbers of all and of dense columns, and whether the others are sparse.
    columns: tuple[int, int, bool]
    # A partition's rows, and its shift as a list, so that the greatest is the largest partition's.
    centre: tuple[int, list[float]]

    @classmethod
    def of(cls, data: Data) -> "Tally":
        matrix, n_rows = data.matrix, data.matrix.n_rows
        return cls(
            n_rows,
            Data.of(matrix, weights=data.weights).total_weight,
            n_rows * matrix.entries_per_row,
            data.y_total() if data.y is not None and data.y.ndim == 1 else 0.0,
            data.weights is not None,
            data.offset is not None,
            (matrix.n_columns, matrix.n_dense, matrix.is_sparse),
            (n_rows, [] if matrix.shift is None else matrix.shift.tolist()),
        )


def _same_columns(one: tuple[int, int, bool], other: tuple[int, int, bool]) -> Any:
    if one != other:
        raise InputError("The partitions of X must be all sparse or all dense.")
    return one


def _if_any_rows(data: Data) -> Data | None:
    return data if data.matrix.n_rows else None


def _placed(total_weight: float, shift: Floats | None, data: Data) -> Data:
    return Data(data.matrix.shifted(shift), data.y, data.weights, data.offset, total_weight)


def _add_up(likelihood: Likelihood, coef: Floats, mode: int, data: Data) -> tuple[Any, ...]:
    sums = data.sums(likelihood, coef, mode)
    return sums.loss, sums.least_curvature, sums.gradient, sums.curvature if mode else 0.0


class PartitionedData(Data):
    """`matrix` is only a `Shape`."""

    is_partitioned: ClassVar[bool] = True

    def __init__(self, partitions: Partitions[Data], tally: Tally, is_derived: bool) -> None:
        n_rows, shift = tally.n_rows, np.array(tally.centre[1]) if tally.centre[1] else None
        shape = Shape(n_rows, *tally.columns, tally.n_entries / max(n_rows, 1), shift)
        y, weights, offset = (
            cast(Floats, Elsewhere()) if exists else None
            for exists in (True, tally.has_weights, tally.has_offset)
        )
        super().__init__(cast(Matrix, shape), y, weights, offset, tally.weight)
        self._partitions = partitions.map(partial(_placed, tally.weight, shift))
        self._tally, self._y_total = tally, None if is_derived else tally.y_total
        self._samples: dict[int, Data | None] = {}
        self._outcome_totals: Floats | None = None

    @classmethod
    def tallied(cls, parts: Parts[Data]) -> "PartitionedData":
        """One pass. The parts agree on the shift of the largest."""
        partitions = cast(Partitions[Data], parts).map(_if_any_rows).shelved()
        merge = each(add, add, add, add, or_, or_, _same_columns, max)
        tally = partitions.reduce_or_none(Tally.of, merge)
        return cls(partitions, tally or Tally.of(Data.of(Matrix(0))), is_derived=False)

    @property
    def parts(self) -> Parts[Data]:
        return self._partitions

    def derive(self, function: Callable[[Data], Data]) -> Data:
        return PartitionedData(self._partitions.map(function), self._tally, is_derived=True)

    def extra_cost(self, n_sums: float) -> float:
        partitions, matrix = self._partitions, self.matrix
        n_values = 0 if partitions.is_kept else matrix.n_dense + 2 * matrix.entries_per_row
        sending = SEND_COST * n_sums * len(partitions.groups)
        return partitions.waiting_cost + READ_COST * matrix.n_rows * n_values + sending

    def y_total(self) -> float:
        if self._y_total is None:
            self._y_total = self.parts.reduce(Data.y_total)
        return self._y_total

    def outcome_totals(self, k: int) -> Floats:
        if self._outcome_totals is None:
            self._outcome_totals = self.parts.reduce(lambda part: part.outcome_totals(k))
        return self._outcome_totals

    def take(self, rows: Indices) -> NoReturn:
        raise TypeError("Partitions have no common row numbers. Use rebuild.")

    def sample(self, least_rows: int, share: float = 1 / 32) -> Data:
        """Half the usual share, since it also takes the steps that a sample of it would."""
        return super().sample(least_rows, share)

    def runs(self, size: int) -> Data:
        if size not in self._samples:
            self._samples[size] = self._sample(size)
        sample = self._samples[size]
        return sample if sample is not None and sample.matrix.n_rows > size // 2 else self

    def _sample(self, size: int) -> Data | None:
        n_rows, partitions = self.matrix.n_rows, self._partitions
        if not partitions.is_kept:
            # Any row of a partition costs as much to read as all of them.
            count = max(math.ceil(len(partitions.groups) * size / n_rows), LEAST_PARTITIONS)
            is_few = 4 * count <= len(partitions.groups)
            return Data.joining(partitions.spread_out(count)) if is_few else None
        if n_rows * pass_cost(self.matrix, 1) < WORTH_SAMPLING * partitions.waiting_cost:
            return None
        return self.rebuild(lambda part: part.runs(part.matrix.n_rows * size // n_rows))

    def sums(self, likelihood: Likelihood, coef: Floats, mode: int) -> Sums:
        total = Sums(Matrix(0, n_indexed=self.matrix.n_columns - 1), likelihood, mode)
        with np.errstate(all="ignore"):  # a trial step may bring infinities
            total.loss, total.least_curvature, total.gradient[:], curvature = self.parts.reduce(
                partial(_add_up, likelihood, coef, mode), each(add, min, add, add)
            )
        if mode:
            total.curvature[:] = curvature
        return total
