"""What a schema learns from rows that lie in many partitions: agreed levels, and means."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastglm.backends.parts import Parts, Whole, each
from fastglm.core.errors import InputTypeError
from fastglm.core.types import Floats
from fastglm.design._codes import tally_codes
from fastglm.design.factors import (
    Factor,
    learn_factor,
    present_levels,
    refuse_ids,
    set_bases,
    sorting_order,
)
from fastglm.design.missing import Fills, tally_known
from fastglm.design.schema import Schema, learn_schema, listed_factors
from fastglm.design.tables import Coded, Table

# Some rows, and their weights.
Weighed = tuple[Any, Floats | None]
# With this many levels, a column is judged on the partitions so far, before it fills the memory.
MOST_LEVELS_UNJUDGED = 2_000_000


class Question(NamedTuple):
    """Asks for the levels of a factor."""

    position: int
    name: str
    coded: Callable[[Any], Coded]
    # The column of X, if it was taken for a factor only because it holds text.
    text_column: int | None


@dataclass
class Levels:
    name: str
    weights: Counter[Any]
    # The number of rows of each level, if the column may be an id.
    counts: Counter[Any]
    # The levels in the order of the column's type, if it lists them, and whether that is sorted.
    declared: list[Any]
    is_sorted: bool

    @classmethod
    def of(cls, question: Question, missing: str | None, rows: Weighed) -> "Levels":
        (table, weights), name = rows, question.name
        if question.text_column is not None:
            _require_text(table, question.text_column, name)
        coded = question.coded(table)
        places, values, totals = present_levels(coded, name, weights, missing)
        found = cls(name, _counter(values, totals), Counter(), [], True)
        if question.text_column is not None:
            counts = tally_codes(coded.codes, coded.lowest, coded.n_places, None)[places]
            found.counts = _counter(values, counts)
        if coded.declared:
            found.declared = coded.values_at(np.arange(1, coded.n_places))
            found.is_sorted = sorting_order(found.declared) == list(range(len(found.declared)))
        return found

    def merged(self, other: "Levels") -> "Levels":
        declared = list(dict.fromkeys(self.declared + other.declared))
        weights, counts = self.weights + other.weights, self.counts + other.counts
        both = Levels(self.name, weights, counts, declared, self.is_sorted and other.is_sorted)
        if len(counts) > MOST_LEVELS_UNJUDGED:
            both.refuse_ids()
        return both

    def refuse_ids(self) -> None:
        refuse_ids(self.name, list(self.counts), np.array(list(self.counts.values())))

    def factor(self, position: int, missing: str | None) -> Factor:
        self.refuse_ids()
        # Partitions may each declare just the levels that they have, in sorted order.
        order = [] if self.is_sorted else self.declared
        levels = [
            level for level in dict.fromkeys([*order, *self.weights]) if level in self.weights
        ]
        coded = Coded(
            np.arange(len(levels)), 0, len(levels), lambda at: [levels[i] for i in at], bool(order)
        )
        totals = np.array([self.weights[level] for level in levels], dtype=np.float64)
        return learn_factor(coded, position, self.name, 0, totals, False, False, missing)[0]


def _counter(values: list[Any], totals: Floats) -> Counter[Any]:
    counter: Counter[Any] = Counter()
    for value, total in zip(values, totals.tolist(), strict=True):
        counter[value] += total  # missing values have several codes
    return counter


def _require_text(table: Table, column: int, name: str) -> None:
    if table.kind(column) in ("number", "date"):
        raise InputTypeError(
            f"Column {name} of X holds numbers or dates, but Dask has it down as text or objects. "
            "Give it a type with astype."
        )


def agree_factors(
    rows: Parts[Weighed], questions: list[Question], missing: str | None
) -> list[Factor]:
    """One pass, if there are any."""
    if not questions:
        return []
    if isinstance(rows, Whole):
        table, weights = rows.value
        return [
            learn_factor(coded(table), at, name, 0, weights, text is not None, False, missing)[0]
            for at, name, coded, text in questions
        ]
    answers = rows.reduce(
        lambda part: tuple(Levels.of(question, missing, part) for question in questions),
        each(Levels.merged),
    )
    pairs = zip(answers, questions, strict=True)
    return [levels.factor(question.position, missing) for levels, question in pairs]


def _coded(position: int, table: Table) -> Coded:
    return table.coded(position)


def column_question(position: int, name: str, may_be_id: bool) -> Question:
    return Question(position, name, partial(_coded, position), position if may_be_id else None)


def agree_schema(
    columns: Table,
    rows: Parts[Weighed],
    roles: dict[str, int],
    categorical: Any,
    missing: str | None = None,
    base_levels: Any = None,
    fill: bool = True,
) -> Schema:
    """As `learn_schema` on all the rows. `columns` is the table without any."""
    schema = learn_schema(columns, roles, categorical, None, missing=missing, fill=False)[0]
    listed = listed_factors(columns, categorical, roles)
    questions = [
        column_question(at, schema.label(at), at not in listed and columns.kind(at) == "text")
        for at in (factor.position for factor in schema.factors)
    ]
    schema.factors = agree_factors(rows, questions, missing)
    if base_levels is not None:
        set_bases({schema.key(factor.position): factor for factor in schema.factors}, base_levels)
    if missing == "impute" and fill:
        numeric = schema.numeric
        schema.fills = Fills.of(rows.reduce(lambda p: tally_known(p[0].block(numeric), p[1])))
    return schema
