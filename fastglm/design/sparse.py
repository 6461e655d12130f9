"""SciPy's sparse matrices. Their structure is checked before SciPy's or our kernels walk it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastglm.core.checks import as_numbers
from fastglm.core.errors import ParameterError, broken_sparse_matrix
from fastglm.core.types import Array, ColumnKey
from fastglm.design._matrix import Matrix
from fastglm.design.tables import Coded, ColumnKind, refuse_shape


def _readable(indices: Array) -> Array:
    indices = np.ascontiguousarray(indices)
    return indices if indices.flags.aligned else indices.copy()


def compressed_matrix(X: Any, read_once: bool = False) -> Matrix:
    """A CSR matrix, or the transpose of a CSC one, read in place."""
    n_rows, n_columns = X.shape if X.format == "csr" else X.shape[::-1]
    values = as_numbers(X.data, "X")
    try:
        arrays = (_readable(X.indptr), _readable(X.indices), values)
        return Matrix(n_rows, None, None, arrays, n_columns, read_once)
    except (TypeError, ValueError) as error:
        raise broken_sparse_matrix(error) from error


def canonical_matrix(X: Any) -> Matrix:
    """As `compressed_matrix`, but from a copy if a row's indices are unsorted or repeated."""
    matrix = compressed_matrix(X)
    if matrix.canonical:
        return matrix
    # Built afresh, since a cached flag could claim the indices are in order already.
    arrays = (as_numbers(X.data, "X").astype(np.float64), X.indices.copy(), X.indptr.copy())
    copy = type(X)(arrays, shape=X.shape)
    copy.sum_duplicates()
    return compressed_matrix(copy)


def _as_csr(X: Any) -> Any:
    if X.format == "csc":
        compressed_matrix(X)
    try:
        if X.format == "coo":
            # The constructor checks the indices, which `tocsr` would trust.
            X = type(X)((X.data, (X.row, X.col)), shape=X.shape)
        elif X.format == "bsr":
            X.check_format(full_check=True)
        return X.tocsr()
    except ValueError as error:
        raise broken_sparse_matrix(error) from error


class SparseTable:
    def __init__(self, X: Any) -> None:
        if X.ndim != 2:
            refuse_shape(X.shape)
        self.csr = _as_csr(X)
        self.n_rows, self.n_columns = (int(size) for size in X.shape)
        self.keys: Sequence[ColumnKey] | None = None

    def doubtful_columns(self) -> Sequence[int]:
        return ()

    def kind(self, column: int) -> ColumnKind:
        return "number"

    def numbers(self, column: int) -> Array:
        return as_numbers(self._columns([column]).toarray()[:, 0], "X")

    def coded(self, column: int) -> Coded:
        raise ParameterError(
            "A sparse X cannot hold factors. Pass a data frame, or one-hot encode them."
        )

    def block(self, columns: Sequence[int]) -> Any:
        return self.csr if len(columns) == self.n_columns else self._columns(columns)

    def _columns(self, columns: Sequence[int]) -> Any:
        compressed_matrix(self.csr)
        return self.csr[:, columns]
