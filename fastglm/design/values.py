"""The training values of one expression, as far as a transform asks about them."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any

import numpy as np

from fastglm.backends.parts import Parts, Whole, each
from fastglm.core.types import Array, Floats, Indices

DIGIT_BITS = 16
SIGN = np.uint64(2**63)


class Values:
    def __init__(self, parts: Parts[Floats]) -> None:
        self.parts = parts
        self.size, self.low, self.high = parts.reduce(_extent, each(add, min, max))

    def total(self, function: Callable[[Floats], Floats]) -> Any:
        """The sum of a function of the values, along its last axis."""
        return self.parts.reduce(lambda x: function(x).sum(axis=-1))

    def has_distinct(self, count: int) -> bool:
        least = self.parts.reduce(
            lambda x: np.unique(x)[:count], lambda *two: np.union1d(*two)[:count]
        )
        return len(least) == count

    def quantiles(self, shares: Floats, low: float, high: float) -> Floats:
        """Of the values within these limits, by NumPy's linear rule."""
        within = self.parts.map(lambda x: x[(low <= x) & (x <= high)])
        if not len(shares):
            return shares
        if not (size := within.reduce(len)):
            raise ValueError("no value lies within the bounds")
        if isinstance(within, Whole):
            return np.quantile(within.value, shares)
        places = shares * (size - 1)
        ranks = np.concatenate([np.floor(places), np.ceil(places)]).astype(np.intp)
        below, above = _at_ranks(within, ranks).reshape(2, -1)
        return below + places % 1 * (above - below)


def _extent(x: Floats) -> tuple[int, float, float]:
    return (len(x), float(x.min()), float(x.max())) if len(x) else (0, np.inf, -np.inf)


def _count_digits(prefixes: Array, shift: int, x: Floats) -> Array:
    """For each prefix, how many values go on with each digit, in bits that sort as they do."""
    bits = x.astype(np.float64).view(np.uint64)
    heads = np.where(bits >= SIGN, ~bits, bits | SIGN) >> np.uint64(shift)
    starts, digits = heads >> np.uint64(DIGIT_BITS), heads.astype(np.uint16)
    return np.array([np.bincount(digits[starts == p], minlength=2**DIGIT_BITS) for p in prefixes])


def _at_ranks(parts: Parts[Floats], ranks: Indices) -> Floats:
    """Exact order statistics without moving the values: each pass settles some of their bits."""
    prefixes = np.zeros(len(ranks), np.uint64)
    for shift in range(64 - DIGIT_BITS, -1, -DIGIT_BITS):
        distinct, which = np.unique(prefixes, return_inverse=True)
        running = parts.reduce(partial(_count_digits, distinct, shift)).cumsum(axis=1)[which]
        is_before = running <= ranks[:, None]
        ranks = ranks - (running * is_before).max(axis=1)
        prefixes = prefixes << np.uint64(DIGIT_BITS) | is_before.sum(axis=1).astype(np.uint64)
    return np.where(prefixes >= SIGN, prefixes ^ SIGN, ~prefixes).view(np.float64)
