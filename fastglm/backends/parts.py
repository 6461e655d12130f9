"""Rows in parts. Code that is written against this serves data in memory and in Dask alike."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from operator import add, or_
from typing import Any, Generic, TypeVar

import numpy as np

Value = TypeVar("Value", covariant=True)
Result = TypeVar("Result")
Merge = Callable[[Any, Any], Any]
# Some rows of X, and their share of each other argument, by name.
Block = dict[str, Any]


class Parts(Generic[Value]):
    """A function that returns None for a part, or finds no rows left in it, drops the part."""

    def map(self, function: Callable[[Value], Result | None]) -> "Parts[Result]":
        raise NotImplementedError

    def map_numbered(self, function: Callable[[Value, int], Result | None]) -> "Parts[Result]":
        raise NotImplementedError

    def shelved(self) -> "Parts[Value]":
        """The same values, held for later passes if there is room."""
        return self

    def reduce(self, function: Callable[[Value], Result], merge: Merge = add) -> Result:
        """The parts' results, merged in pairs. `merge` must leave its arguments as they are."""
        raise NotImplementedError

    def gather(self, function: Callable[[Value], Result]) -> dict[int, Result]:
        """A small result from each part, by its number."""
        found = self.map_numbered(lambda part, number: {number: function(part)}).reduce(dict, or_)
        return dict(sorted(found.items()))

    def generators(self, rng: "np.random.Generator") -> Callable[[int], "np.random.Generator"]:
        """One for each part's number, which draws the same if the part is made again."""
        seed = int(rng.integers(2**62))
        return lambda number: np.random.default_rng([seed, number])

    def check(self, function: Callable[[Value], object]) -> None:
        """For a function that raises, or else does nothing."""
        self.reduce(lambda part: function(part) is None)


@dataclass
class Whole(Parts[Value]):
    """One part, in this process."""

    value: Value

    def map(self, function: Callable[[Value], Any]) -> "Whole[Any]":
        return Whole(function(self.value))

    def map_numbered(self, function: Callable[[Value, int], Any]) -> "Whole[Any]":
        return Whole(function(self.value, 0))

    def reduce(self, function: Callable[[Value], Result], merge: Merge = add) -> Result:
        return function(self.value)

    def generators(self, rng: "np.random.Generator") -> Callable[[int], "np.random.Generator"]:
        return lambda _number: rng


def in_parts(X: Any, reads_once: bool = True, **others: Any) -> Parts[Block]:
    """X with the arguments that have a value for each of its rows, by name."""
    if not is_dask(X):
        return Whole({"X": X, **others})
    from fastglm.backends.collections import partition, survey

    blocks = partition(X, **others)
    return blocks if reads_once else survey(blocks, len)[0]


def mean_over(function: Callable[..., tuple[float, float]], X: Any, **others: Any) -> float:
    """`function` takes the arguments for some rows, and gives their mean and their weight."""
    return in_parts(X, **others).reduce(lambda block: function(**block), pooled)[0]


def pooled(one: tuple[float, float], other: tuple[float, float]) -> tuple[float, float]:
    """Merges means that come with their weights."""
    weight = one[1] + other[1]
    return one[0] * (one[1] / weight) + other[0] * (other[1] / weight), weight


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
