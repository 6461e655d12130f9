"""Each row's nearest centre, by exact float64 distances that are seldom all computed.

Hamerly's bounds skip rows whose centre cannot have changed. For the others a float32 product gives
a lower limit on each distance, which leaves one candidate in all but the closest calls.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t

from fastglm.core._arrays cimport (
    aligned_zeros, data_of, doubles, int32s_within, writable_doubles,
)
from fastglm.core._blocks cimport Panel, dot
from fastglm.core._rows cimport SUM, Rows, over_rows
from fastglm.core._vector cimport (
    LANES, fif_less, fload, fsplat, fstore, fvec, lane_sum, load, padded, splat, transpose, vec,
)
from fastglm.design._matrix cimport Entries, Matrix
from fastglm.generative._reader cimport Reader

import numpy as np

cnp.import_array()

cdef enum:
    # A block of the product: so many vectors of rows, by so many centres.
    VECTORS = 2 + 2 * (LANES // 8)
    CENTRES = 4
    SCREENED = 2 * LANES * VECTORS

# Bounds give way by this much at each update, which covers their rounding.
cdef double SLACK = 1e-12


cdef inline double _squared_distance(
    const double* x, const double* y, Py_ssize_t width
) noexcept nogil:
    cdef vec gap, sums = splat(0)
    cdef Py_ssize_t j
    for j in range(width // LANES):
        gap = load(x + j * LANES) - load(y + j * LANES)
        sums = sums + gap * gap
    return lane_sum(sums)


cdef cnp.ndarray _zeros(Py_ssize_t rows, Py_ssize_t width):
    cdef cnp.npy_intp[2] shape = [rows, width]
    return aligned_zeros(2, shape)


@cython.final
@cython.auto_pickle(False)
cdef class Centres:
    """In the forms that the loops read, and with how far each has moved from `previous`."""

    cdef Py_ssize_t k, d, width
    cdef bint is_sparse
    # Dense: a padded row for each centre. Sparse: a padded row of -2 c for each column.
    cdef const double* values
    cdef const double* sizes
    # For screening, in units that keep float32 in range: -2 c in blocks, and |c|^2 less its error.
    cdef const float* singles
    cdef const float* floors
    cdef double unit, error
    cdef const double* moves
    cdef const double* others_move
    cdef double* safe_radius
    cdef object arrays

    def __cinit__(self, centres, previous, bint is_sparse):
        cdef Py_ssize_t a, b, k = len(centres), d = centres.shape[1]
        if k < 1:
            raise ValueError("there must be a centre")
        self.k, self.d, self.width, self.is_sparse = k, d, padded(k if is_sparse else d), is_sparse
        values, sizes = _zeros(d if is_sparse else k, self.width), np.full(padded(k), np.inf)
        sizes[:k] = np.einsum("ij,ij->i", centres, centres)
        gaps = centres - previous if previous is not None else np.zeros((k, 1))
        moves = np.sqrt(np.einsum("ij,ij->i", gaps, gaps)) * (1 + SLACK)
        others = np.full(k, moves.max())
        others[moves.argmax()] = np.delete(moves, moves.argmax()).max(initial=0)
        radii, singles, floors = np.zeros(k), None, None
        self.values, self.sizes, self.safe_radius = data_of(values), data_of(sizes), data_of(radii)
        self.moves, self.others_move = doubles(moves, k), doubles(others, k)
        if is_sparse:
            np.multiply(centres.T, -2, out=values[:, :k])
        else:
            values[:, :d] = centres
            self.unit, self.error = 1 / (np.abs(centres).max() + 1e-150), (d + 8) * 1.2e-7
            singles, floors = np.zeros((padded(k), d), np.float32), np.full(padded(k), np.inf, "f")
            singles[:k] = centres * (-2 * self.unit)
            floors[:k] = sizes[:k] * self.unit * self.unit * (1 - 2 * self.error)
            singles = singles.reshape(-1, CENTRES, d).transpose(0, 2, 1).copy()
            self.singles = <const float*> cnp.PyArray_DATA(singles)
            self.floors = <const float*> cnp.PyArray_DATA(floors)
        self.arrays = values, sizes, moves, others, radii, singles, floors
        if is_sparse or previous is None or k * k * d > 2**27:
            return
        # A row within half the way to the nearest other centre cannot be nearer to any.
        for a in range(k):
            self.safe_radius[a] = INFINITY
            for b in range(k):
                if a != b:
                    self.safe_radius[a] = min(
                        self.safe_radius[a], self.distance(self.values + a * self.width, b)
                    )
            self.safe_radius[a] = sqrt(self.safe_radius[a]) * (0.5 - SLACK)

    cdef inline double distance(self, const double* x, Py_ssize_t c) noexcept nogil:
        return _squared_distance(x, self.values + c * self.width, self.width)


@cython.final
@cython.auto_pickle(False)
cdef class Assigner:
    """One thread's work. For each row, `bounds` has an upper limit on the distance to its centre
    and a lower one on that to any other. A label of -1 has no bounds yet.
    """

    cdef readonly bint is_broken
    cdef Matrix matrix
    cdef Reader reader
    cdef Centres centres
    cdef int32_t* labels
    cdef double* bounds
    # The rows that need a look: their numbers in the matrix, and in the arrays beneath it.
    cdef Py_ssize_t* pending
    cdef Py_ssize_t* listed
    cdef double* columns
    cdef float* singles
    cdef double* line
    cdef object arrays

    def __cinit__(
        self, Matrix matrix not None, scale, Centres centres not None, labels, bounds
    ):
        cdef Py_ssize_t height = 256 if matrix.n_columns <= 128 and matrix.n_rows > 64 else 64
        if (matrix.n_columns - 1, matrix.n_rows) != (centres.d, len(labels)) or (
            centres.is_sparse and matrix.n_dense > 1
        ):
            raise ValueError("the centres or labels do not match the matrix")
        cdef Matrix view = matrix._view()
        self.matrix, self.centres = matrix, centres
        self.reader = Reader(view, not centres.is_sparse, scale, height)
        self.bounds = NULL if bounds is None else writable_doubles(bounds, 2 * matrix.n_rows)
        numbers, line = np.zeros(2 * height + 2, np.intp), _zeros(1, padded(centres.k))
        scratch = _zeros(2 * self.reader.width, SCREENED)
        self.pending = <Py_ssize_t*> cnp.PyArray_DATA(numbers)
        self.listed = self.pending + height + 1
        view.layout.rows, view.n_rows = self.listed, height
        self.columns, self.line = data_of(scratch), data_of(line)
        self.singles = <float*> (self.columns + self.reader.width * SCREENED)
        self.arrays = labels, bounds, numbers, scratch, line

    cdef int _take_labels(self, Py_ssize_t start, Py_ssize_t stop, int low) except -1:
        self.matrix.check_rows(start, stop)
        labels = self.arrays[0][start:stop]
        self.labels = <int32_t*> int32s_within(labels, stop - start, low, self.centres.k) - start
        return 0

    cdef int _read_pending(self, Py_ssize_t count) except -1 nogil:
        cdef const Py_ssize_t* rows = self.matrix.layout.rows
        cdef Py_ssize_t i
        for i in range(count):
            self.listed[i] = rows[self.pending[i]] if rows else self.pending[i]
        return self.reader.read(0, count)

    def assign(self, Py_ssize_t start, Py_ssize_t stop):
        self._take_labels(start, stop, -1)
        cdef Py_ssize_t row, count = 0, height = self.reader.height
        cdef const double* moves = self.centres.moves
        cdef const double* others_move = self.centres.others_move
        cdef double* bounds = self.bounds
        cdef double upper, lower
        cdef int32_t c
        with nogil:
            for row in range(start, stop):
                c, self.pending[count] = self.labels[row], row
                if c >= 0 and bounds:
                    upper = bounds[2 * row] * (1 + SLACK) + moves[c]
                    lower = bounds[2 * row + 1] * (1 - SLACK) - others_move[c]
                    bounds[2 * row], bounds[2 * row + 1] = upper, lower
                    count += not upper < max(lower, self.centres.safe_radius[c])
                else:
                    count += 1
                if count == height or (row + 1 == stop and count):
                    self._read_pending(count)
                    if self.centres.is_sparse:
                        self._assign_sparse()
                    else:
                        self._assign_dense()
                    count = 0

    cdef inline void _settle(
        self, Py_ssize_t row, Py_ssize_t label, double own, double other
    ) noexcept nogil:
        self.labels[row] = label
        self.is_broken |= not own < INFINITY
        if self.bounds:
            self.bounds[2 * row], self.bounds[2 * row + 1] = sqrt(own), sqrt(max(other, 0))

    cdef void _assign_dense(self) noexcept nogil:
        cdef Panel x = self.reader.rows()
        cdef const double* rows[SCREENED + 1]
        cdef Py_ssize_t numbers[SCREENED + 1]
        cdef Py_ssize_t i, row, count = 0
        cdef double upper
        cdef int32_t c
        for i in range(self.reader.count):
            row = numbers[count] = self.pending[i]
            c, rows[count] = self.labels[row], x.data + i * x.step
            if c >= 0 and self.bounds:
                upper = self.bounds[2 * row] = sqrt(self.centres.distance(rows[count], c))
                count += not upper < max(self.bounds[2 * row + 1], self.centres.safe_radius[c])
            else:
                count += 1
            if count == SCREENED or (i + 1 == self.reader.count and count):
                self._screen(rows, numbers, count)
                count = 0

    cdef void _screen(
        self, const double** rows, const Py_ssize_t* numbers, Py_ssize_t count
    ) noexcept nogil:
        cdef Py_ssize_t i, j, label, d = self.centres.d
        cdef double own, other, unit = self.centres.unit, error = self.centres.error
        cdef double back = 1 / (unit * unit)
        cdef double* columns = self.columns
        cdef float* singles = self.singles
        cdef float sizes[SCREENED]
        cdef float places[SCREENED]
        cdef float seconds[SCREENED]
        for i in range(count, SCREENED):
            rows[i] = rows[0]
        for i in range(SCREENED // LANES):
            for j in range((d + LANES - 1) // LANES):
                transpose(
                    rows + i * LANES, j * LANES, columns + LANES * (j * SCREENED + i), SCREENED
                )
        for j in range(d * SCREENED):
            singles[j] = <float> (columns[j] * unit)
        self._two_least(sizes, places, seconds)
        for i in range(count):
            label = min(<Py_ssize_t> places[i], self.centres.k - 1)
            own = self.centres.distance(rows[i], label)
            other = (sizes[i] * (1 - 2 * error) + seconds[i] - 1e-30) * back
            if own < other < INFINITY:
                self._settle(numbers[i], label, own, other)
                continue
            for j in range(self.centres.k):
                self.line[j] = self.centres.distance(rows[i], j)
            self._settle_from_line(numbers[i], 0, 0)

    cdef void _two_least(self, float* sizes, float* places, float* seconds) noexcept nogil:
        """Of |c|^2 - 2 x . c over the centres: where the least is, and the second least."""
        cdef Py_ssize_t j, block, d = self.centres.d
        cdef const float* x = self.singles
        cdef const float* centres
        cdef fvec sums[CENTRES][VECTORS]
        cdef fvec least[VECTORS]
        cdef fvec value, loser, second
        cdef int c, v
        for v in range(VECTORS):
            value, least[v] = fsplat(0), fsplat(INFINITY)
            for j in range(d):
                second = fload(x + j * SCREENED + 2 * LANES * v)
                value = value + second * second
            fstore(sizes + 2 * LANES * v, value)
            fstore(places + 2 * LANES * v, fsplat(0))
            fstore(seconds + 2 * LANES * v, fsplat(INFINITY))
        for block in range((self.centres.k + CENTRES - 1) // CENTRES):
            centres = self.centres.singles + block * CENTRES * d
            for c in range(CENTRES):
                for v in range(VECTORS):
                    sums[c][v] = fsplat(self.centres.floors[block * CENTRES + c])
            for j in range(d):
                for c in range(CENTRES):
                    for v in range(VECTORS):
                        sums[c][v] = sums[c][v] + fsplat(centres[j * CENTRES + c]) * fload(
                            x + j * SCREENED + 2 * LANES * v
                        )
            for v in range(VECTORS):
                value, second = fload(places + 2 * LANES * v), fload(seconds + 2 * LANES * v)
                for c in range(CENTRES):
                    value = fif_less(sums[c][v], least[v], fsplat(block * CENTRES + c), value)
                    loser = fif_less(sums[c][v], least[v], least[v], sums[c][v])
                    least[v] = fif_less(sums[c][v], least[v], sums[c][v], least[v])
                    second = fif_less(loser, second, loser, second)
                fstore(places + 2 * LANES * v, value)
                fstore(seconds + 2 * LANES * v, second)

    cdef inline void _settle_from_line(
        self, Py_ssize_t row, double size, double error
    ) noexcept nogil:
        cdef Py_ssize_t c, label = 0
        cdef double own = self.line[0], other = INFINITY
        for c in range(1, self.centres.k):
            other = min(other, max(own, self.line[c]))
            label = c if self.line[c] < own else label
            own = min(own, self.line[c])
        own, other = own + size, other + size
        self._settle(row, label, own + error * (own + size), other * (1 - error) - error * size)

    cdef double _fill_line(self, Py_ssize_t i) noexcept nogil:
        """line[c] = |c|^2 - 2 x . c for a sparse row. Returns |x|^2."""
        cdef Entries x = self.reader.entries
        cdef Py_ssize_t start = x.starts[i], count = x.stops[i] - start
        cdef Rows rows = Rows(
            <double*> self.centres.values, self.centres.width, self.centres.width,
            x.columns + start, x.values + start, 1, count,
        )
        over_rows(SUM, rows, self.line, self.centres.sizes)
        return dot(x.values + start, x.values + start, count)

    cdef void _assign_sparse(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.reader.count):
            self._settle_from_line(self.pending[i], self._fill_line(i), SLACK)

    def measure(self, out, bint to_all, Py_ssize_t start, Py_ssize_t stop):
        """Set these rows of `out` to the squared distance to the row's centre, or to each."""
        self._take_labels(start, stop, -to_all)
        cdef Py_ssize_t i, c, count, k = self.centres.k if to_all else 1
        cdef double* target = writable_doubles(out, self.matrix.n_rows * k)
        cdef bint is_sparse = self.centres.is_sparse
        cdef double value, size = 0
        cdef Panel x
        with nogil:
            while start < stop:
                count = min(self.reader.height, stop - start)
                for i in range(count):
                    self.pending[i] = start + i
                self._read_pending(count)
                x = self.reader.rows()
                for i in range(count):
                    if is_sparse:
                        size = self._fill_line(i)
                    for c in range(k):
                        if is_sparse:
                            value = size + self.line[c if to_all else self.labels[start + i]]
                        else:
                            value = self.centres.distance(
                                x.data + i * x.step, c if to_all else self.labels[start + i]
                            )
                        self.is_broken |= not value < INFINITY
                        target[(start + i) * k + c] = max(value, 0)
                start += count
