"""Putting points into cells: whole, for histograms, or shared among a grid's nearest nodes."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, fabs
from libc.stdlib cimport calloc, free

from fastglm.backends._turns cimport give_turn, take_turn
from fastglm.core._arrays cimport data_of, doubles, doubles_or_null, empty, writable_doubles
from fastglm.design._matrix cimport Matrix

from fastglm.design._tile import read_rows

cnp.import_array()

cdef enum:
    FEW_VALUES = 10_000


cdef inline void _spread(
    const double* x, double weight, const double* origin, const double* rate,
    const Py_ssize_t* sizes, double* grid, int d,
) noexcept nogil:
    # Each corner of the point's cell gets the volume of the box between the point and its opposite.
    cdef double shares[3]
    cdef Py_ssize_t steps[3]
    cdef double place, part
    cdef Py_ssize_t node, at, first = 0, step = 1
    cdef int j, corner
    for j in range(d - 1, -1, -1):
        place = (x[j] - origin[j]) * rate[j]
        if not 0 <= place < sizes[j] - 1:
            return
        node = <Py_ssize_t> place
        shares[j], steps[j], first, step = place - node, step, first + node * step, step * sizes[j]
    for corner in range(1 << d):
        part, at = weight, first
        for j in range(d):
            part *= shares[j] if corner >> j & 1 else 1 - shares[j]
            at += steps[j] * (corner >> j & 1)
        grid[at] += part


def add_to_grid(points, weights, origins, rates, grid, Py_ssize_t start, Py_ssize_t stop):
    """Linear binning, where a point lies (x - origins) * rates nodes along. Others are left out."""
    cdef Py_ssize_t i, n_rows = len(points), d = grid.ndim
    cdef Py_ssize_t sizes[3]
    if not (1 <= d <= 3 and 0 <= start <= stop <= n_rows):
        raise ValueError("expected a grid in one to three dimensions, and rows of the points")
    for i in range(d):
        sizes[i] = grid.shape[i]
    cdef const double* x = doubles(points, n_rows * d)
    cdef const double* weight = doubles_or_null(weights, n_rows)
    cdef const double* origin = doubles(origins, d)
    cdef const double* rate = doubles(rates, d)
    cdef double* out = writable_doubles(grid, grid.size)
    with nogil:
        give_turn()
        for i in range(start, stop):
            if d == 1:
                _spread(x + i, weight[i] if weight else 1, origin, rate, sizes, out, 1)
            elif d == 2:
                _spread(x + 2 * i, weight[i] if weight else 1, origin, rate, sizes, out, 2)
            else:
                _spread(x + 3 * i, weight[i] if weight else 1, origin, rate, sizes, out, 3)
        take_turn()


cdef struct Axis:
    const double* edges
    Py_ssize_t bins
    # Bins for each unit, if they are even.
    double rate


cdef inline Py_ssize_t _bin_of(Axis axis, double value) noexcept nogil:
    """-1 outside the edges. The last bin has its upper one."""
    # Even bins are found by arithmetic; bisection mends the guess for others.
    cdef double place = (value - axis.edges[0]) * axis.rate
    cdef Py_ssize_t high = axis.bins, low = <Py_ssize_t> place if 0 <= place < high else high - 1
    if axis.edges[low] <= value < axis.edges[low + 1]:
        return low
    if not axis.edges[0] <= value <= axis.edges[high]:
        return -1
    low = 0
    while high - low > 1:
        if value < axis.edges[(low + high) // 2]:
            high = (low + high) // 2
        else:
            low = (low + high) // 2
    return low


@cython.final
@cython.auto_pickle(False)
cdef class Cells:
    """A histogram's cells in C order, and then one for all that lies outside them."""

    cdef readonly Py_ssize_t size
    cdef Py_ssize_t d
    cdef Axis* axes
    cdef tuple edges

    def __cinit__(self, edges):
        self.edges, self.d, size = tuple(edges), len(edges), 1
        self.axes = <Axis*> calloc(self.d + 1, sizeof(Axis))
        if self.axes == NULL:
            raise MemoryError()
        cdef Axis* axis = self.axes
        for own in self.edges:
            if len(own) < 2:
                raise ValueError("expected two edges or more")
            axis.edges, axis.bins = doubles(own, len(own)), len(own) - 1
            axis.rate = axis.bins / (axis.edges[axis.bins] - axis.edges[0])
            size, axis = size * <object> axis.bins, axis + 1
        self.size = size + 1

    def __dealloc__(self):
        free(self.axes)

    cdef const double* _rows(self, points, Py_ssize_t start, Py_ssize_t stop) except? NULL:
        if not 0 <= start <= stop <= len(points):
            raise IndexError(f"rows {start}..{stop} lie outside the points")
        return doubles(points, len(points) * self.d)

    cdef inline Py_ssize_t _cell_of(self, const double* x) noexcept nogil:
        cdef Py_ssize_t j, own, cell = 0
        for j in range(self.d):
            own = _bin_of(self.axes[j], x[j])
            if own < 0:
                return self.size - 1
            cell = cell * self.axes[j].bins + own
        return cell

    def count(self, points, weights, counts, Py_ssize_t start, Py_ssize_t stop):
        """Add these rows' weights to their cells."""
        cdef const double* x = self._rows(points, start, stop)
        cdef const double* weight = doubles_or_null(weights, len(points))
        cdef double* total = writable_doubles(counts, self.size)
        cdef Py_ssize_t i
        with nogil:
            give_turn()
            for i in range(start, stop):
                total[self._cell_of(x + i * self.d)] += weight[i] if weight else 1
            take_turn()

    def look_up(self, points, table, out, Py_ssize_t start, Py_ssize_t stop):
        """Set these rows of `out` to the table's value for their cells."""
        cdef const double* x = self._rows(points, start, stop)
        cdef const double* value = doubles(table, self.size)
        cdef double* target = writable_doubles(out, len(points))
        cdef Py_ssize_t i
        with nogil:
            give_turn()
            for i in range(start, stop):
                target[i] = value[self._cell_of(x + i * self.d)]
            take_turn()


def look_up_few(X, edges, table):
    """`Cells.look_up` for a few plain rows; None for any X that needs a closer look."""
    cdef Matrix matrix = Matrix.of_plain(X, len(edges))
    if matrix is None or matrix.n_rows * matrix.n_columns > FEW_VALUES:
        return None
    cdef Cells cells = Cells.__new__(Cells, edges)
    cdef const double* value = doubles(table, cells.size)
    cdef cnp.ndarray rows = read_rows(matrix, 0, matrix.n_rows), out = empty(matrix.n_rows)
    cdef const double* x = data_of(rows)
    cdef Py_ssize_t i
    cdef int finite = True
    for i in range(matrix.n_rows * matrix.n_columns):
        finite &= fabs(x[i]) < INFINITY
    for i in range(matrix.n_rows):
        data_of(out)[i] = value[cells._cell_of(x + i * matrix.n_columns + 1)]
    return out if finite else None
