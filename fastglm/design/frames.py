"""Polars and Arrow frames, and any other that narwhals reads."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw

from fastglm.core.checks import as_numbers
from fastglm.core.errors import InputTypeError
from fastglm.core.types import Array, ColumnKey
from fastglm.design.tables import (
    Coded,
    ColumnKind,
    check_distinct,
    code_values,
    coded_with_missing,
    refuse_nested,
    refuse_text,
)


def as_frame_table(X: Any) -> "FrameTable | None":
    check_distinct(getattr(X, "column_names", ()))
    if type(X).__name__ == "RecordBatch":
        import pyarrow

        X = pyarrow.Table.from_batches([X])
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise InputTypeError("X is a lazy frame. Collect it first.")
    return FrameTable(frame) if isinstance(frame, nw.DataFrame) else None


class FrameTable:
    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self.frame = frame
        self.names = frame.columns
        self.keys: Sequence[ColumnKey] | None = self.names
        self.n_rows, self.n_columns = frame.shape

    def _series(self, column: int) -> nw.Series[Any]:
        return self.frame.get_column(self.names[column])

    def doubtful_columns(self) -> Sequence[int]:
        return range(self.n_columns)

    def kind(self, column: int) -> ColumnKind:
        dtype = self._series(column).dtype
        if dtype.is_numeric():
            return "number"
        if dtype.is_temporal():
            return "date"
        if dtype.is_nested():
            refuse_nested(self.names[column], dtype)
        return "category" if dtype in (nw.Boolean, nw.Categorical, nw.Enum) else "text"

    def numbers(self, column: int) -> Array:
        series = self._series(column)
        dtype = series.dtype
        if dtype in (nw.String, nw.Enum):
            refuse_text(self.names[column])
        if dtype in (nw.Decimal, nw.Int128, nw.UInt128):
            series = series.cast(nw.Float64)
        return as_numbers(series.to_numpy(), f"Column {self.names[column]!r} of X")

    def coded(self, column: int) -> Coded:
        # narwhals has no way to a column's codes, so each library's own is used.
        series = self._series(column)
        dtype, library = series.dtype, series.implementation
        if library.is_pyarrow() and not dtype.is_integer():
            return _code_arrow(series.to_native())
        if library.is_polars() and dtype in (nw.String, nw.Categorical, nw.Enum):
            return _code_polars_text(series.to_native())
        return code_values(series.to_numpy())

    def block(self, columns: Sequence[int]) -> Any:
        return [self.numbers(column) for column in columns]


def _code_arrow(chunks: Any) -> Coded:
    array = chunks.dictionary_encode().unify_dictionaries().combine_chunks()
    codes = array.indices.cast("int32").fill_null(-1).to_numpy()
    levels, ordered = array.dictionary.to_pylist(), array.type.ordered
    return coded_with_missing(codes, len(levels), lambda at: [levels[i] for i in at], ordered)


def _code_polars_text(series: Any) -> Coded:
    import polars

    if series.dtype != polars.Enum:
        # A Categorical's codes are shared with other columns and follow no order.
        levels = series.unique().drop_nulls().cast(polars.String).sort()
        series = series.cast(polars.Enum(levels))
    levels = series.dtype.categories
    codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
    return coded_with_missing(codes, len(levels), lambda at: levels.gather(at).to_list(), True)
