"""Label sequences as codes, in which -1 is an unknown label."""

from itertools import chain
from typing import Any

import numpy as np

from fastglm.core.checks import is_missing
from fastglm.core.errors import InputError
from fastglm.core.types import Array
from fastglm.structured.batch import Batch, as_list, as_lists, offsets_of


def flat_labels(y: Any, batch: Batch, name: str) -> list[Any]:
    """One label for each token, from a list for each sequence or, for a stacked X, a vector."""
    items = y.tolist() if isinstance(y, np.ndarray) and y.ndim else as_list(y, name)
    if batch.stacked and not (items and isinstance(items[0], list | tuple | np.ndarray)):
        if len(items) != batch.n_tokens:
            raise InputError(
                f"{batch.name} has {batch.n_tokens:,} rows, but {name} has {len(items):,} labels."
            )
        return items
    items = as_lists(items, name)
    if len(items) != len(batch):
        raise InputError(
            f"{batch.name} has {len(batch):,} sequences, but {name} has {len(items):,}."
        )
    if (differs := offsets_of(list(map(len, items))) != batch.offsets).any():
        i = int(differs.argmax()) - 1
        length = batch.offsets[i + 1] - batch.offsets[i]
        raise InputError(
            f"Sequence {i} has {length:,} tokens in {batch.name}, but {len(items[i]):,} labels in "
            f"{name}; they part at position {min(length, len(items[i]))}."
        )
    return list(chain.from_iterable(items))


def distinct_labels(labels: list[Any], batch: Batch, name: str) -> list[Any]:
    """Sorted, without None."""
    try:
        distinct = set(labels) - {None}
        if not any(map(is_missing, distinct)):
            return sorted(
                label.item() if isinstance(label, np.generic) else label for label in distinct
            )
    except TypeError:
        pass
    first = next(label for label in labels if label is not None)
    for token, label in enumerate(labels):
        if label is not None and (fault := _fault(label, first)):
            raise InputError(f"{name} has {label!r:.60} in {batch.place(token)}. {fault}")
    raise InputError(f"The labels in {name} cannot be sorted. Make them all text or all numbers.")


def _fault(label: Any, first: Any) -> str | None:
    try:
        hash(label)
        if is_missing(label):
            return "Use None for an unknown label."
        sorted([label, first])
    except TypeError:
        return "Labels must be all text or all numbers."
    return None


def encode(labels: list[Any], classes: list[Any], batch: Batch, name: str, strict: bool) -> Array:
    """A label outside `classes` is an error if `strict`, and else gets the code -2."""
    code_of = dict.fromkeys(distinct_labels(labels, batch, name), -2)
    code_of |= {None: -1} | {label: code for code, label in enumerate(classes)}
    codes = np.fromiter(map(code_of.__getitem__, labels), np.int32, len(labels))
    if strict and len(codes) and codes.min() == -2:
        token = int(codes.argmin())
        raise InputError(
            f"{name} has {labels[token]!r} in {batch.place(token)}, which is not among the "
            "model's classes_."
        )
    return codes
