from typing import Any

from fastglm.core.types import Array, Floats, Indices
from fastglm.pairwise._points import Rows
from fastglm.pairwise.forms import Form

class Strips:
    count: int
    n_strips: int
    lanes: int
    def __init__(self, tiling: Tiling, source: Rows, rows: Indices) -> None: ...

class Tiling:
    strip_bytes: int
    def __init__(self, compiled: Any, form: Form, strip_bytes: int) -> None: ...
    def fill(self, left: Rows, rows: Indices, right: Strips, out: Array) -> None: ...
    def product(self, left: Rows, rows: Indices, coef: Floats, right: Strips) -> Floats: ...
    def diagonal(self, points: Rows) -> Array: ...
