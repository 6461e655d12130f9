"""The shapes that a kernel density puts on each row, in units of the bandwidth."""

import math
from typing import NamedTuple

import numpy as np

from fastglm.core.types import Floats


class Bump(NamedTuple):
    """(1 - r^2)^power within the unit ball, or exp(-r^2 / 2) if there is no power."""

    power: int | None

    @property
    def reach(self) -> float:
        """Beyond this it is 0, or under 2e-22 of its peak."""
        return 10.0 if self.power is None else 1.0

    def height(self, squares: Floats) -> Floats:
        if self.power is None:
            return np.exp(-0.5 * squares)
        return np.where(squares < 1, (1 - squares) ** self.power, 0)

    def log_volume(self, d: int) -> float:
        if self.power is None:
            return d / 2 * math.log(2 * math.pi)
        return d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1 + self.power)

    def deviation(self, d: int) -> float:
        """The standard deviation along any axis."""
        return 1.0 if self.power is None else (d + 2 + 2 * self.power) ** -0.5

    def draw(self, count: int, d: int, rng: np.random.Generator) -> Floats:
        if self.power is None:
            return rng.normal(size=(count, d))
        # It is the shadow of a uniform sphere in d + 2 + 2 power dimensions.
        normal = rng.normal(size=(count, d + 2 + 2 * self.power))
        return normal[:, :d] / np.linalg.norm(normal, axis=1, keepdims=True)


BUMPS = {"gaussian": Bump(None), "epanechnikov": Bump(1), "tophat": Bump(0)}
