"""One two-class SVM with a kernel: how its rounds of SMO are sized and shared among threads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastglm.backends.threads import share_out
from fastglm.core.progress import Progress
from fastglm.core.types import Floats, Indices
from fastglm.kernel._smo import Smo
from fastglm.pairwise.operator import Operator

# Up to this many rows are one working set, which costs little to solve almost to rounding.
ONE_SET, POLISHED = 256, 1e-11
# Nanoseconds for a kernel value, above which it is quicker to keep it than to compute it again.
WORTH_CACHING = 1.0
# From this many rows, one problem keeps several threads busy.
WORTH_SHARING = 6000


class Machine(NamedTuple):
    """The decision is `intercept` + `coef` times the rows' kernel values, or times x."""

    coef: Floats
    intercept: float
    objective: float
    n_steps: int
    converged: bool


def intercept_of(a: Floats, low: Floats, high: Floats, gradient: Floats) -> float:
    """The gradient of the free rows, or without any the middle of what the others allow."""
    rising, falling = a < high, a > low
    free = gradient[rising & falling]
    if len(free):
        return float(free.sum() / len(free))
    ends = [gradient[rising].max(initial=-np.inf), gradient[falling].min(initial=np.inf)]
    return float(np.mean([end for end in ends if np.isfinite(end)] or 0))


def working_set_size(n_rows: int, cached: bool) -> int:
    if n_rows <= ONE_SET:
        return n_rows
    # A cache computes a whole row for every member, needed or not.
    return 128 if n_rows < 3000 else 256 if cached or n_rows < WORTH_SHARING else 1024


@dataclass(slots=True)
class Dual:
    """Maximise y'a - a'Ka / 2 over low <= a <= high with sum(a) fixed, for some centres."""

    operator: Operator
    rows: Indices
    low: Floats
    high: Floats
    a: Floats
    # y - Ka
    gradient: Floats
    n_steps: int = 0

    def ascend(
        self, tol: float, max_steps: int, cache_bytes: float, report: Callable[[float], None]
    ) -> bool:
        """Returns whether the violation fell to `tol`. It is reported now and then."""
        operator, n = self.operator, len(self.rows)
        cached = operator.cost > WORTH_CACHING and n > ONE_SET
        capacity = working_set_size(n, cached)
        cache_rows = int(cache_bytes / (n * operator.rows.itemsize))
        cache_rows = cache_rows if cached and cache_rows >= min(4 * capacity, n) else 0
        problem = (self.rows, self.low, self.high, self.a, self.gradient)
        smo = Smo(operator.tiling, operator.rows, *problem, capacity, cache_rows)
        self.gradient = smo.gradient
        # Enough rounds to outweigh a look for settled rows, and few enough to see Ctrl-C.
        n_rounds = max(4 * n // capacity, 10) if n < WORTH_SHARING else 5
        while self._advance(smo, tol, n_rounds, max_steps - self.n_steps, cache_rows > 0):
            report(smo.measure())
            if not cache_rows and n > 2 * capacity:
                self._ascend_unsettled(smo, max(tol, smo.violation / 30), max_steps - smo.n_steps)
        converged = smo.measure() <= tol
        if converged and n <= ONE_SET:
            smo.run(POLISHED, 1, max_steps - self.n_steps)
        self.n_steps += smo.n_steps
        return converged

    def _advance(self, smo: Smo, tol: float, n_rounds: int, max_steps: int, cached: bool) -> bool:
        """`Smo.run`, on all threads if there are enough rows."""
        if len(self.rows) < WORTH_SHARING:
            return smo.run(tol, n_rounds, max_steps)
        lanes, cost = len(self.rows) / smo.n_strips, self.operator.cost
        for _ in range(n_rounds):
            if not smo.measure() > tol or smo.n_steps >= max_steps:
                return False
            smo.select()
            _over_strips(smo, smo.fill, smo.n_missing * lanes * cost)
            smo.optimise(tol)
            if not smo.n_moved:
                return False
            _over_strips(smo, smo.update, smo.n_moved * lanes * (0.2 if cached else cost))
        return True

    def _ascend_unsettled(self, smo: Smo, tol: float, max_steps: int) -> None:
        """If most rows are at a bound and have no partner to leave it with, solve the others."""
        a, gradient, operator = self.a, self.gradient, self.operator
        can_rise = (a < self.high) & (gradient >= smo.bottom)
        at = np.flatnonzero(can_rise | ((a > self.low) & (gradient <= smo.top)))
        if not 2 <= len(at) <= len(a) / 2:
            return
        part = Dual(operator, self.rows[at], self.low[at], self.high[at], a[at], gradient[at])
        part.ascend(tol, max_steps - self.n_steps, 0, lambda _: None)
        moves, a[at] = part.a - a[at], part.a
        self.n_steps += part.n_steps
        if len(moved := np.flatnonzero(moves)):
            movers = Operator(operator.form, operator.centers[part.rows[moved]])
            gradient -= movers.product(operator.centers[self.rows], moves[moved])


def _over_strips(smo: Smo, work: Callable[[int, int], None], strip_cost: float) -> None:
    share_out(smo.n_strips, strip_cost, lambda: None, lambda _, first, last: work(first, last))


def solve_dual(
    operator: Operator,
    rows: Indices,
    signs: Floats,
    costs: Floats,
    tol: float,
    max_steps: int,
    cache_bytes: float,
    progress: Progress,
) -> Machine:
    """The SVM on these of the operator's centres, with each alpha between 0 and its cost."""
    low, high = np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)
    dual = Dual(operator, rows, low, high, np.zeros(len(rows)), signs)

    def objective() -> float:
        return float(dual.a @ (signs + dual.gradient)) / 2

    converged = dual.ascend(
        tol, max_steps, cache_bytes, lambda violation: progress.record(objective(), violation, tol)
    )
    intercept = intercept_of(dual.a, low, high, operator.checked(dual.gradient))
    return Machine(dual.a, intercept, objective(), dual.n_steps, converged)
