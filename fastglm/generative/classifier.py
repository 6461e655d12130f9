"""Bayes' rule over classes, for naive Bayes and the discriminants."""

from typing import Any

import numpy as np

from fastglm.backends.lazy import lazily
from fastglm.backends.parts import Parts, Whole, mean_over
from fastglm.core.checks import as_floats, as_target, only, present_rows, require
from fastglm.core.labels import accuracy, encode_labels
from fastglm.core.types import Array, Floats
from fastglm.design.tables import Table, as_table
from fastglm.generative._scores import LOG_PROBABILITIES, PROBABILITIES, TOP_CLASS
from fastglm.generative.data import Input, Model, read_table


def read_classes(inputs: Parts[Input], known: Array | None = None) -> tuple[Array, Parts[Input]]:
    """The classes, and the inputs with the number of the class of each row with weight as y."""
    if isinstance(inputs, Whole):
        classes, numbered = _numbered(inputs.value, known)
        return classes, Whole(numbered)
    if known is None:
        known = inputs.reduce(
            lambda rows: _numbered(rows, None)[0],
            lambda *two: encode_labels(np.concatenate(two))[0],
        )
    return known, inputs.map(lambda rows: _numbered(rows, known)[1])


def _numbered(rows: Input, known: Array | None) -> tuple[Array, Input]:
    present, y = present_rows(rows.weights), as_target(rows.y, rows.table.n_rows, False)
    classes, codes = encode_labels(only(y, present), present, known)
    return classes, Input(rows.table, rows.weights, codes.astype(np.int32))


def as_priors(priors: Any, totals: Floats) -> Floats:
    if priors is None:
        return totals / totals.sum()
    given = as_floats(priors, "priors")
    valid = given.shape == totals.shape and (given >= 0).all() and abs(given.sum() - 1) < 1e-6
    require(bool(valid), "priors", f"{len(totals)} probabilities that add up to 1", priors)
    return given / given.sum()


class BayesClassifier(Model):
    _estimator_type = "classifier"

    def _evaluate(self, table: Table, output: int, weights: Floats | None = None) -> Floats:
        """An output of the scores, for the rows that have weight."""
        raise NotImplementedError

    def _output(self, X: Any, output: int) -> Floats:
        self._result("classes_")
        return self._evaluate(as_table(X), output)

    @lazily
    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        return self._result("classes_")[self._output(X, TOP_CLASS).astype(np.intp)]

    @lazily
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        return self._output(X, PROBABILITIES)

    @lazily
    def predict_log_proba(self, X: Any) -> Floats:
        """The log of `predict_proba`, finite even where that rounds to zero."""
        return self._output(X, LOG_PROBABILITIES)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of rows whose class is predicted."""
        self._result("classes_")
        return mean_over(self._accuracy, X, y=y, sample_weight=sample_weight)

    def _accuracy(self, X: Any, y: Any, sample_weight: Any) -> tuple[float, float]:
        table, weights = read_table(X, sample_weight)
        rows = present_rows(weights)
        labels = only(as_target(y, table.n_rows, False), rows)
        places = self._evaluate(table, TOP_CLASS, weights)
        share = accuracy(
            encode_labels(labels, rows), self._result("classes_"), places, only(weights, rows)
        )
        return share, table.n_rows if weights is None else weights.sum()
