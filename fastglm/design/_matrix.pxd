cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from fastglm.core._arrays cimport Strided


cdef struct Coded:
    # A factor: row i has a 1 in column columns[codes[i] - lowest].
    Strided codes
    const Py_ssize_t* columns
    int64_t lowest


cdef struct Entries:
    # The factor or sparse part of some rows: row i holds positions starts[i] to stops[i].
    Py_ssize_t* starts
    Py_ssize_t* stops
    const int32_t* columns
    const double* values
    Py_ssize_t width  # the number of factors, or 0 for sparse rows
    # Where they are copied when the user's arrays cannot be read in place.
    double* buffer
    Py_ssize_t capacity


cdef struct Layout:
    Strided* numeric  # every column, or the first alone when `by_rows`
    Coded* factors
    Py_ssize_t n_factors
    bint sparse
    Strided indptr
    Strided indices
    Strided values
    const Py_ssize_t* rows  # NULL for all rows
    bint shuffled
    const double* shift  # NULL for none


cdef class Matrix:
    cdef readonly Py_ssize_t n_rows, n_columns, n_dense
    cdef readonly double entries_per_row
    cdef readonly bint by_rows
    cdef readonly object rows, shift
    cdef Layout layout
    # These keep alive what the layout points to.
    cdef object source, values
    cdef bint owns_layout
    # None until `canonical` has looked.
    cdef object is_canonical

    @staticmethod
    cdef Matrix of_array(cnp.ndarray array)
    cdef int _set_numeric(self, object numeric) except -1
    cdef int _set_factors(self, list factors) except -1
    cdef int _set_sparse(self, tuple sparse) except -1
    cdef int check_rows(self, Py_ssize_t start, Py_ssize_t stop) except -1
    cdef Matrix _root(self)
    cdef Matrix _view(self)
    cdef void read_dense(
        self, Py_ssize_t start, Py_ssize_t count, double* out, Py_ssize_t step
    ) noexcept nogil
    cdef void read_column(
        self, Py_ssize_t j, Py_ssize_t start, Py_ssize_t count, double* out
    ) noexcept nogil
    cdef int read_entries(self, Py_ssize_t start, Py_ssize_t count, Entries* out) noexcept nogil
