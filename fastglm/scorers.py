"""Scorers for scikit-learn's searches and cross-validation: `scoring=scorers.span_f1`."""

from typing import Any

from fastglm import metrics


def flat_accuracy(model: Any, X: Any, y: Any) -> float:
    """The share of tokens that the model labels right."""
    return metrics.flat_accuracy_score(y, model.predict(X))


def sequence_accuracy(model: Any, X: Any, y: Any) -> float:
    """The share of sequences in which it labels every token right."""
    return metrics.sequence_accuracy_score(y, model.predict(X))


def span_f1(model: Any, X: Any, y: Any) -> float:
    """The F1 of its spans, over all types together."""
    return metrics.span_f1_score(y, model.predict(X))
