from fastglm.core.types import Array, Floats, Indices
from fastglm.structured._sums import Sums

class Choices:
    def __init__(
        self, offsets: Indices, starts: Indices, features: Array, values: Floats, n_features: int
    ) -> None: ...
    def log_probabilities(self, weights: Floats) -> Floats: ...

class ChoiceSums(Sums):
    def __init__(
        self, choices: Choices, chosen: Indices, example_weights: Floats, weights: Floats
    ) -> None: ...
    def add_hessian(self, hessian: Floats, start: int, stop: int) -> None: ...
