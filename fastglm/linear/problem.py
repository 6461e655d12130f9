"""A likelihood on data with a ridge: everything that defines an optimum."""

from dataclasses import dataclass

import numpy as np

from fastglm.core._scan import summarize
from fastglm.core.types import Floats, Indices
from fastglm.families._likelihoods import Likelihood
from fastglm.families.distributions import Binomial, Distribution
from fastglm.families.links import LINKS
from fastglm.linear._passes import DIAGONAL
from fastglm.linear.data import Data
from fastglm.optim.objective import NotFinite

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
    # The objective adds sum(ridge * coef ** 2) / 2.
    ridge: Floats | None = None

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
        link, mean = LINKS[self.link], float(self.mean_y()[0])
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
        if distribution.name in ("binomial", "negative_binomial"):
            return 1.0
        variance = float(self.data.average((self.y - mean) ** 2)[0])
        return (variance or mean**2 or 1.0) / distribution.variance(mean)

    def _squared_scales(self) -> Floats:
        """Variances of dense columns; 1 for levels; mean squares of sparse columns' non-zeros."""
        data, n_dense = self.data, self.data.matrix.n_dense
        means, squares = data.moments(DIAGONAL)[:, :, 0]
        if not np.isfinite(squares).all():
            raise NotFinite
        scales = np.ones(len(means))
        scales[:n_dense] = squares[:n_dense] - self.intercept * means[:n_dense] ** 2
        if (pattern := data.matrix.pattern()) is not None:
            filled = Data.of(pattern, weights=data.weights).moments(DIAGONAL)[0, n_dense:, 0]
            np.divide(squares[n_dense:], filled, out=scales[n_dense:], where=filled > 0)
            if self.is_too_wide:
                scales[n_dense:] /= WIDE_SPARSE_VARIANCE
        return np.where(scales > 0, scales, 1.0)
