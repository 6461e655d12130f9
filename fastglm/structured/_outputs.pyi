from array import array
from collections.abc import Hashable
from typing import Any

def append_plain(
    output: dict[Hashable, Any],
    number_of: dict[Hashable, int],
    learn: bool,
    numbers: array[int],
    values: array[float],
) -> bool: ...
