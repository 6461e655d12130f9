"""From a corpus and weights to each sequence's lattice, and from the lattice back to a gradient."""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs, isfinite
from libc.stdint cimport int32_t
from libc.string cimport memcmp, memcpy, memset

from fastglm.core._arrays cimport data_of, doubles, int32s_within, writable_doubles
from fastglm.core._blocks cimport add_outer_products, panel
from fastglm.structured._corpus cimport Corpus, Layout
from fastglm.structured._lattice cimport Lattice
from fastglm.core._rows cimport SCATTER, SUM, Rows, over_rows
from fastglm.structured._sums cimport Sums, touch

import numpy as np

from fastglm.structured._sums import zeros_on_a_line

cnp.import_array()

cdef enum:
    TILE = 32  # rows of a dense block converted at a time


cdef inline void _add(double* target, const double* added, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        target[j] += added[j]


@cython.final
@cython.auto_pickle(False)
cdef class Chains:
    """One thread's lattice, filled with any sequence of a corpus."""

    cdef readonly Lattice lattice
    cdef Corpus corpus
    cdef Layout layout
    cdef const double* weights
    cdef object arrays
    cdef double* intercepts
    cdef double* tile
    cdef Py_ssize_t first

    def __cinit__(self, Corpus corpus not None, weights):
        self.corpus, self.layout = corpus, corpus.layout
        self.weights = doubles(weights, self.layout.size)
        self.lattice = Lattice(self.layout.n_labels, corpus.longest, corpus.output_starts != NULL)
        scratch = zeros_on_a_line(self.layout.width + TILE * self.layout.n_dense)
        self.intercepts, self.arrays = data_of(scratch), (weights, scratch)
        self.tile = self.intercepts + self.layout.width
        self.take_transitions()

    cdef void take_transitions(self) noexcept nogil:
        cdef Py_ssize_t j, width = self.layout.width, table = self.layout.n_labels * width
        cdef const double* barriers = self.layout.barriers
        for j in range(table):
            self.lattice.transitions[j] = self.weights[j] + barriers[j]
        for j in range(width):
            self.intercepts[j] = self.weights[table + j] + barriers[table + j]

    cdef inline Rows _wide_rows(self, const double* table, Py_ssize_t token) noexcept nogil:
        cdef Py_ssize_t start = self.corpus.starts[2 * token], step = self.corpus.value_step
        return Rows(
            <double*> table, self.layout.width, self.layout.width, self.corpus.groups + start,
            self.corpus.values + start * step, step, self.corpus.starts[2 * token + 1] - start,
        )

    cdef void _read_tile(self, Py_ssize_t token, Py_ssize_t count, bint squared) noexcept nogil:
        cdef Py_ssize_t i, j, d = self.layout.n_dense
        cdef const double* centre = self.corpus.centre
        cdef double* tile = self.tile
        if self.corpus.dense_is_float32:
            for j in range(count * d):
                tile[j] = (<const float*> self.corpus.dense)[token * d + j]
        else:
            memcpy(tile, <const double*> self.corpus.dense + token * d, 8 * count * d)
        for i in range(count if centre else 0):
            for j in range(d):
                tile[i * d + j] -= centre[j]
        for j in range(count * d if squared else 0):
            tile[j] *= tile[j]

    cdef void fill(self, Py_ssize_t sequence) noexcept nogil:
        cdef Py_ssize_t first = self.corpus.offsets[sequence]
        cdef Py_ssize_t length = self.corpus.offsets[sequence + 1] - first
        cdef Py_ssize_t t, i, at, count, width = self.layout.width, n_labels = self.layout.n_labels
        cdef Py_ssize_t d = self.layout.n_dense, step = self.corpus.value_step
        cdef const Py_ssize_t* starts = self.corpus.starts
        cdef const Py_ssize_t* group_starts = self.layout.starts
        cdef const int32_t* labels = self.layout.narrow_labels
        cdef const int32_t* groups = self.corpus.groups
        cdef const double* weights = self.weights
        cdef double* scores = self.lattice.scores
        cdef double* line
        cdef double value
        self.first, self.lattice.length = first, length

        # scores[t, y] = intercept[y] + sum over the token's attributes a of value[a] w[a, y]
        for t in range(length):
            line = scores + t * width
            if not starts:
                memcpy(line, self.intercepts, 8 * width)
                continue
            over_rows(SUM, self._wide_rows(weights, first + t), line, self.intercepts)
            for i in range(starts[2 * (first + t) + 1], starts[2 * (first + t) + 2]):
                value = self.corpus.values[i * step]
                at = group_starts[groups[i]]
                while True:
                    line[labels[at]] += value * weights[at]
                    line[labels[at + 1]] += value * weights[at + 1]
                    at += 2
                    if at == group_starts[groups[i] + 1]:
                        break
        t = 0
        while self.corpus.dense and t < length:
            count = min(TILE, length - t)
            self._read_tile(first + t, count, False)
            add_outer_products(
                panel(scores + t * width, width), panel(self.tile, d), 1,
                panel(weights + (n_labels + 1) * width, width), count, n_labels, d, False,
            )
            t += count
        if self.corpus.output_starts:
            self._fill_tables()
        if length:
            _add(scores, self.layout.barriers + (n_labels + 1) * width, width)
            scores += (length - 1) * width
            _add(scores, self.layout.barriers + (n_labels + 2) * width, width)

    cdef void _fill_tables(self) noexcept nogil:
        cdef const Py_ssize_t* starts = self.corpus.output_starts + self.first
        cdef const double* weights = self.weights + self.layout.size - self.layout.n_functions
        cdef Py_ssize_t t, i, size = self.lattice.table_step
        cdef double* table
        cdef int32_t cell
        # g[t, y', y] = transition[y', y] + sum over functions j of w[j] f[j](y', y, x, t)
        # Table 0 holds the transitions; the first position has no y', so it adds to its scores.
        for t in range(self.lattice.length):
            table = self.lattice.transitions + t * size if t else self.lattice.scores
            if t:
                memcpy(table, self.lattice.transitions, 8 * size)
            for i in range(starts[t], starts[t + 1]):
                cell = self.corpus.output_cells[i]
                table[cell if t else cell % self.layout.width] += (
                    self.corpus.output_values[i] * weights[self.corpus.output_functions[i]]
                )

    cdef void scatter(
        self, double* sums, double* lines, Py_ssize_t start, Py_ssize_t stop, bint squared
    ) noexcept nogil:
        """sums[a, y] += value[a] lines[t, y] over these positions, or with value[a]^2."""
        cdef Py_ssize_t t, i, at, count, width = self.layout.width, n_labels = self.layout.n_labels
        cdef Py_ssize_t d = self.layout.n_dense, step = self.corpus.value_step, first = self.first
        cdef const Py_ssize_t* starts = self.corpus.starts
        cdef const Py_ssize_t* group_starts = self.layout.starts
        cdef const int32_t* labels = self.layout.narrow_labels
        cdef const int32_t* groups = self.corpus.groups
        cdef bint by_cell = squared and step
        cdef double* line
        cdef double value
        for t in range(start, stop):
            line = lines + t * width
            if self.layout.has_intercepts:
                _add(sums + n_labels * width, line, width)
            if not starts:
                continue
            if by_cell:
                for i in range(starts[2 * (first + t)], starts[2 * (first + t) + 1]):
                    value = self.corpus.values[i] * self.corpus.values[i]
                    for at in range(width):
                        sums[groups[i] * width + at] += value * line[at]
            else:
                over_rows(SCATTER, self._wide_rows(sums, first + t), line, line)
            for i in range(starts[2 * (first + t) + 1], starts[2 * (first + t) + 2]):
                value = self.corpus.values[i * step]
                value = value * value if squared else value
                at = group_starts[groups[i]]
                while True:
                    sums[at] += value * line[labels[at]]
                    sums[at + 1] += value * line[labels[at + 1]]
                    at += 2
                    if at == group_starts[groups[i] + 1]:
                        break
        t = start
        while self.corpus.dense and t < stop:
            count = min(TILE, stop - t)
            self._read_tile(first + t, count, squared)
            add_outer_products(
                panel(sums + (n_labels + 1) * width, width), panel(self.tile, 1), d,
                panel(lines + t * width, width), d, n_labels, count, False,
            )
            t += count

    cdef void scatter_tables(self, double* sums, double total) noexcept nogil:
        """The same for users' functions, from each position's pair counts p.

        Given their `total`, it adds value^2 p (1 - p / total) instead.
        """
        cdef const Py_ssize_t* starts = self.corpus.output_starts + self.first
        cdef double* functions = sums + self.layout.size - self.layout.n_functions
        cdef Py_ssize_t t, i, size = self.lattice.table_step
        cdef const double* table
        cdef double value, share
        cdef int32_t cell
        for t in range(self.lattice.length):
            table = self.lattice.pair_counts + t * size if t else self.lattice.marginals
            for i in range(starts[t], starts[t + 1]):
                cell, value = self.corpus.output_cells[i], self.corpus.output_values[i]
                share = table[cell if t else cell % self.layout.width]
                functions[self.corpus.output_functions[i]] += (
                    value * share * (value * fabs(1 - share / total) if total else 1)
                )

    cdef const int32_t* _labels(self, labels) except? NULL:
        if labels is None:
            return NULL
        return int32s_within(labels, self.corpus.n_tokens, -1, self.layout.n_labels)

    def select(self, Py_ssize_t sequence, forced=None):
        """Fill the lattice with this sequence, for its own methods; `forced` is its labels."""
        if not 0 <= sequence < self.corpus.n_sequences:
            raise IndexError(f"there are {self.corpus.n_sequences} sequences")
        self.fill(sequence)
        if forced is not None:
            self.lattice.force(int32s_within(forced, self.lattice.length, -1, self.layout.n_labels))

    def best_paths(self, forced=None):
        """Every token's label, and every sequence's score."""
        cdef const int32_t* given = self._labels(forced)
        cdef cnp.ndarray paths = np.empty(self.corpus.n_tokens, np.int32)
        cdef cnp.ndarray scores = np.empty(self.corpus.n_sequences)
        cdef int32_t* path = <int32_t*> cnp.PyArray_DATA(paths)
        cdef double* score = data_of(scores)
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.corpus.n_sequences):
                self.fill(i)
                if given:
                    self.lattice.force(given + self.first)
                score[i] = self.lattice.best_path(path + self.first)
        return paths, scores

    def sum_paths(self, forced=None, marginals=None):
        """Every sequence's log Z. The marginals, if wanted, go in a (tokens, labels) array."""
        cdef Py_ssize_t i, t, n_labels = self.layout.n_labels, width = self.layout.width
        cdef const int32_t* given = self._labels(forced)
        cdef double* out = NULL
        if marginals is not None:
            out = writable_doubles(marginals, self.corpus.n_tokens * n_labels)
        cdef cnp.ndarray totals = np.empty(self.corpus.n_sequences)
        cdef double* log_z = data_of(totals)
        with nogil:
            for i in range(self.corpus.n_sequences):
                self.fill(i)
                if given:
                    self.lattice.force(given + self.first)
                log_z[i] = self.lattice.sum_paths(out != NULL)
                for t in range(self.lattice.length if out else 0):
                    memcpy(
                        out + (self.first + t) * n_labels, self.lattice.marginals + t * width,
                        8 * n_labels,
                    )
        return totals


@cython.final
@cython.auto_pickle(False)
cdef class ChainSums(Sums):
    """The negative log-likelihood of labelled sequences, or the perceptron's mistakes."""

    cdef Chains chains
    cdef Lattice lattice
    cdef Corpus corpus
    cdef Layout layout
    cdef object arrays
    cdef const int32_t* labels
    cdef const double* sequence_weights
    cdef int32_t* paths

    def __cinit__(self, Corpus corpus not None, labels not None, sequence_weights, weights):
        self.set_up(weights, corpus.layout.size, corpus.layout.n_groups, corpus.n_sequences)
        self.chains, self.corpus, self.layout = Chains(corpus, weights), corpus, corpus.layout
        self.lattice, self.labels = self.chains.lattice, self.chains._labels(labels)
        self.sequence_weights = doubles(sequence_weights, corpus.n_sequences)
        paths = np.empty(2 * corpus.longest, np.int32)
        self.paths = <int32_t*> cnp.PyArray_DATA(paths)
        self.arrays = labels, sequence_weights, paths

    cdef void begin(self) noexcept nogil:
        self.chains.take_transitions()

    cdef void finish(self) noexcept nogil:
        cdef Py_ssize_t table = self.layout.n_labels * self.layout.width
        if not self.lattice.table_step:
            self.lattice.settle_pair_counts()
            _add(self.gradient, self.lattice.pair_counts, table)
            memset(self.lattice.pair_counts, 0, 8 * table)

    cdef void add_example(self, Py_ssize_t sequence) noexcept nogil:
        cdef double weight = self.sequence_weights[sequence]
        cdef const int32_t* labels = self.labels + self.corpus.offsets[sequence]
        cdef Py_ssize_t t, length, width = self.layout.width
        cdef double* marginals = self.lattice.marginals
        cdef bint partial = False
        if weight == 0:
            return
        self.chains.fill(sequence)
        length = self.lattice.length
        for t in range(length):
            partial |= labels[t] < 0
        if self.perceptron:
            self._add_errors(labels, partial, weight)
            return
        self.touch_example(sequence)

        # loss = log Z - score(labels);  gradient = expected features - those of the labels
        # Where labels are missing, the second terms are a sum over the paths that agree.
        cdef double log_z = self.lattice.sum_paths(weight)
        if not isfinite(log_z):
            self.loss += log_z - log_z
            return
        if self.diagonal:
            self._add_diagonal(weight)
        if partial:
            self._scatter(0, length)
            self.lattice.force(labels)
            self.loss += weight * (log_z - self.lattice.sum_paths(-weight))
        else:
            self.loss += weight * (log_z - self.lattice.path_score(labels))
            self.lattice.count_pairs(labels, -weight)
            for t in range(length):
                marginals[t * width + labels[t]] -= weight
        self._scatter(0, length)

    cdef void _scatter(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t t, size = self.lattice.table_step
        self.chains.scatter(self.gradient, self.lattice.marginals, start, stop, False)
        if size:
            self.chains.scatter_tables(self.gradient, 0)
            for t in range(1, stop):
                _add(self.gradient, self.lattice.pair_counts + t * size, size)
            memset(self.lattice.pair_counts, 0, 8 * size * stop)

    cdef void _add_diagonal(self, double weight) noexcept nogil:
        """Near the Hessian's diagonal: it leaves out the covariance between positions."""
        cdef Py_ssize_t j, width = self.layout.width, n_labels = self.layout.n_labels
        cdef Py_ssize_t length = self.lattice.length
        cdef double* variances = self.lattice.backward
        cdef double* shares = self.lattice.forward
        for j in range(length * width):
            shares[j] = self.lattice.marginals[j] / weight
            variances[j] = weight * shares[j] * fabs(1 - shares[j])
        self.chains.scatter(self.diagonal, variances, 0, length, True)
        if self.lattice.table_step:
            self.chains.scatter_tables(self.diagonal, weight)
        # transitions += outer(P at t - 1, variance at t)
        add_outer_products(
            panel(self.diagonal, width), panel(shares, 1), width, panel(variances + width, width),
            n_labels, n_labels, length - 1, False,
        )

    cdef void _add_errors(self, const int32_t* labels, bint partial, double weight) noexcept nogil:
        cdef Py_ssize_t t, length = self.lattice.length, width = self.layout.width
        cdef int32_t* guess = self.paths
        cdef bint has_tables = self.lattice.table_step != 0
        cdef double* line
        self.lattice.best_path(guess)
        if partial:
            self.lattice.force(labels)
            self.lattice.best_path(self.paths + length)
            labels = self.paths + length
        if not memcmp(guess, labels, 4 * length):
            return
        # gradient = features of the best path - those of the labels
        self.lattice.count_pairs(guess, weight)
        self.lattice.count_pairs(labels, -weight)
        for t in range(length):
            if has_tables or guess[t] != labels[t]:
                line = self.lattice.marginals + t * width
                memset(line, 0, 8 * width)
                line[guess[t]] += weight
                line[labels[t]] -= weight
                self.loss += weight * (guess[t] != labels[t])
                self._touch(self.chains.first + t, self.chains.first + t + 1)
                if not has_tables:
                    self._scatter(t, t + 1)
        if has_tables:
            self._scatter(0, length)

    cdef void touch_example(self, Py_ssize_t sequence) noexcept nogil:
        if self.sequence_weights[sequence]:
            self._touch(self.corpus.offsets[sequence], self.corpus.offsets[sequence + 1])

    cdef void _touch(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t i, first_function = self.layout.n_groups - self.layout.n_functions
        if not self.touched:
            return
        if self.stamps[0] != self.stamp:
            for i in range(self.layout.n_labels + 1 + self.layout.n_dense):
                touch(self, i)
        if self.corpus.starts:
            for i in range(self.corpus.starts[2 * start], self.corpus.starts[2 * stop]):
                touch(self, self.corpus.groups[i])
        if self.corpus.output_starts:
            for i in range(self.corpus.output_starts[start], self.corpus.output_starts[stop]):
                touch(self, first_function + self.corpus.output_functions[i])
