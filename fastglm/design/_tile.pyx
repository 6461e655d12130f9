"""A cache-sized run of a matrix's rows, and its products Xb, X'r and X'WX."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport isfinite

from fastglm.backends._turns cimport give_turn, take_turn
from fastglm.core._arrays cimport (
    Strided, allocate, data_of, doubles, indices_below, release, writable_doubles,
)
from fastglm.core._blocks cimport Panel, add_inner_products, add_outer_products, moved, panel
from fastglm.core._vector cimport (
    LANES, at_least, at_most, lane_sum, load, padded, splat, store, transpose, vec,
)
from fastglm.design._entries cimport (
    GATHER, GRAM, SCATTER, SCATTER_SQUARES, Operands, add_entries, gather_many, scatter_many,
)
from fastglm.design._in_place cimport (
    add_by_columns, add_by_rows, add_transposed_by_columns, add_transposed_by_rows,
)
from fastglm.design._matrix cimport Matrix

cnp.import_array()

cdef enum:
    GRAM_ROWS = 64
    ROWS_IN_PLACE = 512


cdef Py_ssize_t _rows_per_tile(Matrix matrix, Py_ssize_t k, bint gram) noexcept:
    cdef Py_ssize_t row_bytes = 8 * (padded(matrix.n_dense) + 4 * k)
    if not matrix.by_rows:
        # Each column is a stream of its own, which has to be long to be prefetched.
        return max(16, min(256, 512 * 1024 // row_bytes & ~7))
    if gram:
        # Each tile goes over the whole Gram matrix once.
        return 64 if matrix.n_dense < 256 else 128
    if row_bytes > 8 * 1024:
        return max(2, min(32, 512 * 1024 // row_bytes))
    return max(32, min(256, 32 * 1024 // row_bytes & ~7))


@cython.final
@cython.auto_pickle(False)
cdef class Tile:
    def __dealloc__(self):
        release(self.arena)
        release(self.entries.buffer)

    cdef int prepare(
        self, Matrix matrix, Py_ssize_t k, Py_ssize_t n_rows, bint gram, int row_arrays,
        int column_arrays,
    ) except -1:
        """Allocate once: for the tile, and for the caller's `per_row` and `per_column` arrays."""
        self.matrix, self.k = matrix, k
        self.n_dense, self.width = matrix.n_dense, padded(matrix.n_dense)
        self.by_rows, self.has_entries = matrix.by_rows, matrix.entries_per_row > 0
        cdef Py_ssize_t i, rows = _rows_per_tile(matrix, k, gram)
        if self.in_place:
            # Long rows stay few, to be in cache for a second product.
            rows = max(rows & ~7, 8) if matrix.by_rows else ROWS_IN_PLACE
            self.n_dense = self.width = 0
        rows = min(rows, max(n_rows, 1))
        self.most_rows, self.capacity = rows, padded(rows)
        # The odd cache line keeps columns out of each other's cache sets.
        cdef Py_ssize_t step = self.width if self.by_rows else self.capacity | 8
        cdef Py_ssize_t dense_size = step * (rows if self.by_rows else self.n_dense)
        cdef Py_ssize_t weighted_size = self.capacity * self.width if gram else 0
        cdef Py_ssize_t entry_rows = self.capacity if self.has_entries else 0
        self.arena = allocate(
            dense_size + weighted_size + entry_rows * (2 + padded(k))
            + k * (row_arrays * self.capacity + column_arrays * self.width)
        )
        if self.arena == NULL:
            raise MemoryError()
        self.dense = panel(self._claim(dense_size), step)
        self.weighted = panel(self._claim(weighted_size), self.width)
        self.entries.starts = <Py_ssize_t*> self._claim(entry_rows)
        self.entries.stops = <Py_ssize_t*> self._claim(entry_rows)
        self.row_values = self._claim(entry_rows * padded(k))
        for i in range(0 if self.in_place else rows):
            self.dense.data[i * step if self.by_rows else i] = 1
        return 0

    cdef double* _claim(self, Py_ssize_t size) noexcept nogil:
        self.arena_used += size
        return self.arena + self.arena_used - size

    cdef double* per_row(self) noexcept nogil:
        return self._claim(self.k * self.capacity)

    cdef PerColumn per_column(self, const double* whole, bint copied) noexcept nogil:
        """Wrap coefficients to read (`copied`), or sums to add to and then `flush`."""
        cdef PerColumn result
        cdef Py_ssize_t j, c
        result.whole = <double*> whole
        result.dense = panel(self._claim(self.k * self.width), self.width)
        if copied:
            for c in range(self.k):
                for j in range(self.n_dense):
                    result.dense.data[c * self.width + j] = whole[j * self.k + c]
        return result

    cdef void flush(self, PerColumn sums) noexcept nogil:
        cdef Py_ssize_t j, c
        for c in range(self.k):
            for j in range(self.n_dense):
                sums.whole[j * self.k + c] += sums.dense.data[c * self.width + j]

    cdef int read(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Read as many of these rows as fit, and set `count`."""
        self.first, self.count = start, min(self.most_rows, stop - start)
        if not self.in_place:
            self.matrix.read_dense(start, self.count, self.dense.data, self.dense.step)
        if self.has_entries:
            self.matrix.read_entries(start, self.count, &self.entries)
        return 0

    cdef void add_product(self, PerColumn coef, double* out) noexcept nogil:
        # out[c, i] += sum over j of x[i, j] coef[j, c]
        cdef Panel eta = panel(out, self.capacity)
        if self.in_place:
            _add_in_place(self.matrix, self.first, self.count, coef.whole, out)
        elif self.by_rows:
            add_inner_products(eta, coef.dense, self.dense, self.k, self.count, self.width, 1)
        else:
            add_outer_products(
                eta, coef.dense, 1, self.dense, self.k, self.count, self.n_dense, False
            )
        if not self.has_entries:
            return
        cdef const double* indexed = coef.whole + self.matrix.n_dense * self.k
        if self.k == 1:
            add_entries(GATHER, &self.entries, _operands(self, indexed, eta))
        else:
            gather_many(&self.entries, self.count, indexed, self.k, self.row_values, eta)

    cdef void add_transposed(self, const double* r, PerColumn sums, bint squared) noexcept nogil:
        """sums[j, c] += sum over i of x[i, j] r[c, i], with r zero from `count` to a whole vector.

        With `squared` it takes the squares of x, and spoils the tile.
        """
        cdef Panel residual = panel(r, self.capacity)
        cdef Py_ssize_t i
        if squared:
            for i in range(self.dense.step * (self.count if self.by_rows else self.n_dense)):
                self.dense.data[i] *= self.dense.data[i]
        if self.in_place:
            _add_transposed_in_place(self.matrix, self.first, self.count, r, sums.whole, squared)
        elif self.by_rows:
            add_outer_products(
                sums.dense, residual, 1, self.dense, self.k, self.width, self.count, False
            )
        else:
            _clear_stale_rows(self.dense, self.n_dense, self.count)
            add_inner_products(
                sums.dense, residual, self.dense, self.k, self.n_dense, self.count, 1
            )
        if not self.has_entries:
            return
        cdef double* indexed = sums.whole + self.matrix.n_dense * self.k
        if self.k > 1:
            scatter_many(
                &self.entries, self.count, residual, self.k, self.row_values, indexed, squared
            )
        elif squared:
            add_entries(SCATTER_SQUARES, &self.entries, _operands(self, r, panel(indexed, 0)))
        else:
            add_entries(SCATTER, &self.entries, _operands(self, r, panel(indexed, 0)))

    cdef void add_gram(self, const double* weights, Panel out) noexcept nogil:
        # out[a, b] += sum over i of x[i, a] weights[i] x[i, b], for b <= a
        cdef Panel x = self.dense, weighted = self.weighted, rows = x if self.by_rows else weighted
        cdef Py_ssize_t i, j, count, first = 0, width = self.width, n_dense = self.n_dense
        while first < self.count:
            # A tile of columns is tall, and is turned a part at a time so as to stay in cache.
            count = self.count if self.by_rows else min(GRAM_ROWS, self.count - first)
            if not self.by_rows:
                _turn(moved(x, 0, first), n_dense, count, moved(weighted, first, 0))
            for i in range(first, first + count):
                for j in range(width // LANES):
                    store(
                        weighted.data + i * width + j * LANES,
                        weights[i] * load(rows.data + i * width + j * LANES),
                    )
            add_outer_products(
                out, panel(x.data + first, 1 if self.by_rows else x.step),
                x.step if self.by_rows else 1, moved(weighted, first, 0), n_dense, n_dense, count,
                True,
            )
            first += count
        if self.has_entries:
            add_entries(GRAM, &self.entries, _operands(self, weights, moved(out, n_dense, 0)))


cdef void _add_in_place(
    Matrix matrix, Py_ssize_t start, Py_ssize_t count, const double* coef, double* out
) noexcept nogil:
    cdef const Strided* x = matrix.layout.numeric
    cdef const double* shift = matrix.layout.shift + 1 if matrix.layout.shift else NULL
    cdef Py_ssize_t i, width = matrix.n_dense - 1
    cdef const double* rows = <const double*> x.data + start * x.step if matrix.by_rows else NULL
    # Summed apart from any offset, as a copied tile's are, so that both give the same bits.
    cdef double sums[ROWS_IN_PLACE]
    for i in range(padded(count)):
        sums[i] = coef[0]
    if not matrix.by_rows:
        add_by_columns(x, start, count, width, shift, coef + 1, sums)
    elif shift:
        add_by_rows(rows, x.step, count, width, shift, coef + 1, sums)
    else:
        add_by_rows(rows, x.step, count, width, NULL, coef + 1, sums)
    for i in range(count):
        out[i] += sums[i]


cdef void _add_transposed_in_place(
    Matrix matrix, Py_ssize_t start, Py_ssize_t count, const double* r, double* out, bint squared
) noexcept nogil:
    cdef const Strided* x = matrix.layout.numeric
    cdef const double* shift = matrix.layout.shift + 1 if matrix.layout.shift else NULL
    cdef Py_ssize_t i, width = matrix.n_dense - 1
    cdef const double* rows = <const double*> x.data + start * x.step if matrix.by_rows else NULL
    cdef vec total = splat(0)
    for i in range(padded(count) // LANES):
        total = total + load(r + i * LANES)
    out[0] += lane_sum(total)
    if matrix.by_rows and squared:
        add_transposed_by_rows(rows, x.step, count, width, shift, r, out + 1, True)
    elif matrix.by_rows:
        add_transposed_by_rows(rows, x.step, count, width, shift, r, out + 1, False)
    elif squared:
        add_transposed_by_columns(x, start, count, width, shift, r, out + 1, True)
    else:
        add_transposed_by_columns(x, start, count, width, shift, r, out + 1, False)


cdef inline void _turn(Panel x, Py_ssize_t n_columns, Py_ssize_t count, Panel out) noexcept nogil:
    """Columns to rows, which are padded with zeros."""
    cdef const double* sources[LANES]
    cdef double nothing[LANES]
    cdef Py_ssize_t i, j, lane, column
    store(nothing, splat(0))
    for i in range((count + LANES - 1) // LANES):
        for j in range(out.step // LANES):
            for lane in range(LANES):
                column = j * LANES + lane
                sources[lane] = moved(x, column, i * LANES).data if column < n_columns else nothing
            transpose(sources, 0, out.data + LANES * (i * out.step + j), out.step)


cdef inline Operands _operands(Tile tile, const double* given, Panel out) noexcept nogil:
    return Operands(tile.count, given, out, tile.weighted, tile.n_dense)


cdef inline void _clear_stale_rows(Panel x, Py_ssize_t n_dense, Py_ssize_t count) noexcept nogil:
    # A short last tile keeps earlier rows in its last vector, and 0 times infinity is NaN.
    cdef Py_ssize_t i, j
    for i in range(count, padded(count)):
        for j in range(1, n_dense):
            x.data[j * x.step + i] = 0


cdef inline double _dense_value(Tile tile, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return tile.dense.data[i * tile.dense.step + j if tile.by_rows else j * tile.dense.step + i]


cdef Tile plain_tile(Matrix matrix, Py_ssize_t start, Py_ssize_t stop):
    """For reading these rows, with no products."""
    matrix.check_rows(start, stop)
    cdef Tile tile = Tile.__new__(Tile)
    tile.prepare(matrix, 1, stop - start, False, 0, 0)
    return tile


def read_rows(Matrix matrix not None, Py_ssize_t start, Py_ssize_t stop):
    """These rows as a dense float64 array."""
    cdef Tile tile = plain_tile(matrix, start, stop)
    cdef Py_ssize_t i, j, t, width = matrix.n_columns, n_rows = stop - start
    cdef cnp.npy_intp[2] shape = [n_rows, width]
    cdef cnp.ndarray result = cnp.PyArray_ZEROS(2, shape, cnp.NPY_FLOAT64, 0)
    cdef double* row = data_of(result)
    with nogil:
        give_turn()
        while start < stop:
            tile.read(start, stop)
            for i in range(tile.count):
                for j in range(tile.n_dense):
                    row[j] = _dense_value(tile, i, j)
                if tile.has_entries:
                    for t in range(tile.entries.starts[i], tile.entries.stops[i]):
                        row[tile.n_dense + tile.entries.columns[t]] += tile.entries.values[t]
                row += width
            start += tile.count
        take_turn()
    return result


def add_transposed_product(
    Matrix matrix not None, values, out, Py_ssize_t start, Py_ssize_t stop, squares=None
):
    """out[j, c] += sum over these rows of x[i, j] values[c, i], and `squares` the same of x^2."""
    matrix.check_rows(start, stop)
    cdef Py_ssize_t i, c, k = len(values), n_rows = matrix.n_rows
    cdef const double* given = doubles(values, k * n_rows)
    cdef Tile tile = Tile.__new__(Tile)
    tile.in_place = k == 1 and matrix.lies_ready()
    tile.prepare(matrix, k, stop - start, False, 1, 1 + (squares is not None))
    cdef PerColumn sums = tile.per_column(writable_doubles(out, matrix.n_columns * k), False)
    cdef PerColumn second = PerColumn(NULL, sums.dense)
    if squares is not None:
        second = tile.per_column(writable_doubles(squares, matrix.n_columns * k), False)
    cdef double* r = tile.per_row()
    with nogil:
        give_turn()
        while start < stop:
            tile.read(start, stop)
            for c in range(k):
                for i in range(tile.count):
                    r[c * tile.capacity + i] = given[c * n_rows + start + i]
                for i in range(tile.count, padded(tile.count)):
                    r[c * tile.capacity + i] = 0
            tile.add_transposed(r, sums, False)
            if second.whole:
                tile.add_transposed(r, second, True)
            start += tile.count
        tile.flush(sums)
        if second.whole:
            tile.flush(second)
        take_turn()


def add_rows_by_group(Matrix matrix not None, values, groups, out):
    """out[groups[i], j] += values[i] x[i, j], over all rows."""
    cdef Py_ssize_t i, j, t, start = 0, n_rows = matrix.n_rows, width = matrix.n_columns
    cdef Tile tile = plain_tile(matrix, 0, n_rows)
    if len(groups) != n_rows:
        raise ValueError("expected a group for each row")
    cdef const Py_ssize_t* group = indices_below(groups, len(out))
    cdef const double* given = doubles(values, n_rows)
    cdef double* sums = writable_doubles(out, len(out) * width)
    cdef double* row
    while start < n_rows:
        PyErr_CheckSignals()
        tile.read(start, n_rows)
        for i in range(tile.count):
            row = sums + group[start + i] * width
            for j in range(tile.n_dense):
                row[j] += given[start + i] * _dense_value(tile, i, j)
            if tile.has_entries:
                row += tile.n_dense
                for t in range(tile.entries.starts[i], tile.entries.stops[i]):
                    row[tile.entries.columns[t]] += given[start + i] * tile.entries.values[t]
        start += tile.count


def first_non_finite(Matrix matrix not None):
    """The row, column and value of the first NaN or infinity, or None."""
    cdef Tile tile = plain_tile(matrix, 0, matrix.n_rows)
    cdef Py_ssize_t i, j, t, start = 0
    while start < matrix.n_rows:
        PyErr_CheckSignals()
        tile.read(start, matrix.n_rows)
        for i in range(tile.count):
            for j in range(tile.n_dense):
                if not isfinite(_dense_value(tile, i, j)):
                    return start + i, j, _dense_value(tile, i, j)
            if tile.has_entries:
                for t in range(tile.entries.starts[i], tile.entries.stops[i]):
                    if not isfinite(tile.entries.values[t]):
                        j = tile.n_dense + tile.entries.columns[t]
                        return start + i, j, tile.entries.values[t]
        start += tile.count
    return None


def widen_ranges(Matrix matrix not None, groups, ranges, Py_ssize_t start, Py_ssize_t stop):
    """Update each group's least value, greatest value and count of stored values, by column.

    `groups` has a number for each of these rows; `ranges` is (3, groups, columns).
    """
    cdef Tile tile = plain_tile(matrix, start, stop)
    cdef Py_ssize_t i, j, t, whole, width = matrix.n_columns, size = ranges.shape[1] * width
    if len(groups) != stop - start:
        raise ValueError("expected a group for each row")
    cdef const Py_ssize_t* group = indices_below(groups, ranges.shape[1])
    cdef double* out = writable_doubles(ranges, 3 * size)
    cdef double* row
    with nogil:
        give_turn()
        while start < stop:
            tile.read(start, stop)
            for i in range(tile.count):
                row = out + group[i] * width
                whole = tile.n_dense // LANES if tile.by_rows else 0
                for j in range(whole):
                    _widen_vector(row + j * LANES, size, moved(tile.dense, i, j * LANES).data)
                for j in range(whole * LANES, tile.n_dense):
                    _widen(row + j, size, _dense_value(tile, i, j))
                if tile.has_entries:
                    row += tile.n_dense
                    for t in range(tile.entries.starts[i], tile.entries.stops[i]):
                        _widen(row + tile.entries.columns[t], size, tile.entries.values[t])
            start, group = start + tile.count, group + tile.count
        take_turn()


cdef inline void _widen_vector(double* cell, Py_ssize_t step, const double* x) noexcept nogil:
    store(cell, at_most(load(cell), load(x)))
    store(cell + step, at_least(load(cell + step), load(x)))
    store(cell + 2 * step, load(cell + 2 * step) + 1.)


cdef inline void _widen(double* cell, Py_ssize_t step, double value) noexcept nogil:
    cell[0] = min(cell[0], value)
    cell[step] = max(cell[step], value)
    cell[2 * step] += 1
