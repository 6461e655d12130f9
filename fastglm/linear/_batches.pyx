"""Shuffled, standardised rows for gradient descent, and the parts of a step that they decide.

The Numba loop in `steps.py` calls `forward` and `backward` by address.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport exp, fabs

from fastglm.core._arrays cimport (
    allocate, doubles, doubles_or_null, indices_below, release, writable_doubles,
)
from fastglm.core._blocks cimport add_inner_products, add_outer_products, dot, panel
from fastglm.core._vector cimport LANES, load, load_first, padded, prefetch, splat, store
from fastglm.design._matrix cimport Matrix
from fastglm.design._tile cimport Tile
from fastglm.families._likelihoods cimport (
    N_SIDES, UPPER, Likelihood, Loss, Parameters, Rows, class_of,
)

cnp.import_array()

cpdef enum:
    # The most rows that one call of `forward` or `backward` takes.
    TILE_ROWS = 32

cdef enum:
    ROWS_AHEAD = 6


cdef struct Context:
    Py_ssize_t k
    Py_ssize_t y_width
    Py_ssize_t width
    # For each row of the chunk.
    double* x
    double* y
    double* weights
    double* offset
    double* lengths  # squared
    double* coef  # (k, width)
    double* gradient  # (k, width)
    double damping
    bint unitless
    Rows rows
    Loss loss
    Parameters parameters
    # Ordered classes: the last `n_cuts` dense places hold the logs of the gaps between thresholds.
    Py_ssize_t n_cuts
    Py_ssize_t first_cut
    double* edges


cdef inline void _set_edges(Context* z) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(z.n_cuts):
        z.edges[c + 2] = z.edges[c + 1] + exp(z.coef[z.first_cut + c])


cdef inline void _pass_on_cuts(Context* z, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """Steps take the gradient as x times d loss / d eta, so write the x that makes it so."""
    cdef Rows* rows = &z.rows
    cdef Py_ssize_t i, c, own
    cdef double* x
    for i in range(count):
        x = z.x + (start + i) * z.width + z.first_cut
        own = class_of(rows.y[i], z.n_cuts + 2) - 1
        if fabs(rows.gradient[i]) < 1e-150:
            rows.gradient[i] = 1e-150
        # Widening a lower gap lifts both of the row's thresholds, as lowering eta would.
        for c in range(own):
            x[c] = z.edges[c + 1] - z.edges[c + 2]
        if 0 <= own < z.n_cuts:
            x[own] = (
                (z.edges[own + 2] - z.edges[own + 1]) * rows.coupling[UPPER * TILE_ROWS + i]
                / rows.gradient[i]
            )


cdef inline double _cut_excess(Context* z, Py_ssize_t start, Py_ssize_t i) noexcept nogil:
    """How far a unit step would move the row's thresholds, and the logs of their gaps."""
    cdef const double* x = z.x + (start + i) * z.width + z.first_cut
    cdef Py_ssize_t c
    cdef double total = 0
    for c in range(z.n_cuts):
        total += fabs(x[c] * z.rows.gradient[i]) * max(z.edges[c + 2] - z.edges[c + 1], 1)
    return total


cdef double forward(Context* z, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """Add the dense part to eta; leave each row's weighted d loss / d eta; return the loss."""
    cdef Rows* rows = &z.rows
    cdef const double* x = z.x + start * z.width
    cdef Py_ssize_t i, c, at, row
    rows.count = (count + LANES - 1) & -LANES
    if count == 1:
        for i in range(z.width // 8):
            prefetch(x + 4 * z.width + 8 * i)
        # Whole vectors are stored, since a vector load of a lone store would wait for it to retire.
        for c in range(z.k):
            store(rows.eta + c * TILE_ROWS, splat(
                rows.eta[c * TILE_ROWS] + z.offset[start * z.k + c]
                + dot(z.coef + c * z.width, x, z.width)
            ))
        for c in range(z.y_width):
            store(rows.y + c * TILE_ROWS, splat(z.y[start * z.y_width + c]))
        store(rows.weights, load_first(z.weights + start, 1))
    else:
        add_inner_products(
            panel(rows.eta, TILE_ROWS), panel(z.coef, z.width), panel(x, z.width), z.k, count,
            z.width, 1,
        )
        for i in range(rows.count):
            row = start + min(i, count - 1)
            rows.weights[i] = z.weights[row] if i < count else 0
            for c in range(z.k):
                at = c * TILE_ROWS + i
                if i < count:
                    rows.eta[at] += z.offset[row * z.k + c]
                else:
                    rows.eta[at] = rows.eta[at - 1]
            for c in range(z.y_width):
                rows.y[c * TILE_ROWS + i] = z.y[row * z.y_width + c]
    _set_edges(z)
    cdef double excess, loss = z.loss(rows, &z.parameters)
    if z.n_cuts:
        _pass_on_cuts(z, start, count)
    if z.damping:
        # No row may move its own eta past its optimum, or on a log-like scale by more than 1.
        for i in range(count):
            excess = 0
            for c in range(z.k):
                at = c * TILE_ROWS + i
                excess = max(excess, rows.curvature[at], z.unitless * fabs(rows.gradient[at]))
            excess *= z.lengths[start + i]
            if z.n_cuts:
                excess += _cut_excess(z, start, i)
            excess *= z.damping
            if excess > 1:
                for c in range(z.k):
                    rows.gradient[c * TILE_ROWS + i] /= excess
    return loss


cdef double backward(Context* z, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """Add these rows to the dense gradient."""
    add_outer_products(
        panel(z.gradient, z.width), panel(z.rows.gradient, TILE_ROWS), 1,
        panel(z.x + start * z.width, z.width), z.k, z.width, count, False,
    )
    return 0


cdef inline void _prefetch_entries(Tile tile, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t t
    for t in range(tile.entries.starts[i], tile.entries.stops[i] + 7, 8):
        prefetch(tile.entries.values + t)
        prefetch(tile.entries.columns + t)


@cython.final
@cython.auto_pickle(False)
cdef class Chunk:
    """Room for some rows: `width` dense values each, and their other entries as in CSR.

    Matrix column j is stored times scales[j]. If slots[j] is below `n_slots` it goes to that dense
    place, less centres[place]; otherwise it stays an entry.
    """

    cdef readonly Py_ssize_t count
    cdef Py_ssize_t capacity, most_entries, n_columns, n_slots
    cdef Context context
    cdef Py_ssize_t* starts
    cdef Py_ssize_t* columns
    cdef double* values
    cdef double* memory
    cdef const Py_ssize_t* slots
    cdef const double* scales
    cdef const double* centres
    cdef bint unit_entries
    cdef object owners

    def __cinit__(
        self, Likelihood likelihood not None, Py_ssize_t capacity, Py_ssize_t most_entries, slots,
        scales, centres, coef, gradient, bint unitless,
    ):
        cdef Context* z = &self.context
        self.n_columns, self.n_slots = len(slots), len(centres)
        if capacity < 1 or most_entries < 0 or self.n_slots < 1:
            raise ValueError("a chunk needs room for a row")
        self.capacity, self.most_entries = capacity, most_entries + self.n_columns
        self.slots = indices_below(slots, self.n_slots + 1)
        self.scales, self.centres = doubles(scales, self.n_columns), doubles(centres, self.n_slots)
        self.unit_entries = (scales[self.n_slots:] == 1).all()
        z.k, z.y_width, z.width = likelihood.predictors, likelihood.y_width, padded(self.n_slots)
        z.coef = writable_doubles(coef, z.k * z.width)
        z.gradient = writable_doubles(gradient, z.k * z.width)
        z.loss, z.unitless = likelihood.loss, unitless
        z.n_cuts, z.first_cut = likelihood.n_cuts, self.n_slots - likelihood.n_cuts
        if z.first_cut < 1:
            raise ValueError("a chunk needs a place for each threshold")
        self.owners = (likelihood, slots, scales, centres, coef, gradient)

        cdef Py_ssize_t tile = z.k * TILE_ROWS
        self.memory = allocate(
            (5 + N_SIDES) * tile + capacity * (z.width + z.y_width + z.k + 3)
            + 2 * self.most_entries + z.n_cuts + 4
        )
        if self.memory == NULL:
            raise MemoryError()
        z.rows = Rows(
            0, z.k, TILE_ROWS, self.memory, self.memory + tile, self.memory + 2 * tile,
            self.memory + 3 * tile, self.memory + 4 * tile, self.memory + 5 * tile,
        )
        z.x = self.memory + (5 + N_SIDES) * tile
        z.y = z.x + capacity * z.width
        z.offset = z.y + capacity * z.y_width
        z.weights = z.offset + capacity * z.k
        z.lengths = z.weights + capacity
        z.edges = z.lengths + capacity
        z.parameters = likelihood.with_cuts(z.coef + z.first_cut, z.edges)
        self.values = z.edges + z.n_cuts + 3
        self.columns = <Py_ssize_t*> (self.values + self.most_entries)
        self.starts = self.columns + self.most_entries

    def __dealloc__(self):
        release(self.memory)

    def addresses(self, double damping):
        """What the Numba loop needs. `damping` is the step per unit of gradient, or 0 for none."""
        cdef Context* z = &self.context
        z.damping = damping
        return (
            <Py_ssize_t> &forward, <Py_ssize_t> &backward, <Py_ssize_t> z, <Py_ssize_t> z.x,
            <Py_ssize_t> z.rows.eta, <Py_ssize_t> z.rows.gradient, <Py_ssize_t> self.starts,
            <Py_ssize_t> self.columns, <Py_ssize_t> self.values,
        )

    def fill(self, Matrix matrix not None, order, y, weights, double weight_scale, offset):
        """Take as many of the rows in `order` as fit, and set `count`."""
        cdef Context* z = &self.context
        order = order[:self.capacity]
        cdef Matrix shuffled = matrix.shuffled(order)
        cdef Py_ssize_t i, c, n = matrix.n_rows, wanted = len(order), done = 0
        if matrix.n_columns != self.n_columns or matrix.n_dense > self.n_slots:
            raise ValueError("the matrix has other columns than the chunk")
        if not matrix.canonical:
            raise ValueError("a row holds a column more than once")
        cdef const Py_ssize_t* rows = indices_below(order, n)
        cdef const double* targets = doubles(y, n * z.y_width)
        cdef const double* row_weights = doubles_or_null(weights, n)
        cdef const double* offsets = doubles_or_null(offset, n * z.k)
        cdef Tile tile = Tile.__new__(Tile)
        tile.prepare(shuffled, 1, wanted, False, 0, 0)
        with nogil:
            while done < wanted:
                tile.read(done, wanted)
                for i in range(tile.count):
                    if self.starts[done] + self.n_columns > self.most_entries:
                        wanted = done
                        break
                    prefetch(targets + rows[done] * z.y_width)
                    if tile.has_entries and i + ROWS_AHEAD < tile.count:
                        _prefetch_entries(tile, i + ROWS_AHEAD)
                    self._store_row(tile, i, done)
                    done += 1
            for i in range(done):
                z.weights[i] = weight_scale * (row_weights[rows[i]] if row_weights else 1)
                for c in range(z.y_width):
                    z.y[i * z.y_width + c] = targets[rows[i] * z.y_width + c]
                for c in range(z.k):
                    z.offset[i * z.k + c] = offsets[rows[i] * z.k + c] if offsets else 0
        self.count = done

    cdef inline void _store_row(self, Tile tile, Py_ssize_t i, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t j, t, slot, width = self.context.width, n_dense = tile.n_dense
        cdef double* x = self.context.x + row * width
        cdef const double* source = tile.dense.data + (i * tile.dense.step if tile.by_rows else i)
        cdef const double* scales = self.scales
        cdef const double* centres = self.centres
        cdef Py_ssize_t step = 1 if tile.by_rows else tile.dense.step
        cdef Py_ssize_t whole = n_dense // LANES if tile.by_rows else 0
        for t in range(whole):
            j = t * LANES
            store(x + j, load(source + j) * load(scales + j) - load(centres + j))
        for j in range(whole * LANES, n_dense):
            x[j] = source[j * step] * scales[j] - centres[j]
        for j in range(n_dense, self.n_slots):
            x[j] = -centres[j]

        cdef Py_ssize_t first = self.starts[row], filled = first
        if tile.has_entries and self.unit_entries and self.n_slots == n_dense:
            for t in range(tile.entries.starts[i], tile.entries.stops[i]):
                self.columns[filled] = tile.entries.columns[t]
                self.values[filled] = tile.entries.values[t]
                filled += 1
        elif tile.has_entries:
            for t in range(tile.entries.starts[i], tile.entries.stops[i]):
                j = n_dense + tile.entries.columns[t]
                slot = self.slots[j] if self.n_slots > n_dense else self.n_slots
                if slot < self.n_slots:
                    x[slot] += tile.entries.values[t] * scales[j]
                else:
                    self.columns[filled] = tile.entries.columns[t]
                    self.values[filled] = tile.entries.values[t] * scales[j]
                    filled += 1
        self.starts[row + 1] = filled
        self.context.lengths[row] = (
            dot(x, x, width) + dot(self.values + first, self.values + first, filled - first)
        )
