from typing import Any

from fastglm.core.types import Array, Floats, Indices
from fastglm.structured._vocabulary import Vocabulary

FORMS: dict[str, int]

class BadToken(Exception): ...

def read_features(
    sequences: list[Any], vocabulary: Vocabulary, learn: bool
) -> tuple[Indices, Array, Floats | None]: ...

class Templates:
    def __init__(self, templates: list[tuple[str, list[tuple[int, int, int, int]]]]) -> None: ...
    def read(
        self, sequences: list[Any], vocabulary: Vocabulary, learn: bool, in_rows: bool
    ) -> tuple[Indices, Array, None]: ...
