"""Numba turns a user's functions into the C function that every pass calls."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import numba
from numba import types

from fastglm.core.errors import ParameterError
from fastglm.core.jit import doubles_at, words_at
from fastglm.families.custom import Family

# The words of the struct `Rows` in _likelihoods.pxd.
COUNT, _PREDICTORS, _STEP, ETA, Y, WEIGHTS, GRADIENT, CURVATURE = range(8)


def _compiled(function: Any, name: str) -> Any:
    signature = types.float64(types.float64, types.float64)
    try:
        plain = getattr(function, "py_func", function)
        return numba.njit(signature, error_model="numpy", forceinline=True)(plain)
    except (numba.core.errors.NumbaError, TypeError) as error:
        raise ParameterError(
            f"Numba cannot compile the Family's {name}. It must be a plain function from two "
            "floats (y, eta) to one, using arithmetic, math, NumPy and other jitted functions. "
            f"Numba says: {error}"
        ) from error


class CompiledFamily:
    """Its `address` is a `Loss`. Sent to another process, it is compiled there once."""

    def __init__(self, family: Family, token: str) -> None:
        self.family, self.token, self._function = family, token, _compile(family)
        self.address: int = self._function.address
        _by_token[token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (_Sent(self.token, self.family),)


@dataclass(frozen=True)
class _Sent:
    """Functions are new objects each time that they arrive, so only the token tells."""

    token: str
    family: Family = field(compare=False)


_by_token: WeakValueDictionary[str, CompiledFamily] = WeakValueDictionary()


@lru_cache(maxsize=64)
def _arrive(sent: _Sent) -> CompiledFamily:
    return _by_token.get(sent.token) or CompiledFamily(sent.family, sent.token)


@lru_cache(maxsize=64)
def compile_family(family: Family) -> CompiledFamily:
    """Clones of a model share it, as equal families."""
    return CompiledFamily(family, uuid4().hex)


def _compile(family: Family) -> Any:
    loss, gradient, curvature = (
        _compiled(getattr(family, name), name) for name in ("loss", "gradient", "curvature")
    )

    def tile(rows: int, _parameters: int) -> float:
        words = words_at(rows)
        eta, y, weights = doubles_at(words[ETA]), doubles_at(words[Y]), doubles_at(words[WEIGHTS])
        gradients, curvatures = doubles_at(words[GRADIENT]), doubles_at(words[CURVATURE])
        total = 0.0
        for i in range(words[COUNT]):
            value, slope, bend, weight = 0.0, 0.0, 0.0, weights[i]
            if weight:
                target, at = y[i], eta[i]
                try:
                    value, slope = loss(target, at), gradient(target, at)
                    bend = curvature(target, at)
                except Exception:
                    value = math.nan  # a point where the user's code raises is out of bounds
                if bend <= 0:
                    # The parabola with this value and slope that bottoms out at 0.
                    bend = slope * slope / (2 * abs(value)) if value else 0.0
            total += weight * value
            gradients[i], curvatures[i] = weight * slope, weight * bend
        return total

    return numba.cfunc(types.float64(types.intp, types.intp), error_model="numpy")(tile)
