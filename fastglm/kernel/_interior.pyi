from collections.abc import Callable

from fastglm.core.types import Floats

class InteriorPoint:
    x: Floats
    weights: Floats
    def __init__(
        self,
        times: Callable[[Floats], Floats],
        transposed: Callable[[Floats], Floats],
        size: int,
        signs: Floats,
        costs: Floats,
    ) -> None: ...
    def measure(self) -> tuple[float, float]: ...
    def step(self, solve: Callable[[Floats], Floats]) -> None: ...
