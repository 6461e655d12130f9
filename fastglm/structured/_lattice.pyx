"""Forward-backward and Viterbi over the scores of one sequence. It knows nothing of features."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, isfinite, isnan
from libc.math cimport log as scalar_log
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from fastglm.core._arrays cimport allocate, int32s_within, release
from fastglm.core._blocks cimport add_outer_products, panel
from fastglm.core._vector cimport (
    LANES, at_least, exp, if_less, lane_max, lane_sum, larger, load, log, padded, splat, store, vec,
)
from fastglm.core._rows cimport BEST, SUM, first_rows, greatest, over_rows

import numpy as np

from fastglm.core.resources import require_memory

cnp.import_array()

# While every label can be reached with this probability, what underflows is below rounding.
cdef double LEAST_REACH = 1e-100


@cython.final
@cython.auto_pickle(False)
cdef class Lattice:
    """Room for sequences of up to `capacity` positions."""

    def __cinit__(self, Py_ssize_t n_labels, Py_ssize_t capacity, bint table_per_position):
        if n_labels < 1 or capacity < 0:
            raise ValueError("a lattice needs at least one label")
        self.n_labels, self.capacity, self.width = n_labels, capacity, padded(n_labels)
        n_tables = max(capacity, 1) if table_per_position else 1
        size = <object> self.width * (4 * <object> capacity + (3 + 2 * n_tables) * n_labels)
        require_memory(
            8 * size, f"A sequence of {capacity:,} positions with {n_labels:,} labels",
            "Split it into shorter sequences, or use fewer labels.",
        )
        self.storage = allocate(size + capacity)
        if self.storage == NULL:
            raise MemoryError()
        cdef Py_ssize_t lines = capacity * self.width, table = n_labels * self.width
        cdef Py_ssize_t tables = n_tables * table
        self.table_step = table if table_per_position else 0
        self.scores, self.marginals = self.storage, self.storage + lines
        self.forward, self.backward = self.storage + 2 * lines, self.storage + 3 * lines
        self.factors = self.backward + lines
        self.reversed_factors, self.pair_sums = self.factors + table, self.factors + 2 * table
        self.transitions = self.pair_sums + table
        self.pair_counts = self.transitions + tables
        self.scales = self.pair_counts + tables

    def __dealloc__(self):
        release(self.storage)

    cdef double sum_paths(self, double weight) noexcept nogil:
        """log Z. Unless `weight` is 0, set the marginals and add to the pair counts, times it."""
        cdef double log_z = NAN if self.table_step else self._scaled_forward()
        if isnan(log_z):
            log_z = self._log_forward()
            if weight and isfinite(log_z):
                self._log_backward(weight)
        elif weight:
            self._scaled_backward(weight)
        return log_z

    cdef void settle_pair_counts(self) noexcept nogil:
        """Complete the pair counts; call it before reading them or changing the transitions."""
        cdef Py_ssize_t j
        if self.has_factors:
            for j in range(self.n_labels * self.width):
                self.pair_counts[j] += self.pair_sums[j] * self.factors[j]
                self.pair_sums[j] = 0
        self.has_factors = False

    cdef void _make_factors(self) noexcept nogil:
        cdef Py_ssize_t i, j, width = self.width, size = self.n_labels * width
        self.shift = max(greatest(self.transitions, size), -DBL_MAX)
        for j in range(size // LANES):
            store(self.factors + j * LANES, exp(load(self.transitions + j * LANES) - self.shift))
        for i in range(self.n_labels):
            for j in range(self.n_labels):
                self.reversed_factors[j * width + i] = self.factors[i * width + j]
        self.has_factors = True

    cdef double _scaled_forward(self) noexcept nogil:
        """log Z, or NaN where underflow could matter."""
        cdef Py_ssize_t t, j, at, width = self.width, n_labels = self.n_labels
        cdef double* scores = self.scores
        cdef double* emitted = self.backward
        cdef double* forward = self.forward
        cdef double top, total, scale = 1, product = 1
        cdef vec reach, value, sums, shortfall = splat(-1)
        if not self.has_factors:
            self._make_factors()
        cdef double log_z = max(self.length - 1, 0) * self.shift

        # e[t] = exp(scores[t] - their maximum)
        for t in range(self.length):
            top = greatest(scores + t * width, width)
            log_z += top
            for j in range(width // LANES):
                at = t * width + j * LANES
                store(emitted + at, exp(load(scores + at) - top))

        # f[t] = e[t] * (f[t - 1] A) / sum f[t - 1];  Z = product of sum f[t]
        # Dividing after the product lets the sum and the product run side by side.
        for t in range(self.length):
            if t:
                over_rows(
                    SUM, first_rows(self.factors, width, forward + (t - 1) * width, n_labels),
                    forward + t * width, NULL,
                )
            sums = splat(0)
            for j in range(width // LANES):
                at = t * width + j * LANES
                reach = load(forward + at) * scale if t else splat(1)
                value = reach * load(emitted + at)
                store(forward + at, value)
                sums = sums + value
                shortfall = larger(
                    shortfall, if_less(splat(-INFINITY), load(scores + at), -reach, splat(-1))
                )
            total = lane_sum(sums)
            scale = self.scales[t] = 1 / total
            product *= total
            if not 1e-150 < product < 1e150:
                log_z, product = log_z + scalar_log(product), 1
        log_z += scalar_log(product)
        return log_z if isfinite(log_z) and lane_max(shortfall) < -LEAST_REACH else NAN

    cdef void _scaled_backward(self, double weight) noexcept nogil:
        cdef Py_ssize_t t, j, at, width = self.width, n_labels = self.n_labels
        cdef Py_ssize_t last = self.length - 1
        cdef double* backward = self.backward
        cdef double* forward = self.forward
        cdef double* marginals = self.marginals
        cdef double scale
        cdef vec ahead, behind

        # b = A r[t + 1];  r[t] = e[t] * b / sum f[t];  marginals[t] = b * f[t] / sum f[t]
        for t in range(last, -1, -1):
            if t < last:
                over_rows(
                    SUM,
                    first_rows(self.reversed_factors, width, backward + (t + 1) * width, n_labels),
                    marginals + t * width, NULL,
                )
            scale = self.scales[t]
            for j in range(width // LANES):
                at = t * width + j * LANES
                ahead = load(marginals + at) if t < last else splat(1)
                behind = load(forward + at) * scale * weight
                store(backward + at, load(backward + at) * scale * ahead)
                store(forward + at, behind)
                store(marginals + at, behind * ahead)

        # pair counts = A * sum of outer(f[t - 1], r[t]), in runs that stay in cache
        for t in range(0, last, 64):
            add_outer_products(
                panel(self.pair_sums, width), panel(forward + t * width, 1), width,
                panel(backward + (t + 1) * width, width), n_labels, n_labels, min(64, last - t),
                False,
            )

    cdef double _log_forward(self) noexcept nogil:
        cdef Py_ssize_t t, i, j, at, width = self.width, n_labels = self.n_labels
        cdef double* line = NULL
        cdef const double* before = NULL
        cdef const double* table = NULL
        cdef double top, log_z = 0
        cdef vec most, sums
        if self.length == 0:
            return 0

        # f[t, j] = scores[t, j] + log of sum over i of exp(f[t - 1, i] + g[i, j]), less its maximum
        for t in range(self.length):
            line = self.forward + t * width
            memcpy(line, self.scores + t * width, 8 * width)
            if t:
                before, table = line - width, self.transitions + t * self.table_step
                over_rows(
                    BEST, first_rows(table, width, before, n_labels), self.backward + t * width,
                    NULL,
                )
            for j in range(width // LANES if t else 0):
                at = t * width + j * LANES
                most, sums = at_least(load(self.backward + at), splat(-DBL_MAX)), splat(0)
                for i in range(n_labels):
                    sums = sums + exp(before[i] + load(table + i * width + j * LANES) - most)
                # The way back needs both parts of the sum.
                store(self.backward + at, most)
                store(self.marginals + at, at_least(sums, splat(1)))
                store(self.forward + at, load(self.forward + at) + (most + log(sums)))
            top = greatest(line, width)
            log_z += top
            if not isfinite(top):
                return top
            for j in range(width):
                line[j] -= top
        sums = splat(0)
        for j in range(width // LANES):
            sums = sums + exp(load(line + j * LANES))
        self.scales[0] = 1 / lane_sum(sums)
        return log_z - scalar_log(self.scales[0])

    cdef void _log_backward(self, double weight) noexcept nogil:
        cdef Py_ssize_t t, i, j, at, width = self.width
        cdef double* here
        cdef double* before
        cdef const double* table
        cdef double* counts
        cdef vec pairs, sums
        if self.length == 0:
            return
        here = self.forward + (self.length - 1) * width
        for j in range(width // LANES):
            store(here + j * LANES, exp(load(here + j * LANES)) * (weight * self.scales[0]))

        # P(i, j) = P(j) exp(f[t - 1, i] + g[i, j]) / its sum over i;  P(i) = sum over j of P(i, j)
        # Each line of f gives way to its marginals.
        for t in range(self.length - 1, 0, -1):
            here, before = self.forward + t * width, self.forward + (t - 1) * width
            table = self.transitions + t * self.table_step
            counts = self.pair_counts + t * self.table_step
            for j in range(width):
                self.marginals[t * width + j] = here[j] / self.marginals[t * width + j]
            for i in range(self.n_labels):
                sums = splat(0)
                for j in range(width // LANES):
                    at = t * width + j * LANES
                    pairs = load(self.marginals + at) * exp(
                        before[i] + load(table + i * width + j * LANES) - load(self.backward + at)
                    )
                    at = i * width + j * LANES
                    store(counts + at, load(counts + at) + pairs)
                    sums = sums + pairs
                before[i] = lane_sum(sums)
            for i in range(self.n_labels, width):
                before[i] = 0
        memcpy(self.marginals, self.forward, 8 * width * self.length)

    cdef double best_path(self, int32_t* path) noexcept nogil:
        """The best score. No back pointers are kept: finding one path's again is cheaper."""
        cdef Py_ssize_t t, j, at, width = self.width, last = self.length - 1
        cdef double* best = self.forward
        cdef double* scores = self.scores
        cdef int32_t label = 0
        if last < 0:
            return 0
        memcpy(best, scores, 8 * width)
        # best[t, j] = scores[t, j] + max over i of best[t - 1, i] + g[i, j]
        for t in range(1, last + 1):
            over_rows(
                BEST,
                first_rows(
                    self.transitions + t * self.table_step, width, best + (t - 1) * width,
                    self.n_labels,
                ),
                best + t * width, NULL,
            )
            for j in range(width // LANES):
                at = t * width + j * LANES
                store(best + at, load(best + at) + load(scores + at))
        for j in range(self.n_labels):
            label = j if best[last * width + j] > best[last * width + label] else label
        path[last] = label
        self._trace(path, last)
        return self.path_score(path)

    cdef void _trace(self, int32_t* path, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t t, i, width = self.width
        cdef const double* column
        cdef const double* before
        cdef double top, score
        cdef int32_t label
        for t in range(end, 0, -1):
            column = self.transitions + t * self.table_step + path[t]
            before, top, label = self.forward + (t - 1) * width, -INFINITY, 0
            for i in range(self.n_labels):
                score = before[i] + column[i * width]
                label = i if score > top else label
                top = score if score > top else top
            path[t - 1] = label

    cdef double path_score(self, const int32_t* path) noexcept nogil:
        cdef Py_ssize_t t
        cdef double score = 0
        for t in range(self.length):
            score += self.scores[t * self.width + path[t]]
            if t:
                score += self.transitions[t * self.table_step + path[t - 1] * self.width + path[t]]
        return score

    cdef void count_pairs(self, const int32_t* path, double weight) noexcept nogil:
        cdef Py_ssize_t t
        for t in range(1, self.length):
            self.pair_counts[t * self.table_step + path[t - 1] * self.width + path[t]] += weight

    cdef void force(self, const int32_t* labels) noexcept nogil:
        """Rule out the other labels wherever one is given. -1 leaves a position free."""
        cdef Py_ssize_t t, j
        for t in range(self.length):
            if labels[t] >= 0:
                for j in range(self.n_labels):
                    if j != labels[t]:
                        self.scores[t * self.width + j] = -INFINITY

    def load(self, scores, transitions):
        """Take (positions, labels) scores, and one table or one for each step between them."""
        if len(scores) > self.capacity:
            raise ValueError(f"this lattice holds {self.capacity} positions")
        self.settle_pair_counts()
        self.length = len(scores)
        for target, source in (
            (_lines(self, self.scores), scores), (_tables(self, self.transitions), transitions)
        ):
            target[..., self.n_labels:] = -INFINITY
            target[..., :self.n_labels] = source
        _tables(self, self.pair_counts)[...] = 0

    def forward_backward(self):
        """log Z, the marginals, and the pair counts in the shape of the transitions."""
        cdef double log_z
        with nogil:
            log_z = self.sum_paths(1)
            self.settle_pair_counts()
        found = _lines(self, self.marginals), _tables(self, self.pair_counts)
        return log_z, found[0][:, :self.n_labels], found[1][..., :self.n_labels]

    def viterbi(self):
        """The best path and its score; then the best score of a prefix that ends in each label."""
        cdef cnp.ndarray path = np.empty(self.length, np.int32)
        cdef int32_t* labels = <int32_t*> cnp.PyArray_DATA(path)
        cdef double score
        with nogil:
            score = self.best_path(labels)
        return path, score, _lines(self, self.forward)[:, :self.n_labels]

    def with_best_prefix(self, path, Py_ssize_t end):
        """After `viterbi`: a copy of the path, with the best labels before position `end`."""
        if not 0 <= end < self.length:
            raise IndexError(f"position {end} lies outside the sequence")
        path = np.array(path)
        self._trace(<int32_t*> int32s_within(path, self.length, 0, self.n_labels), end)
        return path

    @property
    def steps(self):
        """The transitions, as one table or one for each step."""
        return _tables(self, self.transitions)[..., :self.n_labels]


cdef _view(Lattice lattice, double* data, Py_ssize_t n_lines):
    cdef cnp.npy_intp[2] shape = [n_lines, lattice.width]
    cdef cnp.ndarray view = cnp.PyArray_SimpleNewFromData(2, shape, cnp.NPY_FLOAT64, data)
    cnp.set_array_base(view, lattice)
    return view


cdef _lines(Lattice lattice, double* data):
    return _view(lattice, data, lattice.length)


cdef _tables(Lattice lattice, double* data):
    if not lattice.table_step:
        return _view(lattice, data, lattice.n_labels)
    tables = _view(lattice, data, lattice.length * lattice.n_labels)
    return tables.reshape(lattice.length, lattice.n_labels, lattice.width)[1:]
