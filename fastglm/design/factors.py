"""Factors: their levels at fit, and the matching of values to those levels later."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastglm.core.checks import is_missing
from fastglm.core.errors import InputError, listing, shown
from fastglm.core.types import Array, Floats, Indices
from fastglm.design._matrix import tally_codes
from fastglm.design.tables import Coded

# What `Matrix` takes for a factor: codes, the lowest code, and each code's column.
Lookup = tuple[Array, int, Indices]
MAX_LEVELS_SEEN_ONCE = 100


@dataclass
class Factor:
    position: int
    levels: list[Any]
    # Each level's share of the training weight.
    shares: Floats

    @cached_property
    def _number_of(self) -> dict[Any, int]:
        return {level: number for number, level in enumerate(self.levels)}

    def match(
        self, coded: Coded, name: str, first: int, unseen: int | None, weights: Floats | None
    ) -> Lookup:
        """Send level j to column `first` + j, and any other value to `unseen` if there is one."""
        places, values, _ = _present(coded, name, weights)
        numbers = np.array([self._number_of.get(value, -1) for value in values], dtype=np.intp)
        if unseen is None and (numbers < 0).any():
            at = int(np.argmin(numbers))
            raise InputError(
                f"Column {name} of X has the level {shown(values[at])} in row "
                f"{_first_row(coded, places[at], weights)}, which training did not have; its "
                f"levels are {listing(self.levels)}. Set unseen='average' to give new levels "
                "the factor's mean effect."
            )
        return _lookup(coded, places, np.where(numbers < 0, unseen or 0, numbers + first), first)


def learn_factor(
    coded: Coded,
    position: int,
    name: str,
    first: int,
    weights: Floats | None,
    may_be_id: bool,
    keep_declared: bool,
) -> tuple[Factor, Lookup]:
    """The levels that have weight, in declared or else sorted order."""
    places, levels, totals = _present(coded, name, weights)
    if keep_declared and coded.declared:
        totals = np.bincount(places, totals, coded.n_places)[1:].astype(float)
        places = np.arange(1, coded.n_places)
        levels = coded.values_at(places)
    if may_be_id and len(levels) > MAX_LEVELS_SEEN_ONCE:
        counts = tally_codes(coded.codes, coded.lowest, coded.n_places, None)[places]
        if 2 * np.count_nonzero(counts == 1) > len(levels):
            raise InputError(
                f"Column {name} of X looks like an id: it has {len(levels):,} different texts, "
                f"most seen once, such as {listing(levels[:3])}. Drop it, convert it to numbers, "
                f"or pass categorical=[{name}] to use it as a factor."
            )
    if not coded.ordered:
        order = _sorting_order(levels)
        places, levels, totals = places[order], [levels[i] for i in order], totals[order]
    lookup = _lookup(coded, places, first + np.arange(len(levels)), first)
    return Factor(position, levels, totals / totals.sum()), lookup


def _sorting_order(levels: list[Any]) -> list[int]:
    try:
        return sorted(range(len(levels)), key=levels.__getitem__)
    except TypeError:  # numbers among text
        return sorted(range(len(levels)), key=lambda at: str(levels[at]))


def _lookup(coded: Coded, places: Indices, columns: Indices, unused: int) -> Lookup:
    table = np.full(coded.n_places, unused, dtype=np.intp)
    table[places] = columns
    return coded.codes, coded.lowest, table


def _present(coded: Coded, name: str, weights: Floats | None) -> tuple[Indices, list[Any], Floats]:
    totals = tally_codes(coded.codes, coded.lowest, coded.n_places, weights)
    places = totals.nonzero()[0]
    values = coded.values_at(places)
    if set(map(type, values)) <= {str, int, bool}:
        return places, values, totals[places]
    for place, value in zip(places.tolist(), values, strict=True):
        if is_missing(value):
            raise InputError(
                f"Column {name} of X has a missing value (NaN) in row "
                f"{_first_row(coded, place, weights)}. Drop that row or give it a level."
            )
    return places, values, totals[places]


def _first_row(coded: Coded, place: int, weights: Floats | None) -> int:
    matches = coded.codes == int(place) + coded.lowest
    return int(np.argmax(matches if weights is None else matches & (weights > 0)))
