from libc.stdint cimport int32_t

ctypedef fused real:
    float
    double


cdef class Rows:
    cdef readonly Py_ssize_t n_rows, width, itemsize
    cdef readonly bint sparse
    cdef readonly double entries_per_row
    cdef const char* values
    # For sparse rows. Each row's columns ascend.
    cdef const Py_ssize_t* starts
    cdef const int32_t* columns
    cdef Py_ssize_t longest
    # Each row's distance from the origin, or NULL.
    cdef const char* sizes
    cdef bint squared
    cdef readonly object row_sizes
    cdef list arrays
