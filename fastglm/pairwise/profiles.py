"""Kernel values from distances and inner products, a vector at a time, in either precision."""

from typing import Any

from fastglm.core.jit import inlined
from fastglm.core.lanes import (
    STRIP_BYTES,
    at_least,
    at_most,
    lane_count,
    low_bits_as_exponent,
    root,
)
from fastglm.pairwise.forms import BALL, DECAY, MATERN_1, MATERN_3, MATERN_5, PLAIN, POWER


@inlined
def decay(u: Any) -> Any:
    """exp(-u) for u >= 0, flushed to 0 where it would be subnormal."""
    # -u / ln 2 = n + f with |f| <= 1/2;  exp(-u) = 2^n (1 + f q(f)),  q a Chebyshev fit
    single = 4 * lane_count(u) == STRIP_BYTES
    bias = 127.0 if single else 1023.0
    rounder = bias + 1.5 * (2.0**23 if single else 2.0**52)
    power = at_least(u * -1.4426950408889634, -bias)
    rounded = power + rounder
    f = power - (rounded - rounder)
    if single:
        q = (1.5453162945e-04 * f + 1.3390863365e-03) * f + 9.6180825573e-03
        q = ((q * f + 5.5503571142e-02) * f + 0.24022650761) * f + 0.69314718803
    else:
        q = (4.4549605981865186e-10 * f + 7.072585949269223e-09) * f + 1.0178062445845774e-07
        q = (q * f + 1.321544258792169e-06) * f + 1.525273382983612e-05
        q = (q * f + 1.540353044173605e-04) * f + 1.3333558146416936e-03
        q = (q * f + 9.618129107606888e-03) * f + 5.55041086648216e-02
        q = (q * f + 0.24022650695910097) * f + 0.6931471805599453
    return (1.0 + f * q) * low_bits_as_exponent(rounded)


@inlined
def apply_profile(profile: int, u: Any, offset: float, degree: int) -> Any:
    if profile == PLAIN:
        return u
    if profile == POWER:
        base = value = u + offset
        for _ in range(degree - 1):
            value = value * base
        return value
    if profile == DECAY:
        return decay(u)
    if profile == BALL:
        inside = at_least(1.0 + u * -1.0, 0.0)
        return inside if degree else at_most(inside * 1e30, 1.0)
    # Matern of order v / 2 is a polynomial in r = sqrt(2 v u), times exp(-r).
    order = profile - MATERN_1 + 1 - (profile & 1)
    r = u if profile == DECAY + 1 else at_most(root(u * (2.0 * order)), 1e4)
    value = decay(r)
    if profile == DECAY + 1:
        return value * -1.0
    if profile == MATERN_1:
        return value
    if profile == MATERN_1 + 1:
        return value * -1.0 / at_least(r, 1e-18)
    if profile == MATERN_3:
        return value * (1.0 + r)
    if profile == MATERN_3 + 1:
        return value * -3.0
    if profile == MATERN_5:
        return value * (1.0 + r + r * r * (1 / 3))
    return value * (1.0 + r) * (-5 / 3)
