"""The cheapest curvature model: the Hessian's diagonal, after centring each column on the ones."""

cimport cython
cimport numpy as cnp
from libc.math cimport isfinite

from fastglm.core._arrays cimport data_of, doubles, doubles_or_null, empty, indices_below, zeros
from fastglm.core._blocks cimport dot
from fastglm.core._vector cimport (
    LANES, lane_sum, load, load_first, padded, splat, store, store_first, vec,
)

cnp.import_array()


@cython.final
@cython.auto_pickle(False)
cdef class CentredDiagonal:
    """Built from the sums of a DIAGONAL pass; only `columns` are free to move.

    With `zero_sum`, each column's k results sum to zero, as softmax coefficients do.
    """

    cdef readonly bint finite
    cdef Py_ssize_t n_columns, k
    cdef bint zero_sum
    cdef cnp.ndarray means, reciprocals

    def __cinit__(self, sums, columns, ridge, bint zero_sum):
        self.n_columns, self.k, self.zero_sum = sums.shape[1], sums.shape[2], zero_sum
        cdef Py_ssize_t i, c, at, k = self.k, size = self.n_columns * k, n_free = len(columns)
        if size == 0:
            raise ValueError("expected at least the column of ones")
        cdef const double* linear = doubles(sums, 2 * size)
        cdef const double* squares = linear + size
        cdef const double* strength = doubles_or_null(ridge, size)
        cdef const Py_ssize_t* free = indices_below(columns, self.n_columns)
        cdef bint intercept = n_free > 0 and free[0] == 0
        self.means, self.reciprocals = zeros(size), zeros(size)
        cdef double* means = data_of(self.means)
        cdef double* reciprocals = data_of(self.reciprocals)
        cdef double spread, total = 0
        for i in range(n_free):
            for c in range(k):
                at = free[i] * k + c
                if intercept and i and squares[c] > 0:
                    means[at] = linear[at] / squares[c]
                spread = max(squares[at] - means[at] * linear[at], 1e-12 * squares[at])
                spread += strength[at] if strength else 0
                reciprocals[at] = 1 / spread if spread > 1e-300 else 0
                total += spread
        self.finite = isfinite(total)

    def solve(self, right):
        # u[j] = (g[j] - mean[j] g[0]) / spread[j],  u[0] = g[0] / spread[0] - sum of mean[j] u[j]
        cdef Py_ssize_t j, k = self.k, size = self.n_columns * k
        cdef const double* g = doubles(right, size)
        cdef const double* means = data_of(self.means)
        cdef const double* reciprocals = data_of(self.reciprocals)
        cdef cnp.ndarray result = empty(size), spill = zeros(padded(k))
        cdef double* u = data_of(result)
        cdef double* spilled = data_of(spill)
        with nogil:
            if k == 1:
                _solve_one(g, means, reciprocals, size, u)
            else:
                for j in range(self.n_columns - 1, -1, -1):
                    _solve_row(g, j, k, means, reciprocals, spilled, u, self.zero_sum)
        return result


cdef inline void _solve_one(
    const double* g, const double* means, const double* reciprocals, Py_ssize_t size, double* u
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double first = g[0]
    for j in range(size):
        u[j] = (g[j] - means[j] * first) * reciprocals[j]
    u[0] -= dot(means, u, size)


cdef inline void _solve_row(
    const double* g, Py_ssize_t j, Py_ssize_t k, const double* means, const double* reciprocals,
    double* spilled, double* u, bint zero_sum,
) noexcept nogil:
    cdef Py_ssize_t block, c, at, lanes, blocks = (k + LANES - 1) // LANES
    cdef vec mean, value, spill, total = splat(0)
    for block in range(blocks):
        c = block * LANES
        at, lanes = j * k + c, min(LANES, k - c)
        mean, spill = load_first(means + at, lanes), load(spilled + c)
        value = load_first(g + at, lanes) - mean * load_first(g + c, lanes)
        value = value * load_first(reciprocals + at, lanes) - (splat(0) if j else spill)
        store(spilled + c, spill + mean * value)
        store_first(u + at, value, lanes)
        total = total + value
    cdef double average = lane_sum(total) / k
    if zero_sum:
        for block in range(blocks):
            at, lanes = j * k + block * LANES, min(LANES, k - block * LANES)
            store_first(u + at, load_first(u + at, lanes) - average, lanes)
