# The products Xb and X'r straight from the user's float64 arrays. With one b or r, a copy of the
# rows would take longer than the arithmetic.

from fastglm.core._arrays cimport Strided
from fastglm.core._vector cimport (
    LANES, lane_sum, load, load_first, prefetch, splat, store, store_first, vec,
)

cdef enum:
    AT_ONCE = 4
    # Short rows are asked for this many values before their turn.
    AHEAD = 512


cdef inline void _add_rows(
    const double* x, Py_ssize_t step, Py_ssize_t width, const double* shift, const double* b,
    double* out, int count,
) noexcept nogil:
    cdef vec sums[AT_ONCE]
    cdef vec value
    cdef Py_ssize_t j = 0, lanes = width % LANES
    cdef int i
    for i in range(count):
        sums[i] = splat(0)
    while j < width - lanes:
        for i in range(count):
            if width < AHEAD:
                prefetch(x + i * step + j + AHEAD)
            value = load(x + i * step + j)
            sums[i] = sums[i] + (value - load(shift + j) if shift else value) * load(b + j)
        j += LANES
    for i in range(count):
        prefetch(x + i * step + j + AHEAD)
        value = load_first(x + i * step + j, lanes)
        value = value - load_first(shift + j, lanes) if shift else value
        out[i] += lane_sum(sums[i] + value * load_first(b + j, lanes))


cdef inline void add_by_rows(
    const double* x, Py_ssize_t step, Py_ssize_t count, Py_ssize_t width, const double* shift,
    const double* b, double* out,
) noexcept nogil:
    # out[i] += sum over j of (x[i, j] - shift[j]) b[j]
    cdef Py_ssize_t i = 0
    while i + AT_ONCE <= count:
        _add_rows(x + i * step, step, width, shift, b, out + i, AT_ONCE)
        i += AT_ONCE
    while i < count:
        _add_rows(x + i * step, step, width, shift, b, out + i, 1)
        i += 1


cdef inline vec _with_columns(
    vec total, const double** x, const double* centre, const double* b, Py_ssize_t at,
    Py_ssize_t lanes, int width,
) noexcept nogil:
    cdef int j
    for j in range(width):
        total = total + (load_first(x[j] + at, lanes) - centre[j]) * b[j]
    return total


cdef inline void _add_columns(
    const Strided* columns, Py_ssize_t start, Py_ssize_t count, const double* shift,
    const double* b, double* out, int width,
) noexcept nogil:
    cdef const double* x[AT_ONCE]
    cdef double centre[AT_ONCE]
    cdef double factor[AT_ONCE]
    cdef Py_ssize_t i = 0
    cdef int j
    for j in range(width):
        x[j], factor[j] = <const double*> columns[j].data + start, b[j]
        centre[j] = shift[j] if shift else 0
    while i + LANES <= count:
        store(out + i, _with_columns(load(out + i), x, centre, factor, i, LANES, width))
        i += LANES
    if i < count:
        store(out + i, _with_columns(load(out + i), x, centre, factor, i, count - i, width))


cdef inline void add_by_columns(
    const Strided* columns, Py_ssize_t start, Py_ssize_t count, Py_ssize_t width,
    const double* shift, const double* b, double* out,
) noexcept nogil:
    """The same for adjacent values in each column. `out` is padded to whole vectors."""
    cdef Py_ssize_t j = 0
    while j + AT_ONCE <= width:
        _add_columns(columns + j, start, count, shift + j if shift else NULL, b + j, out, AT_ONCE)
        j += AT_ONCE
    while j < width:
        _add_columns(columns + j, start, count, shift + j if shift else NULL, b + j, out, 1)
        j += 1


cdef inline vec _power(vec x, bint squared) noexcept nogil:
    return x * x if squared else x


cdef inline void _spread_lanes(
    const double* x, Py_ssize_t step, const double* shift, const double* r, double* out,
    Py_ssize_t at, Py_ssize_t lanes, int count, bint squared,
) noexcept nogil:
    cdef vec total = load_first(out + at, lanes)
    cdef vec centre = load_first(shift + at, lanes) if shift else splat(0)
    cdef int i
    for i in range(count):
        total = total + r[i] * _power(load_first(x + i * step + at, lanes) - centre, squared)
    store_first(out + at, total, lanes)


cdef inline void _spread_rows(
    const double* x, Py_ssize_t step, Py_ssize_t width, const double* shift, const double* r,
    double* out, int count, bint squared,
) noexcept nogil:
    cdef double factor[2 * AT_ONCE]
    cdef Py_ssize_t j
    for j in range(count):
        factor[j] = r[j]
    for j in range(width // LANES):
        _spread_lanes(x, step, shift, factor, out, j * LANES, LANES, count, squared)
    j = width % LANES
    _spread_lanes(x, step, shift, factor, out, width - j, j, count, squared)


cdef inline void add_transposed_by_rows(
    const double* x, Py_ssize_t step, Py_ssize_t count, Py_ssize_t width, const double* shift,
    const double* r, double* out, bint squared,
) noexcept nogil:
    # out[j] += sum over i of (x[i, j] - shift[j]) r[i], or the same with its square
    cdef Py_ssize_t i = 0
    while i + 2 * AT_ONCE <= count:
        _spread_rows(x + i * step, step, width, shift, r + i, out, 2 * AT_ONCE, squared)
        i += 2 * AT_ONCE
    while i < count:
        _spread_rows(x + i * step, step, width, shift, r + i, out, 1, squared)
        i += 1


cdef inline void _sum_columns(
    const Strided* columns, Py_ssize_t start, Py_ssize_t count, const double* shift,
    const double* r, double* out, int width, bint squared,
) noexcept nogil:
    cdef const double* x[AT_ONCE]
    cdef double centre[AT_ONCE]
    cdef vec sums[AT_ONCE]
    cdef vec last, weighted
    cdef Py_ssize_t i = 0
    cdef int j
    for j in range(width):
        x[j], sums[j] = <const double*> columns[j].data + start, splat(0)
        centre[j] = shift[j] if shift else 0
    while i + LANES <= count:
        for j in range(width):
            sums[j] = sums[j] + _power(load(x[j] + i) - centre[j], squared) * load(r + i)
        i += LANES
    for j in range(width):
        last = load_first(x[j] + i, count - i) - centre[j]
        # Spare lanes hold minus the centre, whose square could overflow, so r's zeros come first.
        weighted = load_first(r + i, count - i) * last
        out[j] += lane_sum(sums[j] + (weighted * last if squared else weighted))


cdef inline void add_transposed_by_columns(
    const Strided* columns, Py_ssize_t start, Py_ssize_t count, Py_ssize_t width,
    const double* shift, const double* r, double* out, bint squared,
) noexcept nogil:
    cdef Py_ssize_t j = 0
    while j + AT_ONCE <= width:
        _sum_columns(
            columns + j, start, count, shift + j if shift else NULL, r, out + j, AT_ONCE, squared
        )
        j += AT_ONCE
    while j < width:
        _sum_columns(
            columns + j, start, count, shift + j if shift else NULL, r, out + j, 1, squared
        )
        j += 1
