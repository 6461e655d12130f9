from fastglm.core.types import Array, Floats
from fastglm.generative._reader import Reader

SUMS: int
SQUARES: int
PRODUCTS: int
POOLED: int

class Moments:
    totals: Floats
    sums: Floats
    seconds: Floats
    absent: Floats
    least: float
    def __init__(
        self,
        order: int,
        k: int,
        n_columns: int,
        origins: Floats | None = None,
        skip_missing: bool = False,
        threshold: float = ...,
    ) -> None: ...
    def add(
        self,
        reader: Reader,
        classes: Array | None,
        weights: Floats | None,
        start: int,
        stop: int,
        earlier: Array | None = None,
    ) -> None: ...
