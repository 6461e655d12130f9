"""Covariances of coefficients and of predictors. Each is held as a root R, with R R' the matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastglm.backends.threads import share_out
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design._tile import add_rows_by_group
from fastglm.families._likelihoods import LOWER, UPPER, Likelihood, RowTerms
from fastglm.linear._passes import PREDICTOR, predict_rows
from fastglm.linear.data import Data, pass_cost, weighted_gram
from fastglm.linear.objectives import softmax_hessian, symmetric
from fastglm.linear.problem import Problem
from fastglm.linear.thresholds import among_cuts, bordered_gram, by_cut
from fastglm.linear.triangular import triangular_factor

# Below this pivot, inverting X'WX would leave under ten digits, so the rows are factored instead.
LEAST_PIVOT = 1e-6
VALUES_AT_ONCE = 50_000


def inverse_root(
    problem: Problem,
    hessian: Floats,
    places: Indices,
    curvature: Callable[[Data], Floats] | None = None,
) -> Floats:
    """For the inverse of a lower triangle's part at `places`, with zero rows for the others.

    `curvature` gives a part's W, if the matrix is X'WX.
    """
    part = symmetric(hessian)[places][:, places]
    scales = np.sqrt(np.maximum(part.diagonal(), 1e-300))
    part /= np.outer(scales, scales)
    upper: Any = np.eye(len(part))
    for jitter in (0, 1e-14, 1e-12, 1e-9, 1e-6):
        try:
            upper = np.linalg.cholesky(part + jitter * np.eye(len(part)), upper=True)
            break
        except np.linalg.LinAlgError:
            continue
    if curvature is not None and upper.diagonal().min(initial=1) ** 2 < LEAST_PIVOT:
        upper = triangular_factor(problem.data, places, None, curvature) / scales
        np.fill_diagonal(upper, np.where(abs(upper.diagonal()) < 1e-16, 1e-16, upper.diagonal()))
    root = np.zeros((len(hessian), len(places)))
    root[places] = np.linalg.inv(upper) / scales[:, None]
    return root


def as_planes(root: Floats, likelihood: Likelihood) -> Floats:
    """(columns of X, planes, q): a plane is a linear predictor, or a threshold."""
    n_cuts, q = likelihood.n_cuts, root.shape[1]
    if not n_cuts:
        return root.reshape(len(root) // likelihood.predictors, likelihood.predictors, q)
    planes = np.zeros((len(root) - n_cuts, 1 + n_cuts, q))
    planes[:, 0], planes[0, 1:] = root[:-n_cuts], root[-n_cuts:]
    return planes


def plane_gradients(terms: RowTerms, y: Floats, n_cuts: int) -> Floats:
    """(planes, rows): the derivatives of each row's loss."""
    if not n_cuts:
        return terms.gradient
    cuts = by_cut(y, terms.coupling[UPPER], terms.coupling[LOWER], n_cuts)
    return np.concatenate([terms.gradient, cuts])


def row_covariances(matrix: Matrix, planes: Floats) -> Floats:
    """(rows, planes, planes): the covariance of each row's planes."""
    n_rows, (n_columns, k, q) = matrix.n_rows, planes.shape
    require_memory(8 * n_rows * k * k, "The covariances of the rows", "Pass fewer rows at a time.")
    out = np.zeros((n_rows, k, k))
    if not q:
        return out
    coef = np.zeros((matrix.n_columns, k * q))
    coef[:n_columns] = planes.reshape(n_columns, -1)
    products, height = Likelihood("gaussian", predictors=k * q), max(VALUES_AT_ONCE // (k * q), 256)

    def fill(room: Floats, first: int, last: int) -> None:
        for start in range(first, last, height):
            stop = min(start + height, last)
            part, values = matrix.take(np.arange(start, stop)), room[: stop - start]
            predict_rows(part, products, None, coef, PREDICTOR, values, 0, stop - start)
            np.einsum("iaq,ibq->iab", values, values, out=out[start:stop])

    share_out(n_rows, pass_cost(matrix, k * q), lambda: np.empty((height, k, q)), fill)
    return out


def score_products(problem: Problem, terms: RowTerms, weights: Floats | float) -> Floats:
    """The weighted sum over rows of the outer product of each row's gradient."""
    matrix, g, k = problem.data.matrix, terms.gradient, problem.likelihood.predictors
    if n_cuts := problem.likelihood.n_cuts:
        upper, lower, y = terms.coupling[UPPER], terms.coupling[LOWER], problem.y
        border = by_cut(y, weights * upper * g[0], weights * lower * g[0], n_cuts)
        corner = among_cuts(
            y, weights * upper**2, weights * lower**2, weights * upper * lower, n_cuts
        )
        return symmetric(bordered_gram(matrix, weights * g[0] ** 2, border, corner))
    blocks = [weighted_gram(matrix, weights * g[a] * g[b]) for a in range(k) for b in range(a + 1)]
    return symmetric(softmax_hessian(np.array(blocks), k, definite=False))


def cluster_products(problem: Problem, terms: RowTerms, groups: Indices, n_groups: int) -> Floats:
    """The sum over clusters of the outer product of each cluster's gradient."""
    matrix, k = problem.data.matrix, problem.likelihood.predictors
    require_memory(
        16 * n_groups * matrix.n_columns * k, "The sums by cluster", "Use fewer, larger clusters."
    )
    sums = np.zeros((k, n_groups, matrix.n_columns))
    gradients = plane_gradients(terms, problem.y, problem.likelihood.n_cuts)
    for c in range(k):
        add_rows_by_group(matrix, np.ascontiguousarray(gradients[c]), groups, sums[c])
    for j, gradient in enumerate(gradients[k:], start=problem.cuts.start):
        sums[0, :, j] = np.bincount(groups, gradient, n_groups)
    scores = sums.transpose(1, 2, 0).reshape(n_groups, -1)
    return scores.T @ scores


def sandwich_root(bread: Floats, meat: Floats) -> Floats:
    """For B meat B, from the root of B."""
    values, vectors = np.linalg.eigh(bread.T @ meat @ bread)
    return bread @ (vectors * np.sqrt(values.clip(0)))
