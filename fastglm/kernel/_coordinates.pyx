"""Coordinate ascent on a linear SVM's dual, which keeps w = X'a in place of any kernel values."""

cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t

from fastglm.core._arrays cimport indices_below, writable_doubles
from fastglm.core._blocks cimport dot
from fastglm.core._vector cimport prefetch
from fastglm.pairwise._points cimport Rows

cnp.import_array()

cdef enum:
    AHEAD = 8

# A row at a bound is dropped once its gradient is this share of the last sweep's worst.
cdef double SETTLED = 0.5


cdef struct Record:
    # One row's numbers, side by side so that a visit at random misses the cache once.
    double a
    # The other end of a's range from 0: the row's sign times its cost.
    double bound
    double square
    double spare


cdef inline void _shuffle(Py_ssize_t* order, Py_ssize_t size, uint64_t* state) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(size - 1, 0, -1):
        state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
        j = (state[0] >> 32) * <uint64_t> (i + 1) >> 32
        order[i], order[j] = order[j], order[i]


cdef inline void _fetch(Rows x, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t t, start = x.starts[row] if x.sparse else row * x.width
    cdef Py_ssize_t count = min(x.starts[row + 1] - start if x.sparse else x.width, 128)
    for t in range(0, count + 7, 8):
        prefetch(<const double*> x.values + start + t)
    for t in range(0, count + 15 if x.sparse else 0, 16):
        prefetch(x.columns + start + t)


cdef inline double _product(Rows x, Py_ssize_t row, const double* w) noexcept nogil:
    cdef const double* values = <const double*> x.values
    if not x.sparse:
        return dot(values + row * x.width, w, x.width)
    cdef const int32_t* columns = x.columns
    cdef Py_ssize_t t = x.starts[row], stop = x.starts[row + 1]
    cdef double even = 0, odd = 0
    while t + 1 < stop:
        even += values[t] * w[columns[t]]
        odd += values[t + 1] * w[columns[t + 1]]
        t += 2
    return even + odd + (values[t] * w[columns[t]] if t < stop else 0)


cdef inline void _add_row(Rows x, Py_ssize_t row, double factor, double* w) noexcept nogil:
    cdef const double* values = <const double*> x.values
    cdef const int32_t* columns = x.columns
    cdef Py_ssize_t t, width = x.width
    if x.sparse:
        for t in range(x.starts[row], x.starts[row + 1]):
            w[columns[t]] += factor * values[t]
    else:
        values += row * width
        for t in range(width):
            w[t] += factor * values[t]


def ascend(
    Rows x not None, records, weights, cnp.ndarray active not None, double stiffness,
    double target, Py_ssize_t max_visits, uint64_t seed,
):
    """Sweep the `active` rows in random order, until none's gradient exceeds `target`.

    `weights` holds w, then the intercept b and sum(a). The constraint sum(a) = 0 is kept by the
    method of multipliers, with b as the multiplier and `stiffness` as the penalty. Rows that look
    settled at a bound are dropped. Returns the visits and the last violation.
    """
    if x.itemsize != 8:
        raise TypeError("expected float64 points")
    active = active.copy()
    cdef Py_ssize_t* order = <Py_ssize_t*> indices_below(active, x.n_rows)
    cdef Record* record = <Record*> writable_doubles(records, 4 * x.n_rows)
    cdef double* w = writable_doubles(weights, x.width + 2)
    cdef double b = w[x.width], total = w[x.width + 1]
    cdef Py_ssize_t at, i, kept, size = len(active), visits = 0
    cdef double g, moved, low, high, worst = INFINITY, settled
    cdef Record* r
    with nogil:
        while worst > target and visits < max_visits and size:
            _shuffle(order, size, &seed)
            settled, worst, kept = SETTLED * worst, 0, 0
            for at in range(size):
                if at + 2 * AHEAD < size:
                    prefetch(record + order[at + 2 * AHEAD])
                    if x.sparse:
                        prefetch(x.starts + order[at + 2 * AHEAD])
                if at + AHEAD < size:
                    _fetch(x, order[at + AHEAD])
                # a += (y - x . w - b - stiffness sum(a)) / (|x|^2 + stiffness), within its range
                i = order[at]
                r = record + i
                g = (1 if r.bound > 0 else -1) - _product(x, i, w) - (b + stiffness * total)
                low, high = min(r.bound, 0), max(r.bound, 0)
                moved = min(max(r.a + g / (r.square + stiffness), low), high)
                order[kept] = i
                if moved == r.a:
                    kept += -settled < g < settled
                    continue
                kept, worst = kept + 1, max(worst, g, -g)
                _add_row(x, i, moved - r.a, w)
                total, r.a = total + (moved - r.a), moved
            b += stiffness * total
            worst = max(worst, stiffness * total, -stiffness * total)
            visits, size = visits + size, kept
    w[x.width], w[x.width + 1] = b, total
    return visits, worst
