"""Fused passes over the rows: each tile is read from memory once and used while it is in cache."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from fastglm.backends._turns cimport give_turn, take_turn
from fastglm.core._arrays cimport (
    aligned_zeros, data_of, doubles, doubles_or_null, writable_doubles,
)
from fastglm.core._blocks cimport panel
from fastglm.core._vector cimport (
    LANES, at_least, at_most, if_less, lane_sum, load, load_first, padded, splat, store, vec,
)
from fastglm.design._matrix cimport Matrix
from fastglm.design._tile cimport PerColumn, Tile
from fastglm.families._likelihoods cimport N_SIDES, Likelihood, Parameters, Rows
from fastglm.linear._cuts cimport CutSums, add_cross, add_sides, cut_sums, cut_sums_size, fold

cnp.import_array()


cpdef enum:
    # What a pass sums beside the loss and the gradient.
    NO_CURVATURE = 0
    DIAGONAL = 1  # (2, columns, k): the Hessian's rows for the ones, then its diagonal
    FULL = 2  # (blocks, columns, padded columns): a lower triangle for each pair of predictors

cpdef enum:
    # What a prediction writes for each row.
    PREDICTOR = 0
    MEAN = 1
    PROBABILITIES = 2  # the means of coupled predictors, or 1 - mean and the mean of a lone one
    TOP_CLASS = 3  # the number of the greatest predictor, or whether a lone one is positive

cdef enum:
    FEW_PRODUCTS = 250_000


cdef inline void _to_tile(
    const double* source, Py_ssize_t width, Tile tile, double* out
) noexcept nogil:
    """Copy (rows, width) to (width, capacity)."""
    cdef Py_ssize_t i, c, count = tile.count
    if width == 1:
        for i in range(count):
            out[i] = source[i]
        return
    for c in range(width):
        for i in range(count):
            out[c * tile.capacity + i] = source[i * width + c]


cdef inline void _repeat_last(Tile tile, Py_ssize_t width, double* values) noexcept nogil:
    """Pad to a whole vector with a real row, for which the family's formulas are finite."""
    cdef Py_ssize_t i, c
    for i in range(tile.count, padded(tile.count)):
        for c in range(width):
            values[c * tile.capacity + i] = values[c * tile.capacity + tile.count - 1]


cdef inline int _load_predictors(
    Tile tile, Rows* rows, PerColumn coef, const double* offset, Py_ssize_t start, Py_ssize_t stop
) except -1 nogil:
    tile.read(start, stop)
    rows.count, rows.predictors, rows.step = padded(tile.count), tile.k, tile.capacity
    if offset:
        _to_tile(offset + start * tile.k, tile.k, tile, rows.eta)
    else:
        memset(rows.eta, 0, tile.k * tile.capacity * sizeof(double))
    tile.add_product(coef, rows.eta)
    _repeat_last(tile, tile.k, rows.eta)
    return 0


cdef inline double _least(Tile tile, const double* values, double least) noexcept nogil:
    cdef Py_ssize_t i, c, whole = tile.count // LANES
    cdef vec lows = splat(least)
    cdef double lanes[LANES]
    for c in range(tile.k):
        for i in range(whole):
            lows = at_most(lows, load(values + c * tile.capacity + i * LANES))
        for i in range(whole * LANES, tile.count):
            least = min(least, values[c * tile.capacity + i])
    store(lanes, lows)
    for i in range(LANES):
        least = min(least, lanes[i])
    return least


cdef void _add_hessian(
    Tile tile, const Rows* rows, Py_ssize_t blocks, double* out, Py_ssize_t n_columns
) noexcept nogil:
    """Blocks run (0, 0), (1, 0), (1, 1), (2, 0), ..."""
    cdef Py_ssize_t i, a = 0, b = 0, block, step = padded(n_columns)
    cdef const double* weights
    for block in range(blocks):
        weights = rows.curvature + a * rows.step
        if b < a:
            weights = rows.eta  # free by now
            for i in range(tile.count):
                rows.eta[i] = -rows.coupling[a * rows.step + i] * (
                    rows.coupling[b * rows.step + i] / max(rows.weights[i], 1e-300)
                )
        tile.add_gram(weights, panel(out + block * n_columns * step, step))
        b += 1
        if b > a:
            a, b = a + 1, 0


cdef int _add_into(total, part) except -1:
    # NumPy would warn of the infinities that a trial step may bring.
    cdef Py_ssize_t i, size = total.size
    cdef double* out = writable_doubles(total, size)
    cdef const double* added = doubles(part, size)
    for i in range(size):
        out[i] += added[i]
    return 0


@cython.final
@cython.auto_pickle(False)
cdef class Sums:
    """The loss, gradient and curvature of the rows added so far."""

    cdef public double loss, least_curvature
    cdef readonly cnp.ndarray gradient
    cdef readonly object curvature
    cdef readonly int mode
    cdef Py_ssize_t blocks

    def __cinit__(self, Matrix matrix not None, Likelihood likelihood not None, int mode):
        cdef Py_ssize_t k = likelihood.predictors, n_columns = matrix.n_columns
        cdef cnp.npy_intp[3] shape = [n_columns * k, n_columns, k]
        self.mode, self.least_curvature = mode, INFINITY
        self.gradient = cnp.PyArray_ZEROS(1, shape, cnp.NPY_FLOAT64, 0)
        # Uncoupled predictors are the targets of least squares, which share one block.
        self.blocks = k * (k + 1) // 2 if likelihood.coupled else 1
        if mode == FULL:
            shape[0], shape[2] = self.blocks, padded(n_columns)
        elif mode == DIAGONAL:
            shape[0] = 2
        else:
            return
        self.curvature = aligned_zeros((shape[0], shape[1], shape[2]))

    def add_rows(
        self, Matrix matrix not None, Likelihood likelihood not None, y, weights, double scale,
        offset, coef, Py_ssize_t start, Py_ssize_t stop,
    ):
        """Add rows start..stop, each with `scale` times its weight. A `y` of None is zeros."""
        matrix.check_rows(start, stop)
        cdef Py_ssize_t n = matrix.n_rows, n_columns = matrix.n_columns
        cdef Py_ssize_t i, k = likelihood.predictors, y_width = likelihood.y_width
        cdef Py_ssize_t size = n_columns * k
        cdef const double* targets = doubles_or_null(y, n * y_width)
        cdef const double* row_weights = doubles_or_null(weights, n)
        cdef const double* offsets = doubles_or_null(offset, n * k)
        cdef double* second = NULL
        if self.mode == FULL:
            if self.blocks > k * (k + 1) // 2:
                raise ValueError("these sums belong to another likelihood")
            second = writable_doubles(self.curvature, self.blocks * n_columns * padded(n_columns))
        elif self.mode == DIAGONAL:
            second = writable_doubles(self.curvature, 2 * size)

        cdef Tile tile = Tile.__new__(Tile)
        cdef bint ordered = likelihood.ordered
        tile.in_place = k == 1 and self.mode != FULL and matrix.lies_ready()
        tile.prepare(
            matrix, k, stop - start, self.mode == FULL, 5 + (N_SIDES if ordered else 1),
            2 + 2 * (self.mode == DIAGONAL),
        )
        cdef PerColumn b = tile.per_column(doubles(coef, size), True)
        cdef PerColumn gradient = tile.per_column(writable_doubles(self.gradient, size), False)
        cdef PerColumn linear, squares
        if self.mode == DIAGONAL:
            linear, squares = tile.per_column(second, False), tile.per_column(second + size, False)
        cdef Rows rows
        rows.eta, rows.y, rows.weights = tile.per_row(), tile.per_row(), tile.per_row()
        rows.gradient, rows.curvature = tile.per_row(), tile.per_row()
        rows.coupling = tile.per_row()
        cdef Parameters parameters = likelihood.parameters
        cdef CutSums cuts
        cdef cnp.npy_intp room
        if ordered:
            if n_columns - likelihood.n_cuts < matrix.n_dense:
                raise ValueError("the matrix has no columns for the thresholds")
            for _ in range(N_SIDES - 1):
                tile.per_row()
            i = n_columns if self.mode == FULL else 0
            room = cut_sums_size(parameters.n_classes, i)
            tables = aligned_zeros((room,))
            cuts = cut_sums(parameters.n_classes, i, data_of(tables))
            parameters = likelihood.with_cuts(b.whole + n_columns - likelihood.n_cuts, cuts.edges)

        # loss += sum of w l(y, eta),  gradient += X' (w l'),  curvature += X' diag(w l'') X
        with nogil:
            give_turn()
            while start < stop:
                _load_predictors(tile, &rows, b, offsets, start, stop)
                if targets:
                    _to_tile(targets + start * y_width, y_width, tile, rows.y)
                    _repeat_last(tile, y_width, rows.y)
                for i in range(tile.count):
                    rows.weights[i] = scale * row_weights[start + i] if row_weights else scale
                for i in range(tile.count, rows.count):
                    rows.weights[i] = 0
                self.loss += likelihood.loss(&rows, &parameters)
                self.least_curvature = _least(tile, rows.curvature, self.least_curvature)
                tile.add_transposed(rows.gradient, gradient, False)
                if self.mode == FULL:
                    _add_hessian(tile, &rows, self.blocks, second, n_columns)
                elif self.mode == DIAGONAL:
                    tile.add_transposed(rows.curvature, linear, False)
                    tile.add_transposed(rows.curvature, squares, True)
                if ordered:
                    if self.mode == NO_CURVATURE:
                        add_sides(cuts, &rows, tile.count, 2)
                    else:
                        add_sides(cuts, &rows, tile.count, N_SIDES)
                    if self.mode == FULL:
                        add_cross(cuts, &rows, tile)
                start += tile.count
            tile.flush(gradient)
            if ordered:
                self.least_curvature = min(
                    self.least_curvature, fold(cuts, n_columns, gradient.whole, second)
                )
            if self.mode == DIAGONAL:
                tile.flush(linear)
                tile.flush(squares)
            take_turn()

    def merge(self, Sums other not None):
        self.loss += other.loss
        self.least_curvature = min(self.least_curvature, other.least_curvature)
        _add_into(self.gradient, other.gradient)
        if self.curvature is not None:
            _add_into(self.curvature, other.curvature)

    def add_ridge(self, ridge, coef):
        """Add the gradient of sum(ridge * coef^2) / 2, and return that sum."""
        cdef Py_ssize_t i, lanes, size = cnp.PyArray_SIZE(self.gradient)
        cdef const double* strength = doubles(ridge, size)
        cdef const double* b = doubles(coef, size)
        cdef double* gradient = writable_doubles(self.gradient, size)
        cdef vec value, total = splat(0)
        for i in range(size):
            gradient[i] += strength[i] * b[i]
        for i in range((size + LANES - 1) // LANES):
            lanes = min(LANES, size - i * LANES)
            value = load_first(b + i * LANES, lanes)
            total = total + load_first(strength + i * LANES, lanes) * value * value
        return 0.5 * lane_sum(total)


cdef inline void _top_classes(const Rows* rows) noexcept nogil:
    """Replace the first predictor by the winning class. A tie goes to the earlier one."""
    cdef Py_ssize_t i, c, lone = rows.predictors == 1
    cdef vec eta, top, winner
    for i in range(rows.count // LANES):
        top, winner = splat(0 if lone else -INFINITY), splat(0)
        for c in range(rows.predictors):
            eta = load(rows.eta + c * rows.step + i * LANES)
            winner, top = if_less(top, eta, splat(c + lone), winner), at_least(top, eta)
        store(rows.eta + i * LANES, winner)


cpdef Py_ssize_t output_width(Likelihood likelihood, int output) except -1:
    if likelihood is None:
        raise TypeError("expected a likelihood")
    if output == TOP_CLASS:
        return 1
    return max(likelihood.predictors, 2 if output == PROBABILITIES else 1)


def predict_few(X, Likelihood likelihood not None, cnp.ndarray coef not None, int output):
    """Predictions for a few plain rows; None for any X that needs a closer look."""
    if cnp.PyArray_NDIM(coef) != 2:
        return None
    cdef Matrix matrix = Matrix.of_plain(X, cnp.PyArray_DIM(coef, 0) - 1)
    if matrix is None or matrix.products() * cnp.PyArray_DIM(coef, 1) > FEW_PRODUCTS:
        return None
    cdef cnp.npy_intp[2] shape = [matrix.n_rows, output_width(likelihood, output)]
    out = cnp.PyArray_EMPTY(1 if shape[1] == 1 else 2, shape, cnp.NPY_FLOAT64, 0)
    finite = predict_rows(matrix, likelihood, None, coef, output, out, 0, shape[0])
    return out if finite else None


cpdef bint predict_rows(
    Matrix matrix, Likelihood likelihood, offset, coef, int output, out, Py_ssize_t start,
    Py_ssize_t stop,
) except -1:
    """Write rows start..stop of `out`. Returns whether every linear predictor was finite."""
    if matrix is None:
        raise TypeError("expected a matrix")
    matrix.check_rows(start, stop)
    cdef Py_ssize_t i, c, width = output_width(likelihood, output), k = likelihood.predictors
    cdef bint both_sides = width > k
    cdef const double* offsets = doubles_or_null(offset, matrix.n_rows * k)
    cdef double* target = writable_doubles(out, matrix.n_rows * width) + start * width
    cdef Tile tile = Tile.__new__(Tile)
    tile.in_place = k == 1 and matrix.lies_ready()
    tile.prepare(matrix, k, stop - start, False, 2, 1)
    cdef PerColumn b = tile.per_column(doubles(coef, matrix.n_columns * k), True)
    cdef double* complement = tile.per_row()
    cdef Rows rows
    rows.eta = tile.per_row()
    cdef const double* results = complement if both_sides else rows.eta
    cdef vec poison = splat(0)
    with nogil:
        give_turn()
        while start < stop:
            _load_predictors(tile, &rows, b, offsets, start, stop)
            for c in range(k):
                for i in range(rows.count // LANES):
                    poison = poison + 0. * load(rows.eta + c * rows.step + i * LANES)
            if output == TOP_CLASS:
                _top_classes(&rows)
            elif output != PREDICTOR:
                likelihood.to_means(&rows, complement if both_sides else NULL)
            if width == 1:
                memcpy(target, results, 8 * tile.count)
            for c in range(0 if width == 1 else width):
                for i in range(tile.count):
                    target[i * width + c] = results[c * rows.step + i]
            start, target = start + tile.count, target + tile.count * width
        take_turn()
    return lane_sum(poison) == 0
