"""Points are rows as the tiles take them: a C-ordered float array, or a canonical CSR matrix."""

from typing import Any, TypeAlias

import numpy as np

from fastglm.backends.threads import share_out
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design.schema import Schema
from fastglm.pairwise._points import Rows, read_dense, read_sparse
from fastglm.pairwise._sorting import sort_rows

Points: TypeAlias = Any

# Sparse columns are looked over if there are this many, and some for every few stored values.
MANY_COLUMNS, VALUES_PER_COLUMN = 5000, 4


def is_worth_keeping_sparse(matrix: Matrix) -> bool:
    return 4 * (matrix.n_dense + matrix.entries_per_row) < matrix.n_columns


def read_points(matrix: Matrix, shift: Floats, scale: Floats, sparse: bool) -> Points | None:
    """(x - shift) * scale in float64, without the ones; None if a value is not finite."""
    shape = (matrix.n_rows, matrix.n_columns - 1)
    if sparse:
        from scipy.sparse import csr_array

        values, columns, starts = read_sparse(matrix, shift, scale)
        starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
        return csr_array((values, columns, starts), shape) if np.isfinite(values).all() else None
    require_memory(8 * shape[0] * shape[1], "A dense copy of X", "Use fewer rows or columns.")
    out = np.empty(shape)

    def add(finite: list[bool], start: int, stop: int) -> None:
        finite.append(read_dense(matrix, shift, scale, out, start, stop))

    shares: list[list[bool]] = share_out(shape[0], 5 + 0.7 * shape[1], list, add)
    return out if all(map(all, shares)) else None


def without_empty_columns(matrix: Matrix, n_last: int = 0) -> tuple[Matrix, Indices] | None:
    """A sparse matrix's used and `n_last` columns, and their numbers; None if that saves little.

    Hashed features, and the words of other documents, leave most columns empty.
    """
    width = matrix.n_columns
    if width <= max(MANY_COLUMNS, matrix.n_rows * matrix.entries_per_row / VALUES_PER_COLUMN):
        return None
    values, columns, starts = read_sparse(matrix, np.zeros(width - 1), np.ones(width - 1))
    is_kept = np.zeros(width, bool)
    is_kept[0] = is_kept[1:][columns] = is_kept[width - n_last :] = True
    kept = np.flatnonzero(is_kept)
    return None if len(kept) > 0.7 * width else (_renumbered(values, columns, starts, kept), kept)


def only_columns(matrix: Matrix, kept: Indices) -> Matrix:
    """These columns of a sparse matrix. They ascend from 0, which is the ones."""
    scale = np.zeros(matrix.n_columns)
    scale[kept] = 1
    return _renumbered(*read_sparse(matrix, 0 * scale[1:], scale[1:]), kept)


def _renumbered(values: Floats, columns: Array, starts: Indices, kept: Indices) -> Matrix:
    places = np.empty(kept[-1] + 1, np.int32)
    places[kept] = np.arange(-1, len(kept) - 1)
    arrays = starts, places[1:].take(columns), values
    return Matrix(len(starts) - 1, None, None, arrays, len(kept) - 1)


def is_single(X: Any) -> bool:
    """Whether the user's X is float32 throughout."""
    if isinstance(dtype := getattr(X, "dtype", None), np.dtype):
        return dtype.char == "f"
    kinds = getattr(X, "dtypes", [None]) if dtype is None else [dtype]
    return all(str(kind).lower() == "float32" for kind in kinds)


def plain_points(X: Any, matrix: Matrix, schema: Schema, sparse: bool, single: bool) -> Points:
    """The user's own values, in place if X is already such an array."""
    dtype, width = np.dtype(np.float32 if single else np.float64), matrix.n_columns - 1
    in_place = type(X) is np.ndarray and X.dtype == dtype and X.flags.c_contiguous
    if in_place and np.isfinite([X.min(initial=0), X.max(initial=0)]).all():
        return X
    points = read_points(matrix, np.zeros(width), np.ones(width), sparse)
    if points is None:
        schema.refuse_non_finite(matrix)
    return points.astype(dtype, copy=False)


def as_dense(points: Points) -> Floats:
    return points if isinstance(points, np.ndarray) else points.toarray()


def as_matrix(points: Points) -> Matrix:
    """A column of ones, then the points where they lie."""
    if isinstance(points, np.ndarray):
        return Matrix(len(points), points)
    arrays = (points.indptr, points.indices, points.data)
    return Matrix(points.shape[0], sparse=arrays, n_indexed=points.shape[1])


def first_copies(points: Points) -> Indices:
    """The rows that `distinct_rows` gives, without the cost of their weights."""
    order, is_new = sort_rows(Rows(points), None)
    return order if is_new.all() else order[is_new]


def distinct_rows(
    points: Points, weights: Floats, tags: Floats | None = None
) -> tuple[Indices, Floats]:
    """One of each set of rows that agree in tags and values, and each set's total weight.

    They come in dictionary order, which depends neither on the given order nor on units.
    """
    order, is_new = sort_rows(Rows(points), tags)
    if is_new.all():
        return order, weights[order]
    firsts = np.flatnonzero(is_new)
    return order[firsts], np.add.reduceat(weights[order], firsts)
