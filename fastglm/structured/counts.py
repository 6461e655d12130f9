"""What training must know of the labelled sequences before it can lay out the weights."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastglm.core.errors import InputError
from fastglm.core.types import Array, Floats, Indices
from fastglm.structured._corpus import count_pairs
from fastglm.structured._vocabulary import Vocabulary
from fastglm.structured.functions import FunctionFeatures
from fastglm.structured.reader import Reader, Sequences
from fastglm.structured.tags import Labelled


class Spread(NamedTuple):
    """Of dense columns: a centre, exact for a constant one, and the sum of squares about it."""

    n_rows: int
    centre: Floats
    squares: Floats

    @classmethod
    def of(cls, rows: Array) -> "Spread":
        centre = np.clip(rows.mean(axis=0, dtype=np.float64), rows.min(axis=0), rows.max(axis=0))
        squares, step = np.zeros(len(centre)), 1 + 2**16 // len(centre)
        for start in range(0, len(rows), step):
            centred = rows[start : start + step] - centre
            squares += np.einsum("ij,ij->j", centred, centred)
        return cls(len(rows), centre, squares)

    def joined(self, other: "Spread") -> "Spread":
        n_rows, gap = self.n_rows + other.n_rows, other.centre - self.centre
        share = other.n_rows / n_rows
        squares = self.squares + other.squares + self.n_rows * share * gap**2
        return Spread(n_rows, self.centre + share * gap, squares)


class Pairs(NamedTuple):
    """The attributes and labels that occur together, sorted, with their weighted sum of |value|."""

    attributes: Array
    labels: Array
    frequencies: Floats


@dataclass
class Counts:
    # Its vocabulary and its functions' names number what is counted here.
    reader: Reader
    n_sequences: int
    n_tokens: int
    sequence_weight: float
    token_weight: float
    has_unknown_labels: bool
    transitions: Floats
    pairs: Pairs
    # Two rows: the weight of each one's occurrences, and their weighted sum of squared values.
    by_attribute: Floats
    by_function: Floats
    spread: Spread | None

    @classmethod
    def of(cls, reader: Reader, data: Labelled, sequences: Sequences) -> "Counts":
        weights, n_labels = data.by_token(), len(reader.labels)
        pairs = Pairs(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
        by_attribute = np.zeros((2, reader.n_attributes))
        if sequences.attributes is not None:
            codes = np.where(weights > 0, data.codes, np.int32(-1))
            *found, by_attribute[0], by_attribute[1] = count_pairs(
                sequences.attributes, reader.n_attributes, codes, weights
            )
            order = np.argsort(found[0], kind="stable")
            pairs = Pairs(*(values[order] for values in found))
        with np.errstate(over="ignore", invalid="ignore"):
            spread = None if sequences.dense is None else Spread.of(sequences.dense)
            by_function = _by_function(sequences, weights / n_labels, len(reader.function_names()))
        return cls(
            reader,
            len(data.batch),
            data.batch.n_tokens,
            float(data.weights.sum()),
            float(weights.sum()),
            bool((data.codes < 0).any()),
            _transitions(data, weights, n_labels),
            pairs,
            by_attribute,
            by_function,
            spread,
        )

    def joined(self, other: "Counts") -> "Counts":
        """Names keep their numbers here, and the other's new ones follow."""
        reader, new = self.reader, other.reader
        if (self.spread is None) != (other.spread is None):
            raise InputError("The partitions of X must be all sparse or all dense.")
        names, attributes = _united(reader.attribute_names(), new.attribute_names())
        if reader.kind != "arrays":
            reader = replace(reader, vocabulary=Vocabulary(names))
        number_of, functions = _united(reader.function_names(), new.function_names())
        if reader.functions is not None:
            reader = replace(
                reader, functions=FunctionFeatures(reader.functions.functions, number_of)
            )
        renumbered = other.pairs._replace(attributes=attributes[other.pairs.attributes])
        return Counts(
            reader,
            self.n_sequences + other.n_sequences,
            self.n_tokens + other.n_tokens,
            self.sequence_weight + other.sequence_weight,
            self.token_weight + other.token_weight,
            self.has_unknown_labels or other.has_unknown_labels,
            self.transitions + other.transitions,
            _joined_pairs(self.pairs, renumbered, len(reader.labels)),
            _added(self.by_attribute, other.by_attribute, attributes, len(names)),
            _added(self.by_function, other.by_function, functions, len(number_of)),
            self.spread and other.spread and self.spread.joined(other.spread),
        )


def _transitions(data: Labelled, weights: Floats, n_labels: int) -> Floats:
    codes = data.codes
    follows = (codes >= 0) & (np.roll(codes, 1) >= 0)
    follows[data.batch.offsets[:-1][np.diff(data.batch.offsets) > 0]] = False
    pairs = np.roll(codes, 1)[follows].astype(np.intp) * n_labels + codes[follows]
    return np.bincount(pairs, weights[follows], n_labels**2).reshape(n_labels, -1).astype(float)


def _by_function(sequences: Sequences, shares: Floats, n_functions: int) -> Floats:
    """A state feature shows in a cell for each previous label, and so each cell has a share."""
    if sequences.outputs is None:
        return np.zeros((2, n_functions))
    starts, _, functions, values = sequences.outputs
    shares = np.repeat(shares, np.diff(starts))
    terms = shares, shares * values * values
    return np.array([np.bincount(functions, term, n_functions) for term in terms], dtype=float)


def _united(known: Iterable[Hashable], new: Iterable[Hashable]) -> tuple[dict[Any, int], Indices]:
    """A number for each name of both, and those of the new ones."""
    number_of = {name: number for number, name in enumerate(known)}
    return number_of, np.array([number_of.setdefault(n, len(number_of)) for n in new], np.intp)


def _added(own: Floats, other: Floats, places: Indices, size: int) -> Floats:
    total = np.pad(own, ((0, 0), (0, size - own.shape[1])))
    total[:, places] += other
    return total


def _joined_pairs(one: Pairs, other: Pairs, n_labels: int) -> Pairs:
    attributes, labels, frequencies = map(np.concatenate, zip(one, other, strict=True))
    keys, places = np.unique(attributes.astype(np.intp) * n_labels + labels, return_inverse=True)
    attributes, labels = np.array(divmod(keys, n_labels), np.int32)
    return Pairs(attributes, labels, np.bincount(places, frequencies).astype(float))
