"""The steps of fitting and predicting that all linear models share."""

from copy import deepcopy
from typing import Any, NamedTuple, Self

import numpy as np

from fastglm.core.checks import as_array
from fastglm.core.errors import InputError, ParameterError, listing
from fastglm.core.labels import encode_labels
from fastglm.core.progress import Progress
from fastglm.core.resources import require_memory
from fastglm.core.types import Array, Floats, Indices
from fastglm.design.schema import Schema, learn_schema
from fastglm.design.tables import as_table
from fastglm.families.distributions import Distribution
from fastglm.linear._passes import predict_few
from fastglm.linear.data import Data
from fastglm.linear.fitting import Fit, fit_coefficients
from fastglm.linear.inputs import OFFSET_ROLES, read_offset, read_weights
from fastglm.linear.parameters import LinearParameters
from fastglm.linear.predictor import Predictor, Scored
from fastglm.linear.problem import Problem
from fastglm.linear.reports import warn_of_no_maximum, warn_of_stopping_short
from fastglm.linear.strategy import Settings
from fastglm.optim.objective import NotFinite
from fastglm.optim.rules import Rule

# L-BFGS keeps about this many vectors of coefficients.
VECTORS_PER_FIT = 32


class Batch(NamedTuple):
    """What `partial_fit` knows before it reads a batch."""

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


class LinearModel(LinearParameters):
    def _read_response(
        self, y: Any, n_rows: int, weights: Floats | None, batch: Batch | None
    ) -> Response:
        raise NotImplementedError

    def _describe(self, fit: Fit, predictor: Predictor, results: dict[str, Any]) -> None:
        """Add `deviance_`, `log_likelihood_` and the like to the results."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. A weight of k counts as k copies of a row; an offset is added to Xb."""
        rule = self._check_parameters(streaming=False)
        schema, problem, results = self._pose(X, y, sample_weight, offset, None)
        warm = self.warm_start and self.__sklearn_is_fitted__()
        start = self._fitted().start_for(schema, problem) if warm else None
        all_levels = (
            schema.columns(self.fit_intercept, False) if schema.factors else problem.columns
        )
        alpha = None if isinstance(self.alpha, str) else float(self.alpha)
        settings = self._settings(rule, schema)
        try:
            fit = fit_coefficients(problem, all_levels, alpha, settings, start, self.l1_ratio)
        except NotFinite:
            schema.refuse_non_finite(problem.data.matrix)
        finally:
            settings.progress.close()

        results["_stream"] = None
        self._collect(fit, schema, offset is not None, settings, results)
        if results["separated_"] or (alpha is None and fit.alpha):
            warn_of_no_maximum(results["separated_"], fit.alpha)
        if not fit.minimum.converged:
            warn_of_stopping_short(type(self).__name__, fit, settings)
        self._replace_results(results)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, offset: Any, classes: Any) -> Self:
        from fastglm.linear.stream import Stream

        rule = self._check_parameters(streaming=True)
        assert rule is not None
        earlier = self._fitted() if self.__sklearn_is_fitted__() else None
        batch = Batch(self._stream_classes(classes), earlier)
        schema, problem, results = self._pose(X, y, sample_weight, offset, batch)
        alpha = 0.0 if isinstance(self.alpha, str) else float(self.alpha)
        columns = schema.columns(self.fit_intercept, drop_base=False)
        problem = problem.penalised(columns, alpha, self.l1_ratio)
        settings = self._settings(rule, schema)
        stream = self.__dict__.get("_stream")
        try:
            if stream is not None and stream.stepper.suits(problem, rule):
                stream = deepcopy(stream)  # so that a failure changes nothing
            else:
                start = earlier.start_for(schema, problem) if earlier else None
                stream = Stream.begin(problem, rule, settings, start)
            problem, minimum = stream.advance(problem, settings)
        except NotFinite:
            schema.refuse_non_finite(problem.data.matrix)
        finally:
            settings.progress.close()

        fit, results["_stream"] = Fit(problem, minimum, columns, None, alpha), stream
        needs_offset = offset is not None and not any(role in schema.roles for role in OFFSET_ROLES)
        self._collect(fit, schema, needs_offset, settings, results)
        self._replace_results(results | {"n_iter_": stream.calls})
        return self

    def _stream_classes(self, classes: Any) -> Array | None:
        known = self.__dict__.get("classes_")
        if classes is None:
            return known
        given = encode_labels(as_array(classes, "classes").ravel())[0]
        if known is not None and given.tolist() != known.tolist():
            raise InputError(f"classes is {listing(given)}, but was {listing(known)} before.")
        return given

    def _settings(self, rule: Rule | None, schema: Schema) -> Settings:
        solver, progress = "descent" if rule else str(self.solver), Progress(type(self).__name__)
        return Settings(
            solver, self.tol, self.max_iter, progress, schema.rounding, rule, self.random_state
        )

    def _collect(
        self,
        fit: Fit,
        schema: Schema,
        needs_offset: bool,
        settings: Settings,
        results: dict[str, Any],
    ) -> None:
        predictor, history = Predictor.from_fit(fit, schema, needs_offset), settings.progress.values
        results.update(
            _predictor=predictor,
            n_features_in_=schema.n_inputs,
            alpha_=fit.alpha,
            aliased_=None if fit.aliased is None else schema.names(fit.aliased),
            separated_=schema.names(fit.separated),
            converged_=fit.minimum.converged,
            objective_=fit.minimum.value,
            history_=np.array(history or [fit.minimum.value]),
            n_iter_=len(history) or 1,
        )
        if schema.keys is not None and all(isinstance(key, str) for key in schema.keys):
            results["feature_names_in_"] = np.array(schema.keys, dtype=object)
        self._describe(fit, predictor, results)

    def _pose(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, batch: Batch | None
    ) -> tuple[Schema, Problem, dict[str, Any]]:
        """Check the input. Also returns the attributes that y alone decides."""
        table, earlier = as_table(X), batch.earlier if batch else None
        if not table.n_rows or not table.n_columns:
            raise InputError(
                f"X has 0 {'feature' if table.n_rows else 'sample'}(s) "
                f"(shape={table.n_rows, table.n_columns}) while a minimum of 1 is required."
            )
        if earlier is None:
            roles = self._find_roles(table, offset)
        else:
            schema = earlier.schema
            earlier.check_offset(offset, type(self).__name__)
            moved = schema.locate(table, type(self).__name__, schema.roles)
            roles = schema.roles_in(moved)
        weights = read_weights(table, roles, sample_weight)
        y, rows, weights, distribution, link, results = self._read_response(
            y, table.n_rows, weights, batch
        )
        likelihood = distribution.likelihood(link, y.size // len(y))
        if "exposure" in roles and link not in ("log", "cloglog"):
            raise ParameterError(f"exposure needs the log link, not {link}. Use offset instead.")
        offset = read_offset(table, roles, offset, likelihood.predictors, rows, fitting=True)
        if earlier is None:
            schema, matrix = learn_schema(
                table, roles, self.categorical, weights, batch is not None
            )
        elif likelihood.predictors != earlier.coef.shape[1]:
            raise InputError(f"y has shape {y.shape}, unlike the y that the model has seen.")
        else:
            matrix = schema.matrix(table, moved, False, weights, for_fit=True)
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
        return schema, problem, results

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
