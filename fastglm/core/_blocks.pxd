# Two register-blocked products on cache-sized operands. BLAS would pack each operand first,
# which costs as much as the product itself when one side has only a few rows.

from fastglm.core._vector cimport LANES, lane_sum, load, load_first, splat, store, vec


cdef struct Panel:
    # Element (i, t) is data[i * step + t].
    double* data
    Py_ssize_t step


cdef inline Panel panel(const double* data, Py_ssize_t step) noexcept nogil:
    cdef Panel result
    result.data = <double*> data
    result.step = step
    return result


cdef inline Panel moved(Panel a, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    return panel(a.data + rows * a.step + columns, a.step)


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef Py_ssize_t t = 0
    while t + 2 * LANES <= count:
        even = even + load(a + t) * load(b + t)
        odd = odd + load(a + t + LANES) * load(b + t + LANES)
        t += 2 * LANES
    if t + LANES <= count:
        even = even + load(a + t) * load(b + t)
        t += LANES
    return lane_sum(even + (odd + load_first(a + t, count - t) * load_first(b + t, count - t)))


cdef inline void _outer_block(
    Panel out, Panel a, Py_ssize_t a_depth_step, Panel b, Py_ssize_t depth, int rows, int vectors
) noexcept nogil:
    cdef vec sums[8][6]
    cdef vec factor
    cdef Py_ssize_t t
    cdef int i, j
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = splat(0)
    for t in range(depth):
        for i in range(rows):
            factor = splat(a.data[i * a.step + t * a_depth_step])
            for j in range(vectors):
                sums[i][j] = sums[i][j] + factor * load(b.data + t * b.step + j * LANES)
    for i in range(rows):
        for j in range(vectors):
            store(
                out.data + i * out.step + j * LANES,
                load(out.data + i * out.step + j * LANES) + sums[i][j],
            )


cdef inline void _outer_strip(
    Panel out, Panel a, Py_ssize_t a_depth_step, Panel b, Py_ssize_t depth, int rows,
    Py_ssize_t columns,
) noexcept nogil:
    cdef Py_ssize_t j = 0
    while rows <= 2 and columns - j > 5 * LANES:
        _outer_block(moved(out, 0, j), a, a_depth_step, moved(b, 0, j), depth, rows, 6)
        j += 6 * LANES
    while columns - j > 2 * LANES:
        _outer_block(moved(out, 0, j), a, a_depth_step, moved(b, 0, j), depth, rows, 3)
        j += 3 * LANES
    if columns - j > LANES:
        _outer_block(moved(out, 0, j), a, a_depth_step, moved(b, 0, j), depth, rows, 2)
    elif columns > j:
        _outer_block(moved(out, 0, j), a, a_depth_step, moved(b, 0, j), depth, rows, 1)


cdef inline void add_outer_products(
    Panel out, Panel a, Py_ssize_t a_depth_step, Panel b,
    Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth, bint lower,
) noexcept nogil:
    """out[i, j] += sum over t of a[i, t] b[t, j], where t moves through `a` by `a_depth_step`.

    The rows of `out` and `b` are padded to whole vectors. With `lower`, only j <= i is wanted.
    """
    cdef Py_ssize_t i = 0, height, width
    cdef Panel to, left
    while i < rows:
        to, left = moved(out, i, 0), moved(a, i, 0)
        height = min(rows - i, 8 if LANES == 8 else 4)
        height = 8 if height == 8 else 4 if height >= 4 else 2 if height >= 2 else 1
        width = i + height if lower else columns
        if LANES == 8 and height == 8:
            _outer_strip(to, left, a_depth_step, b, depth, 8, width)
        elif height == 4:
            _outer_strip(to, left, a_depth_step, b, depth, 4, width)
        elif height == 2:
            _outer_strip(to, left, a_depth_step, b, depth, 2, width)
        else:
            _outer_strip(to, left, a_depth_step, b, depth, 1, width)
        i += height


cdef inline void _inner_block(
    Panel out, Panel a, Panel b, Py_ssize_t depth, double sign, int rows, int columns
) noexcept nogil:
    cdef vec sums[5][4]
    cdef vec left
    cdef Py_ssize_t t
    cdef int i, j
    for i in range(rows):
        for j in range(columns):
            sums[i][j] = splat(0)
    for t in range((depth + LANES - 1) // LANES):
        for i in range(rows):
            left = load(a.data + i * a.step + t * LANES)
            for j in range(columns):
                sums[i][j] = sums[i][j] + left * load(b.data + j * b.step + t * LANES)
    for i in range(rows):
        for j in range(columns):
            out.data[i * out.step + j] += sign * lane_sum(sums[i][j])


cdef inline void _inner_strip(
    Panel out, Panel a, Panel b, Py_ssize_t depth, double sign, Py_ssize_t rows, int columns
) noexcept nogil:
    cdef Py_ssize_t i = 0
    while LANES == 8 and rows - i >= 5:
        _inner_block(moved(out, i, 0), moved(a, i, 0), b, depth, sign, 5, columns)
        i += 5
    while rows - i >= 2:
        _inner_block(moved(out, i, 0), moved(a, i, 0), b, depth, sign, 2, columns)
        i += 2
    if i < rows:
        _inner_block(moved(out, i, 0), moved(a, i, 0), b, depth, sign, 1, columns)


cdef inline void add_inner_products(
    Panel out, Panel a, Panel b, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth, double sign
) noexcept nogil:
    """out[i, j] += sign * sum over t of a[i, t] b[j, t]; rows are zero-padded to whole vectors."""
    cdef Py_ssize_t j = 0
    while columns - j >= 4:
        _inner_strip(moved(out, 0, j), a, moved(b, j, 0), depth, sign, rows, 4)
        j += 4
    while j < columns:
        _inner_strip(moved(out, 0, j), a, moved(b, j, 0), depth, sign, rows, 1)
        j += 1
