"""Precision, recall and F scores from counts by label."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fastglm.core.checks import require
from fastglm.core.errors import InputError, ParameterError, listing
from fastglm.structured.batch import as_lists

AVERAGES = ("binary", "micro", "macro", "weighted", None)
# The share of recall in each column of a report.
COLUMNS = {"precision": 0.0, "recall": 1.0, "f1-score": 0.5}


def aligned(y_true: Any, y_pred: Any) -> list[tuple[Sequence[Any], Sequence[Any]]]:
    true, predicted = as_lists(y_true, "y_true"), as_lists(y_pred, "y_pred")
    if len(true) != len(predicted):
        raise InputError(f"y_true has {len(true):,} sequences, but y_pred has {len(predicted):,}.")
    pairs = list(zip(true, predicted, strict=True))
    for i, (a, b) in enumerate(pairs):
        if len(a) != len(b):
            raise InputError(f"Sequence {i} has {len(a)} labels in y_true, but {len(b)} in y_pred.")
    return pairs


def flattened(y_true: Any, y_pred: Any) -> list[tuple[Any, Any]]:
    """(true, predicted) for each token whose label is known."""
    pairs = chain.from_iterable(zip(a, b, strict=True) for a, b in aligned(y_true, y_pred))
    if not (known := [pair for pair in pairs if pair[0] is not None]):
        raise InputError("y_true has no known label to score.")
    return known


class Tally(NamedTuple):
    true: Counter[Any]
    predicted: Counter[Any]
    right: Counter[Any]

    def _labels(self, labels: Iterable[Any] | None) -> list[Any]:
        return sorted(self.true.keys() | self.predicted.keys()) if labels is None else list(labels)

    def score(
        self,
        recall_share: float,
        average: str | None = "binary",
        labels: Iterable[Any] | None = None,
        pos_label: Any = 1,
        zero_division: float | str = 0.0,
    ) -> Any:
        """The weighted harmonic mean of precision and recall."""
        require(average in AVERAGES, "average", f"one of {listing(AVERAGES)}", average)
        if average == "binary":
            seen, labels = self._labels(None), [pos_label]
            if len({*seen, pos_label}) > 2:
                raise ParameterError(
                    f"average='binary' needs two labels, one of them pos_label={pos_label!r}, but "
                    f"there are {listing(seen)}. Use average='micro', 'macro' or 'weighted'."
                )
        labels = self._labels(labels)
        counts = np.array([[counter[label] for label in labels] for counter in self], float)
        true, predicted, right = counts.sum(axis=1, keepdims=True) if average == "micro" else counts
        divisor = recall_share * true + (1 - recall_share) * predicted
        undefined = 0.0 if zero_division == "warn" else float(zero_division)
        scores = np.divide(right, divisor, out=np.full(len(true), undefined), where=divisor > 0)
        if average is None:
            return scores
        kept = ~np.isnan(scores)
        weights = true[kept] if average == "weighted" and true[kept].any() else None
        return float(np.average(scores[kept], weights=weights)) if kept.any() else undefined

    def report(
        self,
        labels: Iterable[Any] | None,
        by_token: bool,
        digits: int = 2,
        target_names: Sequence[str] | None = None,
        output_dict: bool = False,
        zero_division: float | str = 0.0,
    ) -> Any:
        labels = self._labels(labels)
        names = list(map(str, labels if target_names is None else target_names))
        require(len(names) == len(labels), "target_names", "a name for each label", target_names)

        def row(average: str, among: list[Any]) -> dict[str, float]:
            scores = {
                column: self.score(share, average, among, zero_division=zero_division)
                for column, share in COLUMNS.items()
            }
            return scores | {"support": sum(self.true[label] for label in among)}

        rows = [(name, row("micro", [label])) for name, label in zip(names, labels, strict=True)]
        means = [(f"{kind} avg", row(kind, labels)) for kind in ("micro", "macro", "weighted")]
        is_accuracy = by_token and set(labels) >= set(self._labels(None))
        if output_dict:
            first = ("accuracy", means[0][1]["recall"]) if is_accuracy else means[0]
            return dict([*rows, first, *means[1:]])

        def cells(name: str, values: dict[str, float]) -> list[str]:
            return [name, *(f"{values[c]:.{digits}f}" for c in COLUMNS), str(values["support"])]

        table = [["", *COLUMNS, "support"], [], *(cells(*item) for item in rows), []]
        table += [cells(*item) for item in means]
        if is_accuracy:
            table[-3][:3] = "accuracy", "", ""
        width = max(len(line[0]) for line in table if line)
        lines = (
            f"{line[0]:>{width}} " + "".join(f" {cell:>9}" for cell in line[1:]) if line else ""
            for line in table
        )
        return "\n".join(lines) + "\n"
