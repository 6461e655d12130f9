"""Some rows of the user's arrays, of any number type, as float64 values and int32 columns."""

from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)

from fastglm.core._arrays cimport (
    FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, Strided, allocate, number,
    release,
)
from fastglm.core._vector cimport LANES, load, prefetch, splat, store, transpose_less
from fastglm.design._codes cimport code, index_at, within

from fastglm.core.errors import broken_sparse_matrix

cdef enum:
    PREFETCH_BYTES = 4096


cdef inline void _convert_vector(
    const number* source, const double* shift, double* out, Py_ssize_t j
) noexcept nogil:
    cdef double lanes[LANES]
    cdef int lane
    for lane in range(LANES):
        lanes[lane] = <double> source[j + lane]
    store(out + j, load(lanes) - load(shift + j) if shift else load(lanes))


cdef inline void _convert_row(
    const number* source, const double* shift, double* out, Py_ssize_t width, const number* later
) noexcept nogil:
    # The row starts one place after a vector boundary, so all but its end stores are aligned.
    cdef Py_ssize_t j = LANES - 1
    prefetch(later)
    _convert_vector(source, shift, out, 0)
    while j + LANES < width:
        prefetch(later + j)
        _convert_vector(source, shift, out, j)
        j += LANES
    prefetch(later + width - 1)
    _convert_vector(source, shift, out, width - LANES)


cdef inline void _read_typed(const number* data, Py_ssize_t stride, Request* r) noexcept nogil:
    cdef Py_ssize_t i, ahead, count = r.count, width = r.width
    cdef double shift = r.shift[0] if r.shift else 0
    cdef double* out = r.out
    cdef const number* source = data + r.start * stride
    cdef const number* later
    if width > 1:
        ahead = 1 + PREFETCH_BYTES // (width * sizeof(number))
        for i in range(count):
            source = data + (r.rows[i] if r.rows else r.start + i) * stride
            later = data + _later_row(r, i, ahead) * stride
            if r.shift:
                _convert_row(source, r.shift, out + i * r.step, width, later)
            else:
                _convert_row(source, NULL, out + i * r.step, width, later)
    elif r.rows:
        for i in range(count):
            out[i] = <double> data[r.rows[i] * stride] - shift
    elif stride == 1:
        # With many columns in turn, the hardware cannot follow each one into its next tile.
        for i in range(count * <Py_ssize_t> sizeof(number) // 64):
            prefetch(<const char*> (source + count) + 64 * i)
        for i in range(count):
            out[i] = <double> source[i] - shift
    else:
        for i in range(count):
            out[i] = <double> source[i * stride] - shift


cdef void read_values(const Strided* x, Request* request) noexcept nogil:
    if x.kind == FLOAT64:
        _read_typed(<const double*> x.data, x.step, request)
    elif x.kind == FLOAT32:
        _read_typed(<const float*> x.data, x.step, request)
    elif x.kind == INT8:
        _read_typed(<const int8_t*> x.data, x.step, request)
    elif x.kind == INT16:
        _read_typed(<const int16_t*> x.data, x.step, request)
    elif x.kind == INT32:
        _read_typed(<const int32_t*> x.data, x.step, request)
    elif x.kind == INT64:
        _read_typed(<const int64_t*> x.data, x.step, request)
    elif x.kind == UINT8:
        _read_typed(<const uint8_t*> x.data, x.step, request)
    elif x.kind == UINT16:
        _read_typed(<const uint16_t*> x.data, x.step, request)
    elif x.kind == UINT32:
        _read_typed(<const uint32_t*> x.data, x.step, request)
    else:
        _read_typed(<const uint64_t*> x.data, x.step, request)


cdef void turn_rows(const Strided* x, const Request* request) noexcept nogil:
    """Float64 rows to columns, whose last vector the last row fills up."""
    cdef Request r = request[0]
    cdef const double* data = <const double*> x.data
    cdef const double* rows[LANES]
    cdef const double* later[LANES]
    cdef Py_ssize_t i, j, at, lane, row, ahead = max(LANES, 2 * PREFETCH_BYTES // (8 * r.width))
    for i in range((r.count + LANES - 1) // LANES):
        for lane in range(LANES):
            row = min(i * LANES + lane, r.count - 1)
            rows[lane] = data + (r.rows[row] if r.rows else r.start + row) * x.step
            later[lane] = data + _later_row(&r, row, ahead) * x.step
        for j in range((r.width + LANES - 1) // LANES):
            at = min(j * LANES, r.width - LANES)
            for lane in range(LANES if 8 * r.width < PREFETCH_BYTES else 0):
                prefetch(later[lane] + at)
            transpose_less(
                rows, at, load(r.shift + at) if r.shift else splat(0),
                r.out + at * r.step + i * LANES, r.step,
            )


cdef inline Py_ssize_t _later_row(const Request* r, Py_ssize_t i, Py_ssize_t ahead) noexcept nogil:
    return r.rows[min(i + ahead, r.listed - 1)] if r.rows else r.start + i + ahead


cdef inline void _look_up(
    const code* codes, const Coded* factor, const Request* r, int32_t* out, Py_ssize_t step
) noexcept nogil:
    cdef Py_ssize_t i, stride = factor.codes.step, start = r.start
    cdef const Py_ssize_t* columns = factor.columns - factor.lowest
    if r.rows:
        for i in range(r.count):
            out[i * step] = columns[codes[r.rows[i] * stride]]
    else:
        for i in range(r.count):
            out[i * step] = columns[codes[(start + i) * stride]]


cdef int _reserve(Entries* out, Py_ssize_t size) except -1 nogil:
    """Make room for `size` values and as many columns. Returns 1 if the buffer is new."""
    if size <= out.capacity and out.buffer:
        return 0
    release(out.buffer)
    out.capacity = size + size // 2
    out.buffer = allocate(2 * out.capacity)
    if out.buffer == NULL:
        with gil:
            raise MemoryError()
    return 1


cdef int read_factors(const Layout* a, const Request* request, Entries* out) except -1 nogil:
    cdef Py_ssize_t i, width = a.n_factors
    cdef int fresh = _reserve(out, request.count * width)
    if fresh:  # the first tile is the tallest, and these are the same in all
        for i in range(out.capacity):
            out.buffer[i] = 1
        for i in range(request.count):
            out.starts[i], out.stops[i] = i * width, (i + 1) * width
    cdef int32_t* columns = <int32_t*> (out.buffer + out.capacity)
    cdef const Coded* factor
    out.values, out.columns, out.width = out.buffer, columns, width
    for i in range(width):
        factor = &a.factors[i]
        if factor.codes.kind == INT8:
            _look_up(<const int8_t*> factor.codes.data, factor, request, columns + i, width)
        elif factor.codes.kind == INT16:
            _look_up(<const int16_t*> factor.codes.data, factor, request, columns + i, width)
        elif factor.codes.kind == INT32:
            _look_up(<const int32_t*> factor.codes.data, factor, request, columns + i, width)
        else:
            _look_up(<const int64_t*> factor.codes.data, factor, request, columns + i, width)
    return 0


cdef inline int _check(const Layout* a, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    if a.unchecked_width >= 0 and not within(&a.indices, start, stop, 0, a.unchecked_width - 1):
        with gil:
            raise broken_sparse_matrix(f"an index lies outside 0..{a.unchecked_width - 1}")
    return 0


cdef int read_sparse(const Layout* a, const Request* request, Entries* out) except -1 nogil:
    cdef Py_ssize_t i, t, row, size = 0, start = request.start, count = request.count
    cdef Strided indptr = a.indptr
    out.adjacent = request.rows == NULL
    if out.adjacent:
        for i in range(count):
            out.starts[i] = index_at(&indptr, start + i)
        for i in range(count):
            out.stops[i] = index_at(&indptr, start + i + 1)
        size = index_at(&indptr, start + count) - index_at(&indptr, start)
        _check(a, index_at(&indptr, start), index_at(&indptr, start + count))
    for i in range(0 if out.adjacent else count):
        row = request.rows[i]
        out.starts[i], out.stops[i] = index_at(&indptr, row), index_at(&indptr, row + 1)
        size += out.stops[i] - out.starts[i]
        _check(a, out.starts[i], out.stops[i])
    cdef bint plain_values = a.values.kind == FLOAT64 and a.values.step == 1
    if plain_values and a.indices.kind == INT32:
        out.values, out.columns = <const double*> a.values.data, <const int32_t*> a.indices.data
        return 0

    _reserve(out, size)
    out.adjacent = True
    cdef int32_t* columns = <int32_t*> (out.buffer + out.capacity)
    cdef Request run
    cdef Py_ssize_t first = 0, last, filled = 0
    out.values, out.columns = out.buffer, columns
    while first < request.count:
        # Rows that follow one another in memory are converted together.
        last = first if request.rows else request.count - 1
        run = run_of(out.starts[first], out.stops[last] - out.starts[first])
        run.out = out.buffer + filled
        read_values(&a.values, &run)
        if a.indices.kind == INT32:
            for t in range(run.count):
                columns[filled + t] = (<const int32_t*> a.indices.data)[run.start + t]
        else:
            for t in range(run.count):
                columns[filled + t] = (<const int64_t*> a.indices.data)[run.start + t]
        for i in range(first, last + 1):
            out.starts[i] += filled - run.start
            out.stops[i] += filled - run.start
        first, filled = last + 1, filled + run.count
    return 0
