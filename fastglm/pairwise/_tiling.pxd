from libc.stdint cimport int32_t

from fastglm.pairwise._points cimport Rows


cdef struct Job:
    # One tile, as the loops of tiles.py read it. First the rows on the left:
    const char* values
    const Py_ssize_t* starts
    const int32_t* columns
    const char* sizes
    Py_ssize_t width
    const Py_ssize_t* rows
    Py_ssize_t n_rows
    # The strip on the right: `depth` vectors, of which `n_lanes` lanes count.
    char* panel
    const char* panel_sizes
    Py_ssize_t depth
    Py_ssize_t n_lanes
    # For sparse rows: each column's place in the panel, then room for a list as long as any row.
    int32_t* slots
    char* scratch
    # Whole vectors go to every `step`-th number of `out`.
    char* out
    Py_ssize_t step
    Py_ssize_t profile
    Py_ssize_t degree
    const double* parameters
    const double* table
    Py_ssize_t table_step


cdef struct Target:
    # Without `coef`, out[i, j] = K[i, j] in the points' precision. With it,
    # out[c, j] += sum over i of coef[i, c] K[i, j] in float64, and rows span whole strips.
    char* out
    Py_ssize_t step
    const double* coef
    Py_ssize_t k


cdef class Strips:
    cdef readonly Py_ssize_t count, n_strips, lanes
    cdef Rows source
    cdef Py_ssize_t* rows
    cdef char* sizes
    cdef char* panels
    cdef object memory

    cdef void pack(self, const Py_ssize_t* rows, Py_ssize_t count) noexcept nogil
    cdef void _list(self, const Py_ssize_t* rows, Py_ssize_t count) noexcept nogil
    cdef void _pack_strips(self, Py_ssize_t first, Py_ssize_t last) noexcept nogil


cdef class Tiling:
    cdef readonly Py_ssize_t strip_bytes
    cdef void (*tile)(Job*) noexcept nogil
    cdef Job blank
    cdef double parameters[2]
    cdef object owners

    cdef int check(self, Rows left, Strips right) except -1
    cdef int run(
        self, Rows left, const Py_ssize_t* rows, Py_ssize_t n_rows, Strips right,
        Py_ssize_t first, Py_ssize_t last, Target target,
    ) except -1 nogil
