"""The sweeps of orthant-wise L-BFGS. Each is one pass, where NumPy would make several."""

cimport numpy as cnp
from libc.math cimport fabs

from fastglm.core._arrays cimport data_of, doubles, empty

cnp.import_array()


def least_subgradient(x, gradient, lasso):
    """Of the smooth part plus sum lasso |x|. At zero, the penalty absorbs as much as it can."""
    cdef Py_ssize_t i, size = len(x)
    cdef const double* at = doubles(x, size)
    cdef const double* g = doubles(gradient, size)
    cdef const double* strength = doubles(lasso, size)
    cdef cnp.ndarray result = empty(size)
    cdef double* out = data_of(result)
    cdef double pull
    for i in range(size):
        pull = min(max(-g[i], -strength[i]), strength[i])
        pull = strength[i] if at[i] > 0 else pull
        pull = -strength[i] if at[i] < 0 else pull
        out[i] = g[i] + pull
    return result


def step_within_orthant(x, double length, ascent, subgradient, lasso):
    """x - length * ascent, but penalised values stop at zero, and leave it only downhill.

    Also returns sum lasso |x| there.
    """
    cdef Py_ssize_t i, size = len(x)
    cdef const double* at = doubles(x, size)
    cdef const double* up = doubles(ascent, size)
    cdef const double* g = doubles(subgradient, size)
    cdef const double* strength = doubles(lasso, size)
    cdef cnp.ndarray result = empty(size)
    cdef double* out = data_of(result)
    cdef double moved, side, penalty = 0
    for i in range(size):
        moved = at[i] - length * up[i]
        side = at[i] if at[i] != 0 else -g[i]
        out[i] = moved if (moved * side > 0) | (strength[i] == 0) else 0
    for i in range(size):
        penalty += strength[i] * fabs(out[i])
    return result, penalty
