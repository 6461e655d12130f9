"""Single passes over a vector, each in place of several NumPy calls and their temporaries."""

cimport numpy as cnp
from libc.math cimport INFINITY

from fastglm.core cimport _blocks
from fastglm.core._arrays cimport doubles, doubles_or_null
from fastglm.core._vector cimport LANES, at_least, at_most, lane_sum, load, splat, store, vec

cnp.import_array()


def summarize(values, weights=None):
    """The least and greatest value and the weighted sum, which is not finite if a value is not."""
    cdef Py_ssize_t i, size = values.size, whole = size - size % LANES
    cdef const double* x = doubles(values, size)
    cdef const double* w = doubles_or_null(weights, size)
    cdef vec low = splat(INFINITY), high = splat(-INFINITY), sums = splat(0)
    cdef double lows[LANES]
    cdef double highs[LANES]
    for i in range(whole // LANES):
        low = at_most(low, load(x + i * LANES))
        high = at_least(high, load(x + i * LANES))
        sums = sums + load(x + i * LANES) * (load(w + i * LANES) if w else splat(1))
    store(lows, low)
    store(highs, high)
    cdef double least = INFINITY, greatest = -INFINITY, total = lane_sum(sums)
    for i in range(LANES):
        least, greatest = min(least, lows[i]), max(greatest, highs[i])
    for i in range(whole, size):
        least, greatest = min(least, x[i]), max(greatest, x[i])
        total += x[i] * (w[i] if w else 1)
    return least, greatest, total


def count_between(values, double low, double high):
    """How many values lie strictly between the two."""
    cdef Py_ssize_t i, count = 0, size = values.size
    cdef const double* x = doubles(values, size)
    for i in range(size):
        count += (low < x[i]) & (x[i] < high)
    return count


def dot(a, b):
    """a . b without BLAS, whose threads would go on spinning on the cores that the pool needs."""
    cdef Py_ssize_t size = a.size
    return _blocks.dot(doubles(a, size), doubles(b, size), size)
