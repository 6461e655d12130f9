"""Bayes' rule over classes, for naive Bayes and the discriminants."""

from typing import Any

import numpy as np

from fastglm.core.checks import as_floats, as_target, only, present_rows, require
from fastglm.core.labels import accuracy, encode_labels
from fastglm.core.types import Array, Floats
from fastglm.design.tables import Table, as_table
from fastglm.generative._scores import LOG_PROBABILITIES, PROBABILITIES, TOP_CLASS
from fastglm.generative.data import Model, read_table


def read_classes(
    y: Any, n_rows: int, weights: Floats | None, known: Array | None = None
) -> tuple[Array, Array]:
    """The classes, and the class of each row that has weight."""
    rows = present_rows(weights)
    classes, codes = encode_labels(only(as_target(y, n_rows, False), rows), rows, known)
    return classes, codes.astype(np.int32)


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

    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        return self._result("classes_")[self._output(X, TOP_CLASS).astype(np.intp)]

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        return self._output(X, PROBABILITIES)

    def predict_log_proba(self, X: Any) -> Floats:
        """The log of `predict_proba`, finite even where that rounds to zero."""
        return self._output(X, LOG_PROBABILITIES)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of rows whose class is predicted."""
        classes = self._result("classes_")
        table, weights = read_table(X, sample_weight)
        rows = present_rows(weights)
        labels = only(as_target(y, table.n_rows, False), rows)
        places = self._evaluate(table, TOP_CLASS, weights)
        return accuracy(encode_labels(labels, rows), classes, places, only(weights, rows))
