from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix

def update_sites(
    sites: Floats, means: Floats, variances: Floats, noise: float, damping: float
) -> float: ...
def update_in_turn(
    sites: Floats, means: Floats, covariance: Floats, noise: float, damping: float
) -> float: ...
def sweep_in_turn(
    rows: Floats, sites: Floats, mean: Floats, covariance: Floats, noise: float, damping: float
) -> float: ...
def score_rows(
    matrix: Matrix, mean: Floats, spread: Floats, noise: float, out: Floats, start: int, stop: int
) -> None: ...
def sweep_rows(
    matrix: Matrix,
    sites: Floats,
    mean: Floats,
    spread: Floats,
    noise: float,
    damping: float,
    precision: Floats,
    shift: Floats,
    start: int,
    stop: int,
) -> float: ...
