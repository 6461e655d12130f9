"""Which labels may open a sequence, follow one another and close it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastglm.core.errors import InputError, ParameterError, listing
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats, Mask
from fastglm.structured.batch import Batch
from fastglm.structured.spans import SCHEMES, may_follow

Constraints = str | Iterable[tuple[Any, Any]] | Callable[[Any, Any], bool] | None


@dataclass
class Allowed:
    """table[y', y], whose last row stands for the start and last column for the end."""

    table: Mask

    @classmethod
    def of(cls, constraints: Constraints, labels: list[Any]) -> "Allowed":
        require_memory(
            400 * len(labels) ** 2,
            f"The transitions between {len(labels):,} labels",
            "Check that y holds labels, and use fewer of them.",
        )
        ends = [*labels, None]
        if constraints is None:
            return cls(np.ones((len(ends), len(ends)), bool))
        rule = _as_rule(constraints, labels)
        empty = (None, None)
        return cls(np.array([[(a, b) == empty or rule(a, b) for b in ends] for a in ends], bool))

    @property
    def pairs(self) -> Mask:
        return self.table[:-1, :-1]

    def barriers(self) -> Floats:
        """0 or -inf, in the padded lines that `Layout` describes."""
        n_labels = len(self.pairs)
        lines = [self.pairs, np.ones(n_labels, bool), self.table[-1, :-1], self.table[:-1, -1]]
        barriers = np.full((n_labels + 3, -(-n_labels // 8) * 8), -np.inf)
        barriers[:, :n_labels][np.vstack(lines)] = 0
        return barriers

    def dead_end(self, given: Array) -> int | None:
        """The first position that no path reaches with these labels, in which -1 is any."""
        reachable: Any = self.table[-1, :-1]
        for position, label in enumerate(given.tolist()):
            if label >= 0:
                reachable = reachable & (np.arange(len(reachable)) == label)
            if position + 1 == len(given):
                reachable = reachable & self.table[:-1, -1]
            if not reachable.any():
                return position
            reachable = self.pairs[reachable].any(axis=0)
        return None

    def check(self, batch: Batch, given: Array, labels: list[Any], name: str, way_out: str) -> None:
        """Refuse labels that no path agrees with."""
        if self.table.all() or not len(given):
            return
        lengths = np.diff(batch.offsets)
        before = np.roll(given, 1)
        before[batch.offsets[:-1][lengths > 0]] = -1
        suspect = (given < 0) | ~self.table[before, given]
        lasts = batch.offsets[1:][lengths > 0] - 1
        suspect[lasts] |= ~self.table[given[lasts], -1]
        for i in np.unique(np.searchsorted(batch.offsets, np.flatnonzero(suspect), "right") - 1):
            self.check_one(batch, int(i), given, labels, name, way_out)

    def check_one(
        self, batch: Batch, i: int, given: Array, labels: list[Any], name: str, way_out: str
    ) -> None:
        given = given[batch.offsets[i] : batch.offsets[i + 1]]
        position = self.dead_end(given)
        if position is None:
            return
        place = f"{batch.sequence(i)}, position {position}"
        if (given[: position + 1] < 0).all():
            raise InputError(
                f"The constraints allow no label in {place}, among {listing(labels)}. Loosen them."
            )
        shown = [labels[code] if code >= 0 else None for code in given[: position + 1][-2:]]
        where = " at the start" * (position == 0) + ", at the end" * (position + 1 == len(given))
        raise InputError(f"{name} breaks the constraints in {place}: {shown}{where}. {way_out}")


def _as_rule(constraints: Constraints, labels: list[Any]) -> Callable[[Any, Any], bool]:
    if callable(constraints):
        return constraints
    if isinstance(constraints, str) and constraints.lower() in SCHEMES:
        scheme = constraints.lower()
        if not all(isinstance(label, str) for label in labels):
            raise ParameterError(f"constraints={constraints!r} needs text labels such as 'B-PER'.")
        return lambda previous, label: may_follow(previous, label, scheme)
    if isinstance(constraints, Collection) and all(
        isinstance(pair, tuple | list) and len(pair) == 2 for pair in constraints
    ):
        forbidden = {tuple(pair) for pair in constraints}
        return lambda previous, label: (previous, label) not in forbidden
    raise ParameterError(
        f"constraints must be None, {listing(SCHEMES)}, a list of forbidden (previous, label) "
        f"pairs, or a function that says whether a pair is allowed; not {constraints!r}."
    )
