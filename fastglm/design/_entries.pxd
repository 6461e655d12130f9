# Products with the factor or sparse part of a tile.
#
# Each loop takes `width`: 0 for sparse rows, else the number of factors, whose values are all 1.
# Called with a constant, it unrolls, which matters when a row has only a few entries.

from libc.stdint cimport int32_t

from fastglm.core._blocks cimport Panel
from fastglm.core._vector cimport (
    LANES, lane_sum, load, load_first, padded, prefetch, splat, store, store_first, sum_of_few, vec,
)
from fastglm.design._reading cimport Entries

cdef enum:
    # Runs of this many sparse rows are short if they have no more entries than that.
    RUN_ROWS = 64
    RUN_ENTRIES = 2048
    SHORT = 16
    AHEAD = 512


cdef enum Product:
    GATHER, SCATTER, SCATTER_SQUARES, GRAM


cdef struct Operands:
    Py_ssize_t count
    const double* given  # coefficients for GATHER, else a value for each row
    Panel out
    # For GRAM: the dense columns times each row's value, and how many there are.
    Panel weighted
    Py_ssize_t n_dense


cdef struct Row:
    const int32_t* columns
    const double* values
    Py_ssize_t size


cdef inline Row _row(const Entries* x, Py_ssize_t i, int width) noexcept nogil:
    cdef Py_ssize_t start = i * width if width else x.starts[i]
    return Row(x.columns + start, x.values + start, width if width else x.stops[i] - start)


cdef inline double _value(Row row, Py_ssize_t t, int width) noexcept nogil:
    return 1 if width else row.values[t]


cdef inline void _gather(Entries x, Operands a, int width) noexcept nogil:
    # out[i] += sum over j of x[i, j] given[j]
    cdef Py_ssize_t i, t
    cdef double even, odd
    cdef Row row
    for i in range(a.count):
        row, even, odd = _row(&x, i, width), a.out.data[i], 0
        for t in range(0, row.size - 1, 2):
            even += _value(row, t, width) * a.given[row.columns[t]]
            odd += _value(row, t + 1, width) * a.given[row.columns[t + 1]]
        if row.size & 1:
            odd += _value(row, row.size - 1, width) * a.given[row.columns[row.size - 1]]
        a.out.data[i] = even + odd


cdef inline void _scatter(Entries x, Operands a, int width, bint squared) noexcept nogil:
    # out[j] += sum over i of x[i, j] given[i]
    cdef Py_ssize_t i, t
    cdef double residual, value
    cdef Row row
    for i in range(a.count):
        row, residual = _row(&x, i, width), a.given[i]
        for t in range(row.size):
            value = _value(row, t, width)
            a.out.data[row.columns[t]] += residual * (value * value if squared else value)


cdef inline void _fetch_ahead(Entries x, Py_ssize_t t) noexcept nogil:
    prefetch(x.values + t + AHEAD)
    prefetch(x.columns + t + 8 * AHEAD)  # whose check comes a tile earlier


cdef inline void _gather_short(Entries x, Operands a) noexcept nogil:
    # The end of a loop over a short row is a branch that the processor cannot foresee. So all the
    # run's products come first, and each row then sums a fixed number of vectors under a mask.
    cdef double products[RUN_ENTRIES + SHORT]
    cdef Py_ssize_t i, t, size, base = x.starts[0]
    cdef const double* own
    cdef vec total
    size = x.stops[a.count - 1] - base
    for i in range(size // 8):
        _fetch_ahead(x, base + 8 * i)
        for t in range(8):
            products[8 * i + t] = x.values[base + 8 * i + t] * a.given[x.columns[base + 8 * i + t]]
    for t in range(size & ~7, size):
        products[t] = x.values[base + t] * a.given[x.columns[base + t]]
    for i in range(a.count):
        own, size = products + x.starts[i] - base, x.stops[i] - x.starts[i]
        if size > SHORT:
            total = splat(0)
            while size > SHORT:
                total, own, size = total + load(own), own + LANES, size - LANES
            a.out.data[i] += lane_sum(total)
        a.out.data[i] += sum_of_few(own, size)


cdef inline void _scatter_short(Entries x, Operands a, bint squared) noexcept nogil:
    # Likewise, each row repeats its value over a fixed length, which the next row overwrites.
    cdef double repeated[RUN_ENTRIES + SHORT]
    cdef Py_ssize_t i, t, size, base = x.starts[0]
    cdef double* own
    cdef double value
    for i in range(a.count):
        own, size = repeated + x.starts[i] - base, x.stops[i] - x.starts[i]
        while size > SHORT:
            store(own, splat(a.given[i]))
            own, size = own + LANES, size - LANES
        for t in range(SHORT // LANES):
            store(own + t * LANES, splat(a.given[i]))
    for t in range(x.stops[a.count - 1] - base):
        value = x.values[base + t]
        a.out.data[x.columns[base + t]] += repeated[t] * (value * value if squared else value)


cdef inline void _gram(Entries x, Operands a, int width) noexcept nogil:
    # Weighted histograms: of the dense columns by entry, then of pairs of entries. They are two
    # loops since a vector store beside single ones in the same cache line stalls both.
    cdef Py_ssize_t i, j, s, t, vectors = (a.n_dense + LANES - 1) // LANES
    cdef double weight, scaled
    cdef double* target
    cdef vec dense
    cdef Row row
    for i in range(a.count if a.n_dense > 1 else 0):
        row = _row(&x, i, width)
        for j in range(vectors):
            dense = load(a.weighted.data + i * a.weighted.step + j * LANES)
            for t in range(row.size):
                target = a.out.data + row.columns[t] * a.out.step + j * LANES
                store(target, load(target) + _value(row, t, width) * dense)
    for i in range(a.count):
        row, weight = _row(&x, i, width), a.given[i]
        for t in range(row.size):
            target = a.out.data + row.columns[t] * a.out.step
            scaled = weight * _value(row, t, width)
            if a.n_dense == 1:
                target[0] += scaled
            for s in range(t + 1):
                target[a.n_dense + row.columns[s]] += scaled * _value(row, s, width)


cdef inline void _with_width(Product product, Entries x, Operands a, int width) noexcept nogil:
    if product == GATHER:
        _gather(x, a, width)
    elif product == GRAM:
        _gram(x, a, width)
    else:
        _scatter(x, a, width, product == SCATTER_SQUARES)


cdef inline void _by_runs(Product product, Entries x, Operands a) noexcept nogil:
    """For adjacent sparse rows."""
    cdef Py_ssize_t left = a.count
    while left:
        a.count = min(left, RUN_ROWS)
        if x.stops[a.count - 1] - x.starts[0] > RUN_ENTRIES:
            _with_width(product, x, a, 0)
        elif product == GATHER:
            _gather_short(x, a)
        else:
            _scatter_short(x, a, product == SCATTER_SQUARES)
        left, x.starts, x.stops = left - a.count, x.starts + a.count, x.stops + a.count
        if product == GATHER:
            a.out.data += a.count
        else:
            a.given += a.count


cdef inline void add_entries(Product product, const Entries* x, Operands a) noexcept nogil:
    if x.adjacent and product != GRAM and LANES >= 4:
        _by_runs(product, x[0], a)
    elif x.width == 1:
        _with_width(product, x[0], a, 1)
    elif x.width == 2:
        _with_width(product, x[0], a, 2)
    elif x.width == 3:
        _with_width(product, x[0], a, 3)
    elif x.width == 4:
        _with_width(product, x[0], a, 4)
    elif x.width == 5:
        _with_width(product, x[0], a, 5)
    elif x.width == 6:
        _with_width(product, x[0], a, 6)
    elif x.width == 7:
        _with_width(product, x[0], a, 7)
    elif x.width == 8:
        _with_width(product, x[0], a, 8)
    else:
        _with_width(product, x[0], a, 0)


cdef inline void gather_many(
    const Entries* x, Py_ssize_t count, const double* coef, Py_ssize_t k, double* rows, Panel out
) noexcept nogil:
    cdef Py_ssize_t i, t, c, lanes, step = padded(k)
    cdef vec total
    for i in range(count):
        c = 0
        while c < k:
            lanes, total = min(LANES, k - c), splat(0)
            for t in range(x.starts[i], x.stops[i]):
                total = total + x.values[t] * load_first(coef + x.columns[t] * k + c, lanes)
            store(rows + i * step + c, total)
            c += LANES
    for c in range(k):
        for i in range(count):
            out.data[c * out.step + i] += rows[i * step + c]


cdef inline void scatter_many(
    const Entries* x, Py_ssize_t count, Panel r, Py_ssize_t k, double* rows, double* out,
    bint squared,
) noexcept nogil:
    cdef Py_ssize_t i, t, c, lanes, step = padded(k)
    cdef double value
    cdef double* target
    cdef vec residual
    for c in range(k):
        for i in range(count):
            rows[i * step + c] = r.data[c * r.step + i]
    for i in range(count):
        c = 0
        while c < k:
            lanes, residual = min(LANES, k - c), load(rows + i * step + c)
            for t in range(x.starts[i], x.stops[i]):
                value = x.values[t] * x.values[t] if squared else x.values[t]
                target = out + x.columns[t] * k + c
                store_first(target, load_first(target, lanes) + value * residual, lanes)
            c += LANES
