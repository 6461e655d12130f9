"""From the arguments of `fit` to a problem, where X is a Dask collection.

Each partition is read by the code that reads X in memory. What no partition can decide alone, such
as the classes and the levels, is agreed first.
"""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from operator import add
from typing import Any, NamedTuple

from fastglm.backends.collections import partition, survey, without_rows
from fastglm.backends.partitions import Partitions
from fastglm.backends.parts import Block, each
from fastglm.core.checks import NoRowsLeft, check_not_empty
from fastglm.core.errors import InputError, ParameterError
from fastglm.core.estimator import describe_input
from fastglm.core.types import Floats
from fastglm.design.census import agree_schema
from fastglm.design.formula import Formula, FormulaTable
from fastglm.design.schema import Schema
from fastglm.design.tables import Table, as_table
from fastglm.linear.data import Data
from fastglm.linear.digests import Digest, agree_response, digest_of
from fastglm.linear.inputs import read_weights
from fastglm.linear.parameters import CROSS_VALIDATED
from fastglm.linear.problem import Problem
from fastglm.linear.reading import Batch, Posed, Reader, Response
from fastglm.optim.rules import RULES, Rule


class Counts(NamedTuple):
    n_rows: int
    n_dropped: int
    digests: list[Digest]


class Rows(NamedTuple):
    table: Table
    weights: Floats | None
    response: Response
    offset: Any


@dataclass
class PartitionReader:
    """What the workers get: a model without results, and what is agreed so far."""

    model: Reader
    keys: list[Any] | None
    roles: dict[str, int]
    formula: Formula | None

    def _open(self, block: Block) -> tuple[Table, Any, Any]:
        X = block["X"]
        if self.keys is not None and list(X.columns) != self.keys:
            raise InputError("X has other columns than Dask was told of. Give it the right meta=.")
        table, others = as_table(X), (block["y"], block["sample_weight"], block["offset"])
        return table, *self.model._open(X, table, self.roles, self.formula, *others)

    def count(self, block: Block) -> Counts:
        n_rows = n_dropped = block["X"].shape[0]
        try:
            table, y, dropped = self._open(block)
            n_dropped = 0 if dropped is None else int(dropped.sum())
            weights = read_weights(table, self.roles, block["sample_weight"], dropped)
            return Counts(n_rows, n_dropped, [digest_of(self.model, y, n_rows, weights)])
        except NoRowsLeft:
            return Counts(n_rows, n_dropped, [])

    def rows(self, batch: Batch, block: Block) -> Rows:
        table, y, dropped = self._open(block)
        weights = read_weights(table, self.roles, block["sample_weight"], dropped)
        response = self.model._read_response(y, table.n_rows, weights, batch)
        return Rows(table, response.weights, response, block["offset"])

    def pose(self, schema: Schema, intercept: bool, rows: Rows) -> Problem:
        table = rows.table
        if self.formula is not None:
            table = FormulaTable(self.formula, table, weights=rows.weights)
        matrix = schema.matrix(table, None, False, rows.weights, for_fit=True)
        arguments = (schema.roles, schema, matrix, rows.response, rows.offset, intercept)
        return self.model._problem(table, *arguments)


def _check_parameters(model: Reader) -> None:
    if isinstance(model.solver, Rule) or model.solver in RULES:
        raise ParameterError(
            "Gradient descent takes its rows in turn, so it cannot share them out with Dask. Use "
            "solver='auto', or pass each partition to partial_fit."
        )
    if model.device == "cuda":
        raise ParameterError("Dask's partitions are fitted on CPUs. Use device='cpu'.")
    if model.alpha in CROSS_VALIDATED and not (model.cv is None or isinstance(model.cv, Integral)):
        raise ParameterError(
            "The rows of a Dask X have no numbers, so cv must be a count of folds."
        )


def _without_results(model: Reader) -> Reader:
    bare = copy(model)
    bare.__dict__ = model.get_params() | {"cv": None, "random_state": None}
    return bare


def pose_partitions(
    model: Reader, X: Any, y: Any, sample_weight: Any, offset: Any, batch: Batch | None
) -> Posed:
    if batch is None:
        _check_parameters(model)
    blocks = partition(X, y=y, sample_weight=sample_weight, offset=offset)
    table, model = as_table(without_rows(X)), _without_results(model)
    if batch is not None:
        return _pose_again(model, blocks, batch)
    check_not_empty(1, table.n_columns)
    roles, draft, intercept = model._plan(table, offset)
    keys = None if table.keys is None else list(table.keys)
    reader = PartitionReader(model, keys, roles, draft and draft.formula)
    blocks, counts = survey(blocks, reader.count, each(add))
    response = agree_response(model, counts.digests, None)
    results, intercept = response.results, intercept or response.distribution.needs_intercept
    describe_input(results, table.n_columns, table.keys)
    results["n_dropped_"] = counts.n_dropped

    rows = blocks.map(partial(reader.rows, Batch(results.get("classes_"), None)))
    if keys is not None or model.categorical is not None or model.missing == "impute":
        rows = rows.shelved()
    weighed = rows.map(lambda part: (part.table, part.weights))
    if draft is None:
        options = (model.categorical, model.missing, model.base_levels)
        schema = agree_schema(table, weighed, roles, *options)
    else:
        from fastglm.design.formula_columns import agree_formula

        formula, schema = agree_formula(draft, table, weighed, intercept, model.base_levels)
        reader = replace(reader, formula=formula)
        # Splines and products can be many times the size of the columns that they come from.
        if not rows.scheduler.has_room(8 * counts.n_rows * schema.n_dense):
            rows = replace(rows, is_kept=False)
    pose = partial(reader.pose, schema, intercept)
    problem = pose(Rows(table, None, response._replace(rows=None, weights=None), None))
    problem.data = Data.joining(rows.map(lambda part: pose(part).data))
    return Posed(schema, problem, results, reader.formula, counts.n_rows, None)


def _pose_again(model: Reader, blocks: Partitions[Block], batch: Batch) -> Posed:
    """For a fitted model's statistics, where only the classes' weights are left to agree on."""
    earlier, name = batch.earlier, type(model).__name__
    assert earlier is not None

    def digest(block: Block) -> list[Digest]:
        opened, y, weights = earlier.open_with_outcome(**block, unseen="error", model=name)
        return [digest_of(model, y, opened.table.n_rows, weights)]

    blocks, digests = survey(blocks, digest)
    y, _, _, distribution, link, results = agree_response(model, digests, batch)
    data = Data.joining(blocks.map(lambda block: model._pose(**block, batch=batch).problem.data))
    columns = earlier.schema.columns(data.matrix.shift is not None, drop_base=True)
    likelihood = distribution.likelihood(link, y.size // len(y))
    problem = Problem(data, distribution, link, likelihood, columns)
    return Posed(earlier.schema, problem, results, earlier.formula, data.matrix.n_rows, None)
