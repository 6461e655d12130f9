"""Confidence intervals for predicted means."""

import math
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, ndtri, stdtrit

from fastglm.core.checks import is_number
from fastglm.core.errors import ParameterError
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.families._likelihoods import Likelihood, RowTerms
from fastglm.linear._passes import MEAN, PREDICTOR
from fastglm.linear.covariance import as_planes, plane_gradients, row_covariances
from fastglm.linear.data import predict
from fastglm.linear.diagnostics import Revisit
from fastglm.linear.predictor import Predictor


class Interval(NamedTuple):
    mean: Floats
    lower: Floats
    upper: Floats


def check_level(level: Any) -> None:
    if not (is_number(level) and 0 < level < 1):
        raise ParameterError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")


def half_width(level: float, df: float) -> float:
    """Of an interval, in standard errors."""
    check_level(level)
    return float(-ndtri((1 - level) / 2) if df == math.inf else -stdtrit(df, (1 - level) / 2))


@dataclass
class MeanIntervals:
    predictor: Predictor
    planes: Floats
    # Of classes, with a class number as y; None for other outcomes.
    likelihood: Likelihood | None
    unseen: str
    model: str

    @classmethod
    def of(cls, fit: Revisit, root: Floats) -> "MeanIntervals":
        problem, model = fit.problem, fit.model
        root = problem.data.each_to_user(root.T).reshape(root.shape[::-1]).T
        likelihood = problem.distribution.likelihood(problem.link) if fit.has_classes else None
        planes = as_planes(root, problem.likelihood)
        predictor = deepcopy(model._fitted())
        return cls(predictor, planes, likelihood, model.unseen, type(model).__name__)

    def predict(self, X: Any, offset: Any, reach: float) -> Interval:
        """`reach` standard errors each way, on the scale of the link, or for classes the logit."""
        predictor = self.predictor
        rows = predictor.rows_to_predict(X, offset, self.unseen, self.model)
        eta, (n_columns, k, q) = predictor.run(rows, PREDICTOR), self.planes.shape
        planes = predictor.with_mean_effects(rows.matrix, self.planes.reshape(n_columns, k * q))
        spread = row_covariances(rows.matrix, planes.reshape(len(planes), k, q))
        if self.likelihood is not None:
            return Interval(
                *map(rows.spread, self._of_classes(self.likelihood, eta, spread, reach))
            )
        width = reach * np.sqrt(np.einsum("iaa->ia", spread)).reshape(eta.shape)
        ends = [eta - width, eta + width]
        if predictor.link in ("inverse", "sqrt"):  # the mean turns round, or jumps, at 0
            ends = [np.where(end * eta > 0, end, 0 * eta) for end in ends]
        mean, one, other = (
            predict(Matrix(len(eta)), predictor.likelihood, values, np.zeros(k), MEAN)[0]
            for values in (eta, *ends)
        )
        return Interval(*map(rows.spread, (mean, np.minimum(one, other), np.maximum(one, other))))

    def _of_classes(
        self, likelihood: Likelihood, eta: Floats, spread: Floats, reach: float
    ) -> Floats:
        thresholds, n_rows, cuts = self.predictor.thresholds, len(eta), None
        n_classes = likelihood.predictors if thresholds is None else len(thresholds) + 1
        if thresholds is not None:
            eta, cuts = eta - thresholds[0], thresholds[1:] - thresholds[0]
        out = np.empty((3, n_rows, n_classes))
        for c in range(n_classes if n_rows else 0):
            # The loss of seeing class c is -log p, and d logit p = d log p / (1 - p).
            y = np.full(n_rows, float(c))
            terms = RowTerms(likelihood, y, np.ones(n_rows))
            terms.eta[:] = eta.T
            terms.evaluate(cuts)
            slopes, logs = plane_gradients(terms, y, likelihood.n_cuts), -terms.losses(cuts)
            rest = np.maximum(-np.expm1(logs), 1e-300)
            error = np.sqrt(np.einsum("ai,iab,bi->i", slopes, spread, slopes).clip(0)) / rest
            logit = logs - np.log(rest)
            out[:, :, c] = np.exp(logs), expit(logit - reach * error), expit(logit + reach * error)
        return out
