from fastglm.core.types import Floats, Indices

class Cholesky:
    least_pivot: float
    pivots: Floats
    def __init__(
        self,
        matrix: Floats,
        order: Indices,
        ridge: Floats | None = None,
        floor: float = 1e-14,
        drop: bool = False,
    ) -> None: ...
    def solve(self, right: Floats) -> Floats: ...
