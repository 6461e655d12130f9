"""Fits by gradient descent, in epochs over one data set."""

import math
from dataclasses import replace

import numpy as np

from fastglm.core._scan import dot
from fastglm.core.errors import DivergenceError, InputError
from fastglm.core.types import Floats, Indices
from fastglm.design._tile import first_non_finite
from fastglm.linear._passes import NO_CURVATURE
from fastglm.linear.data import Data
from fastglm.linear.objectives import DiagonalObjective
from fastglm.linear.problem import Problem
from fastglm.linear.scaling import Basis, Rates, Survey
from fastglm.linear.stepper import Stepper
from fastglm.linear.strategy import Settings
from fastglm.optim._orthants import least_subgradient
from fastglm.optim.objective import Minimum, NotFinite, Point
from fastglm.optim.rules import NEAR_ENOUGH, Rule, draw_held_out


def loss_at(problem: Problem, data: Data, coef: Floats) -> float:
    plain = replace(data, matrix=data.matrix.shifted(None))
    return plain.sums(problem.likelihood, coef.ravel(), NO_CURVATURE).loss


def intercept_loss(problem: Problem, intercepts: Floats) -> float:
    return problem.without_columns().data.sums(problem.likelihood, intercepts, NO_CURVATURE).loss


def rounding_loss(intercepts: Floats) -> float:
    """A loss too small to be told from a perfect fit."""
    return 1e-28 * (float(intercepts @ intercepts) or 1e-270)


def as_minimum(problem: Problem, coef: Floats, value: float, converged: bool) -> Minimum:
    x = problem.data.from_user(coef)
    return Minimum(x, value, converged, Point(x, value, x[:0]), value)


def row_order(rule: Rule, n_rows: int, rng: np.random.Generator) -> Indices:
    one_batch = (rule.batch_size or n_rows) >= n_rows
    return rng.permutation(n_rows) if rule.shuffle and not one_batch else np.arange(n_rows)


def divergence(rule: Rule, rate: float, problem: Problem) -> Exception:
    if first_non_finite(problem.data.matrix):
        return NotFinite()
    if rule.is_automatic:
        cause = f"the automatic learning rate ({rate:.3g} on standardised columns)"
        way_out = (
            "Extreme rows, or a link that allows invalid means, can cause this. Use solver='auto'."
        )
    else:
        cause = f"learning_rate={rule.learning_rate!r}"
        way_out = "Use a smaller rate, or learning_rate='auto'."
    return DivergenceError(f"{type(rule).__name__} diverged with {cause}. {way_out}")


def cold_start(problem: Problem, rule: Rule) -> Floats:
    """Textbooks start from zero. Where that gives no valid mean, or the rate is ours, we do not."""
    null = problem.null_start().reshape(problem.data.matrix.n_columns, -1)
    zero_is_valid = problem.link not in ("inverse", "sqrt") and (
        problem.link != "identity" or problem.distribution.low < 0
    )
    zero_is_valid &= not problem.likelihood.ordered
    zero_is_valid &= problem.link != "log" or problem.distribution.high > 1
    return 0 * null if zero_is_valid and not rule.is_automatic else null


def descend(problem: Problem, rule: Rule, settings: Settings, warm: Floats | None) -> Minimum:
    """Run the rule's epochs from `warm`, which is in the problem's coordinates."""
    rng = settings.generator()
    train, held_out = _split(problem.data, rule, rng)
    cold = cold_start(problem, rule)
    if rule.is_automatic:
        survey = Survey.of(problem, cold, None)
        basis = survey.basis(problem, None)
        n_rows = train.matrix.n_rows
        rates = survey.rates(problem, basis, rule, n_rows * rule.count_epochs(n_rows))
    else:
        basis, rates = Basis.plain(problem), Rates.given(rule)
    baseline = intercept_loss(problem, problem.intercepts(cold))
    if not math.isfinite(baseline):
        raise InputError(
            f"Gradient descent has no start at which the {problem.link} link gives valid means. "
            "Keep the intercept, or use solver='auto'."
        )
    rounding = rounding_loss(cold[0])
    limit = baseline + abs(baseline) * (0.01 if rule.is_automatic else 1) + rounding

    history, first = settings.progress.values, len(settings.progress.values)
    for caution in rule.cautions:
        del history[first:]
        tried = rates.times(caution)
        stepper = Stepper.on(problem, rule, basis)
        stepper.move(cold if warm is None else problem.data.to_user(warm), basis, problem)
        coef, stopped = _run_epochs(problem, stepper, train, held_out, tried, rng, settings)
        coef = problem.without_gauge(coef)
        value, gap = _value_and_gap(problem, coef)
        if value <= limit:
            near = gap <= NEAR_ENOUGH * max(abs(value), 1e-3 * abs(baseline)) + rounding
            return as_minimum(problem, coef, value, stopped or near)
    raise divergence(rule, tried.rate, problem)


def _value_and_gap(problem: Problem, coef: Floats) -> tuple[float, float]:
    """The objective, and its gap to the optimum as the Hessian's diagonal estimates it."""
    if not np.isfinite(coef).all():
        return math.nan, math.nan
    smooth = DiagonalObjective(problem)
    point = smooth.evaluate(problem.data.from_user(coef), with_curvature=True)
    value, gradient = point.details.loss + problem.penalty(coef), point.gradient
    if not math.isfinite(value + dot(gradient, gradient)):
        return math.nan, math.nan
    if problem.lasso is not None:
        gradient = least_subgradient(point.x, gradient, problem.lasso)
    return value, 0.5 * dot(gradient, smooth.curvature(point)(gradient))


def _split(data: Data, rule: Rule, rng: np.random.Generator) -> tuple[Data, Data | None]:
    if not rule.early_stopping:
        return data, None
    held = draw_held_out(data.matrix.n_rows, rule.validation_fraction, rng)
    return data.take(np.flatnonzero(~held)), data.take(np.flatnonzero(held))


def _run_epochs(
    problem: Problem,
    stepper: Stepper,
    train: Data,
    held_out: Data | None,
    rates: Rates,
    rng: np.random.Generator,
    settings: Settings,
) -> tuple[Floats, bool]:
    """The coefficients, and whether early stopping ended the run."""
    rule, n_rows = stepper.rule, train.matrix.n_rows
    run = stepper.epoch_runner(problem, train, train.total_weight / n_rows)
    epochs = rule.count_epochs(n_rows)
    best, best_loss, best_epoch = stepper.coef(), math.inf, 0
    for epoch in range(epochs):

        def rates_at(share: float, epoch: int = epoch) -> Rates:
            # An automatic rate also falls within the epoch, so that a few epochs end quietly.
            done = (epoch + share * rule.is_automatic) / epochs
            return rates.times(rule.rate_factor(epoch, done))

        if epoch == epochs // 2:
            stepper.restart_average()
        loss = run(row_order(rule, n_rows, rng), rates_at)
        if not math.isfinite(loss):
            return np.full(best.shape, np.nan), False
        penalty = problem.penalty(stepper.coef()) if problem.ridge is not None else 0.0
        settings.progress.record(loss + penalty, done=(epoch + 1) / epochs)
        if held_out is not None:
            coef = stepper.coef(averaged=epoch >= epochs // 2)
            held_loss = loss_at(problem, held_out, coef)
            if not held_loss >= best_loss:
                best, best_loss, best_epoch = coef, held_loss, epoch
            elif epoch - best_epoch >= rule.patience:
                return best, True
    return (stepper.coef(averaged=True) if held_out is None else best), False
