from fastglm.core.types import Floats

def fill_share_logs(
    counts: Floats, totals: Floats, alpha: float, logs: Floats, table: Floats, start: int, stop: int
) -> None: ...
def fill_binary_logs(
    counts: Floats, totals: Floats, alpha: float, logs: Floats, odds: Floats, start: int, stop: int
) -> Floats: ...
