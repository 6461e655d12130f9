"""Gradient descent over a stream, a batch at a time."""

from dataclasses import dataclass

import numpy as np

from fastglm.core.errors import InputError, ParameterError
from fastglm.core.types import Floats
from fastglm.families.distributions import NegativeBinomial
from fastglm.linear._passes import MEAN
from fastglm.linear.problem import Problem
from fastglm.linear.scaling import Basis, Rates, Survey
from fastglm.linear.stepper import Stepper
from fastglm.linear.stochastic import (
    as_minimum,
    cold_start,
    divergence,
    intercept_loss,
    loss_at,
    rounding_loss,
    row_order,
)
from fastglm.linear.strategy import Settings
from fastglm.optim.objective import Minimum
from fastglm.optim.rules import ADAGRAD, Rule

# An automatic rate falls as 1 / (1 + steps / this).
STEADY_STEPS = 100
# The basis and the rate follow the data until this many rows have passed.
SURVEYED_ROWS = 100_000


@dataclass
class Stream:
    """What `partial_fit` keeps between calls. Its size does not depend on the rows seen."""

    stepper: Stepper
    rng: np.random.Generator
    # The intercepts of the start, which the stream has to beat.
    origin: Floats
    rates: Rates
    survey: Survey | None = None
    calls: int = 0
    n_rows: int = 0
    # Weighted sums over the rows so far: of 1, y, the objective met, and the loss at the origin.
    weight: float = 0.0
    y_total: Floats | float = 0.0
    objective_total: float = 0.0
    origin_total: float = 0.0
    # For a negative binomial's dispersion: sums of (y - mean)^2 - y, and of mean^2.
    excess_total: float = 0.0
    square_total: float = 0.0

    @classmethod
    def begin(
        cls, problem: Problem, rule: Rule, settings: Settings, warm: Floats | None
    ) -> "Stream":
        if rule.schedule == "cosine" or rule.early_stopping:
            raise ParameterError(
                "A stream has no known end, so partial_fit takes neither schedule='cosine' nor "
                "early_stopping. Use decay instead."
            )
        cold, basis = cold_start(problem, rule), Basis.plain(problem)
        if problem.likelihood.coupled:
            cold[:] = 0  # the first batch may lack some classes
        if rule.is_automatic:
            basis = Survey.of(problem, cold, None).basis(problem, None)
        stepper = Stepper.on(problem, rule, basis)
        stepper.move(cold if warm is None else problem.data.to_user(warm), basis, problem)
        rates = Rates(0.0, 0.0, 1.0) if rule.is_automatic else Rates.given(rule)
        return cls(stepper, settings.generator(), problem.intercepts(cold), rates)

    def advance(self, problem: Problem, settings: Settings) -> tuple[Problem, Minimum]:
        """One epoch over this batch. The problem comes back with any dispersion filled in."""
        if problem.distribution != NegativeBinomial():
            return problem, self._descend(problem, settings)
        problem = problem.with_dispersion(max(self.excess_total, 0.0) / (self.square_total or 1))
        minimum, data = self._descend(problem, settings), problem.data
        means = data.predict(problem.likelihood, minimum.x, MEAN)
        excess, square = data.average(np.stack([(problem.y - means) ** 2 - problem.y, means**2], 1))
        # Later batches count for more, since their means are nearer the truth.
        self.excess_total += self.weight * data.total_weight * float(excess)
        self.square_total += self.weight * data.total_weight * float(square)
        return problem, minimum

    def _descend(self, problem: Problem, settings: Settings) -> Minimum:
        stepper, rule, data = self.stepper, self.stepper.rule, problem.data
        n_rows, basis, coef = data.matrix.n_rows, stepper.basis, stepper.coef()
        if data.matrix.n_dense != stepper.n_dense:
            raise InputError("partial_fit needs its batches all sparse or all dense.")
        if rule.is_automatic and self.n_rows < SURVEYED_ROWS:
            self.survey = Survey.of(problem, coef, self.survey)
            basis = self.survey.basis(problem, basis.dense)
            self.rates = self.survey.rates(problem, basis, rule, visits=0)
        stepper.move(coef, basis, problem)
        self.n_rows, self.weight = self.n_rows + n_rows, self.weight + data.total_weight

        def rates_at(_share: float) -> Rates:
            # AdaGrad's own divisor already grows as the root of the steps.
            power = 0.5 if rule.code == ADAGRAD else 1.0
            slows = rule.is_automatic and rule.schedule == "auto"
            slowing = (1 + slows * stepper.steps / STEADY_STEPS) ** power
            return self.rates.times(rule.rate_factor(self.calls, 0.0) / slowing)

        run = stepper.epoch_runner(problem, data, self.weight / self.n_rows)
        loss = run(row_order(rule, n_rows, self.rng), rates_at)
        coef = problem.without_gauge(stepper.coef(averaged=True))
        penalty = problem.penalty(coef)
        value = loss_at(problem, data, coef) + penalty
        self.calls += 1
        self.y_total += data.total_weight * problem.mean_y()
        self.objective_total += data.total_weight * (loss + value) / 2
        self.origin_total += data.total_weight * intercept_loss(problem, self.origin)
        allowed = 9 * abs(self.origin_total) + self.weight * rounding_loss(self.origin)
        if not self.objective_total - self.origin_total <= allowed:
            raise divergence(rule, self.rates.rate, problem)
        settings.progress.record(loss + penalty)
        return as_minimum(problem, coef, value, converged=False)
