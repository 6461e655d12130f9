"""Gradient descent, one coefficient at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fastglm.reference.design import Rows, Vector
from fastglm.reference.families import RowLoss
from fastglm.reference.linear import sums


@dataclass
class Coefficient:
    rule: str
    ridge: float = 0.0
    lasso: float = 0.0
    # Whether L1 shrinkage that could not be paid carries over.
    carry: bool = True
    value: float = 0.0
    first: float = 0.0
    second: float = 0.0
    owed: float = 0.0
    paid: float = 0.0
    steps: int = 0

    def step(self, gradient: float, rate: float, t: int) -> None:
        """The t-th step, counted from 1, with each rule's default constants."""
        g = gradient + self.ridge * self.value
        if self.rule == "sgd":
            direction = g
        elif self.rule in ("momentum", "nesterov"):
            self.first = 0.9 * self.first + g
            direction = self.first if self.rule == "momentum" else g + 0.9 * self.first
        elif self.rule == "adagrad":
            self.second += g**2
            direction = g / (math.sqrt(self.second) + 1e-10)
        elif self.rule == "rmsprop":
            self.second = 0.99 * self.second + 0.01 * g**2
            direction = g / (math.sqrt(self.second) + 1e-8)
        else:
            self.first = 0.9 * self.first + 0.1 * g
            self.second = 0.999 * self.second + 0.001 * g**2
            direction = self.first / (1 - 0.9**t) / (math.sqrt(self.second / (1 - 0.999**t)) + 1e-8)
        self.value -= rate * direction
        self._shrink(self._reach(rate, t))
        self.steps = t

    def catch_up(self, rate: float, t: int, upto: int) -> None:
        """At the pace of step t, the penalties alone of the skipped steps up to `upto`."""
        skipped, reach = upto - self.steps, self._reach(rate, t)
        self.value *= max(1 - reach * self.ridge, 0) ** skipped
        self._shrink(reach * skipped)
        self.steps = upto

    def _reach(self, rate: float, t: int) -> float:
        if self.rule in ("sgd", "momentum", "nesterov"):
            return rate if self.rule == "sgd" else rate / (1 - 0.9)
        square = self.second / (1 - 0.999**t if self.rule == "adam" else 1)
        epsilon = 1e-10 if self.rule == "adagrad" else 1e-8
        return rate / (math.sqrt(square) + epsilon) if square else 0.0

    def _shrink(self, reach: float) -> None:
        self.owed, self.paid = self.carry * self.owed + reach * self.lasso, self.carry * self.paid
        before = self.value
        if before > 0:
            self.value = max(before - self.owed - self.paid, 0)
        else:
            self.value = min(before + self.owed - self.paid, 0)
        self.paid += self.value - before


def run_epoch(
    coef: list[list[Coefficient]],
    rows: Rows,
    row_loss: RowLoss,
    y: Rows,
    weights: Vector,
    offset: Rows,
    batches: Sequence[Sequence[int]],
    rate: float,
    lazy: bool = False,
) -> list[list[list[float]]]:
    """The coefficients after each step. With `lazy`, a column moves only with its non-zeros."""
    k, t, path = len(coef[0]), coef[0][0].steps, []
    for batch in batches:
        t += 1
        moving = [j for j in range(len(coef)) if not lazy or any(rows[i][j] for i in batch)]
        for j in moving[1:] if lazy else []:
            for b in coef[j]:
                b.catch_up(rate, t, t - 1)
        _, gradient, _ = sums(
            [rows[i] for i in batch],
            row_loss,
            [y[i] for i in batch],
            [weights[i] / len(batch) for i in batch],
            [offset[i] for i in batch],
            [[b.value for b in column] for column in coef],
        )
        for j in moving:
            for c, b in enumerate(coef[j]):
                b.step(gradient[j * k + c], rate, t)
        path.append([[b.value for b in column] for column in coef])
    for column in coef[1:] if lazy else []:
        for b in column:
            b.catch_up(rate, t, t)
    return path
