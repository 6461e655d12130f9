"""Factors: their levels at fit, and the matching of values to those levels later."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np

from fastglm.core.checks import is_missing
from fastglm.core.errors import InputError, ParameterError, listing, shown
from fastglm.core.types import Array, Floats, Indices
from fastglm.design._codes import tally_codes
from fastglm.design.tables import Coded

# What `Matrix` takes for a factor: codes, the lowest code, and each code's column.
Lookup = tuple[Array, int, Indices]
MAX_LEVELS_SEEN_ONCE = 100
MISSING_OPTIONS = (
    " Or set missing='drop' to leave such rows out, or missing='impute' to fill them in."
)


@dataclass
class Factor:
    position: int
    levels: list[Any]
    # Each level's share of the training weight.
    shares: Floats
    # The numbers of the levels that an unpenalised fit leaves out.
    bases: list[int] = field(default_factory=lambda: [0])
    # For an interaction, whose levels are tuples: the names of its factors.
    parts: list[str] | None = None

    def labels(self, name: str) -> list[str]:
        """A name for each level's coefficient."""
        if self.parts is None:
            return [level_label(name, level) for level in self.levels]
        return [":".join(map(level_label, self.parts, cell)) for cell in self.levels]

    def set_base(self, name: str, level: Any) -> None:
        if level not in self.levels:
            raise ParameterError(
                f"The base level of {name} cannot be {shown(level)}: the rows have "
                f"{listing(self.levels)}."
            )
        self.bases = [self.levels.index(level)]

    @cached_property
    def _number_of(self) -> dict[Any, int]:
        return {level: number for number, level in enumerate(_comparable(self.levels))}

    def match(
        self,
        coded: Coded,
        name: str,
        first: int,
        unseen: int | None,
        weights: Floats | None,
        missing: str | None = None,
        unseen_missing: int | None = None,
    ) -> Lookup:
        """Send level j to column `first` + j, and any other value to `unseen` if there is one.

        Missing values that are imputed, but have no level, go to `unseen_missing`.
        """
        places, values, _ = present_levels(coded, name, weights, missing)
        numbers = np.array([self._number_of.get(key, -1) for key in _comparable(values)], np.intp)
        if unseen_missing is not None:
            absent = [value is None or (type(value) is tuple and None in value) for value in values]
            numbers[np.array(absent, dtype=bool) & (numbers < 0)] = unseen_missing - first
        if unseen is None and (numbers < 0).any():
            at = int(np.argmin(numbers))
            raise InputError(
                f"Column {name} of X has the level {shown(values[at])} in row "
                f"{_first_row(coded, places[at], weights)}, which training did not have; its "
                f"levels are {listing(self.levels)}. Set unseen='average' to give new levels "
                "the factor's mean effect."
            )
        return _lookup(coded, places, np.where(numbers < 0, unseen or 0, numbers + first), first)


def _comparable(levels: list[Any]) -> list[Any]:
    """With times in UTC, since those of a repeated hour equal none in another zone."""
    if set(map(type, levels)) <= {str, int, bool, float}:
        return levels
    return list(map(_in_utc, levels))


def _in_utc(level: Any) -> Any:
    if type(level) is tuple:
        return tuple(map(_in_utc, level))
    is_aware = isinstance(level, datetime) and level.tzinfo is not None
    return level.astimezone(UTC) if is_aware else level


def level_label(name: str, level: Any) -> str:
    return f"{name}[{'missing' if level is None else level}]"


def set_bases(factors: Mapping[Any, Factor], base_levels: Any) -> None:
    """`base_levels` is "largest", or maps some of the factors' keys to a level."""
    if isinstance(base_levels, str) and base_levels == "largest":
        for factor in factors.values():
            factor.bases = [int(factor.shares.argmax())]
        return
    if not isinstance(base_levels, Mapping):
        raise ParameterError(
            f"base_levels must be 'largest' or map factors to levels, not {base_levels!r}."
        )
    for key, level in base_levels.items():
        if key not in factors:
            known = f"the factors are {listing(factors)}" if factors else "X has no factors"
            raise ParameterError(f"base_levels names {shown(key)}, but {known}.")
        factors[key].set_base(shown(key), level)


def learn_factor(
    coded: Coded,
    position: int,
    name: str,
    first: int,
    weights: Floats | None,
    may_be_id: bool,
    keep_declared: bool,
    missing: str | None = None,
) -> tuple[Factor, Lookup]:
    """The levels that have weight, in declared or else sorted order; then None, if imputed."""
    places, levels, totals = present_levels(coded, name, weights, missing)
    gaps, gap_total = places[:0], 0.0
    if missing == "impute" and None in levels:
        known = np.array([level is not None for level in levels])
        gaps, gap_total = places[~known], totals[~known].sum()
        places, totals = places[known], totals[known]
        levels = [level for level in levels if level is not None]
    if keep_declared and coded.declared:
        totals = np.bincount(places, totals, coded.n_places)[1:].astype(float)
        places = np.arange(1, coded.n_places)
        levels = coded.values_at(places)
    if may_be_id and len(levels) > MAX_LEVELS_SEEN_ONCE:
        refuse_ids(
            name, levels, tally_codes(coded.codes, coded.lowest, coded.n_places, None)[places]
        )
    if not coded.ordered:
        order = sorting_order(levels)
        places, levels, totals = places[order], [levels[i] for i in order], totals[order]
    lookup = _lookup(coded, places, first + np.arange(len(levels)), first)
    if len(gaps):
        lookup[2][gaps] = first + len(levels)
        levels, totals = [*levels, None], np.append(totals, gap_total)
    return Factor(position, levels, totals / totals.sum()), lookup


def refuse_ids(name: str, levels: list[Any], counts: Floats) -> None:
    """`counts` are the levels' numbers of rows."""
    if len(levels) > MAX_LEVELS_SEEN_ONCE and 2 * np.count_nonzero(counts == 1) > len(levels):
        raise InputError(
            f"Column {name} of X looks like an id: it has {len(levels):,} different texts, "
            f"most seen once, such as {listing(levels[:3])}. Drop it, convert it to numbers, "
            f"or pass categorical=[{name}] to use it as a factor."
        )


def sorting_order(levels: list[Any]) -> list[int]:
    try:
        return sorted(range(len(levels)), key=levels.__getitem__)
    except TypeError:  # numbers among text
        return sorted(range(len(levels)), key=lambda at: str(levels[at]))


def _lookup(coded: Coded, places: Indices, columns: Indices, unused: int) -> Lookup:
    table = np.full(coded.n_places, unused, dtype=np.intp)
    table[places] = columns
    return coded.codes, coded.lowest, table


def present_levels(
    coded: Coded, name: str, weights: Floats | None, missing: str | None
) -> tuple[Indices, list[Any], Floats]:
    """The places that have weight, their values and their total weights."""
    totals = tally_codes(coded.codes, coded.lowest, coded.n_places, weights)
    places = totals.nonzero()[0]
    values = coded.values_at(places)
    if set(map(type, values)) <= {str, int, bool}:
        return places, values, totals[places]
    if missing == "impute":
        return places, [None if is_missing(value) else value for value in values], totals[places]
    for place, value in zip(places.tolist(), values, strict=True):
        if is_missing(value):
            raise InputError(
                f"Column {name} of X has a missing value (NaN) in row "
                f"{_first_row(coded, place, weights)}. Drop that row or give it a level."
                + MISSING_OPTIONS
                * (missing == "error")
            )
    return places, values, totals[places]


def _first_row(coded: Coded, place: int, weights: Floats | None) -> int:
    matches = coded.codes == int(place) + coded.lowest
    return int(np.argmax(matches if weights is None else matches & (weights > 0)))
