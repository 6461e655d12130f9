from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix

def read_rows(matrix: Matrix, start: int, stop: int) -> Floats: ...
def add_transposed_product(
    matrix: Matrix,
    values: Floats,
    out: Floats,
    start: int,
    stop: int,
    squares: Floats | None = None,
) -> None: ...
def add_rows_by_group(matrix: Matrix, values: Floats, groups: Indices, out: Floats) -> None: ...
def first_non_finite(matrix: Matrix) -> tuple[int, int, float] | None: ...
def widen_ranges(
    matrix: Matrix, groups: Indices, ranges: Floats, start: int, stop: int
) -> None: ...
