"""From data to coefficients: the choice of ridge, aliased and separated columns, the dispersion."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from operator import or_

import numpy as np

from fastglm.core.errors import InputError
from fastglm.core.types import Floats, Indices
from fastglm.design._tile import first_non_finite
from fastglm.families._likelihoods import Likelihood
from fastglm.families.distributions import GAUSSIAN, NegativeBinomial
from fastglm.linear._passes import MEAN
from fastglm.linear.aliasing import find_aliased
from fastglm.linear.data import SQUARED_ERROR, Data
from fastglm.linear.dual import solve_dual, solve_sparse_dual, suits_dual, suits_sparse_dual
from fastglm.linear.least_squares import minimum_norm, solve_normal, solve_wide
from fastglm.linear.narrowing import narrowing_of
from fastglm.linear.objectives import HessianObjective, PenalisedLoss
from fastglm.linear.problem import RIDGE, Penalty, Problem, offset_of, y_of
from fastglm.linear.separation import (
    NO_COLUMNS,
    can_separate,
    left_to_certain_rows,
    separating_alone,
)
from fastglm.linear.strategy import MAX_MATRIX_SIZE, NearlySingular, Settings, solve
from fastglm.optim.objective import Minimum, NotFinite

# Below this many values, a failed attempt at maximum likelihood costs no more than a screen.
MIN_SCREENED_SIZE = 50_000
# Above this cost in evaluations, a penalised least-squares fit tries L-BFGS first. Sparse
# columns are less alike, and take it fewer steps.
MAX_NORMAL_COST, MAX_SPARSE_NORMAL_COST = 40, 20
MAX_DISPERSION_ROUNDS = 50
# Gradient descent is too noisy for the rounds to settle, and little changes after these.
DESCENT_DISPERSION_ROUNDS = 2
MATRIX_FREE = ("lbfgs", "descent")


@dataclass(slots=True)
class Fit:
    problem: Problem
    minimum: Minimum
    # The columns that have a coefficient, aliased ones among them.
    columns: Indices
    aliased: Indices | None
    alpha: float = 0.0
    separated: Indices = field(default_factory=lambda: NO_COLUMNS)
    # What Firth's prior adds to the objective, if there is one.
    prior: float | None = None

    @property
    def deviance(self) -> float:
        problem = self.problem
        loss = self.minimum.value - problem.penalty(self.minimum.x) - (self.prior or 0.0)
        loss = max(loss, 0.0) if problem.distribution.half_deviance else loss
        return 2 * loss * problem.data.total_weight


def fit_coefficients(
    problem: Problem,
    all_levels: Indices,
    alpha: float | None,
    settings: Settings,
    start: Floats | None,
    penalty: Penalty = RIDGE,
) -> Fit:
    """Fit with this alpha, or with None choose one. A penalty uses `all_levels` as its columns."""
    if alpha:
        fit = fit_penalised(problem.penalised(all_levels, alpha, penalty), settings, start)
        fit.alpha = alpha
        if penalty.factors is not None and not penalty.factors.all() and can_separate(problem):
            alone = separating_alone(problem)
            fit.separated = _unbounded(fit, alone[penalty.factors[alone] == 0])
    elif problem.bounds is not None:
        fit = _fit_within_bounds(problem, all_levels, alpha is None, settings)
    else:
        fit = _fit_likelihood(problem, all_levels, alpha is None, settings, start)
    distribution = problem.distribution
    if type(distribution) is NegativeBinomial and distribution.dispersion is None:
        _estimate_dispersion(fit, settings)
    return fit


def _fit_likelihood(
    problem: Problem,
    all_levels: Indices,
    may_shrink: bool,
    settings: Settings,
    start: Floats | None,
) -> Fit:
    matrix = problem.data.matrix
    may_shrink &= settings.solver != "normal"
    too_wide = may_shrink and problem.is_too_wide
    separable = can_separate(problem)
    descends = settings.rule is not None
    screened = too_wide or descends or matrix.n_rows * matrix.n_columns >= MIN_SCREENED_SIZE
    separated = separating_alone(problem) if separable and screened else NO_COLUMNS
    if not (too_wide or (may_shrink and len(separated))):
        fit = maximise(problem, settings, start)
        if separable and not len(separated) and not descends:
            separated = _separated_at_optimum(fit, settings)
            if len(separated) and not screened and len(alone := separating_alone(problem)):
                separated = alone
        if not (may_shrink and len(separated)):
            fit.separated = separated
            return fit
        settings.progress.values.clear()
    alpha, ridge = problem.weak_ridge()
    fit = fit_penalised(replace(problem, columns=all_levels, ridge=ridge), settings, start)
    fit.alpha, fit.separated = alpha, separated
    return fit


def _fit_within_bounds(
    problem: Problem, all_levels: Indices, may_shrink: bool, settings: Settings
) -> Fit:
    """Maximum likelihood within bounds. The fit without them finds aliasing and separation."""
    assert problem.bounds is not None
    loose = _fit_likelihood(replace(problem, bounds=None), all_levels, may_shrink, settings, None)
    coef = loose.minimum.x.reshape(problem.data.matrix.n_columns, -1)
    x = loose.problem.without_gauge(coef).ravel()
    if (x.clip(*problem.bounds) == x).all():
        return loose
    # Within bounds, an aliased column may reach what the columns that span it cannot.
    bounded = replace(loose.problem, columns=loose.columns, bounds=problem.bounds)
    settings.progress.values.clear()
    fit = Fit(bounded, _iterate(bounded, settings, None), loose.columns, None, loose.alpha)
    fit.separated = _unbounded(fit, loose.separated)
    if loose.alpha and len(loose.separated) and not len(fit.separated) and not problem.is_too_wide:
        settings.progress.values.clear()
        return Fit(problem, _iterate(problem, settings, None), problem.columns, None)
    if loose.aliased is not None and not len(loose.aliased):
        fit.aliased = NO_COLUMNS
    return fit


def _unbounded(fit: Fit, columns: Indices) -> Indices:
    """Those of these columns whose coefficients have no bound in the way that they lean."""
    if fit.problem.bounds is None:
        return columns
    shape = (fit.problem.data.matrix.n_columns, -1)
    x, (low, high) = fit.minimum.x, fit.problem.bounds
    escapes = ((x > 0) & (x > low) & np.isinf(high)) | ((x < 0) & (x < high) & np.isinf(low))
    return columns[escapes.reshape(shape)[columns].any(axis=1)]


def fit_penalised(problem: Problem, settings: Settings, start: Floats | None) -> Fit:
    if settings.solver == "auto" and (suits_dual(problem) or suits_sparse_dual(problem)):
        solver = solve_sparse_dual if problem.data.matrix.is_sparse else solve_dual
        minimum = solver(problem, settings)
        if not minimum.converged:
            minimum = _iterate(problem, settings, minimum.x)
    elif settings.solver == "auto" and (narrowing := narrowing_of(problem, start)):
        found = fit_penalised(narrowing.problem, settings, narrowing.start).minimum
        minimum = narrowing.widened(found, problem, settings.tol)
        if not minimum.converged and settings.steps_left:
            minimum = _iterate(problem, settings, minimum.x)
    elif _uses_normal_equation(problem, settings):
        minimum, _ = solve_normal(problem, settings)
    else:
        minimum = _iterate(problem, settings, start)
    return Fit(problem, minimum, problem.columns, NO_COLUMNS)


def _uses_normal_equation(problem: Problem, settings: Settings) -> bool:
    if not (problem.is_least_squares and problem.is_smooth) or settings.solver in MATRIX_FREE:
        return False
    matrix = problem.data.matrix
    most = MAX_SPARSE_NORMAL_COST if matrix.is_sparse else MAX_NORMAL_COST
    # Newton's first step is the normal equation.
    return settings.solver != "auto" or (
        matrix.n_columns <= MAX_MATRIX_SIZE
        and (problem.ridge is None or _normal_cost(problem) <= most)
    )


def _normal_cost(problem: Problem) -> float:
    return HessianObjective(replace(problem, likelihood=SQUARED_ERROR)).curvature_cost


def maximise(problem: Problem, settings: Settings, start: Floats | None) -> Fit:
    """Maximum likelihood, with aliased columns left out wherever X'X is affordable."""
    columns, matrix = problem.columns, problem.data.matrix
    is_wide = len(columns) > matrix.n_rows and not problem.data.is_partitioned
    if settings.solver == "normal" and is_wide:
        return Fit(problem, solve_wide(problem, settings), columns, NO_COLUMNS)
    if _uses_normal_equation(problem, settings):
        minimum, aliased = solve_normal(problem, settings)
        if settings.solver == "normal" and aliased.any():
            minimum.x = minimum_norm(problem, minimum.x, aliased)
        return Fit(problem, minimum, columns, columns[aliased])
    if settings.solver in MATRIX_FREE or (
        settings.solver == "auto" and matrix.n_columns > MAX_MATRIX_SIZE
    ):
        return Fit(problem, _iterate(problem, settings, start), columns, None)
    try:
        return Fit(problem, _iterate(problem, settings, start, True), columns, NO_COLUMNS)
    except NearlySingular:
        aliased = find_aliased(problem.data, columns, settings.rounding)
    problem = replace(problem, columns=columns[~aliased])
    return Fit(problem, _iterate(problem, settings, start), columns, columns[aliased])


def _iterate(
    problem: Problem, settings: Settings, start: Floats | None, check_rank: bool = False
) -> Minimum:
    if start is not None:
        kept = np.zeros((problem.data.matrix.n_columns, problem.likelihood.predictors))
        kept[problem.free] = start.reshape(kept.shape)[problem.free]
        start = kept.ravel()
    if settings.rule is not None:
        from fastglm.linear.stochastic import descend

        return descend(problem, settings.rule, settings, start)
    solver = solve
    if not problem.is_smooth:
        from fastglm.linear.homotopy import solve_by_coordinates as solver
    try:
        return solver(problem, settings, start, check_rank)
    except NotFinite:
        if not problem.has_lone_predictor or problem.data.parts.reduce(_has_non_finite, or_):
            raise
        if math.isfinite(PenalisedLoss(problem).evaluate(problem.null_start(), False).value):
            raise
    return solver(problem, settings, _feasible_start(problem, settings), check_rank)


def _has_non_finite(data: Data) -> bool:
    return first_non_finite(data.matrix) is not None


def _feasible_start(problem: Problem, settings: Settings) -> Floats:
    """For when an offset, or no intercept, puts the usual start outside the family's range."""
    data, typical = problem.data, problem.typical_predictor()
    level = data.derive(lambda part: replace(part, y=np.full(part.matrix.n_rows, typical)))
    least_squares = Problem(level, GAUSSIAN, "identity", SQUARED_ERROR, problem.columns)
    candidates = [maximise(least_squares, settings.quiet("auto"), None).minimum.x]
    if problem.intercept and data.offset is not None:
        for extreme in data.range_of(offset_of)[:2]:
            candidates.append(np.zeros(data.matrix.n_columns))
            candidates[-1][0] = typical - extreme
    for start in candidates:
        if math.isfinite(PenalisedLoss(problem).evaluate(start, False).value):
            return start
    raise InputError(
        f"No start was found at which the {problem.link} link gives every row a mean that the "
        f"{problem.distribution.name} family allows. Check that the offset is on the scale of the "
        "link, keep the intercept, or use the family's default link."
    )


def _separated_at_optimum(fit: Fit, settings: Settings) -> Indices:
    problem, minimum = fit.problem, fit.minimum
    # Convergence under an old Hessian drives separated rows to about the root of tol.
    rough = min(max(6 * math.sqrt(settings.tol), 2e-4), 1.0)
    least = minimum.point.details.least_curvature * problem.data.matrix.n_rows
    if least > rough * minimum.scale:
        return NO_COLUMNS
    if not len(left_to_certain_rows(problem, minimum.x, rough, settings.rounding)):
        return NO_COLUMNS
    x = minimum.x
    if fit.aliased is not None and len(x) <= MAX_MATRIX_SIZE:
        x = solve(problem, replace(settings.quiet("newton"), tol=1e-10, max_iter=50), x).x
    return left_to_certain_rows(problem, x, 1e-6, settings.rounding)


def _estimate_dispersion(fit: Fit, settings: Settings) -> None:
    """Alternate between the dispersion and the coefficients, which barely affect each other."""
    from fastglm.families.dispersion import Counts, Fitted, estimate_dispersion

    def with_means(likelihood: Likelihood, x: Floats, part: tuple[Data, Counts]) -> Fitted:
        return Fitted(part[1], part[0].predict(likelihood, x, MEAN))

    counted = fit.problem.data.parts.map(lambda part: (part, Counts(y_of(part), part.weights)))
    counted, dispersion = counted.shelved(), 0.0
    fit.problem = fit.problem.with_dispersion(dispersion)
    for rounds in range(1, MAX_DISPERSION_ROUNDS + 1):
        rows = counted.map(partial(with_means, fit.problem.likelihood, fit.minimum.x))
        previous, dispersion = dispersion, estimate_dispersion(rows.shelved(), dispersion)
        if abs(dispersion - previous) <= 100 * settings.tol * dispersion:
            return
        fit.problem = fit.problem.with_dispersion(dispersion)
        fit.minimum = _iterate(fit.problem, settings, fit.minimum.x)
        if rounds == DESCENT_DISPERSION_ROUNDS if settings.rule else not fit.minimum.converged:
            return
    fit.minimum.converged = False
