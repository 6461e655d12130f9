"""Reading X for the models of this package, and what they all do with it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastglm.backends.parts import Parts, Whole, is_dask
from fastglm.core.checks import as_weights, check_not_empty, is_count, only, present_rows, require
from fastglm.core.errors import InputError, InputTypeError
from fastglm.core.estimator import Estimator, describe_input
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design._tile import read_rows
from fastglm.design.schema import Schema, refuse_overflow
from fastglm.design.tables import Table, as_table
from fastglm.generative._reader import Reader


class BrokenRows(ArithmeticError):
    """Some row has no finite score or distance."""


@dataclass
class Data:
    """Rows of positive weight. The kernels see (x - the matrix's shift) * scale.

    Code that reads the rows goes through `parts`, so that it also serves `PartitionedData`.
    """

    matrix: Matrix
    weights: Floats | None = None
    scale: Floats | None = None
    # Whether factors and sparse columns are read as dense ones.
    expand: bool = True
    # Each row's class or cluster.
    classes: Array | None = None
    # The user's sparse matrix, from which a partition copies the rows that it is asked for.
    csr: Any = None

    @staticmethod
    def joining(parts: Parts["Data"]) -> "Data":
        if isinstance(parts, Whole):
            return parts.value
        from fastglm.generative.partitioned import PartitionedData

        return PartitionedData(parts)

    @property
    def parts(self) -> Parts["Data"]:
        return Whole(self)

    def about(self, shift: Floats | None, **changes: Any) -> "Data":
        """These rows less a `Matrix`'s shift, perhaps with another `scale` or `expand`."""
        return replace(self, matrix=self.matrix.shifted(shift), **changes)

    def centred(self, **changes: Any) -> "Data":
        """About a central row, where float32 screens well however far the data are from 0."""
        return replace(self, matrix=self.matrix.centred(), **changes)

    def labelled(self, label: Callable[["Data", int], Array]) -> "Data":
        """`label` gives the classes of a part's rows, from the part and its number."""
        parts = self.parts.map_numbered(lambda part, at: replace(part, classes=label(part, at)))
        return Data.joining(parts)

    def collect(self, pieces: Parts["Data"]) -> "Data":
        """In this process: a few rows that were taken from the parts."""
        return Data.joining(pieces)

    @property
    def n_rows(self) -> int:
        return self.matrix.n_rows

    @property
    def n_columns(self) -> int:
        return self.matrix.n_columns - 1

    @property
    def is_sparse(self) -> bool:
        return self.matrix.is_sparse and not self.expand

    @property
    def origin(self) -> Floats:
        shift = self.matrix.shift
        return np.zeros(self.n_columns) if shift is None or self.matrix.is_sparse else shift[1:]

    @property
    def values_per_row(self) -> float:
        matrix = self.matrix
        return self.n_columns if self.expand else matrix.n_dense + matrix.entries_per_row

    @property
    def height(self) -> int:
        """Rows in a tile, so that both its layouts stay in cache."""
        wanted = 4096 // (self.n_columns if self.expand else self.matrix.n_dense)
        return 32 * max(1, min(wanted, 256, self.n_rows + 31) // 32)

    @property
    def total_weight(self) -> float:
        return self.n_rows if self.weights is None else float(self.weights.sum())

    @property
    def weight_of_a_row(self) -> float:
        """1, since weights count copies; less if they are so small that they must be shares."""
        return 1.0 if self.weights is None else min(1.0, self.typical_weight())

    def typical_weight(self) -> float:
        """The weighted mean of the weights."""
        weights = self.weights
        return (
            1.0 if weights is None else float(np.average(weights, weights=weights / weights.max()))
        )

    def each_weight(self) -> Floats:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    def reader(self, height: int | None = None) -> Reader:
        return Reader(self.matrix, self.expand, self.scale, height or self.height)

    def take(self, rows: Indices) -> "Data":
        """These rows, which ascend."""
        weights, classes = only(self.weights, rows), only(self.classes, rows)
        return replace(self, matrix=self.matrix.take(rows), weights=weights, classes=classes)

    def rows(self, numbers: Indices) -> Floats:
        rows = read_rows(self.matrix.shuffled(numbers), 0, len(numbers))[:, 1:]
        return rows if self.scale is None else rows * self.scale


def weighted(matrix: Matrix, weights: Floats | None) -> Data:
    rows = present_rows(weights)
    return Data(matrix if rows is None else matrix.take(rows), only(weights, rows))


def read_table(X: Any, sample_weight: Any) -> tuple[Table, Floats | None]:
    """An X with something in it, and its weights."""
    table = as_table(X)
    check_not_empty(table.n_rows, table.n_columns)
    return table, None if sample_weight is None else as_weights(sample_weight, table.n_rows)


class Input(NamedTuple):
    table: Table
    weights: Floats | None
    y: Any


def read_input(
    X: Any, sample_weight: Any, y: Any = None, reads_once: bool = True
) -> tuple[Table, Parts[Input]]:
    """A table with the columns of X, and its rows. Partitions are not kept for few passes."""
    if type(X) is not np.ndarray and is_dask(X):
        from fastglm.generative.partitioned import read_partitions

        return read_partitions(X, sample_weight, y, reads_once)
    table, weights = read_table(X, sample_weight)
    return table, Whole(Input(table, weights, y))


def numeric_schema(table: Table, model: str) -> Schema:
    """Every column is a number; booleans count as 0 and 1."""
    keys = None if table.keys is None else list(table.keys)
    schema = Schema(table.n_columns, keys, range(table.n_columns), [], {})
    for column in table.doubtful_columns():
        if (kind := table.kind(column)) != "number" and not (
            kind == "category" and _holds_booleans(table, column)
        ):
            found = "dates" if kind == "date" else "levels"
            raise InputTypeError(
                f"Column {schema.label(column)} of X holds {found}, but {model} takes only "
                "numbers. Convert it, one-hot encode it or drop it."
            )
    return schema


def _holds_booleans(table: Table, column: int) -> bool:
    coded = table.coded(column)
    levels = coded.values_at(np.arange(min(coded.n_places, 4)))
    return all(level is None or isinstance(level, bool | np.bool_) for level in levels)


@contextmanager
def naming_broken_rows(schema: Schema, data: Data) -> Iterator[None]:
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    except BrokenRows:
        data.parts.check(lambda part: schema.check_finite(part.matrix))
        refuse_overflow()


def as_data(schema: Schema, rows: Input, moved: dict[int, int] | None = None) -> Data:
    data = weighted(schema.matrix(rows.table, moved, False, rows.weights, True), rows.weights)
    data.csr = getattr(rows.table, "csr", None)
    return data


def require_rows(data: Data, count: int, name: str) -> None:
    if data.n_rows < count:
        raise InputError(f"X has n_samples={data.n_rows} with weight, fewer than {name}={count}.")


def check_sample_size(n_samples: int, d: int) -> None:
    require(is_count(n_samples, least=0), "n_samples", "a count", n_samples)
    require_memory(32 * n_samples * (d + 4), f"A sample of {n_samples:,} rows", "Draw fewer.")


class Model(Estimator):
    _takes_dask: ClassVar[bool] = False

    def _result(self, name: str) -> Any:
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        return self.__dict__[name]

    def _keep(self, schema: Schema, results: dict[str, Any]) -> None:
        describe_input(results, schema.n_inputs, schema.keys)
        self._replace_results(results | {"_schema_": schema})

    def _read_input(self, X: Any, weights: Any, reads_once: bool) -> tuple[Table, Parts[Input]]:
        if not self._takes_dask and is_dask(X):
            as_table(X)  # which refuses it
        return read_input(X, weights, None, reads_once)

    def _read_numbers(self, X: Any, sample_weight: Any) -> tuple[Schema, Data]:
        columns, inputs = self._read_input(X, sample_weight, reads_once=False)
        schema = numeric_schema(columns, type(self).__name__)
        return schema, Data.joining(inputs.map(partial(as_data, schema)))

    def _matrix(self, table: Table, weights: Floats | None = None) -> Matrix:
        schema = self._result("_schema_")
        return schema.matrix(table, schema.locate(table, type(self).__name__), False, weights, True)

    def _new_data(self, X: Any) -> Data:
        self._result("_schema_")
        return Data(self._matrix(as_table(X)))

    def _data_to_score(self, X: Any, sample_weight: Any) -> Data:
        schema, name = self._result("_schema_"), type(self).__name__

        def read(rows: Input) -> Data:
            return as_data(schema, rows, schema.locate(rows.table, name))

        return Data.joining(self._read_input(X, sample_weight, reads_once=True)[1].map(read))
