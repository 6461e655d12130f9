"""Scores for label sequences: by token, as sklearn-crfsuite names them, and by span.

A true label of None is unknown, and its token is left out.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from fastglm.core.checks import is_number, require
from fastglm.core.errors import InputError
from fastglm.structured.spans import spans_of
from fastglm.structured.tallies import Tally, aligned, flattened

__all__ = [
    "flat_accuracy_score",
    "flat_classification_report",
    "flat_f1_score",
    "flat_fbeta_score",
    "flat_precision_score",
    "flat_recall_score",
    "sequence_accuracy_score",
    "span_classification_report",
    "span_f1_score",
    "span_precision_score",
    "span_recall_score",
]

Labels = Iterable[Iterable[Any]]


def _of_tokens(y_true: Labels, y_pred: Labels) -> Tally:
    pairs = flattened(y_true, y_pred)
    tally = Tally(Counter(), Counter(), Counter())
    for (true, predicted), count in Counter(pairs).items():
        tally.true[true] += count
        tally.predicted[predicted] += count
        tally.right[true] += count * (true == predicted)
    return tally


def _of_spans(y_true: Labels, y_pred: Labels) -> Tally:
    tally = Tally(Counter(), Counter(), Counter())
    for i, (true, predicted) in enumerate(aligned(y_true, y_pred)):
        if None in true:
            raise InputError(
                f"y_true has None in sequence {i}, position {true.index(None)}. "
                "Spans need every label."
            )
        true_spans, predicted_spans = set(spans_of(true)), set(spans_of(predicted))
        for counter, spans in zip(
            tally, (true_spans, predicted_spans, true_spans & predicted_spans), strict=True
        ):
            counter.update(kind for kind, _, _ in spans)
    return tally


def flat_accuracy_score(y_true: Labels, y_pred: Labels) -> float:
    """The share of tokens whose label is right."""
    tally = _of_tokens(y_true, y_pred)
    return tally.right.total() / tally.true.total()


def sequence_accuracy_score(y_true: Labels, y_pred: Labels) -> float:
    """The share of sequences whose labels are all right."""
    right = [
        all(a is None or a == b for a, b in zip(true, predicted, strict=True))
        for true, predicted in aligned(y_true, y_pred)
    ]
    return sum(right) / max(len(right), 1)


def flat_fbeta_score(y_true: Labels, y_pred: Labels, beta: float, **options: Any) -> Any:
    """`average`, `labels`, `pos_label` and `zero_division` are as in scikit-learn."""
    require(is_number(beta, least=0), "beta", "at least 0", beta)
    return _of_tokens(y_true, y_pred).score(beta**2 / (1 + beta**2), **options)


def flat_precision_score(y_true: Labels, y_pred: Labels, **options: Any) -> Any:
    """The options are `flat_fbeta_score`'s."""
    return _of_tokens(y_true, y_pred).score(0.0, **options)


def flat_recall_score(y_true: Labels, y_pred: Labels, **options: Any) -> Any:
    """The options are `flat_fbeta_score`'s."""
    return _of_tokens(y_true, y_pred).score(1.0, **options)


def flat_f1_score(y_true: Labels, y_pred: Labels, **options: Any) -> Any:
    """The options are `flat_fbeta_score`'s."""
    return _of_tokens(y_true, y_pred).score(0.5, **options)


def flat_classification_report(
    y_true: Labels, y_pred: Labels, labels: Sequence[Any] | None = None, **options: Any
) -> Any:
    """`digits`, `target_names`, `output_dict` and `zero_division` are as in scikit-learn."""
    return _of_tokens(y_true, y_pred).report(labels, True, **options)


def span_precision_score(y_true: Labels, y_pred: Labels, **options: Any) -> Any:
    """The options are `span_f1_score`'s."""
    return _of_spans(y_true, y_pred).score(0.0, **{"average": "micro", **options})


def span_recall_score(y_true: Labels, y_pred: Labels, **options: Any) -> Any:
    """The options are `span_f1_score`'s."""
    return _of_spans(y_true, y_pred).score(1.0, **{"average": "micro", **options})


def span_f1_score(y_true: Labels, y_pred: Labels, **options: Any) -> Any:
    """A span is right if its type and both ends are. Labels are BIO, IOB1, BIOES or BILOU.

    `average` is "micro" by default, and `labels` picks types such as "PER".
    """
    return _of_spans(y_true, y_pred).score(0.5, **{"average": "micro", **options})


def span_classification_report(
    y_true: Labels, y_pred: Labels, labels: Sequence[str] | None = None, **options: Any
) -> Any:
    """A row for each type of span. The options are `flat_classification_report`'s."""
    return _of_spans(y_true, y_pred).report(labels, False, **options)
