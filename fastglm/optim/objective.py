"""What a minimiser needs from a problem, and what it gives back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

from fastglm.core.types import Floats

# Multiplies by the inverse of a positive definite model of the Hessian, into a new array.
Solve = Callable[[Floats], Floats]


class NotFinite(ArithmeticError):
    """The objective or its derivatives are not finite at the starting point."""


class Fidelity(Enum):
    """How well a fresh curvature model matches the Hessian."""

    EXACT = "the Hessian"
    CLOSE = "a whole matrix near it, such as Fisher's information"
    PARTIAL = "some of its entries"


@dataclass(slots=True)
class Point:
    x: Floats
    value: float
    gradient: Floats
    # Whatever else the objective computed on the way.
    details: Any = None


class Objective(Protocol):
    fidelity: Fidelity
    # The extra cost of a fresh curvature model, in evaluations.
    curvature_cost: float

    def evaluate(self, x: Floats, with_curvature: bool) -> Point:
        """The flag says that `curvature` may be asked for here, so one pass can serve both."""

    def curvature(self, point: Point) -> Solve: ...

    def gap_bound(self, point: Point) -> float:
        """A proven limit on the gap to the optimum, or 0 if none is known."""


@dataclass(slots=True)
class Tolerance:
    """How near the optimum is near enough, as a gap in the objective."""

    relative: float
    # A typical value of the objective, which keeps the target positive as the value nears 0.
    scale: float
    # Aim this many times nearer, and below `ceiling`, as far as rounding allows.
    strictness: float = 1.0
    ceiling: float = math.inf

    @property
    def promised(self) -> float:
        return self.relative * self.scale

    def acceptable(self, value: float) -> float:
        size, floor = abs(value), 1e-3 * self.scale
        return self.relative * (size if size > floor else floor)

    def target(self, value: float) -> float:
        target = self.acceptable(value) / self.strictness
        return (target if target < self.ceiling else self.ceiling) + 1e-24 * self.scale


@dataclass(slots=True)
class Minimum:
    x: Floats
    value: float
    converged: bool
    # The last point that was evaluated, which a final step may have left behind.
    point: Point
    scale: float
