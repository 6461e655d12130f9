"""Class labels and class weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastglm.core._scan import count_between
from fastglm.core.checks import as_floats, finite_range, is_missing, is_number, refuse_first
from fastglm.core.errors import InputError, ParameterError, listing
from fastglm.core.types import Array, Floats, Indices

ClassWeight = Mapping[Any, float] | str | None
CONTINUOUS = (
    "Unknown label type: continuous. Labels are whole numbers or text; "
    "fit proportions with GLM(family='binomial')."
)


def holds_text(y: Array) -> bool:
    return y.dtype.kind in "UST" or (
        y.dtype.kind == "O" and any(isinstance(v, str) for v in y[:64])
    )


def encode_labels(
    y: Array, rows: Indices | None = None, known: Array | None = None
) -> tuple[Array, Floats]:
    """The sorted classes, or the `known` ones, and each row's place among them."""
    if known is not None:
        labels, among_labels = encode_labels(y, rows)
        place_of = {label: float(place) for place, label in enumerate(known.tolist())}
        if unknown := [label for label in labels.tolist() if label not in place_of]:
            raise InputError(f"y has {listing(unknown)}, but the classes are {listing(known)}.")
        places = np.array([place_of[label] for label in labels.tolist()])
        has_all = places.tolist() == list(range(len(known)))
        return known, among_labels if has_all else places[among_labels.astype(np.intp)]
    if y.dtype.kind == "O":
        return _encode_objects(y, rows)
    if y.dtype.kind not in "iubfc":
        classes, codes = np.unique(y, return_inverse=True)
        return classes, codes.astype(np.float64)

    values = as_floats(y, "y")
    low, high, _ = finite_range(values, "y", rows)
    exact = low.is_integer() and high.is_integer() and max(-low, high) < 2**53
    if exact and low < high and not count_between(values, low, high):
        is_high = values if (low, high) == (0, 1) else (values == high).astype(np.float64)
        return np.array([low, high], dtype=y.dtype), is_high
    if y.dtype.kind == "f" and (fractional := values != np.floor(values)).any():
        refuse_first(fractional, y, "y", CONTINUOUS, rows)
    if exact and high - low <= len(y):
        steps = (values - low).astype(np.intp)
        seen = np.bincount(steps) > 0
        places = np.cumsum(seen, dtype=np.float64) - 1
        return (np.flatnonzero(seen) + low).astype(y.dtype), places[steps]
    classes, codes = np.unique(y, return_inverse=True)
    return classes, codes.astype(np.float64)


def _encode_objects(y: Array, rows: Indices | None) -> tuple[Array, Floats]:
    # Hashing each label once is far cheaper than sorting Python objects.
    labels = y.tolist()
    try:
        distinct = set(labels)
        if any(map(is_missing, distinct)):
            missing = np.array([is_missing(label) for label in labels])
            refuse_first(missing, y, "y", "Drop that row or fill in the label.", rows)
        ordered = sorted(distinct)
    except TypeError as error:
        raise InputError(
            f"Unknown label type: the labels in y cannot be sorted ({error}). "
            "Make them all numbers or all text."
        ) from error
    if any(isinstance(label, float) and not label.is_integer() for label in ordered):
        raise InputError(f"y holds {listing(ordered, 3)}. {CONTINUOUS}")
    place = {label: float(code) for code, label in enumerate(ordered)}
    codes = np.fromiter(map(place.__getitem__, labels), np.float64, len(labels))
    return np.fromiter(ordered, object, len(ordered)), codes


def accuracy(
    encoded: tuple[Array, Floats], classes: Array, places: Array, weights: Floats | None
) -> float:
    """The weighted share of labels, as `encode_labels` gives them, that are classes[places]."""
    labels, codes = encoded
    known = classes.tolist()
    if isinstance(labels[0], str) != isinstance(known[0], str):
        raise InputError(f"y has {listing(labels)}, but the classes are {listing(known)}.")
    place_of = {label: place for place, label in enumerate(known)}
    true_places = np.array([place_of.get(label, -1) for label in labels.tolist()])
    return float(np.average(true_places[codes.astype(np.intp)] == places, weights=weights))


def weight_of_classes(class_weight: ClassWeight, classes: Array, totals: Floats) -> Floats:
    """A factor for each class, given the classes' total sample weights."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (len(classes) * totals)
    if not isinstance(class_weight, Mapping):
        raise ParameterError(
            "class_weight must be None, 'balanced' or a mapping from class to weight, "
            f"not {class_weight!r}."
        )
    known = classes.tolist()
    unknown = [label for label in class_weight if label not in known]
    # A fold may lack a class, but a stray key beside an unweighted class is a slip.
    if unknown and any(label not in class_weight for label in known):
        raise ParameterError(
            f"class_weight names {listing(unknown)}, but the classes are {listing(known)}."
        )
    for label, weight in class_weight.items():
        if not is_number(weight, least=0):
            raise ParameterError(f"class_weight[{label!r}] must be at least 0, not {weight!r}.")
    return np.array([class_weight.get(label, 1.0) for label in known], dtype=np.float64)


def weigh_rows(
    class_weight: ClassWeight, classes: Array, codes: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """The weights times their class's factor, and the factors. `codes` skip rows of no weight."""
    places, present = codes.astype(np.intp), weights > 0
    totals = np.bincount(places, weights[present], len(classes)).astype(np.float64)
    factors, weights = weight_of_classes(class_weight, classes, totals), weights.copy()
    weights[present] *= factors[places]
    return weights, factors
