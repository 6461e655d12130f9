from fastglm.core.types import Floats, Indices

def add_to_grid(
    points: Floats,
    weights: Floats | None,
    origins: Floats,
    rates: Floats,
    grid: Floats,
    start: int,
    stop: int,
) -> None: ...
def refine_cells(
    points: Floats, column: int, edges: Floats, cells: Indices, start: int, stop: int
) -> None: ...
