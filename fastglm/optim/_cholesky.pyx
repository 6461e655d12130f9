"""A Cholesky factor that keeps the columns in order and survives singular ones.

LAPACK either stops at the first bad pivot or reorders the columns, and which of two aliased
columns is dropped must follow the user's order.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt

from fastglm.core._arrays cimport (
    allocate, data_of, doubles, doubles_or_null, empty, indices_below, release, zeros,
)
from fastglm.core._blocks cimport Panel, add_inner_products, dot, moved, panel
from fastglm.core._vector cimport LANES, load, padded, store

cnp.import_array()

cdef enum:
    BLOCK = 32


@cython.final
@cython.auto_pickle(False)
cdef class Cholesky:
    """The factor of (matrix + diag(ridge))[order, order], scaled to a unit diagonal.

    Only the lower triangle of `matrix` is read, and it may have spare columns. A pivot below
    `floor` is raised to it, or with `drop` its column is left out.
    """

    cdef readonly double least_pivot
    cdef Py_ssize_t size, full_size
    cdef object order_array
    cdef const Py_ssize_t* order
    cdef Panel lower
    cdef double* scale
    cdef double* raw_pivots
    cdef double* reciprocals

    def __cinit__(
        self, cnp.ndarray matrix not None, order, ridge=None, double floor=1e-14, bint drop=False
    ):
        if cnp.PyArray_NDIM(matrix) != 2 or cnp.PyArray_DIM(matrix, 1) < len(matrix):
            raise ValueError("expected a square matrix")
        self.full_size, self.size = len(matrix), len(order)
        cdef Panel source = panel(
            doubles(matrix, cnp.PyArray_SIZE(matrix)), cnp.PyArray_DIM(matrix, 1)
        )
        cdef const double* diagonal = doubles_or_null(ridge, self.full_size)
        self.order_array, self.order = order, indices_below(order, self.full_size)
        cdef Py_ssize_t step = padded(self.size) | 8
        self.lower = panel(allocate((self.size + 3) * step), step)
        if self.lower.data == NULL:
            raise MemoryError()
        self.scale = self.lower.data + self.size * step
        self.raw_pivots, self.reciprocals = self.scale + step, self.scale + 2 * step
        with nogil:
            self._gather(source, diagonal)
            self._factor(floor, drop)

    def __dealloc__(self):
        release(self.lower.data)

    cdef void _gather(self, Panel source, const double* ridge) noexcept nogil:
        cdef Py_ssize_t i, j, a, b
        cdef double diagonal
        cdef double* row
        for i in range(self.size):
            a, row = self.order[i], self.lower.data + i * self.lower.step
            diagonal = source.data[a * source.step + a] + (ridge[a] if ridge else 0)
            self.scale[i] = 1 / sqrt(diagonal) if 1e-300 < diagonal < INFINITY else 0
            for j in range(i):
                b = self.order[j]
                row[j] = (
                    source.data[max(a, b) * source.step + min(a, b)] * self.scale[i] * self.scale[j]
                )
            row[i] = self.scale[i] > 0

    cdef void _factor(self, double floor, bint drop) noexcept nogil:
        # L[i, j] = (A[i, j] - sum over t < j of L[i, t] L[j, t]) / L[j, j], a block of j at a time
        cdef Panel L = self.lower
        cdef Py_ssize_t i, j, first = 0, last, top
        self.least_pivot = 1
        while first < self.size:
            last = min(first + BLOCK, self.size)
            top = first
            while first and top < self.size:
                add_inner_products(
                    moved(L, top, first), moved(L, top, 0), moved(L, first, 0),
                    min(20, self.size - top), last - first, first, -1,
                )
                top += 20
            for j in range(first, last):
                self._eliminate(j, first, floor, drop)
                for i in range(j + 1, last):
                    L.data[j * L.step + i] = 0
            first = last

    cdef inline void _eliminate(
        self, Py_ssize_t j, Py_ssize_t first, double floor, bint drop
    ) noexcept nogil:
        cdef Panel L = self.lower
        cdef double* row = L.data + j * L.step
        cdef double* other
        cdef Py_ssize_t i
        cdef double pivot = row[j] - dot(row + first, row + first, j - first)
        pivot = pivot if pivot > 0 else 0
        self.raw_pivots[j] = pivot
        self.least_pivot = min(self.least_pivot, pivot)
        row[j] = sqrt(max(pivot, floor))
        self.reciprocals[j] = 0 if drop and pivot < floor else 1 / row[j]
        # Below a raised pivot lies rounding noise, which dividing by it would blow up.
        cdef double reciprocal = 0 if pivot < floor else self.reciprocals[j]
        for i in range(j + 1, self.size):
            other = L.data + i * L.step
            other[j] = (other[j] - dot(other + first, row + first, j - first)) * reciprocal

    @property
    def pivots(self):
        """For each column in order, the share of its square that earlier ones do not explain."""
        cdef cnp.ndarray result = empty(self.size)
        cdef Py_ssize_t i
        for i in range(self.size):
            data_of(result)[i] = self.raw_pivots[i]
        return result

    def solve(self, right):
        """x such that A x = right on the ordered columns, and 0 on the others."""
        cdef const double* b = doubles(right, self.full_size)
        cdef Py_ssize_t i, j, step = self.lower.step
        cdef cnp.ndarray result = zeros(self.full_size)
        cdef double* out = data_of(result)
        cdef double* x = allocate(2 * step)
        if x == NULL:
            raise MemoryError()
        cdef double* spent = x + step
        cdef const double* row
        cdef double value
        with nogil:
            for i in range(self.size):
                row = self.lower.data + i * step
                x[i] = (b[self.order[i]] * self.scale[i] - dot(row, x, i)) * self.reciprocals[i]
            for i in range(self.size - 1, -1, -1):
                row = self.lower.data + i * step
                value = (x[i] - spent[i]) * self.reciprocals[i]
                out[self.order[i]] = value * self.scale[i]
                for j in range((i + LANES - 1) // LANES):
                    store(
                        spent + j * LANES, load(spent + j * LANES) + value * load(row + j * LANES)
                    )
        release(x)
        return result
