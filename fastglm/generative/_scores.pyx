"""Each row's score under each class, as a sum of terms, and what is made of those scores.

A vector holds one value of several rows, so no loop depends on the number of classes or columns.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, exp as c_exp, fabs, isnan, log1p
from libc.string cimport memcpy

from fastglm.backends._turns cimport give_turn, take_turn
from fastglm.core._arrays cimport (
    aligned_zeros, data_of, doubles, doubles_or_null, writable_doubles,
)
from fastglm.core._blocks cimport Panel, add_outer_products, panel
from fastglm.core._rows cimport SUM, Rows, over_rows
from fastglm.core._vector cimport (
    LANES, exp, if_less, is_number, lane_max, lane_sum, larger, load, load_first, log, padded,
    splat, store, vec,
)
from fastglm.design._reading cimport Entries
from fastglm.generative._moments cimport Moments, recode
from fastglm.generative._reader cimport BLOCK, Reader

cnp.import_array()

cdef extern from "Python.h":
    Py_ssize_t PyTuple_GET_SIZE(void* items) nogil
    void* PyTuple_GET_ITEM(void* items, Py_ssize_t place) nogil

cpdef enum:
    LINEAR  # x . a[:, c]
    DIAGONAL  # -|a[c] * (x - b[c])|^2
    TRIANGULAR  # -|a[c] @ (x - b[c])|^2, with a[c] lower triangular

cpdef enum:
    SCORES, PROBABILITIES, LOG_PROBABILITIES, TOP_CLASS, LOG_TOTAL

cdef enum:
    # The vectors, and for TRIANGULAR the rows of a[c], that are held in registers at once.
    VECTORS = 2 + 2 * (LANES // 8)
    RANKS = 4

# A row counts towards a component if its share is above this.
cdef double LEAST_SHARE = 1e-17


@cython.final
@cython.auto_pickle(False)
cdef class Term:
    """Some columns' part of the scores.

    For TRIANGULAR, a is padded with zeros to whole vectors; for LINEAR, 8 more values end it.

    Given `if_missing`, (columns, classes), a NaN adds its column's line of that instead. Given
    `threshold`, x stands for whether it is above that. If the table is empty, a NaN adds nothing,
    or with a threshold takes back the log(1 - p) of the log odds in a. All are for naive Bayes.
    """

    cdef readonly Reader reader
    cdef readonly double least
    cdef int shape
    cdef Py_ssize_t k
    cdef const double* a
    cdef const double* b
    cdef bint skips_missing
    cdef const double* if_missing
    cdef double threshold
    cdef double* spare
    cdef object arrays

    def __cinit__(
        self, Reader reader not None, int shape, Py_ssize_t k, a, b=None, if_missing=None,
        double threshold=NAN,
    ):
        cdef Py_ssize_t d = reader.matrix.n_columns - 1
        if k < 1 or (shape != LINEAR and reader.n_values != d):
            raise ValueError("a quadratic term needs a class, and dense columns")
        if reader.height % BLOCK and shape != LINEAR:
            raise ValueError(f"a quadratic term reads a multiple of {BLOCK} rows at a time")
        self.reader, self.shape, self.k, self.threshold = reader, shape, k, threshold
        if shape == TRIANGULAR:
            self.a = doubles(a, k * padded(d) * padded(d))
        else:
            self.a = doubles(a, k * d + 8 * (shape == LINEAR))
        if shape != LINEAR:
            self.b = doubles(b, k * d)
        self.skips_missing, self.least = if_missing is not None, INFINITY
        if self.skips_missing and if_missing.size:
            self.if_missing = doubles(if_missing, d * k)
        if if_missing is not None and reader.has_entries and not reader.matrix.canonical:
            raise ValueError("a row could have more entries than there are columns")
        spare = aligned_zeros((padded(k) + padded(d) * (BLOCK if shape == TRIANGULAR else 1),))
        self.spare, self.arrays = data_of(spare), (a, b, if_missing, spare)

    cdef int add_to(self, Panel scores, Py_ssize_t start, Py_ssize_t count) except -1 nogil:
        self.reader.read(start, count)
        cdef Panel x = self.reader.columns()
        cdef Py_ssize_t c, first, d = self.reader.n_values, k = self.k
        cdef double* out
        cdef bint has_gaps = self.skips_missing and self._find_missing(x, scores)
        if self.shape == LINEAR:
            if has_gaps or (self.skips_missing and not isnan(self.threshold)):
                self._recode(x)
            add_outer_products(scores, panel(self.a, 1), k, x, k, count, d, False)
            if self.reader.has_entries:
                self._add_entries(scores)
            return 0
        for c in range(k):
            first = 0
            while first < count:
                out = scores.data + c * scores.step + first
                if self.shape == TRIANGULAR:
                    self._triangular(x.data + first, x.step, c, out)
                elif has_gaps:
                    self._diagonal(x.data + first, x.step, c, out, True)
                else:
                    self._diagonal(x.data + first, x.step, c, out, False)
                first += VECTORS * LANES
        return 0

    cdef inline double _if_missing(self, Py_ssize_t at) noexcept nogil:
        if self.if_missing:
            return self.if_missing[at]
        return 0 if isnan(self.threshold) else max(self.a[at], 0) + log1p(c_exp(-fabs(self.a[at])))

    cdef bint _find_missing(self, Panel x, Panel scores) noexcept nogil:
        """Add what missing values add, and say if there are any. It also notes the least count."""
        cdef Py_ssize_t i, j, c, count = self.reader.count, vectors = padded(count) // LANES
        cdef double* line
        cdef double* out
        cdef double added
        cdef bint found = False
        cdef vec total = splat(0), low = splat(-INFINITY)
        for j in range(self.reader.n_values):
            line = x.data + j * x.step
            for i in range(count, padded(count)):
                line[i] = 0
            for i in range(vectors):
                total, low = total + load(line + i * LANES), larger(-load(line + i * LANES), low)
        if self.shape == LINEAR and isnan(self.threshold):
            self.least = min(self.least, -lane_max(low))
        for j in range(self.reader.n_values if isnan(lane_sum(total)) else 0):
            line, total = x.data + j * x.step, splat(0)
            for i in range(vectors):
                total = total + load(line + i * LANES)
            if not isnan(lane_sum(total)):
                continue
            found = True
            for c in range(self.k):
                added = self._if_missing(j * self.k + c)
                for i in range(vectors):
                    out = scores.data + c * scores.step + i * LANES
                    total = 1. - is_number(load(line + i * LANES))
                    store(out, load(out) + total * added)
        return found

    cdef void _recode(self, Panel x) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef double* place
        cdef vec value, low = splat(-INFINITY)
        for j in range(self.reader.n_values):
            for i in range(padded(self.reader.count) // LANES):
                place = x.data + j * x.step + i * LANES
                value = recode(load(place), self.threshold)
                low = larger(low, -value)
                store(place, value)
        self.least = min(self.least, -lane_max(low))

    cdef void _add_entries(self, Panel scores) noexcept nogil:
        cdef Entries x = self.reader.entries
        cdef Py_ssize_t i, t, c, count, k = self.k, first = self.reader.n_values * k
        cdef Rows rows = Rows(<double*> self.a + first, k, padded(k), NULL, NULL, 1, 0)
        cdef double* line = self.spare
        cdef double* recoded = self.spare + padded(k)
        cdef vec value, gaps, low = splat(-INFINITY)
        cdef bint has_gaps = False
        for i in range(self.reader.count):
            count = rows.count = x.stops[i] - x.starts[i]
            rows.chosen, rows.values = x.columns + x.starts[i], x.values + x.starts[i]
            if self.skips_missing:
                gaps = splat(0)
                for t in range((count + LANES - 1) // LANES):
                    value = load_first(rows.values + t * LANES, min(LANES, count - t * LANES))
                    gaps, value = gaps + value, recode(value, self.threshold)
                    low = larger(low, -value)
                    store(recoded + t * LANES, value)
                has_gaps, rows.values = isnan(lane_sum(gaps)), recoded
            over_rows(SUM, rows, line, NULL)
            for t in range(x.starts[i], x.stops[i] if has_gaps else 0):
                for c in range(k if isnan(x.values[t]) else 0):
                    line[c] += self._if_missing(first + x.columns[t] * k + c)
            for c in range(k):
                scores.data[c * scores.step + i] += line[c]
        self.least = min(self.least, -lane_max(low))

    cdef inline void _diagonal(
        self, const double* x, Py_ssize_t step, Py_ssize_t c, double* out, bint has_gaps
    ) noexcept nogil:
        cdef Py_ssize_t j, d = self.reader.n_values
        cdef const double* a = self.a + c * d
        cdef const double* b = self.b + c * d
        cdef vec sums[VECTORS]
        cdef vec z
        cdef int v
        for v in range(VECTORS):
            sums[v] = splat(0)
        for j in range(d):
            for v in range(VECTORS):
                z = (load(x + j * step + v * LANES) - b[j]) * a[j]
                if has_gaps:
                    z = if_less(splat(0), is_number(load(x + j * step + v * LANES)), z, splat(0))
                sums[v] = sums[v] + z * z
        for v in range(VECTORS):
            store(out + v * LANES, load(out + v * LANES) - sums[v])

    cdef inline void _triangular(
        self, const double* x, Py_ssize_t step, Py_ssize_t c, double* out
    ) noexcept nogil:
        cdef Py_ssize_t i, j, d = self.reader.n_values, width = self.reader.width
        cdef const double* a = self.a + c * width * width
        cdef double* centred = self.spare
        cdef vec z[RANKS][VECTORS]
        cdef vec sums[VECTORS]
        cdef int r, v
        for j in range(d):
            for v in range(VECTORS):
                store(
                    centred + (j * VECTORS + v) * LANES,
                    load(x + j * step + v * LANES) - self.b[c * d + j],
                )
        for v in range(VECTORS):
            sums[v] = splat(0)
        for i in range((d + RANKS - 1) // RANKS):
            for r in range(RANKS):
                for v in range(VECTORS):
                    z[r][v] = splat(0)
            for j in range(min(RANKS * (i + 1), d)):
                for r in range(RANKS):
                    for v in range(VECTORS):
                        z[r][v] = z[r][v] + a[(i * RANKS + r) * width + j] * load(
                            centred + (j * VECTORS + v) * LANES
                        )
            for r in range(RANKS):
                for v in range(VECTORS):
                    sums[v] = sums[v] + z[r][v] * z[r][v]
        for v in range(VECTORS):
            store(out + v * LANES, load(out + v * LANES) - sums[v])


@cython.final
@cython.auto_pickle(False)
cdef class Scorer:
    """scores[c] = intercepts[c] + the terms. `is_broken` once a row has no finite best score."""

    cdef readonly bint is_broken
    cdef readonly double total
    cdef readonly tuple terms
    cdef Term first
    cdef Py_ssize_t k, height
    cdef const double* intercepts
    cdef Panel scores
    cdef double* by_row
    cdef object arrays

    def __cinit__(self, tuple terms not None, intercepts):
        cdef Term term
        self.terms, self.first, self.k = terms, <Term?> terms[:1][0], len(intercepts)
        self.height, self.intercepts = self.first.reader.height, doubles(intercepts, self.k)
        for term in terms:
            if (term.k, term.reader.height, term.reader.matrix.n_rows) != (
                self.k, self.height, self.first.reader.matrix.n_rows
            ):
                raise ValueError("the terms differ in their classes or rows")
        scratch = aligned_zeros((padded(self.k) + 1, self.height + 8))
        self.by_row, self.arrays = data_of(scratch), (intercepts, scratch)
        self.scores = panel(self.by_row + self.height + 8, self.height + 8)

    cdef int _score(self, Py_ssize_t start, Py_ssize_t count, int output) except -1 nogil:
        """Leave the output in `scores`, or if it is one number for each row, in `by_row`."""
        cdef Py_ssize_t i, c, t, k = self.k, step = self.scores.step
        cdef double* line
        cdef vec top, place, total, fault, faults = splat(0)
        for c in range(k):
            for i in range(self.height // LANES):
                store(self.scores.data + c * step + i * LANES, splat(self.intercepts[c]))
        for t in range(PyTuple_GET_SIZE(<void*> self.terms)):
            (<Term> PyTuple_GET_ITEM(<void*> self.terms, t)).add_to(self.scores, start, count)
        for c in range(k):
            for i in range(count, padded(count)):
                self.scores.data[c * step + i] = 0

        # P(c) = exp(scores[c] - top) / their sum
        for i in range(padded(count) // LANES):
            line = self.scores.data + i * LANES
            top, place, total, fault = splat(-INFINITY), splat(0), splat(0), splat(0)
            for c in range(k):
                place = if_less(top, load(line + c * step), splat(c), place)
                top = larger(load(line + c * step), top)
                fault = fault + (1. - is_number(load(line + c * step)))
            faults = faults + fault + (top - top)
            if output == SCORES or output == TOP_CLASS:
                store(self.by_row + i * LANES, place)
                continue
            for c in range(k):
                fault = load(line + c * step) - top
                place = exp(fault)
                total = total + place
                store(line + c * step, fault if output == LOG_PROBABILITIES else place)
            if output != PROBABILITIES:
                store(self.by_row + i * LANES, top + log(total))
            total = log(total) if output == LOG_PROBABILITIES else splat(1) / total
            for c in range(k):
                place = load(line + c * step)
                place = place - total if output == LOG_PROBABILITIES else place * total
                store(line + c * step, place)
        self.is_broken |= lane_sum(faults) != 0
        return 0

    def fill(self, int output, out, Py_ssize_t start, Py_ssize_t stop):
        """Set these rows of `out`, which is (rows, classes), or a vector for the last two."""
        self.first.reader.matrix.check_rows(start, stop)
        cdef bint is_vector = output == TOP_CLASS or output == LOG_TOTAL
        cdef Py_ssize_t i, c, count, k = 1 if is_vector else self.k
        cdef double* target = writable_doubles(out, self.first.reader.matrix.n_rows * k)
        with nogil:
            give_turn()
            while start < stop:
                count = min(self.height, stop - start)
                self._score(start, count, output)
                if is_vector:
                    memcpy(target + start, self.by_row, 8 * count)
                for i in range(0 if is_vector else count):
                    for c in range(k):
                        target[(start + i) * k + c] = self.scores.data[c * self.scores.step + i]
                start += count
            take_turn()

    def expect(self, Moments moments not None, weights, Py_ssize_t start, Py_ssize_t stop):
        """EM's pass: add each row to the moments by its probabilities, and its log to `total`."""
        cdef Reader reader = self.first.reader
        reader.matrix.check_rows(start, stop)
        moments.check(reader)
        if moments.k != self.k or moments.width != reader.width or self.first.shape == LINEAR:
            raise ValueError("the moments do not match the scores")
        cdef const double* weight = doubles_or_null(weights, reader.matrix.n_rows)
        cdef Py_ssize_t i, c, t, count, n_chosen
        cdef const double* shares
        cdef Py_ssize_t* chosen = <Py_ssize_t*> self.by_row
        cdef double total
        cdef Panel x
        with nogil:
            give_turn()
            while start < stop:
                count, total = min(self.height, stop - start), 0
                self._score(start, count, LOG_TOTAL)
                for i in range(count):
                    total += self.by_row[i] * (weight[start + i] if weight else 1)
                self.total += total
                x = reader.rows()
                for c in range(self.k):
                    shares, n_chosen = self.scores.data + c * self.scores.step, 0
                    for i in range(count):
                        chosen[n_chosen] = i
                        n_chosen += shares[i] > LEAST_SHARE
                    for t in range(n_chosen):
                        i = chosen[t]
                        moments.add_row(
                            x.data + i * x.step, c, shares[i] * (weight[start + i] if weight else 1)
                        )
                start += count
            moments.flush()
            take_turn()
