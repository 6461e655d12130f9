"""One pool of threads for all kernels, which are serial and release the GIL.

Costs are rough estimates of single-core nanoseconds.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from fastglm.backends._turns import Bell
from fastglm.core.settings import thread_count

State = TypeVar("State")
Item = TypeVar("Item")

# Handing over a share takes about a fifth of this, or for a sleeping thread a half.
MIN_SHARE_COST = 40e3
# The calling thread takes this much more than the others, which start later.
HEAD_START = 5e3
# The calling thread returns to Python, and so sees Ctrl-C, at least this often.
MAX_SLICE_COST = 50e6


# The shares of one job that no thread has claimed yet.
Unclaimed = deque[Callable[[], None]]


def _run_one(shares: Unclaimed) -> bool:
    try:
        share = shares.popleft()
    except IndexError:
        return False
    share()
    return True


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.workers: list[tuple[Bell, deque[Unclaimed]]] = []
        self.lock = threading.Lock()
        self.blas_lock = threading.RLock()
        self.local = threading.local()

    def offer(self, shares: Unclaimed) -> None:
        """Call a thread for each share."""
        count = len(shares)
        with self.lock:
            while len(self.workers) < count:
                worker: tuple[Bell, deque[Unclaimed]] = Bell(), deque()
                threading.Thread(None, self._serve, "fastglm", worker, daemon=True).start()
                self.workers.append(worker)
        for bell, offers in self.workers[:count]:
            offers.append(shares)
            bell.ring()

    def _serve(self, bell: Bell, offers: deque[Unclaimed]) -> None:
        # Work started from a worker stays on it; waiting for the pool could deadlock.
        self.local.busy = True
        while True:
            bell.wait()
            while offers:
                _run_one(offers.popleft())


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def share_out(
    n_items: int,
    item_cost: float,
    new_state: Callable[[], State],
    add: Callable[[State, int, int], object],
    state_cost: float = 0.0,
) -> list[State]:
    """Call `add(state, start, stop)` over all items, with a state for each thread.

    Shares are fixed runs of items, and states come back in their order, so sums are repeatable.
    """
    worthwhile = int(n_items * item_cost / (MIN_SHARE_COST + state_cost))
    if worthwhile < 2 and n_items * item_cost < MAX_SLICE_COST:
        add(only := new_state(), 0, n_items)
        return [only]
    was_busy = getattr(_pool.local, "busy", False)
    n_shares = 1 if was_busy else max(1, min(worthwhile, n_items, thread_count()))
    lead = min(int(HEAD_START / item_cost), n_items // (2 * n_shares))
    ends = [0, *(lead + (n_items - lead) * share // n_shares for share in range(1, n_shares + 1))]
    slice_size = int(MAX_SLICE_COST / item_cost) + 1
    states: list[Any] = [None] * n_shares
    failures: list[BaseException] = []
    finished = Bell()

    def run(share: int) -> None:
        try:
            state = states[share] = new_state()
            first, last = ends[share : share + 2]
            for start in range(first, last, slice_size):
                if not failures:
                    add(state, start, min(start + slice_size, last))
        except BaseException as error:
            failures.append(error)
        finished.ring()

    others: Unclaimed = deque([partial(run, share) for share in range(1, n_shares)])
    try:
        _pool.offer(others)
        _pool.local.busy = was_busy or n_shares > 1
        run(0)
        while _run_one(others):
            pass
        for _ in range(n_shares):
            finished.wait()
    except BaseException as error:
        failures.append(error)
    finally:
        _pool.local.busy = was_busy
    if failures:
        raise failures[0]
    return states


@contextmanager
def serially() -> Iterator[None]:
    """Keep work off the pool, on a thread that someone else's pool has started."""
    was_busy, _pool.local.busy = getattr(_pool.local, "busy", False), True
    try:
        yield
    finally:
        _pool.local.busy = was_busy


def parallel_map(
    function: Callable[[Item], State], items: Sequence[Item], item_cost: float
) -> list[State]:
    def add(results: list[State], start: int, stop: int) -> None:
        results.extend(map(function, items[start:stop]))

    shares: list[list[State]] = share_out(len(items), item_cost, list, add)
    return [result for share in shares for result in share]
