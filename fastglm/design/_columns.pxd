from libc.stdint cimport int32_t

from fastglm.core._blocks cimport dot
from fastglm.core._vector cimport LANES, lane_sum, load, splat, store, vec
from fastglm.design._matrix cimport Matrix


cdef struct Column:
    const double* values  # NULL for a dense column that has not been fetched
    const int32_t* rows  # NULL for a dense column, whose `count` is a whole number of vectors
    Py_ssize_t count


cdef class Columns:
    cdef readonly Py_ssize_t n_columns, step
    cdef readonly object means, spare
    cdef Matrix matrix
    cdef Column* columns
    cdef object shares
    cdef list owners

    cdef int _make_dense(self, Py_ssize_t j) except -1
    cdef int _keep_centred(self, const Py_ssize_t* index, Py_ssize_t count, double* out) except -1
    cdef int _transpose_entries(self) except -1
    cdef object _new_dense(self, Py_ssize_t count)
    cdef Column column(self, Py_ssize_t j) except *


cdef inline double column_dot(Column x, const double* r) noexcept nogil:
    if x.rows == NULL:
        return dot(x.values, r, x.count)
    cdef Py_ssize_t t
    cdef double even = 0, odd = 0
    for t in range(x.count // 2):
        even += x.values[2 * t] * r[x.rows[2 * t]]
        odd += x.values[2 * t + 1] * r[x.rows[2 * t + 1]]
    if x.count & 1:
        even += x.values[x.count - 1] * r[x.rows[x.count - 1]]
    return even + odd


cdef inline double weighted_dot(Column x, const double* weights, const double* r) noexcept nogil:
    """The sum of x[i] weights[i] r[i], where an `r` of NULL is the column itself."""
    cdef Py_ssize_t t, i
    cdef double total = 0
    cdef vec value, sums = splat(0)
    if x.rows == NULL:
        for t in range(x.count // LANES):
            i = t * LANES
            value = load(x.values + i)
            sums = sums + value * load(weights + i) * (load(r + i) if r else value)
        return lane_sum(sums)
    for t in range(x.count):
        i = x.rows[t]
        total += x.values[t] * weights[i] * (r[i] if r else x.values[t])
    return total


cdef inline void add_column(
    Column x, double factor, const double* weights, double* out
) noexcept nogil:
    """out[i] += factor x[i] weights[i], where `weights` of NULL are ones."""
    cdef Py_ssize_t t, i
    cdef vec value
    if x.rows == NULL:
        for t in range(x.count // LANES):
            i = t * LANES
            value = load(x.values + i) * load(weights + i) if weights else load(x.values + i)
            store(out + i, load(out + i) + factor * value)
        return
    for t in range(x.count):
        i = x.rows[t]
        out[i] += factor * (x.values[t] * weights[i] if weights else x.values[t])
