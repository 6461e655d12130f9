"""Stochastic gradient ascent on the likelihood, and the averaged perceptron.

A group of weights pays its penalty only in the batches that touch it, in equal parts that add up
to the whole over an epoch. So a step costs no more than its batch's features.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastglm.backends.threads import MAX_SLICE_COST
from fastglm.core.types import Floats
from fastglm.optim.rules import ADAGRAD, ADAM, RMSPROP, Rule
from fastglm.optim.slots import RIDGE, Slots
from fastglm.structured._sums import zeros_on_a_line
from fastglm.structured.problem import Problem
from fastglm.structured.steps import compile_steps

# How far the first step of an adaptive rule moves a weight, if its feature acts alone.
FIRST_MOVE = {ADAGRAD: 3.0, RMSPROP: 0.1, ADAM: 0.5}


class Stepper:
    def __init__(
        self,
        problem: Problem,
        rule: Rule,
        perceptron: bool,
        start: Floats,
        rng: "np.random.Generator",
        caution: float = 1.0,
    ) -> None:
        self.problem, self.rule, self.perceptron, self.rng = problem, rule, perceptron, rng
        n_examples, gap = len(problem.weights), -(-problem.size // 8) * 8
        self.batch_size = min(rule.batch_size or n_examples, n_examples)
        self.slots = slots = Slots.of(rule.code, False, bool(problem.lasso.any()))
        self.planes = zeros_on_a_line((slots.size + 2) * gap).reshape(-1, gap)
        self.planes[0, problem.cells] = start
        self.sums = problem.new_sums(problem.weights, self.planes[0, : problem.size])
        self.sums.perceptron = self.perceptron
        # Batches keep their members, so that each group's touches are known.
        order = rng.permutation(n_examples) if rule.shuffle else np.arange(n_examples)
        addresses = self.sums.batches(order)
        touches = np.maximum(self.sums.count_touches(self.batch_size), 1)

        share = 1.0 if self.perceptron else 1 / (self.batch_size * problem.weights.mean())
        each_touch = problem.by_weight(share / touches)
        self.planes[slots.size, problem.cells] = share
        self.planes[RIDGE, problem.cells] = problem.ridge * each_touch
        if slots.lasso:
            self.planes[slots.lasso, problem.cells] = problem.lasso * each_touch
        self.groups = np.ones((len(touches), 3))
        self.groups[:, 0] = caution * self._rates(share * problem.counts / touches)
        arrays = self.planes, self.sums.gradient_array, self.groups, self.sums.touched_array
        self.places = (*addresses, *(a.ctypes.data for a in (*arrays, problem.group_starts)))
        self.shape, self.steps = (gap, self.batch_size, n_examples), 0.0

    def _rates(self, occurrences: Floats) -> Floats:
        """Each group's rate, from how much of a touching batch's mean loss it has a part in."""
        problem, rule = self.problem, self.rule
        if rule.code in FIRST_MOVE and rule.is_automatic:
            return FIRST_MOVE[rule.code] / np.sqrt(problem.overlap * problem.mean_squares)
        if rule.code in FIRST_MOVE:
            return np.full(len(occurrences), float(rule.learning_rate))
        ridge = np.maximum.reduceat(self.planes[RIDGE], problem.group_starts[:-1]) + 1e-300
        if not rule.is_automatic:
            # A rare group's penalty comes in large parts, which must not overshoot zero.
            return np.minimum(float(rule.learning_rate), 1 / ridge)
        curvature = 0.25 * problem.overlap * occurrences * problem.mean_squares
        return (1 - rule.constants[0]) / (curvature + ridge)

    def epochs(self, count: int) -> Iterator[tuple[float, Floats]]:
        """After each: the sum of every batch's loss before its step, and the weights."""
        cells, first_averaged = self.problem.cells, 0 if self.perceptron else count // 2
        for epoch in range(count):
            if epoch == first_averaged:
                self.planes[-1], self.steps = 0, 0.0
            loss = self._run_epoch(epoch, count)
            if self.perceptron and not loss:
                # No later epoch would change the weights, but each would count in their mean.
                self.steps *= count / (epoch + 1)
            weights = self.planes[0, cells]
            if self.rule.average and epoch >= first_averaged:
                weights -= self.planes[-1, cells] / self.steps
            yield loss, weights

    def _run_epoch(self, epoch: int, n_epochs: int) -> float:
        rule, problem = self.rule, self.problem
        steps = compile_steps(self.slots, rule.average)
        n_batches = math.ceil(len(problem.weights) / self.batch_size)
        batches = self.rng.permutation(n_batches) if rule.shuffle else np.arange(n_batches)
        # An automatic rate also falls within the epoch, so that a few epochs end quietly.
        marks = np.linspace(0, rule.is_automatic, min(n_batches, 32) + 1)
        factors = [rule.rate_factor(epoch, (epoch + mark) / n_epochs) for mark in marks]
        rates = np.interp(np.arange(n_batches), np.linspace(0, n_batches, len(marks)), factors)
        # Python sees Ctrl-C between slices.
        size = math.ceil(n_batches * MAX_SLICE_COST / (3 * problem.unit_cost * problem.offsets[-1]))
        self.sums.loss = 0.0
        for at in range(0, n_batches, size):
            part = slice(at, at + size)
            self.steps = steps(
                self.places, self.shape, batches[part], rates[part], self.steps, rule.constants
            )
        return self.sums.loss
