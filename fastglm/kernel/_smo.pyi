from fastglm.core.types import Floats, Indices
from fastglm.pairwise._points import Rows
from fastglm.pairwise._tiling import Tiling

class Smo:
    n_strips: int
    n_steps: int
    n_missing: int
    n_moved: int
    violation: float
    top: float
    bottom: float
    gradient: Floats
    def __init__(
        self,
        tiling: Tiling,
        points: Rows,
        rows: Indices,
        low: Floats,
        high: Floats,
        a: Floats,
        gradient: Floats,
        capacity: int,
        cache_rows: int,
    ) -> None: ...
    def measure(self) -> float: ...
    def select(self) -> None: ...
    def fill(self, first: int, last: int) -> None: ...
    def optimise(self, tol: float) -> None: ...
    def update(self, first: int, last: int) -> None: ...
    def run(self, tol: float, n_rounds: int, max_steps: int) -> bool: ...
