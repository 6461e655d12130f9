"""Users' values, such as labels, levels and parameters, as JSON.

None, booleans, integers, finite floats, text and lists are JSON's own. Anything else is
{tag: [parts]}, and is rebuilt by a constructor that this module names, never one that a file does.
"""

import math
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from fastglm.core.checks import is_sparse, on_host
from fastglm.core.types import Array
from fastglm.files.archive import NPY_TYPE, Json
from fastglm.files.generators import as_generator_state, from_generator_state


def expect(valid: Any, fault: str) -> None:
    if not valid:
        raise ValueError(fault)


class Kind(NamedTuple):
    module: str
    name: str
    parts: Callable[[Any], Any]
    # From the class and the parts.
    build: Callable[..., Any] = lambda kind, *parts: kind(*parts)


def _collection(name: str, parts: Callable[[Any], Any] = list) -> Kind:
    return Kind("builtins", name, parts, lambda kind, *items: kind(items))


def _iso(name: str) -> Kind:
    return Kind("datetime", name, lambda v: [v.isoformat()], lambda c, text: c.fromisoformat(text))


def _numpy_time(name: str) -> Kind:
    return Kind("numpy", name, lambda v: [int(v.view("i8")), np.datetime_data(v.dtype)])


def _settings(module: str, name: str) -> Kind:
    """One of our own public objects, by its constructor's arguments."""

    def parts(value: Any) -> list[Any]:
        return [[own.name, getattr(value, own.name)] for own in fields(value)]

    return Kind(f"fastglm.{module}", name, parts, lambda kind, *pairs: kind(**dict(pairs)))


def _generator(name: str) -> Kind:
    return Kind("numpy.random", name, as_generator_state, from_generator_state)


def _interval(kind: Any, left: Any, right: Any, closed: str) -> Any:
    # Times keep their offsets from UTC, which may differ at the two ends.
    return kind(left, right.tz_convert(left.tz) if getattr(left, "tz", None) else right, closed)


def _table(kind: Any, columns: Any) -> Any:
    return getattr(kind, "from_pydict", kind)(dict(columns))


def _sorted(items: Any) -> list[Any]:
    return sorted(items, key=repr)


# The first that fits is used, so subclasses come before their bases.
KINDS = {
    "tuple": _collection("tuple"),
    "set": _collection("set", _sorted),
    "frozenset": _collection("frozenset", _sorted),
    "mapping": Kind(
        "collections.abc", "Mapping", lambda v: map(list, v.items()), lambda _, *pairs: dict(pairs)
    ),
    "float": Kind("builtins", "float", lambda v: [repr(float(v))]),
    "complex": Kind("builtins", "complex", lambda v: [v.real, v.imag]),
    "bytes": Kind("builtins", "bytes", lambda v: [v.hex()], lambda c, text: c.fromhex(text)),
    "decimal": Kind("decimal", "Decimal", lambda v: [str(v)]),
    "fraction": Kind(
        "fractions", "Fraction", lambda v: v.as_integer_ratio(), lambda c, a, b: c(a, b)
    ),
    "uuid": Kind("uuid", "UUID", lambda v: [str(v)]),
    "interval": Kind("pandas", "Interval", lambda v: [v.left, v.right, v.closed], _interval),
    "period": Kind(
        "pandas", "Period", lambda v: [v.ordinal, v.freqstr], lambda c, n, f: c(ordinal=n, freq=f)
    ),
    "timestamp": Kind(
        "pandas", "Timestamp", lambda v: [v.isoformat(), v.unit], lambda c, t, u: c(t).as_unit(u)
    ),
    "duration": Kind("pandas", "Timedelta", lambda v: [v.to_timedelta64()]),
    **{name: _iso(name) for name in ("datetime", "date", "time")},
    "timedelta": Kind("datetime", "timedelta", lambda v: [v.days, v.seconds, v.microseconds]),
    **{name: _numpy_time(name) for name in ("datetime64", "timedelta64")},
    "series": Kind("pandas", "Series", lambda v: [v.to_dict()], _table),
    "pandas_frame": Kind("pandas", "DataFrame", lambda v: [v.to_dict("list")], _table),
    "polars_frame": Kind("polars", "DataFrame", lambda v: [v.to_dict(as_series=False)], _table),
    "arrow_table": Kind("pyarrow", "Table", lambda v: [v.to_pydict()], _table),
    **{name: _generator(name) for name in ("Generator", "RandomState")},
    **{
        name: _settings(module, name)
        for module, names in {
            "families.distributions": "NegativeBinomial Tweedie",
            "pairwise.kernels": "Laplacian Linear Matern Polynomial RBF",
            "optim.rules": "AdaGrad Adam Momentum Nesterov RMSprop SGD",
        }.items()
        for name in names.split()
    },
}
# These are saved as the lists that they stand for.
LISTS = [("builtins", "list"), ("builtins", "range"), ("pandas", "Index"), ("polars", "Series")]
PLAIN = {type(None), bool, int, str}


def _is_a(value: Any, module: str, name: str) -> bool:
    """Without importing the module. A user's subclass of ours would lose its own behaviour."""
    kind = getattr(sys.modules.get(module), name, ())
    return type(value) is kind if module.startswith("fastglm") else isinstance(value, kind)


def description(value: Any) -> str:
    """What an error calls one of the user's own objects."""
    name = getattr(value, "__name__", None)
    return name if isinstance(name, str) else re.sub(r" at 0x\w+", "", repr(value))[:200]


@dataclass
class Writing:
    """A file's arrays, and the objects that it cannot hold, as they collect."""

    arrays: dict[str, Array] = field(default_factory=dict)
    # By the argument of `load` that will bring them back: each object's description, and itself.
    own: dict[str, list[tuple[str, Any]]] = field(default_factory=dict)
    argument: str = "labels"
    place: list[str] = field(default_factory=lambda: ["model"])
    _numbers: dict[Any, int] = field(default_factory=dict)

    def value(self, value: Any) -> Json:
        if type(value) in PLAIN or (type(value) is list and set(map(type, value)) <= PLAIN):
            return value
        if isinstance(value, np.bool_ | np.number) and not isinstance(value, np.timedelta64):
            value = {"b": bool, "f": float, "c": complex}.get(value.dtype.kind, int)(value)
            return self.value(value)
        # Members of a subclass, such as an enumeration, come back as the values that they equal.
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, int):
            return int(value)
        if isinstance(value, float) and math.isfinite(value):
            return float(value)
        if isinstance(value := on_host(value), np.ndarray):
            return self._array(np.asarray(value))
        if is_sparse(value):
            csr = value.tocsr()
            return self._tagged("sparse", [csr.shape[1], csr.indptr, csr.indices, csr.data])
        if any(_is_a(value, *name) for name in LISTS):
            return list(map(self.value, value))
        for tag, kind in KINDS.items():
            if _is_a(value, kind.module, kind.name):
                return self._tagged(tag, kind.parts(value))
        return self.set_aside(value, description(value))

    def _tagged(self, tag: str, parts: Any) -> Json:
        return {tag: list(map(self.value, parts))}

    def _array(self, array: Array) -> Json:
        dtype = array.dtype.newbyteorder("<") if array.dtype.kind != "T" else array.dtype
        if not re.fullmatch(NPY_TYPE, dtype.str):
            return self._tagged("objects", [list(array.shape), array.ravel().tolist()])
        name = f"{len(self.arrays)}-{self.place[-1].strip('_')}.npy"
        self.arrays[name] = np.asarray(array, dtype, "F" if array.flags.fnc else "C")
        return {"array": [name]}

    def set_aside(self, value: Any, called: str) -> Json:
        """A mark for an object that the user will pass to `load`."""
        own = self.own.setdefault(self.argument, [])
        try:
            number = self._numbers.setdefault((self.argument, called, value), len(own))
        except TypeError:
            number = self._numbers.setdefault((self.argument, called, id(value)), len(own))
        if number == len(own):
            own.append((called, value))
        return {"own": [self.argument, number]}


@dataclass
class Reading:
    arrays: dict[str, Array]
    own: Mapping[str, list[Any]]
    # The dimensions met so far, by name.
    sizes: dict[str, int] = field(default_factory=dict)
    place: list[str] = field(default_factory=list)

    def value(self, data: Json) -> Any:
        if type(data) is list:
            return data if set(map(type, data)) <= PLAIN else list(map(self.value, data))
        if type(data) is not dict:
            return data
        expect(len(data) == 1, "it is no value")
        ((tag, parts),) = data.items()
        expect(type(parts) is list, "it is no value")
        parts = self.value(parts)
        if tag in KINDS:
            kind = KINDS[tag]
            return kind.build(getattr(import_module(kind.module), kind.name), *parts)
        readers: dict[str, Callable[..., Any]] = {
            "array": self._array,
            "objects": _objects,
            "sparse": _sparse,
            "own": self._own,
        }
        expect(tag in readers, f"{tag!r:.60} is no kind of value")
        return readers[tag](*parts)

    def _array(self, name: str) -> Array:
        # Each serves once, so that a small file cannot stand for a large model.
        expect(name in self.arrays, f"the array {name!r:.60} is missing")
        array = self.arrays.pop(name)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def _own(self, argument: str, number: int) -> Any:
        expect(number in range(len(self.own.get(argument, ()))), "it names an unlisted object")
        return self.own[argument][number]


def _objects(shape: list[int], items: list[Any]) -> Array:
    expect(math.prod(max(size, 1) for size in shape) <= max(len(items), 1), "it is misshapen")
    return np.fromiter(items, object, len(items)).reshape(shape)


def _sparse(width: int, starts: Array, columns: Array, values: Array) -> Any:
    from scipy.sparse import csr_array

    arrays = values, columns, starts
    expect(all(type(a) is np.ndarray and a.ndim == 1 for a in arrays), "it needs three vectors")
    expect(starts.dtype.kind == columns.dtype.kind == "i", "its indices are no integers")
    rises = len(starts) and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
    expect(rises and starts[-1] <= len(columns) == len(values), "its rows do not match its values")
    expect(((columns >= 0) & (columns < width)).all(), "a column is out of range")
    return csr_array(arrays, shape=(len(starts) - 1, width))
