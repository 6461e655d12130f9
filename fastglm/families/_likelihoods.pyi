from fastglm.core.types import Floats

UPPER: int
LOWER: int
UPPER_ETA: int
LOWER_ETA: int
UPPER_LOWER: int

class Likelihood:
    predictors: int
    y_width: int
    n_cuts: int
    coupled: bool
    ordered: bool
    exact_curvature: bool
    def __init__(
        self,
        distribution: str,
        link: str = "identity",
        shape: float = 0,
        predictors: int = 1,
        labels: bool = False,
        function: object = None,
        expected: bool = False,
    ) -> None: ...
    def for_prediction(self) -> Likelihood: ...
    def expected(self) -> Likelihood: ...
    def derivatives(
        self, eta: Floats, y: Floats, weights: Floats, cuts: Floats | None = None
    ) -> tuple[float, Floats, Floats]: ...

class RowTerms:
    eta: Floats
    planes: Floats
    gradient: Floats
    curvature: Floats
    coupling: Floats
    def __init__(self, likelihood: Likelihood, y: Floats, weights: Floats) -> None: ...
    def evaluate(self, cuts: Floats | None = None) -> float: ...
    def losses(self, cuts: Floats | None = None) -> Floats: ...

def ordered_probabilities(
    link: str, thresholds: Floats, eta: Floats, out: Floats, in_logs: bool, start: int, stop: int
) -> None: ...
