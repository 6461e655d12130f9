from collections.abc import Callable

from fastglm.core.types import Floats

class Secants:
    count: int
    def __init__(self, size: int, capacity: int) -> None: ...
    def push(
        self, old_x: Floats, new_x: Floats, old_gradient: Floats, new_gradient: Floats
    ) -> None: ...
    def solve(
        self, gradient: Floats, model_solve: Callable[[Floats], Floats], rescale: bool
    ) -> Floats: ...
