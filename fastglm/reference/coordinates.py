"""Cyclic coordinate descent. A penalty is four rows: the lasso, the ridge, and the two bounds."""

import math

from fastglm.reference.design import Rows, Vector


def penalty_value(penalty: Rows, x: Vector) -> float:
    return math.fsum(a * abs(b) + r * b * b / 2 for a, r, b in zip(*penalty[:2], x, strict=True))


def extrapolate(x: Vector, before: Vector, share: float, penalty: Rows) -> list[float]:
    result = []
    for now, then, lasso, _, low, high in zip(x, before, *penalty, strict=True):
        guess = now + share * (now - then)
        result.append(min(max(0.0 if lasso and guess * now <= 0 else guess, low), high))
    return result


def minimise(
    hessian: Rows, gradient: Vector, anchor: Vector, penalty: Rows, sweeps: int
) -> tuple[list[float], float]:
    """The minimum of g'd + d'Hd / 2 + the penalty over x = anchor + d, and its gain."""
    x, slopes = list(anchor), list(gradient)
    for _ in range(sweeps):
        for j, (lasso, ridge, low, high) in enumerate(zip(*penalty, strict=True)):
            pull = hessian[j][j] * x[j] - slopes[j]
            free = math.copysign(max(abs(pull) - lasso, 0), pull) / (hessian[j][j] + ridge)
            new = min(max(free, low), high)
            slopes = [s + (new - x[j]) * h for s, h in zip(slopes, hessian[j], strict=True)]
            x[j] = new
    moves = zip(x, anchor, gradient, slopes, strict=True)
    change = math.fsum((new - old) * (first + last) / 2 for new, old, first, last in moves)
    return x, penalty_value(penalty, anchor) - penalty_value(penalty, x) - change
