"""The SVM solvers and expectation propagation, one row or pair at a time."""

import math
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[np.float64]]


def smo(K: Array, y: Array, costs: Array, tol: float = 1e-9) -> tuple[Array, float]:
    """a = y alpha and the intercept, by moving the pair that most violates optimality."""
    low, high, a = np.minimum(y * costs, 0), np.maximum(y * costs, 0), np.zeros(len(y))
    for _ in range(10**6):
        gradient = y - K @ a
        i = np.where(a < high - 1e-14, gradient, -np.inf).argmax()
        j = np.where(a > low + 1e-14, gradient, np.inf).argmin()
        if gradient[i] - gradient[j] <= tol:
            break
        distance = max(K[i, i] + K[j, j] - 2 * K[i, j], 1e-15)
        move = min((gradient[i] - gradient[j]) / distance, high[i] - a[i], a[j] - low[j])
        a[i], a[j] = a[i] + move, a[j] - move
    return a, float(gradient[i] + gradient[j]) / 2


def coordinate_ascent(X: Array, y: Array, costs: Array, sweeps: int) -> tuple[Array, float]:
    """A linear SVM's w and b, with b the multiplier of sum(a) = 0."""
    a, w, b = np.zeros(len(y)), np.zeros(X.shape[1]), 0.0
    rng = np.random.default_rng(0)
    for _ in range(sweeps):
        for i in rng.permutation(len(y)):
            gradient = y[i] - X[i] @ w - b - a.sum()
            low, high = sorted([0, y[i] * costs[i]])
            moved = min(max(a[i] + gradient / (X[i] @ X[i] + 1), low), high)
            w, a[i] = w + (moved - a[i]) * X[i], moved
        b += a.sum()
    return w, b


def expectation_propagation(
    X: Array, y: Array, prior: float, noise: float, tol: float = 1e-10
) -> tuple[Array, Array, float]:
    """The mean, covariance and log evidence of w, for y = sign(x . w + noise).

    Sweeps stop when the mean moves by under `tol` standard deviations.
    """
    mean, covariance = np.zeros(X.shape[1]), prior * np.eye(X.shape[1])
    precisions, shifts, log_scales = np.zeros((3, len(y)))
    for _ in range(500):
        earlier = mean
        for i, x in enumerate(X):
            spread = covariance @ x
            variance, centre = x @ spread, x @ mean
            # Take the site out, put the true factor in, and match the first two moments.
            v = 1 / (1 / variance - precisions[i])
            m = v * (centre / variance - shifts[i])
            z = y[i] * m / math.sqrt(v + noise)
            mass = math.erfc(-z / math.sqrt(2)) / 2
            ratio = math.exp(-z * z / 2) / math.sqrt(2 * math.pi) / mass
            new_centre = m + y[i] * v * ratio / math.sqrt(v + noise)
            new_variance = v - v * v * ratio * (ratio + z) / (v + noise)
            precisions[i], shifts[i] = 1 / new_variance - 1 / v, new_centre / new_variance - m / v
            log_scales[i] = (
                math.log(mass * math.sqrt(v / new_variance))
                + (m * m / v - new_centre**2 / new_variance) / 2
            )
            mean = mean + spread * ((new_centre - centre) / variance)
            covariance -= np.outer(spread, spread * ((variance - new_variance) / variance**2))
        step = mean - earlier
        if step @ np.linalg.solve(covariance, step) <= len(step) * tol**2:
            break
    of_weights = np.linalg.slogdet(covariance / prior)[1] + mean @ np.linalg.solve(covariance, mean)
    return mean, covariance, float(log_scales.sum() + of_weights / 2)


def probit_score(x: Array, mean: Array, covariance: Array, noise: float) -> float:
    """The mean of x . w + noise over its standard deviation."""
    return float(x @ mean) / math.sqrt(x @ covariance @ x + noise)
