from fastglm.core.types import Floats

def fill_binary_logs(
    counts: Floats,
    totals: Floats,
    alpha: float,
    logs: Floats,
    odds: Floats,
    if_missing: Floats,
    start: int,
    stop: int,
) -> Floats: ...
