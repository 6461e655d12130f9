# Loops over the rows of a table that are read in whole vectors, up to `width`.
# A strip of up to eight vectors stays in registers while the rows go by.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from fastglm.core._vector cimport LANES, lane_max, larger, load, splat, store, vec

cdef enum Operation:
    SUM  # line = start + sum of value[i] row[i]
    BEST  # line = max of value[i] + row[i]
    SCATTER  # row[i] += value[i] line


cdef struct Rows:
    double* table
    Py_ssize_t step, width
    const int32_t* chosen  # NULL for the first `count` rows
    const double* values
    Py_ssize_t value_step
    Py_ssize_t count


cdef inline Rows first_rows(
    const double* table, Py_ssize_t width, const double* values, Py_ssize_t count
) noexcept nogil:
    return Rows(<double*> table, width, width, NULL, values, 1, count)


cdef inline void _take_row(
    Operation operation, Rows rows, Py_ssize_t i, vec* held, int vectors
) noexcept nogil:
    cdef double* row = rows.table + (rows.chosen[i] if rows.chosen else i) * rows.step
    cdef vec value = splat(rows.values[i * rows.value_step])
    cdef int j
    for j in range(vectors):
        if operation == SUM:
            held[j] = held[j] + value * load(row + j * LANES)
        elif operation == BEST:
            held[j] = larger(held[j], value + load(row + j * LANES))
        else:
            store(row + j * LANES, load(row + j * LANES) + value * held[j])


cdef inline void _strip(
    Operation operation, Rows rows, double* line, const double* start, int vectors
) noexcept nogil:
    cdef vec held[8]
    cdef vec other[8]
    cdef Py_ssize_t i = 0
    cdef int j
    for j in range(vectors):
        other[j] = splat(-INFINITY if operation == BEST else 0)
        held[j] = load(start + j * LANES) if start else other[j]
    if vectors <= 4 and not rows.chosen:
        # Each position waits for the last, so halve the chain of dependent additions.
        while i + 1 < rows.count:
            _take_row(operation, rows, i, held, vectors)
            _take_row(operation, rows, i + 1, other, vectors)
            i += 2
        for j in range(vectors):
            held[j] = larger(held[j], other[j]) if operation == BEST else held[j] + other[j]
    while i < rows.count:
        _take_row(operation, rows, i, held, vectors)
        i += 1
    if operation != SCATTER:
        for j in range(vectors):
            store(line + j * LANES, held[j])


cdef inline void over_rows(
    Operation operation, Rows rows, double* line, const double* start
) noexcept nogil:
    """`start` is what SUM adds to, or NULL, and the line itself for SCATTER."""
    cdef Py_ssize_t left = rows.width // LANES
    while left >= 8:
        _strip(operation, rows, line, start, 8)
        rows.table, line, left = rows.table + 8 * LANES, line + 8 * LANES, left - 8
        start = start + 8 * LANES if start else NULL
    if left == 1:
        _strip(operation, rows, line, start, 1)
    elif left == 2:
        _strip(operation, rows, line, start, 2)
    elif left == 3:
        _strip(operation, rows, line, start, 3)
    elif left == 4:
        _strip(operation, rows, line, start, 4)
    elif left == 5:
        _strip(operation, rows, line, start, 5)
    elif left == 6:
        _strip(operation, rows, line, start, 6)
    elif left == 7:
        _strip(operation, rows, line, start, 7)


cdef inline double greatest(const double* line, Py_ssize_t width) noexcept nogil:
    cdef vec most = load(line)
    cdef Py_ssize_t j
    for j in range(1, width // LANES):
        most = larger(most, load(line + j * LANES))
    return lane_max(most)
