"""A few weighted rows that stand for a partition's y, so that one reading decides for them all."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from fastglm.core.checks import as_target, only, present_rows
from fastglm.core.errors import InputError
from fastglm.core.labels import encode_labels, holds_text, weight_of_classes
from fastglm.core.types import Array, Floats
from fastglm.design._matrix import Matrix
from fastglm.linear.classifiers import Classifier, SoftmaxRegression
from fastglm.linear.data import Data
from fastglm.linear.ordinal import OrdinalRegression, _declared_order
from fastglm.linear.reading import Batch, Response

# With more labels than this in one partition, y is first checked for being continuous.
MANY_LABELS = 1000


class Digest(NamedTuple):
    y: Array
    weights: Floats
    n_rows: int
    # The names of y's columns, and the order of its levels, if its type gives them.
    names: Any = None
    order: Any = None


def _unweighted(model: Any) -> Any:
    model = copy(model)
    model.class_weight = None
    return model


def digest_of(model: Any, y: Any, n_rows: int, weights: Floats | None) -> Digest:
    array, rows = as_target(y, n_rows, matrix_allowed=True), present_rows(weights)
    n_present, is_vector = n_rows if rows is None else len(rows), array.size == n_rows
    if isinstance(model, Classifier) and not (
        isinstance(model, SoftmaxRegression) and not is_vector
    ):
        array = only(array.ravel() if is_vector else as_target(array, n_rows, False), rows)
        labels, codes = model._labels_in(array, rows)
    elif is_vector and holds_text(array.ravel()):
        labels, codes = encode_labels(only(array.ravel(), rows), rows)
    else:
        return _digest_of_numbers(model, y, n_rows, weights)
    if len(labels) > MANY_LABELS:
        _unweighted(model)._read_response(y, n_rows, weights, None)
    totals = _class_totals(codes, only(weights, rows), len(labels))
    order = _declared_order(y) if isinstance(model, OrdinalRegression) else None
    return Digest(labels, totals, n_present, None, order)


def _class_totals(y: Floats, weights: Floats | None, k: int) -> Floats:
    return Data.of(Matrix(len(y)), y, weights).outcome_totals(k)


def _digest_of_numbers(model: Any, y: Any, n_rows: int, weights: Floats | None) -> Digest:
    """Counts of classes add up to one row. Of any other y, only the range matters."""
    response = _unweighted(model)._read_response(y, n_rows, weights, Batch(None, None))
    values = response.y
    if isinstance(model, Classifier):
        totals = _class_totals(values, only(response.weights, response.rows), 0)
        return Digest(totals[None], np.ones(1), len(values), getattr(y, "columns", None))
    ends = np.array([values.min(axis=0), values.max(axis=0)])
    return Digest(ends if response.results["_flat"] else ends.reshape(2, -1), np.ones(2), 2)


def agree_response(model: Any, digests: list[Digest], batch: Batch | None) -> Response:
    """The response to all partitions. What each must then share is written into the model."""
    if not digests:
        raise InputError("X has no rows that are complete and have weight.")
    y, weights = (np.concatenate([digest[field] for digest in digests]) for field in range(2))
    # Two copies of each label, if the rows have as many, show that y is not continuous.
    n_rows = min(2 * len(y), sum(digest.n_rows for digest in digests))
    copies = np.resize(np.arange(len(y)), n_rows)
    y, weights = y[copies], (weights / np.bincount(copies))[copies]
    if digests[0].names is not None:
        import pandas

        y = pandas.DataFrame(y, columns=digests[0].names)
    if isinstance(model, OrdinalRegression) and model.classes is None:
        model.classes = digests[0].order
    if isinstance(getattr(model, "class_weight", None), str):
        plain = _unweighted(model)._read_response(y, n_rows, weights, batch)
        classes = plain.results["classes_"]
        totals = _class_totals(plain.y, only(plain.weights, plain.rows), len(classes))
        factors = weight_of_classes(model.class_weight, classes, totals)
        model.class_weight = dict(zip(classes.tolist(), factors.tolist(), strict=True))
    return model._read_response(y, n_rows, weights, batch)
