"""pandas, Polars and Arrow frames."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import narwhals as nw

from fastglm.core.checks import as_numbers
from fastglm.core.errors import InputError, InputTypeError, listing
from fastglm.core.types import Array, ColumnKey, Indices
from fastglm.design.tables import Coded, ColumnKind, code_values, holds_numbers


def as_frame_table(X: Any) -> "FrameTable | None":
    if type(X).__name__ == "RecordBatch":
        import pyarrow

        X = pyarrow.Table.from_batches([X])
    try:
        frame = nw.from_native(X, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        names = X.column_names if hasattr(X, "column_names") else X.columns
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"X has more than one column named {listing(repeated)}.") from error
    if isinstance(frame, nw.LazyFrame):
        raise InputTypeError("X is a lazy frame. Collect it first.")
    return FrameTable(frame) if isinstance(frame, nw.DataFrame) else None


class FrameTable:
    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self.frame = frame
        self.names = frame.columns
        self.keys: Sequence[ColumnKey] | None = self.names
        self.n_rows, self.n_columns = frame.shape
        self._series: dict[int, nw.Series[Any]] = {}

    def series(self, column: int) -> nw.Series[Any]:
        if column not in self._series:
            self._series[column] = self.frame.get_column(self.names[column])
        return self._series[column]

    def kind(self, column: int) -> ColumnKind:
        series = self.series(column)
        dtype = series.dtype
        if dtype.is_numeric():
            return "number"
        if dtype.is_temporal():
            return "date"
        if dtype in (nw.Boolean, nw.Categorical, nw.Enum):
            return "category"
        if dtype.is_nested():
            raise InputTypeError(
                f"Column {self.names[column]!r} of X holds {dtype}. Give each value a column."
            )
        if dtype == nw.String and not series.implementation.is_pandas_like():
            return "text"
        # pandas can hold anything in a column of objects, and has types that narwhals lacks.
        native = series.to_native()
        if getattr(native.dtype, "storage", None) and dtype == nw.String:
            return "text"
        values = series.to_numpy()
        if values.dtype.kind != "O":
            return "category" if values.dtype.kind == "b" else "number"
        if holds_numbers(values):
            return "number"
        present = series.drop_nulls().head(1).to_list()
        return "date" if present and hasattr(present[0], "strftime") else "text"

    def numbers(self, column: int) -> Array:
        series = self.series(column)
        if series.dtype in (nw.Decimal, nw.Int128, nw.UInt128):
            series = series.cast(nw.Float64)
        name = f"Column {self.names[column]!r} of X"
        if series.dtype == nw.String and self.kind(column) == "text":
            raise InputTypeError(f"{name} must hold numbers, not text. Convert it first.")
        return as_numbers(series.to_numpy(), name)

    def coded(self, column: int) -> Coded:
        series = self.series(column)
        dtype = series.dtype
        if (dtype.is_integer() or dtype == nw.Boolean) and not series.null_count():
            return code_values(series.to_numpy())
        if series.implementation.is_pandas_like():
            return _code_pandas(series.to_native())
        if series.implementation.is_pyarrow():
            return _code_arrow(series.to_native())
        if dtype in (nw.String, nw.Categorical, nw.Enum):
            return _code_polars_text(series.to_native())
        return code_values(series.to_numpy())

    def block(self, columns: Sequence[int]) -> Any:
        return [self.numbers(column) for column in columns]


# narwhals has no way to a column's codes, so each library's own is used. Missing is code -1.


def _with_missing(codes: Array, n_levels: int, take: Any, ordered: bool) -> Coded:
    def values_at(places: Indices) -> list[Any]:
        return [None] * int(0 in places[:1]) + take(places[places > 0] - 1)

    return Coded(codes, -1, n_levels + 1, values_at, ordered)


def _code_pandas(series: Any) -> Coded:
    declared = series.dtype == "category"
    try:
        codes, levels = (
            (series.array.codes, series.array.categories) if declared else series.factorize()
        )
    except TypeError as error:
        raise InputTypeError(f"Column {series.name!r} of X cannot be a factor: {error}.") from error
    return _with_missing(codes, len(levels), lambda at: levels.take(at).tolist(), declared)


def _code_arrow(chunks: Any) -> Coded:
    array = chunks.dictionary_encode().unify_dictionaries().combine_chunks()
    codes = array.indices.cast("int32").fill_null(-1).to_numpy()
    levels = array.dictionary.to_pylist()
    return _with_missing(codes, len(levels), lambda at: [levels[i] for i in at], array.type.ordered)


def _code_polars_text(series: Any) -> Coded:
    import polars

    if series.dtype != polars.Enum:
        # A Categorical's codes are shared with other columns and follow no order.
        levels = series.unique().drop_nulls().cast(polars.String).sort()
        series = series.cast(polars.Enum(levels))
    levels = series.dtype.categories
    codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
    return _with_missing(codes, len(levels), lambda at: levels.gather(at).to_list(), ordered=True)
