"""Where a CRF's weights lie, and sequences arranged to meet them. All indices are checked here."""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport int32_t

from fastglm.core._arrays cimport (
    data_of, doubles, doubles_or_null, indices_below, int32s_within, run_starts,
)
from fastglm.core._vector cimport padded
from fastglm.structured._vocabulary cimport Growing, extend

import numpy as np

cnp.import_array()

cdef double ONE = 1


@cython.final
@cython.auto_pickle(False)
cdef class Layout:
    """The weights, in groups. First come lines with a place for every label: one for each previous
    label, the intercepts, and one for each wide attribute, of which the first `n_dense` are a dense
    block's columns. A narrow attribute has places for its own labels. Last are users' functions.
    """

    def __cinit__(
        self, Py_ssize_t n_labels, group_of_attribute, Py_ssize_t n_wide, Py_ssize_t n_dense,
        narrow_sizes, narrow_labels, Py_ssize_t n_functions, bint has_intercepts, barriers,
    ):
        if n_labels < 1 or not 0 <= n_dense <= n_wide or n_functions < 0:
            raise ValueError("the counts of a layout are out of range")
        if ((narrow_sizes < 2) | (narrow_sizes % 2 != 0)).any():
            raise ValueError("a narrow attribute's places come in pairs")
        self.n_labels, self.width, self.n_dense = n_labels, padded(n_labels), n_dense
        self.n_wide, self.n_functions, self.has_intercepts = n_wide, n_functions, has_intercepts
        sizes = np.concatenate([
            np.full(n_labels + 1 + n_wide, self.width), narrow_sizes, np.ones(n_functions, np.intp)
        ])
        self.n_groups, self.n_attributes = len(sizes), len(group_of_attribute)
        self.group_starts = np.concatenate([[0], np.cumsum(sizes)]).astype(np.intp)
        self.size = self.group_starts[self.n_groups]
        self.starts = run_starts(self.group_starts, self.n_groups, self.size)
        self.narrow_labels = (
            int32s_within(narrow_labels, np.sum(narrow_sizes), 0, n_labels)
            - self.starts[n_labels + 1 + n_wide]
        )
        self.group_of_attribute = group_of_attribute
        self.groups = int32s_within(
            group_of_attribute, self.n_attributes, -1, self.n_groups - n_functions
        )
        self.barriers = doubles(barriers, (n_labels + 3) * self.width)
        self.arrays = narrow_labels, barriers


@cython.final
@cython.auto_pickle(False)
cdef class Corpus:
    """Takes over the arrays of a `Sequences`, and rewrites its attributes in place as groups."""

    def __cinit__(self, sequences, Layout layout not None, centre=None):
        cdef Py_ssize_t i
        self.layout, self.n_sequences = layout, len(sequences.offsets) - 1
        self.offsets = run_starts(sequences.offsets, self.n_sequences, 2**62)
        self.n_tokens = self.offsets[self.n_sequences]
        for i in range(self.n_sequences):
            self.longest = max(self.longest, self.offsets[i + 1] - self.offsets[i])

        starts = _arrange(self, sequences.attributes) if sequences.attributes else None
        self.arrays = [sequences.offsets, sequences.attributes, starts, centre, sequences.dense]
        if sequences.dense is not None:
            dense = sequences.dense
            self.dense_is_float32 = dense.dtype == np.float32
            if dense.shape != (self.n_tokens, layout.n_dense) or not (
                cnp.PyArray_ISCARRAY_RO(<cnp.ndarray?> dense)
                and (self.dense_is_float32 or dense.dtype == np.float64)
            ):
                raise ValueError("the dense block does not match the layout")
            self.dense = cnp.PyArray_DATA(dense)
            self.centre = doubles_or_null(centre, layout.n_dense)
        if sequences.outputs:
            starts, cells, functions, values = sequences.outputs
            self.output_starts = run_starts(starts, self.n_tokens, len(values))
            self.output_values = doubles(values, len(values))
            self.output_functions = int32s_within(functions, len(values), 0, layout.n_functions)
            cells = (cells // layout.n_labels * layout.width + cells % layout.n_labels)
            self.output_cells = int32s_within(cells, len(values), 0, layout.n_labels * layout.width)
            self.arrays += [sequences.outputs, cells]


cdef _arrange(Corpus corpus, attributes):
    """Drop attributes without weights or with value 0, and put each token's wide ones first."""
    token_starts, numbers, values = attributes
    cdef Layout layout = corpus.layout
    cdef Py_ssize_t n_tokens = corpus.n_tokens, count = len(numbers)
    cdef const Py_ssize_t* old = run_starts(token_starts, n_tokens, count)
    cdef int32_t* groups = <int32_t*> int32s_within(numbers, count, -1, layout.n_attributes)
    cdef double* value = <double*> doubles_or_null(values, count)
    cdef cnp.ndarray arranged = np.empty(2 * n_tokens + 1, np.intp)
    cdef Py_ssize_t* starts = <Py_ssize_t*> cnp.PyArray_DATA(arranged)
    cdef Py_ssize_t t, i, middle, end = 0, first_narrow = layout.n_labels + 1 + layout.n_wide
    cdef int32_t group
    cdef double moved
    cdef bint is_wide
    with nogil:
        for t in range(n_tokens):
            starts[2 * t] = middle = end
            for i in range(old[t], old[t + 1]):
                group = layout.groups[groups[i]] if groups[i] >= 0 else -1
                if group < 0 or (value and value[i] == 0):
                    continue
                # A wide one swaps with the first narrow one, without a branch.
                is_wide = group < first_narrow
                if value:
                    moved = value[i]
                    value[end] = value[middle]
                    value[middle if is_wide else end] = moved
                groups[end] = groups[middle]
                groups[middle if is_wide else end] = group
                middle, end = middle + is_wide, end + 1
            starts[2 * t + 1] = middle
        starts[2 * n_tokens] = end
    corpus.starts, corpus.groups = starts, groups
    corpus.values, corpus.value_step = value if value else &ONE, value != NULL
    return arranged


def count_pairs(attributes, Py_ssize_t n_attributes, labels, weights):
    """Each (attribute, label) that occurs, with its weighted sum of |value|, in order of label.

    Also, for each attribute, the weighted count of its nonzero values and their sum of squares.
    """
    token_starts, numbers, values = attributes
    cdef Py_ssize_t n_tokens = len(labels), count = len(numbers)
    cdef const Py_ssize_t* starts = run_starts(token_starts, n_tokens, count)
    cdef const int32_t* number = int32s_within(numbers, count, 0, n_attributes)
    cdef const double* value = doubles_or_null(values, count)
    cdef const int32_t* label = int32s_within(labels, n_tokens, -1, 2**31)
    cdef const double* weight = doubles(weights, n_tokens)
    by_label = np.argsort(labels, kind="stable")
    cdef const Py_ssize_t* order = indices_below(by_label, n_tokens)
    cdef cnp.ndarray places = np.full(n_attributes, -1, np.intp)
    cdef cnp.ndarray moments = np.zeros((n_attributes, 2))
    cdef Py_ssize_t* place = <Py_ssize_t*> cnp.PyArray_DATA(places)
    cdef double* moment = data_of(moments)
    cdef Growing pairs = Growing(), sums = Growing()
    cdef Py_ssize_t k, t, i, first_of_label = 0
    cdef int32_t* pair
    cdef double size
    with nogil:
        for k in range(n_tokens):
            t = order[k]
            if k and label[t] != label[order[k - 1]]:
                first_of_label = sums.size // 8
            for i in range(starts[t], starts[t + 1]):
                size = fabs(value[i]) if value else 1
                moment[2 * number[i]] += weight[t] * (size > 0)
                moment[2 * number[i] + 1] += weight[t] * size * size
                if label[t] < 0:
                    continue
                if place[number[i]] < first_of_label:
                    place[number[i]] = sums.size // 8
                    (<double*> extend(sums, 8))[0] = 0
                    pair = <int32_t*> extend(pairs, 8)
                    pair[0], pair[1] = number[i], label[t]
                (<double*> sums.data)[place[number[i]]] += weight[t] * size
    found = pairs.as_array(cnp.NPY_INT32, 4).reshape(-1, 2)
    return found[:, 0], found[:, 1], sums.as_array(cnp.NPY_FLOAT64, 8), moments[:, 0], moments[:, 1]
