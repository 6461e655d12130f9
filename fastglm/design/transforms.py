"""The transforms of a formula that learn from the training rows.

Each has a function from those rows and the user's options to plain data, and one from new rows and
that data to columns. The definitions are R's.
"""

from collections.abc import Callable
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastglm.core.types import Floats
from fastglm.design.tables import Coded, coded_with_missing
from fastglm.design.values import Values

State = dict[str, Any]


class Transform(NamedTuple):
    learn: Callable[..., State]
    apply: Callable[..., Floats | Coded]


def _count(name: str, value: Any, least: int, x: Values) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= max(x.size, 100):
        raise ValueError(f"{name} must be a whole number from {least} to the number of rows")
    return int(value)


def _sorted_numbers(name: str, values: Any) -> list[float]:
    array = np.sort(np.asarray(values, dtype=np.float64).ravel())
    if np.isnan(array).any():
        raise ValueError(f"{name} cannot hold NaN")
    return array.tolist()


def _learn_scale(x: Values) -> State:
    centre = float(x.total(lambda part: part)) / x.size
    variance = float(x.total(lambda part: (part - centre) ** 2)) / max(x.size - 1, 1)
    return {"centre": centre, "spread": variance**0.5 or 1.0}


def _scale(x: Floats, centre: float, spread: float) -> Floats:
    return (x - centre) / spread


def _learn_poly(x: Values, degree: int = 1, raw: bool = False) -> State:
    degree = _count("degree", degree, 1, x)
    if raw:
        return {"centres": [0.0] * degree, "squares": None}
    if not x.has_distinct(degree + 1):
        raise ValueError("the degree must be less than the number of different values")
    centres: list[float] = []
    squares: list[float] = []

    def moments(part: Floats) -> Floats:
        square = _orthogonal(part, centres, squares)[-1] ** 2
        return np.array([square, part * square])

    for _ in range(degree + 1):
        square, moment = x.total(moments).tolist()
        centres.append(moment / square)
        squares.append(square)
    return {"centres": centres[:-1], "squares": squares}


def _orthogonal(x: Floats, centres: list[float], squares: list[float]) -> list[Floats]:
    # p[d + 1] = (x - centres[d]) p[d] - squares[d] / squares[d - 1] p[d - 1]
    columns = [np.zeros(len(x)), np.ones(len(x))]
    for d, centre in enumerate(centres):
        columns.append((x - centre) * columns[-1] - squares[d] / squares[d - 1] * columns[-2])
    return columns[1:]


def _poly(x: Floats, centres: list[float], squares: list[float] | None) -> Floats:
    if squares is None:
        return x ** np.arange(1, len(centres) + 1)[:, None]
    return np.array(_orthogonal(x, centres, squares)[1:]) / np.sqrt(squares[1:])[:, None]


def _knots(x: Values, n_inner: int, knots: Any, low: Any, high: Any) -> list[float]:
    """Both ends and the inner knots, which by default lie at even quantiles."""
    low, high = float(x.low if low is None else low), float(x.high if high is None else high)
    if not low < high:
        raise ValueError("a spline needs a range of values")
    if knots is None:
        shares = np.arange(1, n_inner + 1) / (n_inner + 1)
        knots = np.unique(x.quantiles(shares, low, high))
        # Tied values can put quantiles on an end, where they would add empty columns.
        knots = knots[(low < knots) & (knots < high)]
    inner = _sorted_numbers("knots", knots)
    if inner and not (low < inner[0] and inner[-1] < high):
        raise ValueError(f"the knots must lie inside the range {low:g} to {high:g}")
    return [low, *inner, high]


def _learn_bs(
    x: Values,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> State:
    degree = _count("degree", degree, 1, x)
    n_inner = 0 if df is None else _count("df", df, degree, x) - degree
    return {"knots": _knots(x, n_inner, knots, lower_bound, upper_bound), "degree": degree}


def _learn_ns(
    x: Values,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> State:
    n_inner = 0 if df is None else _count("df", df, 1, x) - 1
    return {"knots": _knots(x, n_inner, knots, lower_bound, upper_bound)}


def _basis(knots: list[float], degree: int, mixture: Floats | None = None) -> Any:
    """The B-splines but the first, which the intercept stands for; or these mixtures of them."""
    from scipy.interpolate import BSpline

    padded = [knots[0]] * degree + knots + [knots[-1]] * degree
    coef = np.eye(len(padded) - degree - 1)[:, 1:]
    return BSpline(padded, coef if mixture is None else coef @ mixture, degree)


def _bs(x: Floats, knots: list[float], degree: int, mixture: Floats | None = None) -> Floats:
    return _basis(knots, degree, mixture)(x.clip(knots[0], knots[-1])).T


def _ns(x: Floats, knots: list[float]) -> Floats:
    # Natural splines are the cubic ones that do not bend at the ends.
    bends = _basis(knots, 3)([knots[0], knots[-1]], nu=2)
    return _bs(x, knots, 3, np.linalg.qr(bends.T, mode="complete")[0][:, 2:])


def _learn_cut(x: Values, breaks: Any, right: bool = True) -> State:
    if np.ndim(breaks) == 0:
        breaks = np.linspace(x.low, x.high, _count("breaks", breaks, 2, x) + 1)[1:-1]
    edges = [
        edge for edge in dict.fromkeys(_sorted_numbers("breaks", breaks)) if abs(edge) < np.inf
    ]
    return {"edges": edges, "right": bool(right)}


def _cut(x: Floats, edges: list[float], right: bool) -> Coded:
    for digits in (6, 10, 17):
        ends = ["-inf", *(f"{edge:.{digits}g}" for edge in edges), "inf"]
        if len(set(ends)) == len(ends):
            break
    bands = [f"({a}, {b}]" if right else f"[{a}, {b})" for a, b in pairwise(ends)]
    codes = np.searchsorted(edges, x, side="left" if right else "right")
    codes[np.isnan(x)] = -1
    return coded_with_missing(codes, len(bands), lambda at: [bands[i] for i in at], ordered=True)


TRANSFORMS = {
    "center": Transform(lambda x: _learn_scale(x) | {"spread": 1.0}, _scale),
    "scale": Transform(_learn_scale, _scale),
    "poly": Transform(_learn_poly, _poly),
    "bs": Transform(_learn_bs, _bs),
    "ns": Transform(_learn_ns, _ns),
    "cut": Transform(_learn_cut, _cut),
}
