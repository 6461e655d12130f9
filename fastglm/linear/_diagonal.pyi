from fastglm.core.types import Floats, Indices

class CentredDiagonal:
    finite: bool
    def __init__(
        self, sums: Floats, columns: Indices, ridge: Floats | None, zero_sum: bool
    ) -> None: ...
    def solve(self, right: Floats) -> Floats: ...
