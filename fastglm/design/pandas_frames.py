"""pandas frames, read directly: their columns can hold anything, and narwhals doubles the cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np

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

# What pandas finds in a column of objects; anything else is text.
KIND_OF_CONTENT: dict[str, ColumnKind] = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "complex"), "number"),
    **dict.fromkeys(("date", "time", "datetime", "datetime64", "period"), "date"),
    **dict.fromkeys(("timedelta", "timedelta64"), "date"),
}


class PandasTable:
    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.names = frame.columns.tolist()
        check_distinct(self.names)
        self.keys: Sequence[ColumnKey] | None = self.names
        self.n_rows, self.n_columns = frame.shape
        self._columns: dict[int, Any] = {}

    def _values(self, column: int) -> Any:
        """A NumPy array, or one of pandas' extension arrays."""
        if column not in self._columns:
            series = self.frame[self.names[column]]
            self._columns[column] = series.values if series.dtype.kind != "M" else series.array
        return self._columns[column]

    def kind(self, column: int) -> ColumnKind:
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
        return coded_with_missing(codes, len(levels), lambda at: levels.take(at).tolist(), declared)

    def block(self, columns: Sequence[int]) -> Any:
        return [self.numbers(column) for column in columns]
