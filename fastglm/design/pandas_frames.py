"""pandas frames, read directly: their columns can hold anything, and narwhals doubles the cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastglm.core.checks import as_numbers
from fastglm.core.errors import InputTypeError
from fastglm.core.types import Array, ColumnKey, Indices
from fastglm.design.tables import (
    Coded,
    ColumnKind,
    check_distinct,
    code_values,
    coded_with_missing,
    refuse_nested,
    refuse_text,
)

# What pandas finds in a column of objects; anything else is text.
KIND_OF_CONTENT: dict[str, ColumnKind] = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "complex"), "number"),
    **dict.fromkeys(("date", "time", "datetime", "datetime64", "period"), "date"),
    **dict.fromkeys(("timedelta", "timedelta64"), "date"),
}
# Up to this many of a factor's levels are listed at once, which is quicker than picking some.
FEW_LEVELS = 64


def _storage(frame: Any) -> tuple[list[Any], list[int], list[int]]:
    """pandas' own arrays, and for each column which one holds it and in which row.

    A Series costs 10 us, more than a short column's arithmetic. These names are private, so a
    pandas that lacks them is read through Series alone.
    """
    try:
        manager = frame._mgr
        arrays = [block.values for block in manager.blocks]
        return arrays, manager.blknos.tolist(), manager.blklocs.tolist()
    except AttributeError:
        return [None], [0] * frame.shape[1], []


def _is_plain(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in "iuf"


def _listed(values: Any) -> list[Any]:
    """Arrow's text is several times quicker to list by way of NumPy."""
    return (values.to_numpy(object) if values.dtype.type is str else values).tolist()


class PandasTable:
    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.names = _listed(frame.columns)
        check_distinct(self.names)
        self.keys: Sequence[ColumnKey] | None = self.names
        self.n_rows, self.n_columns = len(frame), len(self.names)
        self._arrays, self._array_of, self._row_of = _storage(frame)
        self._plain = list(map(_is_plain, self._arrays))
        self._columns: dict[int, Any] = {}

    def _values(self, column: int) -> Any:
        """A NumPy array, or one of pandas' extension arrays."""
        stored = self._arrays[number := self._array_of[column]]
        if self._plain[number]:
            return stored[self._row_of[column]]
        if hasattr(stored, "categories"):
            return stored
        if column not in self._columns:
            series = self.frame[self.names[column]]
            self._columns[column] = series.values if series.dtype.kind != "M" else series.array
        return self._columns[column]

    def kind(self, column: int) -> ColumnKind:
        if self._plain[self._array_of[column]]:
            return "number"
        values = self._values(column)
        dtype = values.dtype
        if dtype.kind in "iufc":
            return "number"
        if dtype.kind in "mM":
            return "date"
        if dtype.kind == "b" or hasattr(values, "categories"):
            return "category"
        if hasattr(dtype, "pyarrow_dtype") and dtype.pyarrow_dtype.num_fields:
            refuse_nested(self.names[column], dtype)
        if dtype.type is str:
            return "text"
        from pandas.api.types import infer_dtype

        return KIND_OF_CONTENT.get(infer_dtype(np.asarray(values)), "text")

    def numbers(self, column: int) -> Array:
        values = self._values(column)
        if values.dtype.kind in "OU" and self.kind(column) == "text":
            from pandas.api.types import infer_dtype

            if infer_dtype(np.asarray(values)) == "string":
                refuse_text(self.names[column])
        if values.dtype.kind == "M":
            values = np.empty(0, "datetime64[s]")  # with a time zone, they would be objects
        return as_numbers(np.asarray(values), f"Column {self.names[column]!r} of X")

    def coded(self, column: int) -> Coded:
        values = self._values(column)
        if type(values) is np.ndarray and values.dtype.kind in "iub":
            return code_values(values)
        declared = hasattr(values, "categories")
        if declared:
            codes, levels = values.codes, values.categories.array
        else:
            from pandas import factorize

            try:
                codes, levels = factorize(values)
            except TypeError as error:
                raise InputTypeError(
                    f"Column {self.names[column]!r} of X cannot be a factor: {error}."
                ) from error

        def take(places: Indices) -> list[Any]:
            if len(levels) > FEW_LEVELS:
                return _listed(levels.take(places))
            return list(map(_listed(levels).__getitem__, places.tolist()))

        return coded_with_missing(codes, len(levels), take, declared)

    def block(self, columns: Sequence[int]) -> Any:
        if len(columns) and self._plain[number := self._array_of[columns[0]]]:
            # Neighbours in the frame are often just the rows of one array.
            whole, first = self._arrays[number], columns[0]
            span = slice(first, first + len(whole))
            if (
                list(columns) == list(range(span.start, span.stop))
                and self._array_of[span] == [number] * len(whole)
                and self._row_of[span] == list(range(len(whole)))
            ):
                return as_numbers(whole.T, "X")
        return [self.numbers(column) for column in columns]
