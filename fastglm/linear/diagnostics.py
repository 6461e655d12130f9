"""A fitted model beside some rows: whether they are its own, and their residuals and leverages."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastglm.backends.parts import each
from fastglm.core._scan import summarize
from fastglm.core.checks import check_choice, check_flag, is_number
from fastglm.core.errors import InputError, InputTypeError, ParameterError
from fastglm.core.progress import Progress
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats, Indices
from fastglm.families._likelihoods import (
    LOWER_ETA,
    UPPER_ETA,
    UPPER_LOWER,
    RowTerms,
    ordered_probabilities,
)
from fastglm.linear._passes import FULL, MEAN, NO_CURVATURE, Sums
from fastglm.linear.aliasing import find_aliased
from fastglm.linear.covariance import as_planes, inverse_root, row_covariances
from fastglm.linear.fitting import maximise
from fastglm.linear.objectives import lower_hessian
from fastglm.linear.predictor import spread_rows
from fastglm.linear.problem import Problem, y_of
from fastglm.linear.reading import Posed
from fastglm.linear.statistics import Record, totals_of
from fastglm.linear.strategy import MAX_MATRIX_SIZE, Settings


def _terms(problem: Problem, x: Floats) -> RowTerms:
    return problem.data.row_terms(problem.likelihood.expected(), x)


def _curvatures(problem: Problem, x: Floats) -> Floats:
    return _terms(problem, x).curvature[0]


def _pearson_squares(terms: RowTerms) -> Floats:
    # w (y - mu)^2 / V(mu) is the squared gradient over the expected curvature.
    return terms.gradient * (
        terms.gradient / np.where(terms.curvature > 0, terms.curvature, np.inf)
    )


@dataclass
class Revisit:
    model: Any
    # Its problem has no penalty, and all columns that an unpenalised fit would try.
    posed: Posed
    # The problem that was solved, and its solution.
    problem: Problem
    x: Floats
    record: Record

    @property
    def is_penalised(self) -> bool:
        return self.problem.ridge is not None

    @property
    def has_hessian(self) -> bool:
        """A penalised fit needs it only for degrees of freedom, which are not worth a vast one."""
        return not self.is_penalised or len(self.x) <= MAX_MATRIX_SIZE

    @property
    def has_classes(self) -> bool:
        return self.problem.likelihood.coupled or self.problem.likelihood.ordered

    @property
    def settings(self) -> Settings:
        return Settings("auto", 1e-10, 5000, Progress(), self.posed.schema.rounding)

    @cached_property
    def sums(self) -> Sums:
        """With the curvature that R uses: the expected one, but for ordered classes."""
        if self.has_hessian:
            self._require_room()
        mode = FULL if self.has_hessian else NO_CURVATURE
        sums = self.problem.data.sums(self.problem.likelihood.expected(), self.x, mode)
        if not math.isfinite(sums.loss):
            self.posed.check_finite()
        return sums

    def _require_room(self) -> None:
        size = len(self.x)
        require_memory(
            80 * size**2, f"The covariance of {size:,} coefficients", "Use fewer columns."
        )

    @cached_property
    def hessian(self) -> Floats:
        return lower_hessian(self.problem, self.sums.curvature)

    @cached_property
    def terms(self) -> RowTerms:
        return _terms(self.problem, self.x)

    def total(self, function: Callable[[Problem, RowTerms], Any]) -> Any:
        """The sum over the parts of the rows of a function of their terms."""
        if not self.problem.data.is_partitioned:
            return function(self.problem, self.terms)
        x = self.x
        of_part = self.problem.by_part(lambda part: function(part, _terms(part, x)))
        return self.problem.data.parts.reduce(of_part)

    def require_rows_here(self, what: str) -> None:
        if self.problem.data.is_partitioned:
            raise InputTypeError(f"{what} needs X in memory, not in Dask. Pass X.compute().")

    def deviance_of(self, loss: float) -> float:
        problem = self.problem
        return float(self.model._deviance(problem, 2 * problem.data.total_weight * loss))

    def least_loss(self, problem: Problem, start: Floats | None) -> tuple[float, int]:
        """Of an unpenalised model, and the number of its columns that are not aliased."""
        if not len(problem.columns):
            return problem.data.sums(problem.likelihood, problem.null_start(), NO_CURVATURE).loss, 0
        fit = maximise(problem, self.settings, start)
        return fit.minimum.value, len(fit.columns) - (
            0 if fit.aliased is None else len(fit.aliased)
        )

    @cached_property
    def null_deviance(self) -> float:
        return self.deviance_of(self.least_loss(self.problem.without_columns(), None)[0])

    def require_fitted_data(self, method: str) -> None:
        model, totals, fitted = self.model, totals_of(self.problem), self.record.totals
        if model._stream is not None:
            raise InputError(
                f"{method} needs a model from fit, since partial_fit never had all rows."
            )
        if totals[0] != fitted[0]:
            cause = f"these have {totals[0]:,} rows with weight, and those had {fitted[0]:,}"
        elif not self.record.has_totals(totals, max(map(abs, self._y_range()))):
            cause = "y or the weights differ"
        else:
            deviance = self.deviance_of(self.sums.loss)
            error, allowed = abs(deviance - model.deviance_), 30 * max(model.tol, 1e-9)
            # The deviance of a close fit to ill-conditioned columns has few digits.
            if error <= allowed * abs(deviance) or error <= allowed * abs(self.null_deviance) / 10:
                return
            cause = f"they give a deviance of {deviance:.9g}, not {model.deviance_:.9g}"
        raise InputError(
            f"{method} needs the X, y, sample_weight and offset that the model was fitted with, "
            f"but {cause}."
        )

    def _y_range(self) -> tuple[float, float]:
        return self.problem.data.parts.reduce(lambda p: summarize(y_of(p))[:2], each(min, max))

    @cached_property
    def spanned(self) -> Indices:
        """The aliased columns that the fit kept, by choice or since it never looked."""
        problem = self.problem
        if self.is_penalised or (self.model.aliased_ is not None and not problem.is_least_squares):
            return problem.columns[:0]
        gram = self.sums.curvature[0] if problem.is_least_squares else None
        return problem.columns[
            find_aliased(problem.data, problem.columns, self.settings.rounding, gram)
        ]

    @property
    def reference(self) -> int:
        """The softmax class that the others are measured against."""
        label = getattr(self.model, "reference", None)
        return 0 if label is None else self.model.classes_.tolist().index(label)

    @cached_property
    def at_bounds(self) -> Indices:
        if self.problem.bounds is None:
            return self.problem.columns[:0]
        return np.flatnonzero((self.x == self.problem.bounds).any(axis=0))

    @property
    def against_reference(self) -> bool:
        problem = self.problem
        return problem.likelihood.coupled and not self.is_penalised and problem.bounds is None

    @cached_property
    def places(self) -> Indices:
        """The coefficients that the data were free to set."""
        problem, k = self.problem, self.problem.likelihood.predictors
        places = problem.places
        fixed = np.isin(places // k, self.spanned) | np.isin(places, self.at_bounds)
        if problem.lasso is not None:
            fixed |= (problem.lasso[places] > 0) & (self.x[places] == 0)
        if self.against_reference:
            fixed |= places % k == self.reference
        return places[~fixed]

    @cached_property
    def bread(self) -> Floats:
        """The root of the inverse of the objective's Hessian."""
        problem, hessian = self.problem, self.hessian
        if problem.ridge is not None or problem.bounds is not None:
            # The slight extra ridge takes the directions that change nothing out of the count.
            extra = 1e-10 * hessian.diagonal() + (0 if problem.ridge is None else problem.ridge)
            return inverse_root(problem, hessian[:, : len(extra)] + np.diag(extra), self.places)
        by_rows = problem.by_part(_curvatures, self.x) if problem.has_lone_predictor else None
        return inverse_root(problem, hessian, self.places, by_rows)

    @cached_property
    def model_df(self) -> float:
        """The number of coefficients, or under a penalty the trace of the hat matrix."""
        ridge, places = self.problem.ridge, self.places
        if ridge is None and (self.problem.bounds is None or not self.problem.likelihood.coupled):
            return len(places)
        if not self.has_hessian:
            return math.nan if ridge is not None and ridge.any() else len(places)
        extra = 1e-10 * self.hessian.diagonal() + (0 if ridge is None else ridge)
        return len(places) - float(extra @ (self.bread**2).sum(axis=1))

    def count_rows(self, frequency_weights: bool) -> float:
        check_flag("frequency_weights", frequency_weights)
        data = self.problem.data
        return data.total_weight if frequency_weights else data.matrix.n_rows

    def residual_df(self, n_rows: float) -> float:
        targets = 1 if self.has_classes else self.problem.likelihood.predictors
        return n_rows - self.model_df / targets

    def dispersion(self, given: Any, n_rows: float) -> tuple[float, bool]:
        """Its value, and whether that is an estimate."""
        if given is not None and given != "pearson":
            if not (is_number(given) and given > 0):
                raise ParameterError(f"dispersion must be 'pearson' or above 0, not {given!r}.")
            return float(given), False
        distribution = self.problem.distribution
        if given is None and (distribution.unit_dispersion or not distribution.half_deviance):
            return 1.0, False
        if self.has_classes or not distribution.half_deviance:
            raise ParameterError("Pearson's dispersion needs a family with a variance function.")
        k, df = self.problem.likelihood.predictors, self.residual_df(n_rows)
        if self.problem.is_least_squares:
            mean = 2 * self.sums.loss
        else:
            mean = self.total(lambda _, terms: _pearson_squares(terms).sum())
        return (
            float(mean) * self.problem.data.total_weight / (k * df) if df > 0 else math.nan
        ), True

    def spread(self, values: Floats) -> Floats:
        return spread_rows(values, self.problem.data.matrix.rows, self.posed.n_rows)

    def residuals(self, kind: str) -> Floats:
        check_choice("kind", kind, ("deviance", "pearson", "response"))
        self.require_rows_here("A residual for each row")
        problem, data, y = self.problem, self.problem.data, self.problem.y
        if not np.isfinite(self.terms.eta).all():
            self.posed.check_finite()
        if self.has_classes:
            return self.spread(self._class_residuals(kind))
        errors = y - data.predict(problem.likelihood, self.x, MEAN)
        if kind == "response":
            return self.spread(errors)
        if not problem.distribution.half_deviance and kind == "pearson":
            raise ParameterError("Pearson residuals need a family with a variance function.")
        if kind == "pearson" or problem.is_least_squares:
            squares = _pearson_squares(self.terms).T.reshape(y.shape)
        else:
            squares = 2 * self.terms.losses().clip(0)
        return self.spread(np.copysign(np.sqrt(data.total_weight * squares), errors))

    def _class_residuals(self, kind: str) -> Floats:
        problem, data, y = self.problem, self.problem.data, self.problem.y
        cuts, weights = self.x[problem.cuts], data.shares() * data.total_weight
        if kind == "deviance":
            squares = 2 * data.total_weight * self.terms.losses(cuts)
            if y.ndim > 1:
                squares += 2 * weights * (y * np.log(np.where(y > 0, y, 1))).sum(axis=1)
            signs = -self.terms.gradient[0] if problem.likelihood.ordered else 1
            return np.copysign(np.sqrt(squares.clip(0)), signs)
        if problem.likelihood.ordered:
            means, eta = np.empty((len(y), len(cuts) + 2)), self.terms.eta[0]
            ordered_probabilities(problem.link, np.append(0.0, cuts), eta, means, False, 0, len(y))
        else:
            means = data.predict(problem.likelihood, self.x, MEAN)
        errors = (y if y.ndim > 1 else y[:, None] == np.arange(means.shape[1])) - means
        if kind == "response":
            return errors
        return errors * np.sqrt(weights[:, None] / means.clip(1e-300))

    def leverages(self) -> Floats:
        """The trace of each row's Hessian times the covariance of its planes."""
        self.require_rows_here("Leverage, and so covariance='hc3',")
        problem, likelihood, terms = self.problem, self.problem.likelihood, self.terms
        if not self.has_hessian:
            raise ParameterError(
                f"Leverage takes at most {MAX_MATRIX_SIZE:,} penalised coefficients."
            )
        spread = row_covariances(problem.data.matrix, as_planes(self.bread, likelihood))
        if likelihood.coupled:
            u, shares = terms.coupling, problem.data.shares()
            return (
                np.einsum("ai,iaa->i", u, spread) - np.einsum("ai,iab,bi->i", u, spread, u) / shares
            )
        leverages = terms.curvature[0] * spread[:, 0, 0]
        if likelihood.n_cuts:
            # Planes of zeros stand in for the fixed first threshold and the infinite ends.
            rows, classes = np.arange(len(spread)), problem.y.astype(np.intp)
            planes = np.r_[-1, -1, 1 : 1 + likelihood.n_cuts, -1]
            upper, lower = planes[classes + 1], planes[classes]
            spread, both = np.pad(spread, ((0, 0), (0, 1), (0, 1))), terms.coupling[UPPER_LOWER]
            for plane, cross in (
                (upper, terms.coupling[UPPER_ETA]),
                (lower, terms.coupling[LOWER_ETA]),
            ):
                leverages += 2 * cross * spread[rows, 0, plane]
                leverages -= (cross + both) * spread[rows, plane, plane]
            leverages += 2 * both * spread[rows, upper, lower]
        return leverages

    def with_columns(self, columns: Indices) -> Problem:
        return replace(self.posed.problem, columns=columns)
