"""Generalised linear models of a number."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np

from fastglm.backends.lazy import lazy_output
from fastglm.backends.parts import in_parts, is_dask
from fastglm.core.checks import (
    as_array,
    as_floats,
    as_target,
    as_weights,
    check_choice,
    finite_range,
    present_rows,
    refuse_first,
)
from fastglm.core.errors import InputError, listing
from fastglm.core.labels import encode_labels, holds_text
from fastglm.core.progress import Progress
from fastglm.core.types import Array, Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.families.distributions import (
    BINOMIAL,
    GAUSSIAN,
    POISSON,
    Distribution,
    NegativeBinomial,
    Sizes,
    as_distribution,
)
from fastglm.families.links import LINKS
from fastglm.linear._passes import MEAN, NO_CURVATURE
from fastglm.linear.data import Data
from fastglm.linear.fitting import Fit, fit_coefficients
from fastglm.linear.model import LinearModel
from fastglm.linear.predictor import Predictor
from fastglm.linear.problem import Problem, y_of
from fastglm.linear.reading import Batch, Response
from fastglm.linear.strategy import Settings


@dataclass(eq=False, repr=False)
class Regressor(LinearModel):
    _estimator_type: ClassVar[Literal["regressor"]] = "regressor"

    _: KW_ONLY
    link: str | None = None

    def _distribution(self) -> Distribution:
        raise NotImplementedError

    def _read_response(
        self, y: Any, n_rows: int, weights: Floats | None, batch: Batch | None
    ) -> Response:
        distribution = self._distribution()
        link = distribution.default_link if self.link is None else self.link
        check_choice("link", link, LINKS)
        if distribution is BINOMIAL:
            y, weights = _as_proportions(y, n_rows, weights)
        rows = present_rows(weights)
        y = as_target(y, n_rows, matrix_allowed=distribution is GAUSSIAN and link == "identity")
        y = y if rows is None else y[rows]
        results: dict[str, Any] = {"_flat": y.ndim == 1}
        if distribution is BINOMIAL and holds_text(y):
            results["classes_"], y = encode_labels(y, rows, batch.classes if batch else None)
            if len(results["classes_"]) != 2:
                raise InputError(
                    "The binomial family needs two classes, but y has "
                    f"{listing(results['classes_'])}. LogisticRegression takes more."
                )
        y, low, high = _as_outcome(y, distribution, rows)
        if not batch and low == high and high in (distribution.low, distribution.high):
            raise InputError(
                f"y is {high:g} in every row: only one class of outcome, and so nothing to fit."
            )
        return Response(y, rows, weights, distribution, link, results)

    def _describe(self, fit: Fit, predictor: Predictor, results: dict[str, Any]) -> None:
        problem, data = fit.problem, fit.problem.data
        distribution, deviance = problem.distribution, fit.deviance
        results.update(_model=(distribution, problem.link), deviance_=deviance)
        row_total = data.parts.reduce(lambda part: distribution.row_total(y_of(part), part.weights))
        sizes = Sizes(data.matrix.n_rows, data.total_weight, row_total)
        if problem.likelihood.y_width == 1:
            results["log_likelihood_"] = distribution.log_likelihood(sizes, deviance)
        else:
            # Each target has a variance of its own.
            squares = data.mean_of(problem.by_part(_squared_errors, fit.minimum.x))
            results["log_likelihood_"] = sum(
                distribution.log_likelihood(sizes, own) for own in data.total_weight * squares
            )
        if isinstance(distribution, NegativeBinomial):
            results["dispersion_"] = distribution.dispersion

    @property
    def _has_flat_coef(self) -> bool:
        return self.__dict__["_flat"]

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> Self:
        """One epoch of gradient descent on this batch, going on from the earlier ones."""
        return self._partial_fit(X, y, sample_weight, offset, None)

    def predict(self, X: Any, offset: Any = None) -> Floats:
        """The mean of y for each row. `offset=0` gives rates, whatever offset the fit had."""
        means = self._predict(X, offset, MEAN)
        if means.ndim == 2 or self.__dict__["_flat"]:
            return means
        return lazy_output(self, "predict", X, {"offset": offset}) if is_dask(X) else means[:, None]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """D^2: the share of the intercept-only deviance that is explained; R^2 for least squares.

        Several targets give the mean of their scores.
        """
        self._fitted()
        blocks = in_parts(X, reads_once=False, y=y, sample_weight=sample_weight, offset=offset)
        scored = blocks.map(lambda block: self._scored(**block)).shelved()
        distribution, link = self.__dict__["_model"]
        scores = []
        for c in range(self._fitted().coef.shape[1]):
            null, fitted = (Data.joining(scored.map(partial(_target, c, at))) for at in (2, 3))
            problem = Problem(null, distribution, link, distribution.likelihood(link), np.arange(1))
            scores.append(_explained_share(problem, fitted))
        return float(np.mean(scores))

    def _scored(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> tuple[Any, ...]:
        """y, the weights, the offset and the linear predictors of the rows with weight."""
        eta, offset, weights, rows, n_rows, y = self._rows_to_score(X, y, sample_weight, offset)
        distribution = self.__dict__["_model"][0]
        paired = distribution == BINOMIAL and np.shape(y)[1:] == (2,)
        y = as_target(y, n_rows, matrix_allowed=paired or not self._has_flat_coef)
        y = y if rows is None else y[rows]
        if paired:
            y, weights = _as_proportions(y, len(y), weights)
        if "classes_" in self.__dict__ and holds_text(y):
            y = encode_labels(y, rows, self.__dict__["classes_"])[1]
        y = _as_outcome(y, distribution, rows)[0]
        if y.shape != eta.shape:
            raise InputError(f"y has shape {y.shape}, but the model predicts {eta.shape}.")
        return y, weights, offset, eta

    def __sklearn_tags__(self) -> Any:
        tags, distribution = super().__sklearn_tags__(), self._distribution()
        tags.target_tags.positive_only = distribution.low == 0
        tags.target_tags.multi_output = distribution is GAUSSIAN and self.link in (None, "identity")
        return tags


def _as_proportions(y: Any, n_rows: int, weights: Floats | None) -> tuple[Any, Floats | None]:
    """Two columns are successes and failures, as in R's `cbind`. Their sums become weights."""
    if y is None or as_array(y, "y").shape != (n_rows, 2):
        return y, weights
    counts = as_floats(y, "y")
    counts = counts if weights is None else np.where(weights[:, None] > 0, counts, 0)
    if finite_range(counts, "y")[0] < 0:
        refuse_first(counts < 0, counts, "y", "Successes and failures cannot be negative.")
    trials = counts.sum(axis=1)
    weights = as_weights(trials if weights is None else trials * weights, n_rows, "the sums of y")
    return counts[:, 0] / np.where(trials > 0, trials, 1), weights


def _as_outcome(
    y: Array, distribution: Distribution, rows: Indices | None
) -> tuple[Floats, float, float]:
    y = as_floats(y, "y")
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    low, high, _ = finite_range(y, "y", rows)
    distribution.check_range(y, low, high, rows)
    return y, low, high


def _squared_errors(problem: Problem, x: Floats) -> Floats:
    return (problem.y - problem.data.predict(problem.likelihood, x, MEAN)) ** 2


def _target(c: int, offset_at: int, scored: tuple[Any, ...]) -> Data:
    """One column of y, with no columns of X."""
    y, offset = (
        None if values is None else np.ascontiguousarray(values.reshape(len(values), -1)[:, c])
        for values in (scored[0], scored[offset_at])
    )
    return Data.of(Matrix(len(scored[0])), y, scored[1], offset)


def _explained_share(null: Problem, fitted: Data) -> float:
    """`fitted` has the model's linear predictors as its offset."""
    data, loss = null.data, fitted.sums(null.likelihood, np.zeros(1), NO_CURVATURE).loss
    low, high, _ = data.range_of(y_of)
    if low == high and (
        data.offset is None or low in (null.distribution.low, null.distribution.high)
    ):
        return float(loss == 0)  # as scikit-learn scores a constant y
    settings = Settings("auto", 1e-12, 100, Progress())
    null_loss = fit_coefficients(null, null.columns, 0.0, settings, None).minimum.value
    if math.isnan(loss):  # a mean outside the family's range
        return -math.inf
    return 1 - loss / null_loss if null_loss > 0 else float(loss == 0)


@dataclass(eq=False, repr=False)
class GLM(Regressor):
    """A generalised linear model: link(mean of y) = intercept + X @ coef + offset.

    Parameters
    ----------
    family : str or family object
        "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "negative_binomial"
        (which estimates its dispersion), `NegativeBinomial(dispersion)`, `Tweedie(power)`, or a
        `Family` of your own.
    link : str, optional
        "identity", "log", "logit", "probit", "cloglog", "inverse" or "sqrt". By default identity
        for the Gaussian family, logit for the binomial and log for all others.
    """

    family: str | Distribution = "gaussian"

    def _distribution(self) -> Distribution:
        return as_distribution(self.family)


@dataclass(eq=False, repr=False)
class LinearRegression(Regressor):
    """Least squares, for one target or a matrix of several: `GLM(family="gaussian")`."""

    def _distribution(self) -> Distribution:
        return GAUSSIAN


@dataclass(eq=False, repr=False)
class PoissonRegression(Regressor):
    """Counts or rates, by default with the log link: `GLM(family="poisson")`."""

    def _distribution(self) -> Distribution:
        return POISSON
