"""Putting points into cells: whole, for histograms, or shared among a grid's nearest nodes."""

cimport numpy as cnp

from fastglm.core._arrays cimport doubles, doubles_or_null, writable_doubles

cnp.import_array()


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
        for i in range(start, stop):
            if d == 1:
                _spread(x + i, weight[i] if weight else 1, origin, rate, sizes, out, 1)
            elif d == 2:
                _spread(x + 2 * i, weight[i] if weight else 1, origin, rate, sizes, out, 2)
            else:
                _spread(x + 3 * i, weight[i] if weight else 1, origin, rate, sizes, out, 3)


def refine_cells(points, Py_ssize_t column, edges, cells, Py_ssize_t start, Py_ssize_t stop):
    """cells = cells * bins + this column's bin, or -1 outside. The last bin has its upper edge."""
    cdef Py_ssize_t i, low, high, n_rows = len(points), d = points.shape[1], bins = len(edges) - 1
    if not (0 <= column < d and 0 <= start <= stop <= n_rows and bins > 0):
        raise ValueError("expected a column and rows of the points, and two edges")
    if cells.dtype != cnp.PyArray_DescrFromType(cnp.NPY_INTP):
        raise TypeError("cells are indices")
    cdef Py_ssize_t* cell = <Py_ssize_t*> writable_doubles(cells.view("d"), n_rows)
    cdef const double* x = doubles(points, n_rows * d) + column
    cdef const double* edge = doubles(edges, bins + 1)
    cdef double value, place, rate = bins / (edge[bins] - edge[0])
    with nogil:
        for i in range(start, stop):
            value = x[i * d]
            if cell[i] < 0 or not edge[0] <= value <= edge[bins]:
                cell[i] = -1
                continue
            # Even bins are found by arithmetic; bisection mends the guess for others.
            place = (value - edge[0]) * rate
            low = <Py_ssize_t> place if 0 <= place < bins else bins - 1
            if not edge[low] <= value < edge[low + 1]:
                low, high = 0, bins
                while high - low > 1:
                    if value < edge[(low + high) // 2]:
                        high = (low + high) // 2
                    else:
                        low = (low + high) // 2
            cell[i] = cell[i] * bins + low
