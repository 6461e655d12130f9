"""BLAS on one thread, except for calls that are large enough to gain from more.

NumPy and SciPy each bring a BLAS whose threads spin after a call. Code that goes back and forth
between them and the pool would have three sets of threads fighting for the same cores.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from fastglm.backends.threads import _pool
from fastglm.core.settings import thread_count

# Floating-point operations.
WORTH_THREADS = 5e8
# OpenBLAS's threaded X'X, and so its Cholesky, crash on squares not far beyond this side.
LARGEST_THREADED_SQUARE = 12_000

# The setting is process-wide, so it is the greatest of the current holders' wishes.
_wishes: list[int] = []
_originals: dict[str, int] = {}


@cache
def _libraries(_has_scipy: bool) -> list[Any]:
    """Only those that are loaded can be found."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _apply_wishes() -> None:
    for library in _libraries("scipy.linalg" in sys.modules):
        original = _originals.setdefault(library.filepath, library.num_threads or 1)
        if hasattr(library, "clear_controlling_thread"):
            # Else threadpoolctl heeds only the first thread that asked, and a restore is lost.
            library.clear_controlling_thread(force=True)
        library.set_num_threads(min(original, max(_wishes, default=original)))
    if not _wishes:
        _originals.clear()


@contextmanager
def _wishing(count: int) -> Iterator[None]:
    with _pool.blas_lock:
        _wishes.append(count)
    try:
        with _pool.blas_lock:
            _apply_wishes()
        yield
    finally:
        with _pool.blas_lock:
            _wishes.remove(count)
            _apply_wishes()


def serial_blas() -> AbstractContextManager[None]:
    """One thread until the last such block ends."""
    return _wishing(1)


def quiet_blas() -> AbstractContextManager[None]:
    """The same, for code that goes on to use SciPy's BLAS."""
    import scipy.linalg  # noqa: F401

    return serial_blas()


def threaded_blas(operations: float, side: int = 0) -> AbstractContextManager[None]:
    """Inside `quiet_blas`, as many threads as are allowed, if this much work is worth them.

    `side` is that of any symmetric matrix that the work updates or factors.
    """
    wanted = operations >= WORTH_THREADS and side <= LARGEST_THREADED_SQUARE
    on_pool = getattr(_pool.local, "busy", False)
    return _wishing(thread_count()) if wanted and not on_pool else nullcontext()
