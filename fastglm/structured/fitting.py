"""From labelled sequences to a CRF's training problem, and from its solution to a tagger."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from fastglm.backends.parts import Parts, Whole
from fastglm.core.checks import is_sparse
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats, Indices, Mask
from fastglm.structured._chains import ChainSums
from fastglm.structured._corpus import Corpus, Layout
from fastglm.structured._vocabulary import Vocabulary
from fastglm.structured.constraints import Allowed
from fastglm.structured.counts import Counts
from fastglm.structured.features import FeatureSet, every_state
from fastglm.structured.functions import FunctionFeatures
from fastglm.structured.problem import Problem, mean_squares_of
from fastglm.structured.reader import Reader, Sequences
from fastglm.structured.tagger import Tagger, token_cost
from fastglm.structured.tags import Labelled


@dataclass
class Selection:
    """Which features to make."""

    min_freq: float
    all_states: bool
    # None leaves it to the kind of input, and to whether some labels are unknown.
    all_transitions: bool | None

    @property
    def has_every_state(self) -> bool:
        return self.all_states and not self.min_freq

    def transitions(self, counts: Counts) -> Mask:
        every = self.all_transitions
        if every is None:
            every = counts.reader.kind != "features" or counts.has_unknown_labels
        return ((counts.transitions > 0) | every) & (counts.transitions >= self.min_freq)


def read_and_count(reader: Reader, chosen: Selection, data: Labelled) -> tuple[Sequences, Counts]:
    """The counts hold a copy of the reader that has learnt these sequences' names."""
    functions = reader.functions and FunctionFeatures(reader.functions.functions)
    reader = replace(reader, functions=functions, vocabulary=Vocabulary())
    sequences = reader.read(data.batch, 0, len(data.batch), True, chosen.has_every_state)
    return sequences, Counts.of(reader, data, sequences)


class Training:
    """The features that the training data give rise to."""

    def __init__(
        self, counts: Counts, allowed: Allowed, chosen: Selection, penalties: tuple[float, float]
    ) -> None:
        reader, n_labels, spread = counts.reader, len(counts.reader.labels), counts.spread
        self.reader, self.allowed, self.centre = reader, allowed, spread and spread.centre
        self.n_tokens, self.total_weight = counts.n_tokens, counts.token_weight
        self.mean_weight, self.penalties = counts.sequence_weight / counts.n_sequences, penalties
        by_attribute = counts.by_attribute
        if spread is not None:
            variances = spread.squares / spread.n_rows
            by_attribute = counts.token_weight * np.array([np.ones(len(variances)), variances])
        kept = counts.pairs.frequencies >= chosen.min_freq
        attributes, labels = counts.pairs.attributes[kept], counts.pairs.labels[kept]
        if chosen.has_every_state:
            attributes, labels = every_state(np.flatnonzero(by_attribute[0]), n_labels)
        self.features = FeatureSet(
            chosen.transitions(counts) & allowed.pairs,
            reader.kind == "arrays",
            attributes,
            labels,
            reader.n_attributes,
            len(reader.function_names()),
        )
        self.counts, self.mean_squares = _by_group(self._placed[0], by_attribute, counts)

    def __getstate__(self) -> dict[str, Any]:
        return {k: value for k, value in vars(self).items() if k not in ("_placed", "outline")}

    @cached_property
    def _placed(self) -> tuple[Layout, Indices]:
        return self.features.place(self.allowed, 0 if self.centre is None else len(self.centre))

    @cached_property
    def outline(self) -> Problem:
        """The problem without its sequences."""
        layout, cells = self._placed
        require_memory(
            250 * len(cells) + 60 * layout.size,
            f"Training {len(cells):,} weights",
            "Raise min_freq, or use fewer features.",
        )
        penalised = np.ones(len(cells))
        self.features.parts(penalised).intercepts[:] = 0
        overlap = 1 + self.counts[layout.n_labels + 1 :].sum() / self.total_weight
        return Problem(
            partial(ChainSums, None, None),  # type: ignore[arg-type]
            np.array([self.mean_weight]),
            np.zeros(1, np.intp),
            token_cost(layout.n_labels, overlap) * (4 if layout.n_functions else 1),
            cells,
            layout.group_starts,
            self.counts,
            self.mean_squares,
            overlap,
            self.total_weight * math.log(layout.n_labels),
            2 * self.penalties[1] * penalised,
            self.penalties[0] * penalised,
        )

    def problem(self, data: Labelled, sequences: Sequences | None = None) -> Problem:
        """On any sequences, which are read unless that has been done."""
        batch, dense, outline = data.batch, self.centre is not None, self.outline
        if sequences is None:
            if dense and is_sparse(batch.rows):
                batch = replace(batch, rows=batch.rows.toarray())
            sequences = self.reader.read(batch, 0, len(batch), dense=dense)
        new_sums = partial(ChainSums, Corpus(sequences, self._placed[0], self.centre), data.codes)
        return replace(outline, new_sums=new_sums, weights=data.weights, offsets=batch.offsets)

    def joining(self, parts: Parts[Problem]) -> Problem:
        return parts.value if isinstance(parts, Whole) else replace(self.outline, parts=parts)

    def _shift_intercepts(self, x: Floats, sign: float) -> None:
        """Dense columns are centred for training, which only moves the unpenalised intercepts."""
        if self.centre is not None:
            parts = self.features.parts(x)
            by_column = parts.states.reshape(len(self.centre), -1)
            parts.intercepts[:] += sign * np.einsum("j,jk->k", self.centre, by_column)

    def start_from(self, old: Tagger | None) -> Floats:
        """Zeros, but for the weights of the same name in an earlier model."""
        x = np.zeros(len(self._placed[1]))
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


def _by_group(layout: Layout, by_attribute: Floats, counts: Counts) -> tuple[Floats, Floats]:
    """How often each group of weights is active, and its values' mean square."""
    sums, groups = np.full((2, layout.n_groups), counts.token_weight), layout.group_of_attribute
    sums[:, : layout.n_labels] /= layout.n_labels
    sums[:, groups[groups >= 0]] = by_attribute[:, groups >= 0]
    sums[:, layout.n_groups - layout.n_functions :] = counts.by_function
    return sums[0], mean_squares_of(*sums)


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
