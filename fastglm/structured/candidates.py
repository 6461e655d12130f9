"""The labels that a log-linear model chooses among, and their features."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastglm.core.checks import require
from fastglm.core.errors import InputError, listing
from fastglm.core.types import Array, Indices
from fastglm.structured.batch import offsets_of
from fastglm.structured.choices import Examples
from fastglm.structured.functions import FunctionFeatures, Outputs


@dataclass
class Candidates:
    fixed: list[Any] | None = None
    of_input: Callable[[Any], Iterable[Any]] | None = None

    @classmethod
    def of(cls, given: Any, labels: list[Any]) -> "Candidates":
        if callable(given):
            return cls(of_input=given)
        if given is None:
            return cls(_distinct(labels))
        wanted = "a list of distinct labels, or a function of x"
        require(np.iterable(given) and not isinstance(given, str), "candidates", wanted, given)
        fixed = _in_order(given)
        require(0 < len(fixed) == len(_distinct(fixed)), "candidates", wanted, given)
        return cls(fixed)

    def for_each(self, inputs: list[Any], numbers: Sequence[int]) -> list[list[Any]]:
        if self.of_input is None:
            return [self.fixed or []] * len(inputs)
        options = []
        for x, number in zip(inputs, numbers, strict=True):
            own = self.of_input(x)
            if isinstance(own, str) or not np.iterable(own) or not (listed := _in_order(own)):
                raise InputError(
                    f"candidates gives {own!r:.60} for example {number}, where a list of at least "
                    "one label is due."
                )
            options.append(listed)
        return options

    @staticmethod
    def places(options: list[list[Any]], labels: list[Any], numbers: list[int] | None) -> Indices:
        """Of each label among its options. An absent one is -1, or an error if given `numbers`."""
        places = np.array(list(map(_place, options, labels)), np.intp)
        if numbers is not None and places.min() < 0:
            i = int(places.argmin())
            raise InputError(
                f"Example {numbers[i]} has the label {labels[i]!r:.60}, which is not among its "
                f"candidates, {listing(options[i], 5)}."
            )
        return places


def _place(options: list[Any], label: Any) -> int:
    try:
        return options.index(label)
    except ValueError:
        # Either it is absent, or == compared arrays element by element.
        arrays = (isinstance(label, np.ndarray) or isinstance(own, np.ndarray) for own in options)
        same = (
            is_array and np.array_equal(own, label)
            for own, is_array in zip(options, arrays, strict=True)
        )
        return next((k for k, is_same in enumerate(same) if is_same), -1)


def _in_order(labels: Iterable[Any]) -> list[Any]:
    if isinstance(labels, np.ndarray) and labels.ndim == 1:
        return labels.tolist()
    # A set's order changes from run to run.
    return _sorted(labels) if isinstance(labels, Set) else list(labels)


def _sorted(labels: Iterable[Any]) -> list[Any]:
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=repr)


def _distinct(labels: list[Any]) -> list[Any]:
    for i, label in enumerate(labels):
        if isinstance(label, float) and label != label:
            raise InputError(f"Label {i} is NaN (a missing value). Drop it or fill it in.")
    try:
        return _sorted(dict.fromkeys(labels))
    except TypeError:
        distinct: list[Any] = []
        distinct.extend(label for label in labels if _place(distinct, label) < 0)
        return distinct


def as_objects(labels: list[Any]) -> Array:
    """A vector: of text or numbers where all labels are of one such type, else of objects."""
    if set(map(type, labels)) in ({str}, {int}, {float}, {bool}):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))


def as_examples(
    features: FunctionFeatures,
    inputs: list[Any],
    options: list[list[Any]],
    numbers: Sequence[int],
    learn: bool,
) -> Examples:
    offsets = offsets_of(list(map(len, options)))
    outputs = Outputs(features, learn, int(offsets[-1]))

    def where() -> str:
        row = len(outputs.starts) - 1
        i = int(np.searchsorted(offsets, row, "right")) - 1
        return f"example {numbers[i]}, candidate {options[i][row - offsets[i]]!r:.60}"

    pairs = zip(inputs, options, strict=True)
    outputs.add_rows(((x, label) for x, own in pairs for label in own), where)
    return Examples(offsets, *outputs.arrays(), len(features.number_of))
