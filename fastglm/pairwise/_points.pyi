from typing import Any

from fastglm.core.types import Array, Floats, Indices
from fastglm.design._matrix import Matrix

class Rows:
    n_rows: int
    width: int
    itemsize: int
    sparse: bool
    entries_per_row: float
    row_sizes: Array
    def __init__(self, points: Any, power: int = 0) -> None: ...

def read_dense(
    matrix: Matrix, shift: Floats, scale: Floats, out: Floats, start: int, stop: int
) -> bool: ...
def read_sparse(matrix: Matrix, shift: Floats, scale: Floats) -> tuple[Floats, Array, Indices]: ...
