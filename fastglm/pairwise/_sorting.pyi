from fastglm.core.types import Floats, Indices, Mask
from fastglm.pairwise._points import Rows

def sort_rows(rows: Rows, tags: Floats | None) -> tuple[Indices, Mask]: ...
