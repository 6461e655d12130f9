"""Where each part of a rule's state lies. Unlike `updates.py`, this needs no Numba."""

from typing import NamedTuple

from fastglm.optim.rules import ADAGRAD, ADAM, MOMENTUM, NESTEROV

# Places in the array of counters, which lets a batch or an epoch span several calls.
STEPS, IN_BATCH, LEFT_IN_EPOCH, N_TOUCHED = range(4)
# The slot after a coefficient's value.
RIDGE = 1


class Slots(NamedTuple):
    """The rule, and the slot of each part of the state; 0 for a part that is not kept."""

    rule: int
    first: int  # the moving gradient
    second: int  # the moving squared gradient
    total: int  # the sum of the values after each step
    lasso: int  # the L1 strength; then the L1 shrinkage owed so far; then that paid, with its sign
    size: int

    @classmethod
    def of(cls, rule: int, average: bool, lasso: bool) -> "Slots":
        places, size = [], 2
        for width in (rule in (MOMENTUM, NESTEROV, ADAM), rule >= ADAGRAD, average, 3 * lasso):
            places.append(size if width else 0)
            size += width
        return cls(rule, places[0], places[1], places[2], places[3], size)
