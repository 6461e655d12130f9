from fastglm.core.types import Floats

def add_to_grid(
    points: Floats,
    weights: Floats | None,
    origins: Floats,
    rates: Floats,
    grid: Floats,
    start: int,
    stop: int,
) -> None: ...
def look_up_few(X: object, edges: list[Floats], table: Floats) -> Floats | None: ...

class Cells:
    size: int
    def __init__(self, edges: list[Floats]) -> None: ...
    def count(
        self, points: Floats, weights: Floats | None, counts: Floats, start: int, stop: int
    ) -> None: ...
    def look_up(
        self, points: Floats, table: Floats, out: Floats, start: int, stop: int
    ) -> None: ...
