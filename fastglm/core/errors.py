"""The public errors and warnings."""

import sys
import warnings
from collections.abc import Iterable
from functools import cache
from types import FrameType
from typing import Any

import numpy as np


class InputError(ValueError):
    """The data cannot be used as given."""


class InputTypeError(InputError, TypeError):
    """The data hold something that is not a number where numbers are due."""


class ParameterError(ValueError):
    """A parameter has an invalid value, or two of them conflict."""


class ModelFileError(ValueError):
    """A model cannot be saved as it is, or a file cannot be loaded as given."""


class MemoryLimitError(MemoryError):
    """The work would not fit in the memory that is left."""


class DeviceError(RuntimeError):
    """A GPU was asked for, but CuPy or the device is missing."""


class DivergenceError(ArithmeticError):
    """Gradient descent moved away from the optimum, since its rate is too high."""


class NotFittedError(ValueError, AttributeError):
    """The model was used before `fit`. Once scikit-learn is loaded, this is also its error."""

    def __reduce__(self) -> tuple[Any, ...]:
        return not_fitted_error, self.args


class ConvergenceWarning(UserWarning):
    """A fit stopped short of the optimum."""


class SeparationWarning(UserWarning):
    """Some columns predict some outcomes perfectly, so the likelihood has no maximum."""


class AutoRidgeWarning(UserWarning):
    """`alpha="auto"` chose a ridge because there are as many columns as rows."""


class DataConversionWarning(UserWarning):
    """The input was reshaped."""


@cache
def _joined_with(foreign: type) -> type[NotFittedError]:
    return type("NotFittedError", (NotFittedError, foreign), {"__module__": __name__})


def not_fitted_error(message: str) -> NotFittedError:
    exceptions = sys.modules.get("sklearn.exceptions")
    kind = _joined_with(exceptions.NotFittedError) if exceptions else NotFittedError
    return kind(message)


def broken_sparse_matrix(cause: object) -> InputError:
    return InputError(f"X is a broken sparse matrix: {cause}. Build it again.")


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the nearest line outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("fastglm."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def shown(value: object) -> str:
    """A value as the user would write it."""
    return repr(value.item() if isinstance(value, np.generic) else value)


def listing(values: Iterable[object], most: int = 8) -> str:
    items = list(values)
    text = ", ".join(shown(item) for item in items[:most])
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"
