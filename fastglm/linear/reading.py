"""From the arguments of `fit` to a problem."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from fastglm.backends.parts import is_dask
from fastglm.core.checks import check_not_empty
from fastglm.core.errors import InputError, ParameterError
from fastglm.core.estimator import describe_input
from fastglm.core.resources import ALWAYS_FITS, require_memory
from fastglm.core.types import Array, Floats, Indices, Mask
from fastglm.design._matrix import Matrix
from fastglm.design.missing import incomplete_rows
from fastglm.design.schema import Schema, learn_schema, listed_factors, refuse_overflow
from fastglm.design.tables import Table, as_table
from fastglm.families.distributions import Distribution
from fastglm.linear.data import Data
from fastglm.linear.inputs import dropped_rows, read_offset, read_weights
from fastglm.linear.parameters import LinearParameters
from fastglm.linear.predictor import Predictor
from fastglm.linear.problem import Problem

if TYPE_CHECKING:
    from fastglm.design.formula import Formula
    from fastglm.design.formula_terms import Draft

# L-BFGS keeps about this many vectors of coefficients.
VECTORS_PER_FIT = 32


class Batch(NamedTuple):
    """What `partial_fit`, or a fitted model's statistics, know before they read the rows."""

    classes: Array | None
    earlier: Predictor | None


class Response(NamedTuple):
    """y as the kernels take it, for `rows`: those that have weight, or None for all."""

    y: Floats
    rows: Indices | None
    # For every row of X, with class weights and the like multiplied in.
    weights: Floats | None
    distribution: Distribution
    link: str
    # Attributes for the fitted model, such as `classes_`.
    results: dict[str, Any]


@dataclass(slots=True)
class Posed:
    schema: Schema
    problem: Problem
    # The attributes that the input alone decides.
    results: dict[str, Any]
    formula: "Formula | None"
    n_rows: int
    # As it was passed, or from the formula.
    y: Any

    def check_finite(self) -> None:
        schema = self.schema
        self.problem.data.parts.check(lambda part: schema.check_finite(part.matrix))

    def refuse_non_finite(self) -> NoReturn:
        self.check_finite()
        refuse_overflow()


class Reader(LinearParameters):
    def _read_response(
        self, y: Any, n_rows: int, weights: Floats | None, batch: Batch | None
    ) -> Response:
        raise NotImplementedError

    def _pose(self, X: Any, y: Any, sample_weight: Any, offset: Any, batch: Batch | None) -> Posed:
        """Check the input, and learn its schema unless an earlier fit has."""
        if type(X) is not np.ndarray and is_dask(X):
            from fastglm.linear.partitioned_reading import pose_partitions

            return pose_partitions(self, X, y, sample_weight, offset, batch)
        if batch and batch.earlier:
            return self._pose_again(X, y, sample_weight, offset, batch, batch.earlier)
        table = as_table(X)
        check_not_empty(table.n_rows, table.n_columns)
        roles, draft, intercept = self._plan(table, offset)
        y, dropped = self._open(X, table, roles, draft and draft.formula, y, sample_weight, offset)
        weights = read_weights(table, roles, sample_weight, dropped)
        response = self._read_response(y, table.n_rows, weights, batch)
        weights, results, streaming = response.weights, response.results, batch is not None
        intercept = intercept or response.distribution.needs_intercept
        describe_input(results, table.n_columns, table.keys)
        results["n_dropped_"] = 0 if dropped is None else int(dropped.sum())
        if draft is None:
            formula = None
            schema, matrix = learn_schema(
                table, roles, self.categorical, weights, streaming, self.missing, self.base_levels
            )
        else:
            from fastglm.design.formula_columns import learn_formula

            made, schema, matrix = learn_formula(
                draft, table, weights, intercept, self.base_levels, streaming
            )
            table, formula, roles = made, made.formula, schema.roles
        problem = self._problem(table, roles, schema, matrix, response, offset, intercept)
        return Posed(schema, problem, results, formula, table.n_rows, y)

    def _plan(self, table: Table, offset: Any) -> tuple[dict[str, int], "Draft | None", bool]:
        """What the columns alone decide: their roles, the formula, and whether to add ones."""
        roles = self._find_roles(table, offset)
        if self.formula is None:
            return roles, None, self.fit_intercept
        from fastglm.design.formula_terms import parse_formula

        draft = parse_formula(self.formula, table, roles, self.categorical, self.missing)
        if offset is not None and "offset" in draft.formula.role_nodes:
            raise ParameterError("An offset was passed to fit, and the formula has one. Use one.")
        return roles, draft, self.fit_intercept and draft.formula.intercept

    def _open(
        self, X: Any, table: Table, roles: dict[str, int], formula: Any, y: Any, *others: Any
    ) -> tuple[Any, Mask | None]:
        """y, and the rows that are dropped for a gap in it, in X or in the other arguments."""
        y = y if formula is None else formula.read_response(X, table, y)
        if self.missing != "drop":
            return y, None
        return y, dropped_rows(self._incomplete_rows(table, roles, formula), y, *others)

    def _pose_again(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, batch: Batch, earlier: Predictor
    ) -> Posed:
        name, schema, formula = type(self).__name__, earlier.schema, earlier.formula
        earlier.check_offset(offset, name)
        opened, y, weights = earlier.open_with_outcome(X, y, sample_weight, offset, "error", name)
        table, roles = opened.table, schema.roles_in(opened.moved)
        response = self._read_response(y, table.n_rows, weights, batch)
        response.results["n_dropped_"] = (
            0 if opened.incomplete is None else int(opened.incomplete.sum())
        )
        matrix = earlier.matrix(opened, False, response.weights, for_fit=True)
        intercept = self.fit_intercept and (formula is None or formula.intercept)
        intercept = intercept or response.distribution.needs_intercept
        width = response.y.size // len(response.y)
        if (
            response.distribution.likelihood(response.link, width).predictors
            != earlier.coef.shape[1]
        ):
            raise InputError(
                f"y has shape {response.y.shape}, unlike the y that the model has seen."
            )
        problem = self._problem(table, roles, schema, matrix, response, offset, intercept)
        return Posed(schema, problem, response.results, formula, table.n_rows, y)

    def _incomplete_rows(self, table: Table, roles: dict[str, int], formula: Any) -> Mask:
        if formula is not None:
            return formula.incomplete_rows(table, formula.role_nodes)
        listed, everything = listed_factors(table, self.categorical, roles), range(table.n_columns)
        factors = {at for at in everything if at in listed or table.kind(at) != "number"}
        return incomplete_rows(table, [at for at in everything if at not in factors], factors)

    def _problem(
        self,
        table: Table,
        roles: dict[str, int],
        schema: Schema,
        matrix: Matrix,
        response: Response,
        offset: Any,
        intercept: bool,
    ) -> Problem:
        y, rows, weights, distribution, link, _ = response
        likelihood = distribution.likelihood(link, y.size // len(y))
        if "exposure" in roles and (link not in ("log", "cloglog") or likelihood.ordered):
            raise ParameterError(f"exposure needs the log link, not {link}. Use offset instead.")
        offset = read_offset(table, roles, offset, likelihood.predictors, rows, fitting=True)
        n_bytes = 8 * VECTORS_PER_FIT * matrix.n_columns * likelihood.predictors
        if n_bytes > ALWAYS_FITS:  # even wording the message would slow the smallest fits
            what = f"A fit of {matrix.n_columns:,} x {likelihood.predictors:,} coefficients"
            require_memory(n_bytes, what, "Use fewer columns, levels or classes.")
        if rows is not None and weights is not None:
            matrix, weights = matrix.take(rows), weights[rows]
        if likelihood.n_cuts:
            matrix = matrix.widened(likelihood.n_cuts)
        data = Data.of(matrix.centred() if intercept else matrix, y, weights, offset)
        columns = schema.columns(intercept, drop_base=True)
        if not len(columns):
            raise ParameterError("The model has no terms and no intercept, so nothing to fit.")
        problem = Problem(data, distribution, link, likelihood, columns)
        if self.solver == "normal" and not problem.is_least_squares:
            raise ParameterError(
                "solver='normal' solves least squares only. Use 'auto', 'newton' or 'lbfgs'."
            )
        return problem
