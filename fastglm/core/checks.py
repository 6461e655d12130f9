"""Checks of parameters and of vectors with a value for each row."""

import math
import sys
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from fastglm.core._scan import summarize
from fastglm.core.errors import (
    DataConversionWarning,
    InputError,
    InputTypeError,
    ParameterError,
    listing,
    shown,
    warn,
)
from fastglm.core.types import Array, Floats, Indices, Mask

Values = TypeVar("Values", bound=Array | None)
FLOAT64 = np.dtype(np.float64)


class NoRowsLeft(InputError):
    """Every row was left out. That is a fault of the whole input, but not of one partition."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ParameterError(f"{name} must be one of {listing(choices, 20)}, not {value!r}.")


def check_flag(name: str, value: object) -> None:
    if value is not True and value is not False and not isinstance(value, np.bool_):
        raise ParameterError(f"{name} must be True or False, not {value!r}.")


def is_number(value: Any, least: float = -math.inf) -> bool:
    """Whether this is a finite real number, no smaller than `least`."""
    real = type(value) in (int, float) or (isinstance(value, Real) and not isinstance(value, bool))
    return real and least <= value and math.isfinite(value)


def is_count(value: object, least: int = 1) -> bool:
    return isinstance(value, Integral) and is_number(value, least)


def require(valid: bool, name: str, wanted: str, value: object) -> None:
    if not valid:
        raise ParameterError(f"{name} must be {wanted}, not {value!r}.")


def as_generator(state: Any) -> "np.random.Generator":
    if isinstance(state, np.random.RandomState):
        state = state.randint(2**31)
    try:
        return np.random.default_rng(state)
    except (TypeError, ValueError) as error:
        raise ParameterError(
            f"random_state must be None, a whole number from 0 or a generator, not {state!r}."
        ) from error


def is_sparse(data: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def is_on_device(data: object) -> bool:
    cupy = sys.modules.get("cupy")
    return isinstance(data, getattr(cupy, "ndarray", ()))


def on_host(array: Any) -> Any:
    return array.get(order="A") if is_on_device(array) else array


def as_array(values: Any, name: str) -> Array:
    if type(values) is np.ndarray:
        return values
    if is_on_device(values):
        return on_host(values)
    if is_sparse(values):
        raise InputTypeError(f"{name} cannot be sparse. Pass {name}.toarray().")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        row = np.argwhere(np.ma.getmaskarray(values))[0, 0]
        raise InputError(f"{name} has a masked value in row {row}. Fill it in or drop the row.")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from error
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy turns numbers and NaN beside text into text too.
        objects = np.array(values, dtype=object)
        return array if set(map(type, objects.flat)) <= {str, np.str_} else objects
    return array


def is_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and value is pandas.NA) or bool(value != value)


def as_numbers(array: Array, name: str, way_out: str = "") -> Array:
    """The array itself if the kernels can read it, else a converted copy. Missing becomes NaN."""
    dtype = array.dtype
    if dtype.kind in "iub" or dtype.char in "fd":
        readable = dtype.isnative and array.flags.aligned
        return array if readable else array.astype(dtype.newbyteorder("="))
    if dtype.kind == "f":
        return array.astype(np.float32 if dtype.itemsize < 4 else np.float64)
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported, and {name} is complex.")
    if dtype.kind != "O":
        found = "dates or durations" if dtype.kind in "mM" else f"values of type {dtype}"
        found = "text" if dtype.kind in "UST" else found
        raise InputTypeError(f"{name} must hold numbers, not {found}. {way_out}".strip())
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    numbers = np.empty(array.shape)
    for at, value in np.ndenumerate(array):
        try:
            numbers[at] = math.nan if is_missing(value) else float(value)
        except (TypeError, ValueError, OverflowError) as error:
            place = ", column ".join(map(str, at))
            raise InputTypeError(
                f"{name} must hold numbers, but has {value!r} in row {place} ({error}). {way_out}"
            ) from error
    return numbers


def as_floats(values: Any, name: str) -> Floats:
    array = as_array(values, name)
    if array.dtype is FLOAT64 and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.asarray(as_numbers(array, name), dtype=np.float64, order="C")


def check_not_empty(n_rows: int, n_columns: int) -> None:
    if not (n_rows and n_columns):
        raise InputError(
            f"X has 0 {'feature' if n_rows else 'sample'}(s) (shape={n_rows, n_columns}) while a "
            "minimum of 1 is required."
        )


def check_length(array: Array, name: str, n_rows: int) -> None:
    if array.ndim == 0:
        raise InputError(f"{name} must have a value for each row of X, not {shown(array[()])}.")
    if len(array) != n_rows:
        raise InputError(f"X has {n_rows:,} rows, but {name} has {len(array):,}.")


def as_target(y: Any, n_rows: int, matrix_allowed: bool) -> Array:
    if y is None:
        raise InputError("This model requires y to be passed, but the target y is None.")
    array = as_array(y, "y")
    check_length(array, "y", n_rows)
    if array.ndim == 1:
        return array
    if matrix_allowed and array.ndim == 2 and array.shape[1] > 0:
        return array
    if array.shape[1:] != (1,):
        raise InputError(f"y must be a vector, but has shape {array.shape}.")
    warn(
        "A column-vector y was passed when a 1d array was expected. It is read as a vector.",
        DataConversionWarning,
    )
    return array[:, 0]


def refuse_first(
    bad: Mask, values: Array, name: str, rule: str, rows: Indices | None = None
) -> NoReturn:
    """Name the first bad value. `rows` maps positions back to the user's row numbers."""
    at = tuple(np.argwhere(bad)[0])
    value = values[at]
    what = "NaN (a missing value)" if is_missing(value) else shown(value)
    what = "infinity" if what in ("inf", "-inf") else what
    row = at[0] if rows is None else rows[at[0]]
    column = f", column {at[1]}" if len(at) > 1 else ""
    raise InputError(f"{name} contains {what} in row {row}{column}. {rule}")


def finite_range(
    values: Floats, name: str, rows: Indices | None = None
) -> tuple[float, float, float]:
    """The least value, the greatest and the sum, or an error for NaN and infinity."""
    low, high, total = summarize(values)
    if not math.isfinite(total):
        bad = ~np.isfinite(values)
        if not bad.any():
            raise InputError(f"{name} is too large to sum in float64. Rescale it.")
        refuse_first(bad, values, name, "Drop that row or fill in the value.", rows)
    return low, high, total


def as_weights(values: Any, n_rows: int, name: str = "sample_weight") -> Floats:
    weights = as_floats(values, name)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.ndim > 1:
        raise InputError(f"{name} must be a vector, but has shape {weights.shape}.")
    check_length(weights, name, n_rows)
    low, high, _ = finite_range(weights, name)
    if low < 0:
        refuse_first(weights < 0, weights, name, "Weights cannot be negative.")
    if high == 0:
        raise NoRowsLeft(f"Every weight in {name} is zero, so no rows are left.")
    return weights


def present_rows(weights: Floats | None) -> Indices | None:
    """The rows of positive weight, or None if that is all of them."""
    return None if weights is None or summarize(weights)[0] > 0 else np.flatnonzero(weights)


def only(values: Values, rows: Indices | None) -> Values:
    return values if values is None or rows is None else cast(Values, values[rows])
