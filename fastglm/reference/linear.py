"""Passes over the rows. Coefficients are coef[column][predictor]."""

import math
from itertools import product

from fastglm.reference.design import Rows, Vector
from fastglm.reference.families import RowLoss, ordinal_loss


def predictors(rows: Rows, offset: Rows, coef: Rows) -> list[list[float]]:
    return [
        [
            math.fsum([base, *(x * b[c] for x, b in zip(row, coef, strict=True))])
            for c, base in enumerate(bases)
        ]
        for row, bases in zip(rows, offset, strict=True)
    ]


def sums(
    rows: Rows, row_loss: RowLoss, y: Rows, weights: Vector, offset: Rows, coef: Rows
) -> tuple[float, list[float], list[list[float]]]:
    """The weighted loss, gradient and Hessian, with coef[j][c] at place j * k + c."""
    k = len(coef[0])
    size = k * len(coef)
    loss, gradient, hessian = 0.0, [0.0] * size, [[0.0] * size for _ in range(size)]
    etas = predictors(rows, offset, coef)
    for row, eta, target, weight in zip(rows, etas, y, weights, strict=True):
        value, first, second = row_loss(eta, target)
        loss += weight * value
        places = [(j * k + c, x, c) for (j, x), c in product(enumerate(row), range(k)) if x]
        for a, x, c in places:
            gradient[a] += weight * x * first[c]
            for b, z, d in places:
                hessian[a][b] += weight * x * z * second[c][d]
    return loss, gradient, hessian


def ordinal_sums(
    rows: Rows, link: str, labels: list[int], weights: Vector, offset: Vector, coef: Vector
) -> tuple[float, list[float], list[list[float]]]:
    """The same for ordered classes. `coef` ends in the thresholds after the first, which is 0."""
    size, width = len(coef), len(rows[0])
    loss, gradient, hessian = 0.0, [0.0] * size, [[0.0] * size for _ in range(size)]
    for row, label, weight, base in zip(rows, labels, weights, offset, strict=True):
        eta = math.fsum([base, *(x * b for x, b in zip(row, coef[:width], strict=True))])
        value, first, second = ordinal_loss(link, [0.0, *coef[width:]], eta, label)
        loss += weight * value
        places = [(j, x, 0) for j, x in enumerate(row)]
        places += [(j, 1.0, j - width + 2) for j in range(width, size)]
        for a, x, c in places:
            gradient[a] += weight * x * first[c]
            for b, z, d in places:
                hessian[a][b] += weight * x * z * second[c][d]
    return loss, gradient, hessian


def centred_diagonal_solve(hessian: Rows, ridge: Vector, right: Vector) -> list[float]:
    """Solve as if the columns, once centred on column 0, were orthogonal."""
    means = [value / hessian[0][0] for value in hessian[0]]
    slopes = [
        (right[j] - means[j] * right[0]) / (hessian[j][j] - means[j] * hessian[0][j] + ridge[j])
        for j in range(1, len(right))
    ]
    shift = math.fsum(mean * slope for mean, slope in zip(means[1:], slopes, strict=True))
    return [right[0] / hessian[0][0] - shift, *slopes]
