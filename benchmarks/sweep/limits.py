"""The least time in which this hardware could do a cell: by its memory, or by its arithmetic."""

import time
from functools import cache

import numpy as np
import scipy.sparse as sp

from benchmarks.timing import wait_until_idle

SIDE = 1500


def _best_time(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    wait_until_idle()
    return min(times)


@cache
def reading_time(n_bytes):
    """For BLAS to read so much on all cores, from whichever cache or memory holds it."""
    values = np.ones(n_bytes // 8)
    return _best_time(lambda: values @ values, 20)


@cache
def product_time():
    """For each float64 multiply-add of a large matrix product on all cores."""
    a, b, out = np.ones((3, SIDE, SIDE))
    return _best_time(lambda: np.matmul(a, b, out), 5) / SIDE**3


def floor(X, n_products):
    """Seconds to read X once, or for that many multiply-adds, whichever is longer."""
    if sp.issparse(X):
        return reading_time(X.data.nbytes + X.indices.nbytes + X.indptr.nbytes)
    if not hasattr(X, "shape"):
        return 0.0
    return max(reading_time(8 * X.shape[0] * X.shape[1]), n_products * product_time())
