from fastglm.core.types import Array, Floats
from fastglm.design._matrix import Matrix
from fastglm.generative._centres import Centres

TO_OWN: int
BY_ROW: int
BY_CENTRE: int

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
    def adopt(self, centres: Centres) -> bool: ...
    def assign(self, start: int, stop: int) -> None: ...
    def measure(
        self, out: Floats, output: int, ceilings: Floats | None, start: int, stop: int
    ) -> None: ...
