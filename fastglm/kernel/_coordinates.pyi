from fastglm.core.types import Floats, Indices
from fastglm.pairwise._points import Rows

def ascend(
    x: Rows,
    records: Floats,
    weights: Floats,
    active: Indices,
    stiffness: float,
    target: float,
    max_visits: int,
    seed: int,
) -> tuple[int, float]: ...
