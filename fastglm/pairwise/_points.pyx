"""Points for the tiles: read from a matrix, and checked."""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport INT32_MAX, int32_t
from libc.string cimport memcpy, memset

from fastglm.backends._turns cimport give_turn, take_turn
from fastglm.core._arrays cimport doubles, writable_doubles
from fastglm.core._blocks cimport Panel, dot, moved, panel
from fastglm.core._vector cimport (
    LANES, lane_sum, load, load_first, splat, store, store_first, transpose, vec,
)
from fastglm.design._matrix cimport Matrix
from fastglm.design._tile cimport Tile, plain_tile

import numpy as np

from fastglm.backends.threads import share_out

cnp.import_array()


cdef void _measure_sizes(
    Rows rows, const real* x, real* sizes, Py_ssize_t first, Py_ssize_t last
) noexcept nogil:
    cdef Py_ssize_t i, t, lane, stop
    cdef double sums[8]
    for i in range(first, last):
        t = rows.starts[i] if rows.sparse else i * rows.width
        stop = rows.starts[i + 1] if rows.sparse else t + rows.width
        for lane in range(8):
            sums[lane] = 0
        if real is double:
            if rows.squared:
                sizes[i] = dot(x + t, x + t, stop - t)
                continue
        while rows.squared and t + 8 <= stop:
            for lane in range(8):
                sums[lane] += <double> x[t + lane] * x[t + lane]
            t += 8
        for lane in range(t, stop):
            sums[0] += <double> x[lane] * x[lane] if rows.squared else fabs(x[lane])
        for lane in range(1, 8):
            sums[0] += sums[lane]
        sizes[i] = <real> sums[0]


@cython.final
@cython.auto_pickle(False)
cdef class Rows:
    """A checked view of a float array or a canonical CSR matrix.

    With a `power` of 1 or 2 it keeps each row's sum of |x| to that power.
    """

    def __cinit__(self, points, int power=0):
        self.sparse = not cnp.PyArray_Check(points)
        self.n_rows, self.width = points.shape
        values = np.require(points.data if self.sparse else points, requirements="CA")
        if values.dtype not in (np.float32, np.float64) or self.width > INT32_MAX:
            raise TypeError(f"expected float32 or float64 points, got {values.dtype}")
        self.values, self.itemsize = <const char*> cnp.PyArray_DATA(values), values.itemsize
        self.arrays, self.entries_per_row, self.longest = [values], self.width, self.width
        if self.sparse:
            starts = np.ascontiguousarray(points.indptr, np.intp)
            columns = np.ascontiguousarray(points.indices, np.int32)
            if not Matrix(self.n_rows, None, None, (starts, columns, values), self.width).canonical:
                raise ValueError("expected each row's columns in ascending order")
            self.arrays += [starts, columns]
            self.starts = <const Py_ssize_t*> cnp.PyArray_DATA(starts)
            self.columns = <const int32_t*> cnp.PyArray_DATA(columns)
            self.entries_per_row = self.starts[self.n_rows] / <double> max(self.n_rows, 1)
            self.longest = np.diff(starts).max(initial=0)
        if not power:
            return
        self.row_sizes = np.empty(self.n_rows, values.dtype)
        self.sizes = <const char*> cnp.PyArray_DATA(self.row_sizes)
        self.squared = power == 2
        share_out(self.n_rows, 3 + 0.15 * self.entries_per_row, list, self._measure)

    def _measure(self, _state, Py_ssize_t start, Py_ssize_t stop):
        if not (self.sizes and 0 <= start <= stop <= self.n_rows):
            raise IndexError(f"rows {start}..{stop} have no sizes")
        with nogil:
            give_turn()
            if self.itemsize == 4:
                _measure_sizes(self, <const float*> self.values, <float*> self.sizes, start, stop)
            else:
                _measure_sizes(self, <const double*> self.values, <double*> self.sizes, start, stop)
            take_turn()


cdef inline void _copy_numeric(Tile tile, Py_ssize_t i, double* row) noexcept nogil:
    cdef Py_ssize_t j
    if tile.by_rows:
        memcpy(row, tile.dense.data + i * tile.dense.step + 1, 8 * (tile.n_dense - 1))
    else:
        for j in range(1, tile.n_dense):
            row[j - 1] = tile.dense.data[j * tile.dense.step + i]


cdef inline void _copy_whole(Tile tile, double* out, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i, j, t, at, n_numeric = tile.n_dense - 1
    cdef Py_ssize_t turned = 0 if tile.by_rows or n_numeric < LANES else tile.count // LANES
    cdef const double* columns[LANES]
    if n_numeric < width:
        memset(out, 0, 8 * tile.count * width)
    for i in range(turned):
        for j in range((n_numeric + LANES - 1) // LANES):
            at = min(j * LANES, n_numeric - LANES)
            for t in range(LANES):
                columns[t] = tile.dense.data + (1 + at + t) * tile.dense.step
            transpose(columns, i * LANES, out + i * LANES * width + at, width)
    if tile.by_rows or n_numeric >= LANES:
        for i in range(turned * LANES, tile.count):
            _copy_numeric(tile, i, out + i * width)
    else:
        for j in range(n_numeric):
            for i in range(tile.count):
                out[i * width + j] = tile.dense.data[(1 + j) * tile.dense.step + i]
    for i in range(tile.count if tile.has_entries else 0):
        for t in range(tile.entries.starts[i], tile.entries.stops[i]):
            out[i * width + n_numeric + tile.entries.columns[t]] += tile.entries.values[t]


cdef inline vec _place(
    const double* x, const double* centre, const double* factor, double* out, Py_ssize_t size
) noexcept nogil:
    """out = (x - centre) * factor, or if those are NULL a mere look at x. Gives 0 if finite."""
    cdef Py_ssize_t at = 0, lanes = size % LANES
    cdef vec value, poison = splat(0), other = splat(0)
    while at < size - lanes:
        value = (load(x + at) - load(centre + at)) * load(factor + at) if centre else load(x + at)
        if centre:
            store(out + at, value)
        poison, other, at = other, poison + 0. * value, at + LANES
    value = load_first(x + at, lanes)
    if centre:
        value = (value - load_first(centre + at, lanes)) * load_first(factor + at, lanes)
        store_first(out + at, value, lanes)
    return poison + other + 0. * value


def read_dense(Matrix matrix not None, shift, scale, out, Py_ssize_t start, Py_ssize_t stop):
    """Set these rows of `out` to (x - shift) * scale, without the ones. Says if all are finite."""
    cdef bint is_copy = True, by_rows = matrix.by_rows and matrix.n_dense == matrix.n_columns
    cdef bint in_place = by_rows and matrix.lies_ready() and matrix.shift is None
    matrix.check_rows(start, stop)
    cdef Tile tile = Tile.__new__(Tile)
    tile.in_place = in_place
    tile.prepare(matrix, 1, stop - start, False, 0, 0)
    cdef Py_ssize_t i, width = matrix.n_columns - 1
    cdef const double* centre = doubles(shift, width)
    cdef const double* factor = doubles(scale, width)
    cdef double* rows = writable_doubles(out, matrix.n_rows * width) + start * width
    cdef Panel x = moved(tile.dense, 0, 1)
    cdef vec poison = splat(0)
    for i in range(width):
        is_copy &= centre[i] == 0 and factor[i] == 1
    with nogil:
        give_turn()
        while start < stop:
            tile.read(start, stop)
            if in_place:
                x = panel(<const double*> matrix.layout.numeric.data, matrix.layout.numeric.step)
                x = moved(x, start, 0)
            elif not by_rows:
                _copy_whole(tile, rows, width)
                x = panel(rows, width)
            if width == 1 and not by_rows:
                for i in range(tile.count):
                    rows[i] = (rows[i] - centre[0]) * factor[0]
            if (is_copy or width == 1) and not by_rows:
                poison = poison + _place(rows, NULL, NULL, rows, tile.count * width)
            else:
                for i in range(tile.count):
                    poison = poison + _place(
                        x.data + i * x.step, centre, factor, rows + i * width, width
                    )
            start, rows = start + tile.count, rows + tile.count * width
        take_turn()
    return lane_sum(poison) == 0


def read_sparse(Matrix matrix not None, shift, scale):
    """The same as the values, columns and row starts of CSR. Only numeric columns are shifted."""
    cdef Tile tile = plain_tile(matrix, 0, matrix.n_rows)
    cdef Py_ssize_t i, j, t, n_numeric = matrix.n_dense - 1, start = 0, size = 0, needed
    cdef const double* centre = doubles(shift, matrix.n_columns - 1)
    cdef const double* factor = doubles(scale, matrix.n_columns - 1)
    cdef cnp.ndarray starts = np.zeros(matrix.n_rows + 1, np.intp), numeric = np.empty(n_numeric)
    cdef cnp.ndarray values = np.empty(int(matrix.n_rows * matrix.entries_per_row) + 1)
    cdef cnp.ndarray columns = np.empty(len(values), np.int32)
    cdef double* row = writable_doubles(numeric, n_numeric)
    cdef double* value
    cdef int32_t* column
    while start < matrix.n_rows:
        tile.read(start, matrix.n_rows)
        needed = size + tile.count * n_numeric
        for i in range(tile.count if tile.has_entries else 0):
            needed += tile.entries.stops[i] - tile.entries.starts[i]
        if needed > len(values):
            values, columns = np.resize(values, 2 * needed), np.resize(columns, 2 * needed)
        value, column = <double*> cnp.PyArray_DATA(values), <int32_t*> cnp.PyArray_DATA(columns)
        for i in range(tile.count):
            _copy_numeric(tile, i, row)
            for j in range(n_numeric):
                value[size], column[size] = (row[j] - centre[j]) * factor[j], j
                size += value[size] != 0
            if tile.has_entries:
                for t in range(tile.entries.starts[i], tile.entries.stops[i]):
                    column[size] = n_numeric + tile.entries.columns[t]
                    value[size] = tile.entries.values[t] * factor[column[size]]
                    size += value[size] != 0
            (<Py_ssize_t*> cnp.PyArray_DATA(starts))[start + i + 1] = size
        start += tile.count
    return values[:size], columns[:size], starts
