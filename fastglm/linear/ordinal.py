"""Regression of ordered classes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from fastglm.backends.lazy import lazily
from fastglm.backends.threads import share_out
from fastglm.core.checks import as_array, as_floats, as_target, check_choice, finite_range
from fastglm.core.errors import InputError, ParameterError, listing
from fastglm.core.labels import encode_labels, holds_text
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats, Indices
from fastglm.families._likelihoods import ordered_probabilities
from fastglm.families.distributions import Cumulative
from fastglm.linear._passes import PREDICTOR
from fastglm.linear.classifiers import Classifier
from fastglm.linear.reading import Batch, Response


@dataclass(eq=False, repr=False)
class OrdinalRegression(Classifier):
    """P(y <= class j) = F(thresholds_[j] - X @ coef - offset), as in R's `clm` and `polr`.

    The thresholds take the place of the intercept, so `fit_intercept` has no effect.

    Parameters
    ----------
    link : "logit", "probit" or "cloglog"
        The inverse of F.
    classes : list, optional
        The labels from lowest to highest. Numbers and ordered categoricals need none.
    class_weight : None, "balanced" or a mapping from class to weight
    """

    _: KW_ONLY
    link: str = "logit"
    classes: Sequence[Any] | None = None

    def _read_response(
        self, y: Any, n_rows: int, weights: Floats | None, batch: Batch | None
    ) -> Response:
        check_choice("link", self.link, ("logit", "probit", "cloglog"))
        order = batch.classes if batch else None
        if order is None:
            declared = _declared_order(y) if self.classes is None else self.classes
            order = None if declared is None else _as_order(declared)
        if batch and order is not None:
            batch = batch._replace(classes=order)

        def encode(y: Array, rows: Indices | None, known: Array | None) -> tuple[Array, Floats]:
            return _encode_in_order(y, rows, order, keep_absent=known is not None)

        response = self._read_labels(as_target(y, n_rows, False), weights, batch, encode)
        distribution = Cumulative(len(response.results["classes_"]))
        return response._replace(distribution=distribution, link=self.link)

    def _as_classes(self, classes: Any) -> Array:
        return _as_order(classes)

    def _labels_in(self, y: Array, rows: Indices | None) -> tuple[Array, Floats]:
        return _encode_any(y, rows)

    @property
    def _has_flat_coef(self) -> bool:
        return True

    @property
    def thresholds_(self) -> Floats:
        """The rising points that part the classes, one fewer than there are classes."""
        thresholds = self._fitted().thresholds
        assert thresholds is not None
        return thresholds

    def predict_latent(self, X: Any, offset: Any = None) -> Floats:
        """X @ coef + offset, on the scale of `thresholds_`. Higher values mean higher classes."""
        return self._predict(X, offset, PREDICTOR)

    def _probabilities(self, eta: Floats, in_logs: bool) -> Floats:
        link, thresholds = self._fitted().link, self.thresholds_
        shape = (len(eta), len(thresholds) + 1)
        require_memory(8 * shape[0] * shape[1], "The prediction", "Predict fewer rows at a time.")
        out = np.empty(shape)

        def fill(_: None, start: int, stop: int) -> None:
            ordered_probabilities(link, thresholds, eta, out, in_logs, start, stop)

        share_out(len(eta), 5 * shape[1], lambda: None, fill)
        return out

    @lazily
    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        return self._probabilities(self.predict_latent(X, offset), in_logs=False)

    @lazily
    def predict_log_proba(self, X: Any, offset: Any = None) -> Floats:
        """The log of `predict_proba`, finite even where that rounds to zero."""
        return self._probabilities(self.predict_latent(X, offset), in_logs=True)

    @lazily
    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """The log odds of the second class if there are two, else `predict_log_proba`."""
        logs = self.predict_log_proba(X, offset)
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    @property
    def _has_top_class(self) -> bool:
        return False

    def _choose(self, eta: Floats) -> Array:
        return self._probabilities(eta, in_logs=False).argmax(axis=1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # the checks' classes have no order
        return tags


def _declared_order(y: Any) -> Any:
    """The levels of an ordered pandas categorical, a Polars Enum or an ordered Arrow dictionary."""
    dtype = getattr(y, "dtype", None)
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        return dtype.categories.to_list()  # type: ignore[union-attr]
    if getattr(getattr(y, "type", None), "ordered", False):
        whole = y.unify_dictionaries().combine_chunks() if hasattr(y, "chunks") else y
        return whole.dictionary.to_pylist()
    return None


def _as_order(classes: Any) -> Array:
    order = as_array(classes, "classes")
    if order.ndim != 1 or len(set(order.tolist())) < len(order):
        raise ParameterError(f"classes must list each label once, lowest first, not {classes!r}.")
    return order


def _encode_any(y: Array, rows: Indices | None) -> tuple[Array, Floats]:
    """As `encode_labels`, but fractions such as half stars are labels too."""
    if y.dtype.kind == "f":
        finite_range(as_floats(y, "y"), "y", rows)
        if (y != np.floor(y)).any():
            labels, codes = np.unique(y, return_inverse=True)
            return labels, codes.astype(np.float64)
    return encode_labels(y, rows)


def _encode_in_order(
    y: Array, rows: Indices | None, order: Array | None, keep_absent: bool
) -> tuple[Array, Floats]:
    labels, codes = _encode_any(y, rows)
    if order is None:
        if holds_text(labels):
            raise InputError(
                f"y holds text without an order: {listing(labels)}. Pass classes=[lowest, ..., "
                "highest] to OrdinalRegression, or make y an ordered categorical."
            )
        if labels.dtype.kind == "f" and 2 * len(labels) > len(y) and (labels % 1).any():
            raise InputError(
                f"Unknown label type: continuous. y has {len(labels):,} different values in "
                f"{len(y):,} rows. Band them, or list them in classes=."
            )
        return labels, codes
    place_of = {label: place for place, label in enumerate(order.tolist())}
    if unknown := [label for label in labels.tolist() if label not in place_of]:
        raise InputError(f"y has {listing(unknown)}, but the classes are {listing(order)}.")
    places = np.array([place_of[label] for label in labels.tolist()])
    if not keep_absent:
        kept, places = np.unique(places, return_inverse=True)
        order = order[kept]
    return order, places.astype(np.float64)[codes.astype(np.intp)]
