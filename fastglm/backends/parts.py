"""Rows in parts. Code that is written against this serves data in memory and in Dask alike."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from operator import add
from typing import Any, Generic, Protocol, TypeVar

Value = TypeVar("Value", covariant=True)
Result = TypeVar("Result")
Merge = Callable[[Any, Any], Any]


class Parts(Protocol[Value]):
    def map(self, function: Callable[[Value], Result]) -> "Parts[Result]": ...

    def reduce(self, function: Callable[[Value], Result], merge: Merge = add) -> Result:
        """The parts' results, merged in pairs. `merge` must leave its arguments as they are."""


@dataclass
class Whole(Generic[Value]):
    """One part, in this process."""

    value: Value

    def map(self, function: Callable[[Value], Result]) -> "Whole[Result]":
        return Whole(function(self.value))

    def reduce(self, function: Callable[[Value], Result], merge: Merge = add) -> Result:
        return function(self.value)


def each(*merges: Merge) -> Merge:
    """For tuples: a merge for each field, or one for all."""

    def merge(one: Any, other: Any) -> Any:
        rules = merges * len(one) if len(merges) == 1 else merges
        fields = [rule(a, b) for rule, a, b in zip(rules, one, other, strict=True)]
        return type(one)._make(fields) if hasattr(one, "_make") else tuple(fields)

    return merge


def first(one: Result, _other: Result) -> Result:
    return one


def is_dask(data: object) -> bool:
    return "dask" in sys.modules and hasattr(type(data), "__dask_graph__")
