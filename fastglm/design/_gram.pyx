"""X'WX among the columns that a solver has asked for so far, which are mostly sparse."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals

from fastglm.core._arrays cimport aligned_zeros, data_of, doubles, empty, indices_below, zeros
from fastglm.core._vector cimport padded
from fastglm.design._columns cimport Column, Columns, weighted_dot

import numpy as np

cnp.import_array()


cdef struct Entry:
    Py_ssize_t number
    double value


cdef struct Span:
    Py_ssize_t start, stop


cdef inline Py_ssize_t _triangle(Py_ssize_t size) noexcept:
    return size * (size + 1) // 2


@cython.final
@cython.auto_pickle(False)
cdef class Gram:
    """Each pair's product is found once. Up to `capacity` columns are numbered as they come."""

    cdef Columns columns
    cdef const double* weights
    cdef Py_ssize_t size, capacity
    # Each column's number or -1, and each number's column.
    cdef Py_ssize_t* number_of
    cdef Py_ssize_t* column_of
    # Each row lists its entries in the columns so far.
    cdef Span* spans
    cdef Entry* entries
    # The rows of the lower triangle, end to end.
    cdef double* lower
    cdef object arrays

    def __cinit__(self, Columns columns not None, weights, Py_ssize_t capacity):
        cdef Py_ssize_t i, j, t, total = 0
        cdef Column x
        self.columns, self.weights = columns, doubles(weights, columns.step)
        self.capacity = min(max(capacity, 0), columns.n_columns)
        numbers = np.full(columns.n_columns + self.capacity, -1, np.intp)
        spans, lower = np.zeros((columns.step, 2), np.intp), zeros(_triangle(self.capacity))
        self.number_of = <Py_ssize_t*> cnp.PyArray_DATA(numbers)
        self.column_of = self.number_of + columns.n_columns
        self.spans, self.lower = <Span*> cnp.PyArray_DATA(spans), data_of(lower)
        for j in range(columns.n_columns):
            x = columns.columns[j]
            for t in range(x.count if x.rows else 0):
                self.spans[x.rows[t]].stop += 1
        for i in range(columns.step):
            self.spans[i], total = Span(total, total), total + self.spans[i].stop
        entries = empty(2 * total)
        self.entries = <Entry*> data_of(entries)
        self.arrays = weights, numbers, spans, lower, entries

    cdef int _add(self, Py_ssize_t j) except -1:
        # out[b] = sum over i of x[i] weights[i] X[i, column b]
        cdef Column other, x = self.columns.column(j)
        cdef Py_ssize_t b, s, t, own = self.size
        cdef double* out = self.lower + _triangle(own)
        cdef Span* span
        cdef double scaled
        self.number_of[j], self.column_of[own], self.size = own, j, own + 1
        for t in range(x.count if x.rows else 0):
            span, scaled = self.spans + x.rows[t], self.weights[x.rows[t]] * x.values[t]
            self.entries[span.stop] = Entry(own, x.values[t])
            span.stop += 1
            for s in range(span.start, span.stop):
                out[self.entries[s].number] += scaled * self.entries[s].value
        for b in range(own + 1):
            other = self.columns.columns[self.column_of[b]]
            if not x.rows:
                out[b] = weighted_dot(other, self.weights, x.values)
            elif not other.rows:
                out[b] = weighted_dot(x, self.weights, other.values)
        return 0

    def among(self, places):
        """The matrix of these columns, with rows padded to whole vectors; None if they overflow."""
        cdef const Py_ssize_t* place = indices_below(places, self.columns.n_columns)
        cdef Py_ssize_t a, b, own, other, n_new = 0, size = len(places), step = padded(size)
        for a in range(size):
            n_new += self.number_of[place[a]] < 0
        if self.size + n_new > self.capacity:
            return None
        cdef cnp.ndarray result = aligned_zeros((size, step)), numbers = np.empty(size, np.intp)
        cdef Py_ssize_t* number = <Py_ssize_t*> cnp.PyArray_DATA(numbers)
        cdef double* out = data_of(result)
        for a in range(size):
            PyErr_CheckSignals()
            if self.number_of[place[a]] < 0:
                self._add(place[a])
            number[a] = self.number_of[place[a]]
        for a in range(size):
            own = number[a]
            for b in range(size):
                other = number[b]
                out[a * step + b] = self.lower[_triangle(max(own, other)) + min(own, other)]
        return result
