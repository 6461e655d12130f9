"""Links as functions of one mean, for starting values and scales. Passes use `_links.pxd`."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Link(NamedTuple):
    name: str
    predictor: Callable[[float], float]
    # The open range of the means that the link can give.
    low: float
    high: float
    # Whether the predictor has no units, and reaches the range's ends only at infinity.
    unitless: bool


def _probit(mean: float) -> float:
    from statistics import NormalDist

    return NormalDist().inv_cdf(mean)


LINKS = {
    link.name: link
    for link in (
        Link("identity", float, -math.inf, math.inf, False),
        Link("log", math.log, 0, math.inf, True),
        Link("logit", lambda mean: math.log(mean / (1 - mean)), 0, 1, True),
        Link("probit", _probit, 0, 1, True),
        Link("cloglog", lambda mean: math.log(-math.log1p(-mean)), 0, 1, True),
        Link("inverse", lambda mean: 1 / mean if mean else math.inf, -math.inf, math.inf, False),
        Link("sqrt", math.sqrt, 0, math.inf, False),
    )
}
