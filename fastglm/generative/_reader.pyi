from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix

class Reader:
    def __init__(self, matrix: Matrix, expand: bool, scale: Floats | None, height: int) -> None: ...
