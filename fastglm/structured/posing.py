"""From the arguments of a CRF's `fit` to its training problem, in memory or in partitions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from fastglm.backends.parts import Block, Parts, Whole, is_dask
from fastglm.core.checks import NoRowsLeft, as_generator
from fastglm.optim.rules import Rule
from fastglm.structured.batch import as_batch
from fastglm.structured.constraints import Allowed
from fastglm.structured.counts import Counts
from fastglm.structured.fitting import Selection, Training, read_and_count
from fastglm.structured.parameters import CRFParameters
from fastglm.structured.problem import Problem, hold_out
from fastglm.structured.reader import Reader, split_features
from fastglm.structured.tags import Labelled, Weighed, distinct_labels, encode, flat_labels


def labelled_parts(
    X: Any, y: Any, sample_weight: Any, lengths: Any, reads_once: bool = False
) -> Parts[Block]:
    if not is_dask(X):
        return Whole({"X": X, "y": y, "sample_weight": sample_weight, "lengths": lengths})
    from fastglm.structured.bags import labelled_blocks

    return labelled_blocks(X, y, sample_weight, lengths, reads_once)


def _held_out(
    share: float, generator: Callable[[int], Any], is_part: bool, data: Labelled, number: int
) -> Labelled:
    if is_part and len(data.weights) == 1:
        return replace(data, held_weights=np.zeros(1))
    weights, held = hold_out(data.weights, share, generator(number))
    return replace(data, weights=weights, held_weights=held)


class Poser(CRFParameters):
    def _pose(
        self, blocks: Parts[Block], dev: Parts[Block] | None, rule: Rule | None
    ) -> tuple[Training, Problem, Problem | None]:
        """The last is the problem on held-out sequences, if any are watched."""
        reader, allowed, data = self._read_labelled(blocks)
        stopping = self._early_stopping(rule) if dev is None else None
        if stopping:
            generator = data.generators(as_generator(self.random_state))
            is_part = not isinstance(data, Whole)
            data = data.map_numbered(partial(_held_out, stopping[0], generator, is_part))
        training, parts = self._training(reader, allowed, data, rule)
        held_out = None if dev is None else self._watched(training, dev)
        if stopping:
            held_out = training.joining(parts.map(lambda part: replace(part[0], weights=part[1])))
        return training, training.joining(parts.map(itemgetter(0))), held_out

    def _read_labelled(self, blocks: Parts[Block]) -> tuple[Reader, Allowed, Parts[Labelled]]:
        templates, functions = split_features(self.features)
        repair = self._repair("y")

        def weigh(block: Block) -> Weighed:
            batch = as_batch(block["X"], block["lengths"], bool(functions) and not templates, None)
            return Weighed.of(batch, block["y"], block["sample_weight"])

        def reader_of(part: Weighed) -> Reader:
            labels = distinct_labels(part.labels, part.batch, "y")
            return Reader.of(part.batch, labels, templates, functions)

        def encoded(part: Weighed) -> Labelled:
            data = part.encoded(reader.labels, strict=True)
            allowed.check(data.batch, data.codes, reader.labels, "y", repair)
            return data

        weighed = blocks.map(weigh)
        reader = weighed.reduce(reader_of, Reader.agreed)
        allowed = Allowed.of(self.constraints, reader.labels)
        return reader, allowed, weighed.map(encoded)

    def _training(
        self, reader: Reader, allowed: Allowed, data: Parts[Labelled], rule: Rule | None
    ) -> tuple[Training, Parts[tuple[Problem, Any]]]:
        """Also returns each part's problem, with its weights as held-out data."""
        states, transitions = self.all_possible_states, self.all_possible_transitions
        states = reader.kind == "arrays" if states is None else states
        chosen = Selection(self.min_freq or 0, bool(states), transitions)
        read = data.map(partial(read_and_count, reader, chosen))
        counts = read.reduce(itemgetter(1), Counts.joined)
        training = Training(counts, allowed, chosen, self._penalties(rule, bool(reader.templates)))
        del counts
        # A partition numbered its attributes on its own, so it must read its sequences again.
        sequences = read.value[0] if isinstance(read, Whole) else None
        del read
        parts = data.map(lambda part: (training.problem(part, sequences), part.held_weights))
        return training, parts.shelved()

    def _watched(self, training: Training, blocks: Parts[Block]) -> Problem:
        reader, repair = training.reader, self._repair("y_dev")

        def problem(block: Block) -> Problem:
            batch = reader.batch(block["X"], block["lengths"], "X_dev")
            labels = flat_labels(block["y"], batch, "y_dev")
            codes = np.maximum(encode(labels, reader.labels, batch, "y_dev", strict=False), -1)
            training.allowed.check(batch, codes, reader.labels, "y_dev", repair)
            if not (codes >= 0).any():
                raise NoRowsLeft("y_dev has none of the labels in y, so there is nothing to watch.")
            return training.problem(Labelled(batch, codes, np.ones(len(batch))))

        return training.joining(blocks.map(problem).shelved())

    def _repair(self, name: str) -> str:
        if isinstance(self.constraints, str) and self.constraints.lower() == "bio":
            return f"fastglm.repair_bio({name}) turns each stray I into a B."
        return "Correct that label, or replace it with None."
