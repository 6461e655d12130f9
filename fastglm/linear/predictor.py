"""Fitted coefficients with the schema that they belong to: all that prediction needs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastglm.core.checks import present_rows
from fastglm.core.errors import InputError
from fastglm.core.types import Floats, Indices
from fastglm.design.schema import Schema
from fastglm.design.tables import Table
from fastglm.families._likelihoods import Likelihood
from fastglm.linear._passes import PREDICTOR
from fastglm.linear.data import predict
from fastglm.linear.fitting import Fit
from fastglm.linear.inputs import OFFSET_ROLES, read_offset, read_weights
from fastglm.linear.problem import Problem


class Scored(NamedTuple):
    """The linear predictors, offsets and weights of `rows`: those with weight, or None for all."""

    eta: Floats
    offset: Floats | None
    weights: Floats | None
    rows: Indices | None
    n_rows: int


@dataclass(slots=True)
class Predictor:
    schema: Schema
    likelihood: Likelihood
    # (matrix columns, k), in the user's units. Row 0 holds the intercepts.
    coef: Floats
    # The rows of `coef` that users see, in their order.
    slopes: Indices
    needs_offset: bool
    # Whether predictions are X @ coef, with no factors, roles or offset.
    is_plain: bool

    @classmethod
    def from_fit(cls, fit: Fit, schema: Schema, needs_offset: bool) -> "Predictor":
        problem = fit.problem
        coef = problem.without_gauge(problem.data.to_user(fit.minimum.x))
        is_plain = not (needs_offset or schema.factors or schema.roles)
        slopes = fit.columns[problem.intercept :]
        return cls(
            schema, problem.likelihood.for_prediction(), coef, slopes, needs_offset, is_plain
        )

    def get_slopes(self) -> Floats:
        """(k, slopes): a view where that is possible, else a copy that refuses to be changed."""
        if not self.schema.factors:
            return self.coef[1:].T
        slopes = self.coef[self.slopes].T
        slopes.flags.writeable = False
        return slopes

    def start_for(self, schema: Schema, problem: Problem) -> Floats | None:
        """These coefficients as a start for a new problem, if it has as many."""
        if self.coef.shape != (schema.n_columns, problem.likelihood.predictors):
            return None
        return problem.data.from_user(problem.without_gauge(self.coef))

    def predict(self, table: Table, offset: Any, output: int, unseen: str, model: str) -> Floats:
        schema = self.schema
        moved = schema.locate(table, model, OFFSET_ROLES if offset is None else ())
        if offset is not None or schema.roles or self.needs_offset:
            offset = self._read_offset(table, moved, offset, None, model)
        return self._run(table, moved, offset, output, unseen, None, None)

    def rows_to_score(
        self, table: Table, sample_weight: Any, offset: Any, unseen: str, model: str
    ) -> Scored:
        if not table.n_rows:
            raise InputError("X has no rows to score.")
        needed = ("weights", *OFFSET_ROLES) if offset is None else ("weights",)
        moved = self.schema.locate(table, model, needed)
        weights = read_weights(table, self.schema.roles_in(moved), sample_weight)
        rows = present_rows(weights)
        offset = self._read_offset(table, moved, offset, rows, model, scoring=True)
        eta = self._run(table, moved, offset, PREDICTOR, unseen, weights, rows)
        weights = weights if weights is None or rows is None else weights[rows]
        return Scored(eta, offset, weights, rows, table.n_rows)

    def _read_offset(
        self,
        table: Table,
        moved: dict[int, int] | None,
        offset: Any,
        rows: Indices | None,
        model: str,
        scoring: bool = False,
    ) -> Floats | None:
        self.check_offset(offset, model)
        roles = self.schema.roles_in(moved)
        return read_offset(table, roles, offset, self.coef.shape[1], rows, scoring)

    def check_offset(self, offset: Any, model: str) -> None:
        if offset is None and self.needs_offset:
            raise InputError(
                f"This {model} was fitted with an offset, so it needs one here too. Pass offset=, "
                "or offset=0 for rates. For scorers and grid search, make the offset a column of "
                "X and name it in the constructor's offset= or exposure=."
            )

    def _run(
        self,
        table: Table,
        moved: dict[int, int] | None,
        offset: Floats | None,
        output: int,
        unseen: str,
        weights: Floats | None,
        rows: Indices | None,
    ) -> Floats:
        schema, coef = self.schema, self.coef
        average = unseen == "average" and bool(schema.factors)
        matrix = schema.matrix(table, moved, average, weights)
        if rows is not None:
            matrix = matrix.take(rows)
        if average:
            coef = np.concatenate([coef, schema.mean_effects(coef)])
        out, finite = predict(matrix, self.likelihood, offset, coef, output)
        if not finite:
            schema.check_finite(matrix)
        return out
