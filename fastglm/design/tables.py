"""Whatever the user passes as X, seen as columns."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any, Literal, Protocol

import numpy as np

from fastglm.core.checks import as_array, as_numbers, is_missing, is_sparse
from fastglm.core.errors import InputError, InputTypeError
from fastglm.core.types import Array, ColumnKey, Indices

ColumnKind = Literal["number", "text", "category", "date"]
FACTORS_IN_ARRAYS = "To use text as a factor, pass a data frame or list it in categorical=."


@dataclass
class Coded:
    """A column as whole numbers: row i holds the value at place codes[i] - lowest."""

    codes: Array
    lowest: int
    n_places: int
    values_at: Callable[[Indices], list[Any]]
    # Whether the places follow the order of the levels, so that no sorting is due.
    ordered: bool


class Table(Protocol):
    n_rows: int
    n_columns: int
    keys: Sequence[ColumnKey] | None

    def kind(self, column: int) -> ColumnKind: ...

    def numbers(self, column: int) -> Array: ...

    def coded(self, column: int) -> Coded: ...

    def block(self, columns: Sequence[int]) -> Any:
        """These numeric columns together: an array, a list of vectors or a CSR matrix."""


def code_values(values: Array) -> Coded:
    """Code any vector. Whole numbers in a narrow range are their own codes."""
    if values.dtype.kind == "O":
        places: dict[Any, int] = {}
        try:
            codes = np.array([places.setdefault(v, len(places)) for v in values.tolist()], np.intp)
        except TypeError as error:
            raise InputTypeError(f"A factor's levels must be hashable ({error}).") from error
        levels = list(places)
        return Coded(codes, 0, len(levels), lambda at: [levels[i] for i in at], ordered=False)
    if values.dtype.kind == "b":
        return Coded(values.astype(np.int8), 0, 2, lambda at: (at > 0).tolist(), ordered=True)
    if values.dtype.kind in "iu" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low <= len(values) + 256 and high < 2**62:
            codes = as_numbers(values, "X") if values.dtype.kind == "i" else values.astype(np.int64)
            return Coded(codes, low, high - low + 1, lambda at: (at + low).tolist(), ordered=True)
    distinct, codes = np.unique(values, return_inverse=True)
    if distinct.dtype.kind in "mM":  # finer units would turn into integers
        distinct = distinct.astype(f"{distinct.dtype.kind}8[us]")
    return Coded(codes, 0, len(distinct), lambda at: distinct[at].tolist(), ordered=True)


def holds_numbers(objects: Array) -> bool:
    """Whether a vector of Python objects is numeric, and not text or booleans."""
    return all(
        (isinstance(value, Number) and not isinstance(value, bool)) or is_missing(value)
        for value in objects
    )


class ArrayTable:
    __slots__ = ("array", "keys", "n_columns", "n_rows")

    def __init__(self, array: Array) -> None:
        if array.ndim != 2:
            refuse_shape(array.shape)
        self.array = array
        self.n_rows, self.n_columns = array.shape
        self.keys: Sequence[ColumnKey] | None = None

    def kind(self, column: int) -> ColumnKind:
        return "number"

    def numbers(self, column: int) -> Array:
        return as_numbers(self.array[:, column], f"Column {column} of X", FACTORS_IN_ARRAYS)

    def coded(self, column: int) -> Coded:
        return code_values(self.array[:, column])

    def block(self, columns: Sequence[int]) -> Any:
        if len(columns) == self.n_columns:
            return as_numbers(self.array, "X", FACTORS_IN_ARRAYS)
        return [self.numbers(column) for column in columns]


def refuse_shape(shape: tuple[int, ...]) -> None:
    raise InputError(
        f"X must have rows and columns, but has shape {shape}. Reshape your data with "
        "X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
    )


def as_table(X: Any) -> Table:
    if type(X) is np.ndarray:
        return ArrayTable(X)
    if is_sparse(X):
        from fastglm.design.sparse import SparseTable

        return SparseTable(X)
    if type(X).__module__.partition(".")[0] != "builtins" and (
        "pandas" in sys.modules or "polars" in sys.modules or "pyarrow" in sys.modules
    ):
        from fastglm.design.frames import as_frame_table

        if (table := as_frame_table(X)) is not None:
            return table
    return ArrayTable(as_array(X, "X"))
