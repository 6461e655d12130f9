"""The log-linear model's passes. An example is a run of rows, one for each of its candidates."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, log
from libc.stdint cimport int32_t

from fastglm.core._arrays cimport (
    data_of, doubles, indices_below, int32s_within, run_starts, writable_doubles,
    zeros,
)
from fastglm.core._vector cimport LANES, exp, lane_sum, load, padded, splat, store, vec
from fastglm.core._rows cimport greatest
from fastglm.structured._sums cimport Sums, touch

import numpy as np

cnp.import_array()


@cython.final
@cython.auto_pickle(False)
cdef class Choices:
    """Example i has rows offsets[i]:offsets[i + 1]; row r has entries starts[r]:starts[r + 1]."""

    cdef readonly Py_ssize_t n_examples, n_rows, n_features, most
    cdef const Py_ssize_t* offsets
    cdef const Py_ssize_t* starts
    cdef const int32_t* features
    cdef const double* values
    cdef object arrays

    def __cinit__(self, offsets, starts, features, values, Py_ssize_t n_features):
        self.n_examples, self.n_rows = len(offsets) - 1, len(starts) - 1
        self.n_features = n_features
        self.offsets = run_starts(offsets, self.n_examples, self.n_rows)
        self.starts = run_starts(starts, self.n_rows, len(values))
        self.features = int32s_within(features, len(values), 0, n_features)
        self.values = doubles(values, len(values))
        self.arrays = offsets, starts, features, values
        counts = np.diff(offsets)
        if not counts.all():
            raise ValueError("every example needs a candidate")
        self.most = counts.max(initial=1)

    cdef double score(self, Py_ssize_t example, const double* weights, double* out) noexcept nogil:
        """Each candidate's score less the greatest, then -inf up to a whole vector."""
        cdef Py_ssize_t k, i, first = self.offsets[example]
        cdef Py_ssize_t count = self.offsets[example + 1] - first
        cdef double total
        for k in range(count):
            total = 0
            for i in range(self.starts[first + k], self.starts[first + k + 1]):
                total += self.values[i] * weights[self.features[i]]
            out[k] = total
        for k in range(count, padded(count)):
            out[k] = -INFINITY
        total = greatest(out, padded(count))
        for k in range(count):
            out[k] -= total
        return total

    def log_probabilities(self, weights):
        cdef const double* w = doubles(weights, self.n_features)
        cdef cnp.ndarray result = zeros(self.n_rows + 8), spare = zeros(padded(self.most))
        cdef double* out = data_of(result)
        cdef double* shares = data_of(spare)
        cdef Py_ssize_t example, k, first, count
        cdef double log_z
        with nogil:
            for example in range(self.n_examples):
                first = self.offsets[example]
                count = self.offsets[example + 1] - first
                self.score(example, w, out + first)
                log_z = log(_sum_exp(out + first, count, shares))
                for k in range(count):
                    out[first + k] -= log_z
        return result[:self.n_rows]


cdef inline double _sum_exp(const double* scores, Py_ssize_t count, double* out) noexcept nogil:
    cdef vec value, sums = splat(0)
    cdef Py_ssize_t j
    for j in range(padded(count) // LANES):
        value = exp(load(scores + j * LANES))
        store(out + j * LANES, value)
        sums = sums + value
    return lane_sum(sums)


@cython.final
@cython.auto_pickle(False)
cdef class ChoiceSums(Sums):
    """The negative log-likelihood of the chosen rows, or the perceptron's mistakes."""

    cdef Choices choices
    cdef const Py_ssize_t* chosen
    cdef const double* example_weights
    cdef double* shares
    cdef double* means
    cdef object arrays

    def __cinit__(self, Choices choices not None, chosen, example_weights, weights):
        self.set_up(weights, choices.n_features, choices.n_features, choices.n_examples)
        offsets = choices.arrays[0]
        if len(chosen) != choices.n_examples or (
            (chosen < offsets[:choices.n_examples]) | (chosen >= offsets[1:])
        ).any():
            raise IndexError("each example chooses one of its own rows")
        self.choices, self.chosen = choices, indices_below(chosen, choices.n_rows)
        self.example_weights = doubles(example_weights, choices.n_examples)
        scratch = zeros(padded(choices.most) + self.size)
        self.shares, self.arrays = data_of(scratch), (chosen, example_weights, scratch)
        self.means = self.shares + padded(choices.most)

    cdef inline void _add_row(self, double* sums, Py_ssize_t row, double factor) noexcept nogil:
        cdef const int32_t* features = self.choices.features
        cdef const double* values = self.choices.values
        cdef Py_ssize_t i
        for i in range(self.choices.starts[row], self.choices.starts[row + 1]):
            sums[features[i]] += factor * values[i]

    cdef double _probabilities(self, Py_ssize_t example) noexcept nogil:
        """Set `shares`, and return -log P(the chosen row)."""
        cdef Py_ssize_t k, first = self.choices.offsets[example]
        cdef Py_ssize_t count = self.choices.offsets[example + 1] - first
        cdef double* shares = self.shares
        self.choices.score(example, self.weights, shares)
        cdef double own = shares[self.chosen[example] - first]
        cdef double total = _sum_exp(shares, count, shares)
        for k in range(count):
            shares[k] /= total
        return log(total) - own

    cdef void add_example(self, Py_ssize_t example) noexcept nogil:
        cdef Py_ssize_t row, i, first = self.choices.offsets[example], chosen = self.chosen[example]
        cdef Py_ssize_t last = self.choices.offsets[example + 1], rival = chosen
        cdef double weight = self.example_weights[example]
        cdef double share, loss = self._probabilities(example)
        cdef const double* values = self.choices.values
        cdef double* diagonal = self.diagonal
        if weight == 0:
            return
        self.touch_example(example)
        if self.perceptron:
            # A tie counts as a mistake, or the weights would never leave zero.
            for row in range(first, last):
                if row != chosen and self.shares[row - first] >= self.shares[rival - first]:
                    rival = row
            if rival != chosen:
                self.loss += weight
                self._add_row(self.gradient, rival, weight)
                self._add_row(self.gradient, chosen, -weight)
            return
        # gradient = sum over candidates y of (P(y) - [y is chosen]) F(x, y)
        self.loss += weight * loss
        for row in range(first, last):
            share = self.shares[row - first]
            self._add_row(self.gradient, row, weight * (share - (row == chosen)))
            if not diagonal:
                continue
            for i in range(self.choices.starts[row], self.choices.starts[row + 1]):
                diagonal[self.choices.features[i]] += (
                    weight * share * (1 - share) * values[i] * values[i]
                )

    cdef void touch_example(self, Py_ssize_t example) noexcept nogil:
        cdef const Py_ssize_t* rows = self.choices.offsets + example
        cdef Py_ssize_t i
        if self.touched and self.example_weights[example]:
            for i in range(self.choices.starts[rows[0]], self.choices.starts[rows[1]]):
                touch(self, self.choices.features[i])

    def add_hessian(self, hessian, Py_ssize_t start, Py_ssize_t stop):
        """Add these examples' part of the Hessian to a square array."""
        cdef double* out = writable_doubles(hessian, self.size * self.size)
        cdef const Py_ssize_t* starts = self.choices.starts
        cdef const int32_t* features = self.choices.features
        cdef double* means = self.means
        cdef Py_ssize_t example, first, last, row, i, j, n_active, size = self.size
        cdef double weight
        cdef cnp.ndarray spare = np.zeros(size + 1, np.intp), spare_means = zeros(size)
        cdef Py_ssize_t* active = <Py_ssize_t*> cnp.PyArray_DATA(spare)
        cdef double* mean = data_of(spare_means)
        if not 0 <= start <= stop <= self.n_examples:
            raise IndexError(f"there are {self.n_examples} examples")
        # H += sum over y of P(y) F F' - m m',  m = sum over y of P(y) F
        with nogil:
            for example in range(start, stop):
                weight = self.example_weights[example]
                first, last = self.choices.offsets[example], self.choices.offsets[example + 1]
                self._probabilities(example)
                for row in range(first, last):
                    self._add_row(means, row, self.shares[row - first])
                    for i in range(starts[row], starts[row + 1]):
                        self._add_row(
                            out + features[i] * size, row,
                            weight * self.shares[row - first] * self.choices.values[i],
                        )
                n_active = 0
                for i in range(starts[first], starts[last]):
                    if means[features[i]]:
                        active[n_active], mean[n_active] = features[i], means[features[i]]
                        means[features[i]] = 0
                        n_active += 1
                for i in range(n_active):
                    for j in range(n_active):
                        out[active[i] * size + active[j]] -= weight * mean[i] * mean[j]
