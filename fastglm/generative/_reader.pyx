"""A tile of a matrix without its ones, laid out by rows or by columns as each loop likes it."""

cimport cython
cimport numpy as cnp
from libc.string cimport memset

from fastglm.core._arrays cimport aligned_zeros, data_of, doubles_or_null, release
from fastglm.core._blocks cimport Panel, panel
from fastglm.core._vector cimport LANES, padded, transpose
from fastglm.design._matrix cimport Matrix

cnp.import_array()


cdef void _transpose(Panel source, Py_ssize_t lines, Py_ssize_t length, Panel out) noexcept nogil:
    cdef const double* rows[LANES]
    cdef Py_ssize_t i, j, lane
    for i in range(padded(lines) // LANES):
        for lane in range(LANES):
            rows[lane] = source.data + (i * LANES + lane) * source.step
        for j in range(padded(length) // LANES):
            transpose(rows, j * LANES, out.data + j * LANES * out.step + i * LANES, out.step)


@cython.final
@cython.auto_pickle(False)
cdef class Reader:
    """With `expand`, factors and sparse columns are dense too. `scale` multiplies dense values.

    Padding beyond the last column is zero. Beyond the last row it is whatever was there before.
    """

    def __cinit__(self, Matrix matrix not None, bint expand, scale, Py_ssize_t height):
        if height < 8 or height % 8:
            raise ValueError("a tile's height is a multiple of 8")
        cdef bint indexed = matrix.n_columns > matrix.n_dense and matrix.entries_per_row > 0
        self.matrix, self.height, self.n_numeric = matrix, height, matrix.n_dense - 1
        self.n_values = matrix.n_columns - 1 if expand else self.n_numeric
        self.expands, self.has_entries = indexed and expand, indexed and not expand
        self.width, self.scale = padded(self.n_values), doubles_or_null(scale, self.n_values)
        # The odd cache line keeps columns out of each other's cache sets.
        cdef Py_ssize_t size = self.width * (2 * height + 8) + 2 * height
        cdef cnp.ndarray storage = aligned_zeros((size,))
        self.by_rows = panel(data_of(storage), self.width)
        self.by_columns = panel(self.by_rows.data + height * self.width, height + 8)
        self.entries.starts = <Py_ssize_t*> (data_of(storage) + size - 2 * height)
        self.entries.stops = self.entries.starts + height
        self.arrays = storage, scale

    def __dealloc__(self):
        release(self.entries.buffer)

    cdef int read(self, Py_ssize_t start, Py_ssize_t count) except -1 nogil:
        """Up to `height` rows, which the caller has checked. Plain values wait to be asked for."""
        cdef Panel x = self.by_rows if self.matrix.by_rows else self.by_columns
        cdef Py_ssize_t i, j, t, d = self.n_values
        cdef const double* scale = self.scale
        cdef double* row
        self.start, self.count, self.has_rows, self.has_columns = start, count, False, False
        if self.expands or scale:
            self._read_as_they_lie()
        if self.expands or self.has_entries:
            if count > self.tallest:
                # Factors' entries are laid out only when their buffer is new.
                self.tallest, self.entries.capacity = count, -1
            self.matrix.read_entries(start, count, &self.entries)
        if self.expands:
            x, self.has_columns = self.rows(), False
            for i in range(count):
                row = x.data + i * x.step + self.n_numeric
                memset(row, 0, 8 * (d - self.n_numeric))
                for t in range(self.entries.starts[i], self.entries.stops[i]):
                    row[self.entries.columns[t]] += self.entries.values[t]
        if scale and self.has_rows:
            for i in range(count):
                for j in range(d):
                    self.by_rows.data[i * self.width + j] *= scale[j]
        elif scale:
            for j in range(d):
                for i in range(count):
                    x.data[j * x.step + i] *= scale[j]
        return 0

    cdef void _read_as_they_lie(self) noexcept nogil:
        self.has_rows = self.matrix.by_rows or not self.n_numeric
        self.has_columns = not self.has_rows
        cdef Panel x = self.by_rows if self.has_rows else self.by_columns
        self.matrix.read_dense(
            self.start, self.count, x.data - (1 if self.has_rows else x.step), x.step
        )

    cdef Panel rows(self) noexcept nogil:
        if not (self.has_rows or self.has_columns):
            self._read_as_they_lie()
        if not self.has_rows:
            _transpose(self.by_columns, self.n_numeric, self.count, self.by_rows)
        self.has_rows = True
        return self.by_rows

    cdef Panel columns(self) noexcept nogil:
        if not (self.has_rows or self.has_columns):
            self.has_columns = self.matrix.read_turned(
                self.start, self.count, self.by_columns.data, self.by_columns.step
            )
            if not self.has_columns:
                self._read_as_they_lie()
        if not self.has_columns:
            _transpose(self.by_rows, self.count, self.n_values, self.by_columns)
        self.has_columns = True
        return self.by_columns
