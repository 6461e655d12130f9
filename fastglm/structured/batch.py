"""Whatever the user passes as X to a CRF, seen as sequences of one kind."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any, Literal, NoReturn

import numpy as np

from fastglm.backends.parts import is_dask
from fastglm.core.checks import as_array, is_sparse
from fastglm.core.errors import InputError, InputTypeError, listing
from fastglm.core.types import ColumnKey, Indices
from fastglm.design.tables import as_table

Kind = Literal["features", "tokens", "columns", "arrays", "objects"]
ROW_TYPES = (list, tuple, np.ndarray)
DESCRIPTIONS: dict[Kind, str] = {
    "features": "a dict or list of features for each token",
    "tokens": "a string for each token",
    "columns": "a row of strings for each token",
    "arrays": "a row of numbers for each token",
    "objects": "sequences for its feature functions",
}


@dataclass
class Batch:
    """Sequence i is items[i], or else rows offsets[i] to offsets[i + 1] of an array."""

    offsets: Indices
    items: list[Any] | None = None
    rows: Any = None
    keys: Sequence[ColumnKey] | None = None
    # Whether the user stacked the sequences, and so expects stacked answers.
    stacked: bool = False
    name: str = "X"
    # Each sequence's number in the user's X, if some were left out.
    numbers: Indices | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_tokens(self) -> int:
        return int(self.offsets[-1])

    def tokens_of(self, chosen: Indices) -> Indices:
        lengths = np.diff(self.offsets)[chosen]
        shifts = self.offsets[chosen] - offsets_of(lengths)[:-1]
        return np.repeat(shifts, lengths) + np.arange(lengths.sum())

    def take(self, chosen: Indices) -> "Batch":
        return replace(
            self,
            offsets=offsets_of(np.diff(self.offsets)[chosen]),
            items=None if self.items is None else [self.items[i] for i in chosen.tolist()],
            rows=None if self.rows is None else self.rows[self.tokens_of(chosen)],
            numbers=chosen if self.numbers is None else self.numbers[chosen],
        )

    def sequence(self, i: int) -> str:
        return f"sequence {i if self.numbers is None else self.numbers[i]}"

    def place(self, token: int) -> str:
        i = int(np.searchsorted(self.offsets, token, "right")) - 1
        return f"{self.sequence(i)}, position {token - self.offsets[i]}"

    def kind(self, has_templates: bool) -> Kind | None:
        """Judged by the first token, or None if there is none. The readers check all the others."""
        if self.items is None:
            return "arrays"
        token = next((token for tokens in self.items for token in tokens), None)
        if token is None:
            return "tokens" if self.n_tokens else None
        if isinstance(token, str):
            return "tokens"
        if isinstance(token, ROW_TYPES):
            return "columns" if has_templates else "features"
        return "features" if isinstance(token, (dict, Mapping, Set)) else "tokens"


def offsets_of(lengths: Any) -> Indices:
    offsets = np.zeros(len(lengths) + 1, np.intp)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.intp)
    return offsets


def refuse_unwrapped(name: str, i: int, item: object, single: str = "") -> NoReturn:
    raise InputTypeError(
        f"Sequence {i} of {name} is {item!r:.60}, not a list with an entry for each token. "
        f"{name} is a list of sequences, so wrap a single one in a list{single}."
    )


def as_list(items: Any, name: str) -> list[Any]:
    if type(items) is list:
        return items
    if is_dask(items):
        raise InputTypeError(f"{name} is a Dask collection, but is needed in memory. Compute it.")
    if isinstance(items, str | bytes | Mapping | Set) or not isinstance(items, Iterable):
        raise InputTypeError(f"{name} must be a list of sequences, not {items!r:.60}.")
    return items.to_pylist() if hasattr(items, "to_pylist") else list(items)


def as_lists(items: Any, name: str, single: str = "") -> list[Any]:
    """Every sequence as a list or a tuple."""
    items = as_list(items, name)
    if set(map(type, items)) <= {list, tuple}:
        return items
    for i, item in enumerate(items):
        if isinstance(item, str | bytes | Mapping | Set) or not np.iterable(item):
            refuse_unwrapped(name, i, item, single)
    return [item.tolist() if isinstance(item, np.ndarray) else list(item) for item in items]


def as_batch(
    X: Any, lengths: Any, any_objects: bool, keys: Sequence[ColumnKey] | None, name: str = "X"
) -> Batch:
    """`keys` are the columns wanted from frames. With `any_objects`, only lengths are read."""
    if lengths is not None:
        if any_objects:
            raise InputError("Feature functions take a list of sequences, without lengths=.")
        rows, keys = _as_rows(X, keys, name)
        return Batch(_given_offsets(lengths, rows.shape[0], name), None, rows, keys, True, name)
    if _is_table(X) and not (any_objects and isinstance(X, np.ndarray)):
        raise InputError(
            f"{name} is one table of shape {X.shape}. Pass lengths= to say how many of its rows "
            "each sequence has, or pass a list with a table for each."
        )
    items = as_list(X, name)
    if any_objects:
        for i, item in enumerate(items):
            if not hasattr(item, "__len__"):
                refuse_unwrapped(name, i, item)
    elif _holds_numbers(items):
        return _stack(items, keys, name)
    else:
        items = as_lists(items, name, ", or use predict_single; split text into tokens first")
    return Batch(offsets_of(list(map(len, items))), items, name=name)


def _is_table(X: Any) -> bool:
    if type(X) is list:
        return False
    if isinstance(X, np.ndarray):
        return X.ndim == 2 and X.dtype.kind in "fiubc"
    return is_sparse(X) or hasattr(X, "columns")


def _holds_numbers(items: list[Any]) -> bool:
    for item in items:
        if _is_table(item):
            return True
        if isinstance(item, ROW_TYPES) and np.iterable(item) and len(item):
            token = item[0]
            is_row = isinstance(token, ROW_TYPES) and np.iterable(token)
            return is_row and len(token) > 0 and isinstance(token[0], Number)
    return False


def _as_rows(
    X: Any, keys: Sequence[ColumnKey] | None, name: str
) -> tuple[Any, Sequence[ColumnKey] | None]:
    """An array or a CSR matrix, and the names of its columns."""
    table = as_table(X)
    if is_sparse(X):
        from fastglm.design.sparse import compressed_matrix

        rows = table.block(range(table.n_columns))
        compressed_matrix(rows)  # checks the indices before SciPy walks them
        return rows, None
    if table.keys is None:
        return table.block(range(table.n_columns)), None
    column_of = {key: column for column, key in enumerate(table.keys)}
    keys = keys or list(column_of)
    if absent := [key for key in keys if key not in column_of]:
        raise InputError(f"{name} lacks the columns {listing(absent)}.")
    if other := [key for key in keys if table.kind(column_of[key]) in ("category", "date")]:
        raise InputTypeError(f"The columns {listing(other)} of {name} must hold numbers.")
    return np.column_stack([table.numbers(column_of[key]) for key in keys]), keys


def _stack(items: list[Any], keys: Sequence[ColumnKey] | None, name: str) -> Batch:
    parts: list[Any] = []
    lengths = np.zeros(len(items), np.intp)
    for i, item in enumerate(items):
        if isinstance(item, ROW_TYPES) and np.iterable(item) and not len(item):
            continue
        try:
            rows, found = _as_rows(item, keys, name)
        except InputError as error:
            raise type(error)(f"Sequence {i} of {name}: {error}") from error
        if parts and rows.shape[1] != parts[0].shape[1]:
            raise InputError(
                f"Sequence {i} of {name} has {rows.shape[1]} columns, but those before it have "
                f"{parts[0].shape[1]}."
            )
        parts.append(rows)
        lengths[i], keys = rows.shape[0], keys or found
    if not parts:
        return Batch(offsets_of(lengths), items, name=name)
    if any(map(is_sparse, parts)):
        from scipy.sparse import csr_array, vstack

        return Batch(
            offsets_of(lengths), None, vstack(list(map(csr_array, parts))), None, name=name
        )
    return Batch(offsets_of(lengths), None, np.concatenate(parts), keys, name=name)


def _given_offsets(lengths: Any, n_rows: int, name: str) -> Indices:
    sizes = as_array(lengths, "lengths")
    if sizes.ndim != 1 or sizes.dtype.kind not in "iuf":
        raise InputError(f"lengths must be a vector of counts, not {lengths!r:.60}.")
    if (bad := ~((sizes >= 0) & (sizes <= n_rows) & (sizes == np.floor(sizes)))).any():
        i = int(bad.argmax())
        raise InputError(f"Sequence {i} has length {sizes[i]}, but {name} has {n_rows:,} rows.")
    offsets = offsets_of(sizes.astype(np.intp))
    if offsets[-1] != n_rows:
        raise InputError(f"The lengths add up to {offsets[-1]:,}, but {name} has {n_rows:,} rows.")
    return offsets
