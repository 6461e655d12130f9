"""The memory of L-BFGS."""

cimport cython
cimport numpy as cnp

from fastglm.core._arrays cimport allocate, data_of, doubles, empty, release, writable_doubles
from fastglm.core._blocks cimport dot
from fastglm.core._vector cimport LANES, lane_sum, load, padded, splat, store, vec

cnp.import_array()

cdef enum:
    MAX_PAIRS = 64


cdef double _add_then_dot(
    double* x, double factor, const double* added, const double* other, Py_ssize_t size
) noexcept nogil:
    """x += factor * added; returns x . other. One sweep, since memory sets the pace."""
    cdef Py_ssize_t i, whole = size // LANES
    cdef vec value, sums = splat(0)
    for i in range(whole):
        value = load(x + i * LANES) + factor * load(added + i * LANES)
        store(x + i * LANES, value)
        sums = sums + value * load(other + i * LANES)
    cdef double total = lane_sum(sums)
    for i in range(whole * LANES, size):
        x[i] += factor * added[i]
        total += x[i] * other[i]
    return total


@cython.final
@cython.auto_pickle(False)
cdef class Secants:
    """The latest steps s and their changes of gradient y, as a correction to a curvature model."""

    cdef readonly Py_ssize_t count
    cdef Py_ssize_t size, capacity, newest
    cdef double* storage
    cdef double bends[MAX_PAIRS]  # s . y

    def __cinit__(self, Py_ssize_t size, Py_ssize_t capacity):
        if size < 0 or not 1 <= capacity <= MAX_PAIRS:
            raise ValueError(f"the capacity must lie between 1 and {MAX_PAIRS}")
        self.size, self.capacity = size, capacity
        self.storage = allocate(2 * capacity * padded(size))
        if self.storage == NULL:
            raise MemoryError()

    def __dealloc__(self):
        release(self.storage)

    cdef inline Py_ssize_t _slot(self, Py_ssize_t age) noexcept nogil:
        return (self.newest - age + self.capacity) % self.capacity

    cdef inline double* _step(self, Py_ssize_t age) noexcept nogil:
        return self.storage + 2 * self._slot(age) * padded(self.size)

    cdef inline double* _change(self, Py_ssize_t age) noexcept nogil:
        return self._step(age) + padded(self.size)

    def push(self, old_x, new_x, old_gradient, new_gradient):
        """Remember a step, unless it shows no positive curvature."""
        cdef Py_ssize_t i, size = self.size
        cdef const double* x0 = doubles(old_x, size)
        cdef const double* x1 = doubles(new_x, size)
        cdef const double* g0 = doubles(old_gradient, size)
        cdef const double* g1 = doubles(new_gradient, size)
        cdef double* s = self._step(-1)
        cdef double* y = self._change(-1)
        cdef double bend
        with nogil:
            for i in range(size):
                s[i] = x1[i] - x0[i]
            for i in range(size):
                y[i] = g1[i] - g0[i]
            bend = dot(s, y, size)
        self.count = min(self.count, self.capacity - 1)
        if bend > 0:
            self.newest, self.count = self._slot(-1), self.count + 1
            self.bends[self.newest] = bend

    def solve(self, gradient, model_solve, bint rescale):
        """The corrected inverse curvature times the gradient, by the two-loop recursion.

        With `rescale`, the model is first scaled to agree with the latest step.
        """
        if self.count == 0:
            return model_solve(gradient)
        cdef Py_ssize_t i, age, size = self.size, oldest = self.count - 1
        cdef const double* g = doubles(gradient, size)
        cdef cnp.ndarray reduced = empty(size)
        cdef double* q = data_of(reduced)
        cdef double shares[MAX_PAIRS]
        cdef double product, scale = 1
        if rescale:
            for i in range(size):
                q[i] = self._change(0)[i]
            solved = model_solve(reduced)
            product = dot(q, doubles(solved, size), size)
            scale = self.bends[self.newest] / product if product > 0 else 1
        with nogil:
            # Newest first: a = s.q / s.y,  q -= a y
            for i in range(size):
                q[i] = g[i]
            product = dot(q, self._step(0), size)
            for age in range(self.count):
                shares[age] = product / self.bends[self._slot(age)]
                product = _add_then_dot(
                    q, -shares[age], self._change(age), self._step(min(age + 1, oldest)), size
                )
        result = model_solve(reduced)
        cdef double* r = writable_doubles(result, size)
        with nogil:
            # Oldest first: r += (a - y.r / s.y) s
            product = _add_then_dot(r, scale - 1, r, self._change(oldest), size)
            for age in range(oldest, -1, -1):
                product = _add_then_dot(
                    r, shares[age] - product / self.bends[self._slot(age)], self._step(age),
                    self._change(max(age - 1, 0)), size,
                )
        return result
