"""The R of a QR factorisation of the weighted rows, for columns too alike for X'WX to resolve."""

import numpy as np

from fastglm.backends.threads import serial_blas, share_out
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design._tile import read_rows
from fastglm.optim.objective import Solve

# A Cholesky pivot below this share of its diagonal has lost over half its digits.
TRUSTED_PIVOT = 1e-8


def _reduce(*blocks: Floats) -> Floats:
    return np.asarray(np.linalg.qr(np.concatenate(blocks), mode="r"))


def triangular_factor(
    matrix: Matrix, weights: Floats, columns: Indices, ridge: Floats | None = None
) -> Floats:
    """R with R'R = (X'WX + diag(ridge))[columns, columns], a block of rows at a time."""
    size = len(columns)
    block_rows = max(size, min(1024, 2**22 // matrix.n_columns))
    roots = np.sqrt(weights)

    def add(state: list[Floats], first: int, last: int) -> None:
        for block in range(first, last):
            start, stop = block * block_rows, min((block + 1) * block_rows, matrix.n_rows)
            rows = read_rows(matrix, start, stop)[:, columns] * roots[start:stop, None]
            state[:] = [_reduce(*state, rows)]

    n_blocks = -(-matrix.n_rows // block_rows)
    diagonal = np.zeros(size) if ridge is None else np.sqrt(ridge[columns])
    with serial_blas():
        shares: list[list[Floats]] = share_out(n_blocks, 0.2 * block_rows * size**2, list, add)
        return _reduce(*(share[0] for share in shares), np.diag(diagonal))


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
