"""Logistic and softmax regression."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fastglm.backends.lazy import lazily, lazy_output
from fastglm.backends.parts import is_dask, mean_over
from fastglm.core.checks import (
    as_floats,
    as_target,
    as_weights,
    check_flag,
    finite_range,
    is_number,
    present_rows,
    refuse_first,
)
from fastglm.core.errors import InputError, ParameterError, listing, shown
from fastglm.core.labels import ClassWeight, accuracy, encode_labels, weigh_rows, weight_of_classes
from fastglm.core.types import Array, Floats, Indices
from fastglm.design.missing import missing_rows
from fastglm.families.distributions import BINOMIAL, Multinomial
from fastglm.linear._passes import PREDICTOR, PROBABILITIES, TOP_CLASS
from fastglm.linear.data import Data
from fastglm.linear.fitting import Fit
from fastglm.linear.model import LinearModel
from fastglm.linear.predictor import Predictor
from fastglm.linear.problem import Problem, y_of
from fastglm.linear.reading import Batch, Posed, Response
from fastglm.linear.strategy import Settings
from fastglm.optim.rules import Rule

Encoder = Callable[[Array, Indices | None, Array | None], tuple[Array, Floats]]


@dataclass(eq=False, repr=False)
class Classifier(LinearModel):
    _estimator_type: ClassVar[Literal["classifier"]] = "classifier"

    _: KW_ONLY
    class_weight: ClassWeight = None

    def _read_labels(
        self,
        y: Array,
        weights: Floats | None,
        batch: Batch | None,
        encode: Encoder = encode_labels,
        weigh_classes: bool = True,
    ) -> Response:
        """The softmax response to a vector of labels."""
        if batch and batch.classes is None:
            raise InputError("The first call of partial_fit needs classes=, with every label.")
        known, class_weight = batch.classes if batch else None, self.class_weight
        if known is not None and isinstance(class_weight, Mapping):
            # An earlier fit left out the classes without weight.
            gone = [
                label for label, w in class_weight.items() if w == 0 and label not in known.tolist()
            ]
            class_weight = {label: w for label, w in class_weight.items() if label not in gone}
            if gone:
                kept = 1.0 if weights is None else weights
                weights = as_weights(np.where(np.isin(y, gone), 0.0, kept), len(y))
        rows = present_rows(weights)
        classes, codes = encode(y if rows is None else y[rows], rows, known)
        _require_two(classes)
        if weigh_classes and class_weight is not None:
            weights = np.ones(len(y)) if weights is None else weights
            weights, factors = weigh_rows(class_weight, classes, codes, weights)
            if not factors.all():
                _require_two(classes[factors > 0])
                return self._read_labels(y, as_weights(weights, len(y)), batch, encode, False)
        distribution = Multinomial(len(classes))
        return Response(codes, rows, weights, distribution, "logit", {"classes_": classes})

    def _describe(self, fit: Fit, predictor: Predictor, results: dict[str, Any]) -> None:
        cross_entropy = fit.deviance
        results["deviance_"] = self._deviance(fit.problem, cross_entropy)
        results["log_likelihood_"] = -cross_entropy / 2

    def _deviance(self, problem: Problem, twice_loss: Any) -> Any:
        if problem.likelihood.y_width == 1:
            return twice_loss
        entropy = problem.data.total_weight * problem.data.mean_of(_entropies).sum()
        return np.maximum(twice_loss - 2 * entropy, 0.0)

    @property
    def _has_top_class(self) -> bool:
        """Whether the prediction is the class of the greatest linear predictor."""
        return self._cutoffs() is None

    def _labels_in(self, y: Array, rows: Indices | None) -> tuple[Array, Floats]:
        return encode_labels(y, rows)

    def _cutoffs(self) -> Floats | None:
        """What each linear predictor must exceed, if the most probable class is not the answer."""
        return None

    def _choose(self, eta: Floats) -> Array:
        """The predicted place among the classes."""
        cutoffs = self._cutoffs()
        eta = eta if cutoffs is None else eta - cutoffs
        return eta > 0 if eta.ndim == 1 else eta.argmax(axis=1)

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> Self:
        """One epoch of gradient descent on this batch. The first call needs all the `classes`."""
        if isinstance(self.class_weight, str):
            raise ParameterError(
                "partial_fit cannot balance classes whose totals it has not seen. "
                "Pass class_weight as a mapping from class to weight."
            )
        return self._partial_fit(X, y, sample_weight, offset, classes)

    @lazily
    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """The log odds of the second class if there are two, else a score for each class."""
        eta = self._predict(X, offset, PREDICTOR)
        return eta[:, 1] - eta[:, 0] if eta.shape[1:] == (2,) else eta

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        return self._predict(X, offset, PROBABILITIES)

    @lazily
    def predict_log_proba(self, X: Any, offset: Any = None) -> Floats:
        """The log of `predict_proba`, finite even where that rounds to zero."""
        from scipy.special import log_expit, log_softmax

        eta = self._predict(X, offset, PREDICTOR)
        return log_expit(np.outer(eta, [-1, 1])) if eta.ndim == 1 else log_softmax(eta, axis=1)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The class of each row, or NaN for one that `missing="drop"` leaves out."""
        if type(X) is not np.ndarray and is_dask(X):
            return lazy_output(self, "_predict_in_one_type", X, {"offset": offset})
        drops, classes = self._fitted().schema.missing == "drop", self.__dict__["classes_"]
        if self._has_top_class:
            places = scores = self._predict(X, offset, TOP_CLASS)
        else:
            places = self._choose(scores := self._predict(X, offset, PREDICTOR))
        if not drops or not (gaps := missing_rows(scores)).any():
            return classes[places.astype(np.intp)]
        return np.where(gaps, np.nan, _for_gaps(classes)[np.where(gaps, 0, places).astype(np.intp)])

    def _predict_in_one_type(self, X: Any, offset: Any) -> Array:
        """That is the same for partitions with and without gaps."""
        labels = self.predict(X, offset)
        return _for_gaps(labels) if self._fitted().schema.missing == "drop" else labels

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """The weighted share of rows whose class is predicted."""
        self._fitted()
        return mean_over(self._accuracy, X, y=y, sample_weight=sample_weight, offset=offset)

    def _accuracy(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[float, float]:
        eta, _, weights, rows, n_rows, y = self._rows_to_score(X, y, sample_weight, offset)
        y = as_target(y, n_rows, matrix_allowed=eta.ndim > 1)
        y, places = y if rows is None else y[rows], self._choose(eta)
        if y.shape == eta.shape and y.ndim > 1:
            counts = _as_counts(y, rows) * (1.0 if weights is None else weights[:, None])
            return float(counts[np.arange(len(y)), places].sum() / counts.sum()), counts.sum()
        encoded = self._labels_in(as_target(y, len(y), matrix_allowed=False), rows)
        share = accuracy(encoded, self.__dict__["classes_"], places, weights)
        return share, len(y) if weights is None else weights.sum()


def _for_gaps(labels: Array) -> Array:
    return labels.astype(np.float64 if labels.dtype.kind in "iuf" else object)


def _entropies(data: Data) -> Floats:
    shares = y_of(data)
    return -shares * np.log(np.where(shares > 0, shares, 1))


def _require_two(classes: Array) -> None:
    if len(classes) < 2:
        found = f"only one class, {shown(classes[0])}" if len(classes) else "no class"
        raise InputError(f"The rows with weight have {found}. A classifier needs two or more.")


def _as_counts(y: Array, rows: Indices | None) -> Floats:
    counts = as_floats(y, "y")
    if finite_range(counts, "y", rows)[0] < 0:
        refuse_first(counts < 0, counts, "y", "Counts and probabilities cannot be negative.", rows)
    return counts


@dataclass(eq=False, repr=False)
class LogisticRegression(Classifier):
    """P(second class) = 1 / (1 + exp(-intercept - X @ coef)); softmax for more than two classes.

    Parameters
    ----------
    threshold : float or "prior"
        Predict the second class where its probability exceeds this. "prior" is that class's
        weighted share of the training rows; with more classes it picks the greatest ratio of
        probability to share.
    firth : bool
        Maximise the likelihood times Jeffreys' prior, which lessens the bias of small samples and
        keeps coefficients finite under separation. It needs two classes and no other penalty.
    class_weight : None, "balanced" or a mapping from class to weight
    """

    _: KW_ONLY
    threshold: float | Literal["prior"] = 0.5
    firth: bool = False

    def _check_parameters(self, streaming: bool, on_path: bool = False) -> Rule | None:
        rule = super()._check_parameters(streaming, on_path)
        if self.firth is not False:
            check_flag("firth", self.firth)
            alone = self.alpha in ("auto", 0) and self.bounds is None and not on_path
            if self.firth and not (alone and rule is None and self.solver in ("auto", "newton")):
                raise ParameterError(
                    "firth=True is a penalty of its own, fitted by Newton's method. It takes no "
                    "alpha, bounds, path, partial_fit or other solver."
                )
        return rule

    def _solve(self, X: Any, posed: Posed, settings: Settings) -> Fit:
        if not self.firth:
            return super()._solve(X, posed, settings)
        if posed.problem.likelihood.coupled:
            classes = posed.results["classes_"]
            raise ParameterError(f"firth=True needs two classes, but y has {listing(classes)}.")
        from fastglm.linear.firth import fit_firth

        return fit_firth(posed.problem, settings)

    def _read_response(
        self, y: Any, n_rows: int, weights: Floats | None, batch: Batch | None
    ) -> Response:
        y, rows, weights, softmax, link, results = self._read_labels(
            as_target(y, n_rows, matrix_allowed=False), weights, batch
        )
        n_classes = len(results["classes_"])
        self._check_threshold(n_classes)
        return Response(y, rows, weights, BINOMIAL if n_classes == 2 else softmax, link, results)

    def _describe(self, fit: Fit, predictor: Predictor, results: dict[str, Any]) -> None:
        super()._describe(fit, predictor, results)
        stream = results["_stream"]
        if fit.problem.likelihood.coupled:
            prior = stream.y_total / stream.weight if stream else fit.problem.mean_y()
        else:
            data = fit.problem.data
            share = (
                stream.y_total[0] / stream.weight if stream else data.y_total() / data.total_weight
            )
            prior = np.array([1 - share, share])
        results["class_prior_"] = prior

    def _check_threshold(self, n_classes: int) -> None:
        threshold = self.threshold
        if type(threshold) is float and threshold == 0.5:
            return
        if not (threshold == "prior" if type(threshold) is str else is_number(threshold, 0)):
            raise ParameterError(f"threshold must be 'prior' or a probability, not {threshold!r}.")
        if threshold not in ("prior", 0.5) and (n_classes > 2 or not 0 < float(threshold) < 1):
            raise ParameterError(
                f"threshold={threshold!r} must lie between 0 and 1, and needs two classes; "
                f"y has {n_classes}."
            )

    def _cutoffs(self) -> Floats | None:
        if self.threshold == 0.5:
            return None
        prior = self.__dict__["class_prior_"].clip(1e-300, 1 - 1e-16)  # a stream may lack a class
        self._check_threshold(len(prior))
        if len(prior) > 2:
            return np.log(prior)
        threshold = prior[1] if self.threshold == "prior" else self.threshold
        return np.log([threshold / (1 - threshold)])


@dataclass(eq=False, repr=False)
class SoftmaxRegression(Classifier):
    """P(class c) is proportional to exp(intercept[c] + X @ coef[c]), fitted by cross-entropy.

    y holds labels, or a row of probabilities or counts for each row of X.

    Parameters
    ----------
    reference : a class, optional
        Express the same fit against this class, whose row of `coef_` is then zero. By default
        the rows sum to zero.
    class_weight : None, "balanced" or a mapping from class to weight
    """

    _: KW_ONLY
    reference: Any = None

    def _read_response(
        self, y: Any, n_rows: int, weights: Floats | None, batch: Batch | None
    ) -> Response:
        names = getattr(y, "column_names", getattr(y, "columns", None))
        y = as_target(y, n_rows, matrix_allowed=True)
        if y.ndim == 1 or y.shape[1] == 1:
            response = self._read_labels(as_target(y, n_rows, matrix_allowed=False), weights, batch)
        else:
            classes = np.arange(y.shape[1]) if names is None else np.array(list(names))
            response = self._read_counts(y, classes, weights, whole=batch is None)
        classes = response.results["classes_"]
        if self.reference is not None and self.reference not in classes.tolist():
            raise ParameterError(
                f"reference is {self.reference!r}, but the classes are {listing(classes)}."
            )
        if self.reference is not None and self.bounds is not None:
            raise ParameterError("bounds hold for the fit's own rows, so they take no reference.")
        return response

    def _read_counts(
        self, y: Array, classes: Array, weights: Floats | None, whole: bool
    ) -> Response:
        """Each row becomes shares that sum to 1, and its total becomes weight."""
        rows = present_rows(weights)
        present = slice(None) if rows is None else rows
        counts = np.zeros(y.shape)
        counts[present] = _as_counts(y[present], rows)
        if weights is not None:
            counts *= weights[:, None]
        if self.class_weight is not None and (counts.any(axis=0).all() or not whole):
            counts *= weight_of_classes(self.class_weight, classes, counts.sum(axis=0))
        if whole and len(empty := classes[~counts.any(axis=0)]):
            raise InputError(f"The class {listing(empty)} never occurs. Drop its column from y.")
        weights = as_weights(counts.sum(axis=1), len(y), "the row totals of y")
        rows = present_rows(weights)
        present = slice(None) if rows is None else rows
        shares = counts[present] / weights[present, None]
        distribution = Multinomial(len(classes))
        return Response(shares, rows, weights, distribution, "logit", {"classes_": classes})

    def _express(self, coef: Floats, results: dict[str, Any]) -> None:
        if self.reference is not None:
            place = results["classes_"].tolist().index(self.reference)
            coef -= coef[..., [place]]
