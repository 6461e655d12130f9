"""Each column's range and spread, in one pass over a plain array."""

cimport numpy as cnp

from fastglm.core._arrays cimport data_of, doubles, empty
from fastglm.core._vector cimport LANES, at_least, at_most, load, store, vec

cnp.import_array()

cdef enum:
    LEAST, GREATEST, SUM, SQUARES, ORIGIN, N_LINES


def measure_columns(points):
    """Four rows: the least and greatest values, and the sums of x - first row and of its square."""
    cdef Py_ssize_t i, j, n_rows = len(points), d = points.shape[1]
    if not n_rows:
        raise ValueError("expected a row")
    cdef const double* x = doubles(points, n_rows * d)
    # Each line has a place for every value of LANES rows, which make whole vectors.
    cdef Py_ssize_t step = LANES * d
    cdef cnp.ndarray scratch = empty(N_LINES * step), result = empty(4 * d)
    cdef double* lines = data_of(scratch)
    cdef double* out = data_of(result)
    cdef double* at
    cdef double gap
    cdef vec value
    for j in range(step):
        at = lines + j
        at[LEAST * step] = at[GREATEST * step] = at[ORIGIN * step] = x[j % d]
        at[SUM * step] = at[SQUARES * step] = 0
    with nogil:
        for i in range(n_rows // LANES):
            for j in range(d):
                at, value = lines + j * LANES, load(x + i * step + j * LANES)
                store(at + LEAST * step, at_most(load(at + LEAST * step), value))
                store(at + GREATEST * step, at_least(load(at + GREATEST * step), value))
                value = value - load(at + ORIGIN * step)
                store(at + SUM * step, load(at + SUM * step) + value)
                store(at + SQUARES * step, load(at + SQUARES * step) + value * value)
    x += n_rows // LANES * step
    for j in range(n_rows % LANES * d):
        at, gap = lines + j, x[j] - lines[ORIGIN * step + j]
        at[LEAST * step] = min(at[LEAST * step], x[j])
        at[GREATEST * step] = max(at[GREATEST * step], x[j])
        at[SUM * step] += gap
        at[SQUARES * step] += gap * gap
    for j in range(d):
        for i in range(ORIGIN):
            out[i * d + j] = lines[i * step + j]
        for i in range(1, LANES):
            at = lines + i * d + j
            out[LEAST * d + j] = min(out[LEAST * d + j], at[LEAST * step])
            out[GREATEST * d + j] = max(out[GREATEST * d + j], at[GREATEST * step])
            out[SUM * d + j] += at[SUM * step]
            out[SQUARES * d + j] += at[SQUARES * step]
    return result.reshape(4, d)
