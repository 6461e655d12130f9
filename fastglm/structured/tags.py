"""Label sequences as codes, in which -1 is an unknown label."""

from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastglm.core.checks import NoRowsLeft, as_weights, is_missing, present_rows
from fastglm.core.errors import InputError
from fastglm.core.types import Array, Floats
from fastglm.structured.batch import Batch, as_list, as_lists, offsets_of


@dataclass
class Labelled:
    batch: Batch
    codes: Array
    weights: Floats
    # Those of the sequences that are held out, which have none above.
    held_weights: Floats | None = None

    def by_token(self) -> Floats:
        return np.repeat(self.weights, np.diff(self.batch.offsets))


class Weighed(NamedTuple):
    """The sequences that have both weight and a known label, and a label for each token."""

    batch: Batch
    labels: list[Any]
    weights: Floats

    @classmethod
    def of(cls, batch: Batch, y: Any, sample_weight: Any) -> "Weighed":
        labels = flat_labels(y, batch, "y")
        if not labels:
            raise NoRowsLeft("X has no tokens, so there is nothing to learn from or to score.")
        weights = _weights(sample_weight, batch) * (np.diff(batch.offsets) > 0)
        if any(label is None for label in labels):
            weights *= [any(v is not None for v in labels[a:b]) for a, b in pairwise(batch.offsets)]
        if not weights.any():
            raise NoRowsLeft("No sequence has both a known label and a weight above 0.")
        if (kept := present_rows(weights)) is None:
            return cls(batch, labels, weights)
        labels = [labels[token] for token in batch.tokens_of(kept).tolist()]
        return cls(batch.take(kept), labels, weights[kept])

    def encoded(self, classes: list[Any], strict: bool) -> Labelled:
        codes = encode(self.labels, classes, self.batch, "y", strict)
        return Labelled(self.batch, codes, self.weights)


def _weights(sample_weight: Any, batch: Batch) -> Floats:
    if sample_weight is None:
        return np.ones(len(batch))
    if np.ndim(sample_weight) == 1 and len(sample_weight) != len(batch):
        raise InputError(
            f"X has {len(batch):,} sequences, but sample_weight has {len(sample_weight):,} weights."
        )
    return as_weights(sample_weight, len(batch))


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
