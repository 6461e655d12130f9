cimport cython

from fastglm.core._vector cimport LANES, lane_sum, load, splat, vec

cdef extern from *:
    # Bounds give way by this much at each update, which covers their rounding.
    const double SLACK "1e-12"

cdef enum:
    # A block of the float32 product takes this many centres.
    CENTRES = 4
    # Up to this many columns, exact distances are quickest with several rows in each vector.
    NARROW = 64


@cython.final
cdef class Centres:
    cdef Py_ssize_t k, d, width
    cdef bint is_sparse, is_screened
    # A row for each centre, which for dense data is padded.
    cdef const double* values
    # For sparse rows: |c|^2, and a padded row of -2 c for each column, or NULL.
    cdef double* sizes
    cdef double* by_column
    # For screening, in units that keep float32 in range: -2 c in blocks, and |c|^2 less its error.
    cdef float* singles
    cdef float* floors
    cdef double unit, error
    # Each centre's last move, the greatest of the others', and half its distance to the nearest.
    cdef double* moves
    cdef double* others_move
    cdef double* safe_radius
    cdef list arrays

    cdef double* _claim(self, Py_ssize_t size) except NULL
    cdef int _lay_out_by_column(self) except -1
    cdef int _lay_out_singles(self) except -1
    cdef void _note_moves(self, const double* now, const double* before) noexcept
    cdef void _find_radii(self) noexcept

    cdef inline double distance(self, const double* x, Py_ssize_t c) noexcept nogil:
        """Squared, from a padded dense row."""
        cdef const double* centre = self.values + c * self.width
        cdef vec gap, even = splat(0), odd = splat(0)
        cdef Py_ssize_t j = 0
        while j + 2 * LANES <= self.width:
            gap = load(x + j) - load(centre + j)
            even = even + gap * gap
            gap = load(x + j + LANES) - load(centre + j + LANES)
            odd, j = odd + gap * gap, j + 2 * LANES
        if j < self.width:
            gap = load(x + j) - load(centre + j)
            even = even + gap * gap
        return lane_sum(even + odd)
