cimport cython
from libc.stdint cimport int32_t


@cython.final
cdef class Lattice:
    cdef readonly Py_ssize_t n_labels, capacity
    cdef Py_ssize_t width, length
    # Lines of `width` doubles, one for each position. Scores are -inf in the padding.
    cdef double* scores
    cdef double* marginals
    cdef double* forward
    cdef double* backward
    cdef double* scales
    # Tables of a line for each previous label. That for the step into position t lies
    # t * table_step in, and the step is 0 if all positions share one table.
    cdef Py_ssize_t table_step
    cdef double* transitions
    cdef double* pair_counts
    # exp(transitions - shift), its transpose, and pair counts that still lack that factor.
    cdef double* factors
    cdef double* reversed_factors
    cdef double* pair_sums
    cdef double shift
    cdef bint has_factors
    cdef double* storage

    cdef double sum_paths(self, double weight) noexcept nogil
    cdef void settle_pair_counts(self) noexcept nogil
    cdef double best_path(self, int32_t* path) noexcept nogil
    cdef double path_score(self, const int32_t* path) noexcept nogil
    cdef void count_pairs(self, const int32_t* path, double weight) noexcept nogil
    cdef void force(self, const int32_t* labels) noexcept nogil
    cdef void _trace(self, int32_t* path, Py_ssize_t end) noexcept nogil
    cdef void _make_factors(self) noexcept nogil
    cdef double _scaled_forward(self) noexcept nogil
    cdef void _scaled_backward(self, double weight) noexcept nogil
    cdef double _log_forward(self) noexcept nogil
    cdef void _log_backward(self, double weight) noexcept nogil
