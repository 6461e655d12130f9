"""Points for the tiles: read from a matrix, checked, and put in order."""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport INT32_MAX, int32_t
from libc.string cimport memcpy

from fastglm.core._arrays cimport doubles, doubles_or_null, writable_doubles
from fastglm.design._matrix cimport Matrix
from fastglm.design._tile cimport Tile

import numpy as np

cnp.import_array()


cdef void _measure_sizes(Rows rows, const real* x, real* sizes, bint squared) noexcept nogil:
    cdef Py_ssize_t i, t, lane, stop
    cdef double sums[8]
    for i in range(rows.n_rows):
        t = rows.starts[i] if rows.sparse else i * rows.width
        stop = rows.starts[i + 1] if rows.sparse else t + rows.width
        for lane in range(8):
            sums[lane] = 0
        while squared and t + 8 <= stop:
            for lane in range(8):
                sums[lane] += <double> x[t + lane] * x[t + lane]
            t += 8
        for lane in range(t, stop):
            sums[0] += <double> x[lane] * x[lane] if squared else fabs(x[lane])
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
        with nogil:
            if self.itemsize == 4:
                _measure_sizes(self, <const float*> self.values, <float*> self.sizes, power == 2)
            else:
                _measure_sizes(self, <const double*> self.values, <double*> self.sizes, power == 2)


cdef Tile _tile_of(Matrix matrix, Py_ssize_t start, Py_ssize_t stop):
    if not 0 <= start <= stop <= matrix.n_rows:
        raise IndexError(f"rows {start}..{stop} lie outside the matrix")
    cdef Tile tile = Tile.__new__(Tile)
    tile.prepare(matrix, 1, stop - start, False, 0, 0)
    return tile


cdef inline void _copy_numeric(Tile tile, Py_ssize_t i, double* row) noexcept nogil:
    cdef Py_ssize_t j
    if tile.by_rows:
        memcpy(row, tile.dense.data + i * tile.dense.step + 1, 8 * (tile.n_dense - 1))
    else:
        for j in range(1, tile.n_dense):
            row[j - 1] = tile.dense.data[j * tile.dense.step + i]


def read_dense(Matrix matrix not None, shift, scale, out, Py_ssize_t start, Py_ssize_t stop):
    """Set these rows of `out` to (x - shift) * scale, without the ones. Says if all are finite."""
    cdef Tile tile = _tile_of(matrix, start, stop)
    cdef Py_ssize_t i, j, t, width = matrix.n_columns - 1, n_numeric = matrix.n_dense - 1
    cdef const double* centre = doubles(shift, width)
    cdef const double* factor = doubles(scale, width)
    cdef double* row = writable_doubles(out, matrix.n_rows * width) + start * width
    cdef Py_ssize_t broken = 0
    with nogil:
        while start < stop:
            tile.read(start, stop)
            for i in range(tile.count):
                _copy_numeric(tile, i, row)
                if tile.has_entries:
                    for j in range(n_numeric, width):
                        row[j] = 0
                    for t in range(tile.entries.starts[i], tile.entries.stops[i]):
                        row[n_numeric + tile.entries.columns[t]] += tile.entries.values[t]
                for j in range(width):
                    row[j] = (row[j] - centre[j]) * factor[j]
                    broken |= row[j] - row[j] != 0
                row += width
            start += tile.count
    return not broken


def read_sparse(Matrix matrix not None, shift, scale):
    """The same as the values, columns and row starts of CSR. Only numeric columns are shifted."""
    cdef Tile tile = _tile_of(matrix, 0, matrix.n_rows)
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


cdef void _merge_sort(
    const Keys* keys, Py_ssize_t* order, Py_ssize_t* spare, Py_ssize_t size
) noexcept nogil:
    if size < 2:
        return
    cdef Py_ssize_t half = size // 2, a = 0, b = half
    _merge_sort(keys, order, spare, half)
    _merge_sort(keys, order + half, spare, size - half)
    memcpy(spare, order, half * sizeof(Py_ssize_t))
    while a < half:
        if b < size and _compare(keys, order[b], spare[a]) < 0:
            order[a + b - half], b = order[b], b + 1
        else:
            order[a + b - half], a = spare[a], a + 1


def sort_rows(Rows rows not None, tags):
    """The rows in dictionary order of (tags, values), and which of them differ from the last."""
    if rows.itemsize != 8:
        raise TypeError("expected float64 points")
    cdef Py_ssize_t i, n = rows.n_rows, n_tags = 0 if tags is None else tags.size // max(n, 1)
    cdef Keys keys = Keys(
        doubles_or_null(tags, n * n_tags), n_tags, <const double*> rows.values, rows.starts,
        rows.columns, rows.width,
    )
    cdef cnp.ndarray order = np.arange(n), spare = np.empty(n, np.intp), new = np.ones(n, bool)
    cdef Py_ssize_t* at = <Py_ssize_t*> cnp.PyArray_DATA(order)
    with nogil:
        _merge_sort(&keys, at, <Py_ssize_t*> cnp.PyArray_DATA(spare), n)
        for i in range(1, n):
            (<char*> cnp.PyArray_DATA(new))[i] = _compare(&keys, at[i - 1], at[i]) != 0
    return order, new
