"""The Numba loop of stochastic training. It steps only the groups of weights that a batch has."""

from collections.abc import Callable
from functools import cache
from typing import Any

from fastglm.core.jit import call_at, doubles_at, kernel, source_stamp, words_at
from fastglm.optim import updates
from fastglm.optim.rules import ADAM
from fastglm.optim.slots import Slots
from fastglm.optim.updates import Pace, update


@cache
def compile_steps(slots: Slots, averaged: bool) -> Callable[..., float]:
    """`planes` has a row for each slot; then each cell's share of the gradient, 0 where it is no
    weight; then, if `averaged`, the sum of each change times the number of steps before it.
    `groups` has each group's factor for the rate, and for Adam its two fading terms.
    """
    stamp, (rule, first, second, total, lasso, size) = source_stamp(updates), slots

    def steps(
        places: Any, shape: Any, batches: Any, rates: Any, step: float, numbers: Any
    ) -> float:
        planes, gradient, groups = (
            doubles_at(places[2]),
            doubles_at(places[3]),
            doubles_at(places[4]),
        )
        touched, group_starts = words_at(places[5]), words_at(places[6])
        gap, batch_size, n_examples = shape
        memory, square_memory, epsilon = numbers
        layout = Slots(rule, first, second, total, lasso, size)
        for b in range(len(batches)):
            start = batches[b] * batch_size
            n_touched = call_at(places[0], places[1], start, min(batch_size, n_examples - start))
            for k in range(int(n_touched)):
                group = touched[k]
                debias = square_debias = 1.0
                if rule == ADAM:
                    for j, fading in ((3 * group + 1, memory), (3 * group + 2, square_memory)):
                        groups[j] = groups[j] * fading if groups[j] > 1e-30 else 0.0
                    debias = 1 / (1 - groups[3 * group + 1])
                    square_debias = 1 / (1 - groups[3 * group + 2])
                rate = rates[b] * groups[3 * group]
                pace = Pace(rate, memory, square_memory, epsilon, 1.0, debias, square_debias)
                for at in range(group_starts[group], group_starts[group + 1]):
                    before = planes[at]
                    update(layout, pace, planes, at, gap, gradient[at] * planes[size * gap + at])
                    gradient[at] = 0.0
                    if averaged:
                        planes[(size + 1) * gap + at] += step * (planes[at] - before)
            step += 1.0
        return step + 0.0 * stamp

    return kernel(steps, "_".join(str(int(flag)) for flag in (*slots, averaged)))
