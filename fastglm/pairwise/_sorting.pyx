"""Rows in dictionary order.

NumPy sorts long runs by one number of each row. Only rows that tie on it are compared in full.
"""

cimport numpy as cnp
from libc.math cimport copysign, fabs
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from fastglm.core._arrays cimport doubles_or_null
from fastglm.pairwise._points cimport Rows

import numpy as np

cnp.import_array()

cdef enum:
    LONG_RUN = 128
    MOST_LEVELS = 6


cdef struct Keys:
    # Rows are compared by `n_tags` leading numbers, and then column by column.
    const double* tags
    Py_ssize_t n_tags
    const double* values
    const Py_ssize_t* starts
    const int32_t* columns
    Py_ssize_t width


cdef inline int _compare_runs(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t t
    for t in range(size):
        if a[t] != b[t]:
            return -1 if a[t] < b[t] else 1
    return 0


cdef inline int _compare(const Keys* k, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    cdef int sign = _compare_runs(k.tags + a * k.n_tags, k.tags + b * k.n_tags, k.n_tags)
    if sign or not k.starts:
        return sign or _compare_runs(k.values + a * k.width, k.values + b * k.width, k.width)
    cdef Py_ssize_t s = k.starts[a], t = k.starts[b], in_a, in_b
    cdef double x, y
    while s < k.starts[a + 1] or t < k.starts[b + 1]:
        in_a = k.columns[s] if s < k.starts[a + 1] else k.width
        in_b = k.columns[t] if t < k.starts[b + 1] else k.width
        x, y = k.values[s] if in_a <= in_b else 0, k.values[t] if in_b <= in_a else 0
        if x != y:
            return -1 if x < y else 1
        s, t = s + (in_a <= in_b), t + (in_b <= in_a)
    return 0


cdef inline double _key(const Keys* k, Py_ssize_t row, Py_ssize_t level) noexcept nogil:
    """Among rows that agree in the levels before, a lesser key means an earlier row."""
    if level < k.n_tags:
        return k.tags[row * k.n_tags + level]
    if not k.starts:
        return k.values[row * k.width + level - k.n_tags]
    # A sparse row has one level: where its first value is, and then how large.
    cdef Py_ssize_t t
    for t in range(k.starts[row], k.starts[row + 1]):
        if k.values[t]:
            return copysign(k.width - k.columns[t] + 1 / (1 + 1 / fabs(k.values[t])), k.values[t])
    return 0


cdef void _merge_sort(
    const Keys* keys, Py_ssize_t* order, Py_ssize_t* spare, Py_ssize_t size
) noexcept nogil:
    """Copies of a row stay in the order of their numbers."""
    if size < 2:
        return
    cdef Py_ssize_t half = size // 2, a = 0, b = half
    _merge_sort(keys, order, spare, half)
    _merge_sort(keys, order + half, spare, size - half)
    memcpy(spare, order, half * sizeof(Py_ssize_t))
    while a < half:
        if b < size and (_compare(keys, order[b], spare[a]) or order[b] - spare[a]) < 0:
            order[a + b - half], b = order[b], b + 1
        else:
            order[a + b - half], a = spare[a], a + 1


cdef cnp.ndarray _ranks(
    const Keys* keys, Py_ssize_t level, const Py_ssize_t* order, Py_ssize_t size
):
    """The rows' keys as whole numbers that compare alike."""
    cdef cnp.ndarray ranks = np.empty(size, np.int64)
    cdef int64_t* rank = <int64_t*> cnp.PyArray_DATA(ranks)
    cdef Py_ssize_t i
    cdef double key
    for i in range(size):
        key = _key(keys, order[i], level) + 0.
        memcpy(rank + i, &key, 8)
        rank[i] ^= <uint64_t> (rank[i] >> 63) >> 1
    return ranks


cdef int _sort(
    const Keys* keys, Py_ssize_t level, Py_ssize_t* order, Py_ssize_t* spare, char* is_new,
    Py_ssize_t size,
) except -1:
    cdef Py_ssize_t i, first = 0, n_levels = keys.n_tags + (1 if keys.starts else keys.width)
    if size < LONG_RUN or level == min(n_levels, MOST_LEVELS):
        with nogil:
            _merge_sort(keys, order, spare, size)
            for i in range(1, size):
                is_new[i] = _compare(keys, order[i - 1], order[i]) != 0
        return 0
    cdef cnp.ndarray ranks = _ranks(keys, level, order, size)
    cdef uint64_t* rank = <uint64_t*> cnp.PyArray_DATA(ranks)
    cdef uint64_t least = <int64_t> ranks.min(), span = <uint64_t> <int64_t> ranks.max() - least
    if not span:
        return _sort(keys, level + 1, order, spare, is_new, size)
    # Values sort several times faster than indices. So each holds its place below the high bits
    # of its rank, and a run that ties on those comes back with a narrower span.
    cdef int place_bits = int(size).bit_length()
    cdef int lost_bits = max(int(span).bit_length() + place_bits - 63, 0)
    for i in range(size):
        rank[i], spare[i] = (rank[i] - least) >> lost_bits << place_bits | i, order[i]
    ranks.sort()
    for i in range(size):
        order[i] = spare[rank[i] & ((<uint64_t> 1 << place_bits) - 1)]
    for i in range(1, size + 1):
        if i == size or (rank[i] ^ rank[first]) >> place_bits:
            if i - first > 1:
                _sort(keys, level, order + first, spare, is_new + first, i - first)
            first = i
    return 0


def sort_rows(Rows rows not None, tags):
    """The rows in dictionary order of (tags, values), and which of them differ from the last."""
    if rows.itemsize != 8:
        raise TypeError("expected float64 points")
    cdef Py_ssize_t n = rows.n_rows, n_tags = 0 if tags is None else tags.size // max(n, 1)
    cdef Keys keys = Keys(
        doubles_or_null(tags, n * n_tags), n_tags, <const double*> rows.values, rows.starts,
        rows.columns, rows.width,
    )
    cdef cnp.ndarray order = np.arange(n), spare = np.empty(n, np.intp), new = np.ones(n, bool)
    _sort(
        &keys, 0, <Py_ssize_t*> cnp.PyArray_DATA(order), <Py_ssize_t*> cnp.PyArray_DATA(spare),
        <char*> cnp.PyArray_DATA(new), n,
    )
    return order, new
