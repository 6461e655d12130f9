"""Scorers for scikit-learn's searches and cross-validation: `scoring=scorers.span_f1`."""

from typing import Any

from fastglm import metrics


def flat_accuracy(model: Any, X: Any, y: Any) -> float:
    return metrics.flat_accuracy_score(y, model.predict(X))


def sequence_accuracy(model: Any, X: Any, y: Any) -> float:
    return metrics.sequence_accuracy_score(y, model.predict(X))


def span_f1(model: Any, X: Any, y: Any) -> float:
    return metrics.span_f1_score(y, model.predict(X))
