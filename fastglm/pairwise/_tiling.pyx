"""Packs strips of rows, and walks the tiles of a kernel matrix in cache-sized groups."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, uintptr_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

from fastglm.backends._turns cimport give_turn, take_turn
from fastglm.core._arrays cimport doubles, indices_below, writable_doubles
from fastglm.core._blocks cimport add_outer_products, panel
from fastglm.core._vector cimport LANES, transpose
from fastglm.pairwise._points cimport Rows, real

import numpy as np

from fastglm.backends.threads import share_out

cnp.import_array()

cdef enum:
    TALLEST = 96
    PACKED_VECTORS = 64
    # Rows of at least this many bytes are worth holding in the second-level cache while strips
    # pass by. Shorter ones pass by the strips instead.
    LONG_ROW = 1024


cdef inline char* _aligned(void* memory) noexcept nogil:
    return <char*> ((<uintptr_t> memory + 63) & ~(<uintptr_t> 63))


cdef inline Py_ssize_t _pack_by_vectors(
    const double* x, const Py_ssize_t* rows, Py_ssize_t lanes, Py_ssize_t width, double* out
) noexcept nogil:
    """Returns how many columns that leaves packed."""
    cdef const double* group[LANES]
    cdef Py_ssize_t j, first, lane, start = 0, whole = width // LANES
    if lanes % LANES:
        return 0
    # A few rows at a time are few enough streams to be prefetched.
    while start < whole:
        for first in range(lanes // LANES):
            for lane in range(LANES):
                group[lane] = x + rows[first * LANES + lane] * width
            for j in range(start, min(start + PACKED_VECTORS, whole)):
                transpose(group, j * LANES, out + LANES * (j * lanes + first), lanes)
        start += PACKED_VECTORS
    return width // LANES * LANES


cdef void _pack(
    Strips strips, const real* x, const real* sizes, Py_ssize_t first, Py_ssize_t last
) noexcept nogil:
    # panels[strip, t, lane] = x[rows[strip, lane], t], a cache line of each row at a time
    cdef Py_ssize_t j, t, strip, lane, start, done
    cdef Py_ssize_t lanes = strips.lanes, width = strips.source.width
    cdef const real* row
    cdef real* out
    for j in range(first * lanes, last * lanes if sizes else 0):
        (<real*> strips.sizes)[j] = sizes[strips.rows[j]]
    for strip in range(first, 0 if strips.source.sparse else last):
        out = <real*> strips.panels + strip * width * lanes
        done = 0
        if real is double:
            done = _pack_by_vectors(x, strips.rows + strip * lanes, lanes, width, out)
        for start in range(done, width, 64):
            for lane in range(lanes):
                row = x + strips.rows[strip * lanes + lane] * width
                for t in range(start, min(start + 64, width)):
                    out[t * lanes + lane] = row[t]


@cython.final
@cython.auto_pickle(False)
cdef class Strips:
    """Some rows for the right side. Dense ones are packed here, and sparse ones when used."""

    def __cinit__(self, Tiling tiling not None, Rows source not None, rows):
        cdef const Py_ssize_t* listed = indices_below(rows, source.n_rows)
        cdef Py_ssize_t count = len(rows)
        self.source, self.lanes = source, tiling.strip_bytes // source.itemsize
        cdef Py_ssize_t padded = (count + self.lanes - 1) // self.lanes * self.lanes
        cdef Py_ssize_t depth = 1 if source.sparse else 1 + source.width
        self.memory = np.empty(64 + padded * (8 + depth * source.itemsize), np.uint8)
        self.rows = <Py_ssize_t*> _aligned(cnp.PyArray_DATA(self.memory))
        self.sizes = <char*> (self.rows + padded)
        self.panels = self.sizes + padded * source.itemsize
        self._list(listed, count)
        share_out(self.n_strips, 0.4 * self.lanes * depth, list, self._pack_share)

    def _pack_share(self, _state, Py_ssize_t first, Py_ssize_t last):
        if not 0 <= first <= last <= self.n_strips:
            raise IndexError(f"there are no strips {first}..{last}")
        with nogil:
            give_turn()
            self._pack_strips(first, last)
            take_turn()

    cdef void pack(self, const Py_ssize_t* rows, Py_ssize_t count) noexcept nogil:
        """Hold these rows instead, which must be no more than at first."""
        self._list(rows, count)
        self._pack_strips(0, self.n_strips)

    cdef void _list(self, const Py_ssize_t* rows, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t j
        self.count, self.n_strips = count, (count + self.lanes - 1) // self.lanes
        # The last row fills the spare lanes, where zeros could look like lost precision.
        for j in range(self.n_strips * self.lanes):
            self.rows[j] = rows[min(j, count - 1)]

    cdef void _pack_strips(self, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
        cdef const char* values = self.source.values
        if self.source.itemsize == 4:
            _pack(self, <const float*> values, <const float*> self.source.sizes, first, last)
        else:
            _pack(self, <const double*> values, <const double*> self.source.sizes, first, last)


cdef void _spread(Rows source, const Py_ssize_t* rows, Py_ssize_t lanes, Job* job) noexcept nogil:
    """Make a panel of the columns that these sparse rows use, and give each its slot."""
    cdef Py_ssize_t lane, t, slot, size = lanes * source.itemsize, depth = 1
    memset(job.panel, 0, size)
    for lane in range(lanes):
        for t in range(source.starts[rows[lane]], source.starts[rows[lane] + 1]):
            slot = job.slots[source.columns[t]]
            if not slot:
                slot = job.slots[source.columns[t]] = depth
                memset(job.panel + slot * size, 0, size)
                depth += 1
            if source.itemsize == 4:
                (<float*> job.panel)[slot * lanes + lane] = (<const float*> source.values)[t]
            else:
                (<double*> job.panel)[slot * lanes + lane] = (<const double*> source.values)[t]
    job.depth = depth


cdef void _clear_slots(Rows source, const Py_ssize_t* rows, Job* job) noexcept nogil:
    cdef Py_ssize_t lane, t
    if source.width < 8 * job.n_lanes * source.entries_per_row:
        memset(job.slots, 0, source.width * sizeof(int32_t))
        return
    for lane in range(job.n_lanes):
        for t in range(source.starts[rows[lane]], source.starts[rows[lane] + 1]):
            job.slots[source.columns[t]] = 0


cdef inline void _deliver(
    const Job* job, Target target, Py_ssize_t row, Py_ssize_t column, Py_ssize_t itemsize,
    double* widened,
) noexcept nogil:
    """Take a tile from its buffer to its place in the target."""
    cdef Py_ssize_t i
    if not target.coef:
        for i in range(job.n_rows):
            memcpy(
                target.out + ((row + i) * target.step + column) * itemsize,
                job.out + i * job.step * itemsize, job.n_lanes * itemsize,
            )
        return
    for i in range(job.n_rows * job.step if itemsize == 4 else 0):
        widened[i] = (<const float*> job.out)[i]
    add_outer_products(
        panel(<double*> target.out + column, target.step), panel(target.coef + row * target.k, 1),
        target.k, panel(widened if itemsize == 4 else <double*> job.out, job.step),
        target.k, job.n_lanes, job.n_rows, False,
    )


@cython.final
@cython.auto_pickle(False)
cdef class Tiling:
    """A form with its compiled tile, for rows of the precision and layout that it was made for."""

    def __cinit__(self, compiled, form, Py_ssize_t strip_bytes):
        self.tile = <void (*)(Job*) noexcept nogil> <uintptr_t> compiled.address
        self.owners, self.strip_bytes = (compiled, form), strip_bytes
        self.parameters[0], self.parameters[1] = form.gamma, form.offset
        self.blank.profile, self.blank.degree = form.profile, form.degree
        self.blank.parameters = self.parameters
        if form.table is not None:
            self.blank.table = doubles(form.table, form.table.size)
            self.blank.table_step = form.table.shape[1]

    cdef int check(self, Rows left, Strips right) except -1:
        cdef Rows other = right.source
        if (
            left.width != other.width or left.itemsize != other.itemsize
            or left.sparse != other.sparse or (left.sizes == NULL) != (other.sizes == NULL)
        ):
            raise ValueError("expected points of one width, precision and layout")
        return 0

    cdef int run(
        self, Rows left, const Py_ssize_t* rows, Py_ssize_t n_rows, Strips right,
        Py_ssize_t first, Py_ssize_t last, Target target,
    ) except -1 nogil:
        """Send K[rows, strips `first` to `last`] to the target, whose columns count all strips."""
        cdef Py_ssize_t size = self.strip_bytes, lanes = right.lanes, item = left.itemsize
        cdef Py_ssize_t depth = left.width
        cdef bint sparse = left.sparse, long_rows = depth * item >= LONG_ROW and not sparse
        cdef Py_ssize_t height = TALLEST if long_rows else 48 if target.coef or sparse else 12
        cdef Py_ssize_t group = (8 << 20 if long_rows else 384 << 10) // (size * (depth + 1)) + 1
        if sparse:
            depth, group = 1 + min(depth, lanes * right.source.longest), 1
        cdef void* memory = malloc(64 + size * (3 * TALLEST + sparse * depth))
        cdef void* zeroed = calloc(8 * depth + 4 * sparse * (left.width + left.longest) + 8, 1)
        if not memory or not zeroed:
            free(memory)
            free(zeroed)
            with gil:
                raise MemoryError()
        cdef char* buffer = _aligned(memory)
        cdef Job job = self.blank
        job.values, job.starts, job.columns = left.values, left.starts, left.columns
        job.sizes, job.width, job.panel = left.sizes, left.width, buffer + 3 * TALLEST * size
        job.scratch, job.slots = <char*> zeroed, <int32_t*> (<double*> zeroed + depth)

        cdef Py_ssize_t row, strip
        while first < last:
            if sparse:
                _spread(right.source, right.rows + first * lanes, lanes, &job)
            row = 0
            while row < n_rows:
                job.rows, job.n_rows = rows + row, min(height, n_rows - row)
                for strip in range(first, min(first + group, last)):
                    if not sparse:
                        job.panel = right.panels + strip * depth * size
                    job.panel_sizes = right.sizes + strip * size
                    job.n_lanes = min(lanes, right.count - strip * lanes)
                    job.out, job.step = buffer, lanes
                    if not target.coef and job.n_lanes == lanes:
                        job.out = target.out + row * target.step * item + strip * size
                        job.step = target.step
                    self.tile(&job)
                    if job.out == buffer:
                        _deliver(
                            &job, target, row, strip * lanes, item,
                            <double*> (buffer + TALLEST * size),
                        )
                row += height
            if sparse and n_rows:
                _clear_slots(right.source, right.rows + first * lanes, &job)
            first += group if n_rows else last
        free(memory)
        free(zeroed)
        return 0

    def fill(self, Rows left not None, rows, Strips right not None, cnp.ndarray out not None):
        """Set `out` to K[rows, the first rows of `right`], as many as it has columns for."""
        self.check(left, right)
        cdef const Py_ssize_t* listed = indices_below(rows, left.n_rows)
        cdef Py_ssize_t item = left.itemsize, n_rows = len(rows)
        cdef Py_ssize_t n_columns = cnp.PyArray_DIM(out, 1) if cnp.PyArray_NDIM(out) == 2 else -1
        cdef Py_ssize_t n_strips = (n_columns + right.lanes - 1) // right.lanes
        if not (
            n_columns == min(n_strips * right.lanes, right.count)
            and cnp.PyArray_DIM(out, 0) == n_rows and cnp.PyArray_ISBEHAVED(out)
            and cnp.PyArray_ISFLOAT(out) and cnp.PyArray_ITEMSIZE(out) == item
            and (min(n_rows, n_columns - 1) < 1 or cnp.PyArray_STRIDE(out, 1) == item)
        ):
            raise ValueError("expected rows of the points' precision, with whole strips or all")
        cdef Target target = Target(
            <char*> cnp.PyArray_DATA(out), cnp.PyArray_STRIDE(out, 0) // item, NULL, 0
        )
        with nogil:
            give_turn()
            self.run(left, listed, n_rows, right, 0, n_strips, target)
            take_turn()

    def product(self, Rows left not None, rows, coef, Strips right not None):
        """coef' K[rows, right], for `coef` with a row for each of `rows`."""
        self.check(left, right)
        cdef const Py_ssize_t* listed = indices_below(rows, left.n_rows)
        cdef Py_ssize_t n_rows = len(rows), k = coef.shape[1], step = right.n_strips * right.lanes
        out = np.zeros((k, step))
        cdef Target target = Target(
            <char*> writable_doubles(out, k * step), step, doubles(coef, n_rows * k), k
        )
        with nogil:
            give_turn()
            self.run(left, listed, n_rows, right, 0, right.n_strips, target)
            take_turn()
        return out[:, :right.count]

    def diagonal(self, Rows points not None):
        """K[i, i] for every row."""
        cdef Py_ssize_t i, n = points.n_rows, item = points.itemsize
        cdef Py_ssize_t lanes = self.strip_bytes // item, start = 0
        cdef cnp.ndarray every = np.arange(n), out = np.empty(n, f"f{item}")
        cdef cnp.ndarray square = np.empty((lanes, lanes), f"f{item}")
        cdef Strips strip = Strips(self, points, every[:lanes])
        cdef const Py_ssize_t* rows = <const Py_ssize_t*> cnp.PyArray_DATA(every)
        cdef Target target = Target(<char*> cnp.PyArray_DATA(square), lanes, NULL, 0)
        cdef char* result = <char*> cnp.PyArray_DATA(out)
        with nogil:
            while start < n:
                strip.pack(rows + start, min(lanes, n - start))
                self.run(points, rows + start, strip.count, strip, 0, 1, target)
                for i in range(strip.count):
                    memcpy(result + (start + i) * item, target.out + i * (lanes + 1) * item, item)
                start += lanes
        return out
