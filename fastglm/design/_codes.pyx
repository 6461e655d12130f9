"""Checks and tallies of whole numbers: factors' codes and sparse indices."""

cimport numpy as cnp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t

from fastglm.core._arrays cimport (
    INT8, INT16, INT32, INT64, Strided, data_of, describe_vector, doubles_or_null, zeros,
)

cnp.import_array()


cdef inline bint _all_within(
    const code* x, Py_ssize_t stride, Py_ssize_t size, int64_t low, int64_t high
) noexcept nogil:
    cdef Py_ssize_t i
    if size == 0:
        return True
    cdef code least = x[0], greatest = x[0]
    if stride == 1:
        for i in range(size):
            least, greatest = min(least, x[i]), max(greatest, x[i])
    else:
        for i in range(size):
            least, greatest = min(least, x[i * stride]), max(greatest, x[i * stride])
    return low <= least and greatest <= high


cdef bint within(
    const Strided* x, Py_ssize_t start, Py_ssize_t stop, int64_t low, int64_t high
) noexcept nogil:
    cdef Py_ssize_t first = start * x.step, size = stop - start
    if x.kind == INT8:
        return _all_within(<const int8_t*> x.data + first, x.step, size, low, high)
    if x.kind == INT16:
        return _all_within(<const int16_t*> x.data + first, x.step, size, low, high)
    if x.kind == INT32:
        return _all_within(<const int32_t*> x.data + first, x.step, size, low, high)
    return x.kind == INT64 and _all_within(<const int64_t*> x.data + first, x.step, size, low, high)


cdef inline Py_ssize_t _count_descents(const code* x, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, descents = 0
    for i in range(1, size):
        descents += x[i] <= x[i - 1]
    return descents


cdef inline bint _never_falls(const code* x, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    cdef int falls = 0
    for i in range(1, size):
        falls |= x[i] < x[i - 1]
    return not falls


cdef bint never_falls(const Strided* x, Py_ssize_t size) noexcept nogil:
    if x.kind == INT32:
        return _never_falls(<const int32_t*> x.data, size)
    return _never_falls(<const int64_t*> x.data, size)


cdef Py_ssize_t count_descents(const Strided* x, Py_ssize_t size) noexcept nogil:
    """How many values are no greater than the one before."""
    if x.kind == INT32:
        return _count_descents(<const int32_t*> x.data, size)
    return _count_descents(<const int64_t*> x.data, size)


cdef bint rows_ascend(
    const Strided* indptr, const Strided* indices, Py_ssize_t n_rows
) noexcept nogil:
    # Indices that descend only between rows are sorted and distinct within each.
    cdef Py_ssize_t i, start, descents = count_descents(indices, index_at(indptr, n_rows))
    for i in range(n_rows):
        start = index_at(indptr, i)
        if 0 < start < index_at(indptr, i + 1):
            descents -= index_at(indices, start) <= index_at(indices, start - 1)
    return descents == 0


cdef inline void _tally(
    const code* codes, Py_ssize_t stride, Py_ssize_t size, const double* weights, double* totals,
    Py_ssize_t copy_step,
) noexcept nogil:
    # Neighbouring rows add to different copies, so that a run of one code does not wait on itself.
    cdef Py_ssize_t i
    for i in range(size):
        totals[(i & 3) * copy_step + codes[i * stride]] += weights[i] if weights else 1


def tally_codes(cnp.ndarray codes not None, int64_t lowest, Py_ssize_t n_codes, weights):
    """The total weight of each code from `lowest` on."""
    cdef Strided x
    cdef Py_ssize_t i, size = len(codes), copies = 4 if n_codes < 1024 else 1
    cdef Py_ssize_t step = n_codes if copies == 4 else 0
    describe_vector(codes, size, &x)
    if not within(&x, 0, size, lowest, lowest + n_codes - 1):
        raise IndexError("a factor's code lies outside its levels")
    cdef const double* w = doubles_or_null(weights, size)
    cdef cnp.ndarray totals = zeros(copies * n_codes)
    cdef double* out = data_of(totals) - lowest
    with nogil:
        if x.kind == INT8:
            _tally(<const int8_t*> x.data, x.step, size, w, out, step)
        elif x.kind == INT16:
            _tally(<const int16_t*> x.data, x.step, size, w, out, step)
        elif x.kind == INT32:
            _tally(<const int32_t*> x.data, x.step, size, w, out, step)
        else:
            _tally(<const int64_t*> x.data, x.step, size, w, out, step)
    out = data_of(totals)
    for i in range(n_codes, copies * n_codes):
        out[i % n_codes] += out[i]
    return totals[:n_codes]
