"""A copy of a matrix by columns, for solvers that move one coefficient at a time."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t
from libc.stdlib cimport calloc, free

from fastglm.core._arrays cimport (
    aligned_zeros, data_of, doubles, doubles_or_null, empty, indices_below, writable_doubles, zeros,
)
from fastglm.core._blocks cimport dot
from fastglm.core._vector cimport padded
from fastglm.design._matrix cimport Matrix
from fastglm.design._tile cimport Tile

import numpy as np

cnp.import_array()

cdef enum:
    # Columns are fetched this many rows at a time, whose pages then stay mapped between columns.
    FETCHED_ROWS = 64


@cython.final
@cython.auto_pickle(False)
cdef class Columns:
    """Levels and sparse columns are copied at once, and numeric ones when they are fetched.

    With `shares`, numeric columns and nearly full ones are centred on their `means` under those row
    weights. The last `n_spare` columns, and as many rows after the matrix's own, are the caller's
    to fill in `spare`.
    """

    def __cinit__(self, Matrix matrix not None, shares, Py_ssize_t n_spare):
        if not 0 <= n_spare <= matrix.n_columns - matrix.n_dense or matrix.n_rows > INT32_MAX:
            raise ValueError("invalid matrix size")
        self.matrix, self.shares, self.owners = matrix, shares, []
        self.n_columns, self.step = matrix.n_columns, padded(matrix.n_rows + n_spare)
        self.means = zeros(self.n_columns)
        self.columns = <Column*> calloc(self.n_columns, sizeof(Column))
        if self.columns == NULL:
            raise MemoryError()
        self._transpose_entries()
        own = self._new_dense(1 + n_spare)
        own[0, :matrix.n_rows], self.spare = 1, own[1:]
        cdef Py_ssize_t c
        for c in range(matrix.n_dense, self.n_columns if shares is not None else 0):
            if self.columns[c].count > 0.9 * matrix.n_rows:
                self._make_dense(c)
        for c in range(1 + n_spare):
            self.columns[self.n_columns - n_spare + c - 1 if c else 0] = Column(
                data_of(own) + c * self.step, NULL, self.step
            )

    def __dealloc__(self):
        free(self.columns)

    cdef object _new_dense(self, Py_ssize_t count):
        block = aligned_zeros((count, self.step))
        self.owners.append(block)
        return block

    cdef int _make_dense(self, Py_ssize_t j) except -1:
        cdef double* values = data_of(self._new_dense(1))
        add_column(self.columns[j], 1, NULL, values)
        return self._keep_centred(&j, 1, values)

    cdef int _keep_centred(self, const Py_ssize_t* index, Py_ssize_t count, double* out) except -1:
        cdef Py_ssize_t i, t, n_rows = self.matrix.n_rows
        cdef const double* shares = doubles_or_null(self.shares, n_rows)
        cdef double* means = writable_doubles(self.means, self.n_columns)
        cdef double* values
        cdef double mean
        with nogil:
            for t in range(count):
                values = out + t * self.step
                mean = dot(values, shares, n_rows) if shares else 0
                for i in range(n_rows):
                    values[i] -= mean
                means[index[t]], self.columns[index[t]] = mean, Column(values, NULL, self.step)
        return 0

    cdef int _transpose_entries(self) except -1:
        cdef Matrix matrix = self.matrix
        cdef Column* columns = self.columns + matrix.n_dense
        cdef Column* column
        cdef Py_ssize_t i, t, start, filling, total = 0, n_rows = matrix.n_rows
        cdef Tile tile = Tile.__new__(Tile)
        tile.prepare(matrix, 1, n_rows, False, 0, 0)
        # One pass counts each column's entries, and the next fills them in.
        for filling in range(2):
            if filling:
                values, rows = empty(total + 1), np.empty(total + 1, np.int32)
                self.owners += [values, rows]
                total = 0
                for i in range(self.n_columns - matrix.n_dense):
                    columns[i].values = data_of(values) + total
                    columns[i].rows = <int32_t*> cnp.PyArray_DATA(rows) + total
                    total, columns[i].count = total + columns[i].count, 0
            start = 0
            with nogil:
                while start < n_rows and tile.has_entries:
                    tile.read(start, n_rows)
                    for i in range(tile.count):
                        for t in range(tile.entries.starts[i], tile.entries.stops[i]):
                            column = columns + tile.entries.columns[t]
                            if filling:
                                (<double*> column.values)[column.count] = tile.entries.values[t]
                                (<int32_t*> column.rows)[column.count] = start + i
                            column.count += 1
                            total += 1
                    start += tile.count
        return 0

    cdef Column column(self, Py_ssize_t j) except *:
        if not 0 <= j < self.n_columns or self.columns[j].values == NULL:
            raise IndexError(f"column {j} has not been fetched")
        return self.columns[j]

    def lacking(self, wanted):
        """Which of these columns are still to be fetched."""
        cdef const Py_ssize_t* index = indices_below(wanted, self.n_columns)
        result = np.empty(len(wanted), np.bool_)
        cdef char* flags = <char*> cnp.PyArray_DATA(result)
        cdef Py_ssize_t t
        for t in range(len(wanted)):
            flags[t] = self.columns[index[t]].values == NULL
        return result

    def fetch(self, wanted):
        """Copy these numeric columns."""
        cdef const Py_ssize_t* index = indices_below(wanted, self.matrix.n_dense)
        cdef Py_ssize_t t, start = 0, count = len(wanted), n_rows = self.matrix.n_rows
        cdef Py_ssize_t height = FETCHED_ROWS if self.matrix.by_rows else n_rows
        if count and wanted.min() == 0:
            raise IndexError("the ones are not a numeric column")
        cdef double* block = data_of(self._new_dense(count))
        with nogil:
            while start < n_rows:
                for t in range(count):
                    self.matrix.read_column(
                        index[t], start, min(height, n_rows - start), block + t * self.step + start
                    )
                start += height
        self._keep_centred(index, count, block)

    def add_product(self, places, x, out):
        """out[c, i] += x[t] column[j, i], where places[t] is j k + c and `out` is (k, step)."""
        cdef Py_ssize_t t, k = len(out), size = len(places)
        cdef const Py_ssize_t* place = indices_below(places, self.n_columns * k)
        cdef const double* coef = doubles(x, size)
        cdef double* eta = writable_doubles(out, k * self.step)
        for t in range(size):
            if coef[t]:
                self.column(place[t] // k)
        with nogil:
            for t in range(size):
                if coef[t]:
                    add_column(
                        self.columns[place[t] // k], coef[t], NULL, eta + place[t] % k * self.step
                    )

    def count_values(self, places):
        """How many values these columns store."""
        cdef const Py_ssize_t* place = indices_below(places, self.n_columns)
        cdef Py_ssize_t t, total = 0
        for t in range(len(places)):
            total += self.columns[place[t]].count
        return total

    def transposed_product(self, places, values):
        """X[:, places]' values, for as many values as `step`."""
        cdef const Py_ssize_t* place = indices_below(places, self.n_columns)
        cdef const double* r = doubles(values, self.step)
        cdef cnp.ndarray out = empty(len(places))
        cdef Py_ssize_t t
        for t in range(len(places)):
            data_of(out)[t] = column_dot(self.column(place[t]), r)
        return out
