"""Naive Bayes's likelihoods. Each holds the sufficient statistics of its own block of columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastglm.backends.parts import Parts
from fastglm.backends.threads import parallel_map
from fastglm.core.errors import InputError, ParameterError
from fastglm.core.types import Array, Floats
from fastglm.design._matrix import Matrix
from fastglm.design._tile import read_rows
from fastglm.design.census import agree_factors, column_question
from fastglm.design.factors import Factor
from fastglm.design.schema import Schema
from fastglm.design.tables import Table
from fastglm.generative._counts import fill_binary_logs, fill_share_logs
from fastglm.generative._moments import SQUARES, SUMS
from fastglm.generative._scores import LINEAR
from fastglm.generative.data import Data, Input, weighted
from fastglm.generative.moments import Summary, add_up, summarize
from fastglm.generative.scores import (
    LEFT_OUT,
    Part,
    empty_table,
    gaussian_scores,
    linear_part,
    normalisers,
)

TOO_LARGE = "X has values so large that float64 overflows. Rescale them."

COLUMNS_AT_ONCE = 8192


class Smoothing(NamedTuple):
    alpha: float
    variance: float


class Rows(NamedTuple):
    """A table, where its columns have moved to since `fit`, and its rows' weights."""

    table: Table
    moved: dict[int, int] | None
    weights: Floats | None


@dataclass
class Block:
    """`schema` has the block's columns as its numeric ones."""

    name: ClassVar[str]

    schema: Schema

    def read(self, rows: Rows) -> Data:
        matrix = self.schema.matrix(rows.table, rows.moved, False, None, True)
        return replace(weighted(matrix, rows.weights), expand=self.name == "gaussian")

    def blank(self, columns: Table, moved: dict[int, int] | None, inputs: Parts[Input]) -> Self:
        """A copy that is ready to observe any of these rows."""
        return self

    def observed(self, rows: Rows, classes: Array, k: int) -> Self:
        """A copy with the statistics of these rows alone."""
        raise NotImplementedError

    def joined(self, other: Self) -> Self:
        """A copy with the statistics of both."""
        raise NotImplementedError

    def scores(self, smoothing: Smoothing) -> tuple[Floats, Part, dict[str, Any]]:
        """The intercepts, the term, and attributes for the model."""
        raise NotImplementedError

    def refuse_bad_values(self, data: Data) -> None:
        """Name the first infinity, or negative count."""
        step = 1 + 2**20 // data.n_columns
        for start in range(0, data.n_rows, step):
            values = read_rows(data.matrix, start, min(start + step, data.n_rows))[:, 1:]
            bad = np.isinf(values) | ((values < 0) & (self.name == "multinomial"))
            if bad.any():
                row, column = np.argwhere(bad)[0]
                value, numbers = values[row, column], data.matrix.rows
                row = start + row if numbers is None else numbers[start + row]
                place = f"in column {self.schema.label(self.schema.numeric[column])}, row {row}"
                if np.isinf(value):
                    raise InputError(f"X contains infinity {place}. Use NaN for a missing value.")
                raise InputError(
                    f"Negative values in data: X has {value} {place}, where a count is due. "
                    "Set likelihood='gaussian' for such columns."
                )

    def refuse(self, data: Data) -> None:
        self.refuse_bad_values(data)
        raise InputError(TOO_LARGE)


@dataclass
class Gaussian(Block):
    name = "gaussian"

    summary: Summary | None = None

    def observed(self, rows: Rows, classes: Array, k: int) -> Self:
        data = self.read(rows)
        summary = summarize(replace(data, classes=classes), SQUARES, k, skip_missing=True)
        if not summary.is_finite():
            self.refuse(data)
        return replace(self, summary=summary)

    def joined(self, other: Self) -> Self:
        assert self.summary is not None and other.summary is not None
        if not (summary := self.summary.joined(other.summary)).is_finite():
            raise InputError(TOO_LARGE)
        return replace(self, summary=summary)

    def scores(self, smoothing: Smoothing) -> tuple[Floats, Part, dict[str, Any]]:
        assert self.summary is not None
        (totals, means, squares), overall = self.summary, self.summary.variances()
        # A class with no value in a column is like all the others there.
        means = np.where(totals > 0, means, self.summary.merged().means)
        variances = np.where(totals > 0, squares / np.where(totals > 0, totals, 1), overall)
        variances += max(smoothing.variance, 1e-30) * overall
        # A constant column tells the classes apart no more than a missing one.
        roots = np.where(variances > 0, variances, np.inf) ** -0.5
        scores = gaussian_scores(np.ones(len(means)), means, roots)
        part = scores.parts[0]._replace(if_missing=-normalisers(roots).T.copy())
        return scores.intercepts, part, {"theta_": means, "var_": variances}


@dataclass
class Multinomial(Block):
    name = "multinomial"

    threshold: float = math.nan
    # By class and column: the sum of the values, and the weight of the rows that have one.
    counts: Floats | float = 0.0
    totals: Floats | float = 0.0

    def observed(self, rows: Rows, classes: Array, k: int) -> Self:
        data = self.read(rows)
        sums = add_up(data, SUMS, k, classes, None, True, self.threshold)
        if sums.least < 0 or not np.isfinite(sums.firsts.sum()):
            self.refuse(data)
        has_gaps = self.name == "bernoulli" and sums.absent.any()
        totals = sums.totals[:, None] - (sums.absent if has_gaps else 0)
        return replace(self, counts=sums.firsts, totals=totals)

    def joined(self, other: Self) -> Self:
        return replace(self, counts=self.counts + other.counts, totals=self.totals + other.totals)

    def scores(self, smoothing: Smoothing) -> tuple[Floats, Part, dict[str, Any]]:
        logs, table = _log_shares(np.asarray(self.counts), smoothing.alpha)
        part = Part(LINEAR, table, None, LEFT_OUT)
        return np.zeros(len(logs)), part, {"feature_count_": self.counts, "feature_log_prob_": logs}


@dataclass
class Bernoulli(Multinomial):
    name = "bernoulli"

    def read(self, rows: Rows) -> Data:
        data = super().read(rows)
        if data.matrix.is_sparse and self.threshold < 0:
            raise ParameterError("binarize cannot be negative for a sparse X, whose zeros are off.")
        return data

    def scores(self, smoothing: Smoothing) -> tuple[Floats, Part, dict[str, Any]]:
        counts, totals = np.ascontiguousarray(self.counts), np.ascontiguousarray(self.totals)
        (k, d), odds = counts.shape, empty_table(counts.size)
        logs = np.empty((k, d))
        fill = partial(fill_binary_logs, counts, totals, smoothing.alpha, logs, odds[:-8])
        sums = _by_runs(fill, k, d)
        part = Part(LINEAR, odds, None, LEFT_OUT, self.threshold)
        return sum(sums, np.zeros(k)), part, {"binary_count_": counts, "binary_log_prob_": logs}


@dataclass
class Categorical(Block):
    name = "categorical"

    # Whether the user said so, rather than the columns' types.
    is_declared: bool = False
    factors: Sequence[Factor] = ()
    counts: Sequence[Floats] = field(default_factory=list)

    def read(self, rows: Rows) -> Data:
        """A last column takes missing values and unseen levels."""
        lookups, first = [], 0
        spare = sum(len(factor.levels) for factor in self.factors)
        for factor in self.factors:
            at, name = factor.position, self.schema.label(factor.position)
            coded = rows.table.coded(at if rows.moved is None else rows.moved[at])
            lookups.append(factor.match(coded, name, first, spare, rows.weights, "impute"))
            first += len(factor.levels)
        matrix = Matrix(rows.table.n_rows, None, lookups, None, spare + 1)
        return replace(weighted(matrix, rows.weights), expand=False)

    def blank(self, columns: Table, moved: dict[int, int] | None, inputs: Parts[Input]) -> Self:
        """New levels go after the known ones."""
        questions = []
        for at in self.schema.numeric:
            column = at if moved is None else moved[at]
            may_be_id = not (self.is_declared or self.factors) and columns.kind(column) == "text"
            questions.append(column_question(column, self.schema.label(at), may_be_id))
        found, factors = agree_factors(inputs.map(itemgetter(0, 1)), questions, "impute"), []
        for number, at in enumerate(self.schema.numeric):
            earlier = self.factors[number].levels if self.factors else []
            levels = [v for v in dict.fromkeys(earlier + found[number].levels) if v is not None]
            factors.append(Factor(at, levels, np.empty(0)))
        return replace(self, factors=factors, counts=[])

    def observed(self, rows: Rows, classes: Array, k: int) -> Self:
        sums = add_up(self.read(rows), SUMS, k, classes).firsts
        ends = np.cumsum([len(factor.levels) for factor in self.factors])
        return replace(self, counts=np.split(sums, ends, axis=1)[:-1])

    def joined(self, other: Self) -> Self:
        """The other may lack the last levels."""
        counts = [own.copy() for own in self.counts]
        for total, added in zip(counts, other.counts, strict=True):
            total[:, : added.shape[1]] += added
        return replace(self, counts=counts)

    def scores(self, smoothing: Smoothing) -> tuple[Floats, Part, dict[str, Any]]:
        logs = [_log_shares(counts, smoothing.alpha)[0] for counts in self.counts]
        zeros = np.zeros(len(logs[0]))
        attributes = {
            "categories_": [factor.levels for factor in self.factors],
            "category_count_": self.counts,
            "category_log_prob_": logs,
        }
        return zeros, linear_part(np.column_stack([*logs, zeros])), attributes


def _by_runs(fill: Callable[[int, int], Any], k: int, d: int) -> list[Any]:
    """Fixed runs of columns keep any sums the same for any number of threads."""
    runs = [(start, min(start + COLUMNS_AT_ONCE, d)) for start in range(0, d, COLUMNS_AT_ONCE)]
    return parallel_map(lambda run: fill(*run), runs, 2 * k * COLUMNS_AT_ONCE)


def _log_shares(counts: Floats, alpha: float) -> tuple[Floats, Floats]:
    """By class, and as a linear term's table."""
    counts, (k, d) = np.ascontiguousarray(counts), counts.shape
    logs, table, totals = np.empty((k, d)), empty_table(k * d), counts.sum(axis=1) + alpha * d
    _by_runs(partial(fill_share_logs, counts, totals, alpha, logs, table[:-8]), k, d)
    return logs, table
