"""Each row's nearest centre, by exact float64 distances that are seldom all computed.

Hamerly's bounds skip rows whose centre cannot have changed. With many centres, a float32 product
gives a lower limit on each distance, which leaves one candidate in all but the closest calls.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from fastglm.backends._turns cimport give_turn, take_turn
from fastglm.core._arrays cimport (
    aligned_zeros, data_of, doubles_or_null, int32s_within, writable_doubles,
)
from fastglm.core._blocks cimport Panel, dot, moved, panel
from fastglm.core._rows cimport SUM, Rows, over_rows
from fastglm.core._vector cimport (
    LANES, fif_less, fload, fsplat, fstore, fvec, if_less, lane_sum, larger, load, padded,
    prefetch, splat, store, transpose, vec,
)
from fastglm.design._matrix cimport Matrix
from fastglm.generative._centres cimport CENTRES, NARROW, SLACK, Centres
from fastglm.generative._reader cimport Reader

cnp.import_array()

cpdef enum:
    # Distances to each row's own centre, or to all: as (rows, centres) or (centres, rows).
    TO_OWN, BY_ROW, BY_CENTRE

cdef enum:
    # So many vectors of rows are held in registers at once.
    VECTORS = 2 + 2 * (LANES // 8)
    HELD = LANES * VECTORS
    SCREENED = 2 * HELD
    # Sparse entries are asked for this many before their turn.
    AHEAD = 512


cdef inline void _distances_down(
    Panel columns, Py_ssize_t first, const double* centre, Py_ssize_t d, vec* sums
) noexcept nogil:
    """The squared distances of HELD rows to one centre."""
    cdef Py_ssize_t j
    cdef vec gap
    cdef int v
    for v in range(VECTORS):
        sums[v] = splat(0)
    for j in range(d):
        for v in range(VECTORS):
            gap = load(columns.data + j * columns.step + first + v * LANES) - centre[j]
            sums[v] = sums[v] + gap * gap


cdef inline void _distances_along(
    const double** rows, const double* centres, Py_ssize_t width, Panel out, int count
) noexcept nogil:
    """The squared distances of VECTORS padded rows to `count` centres."""
    cdef vec sums[VECTORS][4]
    cdef vec gap
    cdef Py_ssize_t j
    cdef int v, c
    for v in range(VECTORS):
        for c in range(count):
            sums[v][c] = splat(0)
    for j in range(width // LANES):
        for c in range(count):
            for v in range(VECTORS):
                gap = load(rows[v] + j * LANES) - load(centres + c * width + j * LANES)
                sums[v][c] = sums[v][c] + gap * gap
    for v in range(VECTORS):
        for c in range(count):
            out.data[v * out.step + c] = lane_sum(sums[v][c])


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
        cdef Py_ssize_t height = 64 if matrix.n_rows <= 128 or matrix.n_dense > 8 else 256
        if matrix.by_rows and matrix.n_dense > 512 and not centres.is_screened:
            height = 8
        if (matrix.n_columns - 1, matrix.n_rows) != (centres.d, len(labels)) or (
            centres.is_sparse and matrix.n_dense > 1
        ):
            raise ValueError("the centres or labels do not match the matrix")
        cdef Matrix view = matrix._view()
        self.matrix, self.centres = matrix, centres
        self.reader = Reader(view, not centres.is_sparse, scale, height)
        self.bounds = NULL if bounds is None else writable_doubles(bounds, 2 * matrix.n_rows)
        numbers = aligned_zeros((2 * height + 2,))
        line = aligned_zeros((VECTORS, padded(centres.k)))
        scratch = aligned_zeros((2 * self.reader.width * centres.is_screened, SCREENED))
        self.pending = <Py_ssize_t*> cnp.PyArray_DATA(numbers)
        self.listed = self.pending + height + 1
        view.layout.rows, view.n_rows = self.listed, height
        self.columns, self.line = data_of(scratch), data_of(line)
        self.singles = <float*> (self.columns + self.reader.width * SCREENED)
        self.arrays = labels, bounds, numbers, scratch, line

    def adopt(self, Centres centres not None):
        """Go on with other centres, if they are of the same shape. Says whether they are."""
        if (centres.k, centres.d, centres.is_sparse) != (
            self.centres.k, self.centres.d, self.centres.is_sparse
        ):
            return False
        self.centres, self.is_broken = centres, False
        return True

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
            give_turn()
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
                    elif self.centres.is_screened:
                        self._assign_by_screening()
                    elif self.centres.d <= NARROW:
                        self._assign_narrow()
                    else:
                        self._assign_wide()
                    count = 0
            take_turn()

    cdef inline void _settle(
        self, Py_ssize_t row, Py_ssize_t label, double own, double other
    ) noexcept nogil:
        self.labels[row] = label
        self.is_broken |= not own < INFINITY
        if self.bounds:
            self.bounds[2 * row], self.bounds[2 * row + 1] = sqrt(own), sqrt(max(other, 0))

    cdef void _assign_narrow(self) noexcept nogil:
        cdef Panel x = self.reader.columns()
        cdef Py_ssize_t i, c, block, count = self.reader.count, d = self.centres.d
        cdef vec sums[VECTORS]
        cdef vec least[VECTORS]
        cdef vec second[VECTORS]
        cdef vec place[VECTORS]
        cdef vec loser
        cdef double found[3][HELD]
        cdef int v
        for block in range((count + HELD - 1) // HELD):
            _distances_down(x, block * HELD, self.centres.values, d, least)
            for v in range(VECTORS):
                second[v], place[v] = splat(INFINITY), splat(0)
            for c in range(1, self.centres.k):
                _distances_down(
                    x, block * HELD, self.centres.values + c * self.centres.width, d, sums
                )
                for v in range(VECTORS):
                    loser = larger(sums[v], least[v])
                    second[v] = if_less(loser, second[v], loser, second[v])
                    place[v] = if_less(sums[v], least[v], splat(c), place[v])
                    least[v] = if_less(sums[v], least[v], sums[v], least[v])
            for v in range(VECTORS):
                store(&found[0][v * LANES], place[v])
                store(&found[1][v * LANES], least[v])
                store(&found[2][v * LANES], second[v])
            for i in range(min(HELD, count - block * HELD)):
                self._settle(
                    self.pending[block * HELD + i], <int> found[0][i], found[1][i], found[2][i]
                )

    cdef inline void _settle_exactly(self, Py_ssize_t row, const double* x) noexcept nogil:
        cdef Py_ssize_t c
        for c in range(self.centres.k):
            self.line[c] = self.centres.distance(x, c)
        self._settle_from_line(self.line, row, 0, 0)

    cdef Py_ssize_t _fill_lines(self, Py_ssize_t first) noexcept nogil:
        """A line of squared distances for each of a few dense rows. Returns how many."""
        cdef Panel x = self.reader.rows(), out = panel(self.line, padded(self.centres.k))
        cdef const double* rows[VECTORS]
        cdef const double* centres = self.centres.values
        cdef Py_ssize_t v, c = 0, k = self.centres.k, width = self.centres.width
        for v in range(VECTORS):
            rows[v] = x.data + min(first + v, self.reader.count - 1) * x.step
        while c + 4 <= k:
            _distances_along(rows, centres + c * width, width, moved(out, 0, c), 4)
            c += 4
        if c + 2 <= k:
            _distances_along(rows, centres + c * width, width, moved(out, 0, c), 2)
            c += 2
        if c < k:
            _distances_along(rows, centres + c * width, width, moved(out, 0, c), 1)
        return min(VECTORS, self.reader.count - first)

    cdef void _assign_wide(self) noexcept nogil:
        cdef Py_ssize_t v, first = 0, step = padded(self.centres.k)
        while first < self.reader.count:
            for v in range(self._fill_lines(first)):
                self._settle_from_line(self.line + v * step, self.pending[first + v], 0, 0)
            first += VECTORS

    cdef void _assign_by_screening(self) noexcept nogil:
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
            else:
                self._settle_exactly(numbers[i], rows[i])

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
        self, const double* line, Py_ssize_t row, double size, double error
    ) noexcept nogil:
        cdef Py_ssize_t c, label = 0
        cdef double own = line[0], other = INFINITY
        for c in range(1, self.centres.k):
            other = min(other, max(own, line[c]))
            label = c if line[c] < own else label
            own = min(own, line[c])
        own, other = own + size, other + size
        self._settle(row, label, own + error * (own + size), other * (1 - error) - error * size)

    cdef inline double _fill_line(self, Py_ssize_t i) noexcept nogil:
        """line[c] = |c|^2 - 2 x . c for a sparse row. Returns |x|^2."""
        cdef Py_ssize_t c, t, start = self.reader.entries.starts[i], step = padded(self.centres.k)
        cdef Py_ssize_t count = self.reader.entries.stops[i] - start
        cdef const int32_t* columns = self.reader.entries.columns + start
        cdef const double* values = self.reader.entries.values + start
        cdef const double* table = self.centres.by_column
        cdef vec held[4]
        cdef double total = 0
        for t in range(2):
            prefetch(values + AHEAD + 8 * t)
        prefetch(columns + 8 * AHEAD)
        if not table:
            for c in range(self.centres.k):
                table, total = self.centres.values + c * self.centres.width, self.centres.sizes[c]
                for t in range(count):
                    total += values[t] * (-2 * table[columns[t]])
                self.line[c] = total
        elif step > 8:
            over_rows(
                SUM, Rows(<double*> table, step, step, columns, values, 1, count), self.line,
                self.centres.sizes,
            )
        else:
            # One loop, since the end of each is a branch that the processor cannot foresee.
            for c in range(8 // LANES):
                held[c] = load(self.centres.sizes + c * LANES)
            for t in range(count):
                total += values[t] * values[t]
                for c in range(8 // LANES):
                    held[c] = held[c] + values[t] * load(table + columns[t] * 8 + c * LANES)
            for c in range(8 // LANES):
                store(self.line + c * LANES, held[c])
            return total
        return dot(values, values, count)

    cdef void _assign_sparse(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.reader.count):
            self._settle_from_line(self.line, self.pending[i], self._fill_line(i), SLACK)

    cdef void _measure_narrow(self, Panel out) noexcept nogil:
        cdef Panel x = self.reader.columns()
        cdef Py_ssize_t c, first = 0, count = self.reader.count
        cdef const double* centres = self.centres.values
        cdef vec sums[VECTORS]
        cdef int v
        while first < count:
            for c in range(self.centres.k):
                _distances_down(x, first, centres + c * self.centres.width, self.centres.d, sums)
                for v in range(VECTORS):
                    store(out.data + c * out.step + first + v * LANES, sums[v])
            first += HELD

    cdef void _measure_to_all(self, Panel out) noexcept nogil:
        """out[c, i], whose lines have room for a whole tile."""
        cdef Py_ssize_t c, v, i = 0, k = self.centres.k
        cdef double size
        if self.centres.is_sparse:
            for i in range(self.reader.count):
                size = self._fill_line(i)
                for c in range(k):
                    out.data[c * out.step + i] = size + self.line[c]
        elif self.centres.d <= NARROW:
            self._measure_narrow(out)
        else:
            while i < self.reader.count:
                for v in range(self._fill_lines(i)):
                    for c in range(k):
                        out.data[c * out.step + i + v] = self.line[v * padded(k) + c]
                i += VECTORS

    cdef void _measure_to_own(self, double* out, const int32_t* labels) noexcept nogil:
        cdef Panel x = self.reader.rows()
        cdef Py_ssize_t i
        for i in range(self.reader.count):
            if self.centres.is_sparse:
                out[i] = self._fill_line(i)
                out[i] += self.line[labels[i]]
            else:
                out[i] = self.centres.distance(x.data + i * x.step, labels[i])

    def measure(self, out, int output, ceilings, Py_ssize_t start, Py_ssize_t stop):
        """Set these rows' squared distances, to no more than the rows' `ceilings` if given."""
        self._take_labels(start, stop, 0 if output == TO_OWN else -1)
        cdef Py_ssize_t i, c, count, n_rows = self.matrix.n_rows
        cdef Py_ssize_t k = 1 if output == TO_OWN else self.centres.k
        cdef const double* ceiling = doubles_or_null(ceilings, n_rows)
        cdef double* target = writable_doubles(out, n_rows * k)
        cdef cnp.ndarray scratch = aligned_zeros((k, self.reader.height + HELD))
        cdef Panel found = panel(data_of(scratch), self.reader.height + HELD)
        cdef double* line
        cdef int is_broken = 0
        with nogil:
            give_turn()
            while start < stop:
                count = min(self.reader.height, stop - start)
                for i in range(count):
                    self.pending[i] = start + i
                self._read_pending(count)
                if output == TO_OWN:
                    self._measure_to_own(found.data, self.labels + start)
                else:
                    self._measure_to_all(found)
                for c in range(k):
                    line = found.data + c * found.step
                    for i in range(count):
                        is_broken |= not line[i] < INFINITY
                        line[i] = max(line[i], 0)
                    for i in range(count if ceiling else 0):
                        line[i] = min(line[i], ceiling[start + i])
                    if output != BY_ROW:
                        memcpy(target + c * n_rows + start, line, 8 * count)
                for i in range(count if output == BY_ROW else 0):
                    for c in range(k):
                        target[(start + i) * k + c] = found.data[c * found.step + i]
                start += count
            take_turn()
        self.is_broken |= is_broken
