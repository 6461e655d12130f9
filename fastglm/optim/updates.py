"""Each rule's step for one coefficient, for Numba kernels to inline.

A coefficient's state is a few slots, `gap` apart from `p[at]`: its value, its ridge, and whatever
else its `Slots` lists.
"""

import math
from typing import Any, NamedTuple

from fastglm.core.jit import inlined
from fastglm.optim.rules import ADAGRAD, ADAM, NESTEROV, PLAIN
from fastglm.optim.slots import RIDGE, Slots


class Pace(NamedTuple):
    """The numbers of one step."""

    rate: float
    memory: float
    square_memory: float
    epsilon: float
    # 1 if unpaid L1 shrinkage carries over to later steps, else 0.
    carry: float
    # Adam's corrections for starting at zero; 1 for other rules.
    debias: float
    square_debias: float


@inlined
def _reach(slots: Slots, pace: Pace, p: Any, at: int, gap: int) -> float:
    """How far a steady unit gradient moves this coefficient in one step."""
    if slots.second:
        square = p[at + slots.second * gap] * pace.square_debias
        return pace.rate / (math.sqrt(square) + pace.epsilon) if square > 0 else 0.0
    return pace.rate / (1 - pace.memory) if slots.first else pace.rate


@inlined
def _shrink(slots: Slots, pace: Pace, p: Any, at: int, gap: int, w: float, reach: float) -> float:
    # The cumulative L1 penalty of Tsuruoka, Tsujii and Ananiadou (2009): what a coefficient at
    # zero cannot pay is owed, so noise does not lift it off zero. Without carry this is ISTA.
    lasso = at + slots.lasso * gap
    owed = pace.carry * p[lasso + gap] + reach * p[lasso]
    paid = pace.carry * p[lasso + 2 * gap]
    shrunk = max(w - (owed + paid), 0.0) if w > 0 else min(w + (owed - paid), 0.0)
    p[lasso + gap], p[lasso + 2 * gap] = owed, paid + (shrunk - w)
    return shrunk


@inlined
def update(slots: Slots, pace: Pace, p: Any, at: int, gap: int, gradient: float) -> None:
    """One step, given the gradient of the loss."""
    rule, w = slots.rule, p[at]
    g = gradient + p[at + RIDGE * gap] * w
    direction = g
    if slots.first:
        m = pace.memory * p[at + slots.first * gap] + ((1 - pace.memory) * g if rule == ADAM else g)
        p[at + slots.first * gap] = m
        direction = g + pace.memory * m if rule == NESTEROV else m * pace.debias
    if slots.second:
        fresh = 1.0 if rule == ADAGRAD else 1 - pace.square_memory
        v = pace.square_memory * p[at + slots.second * gap] + fresh * g * g
        p[at + slots.second * gap] = v
        direction /= math.sqrt(v * pace.square_debias) + pace.epsilon
    w -= pace.rate * direction
    if slots.lasso:
        w = _shrink(slots, pace, p, at, gap, w, _reach(slots, pace, p, at, gap))
    if slots.total:
        p[at + slots.total * gap] += w
    p[at] = w


@inlined
def catch_up(slots: Slots, pace: Pace, p: Any, at: int, skipped: float) -> None:
    """The penalties of steps in which a coefficient had no data. Its slots are adjacent."""
    # w *= (1 - a)^skipped, by the binomial series while that is exact to rounding
    reach = pace.rate if slots.rule == PLAIN else _reach(slots, pace, p, at, 1)
    a = reach * p[at + RIDGE]
    z = a * skipped
    if z < 2e-3:
        kept = 1 - z * (1 - (z - a) * 0.5 * (1 - (z - 2 * a) * (1 / 3) * (1 - (z - 3 * a) * 0.25)))
    else:
        kept = math.exp(skipped * math.log1p(-a)) if a < 1 else 0.0
    w = p[at] * kept
    if slots.lasso:
        w = _shrink(slots, pace, p, at, 1, w, reach * skipped)
    if slots.total:
        p[at + slots.total] += w * skipped
    p[at] = w
