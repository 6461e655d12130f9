from fastglm.core.types import Array, Floats
from fastglm.design._matrix import Matrix
from fastglm.generative._centres import Centres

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
