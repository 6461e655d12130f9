"""A likelihood on data with a ridge: everything that defines an optimum."""

from dataclasses import dataclass, replace

import numpy as np

from fastglm.core._scan import dot, summarize
from fastglm.core.types import Floats, Indices
from fastglm.families._likelihoods import Likelihood
from fastglm.families.distributions import Binomial, Distribution, NegativeBinomial
from fastglm.families.links import LINKS
from fastglm.linear.data import Data

# Wide sparse data, such as text, carry their signal in rare columns, which a unit prior mutes.
WIDE_SPARSE_VARIANCE = 2.0


@dataclass(slots=True)
class Problem:
    """Coefficients are a flat (matrix columns, k) array; those outside `columns` stay at zero."""

    data: Data
    distribution: Distribution
    link: str
    likelihood: Likelihood
    columns: Indices
    # The objective adds sum(ridge * coef ** 2) / 2, and lasso * sum(|slopes|).
    ridge: Floats | None = None
    lasso: float = 0.0

    @property
    def y(self) -> Floats:
        assert self.data.y is not None
        return self.data.y

    @property
    def intercept(self) -> bool:
        return len(self.columns) > 0 and not self.columns[0]

    @property
    def is_least_squares(self) -> bool:
        return self.link == "identity" and self.distribution.name == "gaussian"

    @property
    def is_too_wide(self) -> bool:
        """Whether there are as many columns as rows, with a weight of k counting as k rows."""
        n_rows = max(self.data.matrix.n_rows, self.data.total_weight)
        return len(self.columns) - self.intercept >= n_rows

    def penalised(self, columns: Indices, alpha: float, l1_ratio: float) -> "Problem":
        ridge = self.uniform_ridge(alpha * (1 - l1_ratio)) if alpha else None
        return replace(self, columns=columns, ridge=ridge, lasso=alpha * l1_ratio)

    def with_dispersion(self, dispersion: float) -> "Problem":
        family = NegativeBinomial(dispersion)
        return replace(self, distribution=family, likelihood=family.likelihood(self.link))

    def penalty(self, coef: Floats) -> float:
        if self.ridge is None:
            return 0.0
        x = coef.ravel()
        with np.errstate(all="ignore"):  # diverged coefficients are reported by the caller
            lasso = self.lasso and self.lasso * float(abs(x[self.likelihood.predictors :]).sum())
            return 0.5 * dot(self.ridge * x, x) + lasso

    def without_gauge(self, coef: Floats) -> Floats:
        """Softmax coefficients that sum to zero over the classes, unless a lasso has set them."""
        if not self.likelihood.coupled or self.lasso or not np.isfinite(coef).all():
            return coef
        return coef - coef.mean(axis=1, keepdims=True)

    def uniform_ridge(self, strengths: Floats | float) -> Floats:
        """A ridge that treats the predictors alike and spares the intercept."""
        ridge = np.empty((self.data.matrix.n_columns, self.likelihood.predictors))
        ridge.T[:] = strengths
        ridge[0] = 0
        return ridge.ravel()

    def mean_y(self) -> Floats:
        """The weighted mean of y, or the share of each class."""
        data, k = self.data, self.likelihood.predictors
        if k == 1:
            return np.array([summarize(self.y, data.weights)[2] / data.total_weight])
        if self.y.ndim == 1:
            return np.bincount(self.y.astype(np.intp), data.weights, k) / data.total_weight
        return data.average(self.y)

    def null_start(self) -> Floats:
        """The intercept-only fit: exact without an offset, else near it."""
        data, k = self.data, self.likelihood.predictors
        coef = np.zeros(data.matrix.n_columns * k)
        if not self.intercept:
            return coef
        if k > 1:
            means = self.mean_y()
            start = np.log(np.maximum(means, 1e-300)) if self.likelihood.coupled else means
            start = start if data.offset is None else start - data.average(data.offset)
            coef[:k] = start - start.mean() * self.likelihood.coupled
            return coef
        coef[0] = self.typical_predictor()
        if data.offset is not None:
            low, high, total = summarize(data.offset, data.weights)
            if self.link == "log" and not isinstance(self.distribution, Binomial):
                rates = np.exp(data.offset - high)
                coef[0] -= high + np.log(summarize(rates, data.weights)[2] / data.total_weight)
            else:
                coef[0] -= total / data.total_weight if low < high else low
        return coef

    def typical_predictor(self) -> float:
        """The link of y's mean, or of a mean near it that the link can give."""
        link, mean = LINKS[self.link], self.mean_y().item()
        if not link.low < mean < link.high or (link.name == "inverse" and mean == 0):
            mean = 0.5 if link.high == 1 else float(self.data.average(abs(self.y))[0]) or 1.0
        return link.predictor(mean)

    def weak_ridge(self) -> tuple[float, Floats]:
        """The alpha of a unit normal prior on each standardised coefficient, and its ridge."""
        alpha = self._prior_strength() / self.data.total_weight
        return alpha, self.uniform_ridge(alpha * self._squared_scales())

    def _prior_strength(self) -> float:
        """The dispersion, over the square of a natural unit of the linear predictor."""
        distribution = self.distribution
        if self.likelihood.predictors > 1 or self.is_least_squares:
            return 1.0
        mean = float(self.mean_y()[0])
        if not LINKS[self.link].unitless:
            # The unit is the change that moves the mean by y's standard deviation.
            predictor = np.array([self.typical_predictor()])
            return float(
                self.likelihood.derivatives(predictor, np.array([mean]), np.ones(1))[2][0, 0]
            )
        if distribution.name in ("binomial", "negative_binomial", "user-defined"):
            return 1.0
        variance = float(self.data.average((self.y - mean) ** 2)[0])
        return (variance or mean**2 or 1.0) / distribution.variance(mean)

    def _squared_scales(self) -> Floats:
        """Variances of dense columns; 1 for levels; mean squares of sparse columns' non-zeros."""
        n_dense = self.data.matrix.n_dense
        means, squares, filled = self.data.column_moments()
        scales = np.divide(squares, filled, out=np.zeros(len(means)), where=filled > 0)
        scales[:n_dense] -= self.intercept * means[:n_dense] ** 2
        scales[scales <= 0] = 1
        if self.data.matrix.is_sparse and self.is_too_wide:
            scales[n_dense:] /= WIDE_SPARSE_VARIANCE
        return scales
