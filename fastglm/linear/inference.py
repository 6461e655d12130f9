"""The numbers of a summary, and which of them would mislead."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from fastglm.core.checks import as_array, check_choice, check_length, refuse_first
from fastglm.core.errors import InputError, ParameterError
from fastglm.core.types import Array, Floats, Indices
from fastglm.design.missing import missing_codes
from fastglm.design.schema import find_column
from fastglm.design.tables import as_table, code_values
from fastglm.families._likelihoods import RowTerms
from fastglm.families.distributions import GAUSSIAN, NegativeBinomial, Tweedie
from fastglm.families.series import saturated_compound_poisson
from fastglm.linear._passes import FULL
from fastglm.linear.aliasing import null_combinations
from fastglm.linear.covariance import (
    cluster_products,
    inverse_root,
    sandwich_root,
    score_products,
)
from fastglm.linear.diagnostics import Revisit
from fastglm.linear.intervals import MeanIntervals, check_level
from fastglm.linear.objectives import lower_hessian, symmetric
from fastglm.linear.predictor import split_thresholds
from fastglm.linear.problem import Problem, y_of
from fastglm.linear.summary import Summary
from fastglm.optim._cholesky import Cholesky

COVARIANCES = ("classical", "hc0", "hc1", "hc3")
# Under separation, a variance this many times that of the intercept-only fit stands for infinity.
BOUNDLESS = 1e4
# Under this share of the null deviance, residuals are rounding errors.
EXACT = 1e-24
NOTES = {
    "aliased": "other columns span these, so the data cannot tell their effects apart.",
    "separated": "some outcomes are predicted perfectly, so a Wald test would mislead. Use anova.",
    "penalised": "a penalty biases the estimates, so they have no tests. Refit with alpha=0, or "
    "firth=True, for those.",
    "at bound": "a bound holds or anchors these; any other errors take them as fixed.",
    "exact": "the fit leaves no residuals from which to estimate errors.",
    "unconverged": "the fit is not at the likelihood's maximum. Refit with solver='auto'.",
}


def summarise(
    fit: Revisit,
    X: Any,
    covariance: str | None,
    clusters: Any,
    dispersion: Any,
    frequency_weights: bool,
    level: float,
) -> Summary:
    check_level(level)
    problem, model = fit.problem, fit.model
    covariance = _choose_covariance(fit, covariance, clusters is not None)
    n_rows = fit.count_rows(frequency_weights)
    fit.require_fitted_data("summary")
    scale, estimated = fit.dispersion(dispersion, n_rows)
    groups = None if clusters is None else _read_clusters(fit, X, clusters)
    df = fit.residual_df(n_rows)
    test_df = math.inf if not estimated else df if groups is None else int(groups.max())

    layout = Layout(fit)
    notes, root = _notes(fit, layout, scale, estimated), None
    if not fit.is_penalised:
        root = _covariance_root(fit, covariance, groups, scale, n_rows, frequency_weights)
    flat_root = np.full((1, len(notes)), np.nan) if root is None else layout.flatten(root.T)
    flat_root[:, notes != ""] = np.nan
    log_likelihood = _log_likelihood(fit, frequency_weights)
    if dispersion is not None and problem.distribution.unit_dispersion:
        log_likelihood = math.nan  # a quasi-likelihood is none
    n_parameters = fit.model_df + _count_dispersions(fit)
    shown = notes != "base"
    return Summary(
        title=_title(fit),
        all_names=layout.names,
        all_notes=notes.tolist(),
        estimates=layout.estimates()[shown],
        root=flat_root[:, shown],
        test_df=test_df,
        level=level,
        covariance_type=covariance + ("" if groups is None else f", {groups.max() + 1:,} clusters"),
        exponentiates=problem.link in ("log", "logit"),
        n_rows=n_rows,
        n_dropped=model.n_dropped_,
        df_residual=df,
        deviance=model.deviance_,
        null_deviance=fit.null_deviance,
        dispersion=scale,
        log_likelihood=log_likelihood,
        aic=2 * n_parameters - 2 * log_likelihood,
        bic=math.log(n_rows) * n_parameters - 2 * log_likelihood,
        footnotes=[f"{note}: {text}" for note, text in NOTES.items() if note in notes],
        means=MeanIntervals.of(fit, root)
        if root is not None and "unconverged" not in notes
        else None,
    )


class Layout:
    """The coefficients as a summary lists them: for each class or target, the intercept first."""

    def __init__(self, fit: Revisit) -> None:
        self.fit, schema, problem = fit, fit.posed.schema, fit.problem
        self.columns = schema.columns(problem.intercept, drop_base=False)
        slopes, k = schema.names(self.columns[problem.intercept :]), problem.likelihood.predictors
        self.predictors = [
            c for c in range(k) if not (fit.against_reference and c == fit.reference)
        ]
        labels = fit.model.classes_.tolist() if fit.has_classes else [f"y{c}" for c in range(k)]
        if problem.likelihood.ordered:
            self.names = [f"{a}|{b}" for a, b in pairwise(labels)] + slopes
        else:
            self.names = ["intercept"] * problem.intercept + slopes
        if k > 1:
            self.names = [f"{labels[c]}: {name}" for c in self.predictors for name in self.names]

    def flatten(self, values: Floats) -> Floats:
        """From rows of the problem's coefficients."""
        return self._listed(self.fit.problem.data.each_to_user(values))

    def _listed(self, coef: Floats) -> Floats:
        likelihood = self.fit.problem.likelihood
        if likelihood.ordered:
            coef, thresholds = split_thresholds(coef, likelihood.n_cuts)
            return np.concatenate([thresholds, coef[:, self.columns[1:], 0]], axis=1)
        chosen = coef[:, self.columns][:, :, self.predictors]
        return chosen.transpose(0, 2, 1).reshape(len(coef), len(self.names))

    def estimates(self) -> Floats:
        predictor = self.fit.model._fitted()
        coef = predictor.coef
        if predictor.thresholds is not None:
            return np.append(predictor.thresholds, coef[self.columns[1:], 0])
        if self.fit.against_reference:
            coef = coef - coef[:, [self.fit.reference]]
        return self._listed(coef[None])[0]

    def marks(self, columns: Indices, places: Indices | None = None) -> Array:
        """Which listed coefficients belong to these columns, or lie at these places."""
        marked = np.zeros(len(self.fit.x))
        marked[[] if places is None else places] = 1
        coef = marked.reshape(1, self.fit.problem.data.matrix.n_columns, -1)
        coef[:, columns] = 1
        return self._listed(coef) != 0

    def takes_part(self, directions: Floats, spreads: Floats) -> Array:
        """Which listed coefficients move along any of these directions, by more than rounding."""
        moves = abs(self.flatten(directions)) / spreads
        return (moves > 1e-6 * moves.max(axis=1, keepdims=True)).any(axis=0)


def _notes(fit: Revisit, layout: Layout, scale: float, estimated: bool) -> Array:
    """For each listed coefficient, why it has no test; or nothing."""
    problem, notes = fit.problem, np.full(len(layout.names), "", dtype=object)
    tried = np.append(fit.model._fitted().slopes, 0)
    if fit.is_penalised:
        notes[:] = "penalised"
    else:
        notes[layout.marks(np.setdiff1d(tried[:-1], problem.columns))[0]] = "aliased"
        notes[layout.marks(fit.spanned)[0]] = "aliased"
        if fit.x.reshape(problem.data.matrix.n_columns, -1)[fit.spanned].any():
            notes[_share_effects(fit, layout)] = "aliased"
        notes[layout.marks(fit.spanned[:0], fit.at_bounds)[0]] = "at bound"
        if problem.likelihood.coupled and problem.bounds is not None:
            notes[notes == ""] = (
                "at bound"  # only the bounds say what the classes are measured from
            )
        if len(fit.record.separated) and not fit.record.firth:
            notes[_are_boundless(fit, layout)] = "separated"
        elif estimated and (
            math.isnan(scale) or fit.deviance_of(fit.sums.loss) <= EXACT * fit.null_deviance
        ):
            notes[notes == ""] = "exact"
        elif not fit.record.firth and _is_short(fit, scale):
            notes[notes == ""] = "unconverged"
    notes[layout.marks(fit.record.separated)[0]] = "separated"
    notes[layout.marks(np.setdiff1d(layout.columns, tried))[0]] = "base"
    return notes


def _share_effects(fit: Revisit, layout: Layout) -> Array:
    """Where a fit kept aliased columns, it split their effect with those that span them."""
    problem, k = fit.problem, fit.problem.likelihood.predictors
    gram = problem.data.moments(FULL)[0]
    factor = Cholesky(gram, np.setdiff1d(problem.columns, fit.spanned))
    directions = null_combinations(gram, factor, fit.spanned).repeat(k, axis=0)
    spreads = np.sqrt((layout.flatten(fit.bread.T) ** 2).sum(axis=0))
    return layout.takes_part(directions.T, np.where(spreads > 0, spreads, np.inf))


def _are_boundless(fit: Revisit, layout: Layout) -> Array:
    """Also the intercept, or the other levels, go to infinity when a base level is separated."""
    problem = fit.problem
    blocks = problem.data.sums(problem.likelihood, problem.null_start(), FULL).curvature
    plain = inverse_root(problem, lower_hessian(problem, blocks), fit.places)
    variances = [(layout.flatten(root.T) ** 2).sum(axis=0) for root in (fit.bread, plain)]
    return variances[0] > BOUNDLESS * variances[1]


def _is_short(fit: Revisit, scale: float) -> bool:
    """Whether the estimates are over a tenth of a standard error from the maximum."""
    squares = float(((fit.sums.gradient @ fit.bread) ** 2).sum()) * fit.problem.data.total_weight
    return squares > 0.01 * scale and squares > 1e-9 * abs(fit.null_deviance)


def _choose_covariance(fit: Revisit, covariance: str | None, clustered: bool) -> str:
    is_likelihood = fit.problem.distribution.half_deviance
    if covariance is None:
        if clustered and fit.problem.is_least_squares:
            return "hc1"
        return "hc0" if clustered or not is_likelihood else "classical"
    check_choice("covariance", covariance, COVARIANCES)
    if clustered and covariance not in ("hc0", "hc1"):
        raise ParameterError(f"clusters take covariance='hc0' or 'hc1', not {covariance!r}.")
    return covariance


def _read_clusters(fit: Revisit, X: Any, clusters: Any) -> Indices:
    """The cluster of each row with weight, numbered from 0."""
    fit.require_rows_here("A covariance by clusters")
    if isinstance(clusters, str | int):
        table = as_table(X)
        coded = table.coded(find_column(table, clusters, "clusters"))
    else:
        labels = as_array(clusters, "clusters")
        check_length(labels, "clusters", fit.posed.n_rows)
        if labels.ndim > 1:
            raise InputError(f"clusters must be a vector, but has shape {labels.shape}.")
        coded = code_values(labels)
    rows = fit.problem.data.matrix.rows
    present = slice(None) if rows is None else rows
    if (gaps := missing_codes(coded)[present]).any():
        refuse_first(gaps, np.full(len(gaps), np.nan), "clusters", "Give that row a cluster.", rows)
    places = coded.codes[present].astype(np.intp) - coded.lowest
    numbers = (np.bincount(places) > 0).cumsum() - 1
    if numbers[-1] < 1:
        raise InputError("clusters has one value only. Clustered errors need two or more.")
    return numbers[places]


def _covariance_root(
    fit: Revisit,
    covariance: str,
    groups: Indices | None,
    scale: float,
    n_rows: float,
    frequency_weights: bool,
) -> Floats:
    problem, data, df = fit.problem, fit.problem.data, fit.residual_df(n_rows)
    if covariance == "classical" and (fit.has_classes or problem.likelihood.predictors == 1):
        return fit.bread * math.sqrt(scale / data.total_weight)
    if not df > 0:
        return fit.bread * math.nan
    if covariance == "classical":
        # Several targets share X, and their errors have a covariance of their own.
        among = fit.total(_error_products) / df
        meat = np.asarray(np.kron(symmetric(fit.sums.curvature[0]), among), np.float64)
        return sandwich_root(fit.bread, meat)
    if groups is not None:
        n_groups = int(groups.max()) + 1
        meat = cluster_products(problem, fit.terms, groups, n_groups) * n_groups / (n_groups - 1)
        return sandwich_root(fit.bread, meat * ((n_rows - 1) / df if covariance == "hc1" else 1))
    if covariance != "hc3":
        meat = fit.total(
            lambda p, terms: score_products(p, terms, 1 / _copies(p, frequency_weights))
        )
        return sandwich_root(fit.bread, meat * (n_rows / df if covariance == "hc1" else 1))
    if fit.has_classes:
        raise ParameterError("covariance='hc3' needs one predictor for each row. Use 'hc1'.")
    leverages, copies = fit.leverages(), _copies(problem, frequency_weights)
    rest = 1 - leverages / copies
    if (alone := rest < 1e-9).any():
        rule = "The fit is exact there, so covariance='hc3' has no value. Use 'hc1'."
        refuse_first(alone, np.ones(len(rest)), "The leverage", rule, data.matrix.rows)
    return sandwich_root(fit.bread, score_products(problem, fit.terms, 1 / (copies * rest**2)))


def _copies(problem: Problem, frequency_weights: bool) -> Floats | float:
    weights = problem.data.weights
    return weights if frequency_weights and weights is not None else 1.0


def _error_products(problem: Problem, terms: RowTerms) -> Floats:
    """The mean product of each two targets' errors."""
    return (terms.gradient / problem.data.shares()) @ terms.gradient.T


def _log_likelihood(fit: Revisit, frequency_weights: bool) -> float:
    problem, data, model = fit.problem, fit.problem.data, fit.model
    distribution = problem.distribution
    if isinstance(distribution, Tweedie) and 1 < distribution.power < 2 and model.deviance_ > 0:
        power, dispersion = distribution.power, model.deviance_ / data.total_weight
        saturated = data.parts.reduce(
            lambda part: saturated_compound_poisson(power, y_of(part), part.shares(), dispersion)
        )
        return data.total_weight * (saturated - 0.5)
    if distribution == GAUSSIAN and frequency_weights and data.weights is not None:
        squares = 2 * fit.sums.loss
        if problem.likelihood.predictors > 1:
            squares = fit.total(_error_products).diagonal()
        with np.errstate(divide="ignore"):
            return float(-data.total_weight / 2 * (np.log(2 * np.pi * squares) + 1).sum())
    return float(model.log_likelihood_)


def _count_dispersions(fit: Revisit) -> int:
    """How many parameters the likelihood has beside the coefficients."""
    if not fit.problem.distribution.unit_dispersion:
        return fit.problem.likelihood.predictors
    return int("_model" in fit.model.__dict__ and fit.model._distribution() == NegativeBinomial())


def _title(fit: Revisit) -> str:
    problem, model = fit.problem, fit.model
    parts = [f"{problem.distribution.name} family", f"{problem.link} link"]
    if isinstance(problem.distribution, NegativeBinomial):
        parts.append(f"variance mean + {problem.distribution.dispersion:.5g} mean^2")
    if fit.against_reference:
        parts.append(f"against class {model.classes_[fit.reference]}")
    parts += ["Firth's prior"] * fit.record.firth + [f"alpha {model.alpha_:.4g}"] * fit.is_penalised
    return f"{type(model).__name__}: {', '.join(parts)}"
