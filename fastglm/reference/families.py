"""The textbook formulas, one row at a time. They make no effort in the far tails."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

# Loss, its gradient and its matrix of curvatures in the predictors.
Derivatives = tuple[float, list[float], list[list[float]]]
RowLoss = Callable[[Sequence[float], Sequence[float]], Derivatives]


def inverse_link(link: str, eta: float) -> tuple[float, float, float]:
    """The mean and its first two derivatives."""
    if link == "identity":
        return eta, 1.0, 0.0
    if link == "log":
        return math.exp(eta), math.exp(eta), math.exp(eta)
    if link == "logit":
        p = 1 / (1 + math.exp(-eta))
        return p, p * (1 - p), p * (1 - p) * (1 - 2 * p)
    if link == "probit":
        density = NormalDist().pdf(eta)
        return NormalDist().cdf(eta), density, -eta * density
    if link == "cloglog":
        u = math.exp(eta)
        return 1 - math.exp(-u), u * math.exp(-u), u * (1 - u) * math.exp(-u)
    if link == "inverse":
        return 1 / eta, -1 / eta**2, 2 / eta**3
    return eta**2, 2 * eta, 2.0


def variance(distribution: str, shape: float, mu: float) -> tuple[float, float]:
    """The variance function and its derivative."""
    if distribution == "gaussian":
        return 1.0, 0.0
    if distribution == "binomial":
        return mu * (1 - mu), 1 - 2 * mu
    if distribution == "negative_binomial":
        return mu + shape * mu**2, 1 + 2 * shape * mu
    return mu**shape, shape * mu ** (shape - 1)


def _log_ratio(y: float, mu: float) -> float:
    return y * math.log(y / mu) if y else 0.0


def half_deviance(distribution: str, shape: float, y: float, mu: float) -> float:
    if distribution == "gaussian":
        return (y - mu) ** 2 / 2
    if distribution == "binomial":
        return _log_ratio(y, mu) + _log_ratio(1 - y, 1 - mu)
    if distribution == "negative_binomial":
        return _log_ratio(y, mu) - _log_ratio(y + 1 / shape, mu + 1 / shape)
    if shape == 1:
        return _log_ratio(y, mu) - y + mu
    if shape == 2:
        return y / mu - math.log(y / mu) - 1
    a, b = 1 - shape, 2 - shape
    return y**b / (a * b) - y * mu**a / a + mu**b / b


def glm_loss(distribution: str, link: str, shape: float, observed: bool) -> RowLoss:
    """Each predictor has its own y. Curvature is the observed or else the expected one."""

    def row_loss(eta: Sequence[float], y: Sequence[float]) -> Derivatives:
        loss, gradient, curvature = 0.0, [], [[0.0] * len(eta) for _ in eta]
        for c, target in enumerate(y):
            mu, slope, bend = inverse_link(link, eta[c])
            v, v_slope = variance(distribution, shape, mu)
            loss += half_deviance(distribution, shape, target, mu)
            gradient.append((mu - target) * slope / v)
            curvature[c][c] = slope**2 / v
            if observed:
                curvature[c][c] += (mu - target) * (bend / v - slope**2 * v_slope / v**2)
        return loss, gradient, curvature

    return row_loss


def softmax(eta: Sequence[float]) -> list[float]:
    terms = [math.exp(value - max(eta)) for value in eta]
    return [term / sum(terms) for term in terms]


def softmax_loss(eta: Sequence[float], y: Sequence[float]) -> Derivatives:
    """The cross-entropy against a row of shares."""
    p = softmax(eta)
    classes = range(len(p))
    return (
        -sum(y[c] * math.log(p[c]) for c in classes),
        [p[c] - y[c] for c in classes],
        [[p[a] * ((a == b) - p[b]) for b in classes] for a in classes],
    )


def ordinal_loss(link: str, thresholds: Sequence[float], eta: float, label: int) -> Derivatives:
    """-log P(class), with derivatives in eta and then in each threshold."""
    size = 1 + len(thresholds)
    probability, first = float(label == len(thresholds)), [0.0] * size
    second = [[0.0] * size for _ in range(size)]
    for at, sign in ((label, 1), (label - 1, -1)):
        if 0 <= at < len(thresholds):
            value, slope, bend = inverse_link(link, thresholds[at] - eta)
            probability += sign * value
            for a, way in ((0, -1), (1 + at, 1)):
                first[a] += sign * way * slope
                for b, other_way in ((0, -1), (1 + at, 1)):
                    second[a][b] += sign * way * other_way * bend
    gradient = [-value / probability for value in first]
    curvature = [
        [gradient[a] * gradient[b] - second[a][b] / probability for b in range(size)]
        for a in range(size)
    ]
    return -math.log(probability), gradient, curvature


def saturated_poisson(y: Sequence[float], weights: Sequence[float]) -> float:
    terms = (_log_ratio(count, 1) - count - math.lgamma(count + 1) for count in y)
    return math.fsum(term * weight for term, weight in zip(terms, weights, strict=True))
