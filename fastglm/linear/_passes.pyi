from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.families._likelihoods import Likelihood

NO_CURVATURE: int
DIAGONAL: int
FULL: int
PREDICTOR: int
MEAN: int
PROBABILITIES: int
TOP_CLASS: int

class Sums:
    loss: float
    least_curvature: float
    gradient: Floats
    curvature: Floats
    mode: int
    def __init__(self, matrix: Matrix, likelihood: Likelihood, mode: int) -> None: ...
    def add_rows(
        self,
        matrix: Matrix,
        likelihood: Likelihood,
        y: Floats | None,
        weights: Floats | None,
        scale: float,
        offset: Floats | None,
        coef: Floats,
        start: int,
        stop: int,
    ) -> None: ...
    def merge(self, other: Sums) -> None: ...
    def add_ridge(self, ridge: Floats, coef: Floats) -> float: ...

def output_width(likelihood: Likelihood, output: int) -> int: ...
def predict_few(X: object, likelihood: Likelihood, coef: Floats, output: int) -> Floats | None: ...
def predict_rows(
    matrix: Matrix,
    likelihood: Likelihood,
    offset: Floats | None,
    coef: Floats,
    output: int,
    out: Floats,
    start: int,
    stop: int,
) -> bool: ...
