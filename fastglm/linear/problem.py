"""A likelihood on data with penalties and bounds: everything that defines an optimum."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastglm.core._scan import dot
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.families._likelihoods import Likelihood
from fastglm.families.distributions import Binomial, Distribution, NegativeBinomial
from fastglm.families.links import LINKS
from fastglm.linear.data import Data

# Wide sparse data, such as text, carry their signal in rare columns, which a unit prior mutes.
WIDE_SPARSE_VARIANCE = 2.0

Result = TypeVar("Result")


class Penalty(NamedTuple):
    """How alpha is shared out. The arrays have a value for each matrix column; None is ones."""

    l1_ratio: float = 0.0
    factors: Floats | None = None
    # The penalty applies to each coefficient times its scale.
    scales: Floats | None = None


RIDGE = Penalty()
NO_DATA: Any = None
y_of, offset_of = attrgetter("y"), attrgetter("offset")


def _without_columns(n_cuts: int, data: Data) -> Data:
    return replace(data, matrix=Matrix(data.matrix.n_rows).widened(n_cuts))


@dataclass(slots=True)
class Problem:
    """Coefficients are a flat (matrix columns, k) array; those outside `free` stay at zero.

    For ordered classes the intercept is minus the first threshold, and the matrix ends in an
    empty column for each other one, whose coefficient is its distance from the first.
    """

    data: Data
    distribution: Distribution
    link: str
    likelihood: Likelihood
    columns: Indices
    # The objective adds sum(ridge * coef ** 2) / 2, and sum(lasso * |coef|).
    ridge: Floats | None = None
    lasso: Floats | None = None
    # The least and the greatest value of each coefficient, as two rows.
    bounds: Floats | None = None

    @property
    def y(self) -> Floats:
        assert self.data.y is not None
        return self.data.y

    @property
    def intercept(self) -> bool:
        return len(self.columns) > 0 and not self.columns.item(0)

    @property
    def cuts(self) -> slice:
        """The columns of the thresholds."""
        n_columns = self.data.matrix.n_columns
        return slice(n_columns - self.likelihood.n_cuts, n_columns)

    @property
    def free(self) -> Indices:
        if not self.likelihood.n_cuts:
            return self.columns
        return np.concatenate([self.columns, np.arange(self.cuts.start, self.cuts.stop)])

    @property
    def places(self) -> Indices:
        """Where the free coefficients lie in the flat array."""
        k, free = self.likelihood.predictors, self.free
        return free if k == 1 else (free[:, None] * k + np.arange(k)).ravel()

    @property
    def has_lone_predictor(self) -> bool:
        """Whether the Hessian is X'WX."""
        return self.likelihood.predictors == 1 and not self.likelihood.n_cuts

    @property
    def is_smooth(self) -> bool:
        return self.lasso is None and self.bounds is None

    @property
    def is_least_squares(self) -> bool:
        return self.link == "identity" and self.distribution.name == "gaussian"

    @property
    def is_too_wide(self) -> bool:
        """Whether there are as many columns as rows, with a weight of k counting as k rows."""
        n_rows = max(self.data.matrix.n_rows, self.data.total_weight)
        return len(self.columns) - self.intercept >= n_rows

    def by_part(self, function: Callable[..., Result], *others: Any) -> Callable[[Data], Result]:
        """Turn a function of a problem into one of a part of its data, which can be sent to it."""
        bare = Problem(NO_DATA, self.distribution, self.link, self.likelihood, self.columns)
        return lambda part: function(replace(bare, data=part), *others)

    def penalised(self, columns: Indices, alpha: float, penalty: Penalty) -> "Problem":
        if not alpha:
            return replace(self, columns=columns, ridge=None, lasso=None)
        l1_ratio, factors, scales = penalty
        strength = alpha if factors is None else alpha * factors
        scale = 1.0 if scales is None else scales
        ridge = self.uniform_ridge(strength * (1 - l1_ratio) * scale**2)
        lasso = self.uniform_ridge(strength * l1_ratio * scale) if l1_ratio else None
        return replace(self, columns=columns, ridge=ridge, lasso=lasso)

    def without_columns(self) -> "Problem":
        """The model of the intercept or the thresholds alone."""
        data = self.data.rebuild(partial(_without_columns, self.likelihood.n_cuts))
        columns = np.arange(int(self.intercept))
        return Problem(data, self.distribution, self.link, self.likelihood, columns)

    def intercepts(self, coef: Floats) -> Floats:
        """The part of (columns, k) coefficients that `without_columns` has, flat."""
        return np.concatenate([coef[0], coef[self.cuts, 0]])

    def with_dispersion(self, dispersion: float) -> "Problem":
        family = NegativeBinomial(dispersion)
        return replace(self, distribution=family, likelihood=family.likelihood(self.link))

    def penalty(self, coef: Floats) -> float:
        if self.ridge is None:
            return 0.0
        x = coef.ravel()
        with np.errstate(all="ignore"):  # diverged coefficients are reported by the caller
            lasso = 0.0 if self.lasso is None else dot(self.lasso, abs(x))
            return 0.5 * dot(self.ridge * x, x) + lasso

    def without_gauge(self, coef: Floats) -> Floats:
        """Softmax coefficients that sum to zero over the classes, where nothing else sets them."""
        if not self.likelihood.coupled or not np.isfinite(coef).all():
            return coef
        means = coef.mean(axis=1, keepdims=True)
        if self.lasso is not None:
            means[self.lasso[:: coef.shape[1]] > 0] = 0
        if self.bounds is not None:
            means[np.isfinite(self.bounds[:, :: coef.shape[1]]).any(axis=0)] = 0
        return coef - means

    def uniform_ridge(self, strengths: Floats | float) -> Floats:
        """A ridge that treats the predictors alike and spares the intercept and thresholds."""
        ridge = np.empty((self.data.matrix.n_columns, self.likelihood.predictors))
        ridge.T[:] = strengths
        ridge[0] = 0
        if self.likelihood.n_cuts:
            ridge[self.cuts] = 0
        return ridge.ravel()

    def mean_y(self) -> Floats:
        """The weighted mean of y, or the share of each class."""
        data, k = self.data, self.likelihood.predictors
        if self.likelihood.ordered:
            k = self.likelihood.n_cuts + 2
        if k == 1:
            return np.array([data.y_total() / data.total_weight])
        return data.outcome_totals(k) / data.total_weight

    def null_start(self) -> Floats:
        """The intercept-only fit: exact without an offset, else near it."""
        data, k = self.data, self.likelihood.predictors
        coef = np.zeros(data.matrix.n_columns * k)
        if not self.intercept:
            return coef
        if self.likelihood.ordered:
            # A batch of a stream may lack some classes.
            shares = self.mean_y()
            shares[shares == 0] = 0.5 / data.matrix.n_rows
            below = (shares.cumsum()[:-1] / shares.sum()).clip(1e-300, 1 - 1e-16)
            first, *others = map(LINKS[self.link].predictor, below.tolist())
            coef[0] = -first - (0 if data.offset is None else data.mean_of(offset_of)[0])
            coef[self.cuts] = np.subtract(others, first)
            return coef
        if k > 1:
            means = self.mean_y()
            start = np.log(np.maximum(means, 1e-300)) if self.likelihood.coupled else means
            start = start if data.offset is None else start - data.mean_of(offset_of)
            coef[:k] = start - start.mean() * self.likelihood.coupled
            return coef
        coef[0] = self.typical_predictor()
        if data.offset is not None:
            low, high, total = data.range_of(offset_of)
            if self.link == "log" and not isinstance(self.distribution, Binomial):
                rate = data.mean_of(lambda part: np.exp(offset_of(part) - high))[0]
                coef[0] -= high + np.log(rate)
            else:
                coef[0] -= total / data.total_weight if low < high else low
        return coef

    def typical_predictor(self) -> float:
        """The link of y's mean, or of a mean near it that the link can give."""
        link, mean = LINKS[self.link], self.data.y_total() / self.data.total_weight
        if not link.low < mean < link.high or (link.name == "inverse" and mean == 0):
            if link.high == 1:
                return link.predictor(0.5)
            mean = float(self.data.mean_of(lambda part: abs(y_of(part)))[0]) or 1.0
        return link.predictor(mean)

    def weak_ridge(self) -> tuple[float, Floats]:
        """The alpha of a unit normal prior on each standardised coefficient, and its ridge."""
        alpha = self._prior_strength() / self.data.total_weight
        return alpha, self.uniform_ridge(alpha * self._squared_scales())

    def _prior_strength(self) -> float:
        """The dispersion, over the square of a natural unit of the linear predictor."""
        distribution = self.distribution
        if self.likelihood.predictors > 1 or self.likelihood.ordered or self.is_least_squares:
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
        variance = float(self.data.mean_of(lambda part: (y_of(part) - mean) ** 2)[0])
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
