"""The Tweedie density between powers 1 and 2, which is a series."""

import math

import numpy as np
from scipy.special import gammaln, logsumexp

from fastglm.core.types import Floats

# The terms form a bell, which is summed at this many points over this many of its widths each way.
POINTS, WIDTHS = 81, 10
ROWS_AT_ONCE = 4096


def saturated_compound_poisson(
    power: float, y: Floats, weights: Floats, dispersion: float
) -> float:
    """The log-likelihood if each row's mean were its y."""
    # f(y; mu) = f(y; y) exp(-unit deviance / 2 phi), and f(0; 0) = 1. At mean y, the amount is the
    # sum of a Poisson(rate) number j of Gamma(shape) claims, each with mean y / rate.
    shape = (2 - power) / (power - 1)
    amounts, places = np.unique(y[y > 0], return_inverse=True)
    logs = np.empty(len(amounts))
    for start in range(0, len(amounts), ROWS_AT_ONCE):
        part = amounts[start : start + ROWS_AT_ONCE, None]
        rate = part ** (2 - power) / (dispersion * (2 - power))
        # A wide bell is smooth, so every few terms stand for their neighbours.
        stride = np.ceil(2 * WIDTHS * np.sqrt(rate / (1 + shape)) / (POINTS - 1))
        j = np.maximum(np.floor(rate) - stride * (POINTS // 2), 1) + stride * np.arange(POINTS)
        terms = j * ((1 + shape) * np.log(rate) + shape * math.log(shape))
        terms -= gammaln(j + 1) + gammaln(j * shape)
        rest = np.log(stride / part) - rate * (1 + shape)
        logs[start : start + ROWS_AT_ONCE] = logsumexp(terms, axis=1) + rest[:, 0]
    return float((weights[y > 0] * logs[places]).sum())
