"""The negative binomial's dispersion by maximum likelihood, for given means."""

import math
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma

from fastglm.backends.parts import Parts
from fastglm.core._scan import summarize
from fastglm.core.types import Floats

# The search covers these values of dispersion * mean of y, the variance's excess over Poisson's.
LEAST_EXCESS, MOST_EXCESS = 1e-6, 1e30


class Counts:
    """Some rows' counts, and the total weight of each different one."""

    def __init__(self, y: Floats, weights: Floats | None) -> None:
        self.y, self.weights = y, weights
        self.values, places = np.unique(y, return_inverse=True)
        self.totals = np.bincount(places, weights).astype(np.float64)

    def total(self, values: Floats) -> float:
        return summarize(values, self.weights)[2]


class Fitted:
    """Those rows with their means."""

    def __init__(self, counts: Counts, means: Floats) -> None:
        # An outlying row can have a vast mean at little cost, and its square must stay finite.
        self.counts, self.means = counts, np.minimum(means, 1e140)
        self.errors = self.means - counts.y

    def moments(self) -> Floats:
        """The sums of 1, y, the squared error's excess over y, and the squared mean."""
        counts = self.counts
        terms = counts.y, self.errors**2 - counts.y, self.means**2
        return np.array([counts.totals.sum(), *map(counts.total, terms)])

    def score(self, theta: float) -> float:
        # -d loglik / d theta = sum of
        #   digamma(theta) - digamma(y + theta) + log(1 + mu / theta) - (mu - y) / (mu + theta)
        counts, means = self.counts, self.means
        by_value = summarize(digamma(theta) - digamma(counts.values + theta), counts.totals)[2]
        return by_value + counts.total(np.log1p(means / theta) - self.errors / (means + theta))


def estimate_dispersion(rows: Parts[Fitted], guess: float) -> float:
    """0 where the counts vary no more than Poisson ones. `guess` is a nearby answer, or 0."""
    weight, y_total, excess, squares = rows.reduce(Fitted.moments).tolist()
    if excess <= 0:
        return 0.0

    @cache
    def score(log_dispersion: float) -> float:
        theta = math.exp(-log_dispersion)
        return rows.reduce(lambda part: part.score(theta)) * theta

    log_mean = math.log(y_total / weight)
    least, most = math.log(LEAST_EXCESS) - log_mean, math.log(MOST_EXCESS) - log_mean
    near = min(max(math.log(guess or excess / squares), least), most)
    step = math.copysign(0.01 if guess else 0.5, score(near))
    while (score(far := min(max(near + step, least), most)) > 0) == (step > 0):
        if far in (least, most):
            return 0.0 if far == least else math.exp(most)
        near, step = far, 3 * step
    return math.exp(brentq(score, near, far, xtol=1e-10))
