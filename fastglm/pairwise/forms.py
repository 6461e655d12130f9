"""A kernel as the tiles take it: a measure of two rows, and a profile of that measure."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fastglm.core.types import Floats

# Measures: x . y, the squared distance, and the sum of absolute differences.
PRODUCT, SQUARED, ABSOLUTE = range(3)
# Profiles of u = gamma * measure. Each falling profile is followed by its derivative in u.
PLAIN, POWER = range(2)
DECAY, MATERN_1, MATERN_3, MATERN_5 = range(2, 10, 2)
# (1 - u) ^ degree for u < 1, with a degree of 0 or 1, and else 0. It has no derivative here.
BALL = 10


class Form(NamedTuple):
    """By default the measure itself, so `Form(SQUARED)` gives squared distances."""

    measure: int
    profile: int = PLAIN
    gamma: float = 1.0
    # POWER is (u + offset) ^ degree.
    offset: float = 0.0
    degree: int = 1
    # Either of these replaces all of the above. With a table, a point is one number: j for
    # column j of the table, or -1 - i for its row i.
    function: Callable[[Any, Any], float] | None = None
    table: Floats | None = None

    @property
    def falls_with_distance(self) -> bool:
        return self.profile >= DECAY

    def slope(self) -> "Form":
        """The derivative of a falling profile in u."""
        return self._replace(profile=self.profile + 1)
