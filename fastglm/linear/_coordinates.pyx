"""Coordinate descent on a quadratic plus an elastic net, within bounds.

Sweeps find which coefficients are zero or at a bound. Between them, conjugate gradients move the
others together, since sweeps alone need as many rounds as the condition number.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, copysign, fabs, isfinite
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from fastglm.core._arrays cimport (
    allocate, data_of, doubles, doubles_or_null, empty, indices_below, release, writable_doubles,
)
from fastglm.core._vector cimport padded
from fastglm.design._columns cimport Column, Columns, add_column, column_dot, weighted_dot

cnp.import_array()

cdef enum:
    MAX_ROUNDS = 300
    MAX_CONJUGATE_STEPS = 1000
    # Ctrl-C is looked for after this many products.
    WORK_PER_LOOK = 100_000_000

# A zero coefficient is swept often if its gradient is this near the lasso.
cdef double NEAR = 0.8
# While coefficients still enter and leave, conjugate gradients stop at this share of their gain.
cdef double ROUGH = 0.03
# The last gains must be this share of all, or else this share of the target.
cdef double FALLEN = 0.1
cdef double NEGLIGIBLE = 1e-3


cdef struct Coordinate:
    Column column  # of X, or of the Hessian
    Py_ssize_t plane  # where its predictor's rows start
    double diagonal  # negative until it is needed


cdef struct Free:
    # A coefficient that may move from `low` to `high`, where the lasso has the slope `pull`.
    Py_ssize_t j
    double low
    double high
    double pull
    double curvature
    double sweep  # its move in a forward sweep
    double search
    double direction


def penalty_value(penalty, x):
    """The sum of lasso |x| + ridge x^2 / 2. The rows of `penalty` are lasso, ridge, low, high."""
    cdef Py_ssize_t j, size = len(x)
    cdef const double* b = doubles(x, size)
    cdef const double* lasso = doubles(penalty, 4 * size)
    cdef double total = 0
    for j in range(size):
        total += lasso[j] * fabs(b[j]) + 0.5 * lasso[size + j] * b[j] * b[j]
    return total


def extrapolate(x, before, double share, penalty):
    """x + share (x - before), held within the bounds, and at zero where the lasso's sign turns."""
    cdef Py_ssize_t j, size = len(x)
    cdef const double* now = doubles(x, size)
    cdef const double* then = doubles(before, size)
    cdef const double* lasso = doubles(penalty, 4 * size)
    cdef cnp.ndarray result = empty(size)
    cdef double guess
    for j in range(size):
        guess = now[j] + share * (now[j] - then[j])
        guess = 0 if guess * now[j] <= 0 and lasso[j] > 0 else guess
        data_of(result)[j] = min(max(guess, lasso[2 * size + j]), lasso[3 * size + j])
    return result


@cython.final
@cython.auto_pickle(False)
cdef class Quadratic:
    """A Hessian H, held as a matrix or as X'WX. A "state" is whatever gives H d for a move d."""

    cdef Py_ssize_t size, state_size, shared, n_near, work
    cdef Coordinate* coordinates
    cdef Free* face
    cdef Py_ssize_t* near
    cdef const double* weights  # NULL for a matrix
    cdef const double* coupling
    cdef double* state
    cdef double* trial
    cdef double* saved
    cdef object owners
    # The problem at hand.
    cdef double* x
    cdef const double* linear
    cdef const double* lasso
    cdef const double* ridge
    cdef const double* low
    cdef const double* high
    cdef double gain
    cdef bint changed

    def __dealloc__(self):
        free(self.coordinates)
        free(self.face)
        free(self.near)
        release(self.state)

    cdef int _reserve(self, Py_ssize_t size, Py_ssize_t state_size) except -1:
        self.size, self.state_size = size, state_size
        self.coordinates = <Coordinate*> calloc(size + 1, sizeof(Coordinate))
        self.face = <Free*> calloc(size + 1, sizeof(Free))
        self.near = <Py_ssize_t*> calloc(size + 1, sizeof(Py_ssize_t))
        self.state = allocate(3 * state_size)
        if not (self.coordinates and self.face and self.near and self.state):
            raise MemoryError()
        self.trial, self.saved = self.state + state_size, self.state + 2 * state_size
        return 0

    @staticmethod
    def of_matrix(hessian):
        """From a symmetric matrix whose rows are padded with zeros to a multiple of 8."""
        cdef Quadratic model = Quadratic()
        cdef Py_ssize_t j, size = len(hessian), step = padded(size)
        cdef const double* rows = doubles(hessian, size * step)
        model._reserve(size, step)
        model.owners = hessian
        for j in range(size):
            model.coordinates[j] = Coordinate(
                Column(rows + j * step, NULL, step), 0, max(rows[j * step + j], 0)
            )
        return model

    @staticmethod
    def of_columns(Columns columns not None, places, weights, coupling):
        """Coefficient t is column j's for predictor c, where places[t] is j k + c.

        A row's Hessian in its predictors is diag(weights) - coupling coupling'; both are (k, step).
        """
        cdef Quadratic model = Quadratic()
        cdef Py_ssize_t t, k = len(weights), step = columns.step
        cdef const Py_ssize_t* place = indices_below(places, columns.n_columns * k)
        model.weights = doubles(weights, k * step)
        model.coupling, model.shared = doubles_or_null(coupling, k * step), k * step
        model._reserve(len(places), (k + (coupling is not None)) * step)
        model.owners = (columns, weights, coupling)
        for t in range(model.size):
            model.coordinates[t] = (
                Coordinate(columns.column(place[t] // k), place[t] % k * step, -1) if k > 1
                else Coordinate(columns.column(place[t]), 0, -1)
            )
        return model

    cdef inline double _slope(self, Py_ssize_t j, const double* state) noexcept nogil:
        """(H d)[j], for the state of d."""
        if self.weights == NULL:
            return state[j]
        cdef const Coordinate* a = &self.coordinates[j]
        cdef double slope = column_dot(a.column, state + a.plane)
        if self.coupling:
            slope -= weighted_dot(a.column, self.coupling + a.plane, state + self.shared)
        return slope

    cdef inline void _push(self, Py_ssize_t j, double move, double* state) noexcept nogil:
        """Add `move` to d[j]."""
        cdef const Coordinate* a = &self.coordinates[j]
        self.work += a.column.count
        if self.weights == NULL:
            add_column(a.column, move, NULL, state)
            return
        add_column(a.column, move, self.weights + a.plane, state + a.plane)
        if self.coupling:
            add_column(a.column, move, self.coupling + a.plane, state + self.shared)

    cdef double _curvature(self, Py_ssize_t j) noexcept nogil:
        cdef Coordinate* a = &self.coordinates[j]
        cdef Py_ssize_t t, i
        cdef double value, whole
        if a.diagonal < 0:
            whole = a.diagonal = weighted_dot(a.column, self.weights + a.plane, NULL)
            for t in range(a.column.count if self.coupling else 0):
                i = a.column.rows[t] if a.column.rows else t
                value = a.column.values[t] * self.coupling[a.plane + i]
                a.diagonal -= value * value
            a.diagonal = max(a.diagonal, 1e-15 * whole)
        return a.diagonal + self.ridge[j]

    cdef inline double _gradient(self, Py_ssize_t j, const double* state) noexcept nogil:
        return self.linear[j] + self._slope(j, state) + self.ridge[j] * self.x[j]

    cdef inline double _move(self, Py_ssize_t j, double to, double gradient) noexcept nogil:
        """Returns the fall in the objective."""
        cdef double old = self.x[j], move = to - old
        self._push(j, move, self.state)
        self.x[j] = to
        return (
            self.lasso[j] * (fabs(old) - fabs(to))
            - move * (gradient + 0.5 * move * self._curvature(j))
        )

    cdef double _sweep(self, bint everything) noexcept nogil:
        # x[j] = clip(soft(x[j] h[j] - g[j], lasso[j]) / h[j])
        cdef Py_ssize_t t, j, kept = 0
        cdef double gradient, curvature, old, new, gain = 0
        self.changed = False
        for t in range(self.size if everything else self.n_near):
            j = t if everything else self.near[t]
            gradient, old = self._gradient(j, self.state), self.x[j]
            if old == 0 and fabs(gradient) <= NEAR * self.lasso[j] and everything:
                continue
            self.near[kept], kept = j, kept + 1
            if old == 0 and fabs(gradient) <= self.lasso[j]:
                continue
            curvature = max(self._curvature(j), 1e-300)
            new = old * curvature - gradient
            new = copysign(max(fabs(new) - self.lasso[j], 0), new) / curvature
            if curvature == 1e-300 and (new != 0 or self.lasso[j] == 0):
                continue
            new = min(max(new, self.low[j]), self.high[j]) + 0.
            if new != old:
                self.changed |= (
                    (old * new <= 0 and self.lasso[j] > 0)
                    or old == self.low[j] or old == self.high[j]
                )
                gain += self._move(j, new, gradient)
        self.n_near = kept
        self.gain += gain
        return gain

    cdef Py_ssize_t _find_face(self) noexcept nogil:
        cdef Py_ssize_t t, j, count = 0
        cdef double x, low, high
        for t in range(self.n_near):
            j = self.near[t]
            x, low, high = self.x[j], self.low[j], self.high[j]
            if self.lasso[j] > 0:
                low, high = (max(low, 0), high) if x > 0 else (low, min(high, 0))
            if low < x < high and self._curvature(j) > 1e-300:
                self.face[count] = Free(
                    j, low, high, copysign(self.lasso[j], x), self._curvature(j), 0, 0, 0
                )
                count += 1
        return count

    cdef int _conjugate(self, double target, double share) except -1 nogil:
        """Conjugate gradients on the face, preconditioned by a sweep forward and one back.

        Returns whether the gains fell below `target`, not merely below `share` of their sum.
        """
        cdef Py_ssize_t t, kept, steps, count = self._find_face()
        cdef double totals[MAX_CONJUGATE_STEPS + 1]
        cdef double move, norm, overlap, rate, bend, plain_bend, slope, recent, last_norm = INFINITY
        cdef Free* a
        totals[0] = 0
        for steps in range(1, MAX_CONJUGATE_STEPS + 1):
            # With H = L + D + L':  (D + L) sweep = -g,  search = D sweep + beta search
            memcpy(self.trial, self.state, self.state_size * sizeof(double))
            norm, overlap, rate = 0, 0, 0
            for t in range(count):
                a = &self.face[t]
                move = -(self._gradient(a.j, self.trial) + a.pull) / a.curvature
                self._push(a.j, move, self.trial)
                norm += a.curvature * move * move
                overlap += a.curvature * move * a.sweep
                rate += move * a.search
                a.sweep = move
            if not norm > 1e-8 * target:
                return True
            move = max(norm - overlap, 0) / last_norm
            move = move if move * rate > -0.5 * norm else 0
            rate, last_norm = norm + move * rate, norm

            # (D + L') direction = search,  bend = direction' H direction
            memset(self.trial, 0, self.state_size * sizeof(double))
            bend, plain_bend = 0, 0
            for t in range(count - 1, -1, -1):
                a = &self.face[t]
                a.search = a.curvature * a.sweep + move * a.search
                slope = self._slope(a.j, self.trial)
                a.direction = (a.search - slope) / a.curvature
                self._push(a.j, a.direction, self.trial)
                plain_bend += a.curvature * a.direction * a.direction
                bend += 2 * slope * a.direction
            move = self._advance(count, rate, max(bend + plain_bend, 1e-14 * plain_bend))
            self.gain += move
            totals[steps], kept = totals[steps - 1] + move, 0
            for t in range(count):
                a = &self.face[t]
                if a.low < self.x[a.j] < a.high:
                    if kept < t:
                        self.face[kept] = a[0]
                    kept += 1
            # Small gains may go on for long, unless they are falling. And a step that an edge cut
            # short says nothing of what is left.
            recent = totals[steps] - totals[max(steps - 2 - steps // 4, 0)]
            enough = min(target, max(FALLEN * totals[steps], NEGLIGIBLE * target))
            if kept == count and not recent > max(enough, share * totals[steps]):
                return recent <= enough
            count = kept
            self._look_for_signals()
        return False

    cdef double _advance(self, Py_ssize_t count, double rate, double bend) noexcept nogil:
        """Step along the direction, holding coefficients at the edges that they would cross."""
        cdef Py_ssize_t t, i, tries
        cdef double room, edge, gain, step = rate / bend, first = INFINITY
        cdef Free* a
        for t in range(count):
            a = &self.face[t]
            room = (a.high if a.direction > 0 else a.low) - self.x[a.j]
            if fabs(room) < first * fabs(a.direction):
                first = room / a.direction
        if first < step:
            memcpy(self.saved, self.state, self.state_size * sizeof(double))
        for tries in range(4):
            if first < step and tries == 3:
                step = first * (1 + 1e-15)
            gain = step * (rate - 0.5 * step * bend)
            for i in range(self.state_size):
                self.state[i] += step * self.trial[i]
            for t in range(count):
                a = &self.face[t]
                edge = self.x[a.j] + step * a.direction
                if a.low < edge < a.high:
                    continue
                room = min(max(edge, a.low), a.high) - edge
                gain -= room * (
                    self.linear[a.j] + self._slope(a.j, self.state) + self.ridge[a.j] * edge
                    + a.pull + 0.5 * room * a.curvature
                )
                self._push(a.j, room, self.state)
            if step <= first * (1 + 2e-15) or gain >= first * (rate - 0.5 * first * bend):
                break
            memcpy(self.state, self.saved, self.state_size * sizeof(double))
            step = max(0.3 * step, first * (1 + 1e-15))
        for t in range(count):
            a = &self.face[t]
            self.x[a.j] = min(max(self.x[a.j] + step * a.direction, a.low), a.high)
        return gain

    cdef inline int _look_for_signals(self) except -1 nogil:
        if self.work > WORK_PER_LOOK:
            self.work = 0
            with gil:
                PyErr_CheckSignals()
        return 0

    def minimise(self, x, anchor, linear, residuals, penalty, double target, double forcing):
        """Minimise g'd + d'Hd / 2 + the penalty over x = anchor + d, in place from a valid x.

        g is `linear`, plus X' `residuals` if those are given. It stops within about `target` of
        the minimum, or `forcing` times the gain. Returns the gain over `anchor`, and whether it
        got that near.
        """
        cdef Py_ssize_t j, size = self.size
        if self.state == NULL:
            raise ValueError("this model is empty")
        self.x, self.linear = writable_doubles(x, size), doubles(linear, size)
        cdef const double* origin = doubles(anchor, size)
        self.lasso = doubles(penalty, 4 * size)
        self.ridge, self.low = self.lasso + size, self.lasso + 2 * size
        self.high = self.lasso + 3 * size
        memset(self.state, 0, self.state_size * sizeof(double))
        if residuals is not None:
            memcpy(self.state, doubles(residuals, self.shared), self.shared * sizeof(double))
        cdef double start, goal, gain
        cdef bint settled = False, everything = True, solved = False
        with nogil:
            self.gain, self.n_near = 0, 0
            for j in range(size):
                if self.x[j] != origin[j]:
                    start, self.x[j] = self.x[j], origin[j]
                    self.gain += self._move(j, start, self._gradient(j, self.state))
            for _ in range(MAX_ROUNDS):
                gain = self._sweep(everything)
                goal = max(target, forcing * self.gain)
                if not isfinite(gain):
                    break
                if settled and gain <= (NEGLIGIBLE if self.changed else 0.1) * goal:
                    # A rough answer is followed by another, which will look at them all.
                    if everything or self.n_near == size or goal > 4 * target:
                        solved = True
                        break
                    everything = True
                    continue
                everything = False
                settled = self._conjugate(goal, ROUGH if self.changed else 0)
        return self.gain, solved
