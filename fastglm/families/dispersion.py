"""The negative binomial's dispersion by maximum likelihood, for given means."""

import math

import numpy as np

from fastglm.core._scan import summarize
from fastglm.core.types import Floats

# The search covers these values of dispersion * mean of y, the variance's excess over Poisson's.
LEAST_EXCESS, MOST_EXCESS = 1e-6, 1e30


class DispersionEstimator:
    def __init__(self, y: Floats, weights: Floats | None) -> None:
        self.y, self.weights = y, weights
        self.values, places = np.unique(y, return_inverse=True)
        self.totals = np.bincount(places, weights).astype(np.float64)

    def estimate(self, means: Floats, guess: float) -> float:
        """0 where the counts vary no more than Poisson ones. `guess` is a nearby answer, or 0."""
        from scipy.optimize import brentq
        from scipy.special import digamma

        def total(values: Floats) -> float:
            return summarize(values, self.weights)[2]

        # An outlying row can have a vast mean at little cost, and its square must stay finite.
        means = np.minimum(means, 1e140)
        errors = means - self.y
        excess = total(errors**2 - self.y)
        if excess <= 0:
            return 0.0
        known: dict[float, float] = {}

        def score(log_dispersion: float) -> float:
            # -d loglik / d theta = sum of
            #   digamma(theta) - digamma(y + theta) + log(1 + mu / theta) - (mu - y) / (mu + theta)
            if log_dispersion not in known:
                theta = math.exp(-log_dispersion)
                counts = summarize(digamma(theta) - digamma(self.values + theta), self.totals)[2]
                rows = total(np.log1p(means / theta) - errors / (means + theta))
                known[log_dispersion] = (counts + rows) * theta
            return known[log_dispersion]

        log_mean = math.log(total(self.y) / self.totals.sum())
        least, most = math.log(LEAST_EXCESS) - log_mean, math.log(MOST_EXCESS) - log_mean
        near = min(max(math.log(guess or excess / total(means**2)), least), most)
        step = math.copysign(0.01 if guess else 0.5, score(near))
        while (score(far := min(max(near + step, least), most)) > 0) == (step > 0):
            if far in (least, most):
                return 0.0 if far == least else math.exp(most)
            near, step = far, 3 * step
        return math.exp(brentq(score, near, far, xtol=1e-10))
