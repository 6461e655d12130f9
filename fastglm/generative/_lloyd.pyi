from fastglm.core.types import Array, Floats
from fastglm.design._matrix import Matrix

class Centres:
    def __init__(self, centres: Floats, previous: Floats | None, is_sparse: bool) -> None: ...

class Assigner:
    is_broken: bool
    def __init__(
        self,
        matrix: Matrix,
        scale: Floats | None,
        centres: Centres,
        labels: Array,
        bounds: Floats | None,
    ) -> None: ...
    def assign(self, start: int, stop: int) -> None: ...
    def measure(self, out: Floats, to_all: bool, start: int, stop: int) -> None: ...
