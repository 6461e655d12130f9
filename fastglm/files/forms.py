"""The words of the models' tables. A form writes one part of a model, and reads it back checked.

A dimension is a number, None for any, a function of the sizes met so far, or a name. A name takes
the first size that it meets, which must be 1 or more unless the name ends in "?", and holds every
later one to that.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from fastglm.core.errors import listing
from fastglm.core.types import Array
from fastglm.files.archive import Json
from fastglm.files.values import Reading, Writing, expect

Sizes: TypeAlias = dict[str, int]
Dimension: TypeAlias = int | str | Callable[[Sizes], int] | None
# Every count is exact as a float.
MAX_COUNT = 2**52


def _size(dimension: Dimension, sizes: Sizes, found: int) -> int:
    if isinstance(dimension, str):
        return sizes.setdefault(dimension, found if dimension.endswith("?") else max(found, 1))
    return dimension(sizes) if callable(dimension) else found if dimension is None else dimension


def check_shape(shape: tuple[int, ...], dimensions: tuple[Dimension, ...], sizes: Sizes) -> None:
    expect(len(shape) == len(dimensions), f"it has {len(shape)} axes, not {len(dimensions)}")
    due = tuple(_size(own, sizes, size) for own, size in zip(dimensions, shape, strict=True))
    expect(shape == due, f"it has the shape {shape}, where the rest of the model has {due}")


class Form:
    """Any value."""

    def write(self, value: Any, file: Writing) -> Json:
        return file.value(value)

    def read(self, data: Json, file: Reading) -> Any:
        return self.check(file.value(data), file.sizes)

    def check(self, value: Any, sizes: Sizes) -> Any:
        return value


@dataclass(frozen=True)
class One(Form):
    wanted: str
    test: Callable[[Any], Any]

    def check(self, value: Any, sizes: Sizes) -> Any:
        expect(self.test(value), f"it is not {self.wanted}")
        return value


def number(wanted: str, test: Callable[[float], bool]) -> One:
    return One(wanted, lambda value: type(value) in (int, float) and test(float(value)))


def choice(names: Collection[str]) -> One:
    return One(f"one of {listing(names)}", lambda value: type(value) is str and value in names)


VALUE = Form()
FLAG = One("true or false", lambda value: type(value) is bool)
TEXT = One("text", lambda value: type(value) is str)
COUNT = One("a count", lambda value: type(value) is int and 0 <= value < MAX_COUNT)
FUNCTION = One("a function", callable)
FIGURE = number("a number", lambda _: True)
FINITE = number("a finite number", math.isfinite)
AMOUNT = number("a finite number from 0", lambda value: 0 <= value < math.inf)
POSITIVE = number("a finite number above 0", lambda value: 0 < value < math.inf)

# What an array's least and greatest values must meet. Either is NaN if any value is.
RANGES: dict[str, Callable[[float, float], bool]] = {
    "finite": lambda low, high: -math.inf < low and high < math.inf,
    "finite or -inf": lambda low, high: high < math.inf,
    "finite and at least 0": lambda low, high: low >= 0 and high < math.inf,
    "finite and above 0": lambda low, high: low > 0 and high < math.inf,
    "numbers": lambda low, high: low == low,
}


class Vector(Form):
    """An array of any type, such as that of the classes."""

    def __init__(self, *shape: Dimension) -> None:
        self.shape = shape

    def check(self, value: Any, sizes: Sizes) -> Array:
        expect(type(value) is np.ndarray, "it is no array")
        check_shape(value.shape, self.shape, sizes)
        return value


class Numbers(Vector):
    """A float64 array, whose values are in one of the `RANGES` unless that is None."""

    def __init__(self, *shape: Dimension, are: str | None = "finite", order: Any = "C") -> None:
        self.shape, self.are, self.order = shape, are, order

    def write(self, value: Any, file: Writing) -> Json:
        return file.value(np.asarray(value, np.float64, self.order))

    def check(self, value: Any, sizes: Sizes) -> Array:
        expect(super().check(value, sizes).dtype == np.float64, "it is not of float64")
        if self.are and value.size:
            expect(RANGES[self.are](value.min(), value.max()), f"not all of it is {self.are}")
        return np.asarray(value, order=self.order)


def amounts(*shape: Dimension) -> Numbers:
    return Numbers(*shape, are="finite and at least 0")


def positives(*shape: Dimension) -> Numbers:
    return Numbers(*shape, are="finite and above 0")


def figures(*shape: Dimension) -> Numbers:
    """Reported to the user, and used for nothing else."""
    return Numbers(*shape, are=None)


class Flags(Vector):
    def check(self, value: Any, sizes: Sizes) -> Array:
        expect(super().check(value, sizes).dtype == bool, "it is not of booleans")
        return np.ascontiguousarray(value)


@dataclass
class Places(Form):
    """A vector of whole numbers from 0, each below a size that is already known."""

    below: Dimension
    length: Dimension = None
    distinct: bool = False
    dtype: Any = np.intp

    def write(self, value: Any, file: Writing) -> Json:
        places = np.asarray(value, np.int64)
        return file.value(places.astype(np.min_scalar_type(places.max(initial=0))))

    def check(self, value: Any, sizes: Sizes) -> Array:
        expect(Vector(self.length).check(value, sizes).dtype.kind == "u", "it is not of counts")
        limit = _size(self.below, sizes, int(np.iinfo(self.dtype).max))
        expect(not len(value) or int(value.max()) < limit, f"not all of it is below {limit:,}")
        if self.distinct:
            expect(np.diff(np.sort(value)).all(), "it holds a number twice")
        return value.astype(self.dtype)


@dataclass
class Values(Form):
    """A list of users' values, or of text alone. Unlike `Many`, it is quick for a million."""

    length: Dimension = None
    text: bool = False
    distinct: bool = False

    def write(self, value: Any, file: Writing) -> Json:
        return file.value(list(value))

    def check(self, value: Any, sizes: Sizes) -> list[Any]:
        expect(type(value) is list, "it is no list")
        check_shape((len(value),), (self.length,), sizes)
        expect(not self.text or set(map(type, value)) <= {str}, "not all of it is text")
        expect(not self.distinct or len(set(value)) == len(value), "it holds a value twice")
        return value


@dataclass
class Many(Form):
    """A list of parts, each with sizes of its own."""

    form: Form
    length: Dimension = None

    def write(self, value: Any, file: Writing) -> Json:
        return [self.form.write(item, file) for item in value]

    def read(self, data: Json, file: Reading) -> list[Any]:
        expect(type(data) is list, "it is no list")
        check_shape((len(data),), (self.length,), sizes := file.sizes)
        items = []
        for item in data:
            file.sizes = dict(sizes)
            items.append(self.form.read(item, file))
        file.sizes = sizes
        return items


@dataclass
class Named(Form):
    """Parts by name, in order."""

    form: Form
    names: Form = TEXT

    def write(self, value: Any, file: Writing) -> Json:
        return dict(zip(value, Many(self.form).write(value.values(), file), strict=True))

    def read(self, data: Json, file: Reading) -> dict[str, Any]:
        expect(type(data) is dict, "it is no mapping")
        names = Many(self.names).read(list(data), file)
        return dict(zip(names, Many(self.form).read(list(data.values()), file), strict=True))


@dataclass
class Wrapper(Form):
    form: Form

    def write(self, value: Any, file: Writing) -> Json:
        return self.form.write(value, file)

    def read(self, data: Json, file: Reading) -> Any:
        return self.form.read(data, file)


class OrNone(Wrapper):
    def write(self, value: Any, file: Writing) -> Json:
        return None if value is None else self.form.write(value, file)

    def read(self, data: Json, file: Reading) -> Any:
        return None if data is None else self.form.read(data, file)


class Sometimes(Wrapper):
    """A record's field for an attribute that only some fits have."""


@dataclass
class Passed(Wrapper):
    """A part whose functions come back through this argument of `load`."""

    argument: str

    def write(self, value: Any, file: Writing) -> Json:
        outer, file.argument = file.argument, self.argument
        data, file.argument = self.form.write(value, file), outer
        return data


@dataclass
class Converted(Wrapper):
    """`restore` gives the model's object from what was read, or raises a ValueError."""

    restore: Callable[[Any], Any]
    store: Callable[[Any], Any] = lambda value: value

    def write(self, value: Any, file: Writing) -> Json:
        return self.form.write(self.store(value), file)

    def read(self, data: Json, file: Reading) -> Any:
        return self.restore(self.form.read(data, file))


class Sizing(Wrapper):
    """A part that gives sizes, as functions of itself, to the dimensions with these names."""

    def __init__(self, form: Form, **sizes: Callable[[Any], int]) -> None:
        self.form, self.sizes = form, sizes

    def read(self, data: Json, file: Reading) -> Any:
        value = self.form.read(data, file)
        found = tuple(size(value) for size in self.sizes.values())
        check_shape(found, tuple(self.sizes), file.sizes)
        return value


@dataclass
class Either(Form):
    """{name: part}, for the one of several forms whose name the value gives."""

    name_of: Callable[[Any], str]
    forms: Mapping[str, Form]

    def write(self, value: Any, file: Writing) -> Json:
        name = self.name_of(value)
        return {name: self.forms[name].write(value, file)}

    def read(self, data: Json, file: Reading) -> Any:
        expect(type(data) is dict and len(data) == 1, "it does not name one kind")
        ((name, part),) = data.items()
        return self.forms[choice(self.forms).check(name, file.sizes)].read(part, file)


# A form for the attribute of the field's own name; or first a dotted path, or a function, to it.
Field: TypeAlias = Form | tuple[str | Callable[[Any], Any], Form]


class Record(Form):
    """An object as named fields. They are read in this order, and `build` takes them by name."""

    def __init__(self, build: Callable[..., Any], /, **fields: Field) -> None:
        self.build, self.getters, self.forms = build, {}, {}
        for name, field in fields.items():
            path, self.forms[name] = field if isinstance(field, tuple) else (name, field)
            self.getters[name] = attrgetter(path) if isinstance(path, str) else path

    def write(self, value: Any, file: Writing) -> Json:
        data = {}
        for name, form in self.forms.items():
            try:
                part = self.getters[name](value)
            except AttributeError:
                if isinstance(form, Sometimes):
                    continue
                raise
            file.place.append(name)
            data[name] = form.write(part, file)
            file.place.pop()
        return data

    def read(self, data: Json, file: Reading) -> Any:
        expect(type(data) is dict, "it is no record")
        unknown = [name[:60] for name in data if name not in self.forms]
        expect(not unknown, f"it has the unknown field {listing(unknown)}")
        fields = {}
        for name, form in self.forms.items():
            if name in data or not isinstance(form, Sometimes):
                file.place.append(name)  # it stays there if an error is raised
                expect(name in data, "it is missing")
                fields[name] = form.read(data[name], file)
                file.place.pop()
        return self.build(**fields)


# The attributes that many models share.
INPUT: dict[str, Field] = {
    "n_features_in_": Sizing(COUNT, inputs=int),
    "feature_names_in_": Sometimes(
        Converted(Values("inputs", text=True), lambda names: np.array(names, object))
    ),
}
CLASSES = Vector("classes")
STEPS: dict[str, Field] = {
    "n_iter_": COUNT,
    "converged_": FLAG,
    "objective_": FIGURE,
    "history_": figures(None),
}
