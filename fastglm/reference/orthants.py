"""Twins of the sweeps of orthant-wise L-BFGS, for one value."""

import math


def least_subgradient(x: float, gradient: float, lasso: float) -> float:
    if x:
        return gradient + math.copysign(lasso, x)
    return math.copysign(max(abs(gradient) - lasso, 0), gradient)


def orthant_step(x: float, step: float, subgradient: float, lasso: float) -> float:
    return x - step if not lasso or (x - step) * (x or -subgradient) > 0 else 0.0
