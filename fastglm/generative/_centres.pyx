"""The centres of k-means, in the forms that its loops read."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from fastglm.core._arrays cimport aligned_zeros, data_of, doubles
from fastglm.core._blocks cimport dot
from fastglm.core._vector cimport LANES, lane_sum, load_first, padded, splat, vec

import numpy as np

cnp.import_array()


cdef bint _screening_pays(Py_ssize_t k, Py_ssize_t d) noexcept:
    # It has a price for each row, and then does a quarter of the arithmetic for each centre.
    return k > 8 if d > NARROW else k * (3 * d + 4) > 12 * (3 * d + 60)


@cython.final
@cython.auto_pickle(False)
cdef class Centres:
    """With how far each has moved from `previous`. `n_entries` is a sparse X's, or None."""

    def __cinit__(self, centres, previous, n_entries):
        cdef Py_ssize_t c, k = len(centres), d = centres.shape[1]
        if k < 1:
            raise ValueError("there must be a centre")
        centres = np.ascontiguousarray(centres)
        cdef const double* given = doubles(centres, k * d)
        self.k, self.d, self.is_sparse, self.arrays = k, d, n_entries is not None, [centres]
        self.sizes = self._claim(padded(k) + 3 * k)
        self.moves = self.sizes + padded(k)
        self.others_move, self.safe_radius = self.moves + k, self.moves + 2 * k
        for c in range(padded(k)):
            self.sizes[c] = dot(given + c * d, given + c * d, d) if c < k else INFINITY
        if previous is not None:
            previous = np.ascontiguousarray(previous)
            self._note_moves(given, doubles(previous, k * d))
        if self.is_sparse:
            self.values, self.width = given, d
            if n_entries > d:
                self._lay_out_by_column()
            return
        self.width, self.is_screened = padded(d), _screening_pays(k, d)
        cdef double* values = self._claim(k * self.width)
        for c in range(k):
            memcpy(values + c * self.width, given + c * d, 8 * d)
        self.values = values
        if self.is_screened:
            self._lay_out_singles()
        if previous is not None and k * k * d <= 2**27:
            self._find_radii()

    cdef double* _claim(self, Py_ssize_t size) except NULL:
        cdef cnp.ndarray array = aligned_zeros((size,))
        self.arrays.append(array)
        return data_of(array)

    cdef int _lay_out_by_column(self) except -1:
        cdef Py_ssize_t j, c, step = padded(self.k)
        self.by_column = self._claim(self.d * step)
        for j in range(self.d):
            for c in range(self.k):
                self.by_column[j * step + c] = -2 * self.values[c * self.width + j]
        return 0

    cdef int _lay_out_singles(self) except -1:
        cdef Py_ssize_t j, c, k = self.k, d = self.d
        cdef double largest = 0
        cdef float* block
        for j in range(k * self.width):
            largest = max(largest, fabs(self.values[j]))
        self.unit, self.error = 1 / (largest + 1e-150), (d + 8) * 1.2e-7
        self.singles = <float*> self._claim(padded(k) // 2 * (d + 1))
        self.floors = self.singles + padded(k) * d
        for c in range(padded(k)):
            self.floors[c] = self.sizes[c] * self.unit * self.unit * (1 - 2 * self.error)
            block = self.singles + c // CENTRES * CENTRES * d + c % CENTRES
            for j in range(d if c < k else 0):
                block[j * CENTRES] = self.values[c * self.width + j] * (-2 * self.unit)
        return 0

    cdef void _note_moves(self, const double* now, const double* before) noexcept:
        cdef Py_ssize_t j, c, at, lanes, furthest = 0, d = self.d
        cdef double second = 0
        cdef vec gap, sums
        for c in range(self.k):
            sums = splat(0)
            for j in range((d + LANES - 1) // LANES):
                at, lanes = c * d + j * LANES, min(LANES, d - j * LANES)
                gap = load_first(now + at, lanes) - load_first(before + at, lanes)
                sums = sums + gap * gap
            self.moves[c] = sqrt(lane_sum(sums)) * (1 + SLACK)
            furthest = c if self.moves[c] > self.moves[furthest] else furthest
        for c in range(self.k):
            self.others_move[c] = self.moves[furthest]
            second = second if c == furthest else max(second, self.moves[c])
        self.others_move[furthest] = second

    cdef void _find_radii(self) noexcept:
        # A row within half the way to the nearest other centre cannot be nearer to any.
        cdef Py_ssize_t a, b
        cdef double least
        for a in range(self.k):
            least = INFINITY
            for b in range(self.k):
                if a != b:
                    least = min(least, self.distance(self.values + a * self.width, b))
            self.safe_radius[a] = sqrt(least) * (0.5 - SLACK)
