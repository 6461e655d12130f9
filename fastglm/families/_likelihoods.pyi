from fastglm.core.types import Floats

class Likelihood:
    predictors: int
    y_width: int
    coupled: bool
    exact_curvature: bool
    def __init__(
        self,
        distribution: str,
        link: str = "identity",
        shape: float = 0,
        predictors: int = 1,
        labels: bool = False,
        function: object = None,
    ) -> None: ...
    def for_prediction(self) -> Likelihood: ...
    def derivatives(
        self, eta: Floats, y: Floats, weights: Floats
    ) -> tuple[float, Floats, Floats]: ...

def saturated_poisson(counts: Floats, weights: Floats | None = None) -> float: ...
