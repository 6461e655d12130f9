from fastglm.core._blocks cimport Panel
from fastglm.design._matrix cimport Matrix
from fastglm.design._reading cimport Entries


cdef struct PerColumn:
    # A (columns, k) array, and its dense rows transposed so that vectors run along the columns.
    double* whole
    Panel dense


cdef class Tile:
    cdef Matrix matrix
    cdef Py_ssize_t k, n_dense, width
    # Arrays with a value per row are laid out (k, capacity).
    cdef Py_ssize_t count, most_rows, capacity
    cdef bint by_rows, has_entries
    # Set before `prepare`, for all but X'WX, with k = 1 and a matrix that lies ready. The
    # numeric columns are then not copied, and `first` is where the tile starts.
    cdef bint in_place
    cdef Py_ssize_t first
    cdef Panel dense, weighted
    cdef Entries entries
    cdef double* row_values
    cdef double* arena
    cdef Py_ssize_t arena_used

    cdef int prepare(
        self, Matrix matrix, Py_ssize_t k, Py_ssize_t n_rows, bint gram, int row_arrays,
        int column_arrays,
    ) except -1
    cdef double* _claim(self, Py_ssize_t size) noexcept nogil
    cdef double* per_row(self) noexcept nogil
    cdef PerColumn per_column(self, const double* whole, bint copied) noexcept nogil
    cdef void flush(self, PerColumn sums) noexcept nogil
    cdef int read(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil
    cdef void add_product(self, PerColumn coef, double* out) noexcept nogil
    cdef void add_transposed(self, const double* r, PerColumn sums, bint squared) noexcept nogil
    cdef void add_gram(self, const double* weights, Panel out) noexcept nogil


cdef Tile plain_tile(Matrix matrix, Py_ssize_t start, Py_ssize_t stop)
