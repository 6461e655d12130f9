"""Users' feature functions, evaluated once into compressed rows."""

import math
from array import array
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastglm.core.errors import InputError, InputTypeError, ParameterError
from fastglm.core.resources import require_memory
from fastglm.core.types import Array
from fastglm.structured._outputs import append_plain

Function = Callable[..., Any]
# How many calls go by between forecasts of the memory that all will take.
FORECAST_AFTER = 50_000


def as_functions(features: object) -> tuple[Function, ...]:
    functions = (features,) if callable(features) else features
    if not (isinstance(functions, list | tuple) and functions and all(map(callable, functions))):
        raise ParameterError(f"features must be a function or a list of them, not {features!r}.")
    return tuple(functions)


@dataclass
class FunctionFeatures:
    """A function gives a number, which is one feature, or a dict of features by name."""

    functions: tuple[Function, ...]
    number_of: dict[Hashable, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = [getattr(function, "__name__", "<") for function in self.functions]
        self.own_names = [
            name if names.count(name) == 1 and not name.startswith("<") else f"f{place}"
            for place, name in enumerate(names)
        ]


class Outputs:
    """Row r holds the features numbers[starts[r]:starts[r + 1]], with their values."""

    def __init__(self, features: FunctionFeatures, learn: bool, n_calls: int) -> None:
        self._named = list(zip(features.functions, features.own_names, strict=True))
        self._number_of, self._learn, self._n_calls = features.number_of, learn, n_calls
        self.starts, self.numbers, self.values = array("q", [0]), array("i"), array("d")

    def add_rows(self, calls: Iterable[Sequence[Any]], where: Callable[[], str]) -> None:
        """A row for each tuple of arguments."""
        number_of, learn, starts = self._number_of, self._learn, self.starts
        numbers, values, named = self.numbers, self.values, self._named
        for arguments in calls:
            for function, own_name in named:
                try:
                    output = function(*arguments)
                except Exception as error:
                    error.add_note(f"The feature function {own_name} raised this at {where()}.")
                    raise
                if type(output) is dict and append_plain(output, number_of, learn, numbers, values):
                    continue
                if type(output) is not float and isinstance(output, Mapping):
                    for name, value in output.items():
                        self._add(name, value, where)
                else:
                    self._add(own_name, output, where)
            starts.append(len(numbers))
            if len(starts) == FORECAST_AFTER:
                self._forecast()

    def _forecast(self) -> None:
        require_memory(
            self._n_calls * (16 + 24 * len(self.numbers) / FORECAST_AFTER),
            f"Keeping the features of {self._n_calls:,} calls",
            "Use fewer examples, labels or features.",
        )

    def _add(self, name: Hashable, value: Any, where: Callable[[], str]) -> None:
        try:
            finite = math.isfinite(value)
        except (TypeError, OverflowError) as error:
            raise InputTypeError(
                f"The feature {name!r} is {value!r:.60} at {where()}. A feature function returns a "
                "number, a boolean, or a dict of those."
            ) from error
        if not finite:
            raise InputError(f"The feature {name!r} is {value} at {where()}. It must be finite.")
        number = self._number_of.get(name)
        if number is None and self._learn:
            number = self._number_of[name] = len(self._number_of)
        if value and number is not None:
            self.numbers.append(number)
            self.values.append(value)

    def arrays(self) -> tuple[Array, Array, Array]:
        return np.asarray(self.starts, np.intp), np.asarray(self.numbers), np.asarray(self.values)
