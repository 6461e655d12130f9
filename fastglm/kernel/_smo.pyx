"""Sequential minimal optimisation of an SVM's dual, a working set of rows at a time.

It maximises y'a - a'Ka / 2 over low <= a <= high with sum(a) fixed, where a = y alpha. With the
gradient g = y - Ka, that is done once no a[i] that can rise has a greater g than one that can fall.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.string cimport memset

from fastglm.core._arrays cimport allocate, doubles, indices_below, release, writable_doubles
from fastglm.core._vector cimport LANES, at_least, at_most, if_less, load, padded, splat, store, vec
from fastglm.pairwise._points cimport Rows, real
from fastglm.pairwise._tiling cimport Strips, Target, Tiling

import numpy as np

cnp.import_array()

cdef enum:
    # Bounds the time between two looks at Ctrl-C.
    STEPS_PER_ROW = 100


cdef struct Block:
    # The working set, padded to whole vectors with rows that cannot move.
    Py_ssize_t size
    Py_ssize_t step
    double* a
    double* low
    double* high
    double* g
    double* diagonal
    # 0 where a can rise, or fall. Elsewhere -infinity, or +infinity, to add to g.
    double* rising
    double* falling
    # 0, 1, 2, ...
    double* numbers


cdef inline vec _widened(const real* source) noexcept nogil:
    cdef double lanes[LANES]
    cdef int lane
    for lane in range(LANES):
        lanes[lane] = source[lane]
    return load(lanes)


cdef inline Py_ssize_t _place_of_best(vec values, vec places) noexcept nogil:
    cdef double value[LANES]
    cdef double place[LANES]
    cdef int lane, best = 0
    store(value, values)
    store(place, places)
    for lane in range(1, LANES):
        best = lane if value[lane] > value[best] else best
    return <Py_ssize_t> place[best]


cdef inline void _note_freedom(Block* b, Py_ssize_t i) noexcept nogil:
    b.rising[i] = 0 if b.a[i] < b.high[i] else -INFINITY
    b.falling[i] = 0 if b.a[i] > b.low[i] else INFINITY


cdef Py_ssize_t _optimise(Block* b, const real* K, double tol, Py_ssize_t most) noexcept nogil:
    """Move pairs until the block's violation is below `tol`. Returns the number of steps."""
    cdef Py_ssize_t t, vector, steps, i = 0, j = 0, n_vectors = padded(b.size) // LANES
    cdef double move = 0, top, bend, room_i, room_j
    cdef vec g, best, place, value, gap, widest
    cdef double gaps[LANES]
    cdef const real* row_i = K
    cdef const real* row_j = K
    for steps in range(most + 1):
        # g -= move (K[i] - K[j]);  i = the greatest g that can rise
        best, place = splat(-INFINITY), splat(0)
        for vector in range(n_vectors):
            t = vector * LANES
            g = load(b.g + t) - move * (_widened(row_i + t) - _widened(row_j + t))
            store(b.g + t, g)
            value = g + load(b.rising + t)
            place = if_less(best, value, load(b.numbers + t), place)
            best = at_least(best, value)
        i = _place_of_best(best, place)
        top, row_i = b.g[i] + b.rising[i], K + i * b.step

        # j = the row that can fall with the greatest gain, (g[i] - g[j])^2 / |x[i] - x[j]|^2
        best = place = widest = splat(0)
        for vector in range(n_vectors):
            t = vector * LANES
            gap = at_least(top - (load(b.g + t) + load(b.falling + t)), splat(0))
            value = b.diagonal[i] + load(b.diagonal + t) - 2. * _widened(row_i + t)
            value = gap * gap / at_least(value, splat(1e-100))
            place = if_less(best, value, load(b.numbers + t), place)
            best, widest = at_least(best, value), at_least(widest, gap)
        store(gaps, widest)
        for t in range(1, LANES):
            gaps[0] = max(gaps[0], gaps[t])
        if not gaps[0] > tol or steps == most:
            return steps
        j = _place_of_best(best, place)
        row_j = K + j * b.step

        bend = max(b.diagonal[i] + b.diagonal[j] - 2 * row_i[j], 1e-100)
        room_i, room_j = b.high[i] - b.a[i], b.a[j] - b.low[j]
        move = min((top - b.g[j]) / bend, room_i, room_j)
        # Rounding must not leave a row a hair off its bound, where it would count as free.
        b.a[i] = b.high[i] if move >= room_i * (1 - 1e-13) else b.a[i] + move
        b.a[j] = b.low[j] if move >= room_j * (1 - 1e-13) else b.a[j] - move
        _note_freedom(b, i)
        _note_freedom(b, j)
    return most


cdef inline void _sift_down(double* keys, Py_ssize_t* rows, Py_ssize_t size) noexcept nogil:
    """Restore a heap with the least key on top, after its top has changed."""
    cdef Py_ssize_t at = 0, child = 1, row = rows[0]
    cdef double key = keys[0]
    while child < size:
        child += child + 1 < size and keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[at], rows[at] = keys[child], rows[child]
        at, child = child, 2 * child + 1
    keys[at], rows[at] = key, row


cdef inline void _gather(
    const real* source, const Py_ssize_t* columns, Py_ssize_t count, real* out
) noexcept nogil:
    cdef Py_ssize_t t
    for t in range(count):
        out[t] = source[columns[t]]


cdef inline void _add_multiple(
    double factor, const real* source, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t t
    for t in range(count):
        out[t] += factor * source[t]


@cython.final
@cython.auto_pickle(False)
cdef class Smo:
    """Works on `a` in place, for these `rows` of the points.

    A round is `measure`, `select`, `fill`, `optimise` and `update`; two take runs of
    strips, for threads to share. With `cache_rows`, whole kernel rows are kept for later rounds.
    Without, they are never held: `update` multiplies them away as they are computed.
    """

    cdef readonly Py_ssize_t n_strips, n_steps, n_missing, n_moved
    cdef readonly double violation
    cdef readonly object gradient
    # The greatest g that can rise, and the least that can fall.
    cdef readonly double top, bottom
    cdef Tiling tiling
    cdef Rows points
    cdef Strips everyone, members
    cdef Py_ssize_t n, capacity, cache_rows, n_cached, item
    cdef const Py_ssize_t* rows
    cdef const double* low
    cdef const double* high
    cdef double* a
    cdef double* g
    cdef Block block
    cdef char* square
    cdef char* cache
    # The working set and those of it that moved, as places among the rows, and as points.
    cdef Py_ssize_t* chosen
    cdef Py_ssize_t* moved
    cdef Py_ssize_t* listed
    # Minus the moves, and room for the keys of a heap.
    cdef double* moves
    # For each row: whether it is in the working set, and its row in the cache plus one.
    cdef char* is_chosen
    cdef Py_ssize_t* slots
    cdef double* arena
    cdef object owners

    def __cinit__(
        self, Tiling tiling not None, Rows points not None, rows, low, high, a, gradient,
        Py_ssize_t capacity, Py_ssize_t cache_rows,
    ):
        cdef Py_ssize_t i, n = len(rows)
        capacity, cache_rows = min(capacity, n), min(cache_rows, n)
        if capacity < min(n, 8) or n < 1 or not (cache_rows == 0 or cache_rows >= capacity):
            raise ValueError("expected rows, and room for a working set")
        self.tiling, self.points, self.n, self.item = tiling, points, n, points.itemsize
        self.rows, self.a = indices_below(rows, points.n_rows), writable_doubles(a, n)
        self.low, self.high = doubles(low, n), doubles(high, n)
        self.everyone = Strips(tiling, points, rows)
        self.members = Strips(tiling, points, rows[:capacity])
        self.n_strips, self.capacity, self.cache_rows = self.everyone.n_strips, capacity, cache_rows

        # The odd cache line keeps the square's rows out of each other's cache sets.
        cdef Py_ssize_t step = self.members.n_strips * self.members.lanes + 16
        cdef Py_ssize_t whole = self.n_strips * self.everyone.lanes
        cache, gradients = np.empty(cache_rows * whole * self.item, np.uint8), np.zeros(whole)
        gradients[:n], self.gradient = gradient, gradients[:n]
        self.g, self.cache = writable_doubles(gradients, whole), <char*> cnp.PyArray_DATA(cache)
        self.owners = (rows, low, high, a, cache)
        self.arena = allocate(step * (12 + capacity * self.item // 8 + 1) + n + n // 8 + 1)
        if self.arena == NULL:
            raise MemoryError()
        cdef double* at = self.arena
        self.block = Block(
            0, step, at, at + step, at + 2 * step, at + 3 * step, at + 4 * step, at + 5 * step,
            at + 6 * step, at + 7 * step,
        )
        self.moves, self.chosen = at + 8 * step, <Py_ssize_t*> (at + 9 * step)
        self.moved, self.listed = self.chosen + step, self.chosen + 2 * step
        self.square = <char*> (at + 12 * step)
        self.slots = <Py_ssize_t*> (at + step * (12 + capacity * self.item // 8 + 1))
        self.is_chosen = <char*> (self.slots + n)
        for i in range(step):
            self.block.numbers[i] = i

    def __dealloc__(self):
        release(self.arena)

    cdef void _add_violators(self, double sign, double threshold, Py_ssize_t count) noexcept nogil:
        """Choose up to `count` more rows that can move that way, by sign * g above `threshold`."""
        cdef Py_ssize_t i
        cdef Py_ssize_t* heap = self.moved
        cdef const double* bound = self.high if sign > 0 else self.low
        cdef double* keys = self.moves
        for i in range(count):
            keys[i], heap[i] = threshold, -1
        for i in range(self.n if count else 0):
            if (sign * self.g[i] > keys[0]) & (self.a[i] != bound[i]) and not self.is_chosen[i]:
                keys[0], heap[0] = sign * self.g[i], i
                _sift_down(keys, heap, count)
        for i in range(count):
            if heap[i] >= 0:
                self.chosen[self.block.size], self.is_chosen[heap[i]] = heap[i], True
                self.block.size += 1

    cdef double _measure(self) noexcept nogil:
        cdef Py_ssize_t i, t
        cdef vec tops = splat(-INFINITY), bottoms = splat(INFINITY), a, g
        cdef double top[LANES]
        cdef double bottom[LANES]
        for i in range(self.n // LANES):
            t = i * LANES
            a, g = load(self.a + t), load(self.g + t)
            tops = at_least(tops, if_less(a, load(self.high + t), g, tops))
            bottoms = at_most(bottoms, if_less(load(self.low + t), a, g, bottoms))
        store(top, tops)
        store(bottom, bottoms)
        for t in range(1, LANES):
            top[0], bottom[0] = max(top[0], top[t]), min(bottom[0], bottom[t])
        for t in range(self.n - self.n % LANES, self.n):
            top[0] = max(top[0], self.g[t]) if self.a[t] < self.high[t] else top[0]
            bottom[0] = min(bottom[0], self.g[t]) if self.a[t] > self.low[t] else bottom[0]
        self.top, self.bottom, self.violation = top[0], bottom[0], top[0] - bottom[0]
        return self.violation

    cdef void _select(self) noexcept nogil:
        cdef Py_ssize_t i, t, kept = 0, size = self.block.size
        if self.n == self.capacity:
            for i in range(self.n):
                self.chosen[i] = i
            self.block.size = self.n
        else:
            # The newest free rows stay, or rounds would undo each other's work.
            for t in range(size - 1, -1, -1):
                i = self.chosen[t]
                self.is_chosen[i] = self.low[i] < self.a[i] < self.high[i] and (
                    2 * kept < self.capacity
                )
                kept += self.is_chosen[i]
            self.block.size = 0
            for t in range(size):
                self.chosen[self.block.size] = self.chosen[t]
                self.block.size += self.is_chosen[self.chosen[t]]
            self._add_violators(1, self.bottom, (self.capacity - kept) // 2)
            self._add_violators(-1, -self.top, (self.capacity - kept) // 2)
        if self.cache_rows:
            self._reserve_slots()

    cdef void _reserve_slots(self) noexcept nogil:
        cdef Py_ssize_t t, needed = 0
        for t in range(self.block.size):
            needed += not self.slots[self.chosen[t]]
        if self.n_cached + needed > self.cache_rows:
            memset(self.slots, 0, self.n * sizeof(Py_ssize_t))
            self.n_cached = 0
        self.n_missing = 0
        for t in range(self.block.size):
            if not self.slots[self.chosen[t]]:
                self.listed[self.n_missing] = self.rows[self.chosen[t]]
                self.n_missing, self.n_cached = self.n_missing + 1, self.n_cached + 1
                self.slots[self.chosen[t]] = self.n_cached

    cdef inline char* _cached(self, Py_ssize_t slot) noexcept nogil:
        return self.cache + (slot - 1) * self.n_strips * self.tiling.strip_bytes

    cdef int _fill(self, Py_ssize_t first, Py_ssize_t last) except -1 nogil:
        if not self.n_missing:
            return 0
        cdef char* out = self._cached(1 + self.n_cached - self.n_missing)
        return self.tiling.run(
            self.points, self.listed, self.n_missing, self.everyone, first, last,
            Target(out, self.n_strips * self.everyone.lanes, NULL, 0),
        )

    cdef int _load_block(self) except -1 nogil:
        cdef Block* b = &self.block
        cdef Py_ssize_t i, t
        if not self.cache_rows:
            for t in range(b.size):
                self.listed[t] = self.rows[self.chosen[t]]
            self.members.pack(self.listed, b.size)
            self.tiling.run(
                self.points, self.listed, b.size, self.members, 0, self.members.n_strips,
                Target(self.square, b.step, NULL, 0),
            )
        cdef char* row
        for t in range(b.size):
            i, row = self.chosen[t], self.square + t * b.step * self.item
            if self.cache_rows and self.item == 4:
                _gather(<float*> self._cached(self.slots[i]), self.chosen, b.size, <float*> row)
            elif self.cache_rows:
                _gather(<double*> self._cached(self.slots[i]), self.chosen, b.size, <double*> row)
            b.diagonal[t] = (<float*> row)[t] if self.item == 4 else (<double*> row)[t]
            b.a[t], b.low[t], b.high[t], b.g[t] = self.a[i], self.low[i], self.high[i], self.g[i]
            _note_freedom(b, t)
        for t in range(b.size, padded(b.size)):
            b.g[t], b.rising[t], b.falling[t] = 0, -INFINITY, INFINITY
        return 0

    cdef int _optimise(self, double tol) except -1 nogil:
        cdef Block* b = &self.block
        cdef Py_ssize_t i, t, most = STEPS_PER_ROW * max(b.size, 256)
        self._load_block()
        # While other rows wait, it is a waste to settle these.
        tol = tol if self.n == self.capacity else max(0.5 * tol, 0.1 * self.violation)
        if self.item == 4:
            self.n_steps += _optimise(b, <float*> self.square, tol, most)
        else:
            self.n_steps += _optimise(b, <double*> self.square, tol, most)
        self.n_moved = 0
        for t in range(b.size):
            i = self.chosen[t]
            if b.a[t] != self.a[i]:
                self.moves[self.n_moved], self.a[i] = self.a[i] - b.a[t], b.a[t]
                self.moved[self.n_moved] = self.slots[i] if self.cache_rows else self.rows[i]
                self.n_moved += 1
        return 0

    cdef int _update(self, Py_ssize_t first, Py_ssize_t last) except -1 nogil:
        # g -= sum over the moved rows i of move[i] K[i]
        if not self.cache_rows:
            return self.tiling.run(
                self.points, self.moved, self.n_moved, self.everyone, first, last,
                Target(<char*> self.g, 0, self.moves, 1),
            )
        cdef Py_ssize_t t, start = first * self.everyone.lanes
        cdef Py_ssize_t count = min(last * self.everyone.lanes, self.n) - start
        cdef char* row
        for t in range(self.n_moved):
            row = self._cached(self.moved[t]) + start * self.item
            if self.item == 4:
                _add_multiple(self.moves[t], <float*> row, count, self.g + start)
            else:
                _add_multiple(self.moves[t], <double*> row, count, self.g + start)
        return 0

    def measure(self):
        """The greatest violation of optimality."""
        return self._measure()

    def select(self):
        """Choose the next working set."""
        with nogil:
            self._select()

    def fill(self, size_t first, size_t last):
        with nogil:
            self._fill(min(first, <size_t> self.n_strips), min(last, <size_t> self.n_strips))

    def optimise(self, double tol):
        with nogil:
            self._optimise(tol)

    def update(self, size_t first, size_t last):
        with nogil:
            self._update(min(first, <size_t> self.n_strips), min(last, <size_t> self.n_strips))

    def run(self, double tol, Py_ssize_t n_rounds, Py_ssize_t max_steps):
        """Whole rounds on this thread. Returns whether more would help."""
        cdef bint stopped = False
        with nogil:
            while n_rounds > 0 and not stopped:
                stopped = not self._measure() > tol or self.n_steps >= max_steps
                if not stopped:
                    self._select()
                    self._fill(0, self.n_strips)
                    self._optimise(tol)
                    self._update(0, self.n_strips)
                    n_rounds, stopped = n_rounds - 1, not self.n_moved
        return not stopped
