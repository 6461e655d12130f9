"""From a batch of any kind to the arrays that the kernels read."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fastglm.core.checks import as_numbers, is_sparse
from fastglm.core.errors import InputError, ParameterError
from fastglm.core.types import Array, ColumnKey, Floats, Indices
from fastglm.structured._attributes import BadToken, read_features
from fastglm.structured._vocabulary import Vocabulary
from fastglm.structured.batch import DESCRIPTIONS, Batch, Kind, as_batch
from fastglm.structured.functions import Function, FunctionFeatures, Outputs
from fastglm.structured.templates import DEFAULT_TEMPLATES, compile_templates

# Token t has the attributes numbers[starts[t]:starts[t + 1]], with these values, or else 1.
Attributes = tuple[Indices, Array, Floats | None]


class Sequences(NamedTuple):
    offsets: Indices
    attributes: Attributes | None = None
    dense: Array | None = None
    # Of users' functions: each token's start; then the cell y' * labels + y, feature and value.
    outputs: tuple[Indices, Array, Array, Floats] | None = None


def split_features(features: Any) -> tuple[tuple[str, ...], tuple[Function, ...]]:
    """The templates and the functions in `features=`."""
    if features is None:
        return (), ()
    items = [features] if isinstance(features, str) or callable(features) else features
    if not (
        isinstance(items, list | tuple)
        and items
        and all(isinstance(item, str) or callable(item) for item in items)
    ):
        raise ParameterError(
            f"features must be None or a list of templates and functions, not {features!r}."
        )
    templates: dict[str, None] = {}
    for item in items:
        if isinstance(item, str):
            templates |= dict.fromkeys(DEFAULT_TEMPLATES if item == "default" else [item])
    compile_templates(tuple(templates))
    return tuple(templates), tuple(filter(callable, items))


@dataclass
class Reader:
    """What a model knows of its input. Training fills the vocabulary and the functions' names."""

    kind: Kind
    labels: list[Any]
    templates: tuple[str, ...] = ()
    functions: FunctionFeatures | None = None
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    n_columns: int = 0
    keys: list[ColumnKey] | None = None

    @classmethod
    def of(
        cls,
        batch: Batch,
        labels: list[Any],
        templates: tuple[str, ...],
        functions: tuple[Function, ...],
    ) -> "Reader":
        own = FunctionFeatures(functions) if functions else None
        kind = "objects" if functions and not templates else batch.kind(bool(templates)) or "tokens"
        if templates and kind not in ("tokens", "columns"):
            raise InputError(
                f"The templates in features= read strings, but X has {DESCRIPTIONS[kind]}. "
                "Pass the tokens, or leave features=None."
            )
        if kind == "arrays":
            if not batch.rows.shape[1]:
                raise InputError("X has no columns.")
            keys = None if batch.keys is None else list(batch.keys)
            return cls(kind, labels, n_columns=batch.rows.shape[1], keys=keys)
        return cls(kind, labels, templates or (DEFAULT_TEMPLATES if kind == "tokens" else ()), own)

    def agreed(self, other: "Reader") -> "Reader":
        """With the labels of both partitions."""
        if (self.kind, self.n_columns, self.keys) != (other.kind, other.n_columns, other.keys):
            raise InputError("The partitions of X hold different kinds of tokens, or columns.")
        try:
            return replace(self, labels=sorted({*self.labels, *other.labels}))
        except TypeError:
            raise InputError("The labels in y must be all text or all numbers.") from None

    @property
    def n_attributes(self) -> int:
        return self.n_columns or len(self.vocabulary)

    def attribute_names(self) -> list[Any]:
        if self.kind == "arrays":
            return self.keys or [f"x{column}" for column in range(self.n_columns)]
        return self.vocabulary.names()

    def function_names(self) -> list[Any]:
        return list(self.functions.number_of) if self.functions else []

    def batch(self, X: Any, lengths: Any, name: str = "X") -> Batch:
        """New data, which must be of the kind that was fitted."""
        batch = as_batch(X, lengths, self.kind == "objects", self.keys, name)
        kind = self.kind if self.kind == "objects" else batch.kind(self.kind == "columns")
        if kind and kind != self.kind and batch.n_tokens:
            raise InputError(
                f"This model was fitted on {DESCRIPTIONS[self.kind]}, but {batch.place(0)} of "
                f"{name} has {DESCRIPTIONS[kind]}. If it is one sequence, wrap it in a list."
            )
        if self.kind == kind == "arrays" and batch.rows.shape[1] != self.n_columns:
            raise InputError(
                f"{name} has {batch.rows.shape[1]} columns, but this model was fitted on "
                f"{self.n_columns}."
            )
        return batch

    def read(
        self, batch: Batch, start: int, stop: int, learn: bool = False, dense: bool = True
    ) -> Sequences:
        """Sequences `start` to `stop`. Without `dense`, an array's values become attributes."""
        first = int(batch.offsets[start])
        offsets = batch.offsets[start : stop + 1] - first
        if not offsets[-1]:
            return Sequences(offsets)
        if batch.items is None:
            return _read_rows(batch, first, offsets, dense)
        items, attributes = batch.items[start:stop], None
        try:
            if self.kind == "features":
                attributes = read_features(items, self.vocabulary, learn)
            elif self.templates:
                templates = compile_templates(self.templates)
                attributes = templates.read(items, self.vocabulary, learn, self.kind == "columns")
        except BadToken as error:
            i, position, cause = error.args
            what = f"is not valid text ({cause})" if isinstance(cause, UnicodeError) else cause
            what = "has too large a number" if isinstance(cause, OverflowError) else what
            place = f"{batch.sequence(start + i)}, position {position}"
            raise InputError(f"In {batch.name}, the token in {place} {what}.") from None
        if self.functions is None:
            return Sequences(offsets, attributes)
        return Sequences(offsets, attributes, None, self._call(batch, items, first, offsets, learn))

    def _call(
        self, batch: Batch, items: list[Any], first: int, offsets: Indices, learn: bool
    ) -> tuple[Indices, Array, Array, Floats]:
        """f(y', y, x, i) for every pair of labels at every position; y' is None at the first."""
        assert self.functions is not None
        openings = [(None, label) for label in self.labels]
        pairs = list(product(self.labels, repeat=2))
        outputs = Outputs(self.functions, learn, int(offsets[-1]) * len(pairs))
        first_rows = [0]

        def where() -> str:
            return f"{batch.place(first + len(first_rows) - 1)} of {batch.name}"

        for x, length in zip(items, np.diff(offsets).tolist(), strict=True):
            for i in range(length):
                outputs.add_rows([(*pair, x, i) for pair in (pairs if i else openings)], where)
                first_rows.append(len(outputs.starts) - 1)
        starts, features, values = outputs.arrays()
        cells = np.arange(len(starts) - 1) - np.repeat(first_rows[:-1], np.diff(first_rows))
        return (
            starts[first_rows],
            np.repeat(cells.astype(np.int32), np.diff(starts)),
            features,
            values,
        )


def _read_rows(batch: Batch, first: int, offsets: Indices, dense: bool) -> Sequences:
    rows, last = batch.rows, first + int(offsets[-1])
    if is_sparse(rows):
        entries = slice(rows.indptr[first], rows.indptr[last])
        starts = rows.indptr[first : last + 1].astype(np.intp) - entries.start
        values, columns = as_numbers(rows.data[entries], batch.name), rows.indices[entries]
    else:
        values = np.ascontiguousarray(rows[first:last], "f" if rows.dtype.char == "f" else "d")
        starts, columns = np.arange(last - first + 1) * rows.shape[1], None
    # A sum is quicker than a mask, but can overflow where no value is at fault.
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(values.sum()) and not (finite := np.isfinite(values)).all():
            entry = int(finite.argmin())
            token = first + int(np.searchsorted(starts, entry, "right")) - 1
            column = entry % rows.shape[1] if columns is None else columns[entry]
            raise InputError(
                f"{batch.name} has {values.flat[entry]} in {batch.place(token)}, column {column}. "
                "Values must be finite."
            )
    if columns is None:
        if dense:
            return Sequences(offsets, dense=values)
        columns = np.tile(np.arange(rows.shape[1]), last - first)
    if not (kept := values.ravel() != 0).all():
        starts = np.searchsorted(np.flatnonzero(kept), starts)
    # These are copies, which the corpus may rearrange.
    numbers = columns[kept].astype(np.int32, copy=False)
    return Sequences(offsets, (starts, numbers, values.ravel()[kept].astype(float, copy=False)))
