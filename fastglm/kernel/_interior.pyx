"""The steps of Mehrotra's interior point method for a linear SVM.

The conditions are w = X'(y alpha), y'alpha = 0, y (Xw + b) - 1 = surplus - loss, and
alpha surplus = (cost - alpha) loss = 0, with all four factors at least 0.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs

from fastglm.core._arrays cimport data_of, doubles, empty, zeros
from fastglm.core._blocks cimport dot

cnp.import_array()


cdef struct Row:
    double sign, cost, shortfall
    # alpha and cost - alpha, and their partners surplus and loss.
    double shares[2]
    double slacks[2]
    # The change that is wanted in each pair's product, and Newton's step towards it.
    double wanted[2]
    double d_shares[2]
    double d_slacks[2]


cdef inline double _unmet(const Row* r) noexcept nogil:
    return (
        r.shortfall + r.slacks[0] - r.slacks[1]
        + r.wanted[0] / r.shares[0] - r.wanted[1] / r.shares[1]
    )


@cython.final
@cython.auto_pickle(False)
cdef class InteriorPoint:
    """`times(x)` is X @ x and `transposed(v)` is v @ X, for an X whose first column is ones.

    `x` is the intercept, then w. `weights` are the D of the system X'DX + I that a step solves.
    """

    cdef readonly cnp.ndarray x, weights
    cdef Py_ssize_t n, size
    cdef Row* rows
    cdef double products, total_cost
    cdef cnp.ndarray storage, imbalance, values
    cdef object times, transposed

    def __cinit__(self, times, transposed, Py_ssize_t size, signs, costs):
        cdef Py_ssize_t i, side, n = len(signs)
        cdef const double* sign = doubles(signs, n)
        cdef const double* cost = doubles(costs, n)
        if size < 1:
            raise ValueError("there must be an intercept")
        self.times, self.transposed, self.n, self.size = times, transposed, n, size
        self.x, self.imbalance = zeros(size), zeros(size)
        self.weights, self.values = zeros(n), zeros(n)
        self.storage = zeros(n * sizeof(Row) // 8)
        self.rows = <Row*> data_of(self.storage)
        for i in range(n):
            self.rows[i].sign, self.rows[i].cost = sign[i], cost[i]
            self.total_cost += cost[i]
            for side in range(2):
                self.rows[i].shares[side], self.rows[i].slacks[side] = cost[i] / 2, 1

    def measure(self):
        """The objective and the duality gap. It comes before each step."""
        cdef Py_ssize_t i, j
        cdef Row* r
        cdef double losses = 0, alphas = 0
        cdef const double* x = data_of(self.x)
        fitted = self.times(self.x)
        cdef const double* eta = doubles(fitted, self.n)
        self.products = 0
        for i in range(self.n):
            r = self.rows + i
            r.shortfall = 1 - r.sign * eta[i]
            losses, alphas = losses + r.cost * max(r.shortfall, 0), alphas + r.shares[0]
            self.products += r.shares[0] * r.slacks[0] + r.shares[1] * r.slacks[1]
            data_of(self.values)[i] = r.sign * r.shares[0]
            data_of(self.weights)[i] = 1 / (r.slacks[0] / r.shares[0] + r.slacks[1] / r.shares[1])
        pulled = self.transposed(self.values)
        cdef const double* pull = doubles(pulled, self.size)
        for j in range(self.size):
            data_of(self.imbalance)[j] = pull[j] - x[j] * (j > 0)
        cdef double primal = dot(x + 1, x + 1, self.size - 1) / 2 + losses
        cdef double dual = alphas - dot(pull + 1, pull + 1, self.size - 1) / 2
        cdef double gap = fabs(primal - dual) + fabs(pull[0]) * (1 + fabs(x[0]))
        # On badly scaled columns, rounding in X'(y alpha) hides a gap that has closed.
        return primal, min(gap, 1e3 * self.products)

    cdef object _newton(self, solve, double* length):
        """The step of x, with that of the rows left in them, and its greatest safe length."""
        cdef Py_ssize_t i, side
        cdef Row* r
        cdef const double* weight = data_of(self.weights)
        cdef double fastest = 0
        for i in range(self.n):
            data_of(self.values)[i] = self.rows[i].sign * weight[i] * _unmet(self.rows + i)
        dx = solve(self.imbalance + self.transposed(self.values))
        moved = self.times(dx)
        cdef const double* d_eta = doubles(moved, self.n)
        for i in range(self.n):
            r = self.rows + i
            r.d_shares[0] = weight[i] * (_unmet(r) - r.sign * d_eta[i])
            r.d_shares[1] = -r.d_shares[0]
            for side in range(2):
                r.d_slacks[side] = (
                    r.wanted[side] - r.slacks[side] * r.d_shares[side]
                ) / r.shares[side]
                fastest = max(
                    fastest, -r.d_shares[side] / r.shares[side], -r.d_slacks[side] / r.slacks[side]
                )
        length[0] = 1 / max(fastest / 0.995, 1)
        return dx

    def step(self, solve):
        """Predict a step to zero products, and correct it towards as much as that could reach."""
        cdef Py_ssize_t i, side
        cdef Row* r
        cdef double length, reached = 0
        for i in range(self.n):
            for side in range(2):
                self.rows[i].wanted[side] = -self.rows[i].shares[side] * self.rows[i].slacks[side]
        self._newton(solve, &length)
        for i in range(self.n):
            r = self.rows + i
            for side in range(2):
                reached += (r.shares[side] + length * r.d_shares[side]) * (
                    r.slacks[side] + length * r.d_slacks[side]
                )
        reached /= self.products
        cdef double level = reached * reached * reached * self.products / (2 * self.total_cost)
        for i in range(self.n):
            r = self.rows + i
            for side in range(2):
                r.wanted[side] += level * r.cost - r.d_shares[side] * r.d_slacks[side]
        dx = self._newton(solve, &length)
        cdef const double* move = doubles(dx, self.size)
        cdef cnp.ndarray x = empty(self.size)
        for i in range(self.size):
            data_of(x)[i] = data_of(self.x)[i] + length * move[i]
        self.x = x
        for i in range(self.n):
            r = self.rows + i
            for side in range(2):
                r.shares[side] += length * r.d_shares[side]
                r.slacks[side] += length * r.d_slacks[side]
