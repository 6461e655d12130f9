cimport cython
from libc.stdint cimport int32_t


@cython.final
cdef class Layout:
    cdef readonly Py_ssize_t n_labels, width, n_attributes, n_wide, n_dense, n_functions, size
    cdef readonly Py_ssize_t n_groups
    cdef readonly bint has_intercepts
    cdef readonly object group_starts, group_of_attribute
    cdef object arrays
    cdef const Py_ssize_t* starts
    # The label of each weight of the narrow attributes, indexed as the weights are.
    cdef const int32_t* narrow_labels
    cdef const int32_t* groups
    # Lines of 0 or -inf: one for each previous label, then the padding, the start and the end.
    cdef const double* barriers


@cython.final
cdef class Corpus:
    cdef readonly Layout layout
    cdef readonly Py_ssize_t n_sequences, n_tokens, longest
    cdef object arrays
    cdef const Py_ssize_t* offsets
    # Token t has wide attributes from entry starts[2t], and narrow ones from starts[2t + 1].
    cdef const Py_ssize_t* starts
    cdef const int32_t* groups
    cdef const double* values
    cdef Py_ssize_t value_step
    cdef const void* dense
    cdef bint dense_is_float32
    cdef const double* centre
    # Outputs of users' functions: in token t's table, this cell has this value of this function.
    cdef const Py_ssize_t* output_starts
    cdef const int32_t* output_cells
    cdef const int32_t* output_functions
    cdef const double* output_values
