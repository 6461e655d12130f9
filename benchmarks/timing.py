"""Timing one contender fairly, and without waiting long for a slow one."""

import gc
import signal
import time
import warnings
from contextlib import contextmanager

# A peer whose first run takes this many seconds is not run again. Up to that, first runs
# can be twice as slow as later ones.
SLOW = 10.0


class OutOfTime(BaseException):
    """Not an `Exception`, so that no library catches it."""


def wait_until_idle():
    """Free the last contender's memory, and let its threads stop spinning."""
    gc.collect(1)
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


class Stopwatch:
    """Each call runs the work, and keeps its time and its result."""

    def __init__(self, work):
        self.work, self.durations, self.outcome = work, [], None

    def __call__(self):
        self.outcome = None
        start = time.perf_counter()
        self.outcome = self.work()
        self.durations.append(time.perf_counter() - start)


@contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@contextmanager
def at_most(seconds):
    """Raises `OutOfTime` at the first line of Python after that long."""

    def stop(*_):
        raise OutOfTime

    earlier = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
