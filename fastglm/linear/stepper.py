"""The state of gradient descent, and one epoch of it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastglm.backends.threads import MAX_SLICE_COST, parallel_map
from fastglm.core.types import Floats, Indices
from fastglm.families.links import LINKS
from fastglm.linear._batches import Chunk
from fastglm.linear.data import Data, pass_cost
from fastglm.linear.problem import Problem
from fastglm.linear.scaling import Basis, Rates
from fastglm.optim.rules import Rule
from fastglm.optim.slots import LEFT_IN_EPOCH, RIDGE, STEPS, Slots

# Two chunks of about this many values should stay in the shared cache.
CHUNK_VALUES = 400_000
MAX_CHUNK_ROWS = 16_384


def _aligned(values: Floats) -> Floats:
    """The array, or a copy, starting on a cache line."""
    if values.ctypes.data % 64 == 0 and values.flags.writeable:
        return values
    room = np.empty(values.size + 8)
    start = -room.ctypes.data % 64 // 8
    copy = room[start : start + values.size].reshape(values.shape)
    copy[...] = values
    return copy


class Stepper:
    """Plain arrays, laid out as `compile_steps` describes, so it can be copied and pickled."""

    def __init__(self, rule: Rule, basis: Basis, n_dense: int, k: int, lasso: bool) -> None:
        self.rule, self.basis, self.n_dense = rule, basis, n_dense
        self.slots = Slots.of(rule.code, rule.average, lasso)
        self.per_sample = rule.batch_size == 1
        width = -(-len(basis.dense) // 8) * 8
        self.dense = np.zeros((self.slots.size + 1, k, width))
        record = self.slots.size + (1 if self.per_sample else 2)
        self.indexed = np.zeros((len(basis.scales) - n_dense, k, record))
        self.counters = np.zeros(4, dtype=np.intp)
        self.averaged_from = 0

    @classmethod
    def on(cls, problem: Problem, rule: Rule, basis: Basis) -> "Stepper":
        n_dense, k = problem.data.matrix.n_dense, problem.likelihood.predictors
        return cls(rule, basis, n_dense, k, problem.lasso is not None)

    @property
    def steps(self) -> int:
        return int(self.counters[STEPS])

    def suits(self, problem: Problem, rule: Rule) -> bool:
        return rule == self.rule and (problem.lasso is not None) == (self.slots.lasso > 0)

    def plane(self, slot: int) -> Floats:
        values = np.empty((len(self.basis.scales), self.dense.shape[1]))
        values[self.n_dense :] = self.indexed[:, :, slot]
        values[self.basis.dense] = self.dense[slot, :, : len(self.basis.dense)].T
        return values

    def set_plane(self, slot: int, values: Floats) -> None:
        self.indexed[:, :, slot] = values[self.n_dense :]
        self.dense[slot, :, : len(self.basis.dense)] = values[self.basis.dense].T

    def coef(self, averaged: bool = False) -> Floats:
        """(columns, k), in the user's coordinates."""
        count = self.steps - self.averaged_from
        with np.errstate(all="ignore"):  # divergence is reported by the caller
            if averaged and self.slots.total and count:
                return self.basis.to_user(self.plane(self.slots.total) / count)
            return self.basis.to_user(self.plane(0))

    def move(self, coef: Floats, basis: Basis, problem: Problem) -> None:
        """Stand at these coefficients, in this basis, under this problem's penalties."""
        average, self.basis = self.coef(averaged=True), basis
        self.set_plane(0, basis.from_user(coef))
        if self.slots.total:
            self.set_plane(
                self.slots.total, basis.from_user(average) * (self.steps - self.averaged_from)
            )
        scales = basis.scales[:, None]
        ridge = 0 * coef if problem.ridge is None else problem.ridge.reshape(coef.shape)
        self.set_plane(RIDGE, ridge * scales**2)
        if problem.lasso is not None:
            self.set_plane(self.slots.lasso, problem.lasso.reshape(coef.shape) * scales)

    def restart_average(self) -> None:
        if self.slots.total:
            self.dense[self.slots.total], self.indexed[:, :, self.slots.total] = 0, 0
            self.averaged_from = self.steps

    def epoch_runner(
        self, problem: Problem, data: Data, mean_weight: float
    ) -> Callable[[Indices, Callable[[float], Rates]], float]:
        """A function that runs one epoch over rows in a given order and returns their mean loss.

        Its second argument maps the share of the epoch that is done to the rates.
        """
        from fastglm.linear.steps import compile_steps

        assert data.y is not None
        matrix, y, basis, k = data.matrix.shifted(None), data.y, self.basis, self.dense.shape[1]
        self.dense, self.indexed = _aligned(self.dense), _aligned(self.indexed)
        self.counters = self.counters.copy()
        slots = np.full(matrix.n_columns, len(basis.dense))
        slots[basis.dense] = np.arange(len(basis.dense))
        centres = (basis.centres * basis.scales)[basis.dense]
        row_cost = pass_cost(matrix, k) + k * (20 + 2 * matrix.entries_per_row)
        row_values = self.dense.shape[2] + 2 * matrix.entries_per_row + 2 * k
        capacity = int(min(CHUNK_VALUES / row_values, MAX_SLICE_COST / row_cost, MAX_CHUNK_ROWS))
        capacity = min(capacity + 1, matrix.n_rows)
        chunks = [
            Chunk(
                problem.likelihood,
                capacity,
                int(capacity * matrix.entries_per_row) + 1,
                slots,
                basis.scales,
                centres,
                self.dense[0],
                self.dense[-1],
                LINKS[problem.link].unitless,
            )
            for _ in range(2)
        ]
        touched = np.empty(0 if self.per_sample else len(self.indexed) * k, dtype=np.intp)
        arrays = (self.dense, self.indexed, touched, self.counters)
        batch = min(self.rule.batch_size or matrix.n_rows, matrix.n_rows)
        shape = (k, self.dense.shape[2], len(self.indexed), int(batch))
        memory, square_memory, _ = map(float, self.rule.constants)
        carry = float(self.rule.batch_size is not None)
        sparse = len(self.indexed) > basis.n_cuts
        steps = compile_steps(self.slots, k == 1, self.per_sample, sparse)

        def fill(chunk: Chunk, rows: Indices) -> float:
            chunk.fill(matrix, rows, y, data.weights, 1 / mean_weight, data.offset)
            return 0.0

        def run(order: Indices, rates_at: Callable[[float], Rates]) -> float:
            state = tuple(array.ctypes.data for array in arrays)
            self.counters[LEFT_IN_EPOCH] = len(order)
            current, following = chunks
            done, loss = 0, fill(current, order)
            while done < len(order):
                rate, damping, epsilon = rates_at(done / len(order))
                numbers = (float(rate), memory, square_memory, float(epsilon), carry)
                done += current.count
                # Steps must follow one another, but a second core can fetch the next rows.
                jobs = [
                    partial(steps, current.addresses(damping), current.count, state, shape, numbers)
                ]
                if done < len(order):
                    jobs.append(partial(fill, following, order[done:]))
                loss += sum(parallel_map(lambda job: job(), jobs, current.count * row_cost))
                current, following = following, current
            return loss * mean_weight / data.total_weight

        return run
