"""The Numba loop of gradient descent, compiled for each combination of rule and kind of rows."""

from collections.abc import Callable
from functools import cache
from typing import Any

from fastglm.core.jit import call_at, doubles_at, kernel, prefetch, source_stamp, words_at
from fastglm.linear import _batches
from fastglm.optim import updates
from fastglm.optim.rules import ADAM
from fastglm.optim.slots import IN_BATCH, LEFT_IN_EPOCH, N_TOUCHED, STEPS, Slots
from fastglm.optim.updates import Pace, catch_up, update

TILE_ROWS = int(_batches.TILE_ROWS)


@cache
def compile_steps(
    slots: Slots, one_predictor: bool, per_sample: bool, sparse: bool
) -> Callable[..., float]:
    """The loop over one chunk of rows. It returns their summed loss.

    `dense` holds a (k, width) plane for each slot, then one for the batch's gradient. `indexed`
    holds a record for each sparse column and predictor: the slots, the number of steps that it is
    up to date with, and for batches its gradient.
    """
    stamp = source_stamp(updates)
    rule, first, second, total, lasso, size = slots
    record = size + (1 if per_sample else 2)

    def steps(chunk: Any, n_rows: int, state: Any, shape: Any, numbers: Any) -> float:
        forward, backward, context = chunk[0], chunk[1], chunk[2]
        x, eta, residual = doubles_at(chunk[3]), doubles_at(chunk[4]), doubles_at(chunk[5])
        starts, columns, values = words_at(chunk[6]), words_at(chunk[7]), doubles_at(chunk[8])
        dense, indexed = doubles_at(state[0]), doubles_at(state[1])
        touched, counters = words_at(state[2]), words_at(state[3])
        k, width, n_indexed, batch_size = (
            1 if one_predictor else shape[0],
            shape[1],
            shape[2],
            shape[3],
        )
        rate, memory, square_memory, epsilon, carry = numbers
        step, in_batch = counters[STEPS], counters[IN_BATCH]
        left, n_touched = counters[LEFT_IN_EPOCH], counters[N_TOUCHED]
        layout, plane = Slots(rule, first, second, total, lasso, size), k * width
        faded, square_faded = 0.0, 0.0
        if rule == ADAM:
            faded, square_faded = memory ** (step + 1.0), square_memory ** (step + 1.0)
        pace = Pace(rate, memory, square_memory, epsilon, carry, 1.0, 1.0)
        row, loss = 0, 0.0 * stamp

        while row < n_rows:
            if rule == ADAM:
                debias, square_debias = 1 / (1 - faded), 1 / (1 - square_faded)
                pace = Pace(rate, memory, square_memory, epsilon, carry, debias, square_debias)
            count = 1 if per_sample else min(TILE_ROWS, n_rows - row, batch_size - in_batch)

            # eta = sum of x[j] w[j], once each w[j] has had the penalties of the steps it missed
            for i in range(count):
                for c in range(k):
                    product = 0.0
                    if sparse:
                        for t in range(starts[row + i], starts[row + i + 1]):
                            at = (columns[t] * k + c) * record
                            skipped = step - indexed[at + size]
                            if per_sample or skipped >= 0:
                                catch_up(layout, pace, indexed, at, skipped)
                                indexed[at + size] = step + 1
                                if not per_sample:
                                    touched[n_touched] = at
                                    n_touched += 1
                            product += values[t] * indexed[at]
                    eta[c * TILE_ROWS + i] = product
            if sparse and per_sample and row + 1 < n_rows:
                # These loads arrive while the family's long chain of arithmetic runs.
                for t in range(starts[row + 1], starts[row + 2]):
                    prefetch(state[1] + 8 * columns[t] * k * record)
            loss += call_at(forward, context, row, count)

            # gradient[j] = mean over the batch of x[j] d loss / d eta
            if per_sample:
                for c in range(k):
                    slope = residual[c * TILE_ROWS]
                    for j in range(width):
                        update(
                            layout, pace, dense, c * width + j, plane, slope * x[row * width + j]
                        )
                    if sparse:
                        for t in range(starts[row], starts[row + 1]):
                            at = (columns[t] * k + c) * record
                            update(layout, pace, indexed, at, 1, slope * values[t])
            else:
                call_at(backward, context, row, count)
                if sparse:
                    for i in range(count):
                        for t in range(starts[row + i], starts[row + i + 1]):
                            for c in range(k):
                                at = (columns[t] * k + c) * record + size + 1
                                indexed[at] += values[t] * residual[c * TILE_ROWS + i]
            row, left, in_batch = row + count, left - count, in_batch + count
            if not per_sample:
                if in_batch < batch_size and left:
                    continue
                share = 1 / in_batch
                for j in range(plane):
                    update(layout, pace, dense, j, plane, share * dense[size * plane + j])
                    dense[size * plane + j] = 0.0
                if sparse:
                    for t in range(n_touched):
                        at = touched[t]
                        update(layout, pace, indexed, at, 1, share * indexed[at + size + 1])
                        indexed[at + size + 1] = 0.0
            step, in_batch, n_touched = step + 1, 0, 0
            if rule == ADAM:
                # Subnormal numbers are slow, and these no longer matter.
                faded = faded * memory if faded > 1e-30 else 0.0
                square_faded = square_faded * square_memory if square_faded > 1e-30 else 0.0

        if sparse and not left:
            for j in range(n_indexed * k):
                catch_up(layout, pace, indexed, j * record, step - indexed[j * record + size])
                indexed[j * record + size] = step
        counters[STEPS], counters[IN_BATCH] = step, in_batch
        counters[LEFT_IN_EPOCH], counters[N_TOUCHED] = left, n_touched
        return loss

    flags = (*slots, one_predictor, per_sample, sparse)
    return kernel(steps, "_".join(str(int(flag)) for flag in flags))
