"""Fitted coefficients with the schema that they belong to: all that prediction needs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastglm.core.checks import present_rows
from fastglm.core.errors import InputError
from fastglm.core.types import Floats, Indices, Mask
from fastglm.design._matrix import Matrix
from fastglm.design.missing import incomplete_rows
from fastglm.design.schema import Schema
from fastglm.design.tables import Table, as_table
from fastglm.families._likelihoods import Likelihood
from fastglm.linear._passes import PREDICTOR
from fastglm.linear.data import predict
from fastglm.linear.fitting import Fit
from fastglm.linear.inputs import OFFSET_ROLES, dropped_rows, missing_in, read_offset, read_weights
from fastglm.linear.problem import Problem

if TYPE_CHECKING:
    from fastglm.design.formula import Formula


class Scored(NamedTuple):
    """The linear predictors, offsets and weights of `rows`: those with weight, or None for all."""

    eta: Floats
    offset: Floats | None
    weights: Floats | None
    rows: Indices | None
    n_rows: int
    # As it was passed, or from the formula.
    y: Any


class Opened(NamedTuple):
    """New data, with the columns that the schema knows."""

    table: Table
    moved: dict[int, int] | None
    incomplete: Mask | None


class Rows(NamedTuple):
    """The rows to predict for: those that are `listed`, or all `n_rows`."""

    matrix: Matrix
    offset: Floats | None
    listed: Indices | None
    n_rows: int

    def spread(self, values: Floats) -> Floats:
        return spread_rows(values, self.listed, self.n_rows)


def spread_rows(values: Floats, listed: Indices | None, n_rows: int) -> Floats:
    """A row for each row of X, and NaN for those that are not listed."""
    if listed is None:
        return values
    whole = np.full((n_rows, *values.shape[1:]), np.nan)
    whole[listed] = values
    return whole


def split_thresholds(coef: Floats, n_cuts: int) -> tuple[Floats, Floats]:
    """From a problem's (..., columns, 1) coefficients: those of X, and the thresholds."""
    first = coef.shape[-2] - n_cuts
    cuts = np.concatenate([0 * coef[..., :1, 0], coef[..., first:, 0]], axis=-1)
    thresholds, coef = cuts - coef[..., :1, 0], coef[..., :first, :].copy()
    coef[..., 0, :] = 0
    return coef, thresholds


@dataclass(slots=True)
class Predictor:
    schema: Schema
    likelihood: Likelihood
    link: str
    # (matrix columns, k), in the user's units. Row 0 holds the intercepts.
    coef: Floats
    # The rows of `coef` that users see, in their order.
    slopes: Indices
    needs_offset: bool
    # Whether predictions are X @ coef, with no factors, roles or offset.
    is_plain: bool
    formula: "Formula | None"
    # Of ordered classes.
    thresholds: Floats | None

    @classmethod
    def from_fit(
        cls, fit: Fit, schema: Schema, needs_offset: bool, formula: "Formula | None"
    ) -> "Predictor":
        problem, thresholds = fit.problem, None
        coef = problem.data.to_user(fit.minimum.x)
        if problem.likelihood.coupled:
            coef = problem.without_gauge(coef)
        elif problem.likelihood.ordered:
            coef, thresholds = split_thresholds(coef, problem.likelihood.n_cuts)
        is_plain = schema.is_numeric and not (needs_offset or schema.roles or formula)
        likelihood, slopes = problem.likelihood.for_prediction(), fit.columns[problem.intercept :]
        return cls(
            schema,
            likelihood,
            problem.link,
            coef,
            slopes,
            needs_offset,
            is_plain,
            formula,
            thresholds,
        )

    def get_slopes(self) -> Floats:
        """(k, slopes): a view where that is possible, else a copy that refuses to be changed."""
        if self.schema.is_numeric:
            return self.coef[1:].T
        slopes = self.coef[self.slopes].T
        slopes.flags.writeable = False
        return slopes

    def start_for(self, problem: Problem) -> Floats | None:
        """These coefficients as a start for a new problem, if it has as many."""
        coef = self.coef
        if self.thresholds is not None:
            coef = np.concatenate([coef, self.thresholds[1:, None] - self.thresholds[0]])
            coef[0] -= self.thresholds[0]
        if coef.shape != (problem.data.matrix.n_columns, problem.likelihood.predictors):
            return None
        if self.thresholds is not None and len(self.thresholds) != problem.likelihood.n_cuts + 1:
            return None
        return problem.data.from_user(problem.without_gauge(coef))

    def open(self, raw: Table, roles: tuple[str, ...], unseen: str, model: str) -> Opened:
        """Find the features and these roles."""
        schema, drops = self.schema, self.schema.missing == "drop"
        if self.formula is not None:
            from fastglm.design.formula import FormulaTable

            table = FormulaTable(self.formula, raw, unseen == "average")
            return Opened(table, None, self.formula.incomplete_rows(raw, roles) if drops else None)
        moved = schema.locate(raw, model, roles)
        if not drops:
            return Opened(raw, moved, None)
        numeric = sorted({*schema.numeric, *(schema.roles[r] for r in roles if r in schema.roles)})
        factors = [factor.position for factor in schema.factors]
        if moved is not None:
            numeric, factors = ([moved[at] for at in part] for part in (numeric, factors))
        return Opened(raw, moved, incomplete_rows(raw, numeric, factors))

    def open_with_outcome(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, unseen: str, model: str
    ) -> tuple[Opened, Any, Floats | None]:
        """Also returns y and the weights; `incomplete` then covers every argument."""
        raw = as_table(X)
        if not raw.n_rows:
            raise InputError("X has no rows to score.")
        roles = ("weights", *OFFSET_ROLES) if offset is None else ("weights",)
        table, moved, dropped = self.open(raw, roles, unseen, model)
        y = y if self.formula is None else self.formula.read_response(X, raw, y)
        dropped = None if dropped is None else dropped_rows(dropped, y, sample_weight, offset)
        weights = read_weights(table, self.schema.roles_in(moved), sample_weight, dropped)
        return Opened(table, moved, dropped), y, weights

    def rows_to_predict(self, X: Any, offset: Any, unseen: str, model: str) -> Rows:
        raw = as_table(X)
        opened = self.open(raw, OFFSET_ROLES if offset is None else (), unseen, model)
        weights = None
        if opened.incomplete is not None:
            gaps = opened.incomplete | missing_in(offset, raw.n_rows)
            weights = (~gaps).astype(np.float64) if gaps.any() else None
        return self._rows(opened, offset, weights, unseen, model, scoring=False)

    def rows_to_score(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, unseen: str, model: str
    ) -> Scored:
        opened, y, weights = self.open_with_outcome(X, y, sample_weight, offset, unseen, model)
        rows = self._rows(opened, offset, weights, unseen, model, scoring=True)
        weights = weights if weights is None or rows.listed is None else weights[rows.listed]
        return Scored(self.run(rows, PREDICTOR), rows.offset, weights, rows.listed, rows.n_rows, y)

    def matrix(
        self, opened: Opened, average: bool, weights: Floats | None, for_fit: bool
    ) -> Matrix:
        if self.formula is not None:
            opened.table.weights = weights  # type: ignore[attr-defined]
        return self.schema.matrix(opened.table, opened.moved, average, weights, for_fit)

    def _rows(
        self,
        opened: Opened,
        offset: Any,
        weights: Floats | None,
        unseen: str,
        model: str,
        scoring: bool,
    ) -> Rows:
        schema, table, listed = self.schema, opened.table, present_rows(weights)
        if offset is not None or schema.roles or self.needs_offset:
            self.check_offset(offset, model)
            roles = schema.roles_in(opened.moved)
            offset = read_offset(table, roles, offset, self.coef.shape[1], listed, scoring)
        matrix = self.matrix(opened, unseen == "average", weights, for_fit=False)
        return Rows(matrix if listed is None else matrix.take(listed), offset, listed, table.n_rows)

    def check_offset(self, offset: Any, model: str) -> None:
        if offset is None and self.needs_offset:
            raise InputError(
                f"This {model} was fitted with an offset, so it needs one here too. Pass offset=, "
                "or offset=0 for rates. For scorers and grid search, make the offset a column of "
                "X and name it in the constructor's offset= or exposure=."
            )

    def with_mean_effects(self, matrix: Matrix, coef: Floats) -> Floats:
        """Add rows for the columns that a matrix may have for unseen levels."""
        if matrix.n_columns == len(coef):
            return coef
        return np.concatenate([coef, self.schema.mean_effects(coef)])

    def run(self, rows: Rows, output: int) -> Floats:
        coef = self.with_mean_effects(rows.matrix, self.coef)
        out, finite = predict(rows.matrix, self.likelihood, rows.offset, coef, output)
        if not finite:
            self.schema.check_finite(rows.matrix)
        return out
