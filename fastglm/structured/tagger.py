"""A fitted CRF's data, and decoding with it across threads."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastglm.backends.threads import share_out
from fastglm.core.checks import is_sparse
from fastglm.core.errors import InputError
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats
from fastglm.structured._attributes import BadToken, read_features
from fastglm.structured._chains import Chains
from fastglm.structured._corpus import Corpus, Layout
from fastglm.structured._sums import zeros_on_a_line
from fastglm.structured.batch import Batch
from fastglm.structured.constraints import Allowed
from fastglm.structured.features import FeatureSet
from fastglm.structured.lattice import Path, best_paths
from fastglm.structured.reader import Reader, Sequences

# Tokens read and decoded at a time, so that their attributes stay in cache.
CHUNK = 2048


def token_cost(n_labels: int, n_values: float) -> float:
    """Nanoseconds for a token of so many attribute values."""
    return 40 + 0.08 * n_labels**2 + n_values * (2 + 0.1 * n_labels)


@dataclass
class Tagger:
    reader: Reader
    features: FeatureSet
    weights: Floats
    allowed: Allowed
    listed_states: dict[tuple[Any, Any], float] | None = None
    # By the number of dense columns.
    _placed: dict[int, tuple[Layout, Floats]] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tagger, (self.reader, self.features, self.weights, self.allowed)

    def _place(self, n_dense: int) -> tuple[Layout, Floats]:
        if n_dense not in self._placed:
            layout, cells = self.features.place(self.allowed, n_dense)
            placed = zeros_on_a_line(layout.size)
            placed[cells] = self.weights
            self._placed[n_dense] = layout, placed
        return self._placed[n_dense]

    def _visit(self, batch: Batch, work: Callable[[Chains, slice, slice], None]) -> None:
        """Call `work` on each chunk, with its sequences and tokens. Empty ones may be left out."""
        is_dense = batch.rows is not None and not is_sparse(batch.rows) and batch.n_tokens > 0
        layout, placed = self._place(self.reader.n_columns * is_dense)
        offsets = batch.offsets

        def run(start: int, stop: int) -> None:
            chains = Chains(Corpus(self.reader.read(batch, start, stop), layout), placed)
            work(chains, slice(start, stop), slice(offsets[start], offsets[stop]))

        def add(_: None, first: int, last: int) -> None:
            bounds = np.unique(np.searchsorted(offsets, [*range(first, last, CHUNK), last]))
            for start, stop in zip(bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
                run(start, stop)

        if batch.n_tokens <= CHUNK:
            run(0, len(batch))
        elif self.reader.functions:
            add(None, 0, batch.n_tokens)  # users' functions need not be safe on threads
        else:
            cost = token_cost(layout.n_labels, layout.n_dense or 40)
            share_out(batch.n_tokens, cost, lambda: None, add)

    def _check(self, totals: Floats, batch: Batch, forced: Array | None) -> None:
        if all(map(math.isfinite, totals.tolist())):
            return
        i = int(np.isfinite(totals).argmin())
        given = np.full(batch.n_tokens, -1) if forced is None else forced
        self.allowed.check_one(batch, i, given, self.reader.labels, "forced", "Force other labels.")
        raise InputError(f"The scores of {batch.sequence(i)} overflow. Its values are too large.")

    def best_labels(self, batch: Batch, forced: Array | None) -> Array:
        labels, scores = np.empty(batch.n_tokens, np.int32), np.zeros(len(batch))

        def work(chains: Chains, sequences: slice, tokens: slice) -> None:
            labels[tokens], scores[sequences] = chains.best_paths(_part(forced, tokens))

        self._visit(batch, work)
        self._check(scores, batch, forced)
        return labels

    def labels_of_one(self, tokens: Any) -> list[Any] | None:
        """A short cut for a list of tokens' features. None for whatever needs a closer look."""
        reader = self.reader
        if not (type(tokens) is list and tokens and type(tokens[0]) in (dict, list)):
            return None
        if reader.kind != "features" or reader.functions:
            return None
        try:
            attributes = read_features([tokens], reader.vocabulary, False)
        except BadToken:
            return None
        (layout, placed), offsets = self._place(0), np.array((0, len(tokens)), np.intp)
        codes, scores = Chains(Corpus(Sequences(offsets, attributes), layout), placed).best_paths()
        labels = reader.labels
        return [labels[code] for code in codes.tolist()] if math.isfinite(scores[0]) else None

    def marginals(self, batch: Batch, forced: Array | None) -> Floats:
        shape = batch.n_tokens, self.features.n_labels
        require_memory(8 * shape[0] * shape[1], "The marginals", "Pass fewer sequences at a time.")
        marginals, log_z = np.empty(shape), np.zeros(len(batch))

        def work(chains: Chains, sequences: slice, tokens: slice) -> None:
            found = marginals[tokens]
            log_z[sequences] = chains.sum_paths(_part(forced, tokens), found)
            np.minimum(found, 1, out=found)

        self._visit(batch, work)
        self._check(log_z, batch, forced)
        return marginals

    def log_probabilities(self, batch: Batch, labels: Array) -> Floats:
        free, agreeing = np.zeros((2, len(batch)))

        def work(chains: Chains, sequences: slice, tokens: slice) -> None:
            free[sequences] = chains.sum_paths()
            agreeing[sequences] = chains.sum_paths(labels[tokens])

        self._visit(batch, work)
        self._check(free, batch, None)
        return np.minimum(agreeing - free, 0)

    def best_paths(self, batch: Batch, count: int, forced: Array | None) -> list[list[Path]]:
        """Each path's score is its probability, given the forced labels."""
        paths = [[Path(np.empty(0, np.int32), 1.0)] for _ in range(len(batch))]
        log_z, offsets = np.zeros(len(batch)), batch.offsets
        longest = int(np.diff(offsets).max(initial=0))
        count = min(count, self.features.n_labels ** min(longest, 64))
        require_memory(
            count * (12 * batch.n_tokens + 300 * len(batch) + 150 * min(count, 64 * longest)),
            f"Listing {count:,} paths for each sequence",
            "Ask for fewer.",
        )

        def work(chains: Chains, sequences: slice, tokens: slice) -> None:
            log_z[sequences] = chains.sum_paths(_part(forced, tokens))
            for i in range(sequences.start, sequences.stop):
                if np.isfinite(log_z[i]):
                    chains.select(i - sequences.start, _part(forced, slice(*offsets[i : i + 2])))
                    paths[i] = [
                        Path(labels, math.exp(min(score - log_z[i], 0)))
                        for labels, score in best_paths(chains.lattice, count)
                    ]

        self._visit(batch, work)
        self._check(log_z, batch, forced)
        return paths


def _part(labels: Array | None, tokens: slice) -> Array | None:
    return None if labels is None else labels[tokens]
