"""The log-likelihood of a perfect fit, from which deviances are measured."""

cimport numpy as cnp
from libc.math cimport lgamma, log

from fastglm.core._arrays cimport doubles, doubles_or_null

cnp.import_array()


cdef inline double _saturated_poisson(double y) noexcept nogil:
    if y > 1e4:  # Stirling's series, where the three terms would cancel
        return -0.5 * log(6.283185307179586 * y) - 1 / (12 * y)
    return (y * log(y) if y > 0 else 0) - y - lgamma(y + 1)


cdef double[256] SATURATED_COUNTS
for _count in range(256):
    SATURATED_COUNTS[_count] = _saturated_poisson(_count)


def saturated_poisson(counts, weights=None):
    """The weighted sum of y log y - y - log y!: the log-likelihood of a perfect Poisson fit."""
    cdef Py_ssize_t i, whole, size = counts.size
    cdef const double* y = doubles(counts, size)
    cdef const double* w = doubles_or_null(weights, size)
    cdef double term, total = 0
    for i in range(size):
        whole = <Py_ssize_t> y[i] if 0 <= y[i] < 256 else 0
        term = SATURATED_COUNTS[whole] if whole == y[i] else _saturated_poisson(y[i])
        total += term * w[i] if w else term
    return total
