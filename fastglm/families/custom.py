"""A family from the user's own Python functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from fastglm.core.checks import check_choice
from fastglm.core.errors import ParameterError
from fastglm.families._likelihoods import Likelihood
from fastglm.families.distributions import Distribution, Sizes
from fastglm.families.links import LINKS

RowFunction = Callable[[float, float], float]


@dataclass(frozen=True)
class Family(Distribution):
    """A loss of your own, compiled by Numba when it is first fitted.

    Parameters
    ----------
    loss, gradient, curvature : functions of (y, eta), two floats
        One row's loss, and its first and second derivative in the linear predictor eta. Write
        the loss as half a deviance, 0 for a perfect prediction, if you use `deviance_` or `score`.
        The curvature may be zero or negative in places.
    link : str
        What turns eta into a prediction, and the mean of y into a start.
    """

    loss: RowFunction
    gradient: RowFunction
    curvature: RowFunction
    link: str = field(default="identity", kw_only=True)

    name = "user-defined"
    low = -math.inf
    reaches_low = False
    unit_dispersion = False
    half_deviance: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_choice("link", self.link, LINKS)
        for name in ("loss", "gradient", "curvature"):
            if not callable(getattr(self, name)):
                raise ParameterError(f"A Family's {name} must be a function of (y, eta).")

    @property
    def default_link(self) -> str:
        return self.link

    def likelihood(self, link: str, y_width: int = 1) -> Likelihood:
        from fastglm.families.compiling import compile_family

        return Likelihood("custom", link, function=compile_family(self))

    def log_likelihood(self, sizes: Sizes, deviance: float) -> float:
        return math.nan
