from fastglm.design._reading cimport Entries, Layout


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
    cdef Matrix of_plain(object X, Py_ssize_t width)
    cdef int _set_numeric(self, object numeric) except -1
    cdef int _set_factors(self, list factors) except -1
    cdef int _set_sparse(self, tuple sparse, bint read_once) except -1
    cdef int check_rows(self, Py_ssize_t start, Py_ssize_t stop) except -1
    cdef Matrix _root(self)
    cdef Matrix _view(self)

    cdef inline double products(self) noexcept nogil:
        """About how long a prediction takes, in products of dense values."""
        return self.n_rows * (12 + self.n_dense + 2 * self.entries_per_row)

    cdef bint lies_ready(self) noexcept nogil
    cdef void read_dense(
        self, Py_ssize_t start, Py_ssize_t count, double* out, Py_ssize_t step
    ) noexcept nogil
    cdef bint read_turned(
        self, Py_ssize_t start, Py_ssize_t count, double* out, Py_ssize_t step
    ) noexcept nogil
    cdef void read_column(
        self, Py_ssize_t j, Py_ssize_t start, Py_ssize_t count, double* out
    ) noexcept nogil
    cdef int read_entries(self, Py_ssize_t start, Py_ssize_t count, Entries* out) except -1 nogil
