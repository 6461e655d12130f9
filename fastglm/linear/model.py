"""The steps of fitting and predicting that all linear models share."""

from copy import deepcopy
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastglm.backends.cuda import wants_gpu
from fastglm.backends.lazy import lazy_output
from fastglm.backends.parts import is_dask
from fastglm.core.checks import as_array
from fastglm.core.errors import InputError, InputTypeError, ParameterError, listing
from fastglm.core.labels import encode_labels
from fastglm.core.progress import Progress
from fastglm.core.types import Array, Floats, Indices
from fastglm.design.schema import Schema
from fastglm.linear._passes import predict_few
from fastglm.linear.fitting import Fit, fit_coefficients
from fastglm.linear.inputs import OFFSET_ROLES
from fastglm.linear.parameters import CROSS_VALIDATED
from fastglm.linear.predictor import Predictor, Scored, split_thresholds
from fastglm.linear.problem import RIDGE, Penalty, Problem
from fastglm.linear.reading import Batch, Posed
from fastglm.linear.reports import warn_of_no_maximum, warn_of_stopping_short
from fastglm.linear.statistics import Record, Statistics
from fastglm.linear.strategy import Settings
from fastglm.optim.objective import NotFinite
from fastglm.optim.rules import Rule

if TYPE_CHECKING:
    from fastglm.linear.paths import Path


class LinearModel(Statistics):
    def _describe(self, fit: Fit, predictor: Predictor, results: dict[str, Any]) -> None:
        """Add `deviance_`, `log_likelihood_` and the like to the results."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. A weight of k counts as k copies of a row; an offset is added to Xb.

        With a formula, y may be left to its left side.
        """
        rule = self._check_parameters(streaming=False)
        posed = self._pose(X, y, sample_weight, offset, None)
        results, settings = posed.results, self._settings(rule, posed.schema)
        if (self.device != "auto" or type(X) is not np.ndarray) and wants_gpu(self.device, X):
            self._move_to_gpu(posed.problem, rule)
        try:
            fit = self._solve(X, posed, settings)
        except NotFinite:
            posed.refuse_non_finite()
        finally:
            settings.progress.close()

        results["_stream"] = None
        self._collect(fit, posed, offset is not None, settings)
        chosen_alpha = fit.alpha if self.alpha == "auto" else 0.0
        if chosen_alpha or (results["separated_"] and fit.prior is None):
            warn_of_no_maximum(results["separated_"], chosen_alpha)
        if not fit.minimum.converged:
            warn_of_stopping_short(type(self).__name__, fit, settings)
        self._replace_results(results)
        return self

    def _move_to_gpu(self, problem: Problem, rule: Rule | None) -> None:
        from fastglm.linear.resident import Resident

        matrix, likelihood = problem.data.matrix, problem.likelihood
        if not (rule or matrix.is_sparse or likelihood.ordered):
            problem.data.resident = Resident.of(matrix, likelihood.predictors)
        elif self.device == "cuda":
            raise ParameterError(
                "The GPU takes no sparse X, gradient descent or ordinal model. Use device='cpu'."
            )

    def _solve(self, X: Any, posed: Posed, settings: Settings) -> Fit:
        alpha = self.alpha
        validates = alpha in CROSS_VALIDATED
        problem, all_levels, penalty = self._constrain(posed, self.alphas if validates else None)
        if validates:
            from fastglm.linear.paths import begin_path
            from fastglm.linear.validation import cross_validate, folds_for

            seeded = replace(settings, random_state=0) if self.random_state is None else settings
            folds = folds_for(self.cv, problem, X, posed.y, posed.n_rows, seeded.generator())
            homotopy, alphas = begin_path(problem, all_levels, penalty, self.alphas, settings)
            scores = posed.results["cv_results_"] = cross_validate(homotopy, alphas, folds)
            alpha = scores.alpha_min if alpha == "cv" else scores.alpha_1se
        warm = self.warm_start and self.__sklearn_is_fitted__()
        start = self._fitted().start_for(problem) if warm else None
        strength = None if isinstance(alpha, str) else float(alpha)
        return fit_coefficients(problem, all_levels, strength, settings, start, penalty)

    def _constrain(self, posed: Posed, alphas: Any) -> tuple[Problem, Indices, Penalty]:
        """The problem with its bounds, the columns of a penalised fit, and the penalty's shape."""
        schema, problem = posed.schema, posed.problem
        if alphas is not None or not self._has_plain_penalty():
            from fastglm.linear.penalties import constrain

            return constrain(self, schema, problem, picks_alpha=isinstance(alphas, Integral))
        plain = schema.is_numeric
        return (
            problem,
            problem.columns if plain else schema.columns(problem.intercept, False),
            RIDGE,
        )

    def path(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        alphas: Any = None,
    ) -> "Path":
        """Fits along falling alphas, each started from the last. The model itself is not changed.

        `alphas` is a count or the values, in place of the model's parameter of that name.
        """
        from fastglm.linear.paths import Path, begin_path, trace_path

        rule = self._check_parameters(streaming=False, on_path=True)
        posed = self._pose(X, y, sample_weight, offset, None)
        settings = self._settings(rule, posed.schema)
        alphas = self.alphas if alphas is None else alphas
        try:
            problem, columns, penalty = self._constrain(posed, alphas)
            homotopy, alphas = begin_path(problem, columns, penalty, alphas, settings)
            coef, losses, objectives = trace_path(homotopy, alphas)
        except NotFinite:
            posed.refuse_non_finite()
        finally:
            settings.progress.close()

        likelihood, thresholds, slopes = problem.likelihood, None, columns[problem.intercept :]
        if likelihood.ordered:
            coef, thresholds = split_thresholds(coef, likelihood.n_cuts)
        self._express(coef, posed.results)
        coefs = (coef[:, 1:] if posed.schema.is_numeric else coef[:, slopes]).transpose(0, 2, 1)
        flat = likelihood.ordered or posed.results.get("_flat", False)
        coefs, intercepts = (coefs[:, 0], coef[:, 0, 0]) if flat else (coefs, coef[:, 0])
        deviances = self._deviance(problem, 2 * problem.data.total_weight * losses)
        names = posed.schema.names(slopes)
        return Path(alphas, coefs, intercepts, thresholds, names, deviances, objectives)

    def _express(self, coef: Floats, results: dict[str, Any]) -> None:
        """Change (..., columns, k) coefficients, in place, to the form that the user asked for."""

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, offset: Any, classes: Any) -> Self:
        from fastglm.linear.stream import Stream

        rule = self._check_parameters(streaming=True)
        assert rule is not None
        if is_dask(X):
            raise InputTypeError(
                "partial_fit takes one batch in memory. Pass the Dask collection to fit, or each "
                "of its partitions to partial_fit."
            )
        earlier = self._fitted() if self.__sklearn_is_fitted__() else None
        posed = self._pose(
            X, y, sample_weight, offset, Batch(self._stream_classes(classes), earlier)
        )
        schema, results = posed.schema, posed.results
        alpha = 0.0 if isinstance(self.alpha, str) else float(self.alpha)
        penalty = self._constrain(posed, None)[2]
        columns = schema.columns(posed.problem.intercept, drop_base=False)
        problem = posed.problem.penalised(columns, alpha, penalty)
        settings = self._settings(rule, schema)
        stream = self.__dict__.get("_stream")
        try:
            if stream is not None and stream.stepper.suits(problem, rule):
                stream = deepcopy(stream)  # so that a failure changes nothing
            else:
                start = earlier.start_for(problem) if earlier else None
                stream = Stream.begin(problem, rule, settings, start)
            problem, minimum = stream.advance(problem, settings)
        except NotFinite:
            posed.refuse_non_finite()
        finally:
            settings.progress.close()

        fit, results["_stream"] = Fit(problem, minimum, columns, None, alpha), stream
        needs_offset = offset is not None and not any(role in schema.roles for role in OFFSET_ROLES)
        if earlier:
            results["n_dropped_"] += self.__dict__["n_dropped_"]
            inputs = ("n_features_in_", "feature_names_in_")
            results |= {name: self.__dict__[name] for name in inputs if name in self.__dict__}
        self._collect(fit, posed, needs_offset, settings)
        self._replace_results(results | {"n_iter_": stream.calls})
        return self

    def _as_classes(self, classes: Any) -> Array:
        return encode_labels(as_array(classes, "classes").ravel())[0]

    def _stream_classes(self, classes: Any) -> Array | None:
        known = self.__dict__.get("classes_")
        if classes is None:
            return known
        given = self._as_classes(classes)
        if known is not None and given.tolist() != known.tolist():
            raise InputError(f"classes is {listing(given)}, but was {listing(known)} before.")
        return given

    def _settings(self, rule: Rule | None, schema: Schema) -> Settings:
        solver, progress = "descent" if rule else str(self.solver), Progress(type(self).__name__)
        return Settings(
            solver, self.tol, self.max_iter, progress, schema.rounding, rule, self.random_state
        )

    def _collect(self, fit: Fit, posed: Posed, needs_offset: bool, settings: Settings) -> None:
        schema, results = posed.schema, posed.results
        predictor = Predictor.from_fit(fit, schema, needs_offset, posed.formula)
        history = settings.progress.values
        results["_predictor"], minimum = predictor, fit.minimum
        results["_record"] = Record.of(fit)
        results["alpha_"], results["separated_"] = fit.alpha, schema.names(fit.separated)
        results["aliased_"] = None if fit.aliased is None else schema.names(fit.aliased)
        results["converged_"], results["objective_"] = minimum.converged, minimum.value
        results["history_"] = np.array(history or [minimum.value])
        results["n_iter_"] = len(history) or 1
        self._express(predictor.coef, results)
        self._describe(fit, predictor, results)

    def _predict(self, X: Any, offset: Any, output: int) -> Floats:
        predictor: Predictor = self.__dict__.get("_predictor") or self._fitted()
        if offset is None and predictor.is_plain:
            # For a few rows, the general route costs several times the arithmetic.
            out = predict_few(X, predictor.likelihood, predictor.coef, output)
            if out is not None:
                return out
        if is_dask(X):
            return lazy_output(self, "_predict", X, {"offset": offset}, output=output)
        rows = predictor.rows_to_predict(X, offset, self.unseen, type(self).__name__)
        return rows.spread(predictor.run(rows, output))

    def _rows_to_score(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Scored:
        name = type(self).__name__
        return self._fitted().rows_to_score(X, y, sample_weight, offset, self.unseen, name)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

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
