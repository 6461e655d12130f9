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
MOST_RECENT = 16

_recent: dict[tuple[int, int], tuple[Any, list[str]]] = {}


def _storage(frame: Any) -> tuple[list[Any], Indices, Indices]:
    """pandas' own arrays, and for each column which one holds it and in which row.

    A Series costs 10 us, more than a short column's arithmetic. These names are private, so a
    pandas that lacks them is read through Series alone.
    """
    try:
        manager = frame._mgr
        return [block.values for block in manager.blocks], manager.blknos, manager.blklocs
    except AttributeError:
        return [None], (zeros := np.zeros(frame.shape[1], np.intp)), zeros


def _is_plain(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in "iuf"


def _listed(values: Any) -> list[Any]:
    """Arrow's text is several times quicker to list by way of NumPy."""
    return (values.to_numpy(object) if values.dtype.type is str else values).tolist()


def _is_arrow_text(values: Any) -> bool:
    return values.dtype.type is str and getattr(values.dtype, "storage", None) == "pyarrow"


def _distinct_texts(values: Any) -> list[str]:
    """Names or levels. Batches repeat them, and Arrow compares text faster than it lists it."""
    texts = values.__arrow_array__()
    earlier = _recent.get(key := (len(texts), texts.get_total_buffer_size()))
    if earlier is None or not texts.equals(earlier[0]):
        check_distinct(listed := _listed(values))
        if len(_recent) >= MOST_RECENT:
            _recent.clear()
        earlier = _recent[key] = texts, listed
    return earlier[1]


def _names(columns: Any) -> list[Any]:
    if _is_arrow_text(columns):
        return _distinct_texts(columns.array)
    check_distinct(names := _listed(columns))
    return names


def _factorize(values: Any) -> tuple[Indices, Any]:
    from pandas import factorize

    if values.dtype != object and getattr(values.dtype, "storage", None) != "python":
        return factorize(values)
    # pandas reads freed memory for a lone surrogate if all values are text, so one is not.
    codes, levels = factorize(np.append(np.asarray(values), np.array([None])))
    return codes[:-1], levels


class PandasTable:
    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.names = _names(frame.columns)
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

    def doubtful_columns(self) -> Sequence[int]:
        if all(self._plain):
            return ()
        return np.logical_not(self._plain)[self._array_of].nonzero()[0].tolist()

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
            try:
                codes, levels = _factorize(values)
            except TypeError as error:
                raise InputTypeError(
                    f"Column {self.names[column]!r} of X cannot be a factor: {error}."
                ) from error

        def take(places: Indices) -> list[Any]:
            if len(levels) > FEW_LEVELS:
                return _listed(levels.take(places))
            listed = (
                _distinct_texts(levels) if declared and _is_arrow_text(levels) else _listed(levels)
            )
            return list(map(listed.__getitem__, places.tolist()))

        return coded_with_missing(codes, len(levels), take, declared)

    def block(self, columns: Sequence[int]) -> Any:
        if len(columns) and self._plain[number := self._array_of[columns[0]]]:
            # Neighbours in the frame are often just the rows of one array.
            whole, first = self._arrays[number], columns[0]
            span, run = slice(first, first + len(whole)), range(first, first + len(whole))
            if (
                (columns == run or list(columns) == list(run))
                and not np.count_nonzero(self._array_of[span] - number)
                and not np.count_nonzero(self._row_of[span] - np.arange(len(whole)))
            ):
                return as_numbers(whole.T, "X")
        return [self.numbers(column) for column in columns]
