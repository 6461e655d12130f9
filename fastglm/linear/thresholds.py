"""Sums over the rows for the free thresholds of ordered classes, of which a row touches two."""

import numpy as np

from fastglm.core.resources import require_memory
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.linear.data import transposed_product, weighted_gram


def by_cut(y: Floats, upper: Floats, lower: Floats, n_cuts: int) -> Floats:
    """(cuts, rows): each row's values at the thresholds above and below its class."""
    require_memory(
        8 * (n_cuts + 3) * len(y), "A table of rows by thresholds", "Merge some of the classes."
    )
    edges, rows, classes = np.zeros((n_cuts + 3, len(y))), np.arange(len(y)), y.astype(np.intp)
    edges[classes + 1, rows], edges[classes, rows] = upper, lower
    return edges[2:-1]


def among_cuts(y: Floats, upper: Floats, lower: Floats, both: Floats, n_cuts: int) -> Floats:
    """(cuts, cuts): the sum of each row's symmetric 2 x 2 matrix in its two thresholds."""
    classes = y.astype(np.intp)
    above, below, between = (np.bincount(classes, v, n_cuts + 2) for v in (upper, lower, both))
    beside = np.diag(between[2:-1], -1)[:n_cuts, :n_cuts]
    return np.diag(above[1:-1] + below[2:]) + beside + beside.T


def bordered_gram(matrix: Matrix, weights: Floats, border: Floats, corner: Floats) -> Floats:
    """The lower triangle of X'WX, with X' border' and then `corner` in the thresholds' rows."""
    gram, first = weighted_gram(matrix, weights), matrix.n_columns - len(border)
    if len(border):
        gram[first:, :first] = transposed_product(matrix, border)[:, :first]
        gram[first:, first : matrix.n_columns] = corner
    return gram
