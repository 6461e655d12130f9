from fastglm.core.types import Floats
from fastglm.generative._moments import Moments
from fastglm.generative._reader import Reader

LINEAR: int
DIAGONAL: int
TRIANGULAR: int
SCORES: int
PROBABILITIES: int
LOG_PROBABILITIES: int
TOP_CLASS: int
LOG_TOTAL: int

class Term:
    least: float
    def __init__(
        self,
        reader: Reader,
        shape: int,
        k: int,
        a: Floats,
        b: Floats | None = None,
        if_missing: Floats | None = None,
        threshold: float = ...,
    ) -> None: ...

class Scorer:
    is_broken: bool
    total: float
    terms: tuple[Term, ...]
    def __init__(self, terms: tuple[Term, ...], intercepts: Floats) -> None: ...
    def fill(self, output: int, out: Floats, start: int, stop: int) -> None: ...
    def expect(self, moments: Moments, weights: Floats | None, start: int, stop: int) -> None: ...
