"""The gradient-descent rules, as settings. `updates.py` holds their arithmetic."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from fastglm.core.checks import check_choice, check_flag, is_count, is_number, require
from fastglm.core.errors import InputError
from fastglm.core.types import Mask

PLAIN, MOMENTUM, NESTEROV, ADAGRAD, RMSPROP, ADAM = range(6)
# Descent has converged if the estimated gap to the optimum is under this share of the objective.
NEAR_ENOUGH = 0.01


def draw_held_out(n_rows: int, share: float, rng: "np.random.Generator") -> Mask:
    """The rows that early stopping watches."""
    n_held = math.ceil(share * n_rows)
    if n_held >= n_rows:
        raise InputError(f"early_stopping would hold out all {n_rows} sample(s).")
    return rng.permutation(n_rows) < n_held


@dataclass(frozen=True, repr=False)
class Rule:
    """
    Parameters of every rule
    ------------------------
    learning_rate : "auto" or float
        A number gives the textbook update on your columns, from zero. "auto" works on
        standardised columns, from the intercept-only fit, at a rate taken from the data.
    batch_size : int or None
        1 is per-sample, None is the full batch.
    epochs : int, optional
        By default, enough for about 20,000 steps and 640,000 rows, but from 5 to 2,000.
    decay : float
        The rate is divided by 1 + decay * epoch.
    schedule : "auto", "constant" or "cosine"
        "auto" is cosine for an automatic rate and constant for a number.
    shuffle : bool
        Visit the rows in a new order each epoch, drawn from the model's `random_state`.
    average : bool
        Return the mean of the coefficients over the steps of the later half of the epochs.
    early_stopping : bool
        Hold out `validation_fraction` of the rows, stop once their loss has not improved for
        `patience` epochs, and return the best epoch.
    """

    code: ClassVar[int]

    learning_rate: float | Literal["auto"] = "auto"
    batch_size: int | None = 32
    epochs: int | None = None
    decay: float = 0.0
    schedule: Literal["auto", "constant", "cosine"] = "auto"
    shuffle: bool = True
    average: bool = False
    early_stopping: bool = False
    validation_fraction: float = 0.1
    patience: int = 5

    def __init_subclass__(cls) -> None:
        cls.__doc__ = f"{cls.__doc__}\n{Rule.__doc__}"

    def __post_init__(self) -> None:
        rate, share = self.learning_rate, self.validation_fraction
        valid_rate = rate == "auto" if isinstance(rate, str) else is_number(rate) and rate > 0
        require(valid_rate, "learning_rate", "'auto' or a positive number", rate)
        for name in ("batch_size", "epochs"):
            value = getattr(self, name)
            require(value is None or is_count(value), name, "None or a count from 1", value)
        require(is_count(self.patience), "patience", "a count from 1", self.patience)
        require(is_number(self.decay, least=0), "decay", "at least 0", self.decay)
        require(is_number(share) and 0 < share < 1, "validation_fraction", "in (0, 1)", share)
        check_choice("schedule", self.schedule, ("auto", "constant", "cosine"))
        for name in ("shuffle", "average", "early_stopping"):
            check_flag(name, getattr(self, name))
        for name in ("momentum", "smoothing", "beta1", "beta2"):
            value = getattr(self, name, 0)
            require(is_number(value, least=0) and value < 1, name, "in [0, 1)", value)
        epsilon = getattr(self, "epsilon", 1)
        require(is_number(epsilon) and epsilon > 0, "epsilon", "positive", epsilon)

    def __repr__(self) -> str:
        usual = vars(type(self)())
        changed = [
            f"{name}={value!r}" for name, value in vars(self).items() if value != usual[name]
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    @property
    def is_automatic(self) -> bool:
        return isinstance(self.learning_rate, str)

    @property
    def cautions(self) -> list[float]:
        """Factors of the rate to try in turn: an automatic one is lowered if it diverges."""
        return [0.2**attempt for attempt in range(5 if self.is_automatic else 1)]

    @property
    def constants(self) -> tuple[float, float, float]:
        """The memory of the gradient, the memory of its square, and epsilon."""
        return 0.0, 0.0, 0.0

    def count_epochs(self, n_rows: int) -> int:
        steps_each = math.ceil(n_rows / max(self.batch_size or n_rows, 32))
        return self.epochs or min(max(math.ceil(20_000 / steps_each), 5), 2000)

    def rate_factor(self, epoch: int, done: float) -> float:
        """The schedule's factor in this epoch, with the share `done` of the whole run behind."""
        cosine = self.schedule == "cosine" or (self.schedule == "auto" and self.is_automatic)
        return (math.cos(math.pi * done / 2) ** 2 if cosine else 1) / (1 + self.decay * epoch)


@dataclass(frozen=True, repr=False)
class SGD(Rule):
    """w -= rate * g. With `batch_size=1` and squared error this is LMS."""

    code: ClassVar[int] = PLAIN


@dataclass(frozen=True, repr=False)
class Momentum(Rule):
    """m = momentum * m + g;  w -= rate * m."""

    code: ClassVar[int] = MOMENTUM
    momentum: float = 0.9

    @property
    def constants(self) -> tuple[float, float, float]:
        return self.momentum, 0.0, 0.0


@dataclass(frozen=True, repr=False)
class Nesterov(Momentum):
    """m = momentum * m + g;  w -= rate * (g + momentum * m)."""

    code: ClassVar[int] = NESTEROV


@dataclass(frozen=True, repr=False)
class AdaGrad(Rule):
    """v += g^2;  w -= rate * g / (sqrt(v) + epsilon)."""

    code: ClassVar[int] = ADAGRAD
    epsilon: float = 1e-10

    @property
    def constants(self) -> tuple[float, float, float]:
        return 0.0, 1.0, self.epsilon


@dataclass(frozen=True, repr=False)
class RMSprop(Rule):
    """v = smoothing * v + (1 - smoothing) * g^2;  w -= rate * g / (sqrt(v) + epsilon)."""

    code: ClassVar[int] = RMSPROP
    smoothing: float = 0.99
    epsilon: float = 1e-8

    @property
    def constants(self) -> tuple[float, float, float]:
        return 0.0, self.smoothing, self.epsilon


@dataclass(frozen=True, repr=False)
class Adam(Rule):
    """w -= rate * m / (sqrt(v) + epsilon), with m and v the debiased moving means of g and g^2."""

    code: ClassVar[int] = ADAM
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    @property
    def constants(self) -> tuple[float, float, float]:
        return self.beta1, self.beta2, self.epsilon


RULES: dict[str, Rule] = {
    kind.__name__.lower(): kind() for kind in (SGD, Momentum, Nesterov, AdaGrad, RMSprop, Adam)
}
