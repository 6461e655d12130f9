"""What each family asks of y, and the parts of its likelihood that fitting does not need."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fastglm.core._scan import count_between, summarize
from fastglm.core.checks import check_choice, is_number, refuse_first
from fastglm.core.errors import ParameterError
from fastglm.core.types import Floats, Indices
from fastglm.families._likelihoods import Likelihood
from fastglm.families._saturated import saturated_poisson

LOG_TWO_PI = math.log(2 * math.pi)


class Sizes(NamedTuple):
    n_rows: int
    total_weight: float
    # The sum of `Distribution.row_total` over all rows.
    row_total: float


def _weighted_sum(values: Floats, weights: Floats | None) -> float:
    return summarize(values, weights)[2]


class Distribution:
    """A variance function and a range for y."""

    # Whether the loss is half a deviance, and so never negative.
    half_deviance: ClassVar[bool] = True
    # The greatest y that the family allows.
    high: ClassVar[float] = math.inf
    # Whether the intercept is part of the family, as the first threshold is.
    needs_intercept: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def default_link(self) -> str:
        return "log"

    @property
    def low(self) -> float:
        """The least y that the family allows, or the bound that y must exceed."""
        return 0.0

    @property
    def reaches_low(self) -> bool:
        """Whether y may equal `low`. A mean can only approach that, which allows separation."""
        return True

    @property
    def unit_dispersion(self) -> bool:
        """Whether the variance is fixed by the mean."""
        return True

    def likelihood(self, link: str, y_width: int = 1) -> Likelihood:
        raise NotImplementedError

    def variance(self, mean: float) -> float:
        raise NotImplementedError

    def row_total(self, y: Floats, weights: Floats | None) -> float:
        """The sum over rows that the log-likelihood needs beside the deviance."""
        return 0.0

    def log_likelihood(self, sizes: Sizes, deviance: float) -> float:
        """As R's `logLik`, which puts the dispersion at deviance / n where it is free."""
        return sizes.row_total - deviance / 2

    def check_range(self, y: Floats, low: float, high: float, rows: Indices | None) -> None:
        """Refuse a y, whose extremes are given, that the family cannot produce."""
        if low < self.low or (low == self.low and not self.reaches_low):
            rule = f"The {self.name} family needs y {'>=' if self.reaches_low else '>'} 0."
            if not self.reaches_low and low == 0:
                rule += " For amounts with exact zeros, use family=Tweedie(1.5)."
            refuse_first(y < 0 if self.reaches_low else y <= 0, y, "y", rule, rows)
        if high > self.high:
            rule = (
                f"The {self.name} family needs 0 <= y <= 1. Divide counts by their trials and "
                "pass those as sample_weight; LogisticRegression takes any labels."
            )
            refuse_first(y > self.high, y, "y", rule, rows)


@dataclass(frozen=True)
class Gaussian(Distribution):
    default_link = "identity"
    low = -math.inf
    reaches_low = False
    unit_dispersion = False

    def likelihood(self, link: str, y_width: int = 1) -> Likelihood:
        return Likelihood("gaussian", link, predictors=y_width)

    def variance(self, mean: float) -> float:
        return 1.0

    def row_total(self, y: Floats, weights: Floats | None) -> float:
        return 0.0 if weights is None else float(np.log(weights).sum())

    def log_likelihood(self, sizes: Sizes, deviance: float) -> float:
        n_rows, _, log_weights = sizes
        if deviance <= 0:
            return math.inf
        return 0.5 * (log_weights - n_rows * (LOG_TWO_PI + 1 + math.log(deviance / n_rows)))


@dataclass(frozen=True)
class Binomial(Distribution):
    default_link = "logit"
    high: ClassVar[float] = 1.0

    def likelihood(self, link: str, y_width: int = 1) -> Likelihood:
        return Likelihood("binomial", link)

    def variance(self, mean: float) -> float:
        return mean * (1 - mean)

    def row_total(self, y: Floats, weights: Floats | None) -> float:
        if not count_between(y, 0, 1):
            return 0.0
        # A binomial count is two Poisson counts, given their total.
        trials = np.ones(len(y)) if weights is None else weights
        saturated = saturated_poisson(trials * y) + saturated_poisson(trials * (1 - y))
        return saturated - saturated_poisson(trials)


@dataclass(frozen=True)
class Multinomial(Distribution):
    """Softmax over `n_classes`. y holds class numbers, or rows that sum to 1."""

    n_classes: int

    def likelihood(self, link: str, y_width: int = 1) -> Likelihood:
        return Likelihood("softmax", predictors=self.n_classes, labels=y_width == 1)


@dataclass(frozen=True)
class Cumulative(Distribution):
    """`n_classes` ordered classes, as bands of a latent number. y holds class numbers."""

    n_classes: int
    needs_intercept: ClassVar[bool] = True

    def likelihood(self, link: str, y_width: int = 1) -> Likelihood:
        return Likelihood("ordinal", link, self.n_classes)


@dataclass(frozen=True)
class Tweedie(Distribution):
    """The family whose variance is proportional to mean ** power.

    Power 1 is Poisson, 2 is Gamma and 3 is inverse Gaussian. Between 1 and 2, y is a sum of a
    Poisson number of Gamma amounts, and so can be exactly zero.
    """

    power: float = 1.5

    def __post_init__(self) -> None:
        if not is_number(self.power, least=1):
            raise ParameterError(
                f"Tweedie's power must be at least 1, not {self.power!r}. "
                "Power 0 is family='gaussian'."
            )

    @property
    def name(self) -> str:
        named: dict[float, str] = {1: "poisson", 2: "gamma", 3: "inverse_gaussian"}
        return named.get(self.power, f"Tweedie({self.power})")

    @property
    def reaches_low(self) -> bool:
        return self.power < 2

    @property
    def unit_dispersion(self) -> bool:
        return self.power == 1

    def likelihood(self, link: str, y_width: int = 1) -> Likelihood:
        return Likelihood("tweedie", link, self.power)

    def variance(self, mean: float) -> float:
        return mean**self.power

    def row_total(self, y: Floats, weights: Floats | None) -> float:
        if self.power == 1:
            return saturated_poisson(y, weights)
        return _weighted_sum(np.log(y), weights) if self.power in (2, 3) else 0.0

    def log_likelihood(self, sizes: Sizes, deviance: float) -> float:
        if self.power == 1:
            return super().log_likelihood(sizes, deviance)
        if self.power not in (2, 3):
            return math.nan  # the density has no closed form
        if deviance <= 0:
            return math.inf
        _, total_weight, log_y = sizes
        dispersion = deviance / total_weight
        if self.power == 3:
            return -0.5 * (total_weight * (LOG_TWO_PI + math.log(dispersion) + 1) + 3 * log_y)
        # With shape a: a log a - a - log Gamma(a) is the saturated Poisson term plus log a.
        per_row = saturated_poisson(np.array([1 / dispersion])) - math.log(dispersion)
        return total_weight * (per_row - 0.5) - log_y


@dataclass(frozen=True)
class NegativeBinomial(Distribution):
    """Counts with variance mean + dispersion * mean ** 2. None estimates the dispersion.

    The dispersion is 1 / theta in R's MASS, and alpha in statsmodels.
    """

    dispersion: float | None = None
    name = "negative_binomial"

    def __post_init__(self) -> None:
        if self.dispersion is not None and not is_number(self.dispersion, least=0):
            raise ParameterError(
                f"The dispersion must be None or at least 0, not {self.dispersion!r}."
            )

    def likelihood(self, link: str, y_width: int = 1) -> Likelihood:
        if not self.dispersion:
            return POISSON.likelihood(link)
        return Likelihood("negative_binomial", link, self.dispersion)

    def variance(self, mean: float) -> float:
        return mean + (self.dispersion or 0) * mean**2

    def row_total(self, y: Floats, weights: Floats | None) -> float:
        if not self.dispersion:
            return POISSON.row_total(y, weights)
        # Written with S(a) = a log a - a - log a!, whose differences do not cancel.
        theta, total_weight = 1 / self.dispersion, len(y) if weights is None else weights.sum()
        return (
            saturated_poisson(y, weights)
            + float(total_weight) * saturated_poisson(np.array([theta]))
            - saturated_poisson(y + theta, weights)
            - _weighted_sum(np.log1p(y / theta), weights)
        )


GAUSSIAN = Gaussian()
BINOMIAL = Binomial()
POISSON = Tweedie(1)
FAMILIES = {
    family.name: family
    for family in (GAUSSIAN, BINOMIAL, POISSON, Tweedie(2), Tweedie(3), NegativeBinomial())
}


def as_distribution(family: object) -> Distribution:
    if isinstance(family, Distribution):
        return family
    if isinstance(family, str) and family.lower() == "tweedie":
        raise ParameterError("A Tweedie family needs its power, as in family=Tweedie(1.5).")
    check_choice("family", family, FAMILIES)
    return FAMILIES[str(family)]
