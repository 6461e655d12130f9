cimport cython

from fastglm.core._blocks cimport Panel
from fastglm.design._matrix cimport Matrix
from fastglm.design._reading cimport Entries

cdef enum:
    # Loops down the columns take this many rows at once, and need a height that it divides.
    BLOCK = 32


@cython.final
cdef class Reader:
    cdef Matrix matrix
    # The first `n_values` columns are read as dense, and any others as entries.
    cdef Py_ssize_t n_numeric, n_values, width, height, start, count, tallest
    cdef bint expands, has_entries, has_rows, has_columns
    cdef Panel by_rows, by_columns
    cdef Entries entries
    cdef const double* scale
    cdef object arrays

    cdef int read(self, Py_ssize_t start, Py_ssize_t count) except -1 nogil
    cdef void _read_as_they_lie(self) noexcept nogil
    cdef Panel rows(self) noexcept nogil
    cdef Panel columns(self) noexcept nogil
