"""The R of a QR factorisation of the weighted rows, for columns too alike for X'WX to resolve."""

from collections.abc import Callable

import numpy as np

from fastglm.backends.blas import serial_blas
from fastglm.backends.threads import share_out
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design._tile import read_rows
from fastglm.linear.data import Data
from fastglm.optim.objective import Solve

# A Cholesky pivot below this share of its diagonal has lost over half its digits.
TRUSTED_PIVOT = 1e-8


def _reduce(*blocks: Floats) -> Floats:
    return np.asarray(np.linalg.qr(np.concatenate(blocks), mode="r"))


def triangular_factor(
    data: Data,
    columns: Indices,
    ridge: Floats | None = None,
    weights: Callable[[Data], Floats] = Data.shares,
) -> Floats:
    """R with R'R = (X'WX + diag(ridge))[columns, columns], a block of rows at a time."""
    upper = data.parts.reduce(lambda part: _factor(part.matrix, weights(part), columns), _reduce)
    diagonal = np.zeros(len(columns)) if ridge is None else np.sqrt(ridge[columns])
    with serial_blas():
        return _reduce(upper, np.diag(diagonal))


def _factor(matrix: Matrix, weights: Floats, columns: Indices) -> Floats:
    size = len(columns)
    block_rows = max(size, min(1024, 2**22 // matrix.n_columns))
    roots = np.sqrt(weights)

    def add(state: list[Floats], first: int, last: int) -> None:
        for block in range(first, last):
            start, stop = block * block_rows, min((block + 1) * block_rows, matrix.n_rows)
            rows = read_rows(matrix, start, stop)[:, columns] * roots[start:stop, None]
            state[:] = [_reduce(*state, rows)]

    n_blocks = -(-matrix.n_rows // block_rows)
    with serial_blas():
        shares: list[list[Floats]] = share_out(n_blocks, 0.2 * block_rows * size**2, list, add)
        return _reduce(*(share[0] for share in shares))


def triangular_solver(upper: Floats, columns: Indices) -> Solve:
    """Solve R'R x = b on `columns`, leaving 0 elsewhere."""
    from scipy.linalg import cho_solve

    floor = np.maximum(1e-14 * np.abs(upper).max(axis=0), 1e-150)
    np.fill_diagonal(upper, np.copysign(np.maximum(abs(upper.diagonal()), floor), upper.diagonal()))

    def solve(right: Floats) -> Floats:
        result = np.zeros(len(right))
        result[columns] = cho_solve((upper, False), right[columns], check_finite=False)
        return result

    return solve
