"""Weighted sums by class: the one pass behind every fit in this package."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, isnan, sqrt

from fastglm.backends._turns cimport give_turn, take_turn
from fastglm.core._arrays cimport aligned_zeros, data_of, doubles_or_null, int32s_within
from fastglm.core._blocks cimport Panel, add_outer_products, panel
from fastglm.core._vector cimport (
    LANES, is_number, lane_max, lane_sum, larger, load, padded, prefetch, splat, store, vec,
)
from fastglm.generative._reader cimport Reader

import numpy as np

cnp.import_array()

cdef enum:
    DEPTH = 48


@cython.final
@cython.auto_pickle(False)
cdef class Moments:
    """Sums of w, w (x - origin) and w (x - origin)^2 or its outer product, with padded rows.

    With `skip_missing`, a NaN adds its weight to `absent` instead. With a `threshold`, x stands for
    whether it is above that. Both, and columns that are read as entries, need an order up to
    SQUARES; entries have origin 0.
    """

    def __cinit__(
        self, int order, Py_ssize_t k, Py_ssize_t n_columns, origins=None,
        bint skip_missing=False, double threshold=NAN,
    ):
        if k < 1 or n_columns < 0:
            raise ValueError("moments need a class")
        self.order, self.k, self.width = order, k, padded(n_columns)
        self.skips_missing, self.threshold, self.least = skip_missing, threshold, INFINITY
        self.n_buffers = k if order == PRODUCTS else order == POOLED
        self.totals, self.sums = np.zeros(k), aligned_zeros((k, self.width))
        self.absent = aligned_zeros((k * skip_missing, self.width))
        if self.n_buffers:
            self.seconds = aligned_zeros((self.n_buffers, self.width, self.width))
        else:
            self.seconds = aligned_zeros((k * (order == SQUARES), self.width))
        self.has_origins = origins is not None
        placed = aligned_zeros((k * (self.has_origins or self.n_buffers > 0), self.width))
        waiting = aligned_zeros((self.n_buffers, DEPTH, self.width))
        if self.has_origins:
            placed[:, :n_columns] = origins
        counts = np.zeros(self.n_buffers, np.intp)
        self.total, self.first = data_of(self.totals), data_of(self.sums)
        self.second, self.missing = data_of(self.seconds), data_of(self.absent)
        self.origins, self.waiting = data_of(placed), data_of(waiting)
        self.n_waiting = <Py_ssize_t*> cnp.PyArray_DATA(counts)
        self.arrays = placed, waiting, counts

    cdef int check(self, Reader reader) except -1:
        cdef bint is_dense = reader.width == self.width and not reader.has_entries
        if padded(reader.matrix.n_columns - 1) != self.width or (
            not is_dense and (self.n_buffers or reader.n_values)
        ):
            raise ValueError("the moments do not match the tile")
        return 0

    cdef void add_row(self, const double* x, Py_ssize_t c, double weight) noexcept nogil:
        cdef Py_ssize_t j, at, width = self.width, b = c if self.order == PRODUCTS else 0
        cdef const double* origin = self.origins + c * width
        cdef double* first = self.first + c * width
        cdef double* second = self.second + c * width
        cdef double* missing = self.missing + c * width
        cdef double root
        cdef vec value, gaps = splat(0), low = splat(-INFINITY)
        self.total[c] += weight
        if self.n_buffers:
            # second += z z',  z = sqrt(w) (x - origin)
            second = self.waiting + (b * DEPTH + self.n_waiting[b]) * width
            root = sqrt(weight)
            for j in range(width // LANES):
                at = j * LANES
                value = load(x + at) - load(origin + at)
                store(first + at, load(first + at) + weight * value)
                store(second + at, root * value)
            self.n_waiting[b] += 1
            if self.n_waiting[b] == DEPTH:
                self._flush_buffer(b)
            return
        cdef bint skips = self.skips_missing, has_squares = self.order == SQUARES
        cdef bint has_origins = self.has_origins
        cdef double threshold = self.threshold
        for j in range(width // LANES):
            at = j * LANES
            value = load(x + at) - load(origin + at) if has_origins else load(x + at)
            if skips:
                gaps, value = gaps + value, recode(value, threshold)
                low = larger(low, -value)
            store(first + at, load(first + at) + weight * value)
            if has_squares:
                store(second + at, load(second + at) + weight * value * value)
        for j in range(width // LANES if skips and isnan(lane_sum(gaps)) else 0):
            at = j * LANES
            store(missing + at, load(missing + at) + weight * (1. - is_number(load(x + at))))
        if skips and self.order == SUMS:
            self.least = min(self.least, -lane_max(low))

    cdef void _add_sparse(self, Reader reader, Py_ssize_t i, Py_ssize_t c, double w) noexcept nogil:
        cdef const double* values = reader.entries.values
        cdef const cnp.int32_t* columns = reader.entries.columns
        cdef double* first = self.first + c * self.width
        cdef double value, least = self.least, threshold = self.threshold
        cdef Py_ssize_t t, later = min(i + 4, reader.count - 1)
        self.total[c] += w
        # A class's rows lie apart, so the hardware cannot see the next one coming.
        for t in range(reader.entries.starts[later], reader.entries.stops[later], 8):
            prefetch(values + t)
            prefetch(columns + t)
        for t in range(reader.entries.starts[i], reader.entries.stops[i]):
            value = values[t]
            if isnan(value) and self.skips_missing:
                self.missing[c * self.width + columns[t]] += w
                continue
            value = value if isnan(threshold) else (value > threshold) + (value - value)
            least = min(least, value)
            first[columns[t]] += w * value
            if self.order == SQUARES:
                self.second[c * self.width + columns[t]] += w * value * value
        self.least = least

    cdef inline void _add_any(
        self, Reader reader, Panel x, Py_ssize_t i, Py_ssize_t c, double weight
    ) noexcept nogil:
        if reader.n_values:
            self.add_row(x.data + i * x.step, c, weight)
        elif reader.has_entries:
            self._add_sparse(reader, i, c, weight)
        else:
            self.total[c] += weight

    cdef void _flush_buffer(self, Py_ssize_t b) noexcept nogil:
        cdef Py_ssize_t width = self.width
        cdef double* rows = self.waiting + b * DEPTH * width
        add_outer_products(
            panel(self.second + b * width * width, width), panel(rows, 1), width,
            panel(rows, width), width, width, self.n_waiting[b], True,
        )
        self.n_waiting[b] = 0

    cdef void flush(self) noexcept nogil:
        """Complete the lower triangles."""
        cdef Py_ssize_t b
        for b in range(self.n_buffers):
            if self.n_waiting[b]:
                self._flush_buffer(b)

    def add(
        self, Reader reader not None, classes, weights, Py_ssize_t start, Py_ssize_t stop,
        earlier=None,
    ):
        """Add rows of the reader's matrix, and for SUMS take them from any `earlier` classes.

        Classes and weights, of all rows, may be None.
        """
        self.check(reader)
        reader.matrix.check_rows(start, stop)
        cdef const cnp.int32_t* label = NULL
        if classes is not None:
            label = int32s_within(classes[start:stop], stop - start, 0, self.k) - start
        cdef const cnp.int32_t* left = NULL
        if earlier is not None:
            left = int32s_within(earlier[start:stop], stop - start, 0, self.k) - start
        cdef const double* weight = doubles_or_null(weights, reader.matrix.n_rows)
        cdef Py_ssize_t i, c
        cdef double w
        cdef Panel x
        with nogil:
            give_turn()
            while start < stop:
                reader.read(start, min(reader.height, stop - start))
                x = reader.rows()
                for i in range(reader.count):
                    c, w = label[start + i] if label else 0, weight[start + i] if weight else 1
                    self._add_any(reader, x, i, c, w)
                    if left:
                        self._add_any(reader, x, i, left[start + i], -w)
                start += reader.count
            self.flush()
            take_turn()
