"""Likelihood-ratio tests: of each term, and between nested models."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fastglm.core.errors import InputError, ParameterError
from fastglm.core.types import Floats
from fastglm.linear.diagnostics import Revisit
from fastglm.linear.display import Page, Shown, as_frame, left_out, number, probability
from fastglm.linear.firth import maximise_with_prior
from fastglm.linear.statistics import Record, Statistics


@dataclass(repr=False, eq=False)
class Tests(Shown):
    """Chi-squared statistics with their degrees of freedom."""

    title: str
    names: list[str]
    statistics: Floats
    df: Floats

    @property
    def p_values(self) -> Floats:
        return np.where(self.df > 0, chdtrc(self.df, self.statistics), np.nan)

    def to_frame(self, library: str = "pandas") -> Any:
        columns = {"statistic": self.statistics, "df": self.df, "p_value": self.p_values}
        return as_frame({"name": self.names, **columns}, library)

    def _page(self, most_rows: int) -> Page:
        listed = zip(self.names[:most_rows], self.statistics, self.df, self.p_values, strict=False)
        rows = [[name, number(value), f"{df:g}", probability(p)] for name, value, df, p in listed]
        below = left_out(len(self.names), most_rows)
        return Page(self.title, [], ["", "chi-squared", "df", "p"], rows, below)


def _require_likelihood(record: Record, method: str) -> None:
    if any(part is not None for part in record.penalties):
        raise ParameterError(
            f"{method} tests maximum-likelihood fits, and this one has a penalty or bounds. "
            "Refit with alpha=0."
        )


def term_tests(fit: Revisit, dispersion: Any, frequency_weights: bool) -> Tests:
    problem, likelihood = fit.posed.problem, fit.problem.likelihood
    _require_likelihood(fit.record, "anova")
    if not problem.distribution.half_deviance or (
        likelihood.predictors > 1 and not fit.has_classes
    ):
        raise ParameterError("anova needs one target, and a built-in family.")
    fit.require_fitted_data("anova")
    scale = fit.dispersion(dispersion, fit.count_rows(frequency_weights))[0]
    terms = fit.posed.schema.term_columns()

    @cache
    def without(dropped: frozenset[int]) -> tuple[float, int]:
        columns = fit.problem.columns if fit.record.firth else problem.columns
        columns = columns[~np.isin(columns, [j for at in dropped for j in terms[at].columns])]
        if fit.record.firth:  # the prior stays that of the whole model
            return maximise_with_prior(fit.problem, columns, fit.settings).value, len(columns)
        return fit.least_loss(
            fit.with_columns(columns), None if len(fit.record.separated) else fit.x
        )

    statistics, df = np.zeros((2, len(terms)))
    for at, term in enumerate(terms):
        own = set(term.variables)
        higher = frozenset(t for t, other in enumerate(terms) if own < set(other.variables))
        (larger, rank), (smaller, lesser_rank) = without(higher), without(higher | {at})
        df[at] = (rank - lesser_rank) * (likelihood.predictors - likelihood.coupled)
        statistics[at] = 2 * problem.data.total_weight * max(smaller - larger, 0.0) * (df[at] > 0)
    kind = "Penalised likelihood-ratio" if fit.record.firth else "Likelihood-ratio"
    names = [str(term.key) if fit.posed.schema.keys else f"x{term.key}" for term in terms]
    with np.errstate(all="ignore"):  # an exact fit has a dispersion of 0
        return Tests(f"{kind} tests of each term", names, statistics / scale, df)


def _kind_of(model: Any) -> tuple[Any, ...]:
    """Models of different kinds have likelihoods that do not compare."""
    predictor, state = model._fitted(), model.__dict__
    family = state["_model"][0].name if "_model" in state else "binomial"
    return family, predictor.link, predictor.coef.shape[1], predictor.thresholds is None


def nested_test(one: Any, other: Any) -> Tests:
    if Statistics not in type(other).__mro__:
        raise ParameterError(f"compare takes another fitted linear model, not {other!r}.")
    if _kind_of(one) != _kind_of(other):
        raise ParameterError("compare needs two models of the same family and link.")
    small, large = sorted((one, other), key=lambda model: len(model._record.columns))
    for model in (small, large):
        _require_likelihood(model._record, "compare")
        if model._record.firth or math.isnan(model.log_likelihood_):
            raise ParameterError("compare needs plain, closed-form likelihoods. Use anova instead.")
        if model.aliased_ is None or not model.converged_:
            raise ParameterError("compare needs converged fits of known rank. Use solver='newton'.")
    spread = math.sqrt(small.deviance_ / small._record.totals[1])
    if not large._record.has_totals(small._record.totals, spread):
        raise InputError(
            "The two models were fitted to different rows, outcomes or weights. With "
            "missing='drop', drop the rows that either would, and fit both again."
        )
    k = large._fitted().coef.shape[1]
    per_column = k - large._fitted().likelihood.coupled
    df = (_rank(large) - _rank(small)) * per_column
    statistic = 2 * (large.log_likelihood_ - small.log_likelihood_)
    if df <= 0 or statistic < -1e-7 * (1 + abs(large.log_likelihood_)):
        raise ParameterError(
            "Neither model is nested in the other: one must have more coefficients, and fit at "
            "least as well. Compare their AIC instead."
        )
    title = "Likelihood-ratio test of nested models"
    return Tests(title, ["added terms"], np.array([max(statistic, 0.0)]), np.array([float(df)]))


def _rank(model: Any) -> int:
    intercept = not model._record.columns[:1].any()
    return intercept + len(model._fitted().slopes) - len(model.aliased_)
