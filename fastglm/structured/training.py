"""Running a minimiser or an update rule on a problem, with its stopping rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastglm.core._scan import dot
from fastglm.core.checks import as_generator
from fastglm.core.errors import DivergenceError, InputError
from fastglm.core.progress import Progress
from fastglm.core.types import Floats
from fastglm.optim._orthants import least_subgradient
from fastglm.optim.descent import minimize
from fastglm.optim.objective import NotFinite, Objective, Point, Tolerance
from fastglm.optim.orthants import minimize_with_lasso
from fastglm.optim.rules import NEAR_ENOUGH, SGD, Rule
from fastglm.structured.problem import Loss, Problem, Watch

PERCEPTRON = SGD(learning_rate=1.0, batch_size=1, average=True)


@dataclass
class Plan:
    label: str
    # None for L-BFGS or Newton's method.
    rule: Rule | None
    # Iterations or epochs.
    max_steps: int
    tolerance: float = 1e-13
    memory: int | None = None
    # A further stopping rule, given the history and, from L-BFGS, the latest point.
    has_settled: Callable[[list[float], Point | None], bool] = lambda history, point: False
    # Stop when the held-out loss has not improved for so many steps.
    patience: int | None = None
    random_state: Any = None
    verbose: bool = False


@dataclass
class Outcome:
    x: Floats
    objective: float
    converged: bool
    history: list[float]
    held_out_history: list[float] = field(default_factory=list)


class _Run:
    """One attempt's record."""

    def __init__(self, plan: Plan, held_out: Problem | None) -> None:
        self.plan, self.progress = plan, Progress(None if plan.verbose else plan.label)
        self.watch = Watch(held_out, plan.rule is PERCEPTRON, plan.patience) if held_out else None

    def is_done(self, x: Floats, point: Point | None = None) -> bool:
        history = self.progress.values
        has_run_out = self.watch is not None and self.watch.has_run_out(x)
        if self.plan.verbose:
            held_out = f", held-out loss {self.watch.values[-1]:.8g}" if self.watch else ""
            print(f"Step {len(history)}: objective {history[-1]:.8g}{held_out}", flush=True)
        return has_run_out or self.plan.has_settled(history, point)

    def best_or(self, x: Floats) -> Floats:
        return x if self.watch is None or self.watch.best is None else self.watch.best

    def outcome(self, x: Floats, objective: float, converged: bool) -> Outcome:
        watched = self.watch.values if self.watch else []
        return Outcome(x, objective, converged, self.progress.values, watched)


def train(
    problem: Problem,
    plan: Plan,
    start: Floats,
    held_out: Problem | None = None,
    objective: Objective | None = None,
) -> Outcome:
    """`objective` may replace the problem's own with one that knows more of its curvature."""
    try:
        with np.errstate(all="ignore"):
            if not np.isfinite(problem.mean_squares).all():
                raise NotFinite
            if plan.rule is None:
                return _minimize(problem, _Run(plan, held_out), start, objective)
            return _descend(problem, plan, plan.rule, start, held_out)
    except NotFinite:
        raise InputError(
            "Feature values or weights are too large for float64's sums. Rescale them."
        ) from None


def _minimize(problem: Problem, run: _Run, start: Floats, own: Objective | None) -> Outcome:
    plan, loss = run.plan, Loss(problem)
    objective = own or loss
    point = objective.evaluate(start, True)
    # With one label, or one candidate, the loss is 0 from the start.
    scale = max(problem.loss_at_zero, problem.weights.mean())
    settings = Tolerance(plan.tolerance, scale), plan.max_steps, run.progress

    def is_done(point: Point) -> bool:
        return run.is_done(point.x, point)

    try:
        if problem.lasso.any():
            found = minimize_with_lasso(loss, point, problem.lasso, *settings, plan.memory, is_done)
        else:
            found = minimize(objective, point, *settings, None, plan.memory, is_done)
    finally:
        run.progress.close()
    x = run.best_or(found.x)
    value = found.value if x is found.x else loss.value(x) + problem.penalty(x)
    return run.outcome(x, value, found.converged)


def _descend(
    problem: Problem, plan: Plan, rule: Rule, start: Floats, held_out: Problem | None
) -> Outcome:
    from fastglm.structured.stochastic import Stepper

    perceptron, rng = rule is PERCEPTRON, as_generator(plan.random_state)
    loss, rounding = Loss(problem, perceptron), 1e-6 * problem.weights.sum()
    for caution in rule.cautions:
        run, x, stopped = _Run(plan, held_out), start, False
        epochs = Stepper(problem, rule, perceptron, start, rng, caution).epochs(plan.max_steps)
        try:
            for epoch, (value, x) in enumerate(epochs, start=1):
                run.progress.record(value + problem.penalty(x), done=epoch / plan.max_steps)
                if not math.isfinite(run.progress.values[-1]) or (stopped := run.is_done(x)):
                    break
        finally:
            run.progress.close()
        x = run.best_or(x)
        if perceptron:
            if not np.isfinite(x).all():
                raise NotFinite
            return run.outcome(x, loss.value(x), stopped)
        point = loss.evaluate(x, True)
        value = point.value + dot(problem.lasso, np.abs(x))
        if value <= problem.loss_at_zero * (1.01 if rule.is_automatic else 2) + rounding:
            slope = least_subgradient(x, point.gradient, problem.lasso)
            gap = 0.5 * dot(slope, slope / (point.details + problem.ridge + 1e-300))
            return run.outcome(x, value, stopped or gap <= NEAR_ENOUGH * value)
    way_out = "Use L-BFGS" if rule.is_automatic else "Use a smaller rate, or learning_rate='auto'"
    raise DivergenceError(
        f"{type(rule).__name__} diverged with learning_rate={rule.learning_rate!r}. {way_out}."
    )
