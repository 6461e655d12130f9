cimport cython
from libc.math cimport isnan

from fastglm.core._blocks cimport Panel
from fastglm.core._vector cimport if_less, is_number, splat, vec
from fastglm.generative._reader cimport Reader

cpdef enum:
    SUMS  # of x
    SQUARES  # and of x^2
    PRODUCTS  # and of x x', for each class
    POOLED  # the same, summed over the classes


cdef inline vec recode(vec x, double threshold) noexcept nogil:
    """NaN becomes 0. With a threshold, others become 0 or 1, but infinities stay in sight."""
    cdef vec known = is_number(x)
    x = if_less(splat(0), known, x, splat(0))
    return x if isnan(threshold) else if_less(splat(threshold), x, known, splat(0)) + (x - x)


@cython.final
cdef class Moments:
    cdef readonly object totals, sums, seconds, absent
    cdef readonly double least
    cdef Py_ssize_t k, width, n_buffers
    cdef int order
    cdef bint skips_missing, has_origins
    cdef double threshold
    cdef double* total
    cdef double* first
    cdef double* second
    cdef double* missing
    cdef double* origins
    # Weighted rows that wait for a register-blocked product, and how many each buffer holds.
    cdef double* waiting
    cdef Py_ssize_t* n_waiting
    cdef object arrays

    cdef int check(self, Reader reader) except -1
    cdef void add_row(self, const double* x, Py_ssize_t c, double weight) noexcept nogil
    cdef void flush(self) noexcept nogil
    cdef void _flush_buffer(self, Py_ssize_t b) noexcept nogil
    cdef void _add_sparse(self, Reader reader, Py_ssize_t i, Py_ssize_t c, double w) noexcept nogil
    cdef inline void _add_any(
        self, Reader reader, Panel x, Py_ssize_t i, Py_ssize_t c, double weight
    ) noexcept nogil
