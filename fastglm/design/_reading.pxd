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
    bint adjacent  # whether each row starts where the last stops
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
    # The number of sparse columns if indices are checked as they are read, else -1.
    Py_ssize_t unchecked_width
    const Py_ssize_t* rows  # NULL for all rows
    bint shuffled
    const double* shift  # NULL for none


cdef struct Request:
    # Read `count` rows: those listed in `rows`, or else from `start` on.
    const Py_ssize_t* rows
    Py_ssize_t start
    Py_ssize_t count
    Py_ssize_t listed  # how far `rows` goes on, for prefetching
    # Read `width` adjacent values of each, less `shift`, to every `step`-th place of `out`.
    Py_ssize_t width
    const double* shift
    double* out
    Py_ssize_t step


cdef inline Request run_of(Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    return Request(NULL, start, count, 0, 1, NULL, NULL, 1)


cdef void read_values(const Strided* x, Request* request) noexcept nogil
cdef void turn_rows(const Strided* x, const Request* request) noexcept nogil
cdef int read_factors(const Layout* a, const Request* request, Entries* out) except -1 nogil
cdef int read_sparse(const Layout* a, const Request* request, Entries* out) except -1 nogil
