"""What all linear models share: their parameters, and the steps of fitting and predicting."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from fastglm.core.checks import check_choice, check_flag, is_number
from fastglm.core.errors import (
    AutoRidgeWarning,
    ConvergenceWarning,
    InputError,
    ParameterError,
    SeparationWarning,
    listing,
    warn,
)
from fastglm.core.estimator import Estimator
from fastglm.core.progress import Progress
from fastglm.core.resources import require_memory
from fastglm.core.types import ColumnKey, Floats, Indices
from fastglm.design.schema import Schema, find_column, learn_schema
from fastglm.design.tables import Table, as_table
from fastglm.families.distributions import Distribution
from fastglm.linear._passes import predict_few
from fastglm.linear.data import Data
from fastglm.linear.fitting import Fit, fit_coefficients
from fastglm.linear.inputs import OFFSET_ROLES, read_offset, read_weights
from fastglm.linear.predictor import Predictor, Scored
from fastglm.linear.problem import Problem
from fastglm.linear.strategy import Settings
from fastglm.optim.objective import NotFinite

SOLVERS = ("auto", "normal", "newton", "lbfgs")
# L-BFGS keeps about this many vectors of coefficients.
VECTORS_PER_FIT = 32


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


@dataclass(eq=False, repr=False)
class LinearModel(Estimator):
    """
    Parameters of every linear model
    --------------------------------
    alpha : "auto" or float
        The objective is the weighted mean of half the unit deviance + alpha / 2 * |coef|^2.
        "auto" is maximum likelihood where that exists, and else a weak ridge, with a warning.
    solver : "auto", "normal", "newton" or "lbfgs"
        "normal" is for least squares, and gives the pseudo-inverse solution if X is singular.
    fit_intercept : bool
    tol : float
        The gap to the optimum that is allowed, relative to the objective.
    max_iter : int
    warm_start : bool
        Start from the last fit, if the columns are the same.
    offset, exposure, weights : name or number of a column of X
        The column is used in that role and is not a feature. The log of `exposure` is an offset.
    categorical : list of names or numbers of columns
        Columns to use as factors, beside a frame's text, boolean and categorical ones.
    unseen : "error" or "average"
        What predictions do with a level that training did not have.
    """

    _: KW_ONLY
    # Penalty
    alpha: float | Literal["auto"] = "auto"
    # Solving
    solver: Literal["auto", "normal", "newton", "lbfgs"] = "auto"
    fit_intercept: bool = True
    tol: float = 1e-9
    max_iter: int = 5000
    warm_start: bool = False
    # Columns
    offset: ColumnKey | None = None
    exposure: ColumnKey | None = None
    weights: ColumnKey | None = None
    categorical: Sequence[ColumnKey] | None = None
    unseen: Literal["error", "average"] = "error"

    def __init_subclass__(cls) -> None:
        if cls.__doc__:
            cls.__doc__ += LinearModel.__doc__ or ""

    def _read_response(self, y: Any, n_rows: int, weights: Floats | None) -> Response:
        raise NotImplementedError

    def _describe(self, fit: Fit, predictor: Predictor, results: dict[str, Any]) -> None:
        """Add `deviance_`, `log_likelihood_` and the like to the results."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. A weight of k counts as k copies of a row; an offset is added to Xb."""
        self._check_parameters()
        table = as_table(X)
        if not table.n_rows or not table.n_columns:
            raise InputError(
                f"X has 0 {'feature' if table.n_rows else 'sample'}(s) "
                f"(shape={table.n_rows, table.n_columns}) while a minimum of 1 is required."
            )
        roles = self._find_roles(table, offset)
        response = self._read_response(y, table.n_rows, read_weights(table, roles, sample_weight))
        schema, problem = self._pose(table, roles, response, offset)
        results = response.results
        warm = self.warm_start and self.__sklearn_is_fitted__()
        start = self._fitted().start_for(schema, problem) if warm else None
        all_levels = (
            schema.columns(self.fit_intercept, False) if schema.factors else problem.columns
        )
        alpha = None if isinstance(self.alpha, str) else float(self.alpha)
        progress = Progress(type(self).__name__)
        settings = Settings(self.solver, self.tol, self.max_iter, progress, schema.rounding)
        try:
            fit = fit_coefficients(problem, all_levels, alpha, settings, start)
        except NotFinite:
            schema.check_finite(problem.data.matrix)
            raise InputError(
                "X, y or the offset has values so large that float64 overflows. Rescale them."
            ) from None
        finally:
            progress.close()

        predictor = Predictor.from_fit(fit, schema, offset is not None)
        results.update(
            _predictor=predictor,
            n_features_in_=table.n_columns,
            alpha_=fit.alpha,
            aliased_=None if fit.aliased is None else schema.names(fit.aliased),
            separated_=schema.names(fit.separated),
            converged_=fit.minimum.converged,
            objective_=fit.minimum.value,
            history_=np.array(progress.values or [fit.minimum.value]),
            n_iter_=len(progress.values) or 1,
        )
        if schema.keys is not None and all(isinstance(key, str) for key in schema.keys):
            results["feature_names_in_"] = np.array(schema.keys, dtype=object)
        self._describe(fit, predictor, results)
        self._warn(fit, results)
        self._replace_results(results)
        return self

    def _check_parameters(self) -> None:
        if not (self.alpha == "auto" if type(self.alpha) is str else is_number(self.alpha, 0)):
            raise ParameterError(f"alpha must be 'auto' or a number from 0 up, not {self.alpha!r}.")
        if not (is_number(self.tol) and 0 < self.tol < 1):
            raise ParameterError(f"tol must be a number between 0 and 1, not {self.tol!r}.")
        whole = type(self.max_iter) is int or isinstance(self.max_iter, Integral)
        if not whole or self.max_iter < 1:
            raise ParameterError(f"max_iter must be a whole number from 1, not {self.max_iter!r}.")
        check_choice("solver", self.solver, SOLVERS)
        check_choice("unseen", self.unseen, ("error", "average"))
        check_flag("fit_intercept", self.fit_intercept)
        check_flag("warm_start", self.warm_start)

    def _find_roles(self, table: Table, offset: Any) -> dict[str, int]:
        roles = {}
        for role in (*OFFSET_ROLES, "weights"):
            if (key := getattr(self, role)) is not None:
                roles[role] = find_column(table, key, role)
                if offset is not None and role != "weights":
                    raise ParameterError(
                        f"An offset was passed to fit, and {role}={key!r} names one too. Use one."
                    )
        return roles

    def _pose(
        self, table: Table, roles: dict[str, int], response: Response, offset: Any
    ) -> tuple[Schema, Problem]:
        y, rows, weights, distribution, link, _ = response
        likelihood = distribution.likelihood(link, y.size // len(y))
        if "exposure" in roles and link not in ("log", "cloglog"):
            raise ParameterError(f"exposure needs the log link, not {link}. Use offset instead.")
        offset = read_offset(table, roles, offset, likelihood.predictors, rows, fitting=True)
        schema, matrix = learn_schema(table, roles, self.categorical, weights)
        require_memory(
            8 * VECTORS_PER_FIT * matrix.n_columns * likelihood.predictors,
            f"A fit of {matrix.n_columns:,} x {likelihood.predictors:,} coefficients",
            "Use fewer columns, levels or classes.",
        )
        if rows is not None and weights is not None:
            matrix, weights = matrix.take(rows), weights[rows]
        data = Data.of(matrix.centred() if self.fit_intercept else matrix, y, weights, offset)
        columns = schema.columns(self.fit_intercept, drop_base=True)
        problem = Problem(data, distribution, link, likelihood, columns)
        if self.solver == "normal" and not problem.is_least_squares:
            raise ParameterError(
                "solver='normal' solves least squares only. Use 'auto', 'newton' or 'lbfgs'."
            )
        return schema, problem

    def _warn(self, fit: Fit, results: dict[str, Any]) -> None:
        if fit.alpha and self.alpha == "auto":
            outcome = (
                f"A weak ridge was used instead (alpha_={fit.alpha:.3g}, on standardised columns). "
                "Set alpha to a number to choose the penalty, or to 0 for none."
            )
        else:
            outcome = "The coefficients stand for infinite ones. Use alpha='auto' for a weak ridge."
        if results["separated_"]:
            warn(
                f"Some outcomes are predicted perfectly by {listing(results['separated_'])}, so "
                f"the likelihood has no maximum. {outcome}",
                SeparationWarning,
            )
        elif fit.alpha and self.alpha == "auto":
            warn(
                "X has as many columns as rows, or more, so the likelihood has no single maximum. "
                + outcome,
                AutoRidgeWarning,
            )
        if not fit.minimum.converged:
            cause = (
                f"It reached max_iter={self.max_iter}; raise that, or use solver='auto'."
                if results["n_iter_"] >= self.max_iter
                else "No step lowered it: the optimum may lie where a mean leaves the family's "
                "range, which the default link avoids, or some columns may be almost alike."
            )
            warn(
                f"{type(self).__name__} stopped short of the optimum, at an objective of "
                f"{fit.minimum.value:.10g}. {cause}",
                ConvergenceWarning,
            )

    def _fitted(self) -> Predictor:
        try:
            return self.__dict__["_predictor"]
        except KeyError:
            raise self._not_fitted() from None

    def _predict(self, X: Any, offset: Any, output: int) -> Floats:
        predictor = self._fitted()
        if offset is None and predictor.is_plain:
            # For a few rows, the general route costs several times the arithmetic.
            out = predict_few(X, predictor.likelihood, predictor.coef, output)
            if out is not None:
                return out
        return predictor.predict(as_table(X), offset, output, self.unseen, type(self).__name__)

    def _rows_to_score(self, X: Any, sample_weight: Any, offset: Any) -> Scored:
        name = type(self).__name__
        return self._fitted().rows_to_score(as_table(X), sample_weight, offset, self.unseen, name)

    @property
    def coef_names_(self) -> list[str]:
        """A name for each coefficient; a factor's are `column[level]`."""
        predictor = self._fitted()
        return predictor.schema.names(predictor.slopes)

    @property
    def coef_(self) -> Floats:
        """The coefficients, in the order of `coef_names_`."""
        coef = self._fitted().get_slopes()
        return coef[0] if self._has_flat_coef else coef

    @coef_.setter
    def coef_(self, values: Any) -> None:
        predictor = self._fitted()
        predictor.coef[predictor.slopes] = np.reshape(values, (-1, len(predictor.slopes))).T

    @property
    def intercept_(self) -> Any:
        """A number where `coef_` is a vector, else one for each of its rows."""
        intercepts = self._fitted().coef[0]
        return float(intercepts[0]) if self._has_flat_coef else intercepts

    @intercept_.setter
    def intercept_(self, values: Any) -> None:
        self._fitted().coef[0] = values

    @property
    def _has_flat_coef(self) -> bool:
        return False
