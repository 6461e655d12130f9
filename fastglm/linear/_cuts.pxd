# The part of a pass that belongs to the thresholds of ordered classes.
#
# Their coefficients follow those of X, as the matrix's last columns. Rows add to tables by class,
# which needs no branch, and `fold` moves the tables into the gradient and the curvature.

from libc.math cimport INFINITY, fabs

from fastglm.core._vector cimport LANES, load, padded, store
from fastglm.design._tile cimport Tile
from fastglm.families._likelihoods cimport (
    LOWER, LOWER_ETA, N_SIDES, UPPER, UPPER_ETA, UPPER_LOWER, Rows, class_of,
)


cdef struct CutSums:
    Py_ssize_t n_classes
    double* edges
    double* sides  # (classes, N_SIDES)
    double* least  # (classes, 2): the least pull on the upper and the lower threshold
    # (edges, step): the Hessian between each edge and the columns of X; NULL if not wanted.
    double* cross
    Py_ssize_t step


cdef inline Py_ssize_t cut_sums_size(Py_ssize_t n_classes, Py_ssize_t width) noexcept nogil:
    return (n_classes + 1) * (padded(width) + N_SIDES + 3)


cdef inline CutSums cut_sums(Py_ssize_t n_classes, Py_ssize_t width, double* zeros) noexcept nogil:
    cdef CutSums sums
    cdef Py_ssize_t c
    sums.n_classes, sums.step = n_classes, padded(width)
    sums.cross = zeros if width else NULL
    sums.edges = zeros + (n_classes + 1) * sums.step
    sums.least = sums.edges + n_classes + 1
    sums.sides = sums.least + 2 * n_classes
    for c in range(2 * n_classes):
        sums.least[c] = INFINITY
    return sums


cdef inline void add_sides(
    CutSums sums, const Rows* rows, Py_ssize_t count, int n_sides
) noexcept nogil:
    cdef Py_ssize_t i, c, side
    for i in range(count):
        c = class_of(rows.y[i], sums.n_classes)
        for side in range(n_sides):
            sums.sides[c * N_SIDES + side] += rows.coupling[side * rows.step + i]
        for side in range(2):
            sums.least[2 * c + side] = min(
                sums.least[2 * c + side], fabs(rows.coupling[side * rows.step + i])
            )


cdef inline void add_cross(CutSums sums, const Rows* rows, Tile tile) noexcept nogil:
    # cross[edge, j] += x[i, j] d^2 loss / d eta d edge, where `add_gram` has left x[i, j] times
    # the curvature in `weighted`, by rows whichever way X lies.
    cdef Py_ssize_t i, j, t
    cdef double upper, lower, reciprocal
    cdef double* below
    cdef double* above
    cdef const double* x
    for i in range(tile.count):
        below = sums.cross + class_of(rows.y[i], sums.n_classes) * sums.step
        above, x = below + sums.step, tile.weighted.data + i * tile.weighted.step
        upper = rows.coupling[UPPER_ETA * rows.step + i]
        lower = rows.coupling[LOWER_ETA * rows.step + i]
        reciprocal = 1 / rows.curvature[i] if rows.curvature[i] > 1e-300 else 0
        for t in range(tile.width // LANES):
            j = t * LANES
            store(above + j, load(above + j) + upper * reciprocal * load(x + j))
            store(below + j, load(below + j) + lower * reciprocal * load(x + j))
        if tile.has_entries:
            for t in range(tile.entries.starts[i], tile.entries.stops[i]):
                j = tile.n_dense + tile.entries.columns[t]
                above[j] += upper * tile.entries.values[t]
                below[j] += lower * tile.entries.values[t]


cdef inline double fold(
    CutSums sums, Py_ssize_t n_columns, double* gradient, double* second
) noexcept nogil:
    """`second` is a FULL or DIAGONAL curvature, or NULL. Returns the least pull on a threshold."""
    cdef Py_ssize_t c, j, at, first = n_columns - (sums.n_classes - 2)
    cdef const double* below
    cdef const double* above
    cdef double with_eta, square, least = INFINITY
    for c in range(sums.n_classes - 1):
        least = min(least, sums.least[2 * c + UPPER], sums.least[2 * (c + 1) + LOWER])
    for c in range(1, sums.n_classes - 1):
        at, below = first + c - 1, sums.sides + c * N_SIDES
        above = below + N_SIDES
        gradient[at] += below[<int> UPPER] + above[<int> LOWER]
        with_eta = below[<int> UPPER_ETA] + above[<int> LOWER_ETA]
        square = -with_eta - below[<int> UPPER_LOWER] - above[<int> UPPER_LOWER]
        if sums.cross:
            for j in range(first):
                second[at * sums.step + j] += sums.cross[(c + 1) * sums.step + j]
            second[at * sums.step + at] += square
            if c > 1:
                second[at * sums.step + at - 1] += below[<int> UPPER_LOWER]
        elif second:
            second[at] += with_eta
            second[n_columns + at] += square
    return least
