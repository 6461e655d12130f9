from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.families._likelihoods import Likelihood

TILE_ROWS: int

class Chunk:
    count: int
    def __init__(
        self,
        likelihood: Likelihood,
        capacity: int,
        most_entries: int,
        slots: Indices,
        scales: Floats,
        centres: Floats,
        coef: Floats,
        gradient: Floats,
        unitless: bool,
    ) -> None: ...
    def addresses(self, damping: float) -> tuple[int, ...]: ...
    def fill(
        self,
        matrix: Matrix,
        order: Indices,
        y: Floats,
        weights: Floats | None,
        weight_scale: float,
        offset: Floats | None,
    ) -> None: ...
