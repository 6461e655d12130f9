"""From labelled sequences to a CRF's training problem, and from its solution to a tagger."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from fastglm.core.checks import is_sparse
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats, Indices, Mask
from fastglm.structured._chains import ChainSums
from fastglm.structured._corpus import Corpus, Layout, count_pairs
from fastglm.structured._vocabulary import Vocabulary
from fastglm.structured.batch import Batch
from fastglm.structured.constraints import Allowed
from fastglm.structured.features import FeatureSet, every_state
from fastglm.structured.problem import Problem, mean_squares_of
from fastglm.structured.reader import Reader, Sequences
from fastglm.structured.tagger import Tagger, token_cost


@dataclass
class Labelled:
    batch: Batch
    codes: Array
    weights: Floats

    def by_token(self) -> Floats:
        return np.repeat(self.weights, np.diff(self.batch.offsets))


@dataclass
class Selection:
    """Which features to make."""

    min_freq: float
    all_states: bool
    all_transitions: bool

    def transitions(self, data: Labelled, weights: Floats, n_labels: int) -> Mask:
        codes = data.codes
        follows = (codes >= 0) & (np.roll(codes, 1) >= 0)
        follows[data.batch.offsets[:-1][np.diff(data.batch.offsets) > 0]] = False
        pairs = np.roll(codes, 1)[follows].astype(np.intp) * n_labels + codes[follows]
        frequencies = np.bincount(pairs, weights[follows], n_labels**2).reshape(n_labels, -1)
        return ((frequencies > 0) | self.all_transitions) & (frequencies >= self.min_freq)


class Training:
    """The training data as a corpus, with the features that it gives rise to."""

    def __init__(self, reader: Reader, data: Labelled, allowed: Allowed, chosen: Selection) -> None:
        self.reader, self.data, self.allowed = reader, data, allowed
        batch, n_labels, weights = data.batch, len(reader.labels), data.by_token()
        every = chosen.all_states and not chosen.min_freq
        sequences = reader.read(batch, 0, len(batch), learn=True, dense=every)
        self.centre: Floats | None = None
        attributes = labels = np.empty(0, np.int32)
        counts = squares = np.empty(0)
        if sequences.dense is not None:
            self.centre, variances = _moments(sequences.dense)
            counts = np.full(reader.n_columns, weights.sum())
            squares = counts * variances
        elif sequences.attributes is not None:
            codes = np.where(weights > 0, data.codes, np.int32(-1))
            attributes, labels, frequencies, counts, squares = count_pairs(
                sequences.attributes, reader.n_attributes, codes, weights
            )
            kept = np.argsort(attributes, kind="stable")
            kept = kept[frequencies[kept] >= chosen.min_freq]
            attributes, labels = attributes[kept], labels[kept]
        if every:
            attributes, labels = every_state(np.flatnonzero(counts), n_labels)
        self.features = FeatureSet(
            chosen.transitions(data, weights, n_labels) & allowed.pairs,
            reader.kind == "arrays",
            attributes,
            labels,
            reader.n_attributes,
            len(reader.function_names()),
        )
        n_dense = 0 if self.centre is None else reader.n_columns
        self.layout, self.cells = self.features.place(allowed, n_dense)
        self.counts, self.mean_squares = _by_group(self.layout, sequences, counts, squares, weights)
        self.corpus = Corpus(sequences, self.layout, self.centre)

    def problem(self, c1: float, c2: float) -> Problem:
        layout, data = self.layout, self.data
        require_memory(
            250 * len(self.cells) + 60 * layout.size,
            f"Training {len(self.cells):,} weights",
            "Raise min_freq, or use fewer features.",
        )
        penalised = np.ones(len(self.cells))
        self.features.parts(penalised).intercepts[:] = 0
        total_weight = float(data.by_token().sum())
        overlap = 1 + self.counts[layout.n_labels + 1 :].sum() / total_weight
        return Problem(
            partial(ChainSums, self.corpus, data.codes),
            data.weights,
            data.batch.offsets,
            token_cost(layout.n_labels, overlap) * (4 if layout.n_functions else 1),
            self.cells,
            layout.group_starts,
            self.counts,
            self.mean_squares,
            overlap,
            total_weight * math.log(layout.n_labels),
            2 * c2 * penalised,
            c1 * penalised,
        )

    def on_other_data(self, problem: Problem, data: Labelled) -> Problem:
        batch, dense = data.batch, self.centre is not None
        if dense and is_sparse(batch.rows):
            batch = replace(batch, rows=batch.rows.toarray())
        sequences = self.reader.read(batch, 0, len(batch), dense=dense)
        new_sums = partial(ChainSums, Corpus(sequences, self.layout, self.centre), data.codes)
        return replace(problem, new_sums=new_sums, weights=data.weights, offsets=batch.offsets)

    def _shift_intercepts(self, x: Floats, sign: float) -> None:
        """Dense columns are centred for training, which only moves the unpenalised intercepts."""
        if self.centre is not None:
            parts = self.features.parts(x)
            by_column = parts.states.reshape(len(self.centre), -1)
            parts.intercepts[:] += sign * np.einsum("j,jk->k", self.centre, by_column)

    def start_from(self, old: Tagger | None) -> Floats:
        """Zeros, but for the weights of the same name in an earlier model."""
        x = np.zeros(len(self.cells))
        reader, features = self.reader, self.features
        if old is None or (old.reader.kind, old.reader.n_columns) != (
            reader.kind,
            reader.n_columns,
        ):
            return x
        new, was = features.parts(x), old.features.parts(old.weights)
        label = _places(old.reader.labels, reader.labels)
        n_labels = features.n_labels

        before, after = label[np.array(np.nonzero(old.features.transitions))]
        keys = np.flatnonzero(features.transitions)
        _copy(was.transitions, before, after, n_labels, keys, new.transitions)
        _copy(
            was.intercepts, 0, label[: len(was.intercepts)], 1, np.arange(n_labels), new.intercepts
        )
        attribute = _places(old.reader.attribute_names(), reader.attribute_names())
        keys = features.attributes.astype(np.intp) * n_labels + features.labels
        attributes, labels = attribute[old.features.attributes], label[old.features.labels]
        _copy(was.states, attributes, labels, n_labels, keys, new.states)
        function = _places(old.reader.function_names(), reader.function_names())
        _copy(was.functions, 0, function, 1, np.arange(len(new.functions)), new.functions)
        self._shift_intercepts(x, 1)
        return x

    def tagger(self, x: Floats) -> Tagger:
        """Without the state features whose weight is 0, or the attributes that then have none."""
        reader, x = self.reader, x.copy()
        self._shift_intercepts(x, -1)
        parts = self.features.parts(x)
        features = self.features.only_states(parts.states != 0)
        used = np.bincount(features.attributes, minlength=features.n_attributes) > 0
        if reader.kind != "arrays" and not used.all():
            reader = replace(
                reader, vocabulary=Vocabulary(compress(reader.vocabulary.names(), used))
            )
            renumbered = (np.cumsum(used, dtype=np.int32) - 1)[features.attributes]
            features = replace(features, attributes=renumbered, n_attributes=reader.n_attributes)
        weights = np.concatenate(parts._replace(states=parts.states[parts.states != 0]))
        return Tagger(reader, features, weights, self.allowed)


def _moments(rows: Array) -> tuple[Floats, Floats]:
    """A centre for each column, exact for a constant one, and the mean square about it."""
    with np.errstate(over="ignore", invalid="ignore"):
        centre = np.clip(rows.mean(axis=0, dtype=np.float64), rows.min(axis=0), rows.max(axis=0))
        squares, step = np.zeros(len(centre)), 1 + 2**16 // len(centre)
        for start in range(0, len(rows), step):
            centred = rows[start : start + step] - centre
            squares += np.einsum("ij,ij->j", centred, centred)
    return centre, squares / len(rows)


def _by_group(
    layout: Layout, sequences: Sequences, counts: Floats, squares: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """How often each group of weights is active, and its values' mean square."""
    totals, total_squares = np.full((2, layout.n_groups), weights.sum())
    totals[: layout.n_labels] = total_squares[: layout.n_labels] = weights.sum() / layout.n_labels
    groups = layout.group_of_attribute
    totals[groups[groups >= 0]] = counts[groups >= 0]
    total_squares[groups[groups >= 0]] = squares[groups >= 0]
    if sequences.outputs is not None and layout.n_functions:
        starts, _, functions, values = sequences.outputs
        # A state feature shows in a cell for each previous label.
        shares = np.repeat(weights, np.diff(starts)) / layout.n_labels
        with np.errstate(over="ignore", invalid="ignore"):
            for sums, terms in ((totals, shares), (total_squares, shares * values * values)):
                sums[-layout.n_functions :] = np.bincount(functions, terms, layout.n_functions)
    return totals, mean_squares_of(totals, total_squares)


def _places(names: list[object], among: list[object]) -> Indices:
    place_of = {name: place for place, name in enumerate(among)}
    return np.array([place_of.get(name, -1) for name in names], np.intp)


def _copy(
    values: Floats, major: Indices | int, minor: Indices, size: int, keys: Indices, target: Floats
) -> None:
    """Put each value where its key, major * size + minor, is among the sorted `keys`."""
    wanted = np.where((major >= 0) & (minor >= 0), major * size + minor, -1)
    found = np.isin(wanted, keys)
    target[np.searchsorted(keys, wanted[found])] = values[found]
