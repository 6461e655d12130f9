"""Whatever the user passes as X, seen as columns."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, Protocol

import numpy as np

from fastglm.backends.parts import is_dask
from fastglm.core.checks import as_array, as_numbers, is_sparse
from fastglm.core.errors import InputError, InputTypeError, listing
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

    @property
    def declared(self) -> bool:
        """Whether the column's type lists its levels, after a first place for missing values."""
        return self.ordered and self.values_at(np.arange(1)) == [None]


class Table(Protocol):
    n_rows: int

    @property
    def n_columns(self) -> int: ...

    @property
    def keys(self) -> Sequence[ColumnKey] | None: ...

    def doubtful_columns(self) -> Sequence[int]:
        """All the others hold numbers, which saves asking the `kind` of each."""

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


def coded_with_missing(
    codes: Array, n_levels: int, take: Callable[[Indices], list[Any]], ordered: bool
) -> Coded:
    """From a frame library's codes, in which -1 is a missing value."""

    def values_at(places: Indices) -> list[Any]:
        has_missing = len(places) > 0 and not places[0]
        return [None] * has_missing + take(places[has_missing:] - 1)

    return Coded(as_numbers(codes, "X"), -1, n_levels + 1, values_at, ordered)


class ArrayTable:
    __slots__ = ("array", "keys", "n_columns", "n_rows")

    def __init__(self, array: Array) -> None:
        if array.ndim != 2:
            refuse_shape(array.shape)
        self.array = array
        self.n_rows, self.n_columns = array.shape
        self.keys: Sequence[ColumnKey] | None = None

    def doubtful_columns(self) -> Sequence[int]:
        return ()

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


def refuse_shape(shape: tuple[int, ...]) -> NoReturn:
    raise InputError(
        f"X must have rows and columns, but has shape {shape}. Reshape your data with "
        "X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
    )


def refuse_nested(name: ColumnKey, dtype: object) -> NoReturn:
    raise InputTypeError(f"Column {name!r} of X holds {dtype}. Give each value a column.")


def refuse_dates(name: str) -> NoReturn:
    raise InputError(
        f"Column {name} of X holds dates or durations. Convert it to numbers, such "
        f"as days since a start, drop it, or pass categorical=[{name}]."
    )


def refuse_text(name: ColumnKey) -> NoReturn:
    raise InputTypeError(f"Column {name!r} of X must hold numbers, not text. Convert it first.")


def check_distinct(names: Sequence[ColumnKey]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"X has more than one column named {listing(repeated)}.")


def as_table(X: Any) -> Table:
    if type(X) is np.ndarray:
        return ArrayTable(X)
    if is_sparse(X):
        from fastglm.design.sparse import SparseTable

        return SparseTable(X)
    if "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame):
        from fastglm.design.pandas_frames import PandasTable

        return PandasTable(X)
    if is_dask(X):
        raise InputTypeError(
            "X is a Dask collection, but this method needs its rows in memory. Pass X.compute(), "
            "a sample of it, or one partition at a time."
        )
    if not isinstance(X, list | tuple | np.ndarray):
        from fastglm.design.frames import as_frame_table

        if (table := as_frame_table(X)) is not None:
            return table
    return ArrayTable(as_array(X, "X"))
