"""The user's columns, left where they are and read a few rows at a time as float64."""

cimport cython
cimport numpy as cnp
from libc.math cimport isfinite
from libc.stdint cimport (
    INT32_MAX, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.stdlib cimport calloc, free

from fastglm.core._arrays cimport (
    FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, Kind, Strided, allocate,
    data_of, describe, describe_vector, doubles_or_null, indices_below, number, release, zeros,
)
from fastglm.core._vector cimport LANES, at_least, at_most, load, padded, prefetch, store, vec

import numpy as np

cnp.import_array()

ctypedef fused code:
    int8_t
    int16_t
    int32_t
    int64_t

cdef enum:
    # Below this many columns, vectors run down the columns even if the data lie by rows.
    MIN_COLUMNS_BY_ROWS = 8
    PREFETCH_BYTES = 4096
    MEDIAN_ROWS = 7


cdef struct Request:
    # Read `count` rows: those listed in `rows`, or else from `start` on.
    const Py_ssize_t* rows
    Py_ssize_t start
    Py_ssize_t count
    Py_ssize_t listed  # how far `rows` goes on, for prefetching
    # Read `width` adjacent values of each, less `shift`, to every `step`-th place of `out`.
    Py_ssize_t width
    const double* shift
    double* out
    Py_ssize_t step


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


cdef void _read(const Strided* x, Request* request) noexcept nogil:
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


cdef inline Py_ssize_t _item_size(Kind kind) noexcept nogil:
    if kind == FLOAT64 or kind == FLOAT32:
        return 8 if kind == FLOAT64 else 4
    return 1 << (<int> kind - <int> INT8) % 4


cdef inline Request _run(Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    return Request(NULL, start, count, 0, 1, NULL, NULL, 1)


cdef inline Request _request(Matrix matrix, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef const Py_ssize_t* rows = matrix.layout.rows
    if not rows:
        return _run(start, count)
    if not matrix.layout.shuffled and rows[start + count - 1] - rows[start] == count - 1:
        return _run(rows[start], count)  # ascending rows that span no more than their number
    cdef Request request = _run(start, count)
    request.rows, request.listed = rows + start, matrix.n_rows - start
    return request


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


cdef inline Py_ssize_t _index(const Strided* x, Py_ssize_t i) noexcept nogil:
    return (<const int32_t*> x.data)[i] if x.kind == INT32 else (<const int64_t*> x.data)[i]


cdef inline bint _all_within(
    const code* x, Py_ssize_t stride, Py_ssize_t size, int64_t low, int64_t high
) noexcept nogil:
    cdef Py_ssize_t i
    if size == 0:
        return True
    cdef code least = x[0], greatest = x[0]
    if stride == 1:
        for i in range(size):
            least, greatest = min(least, x[i]), max(greatest, x[i])
    else:
        for i in range(size):
            least, greatest = min(least, x[i * stride]), max(greatest, x[i * stride])
    return low <= least and greatest <= high


cdef bint _within(const Strided* x, Py_ssize_t size, int64_t low, int64_t high) noexcept nogil:
    if x.kind == INT8:
        return _all_within(<const int8_t*> x.data, x.step, size, low, high)
    if x.kind == INT16:
        return _all_within(<const int16_t*> x.data, x.step, size, low, high)
    if x.kind == INT32:
        return _all_within(<const int32_t*> x.data, x.step, size, low, high)
    return x.kind == INT64 and _all_within(<const int64_t*> x.data, x.step, size, low, high)


cdef inline Py_ssize_t _count_descents(const code* x, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, descents = 0
    for i in range(1, size):
        descents += x[i] <= x[i - 1]
    return descents


cdef inline bint _never_falls(const code* x, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    cdef int falls = 0
    for i in range(1, size):
        falls |= x[i] < x[i - 1]
    return not falls


cdef bint _rows_ascend(const Layout* a, Py_ssize_t n_rows) noexcept nogil:
    # Indices that descend only between rows are sorted and distinct within each.
    cdef Py_ssize_t i, start, descents, stored = _index(&a.indptr, n_rows)
    if a.indices.kind == INT32:
        descents = _count_descents(<const int32_t*> a.indices.data, stored)
    else:
        descents = _count_descents(<const int64_t*> a.indices.data, stored)
    for i in range(n_rows):
        start = _index(&a.indptr, i)
        if 0 < start < _index(&a.indptr, i + 1):
            descents -= _index(&a.indices, start) <= _index(&a.indices, start - 1)
    return descents == 0


cdef inline void _tally(
    const code* codes, Py_ssize_t stride, Py_ssize_t size, const double* weights, double* totals,
    Py_ssize_t copy_step,
) noexcept nogil:
    # Neighbouring rows add to different copies, so that a run of one code does not wait on itself.
    cdef Py_ssize_t i
    for i in range(size):
        totals[(i & 3) * copy_step + codes[i * stride]] += weights[i] if weights else 1


def tally_codes(cnp.ndarray codes not None, int64_t lowest, Py_ssize_t n_codes, weights):
    """The total weight of each code from `lowest` on."""
    cdef Strided x
    cdef Py_ssize_t i, size = len(codes), copies = 4 if n_codes < 1024 else 1
    cdef Py_ssize_t step = n_codes if copies == 4 else 0
    describe_vector(codes, size, &x)
    if not _within(&x, size, lowest, lowest + n_codes - 1):
        raise IndexError("a factor's code lies outside its levels")
    cdef const double* w = doubles_or_null(weights, size)
    cdef cnp.ndarray totals = zeros(copies * n_codes)
    cdef double* out = data_of(totals) - lowest
    with nogil:
        if x.kind == INT8:
            _tally(<const int8_t*> x.data, x.step, size, w, out, step)
        elif x.kind == INT16:
            _tally(<const int16_t*> x.data, x.step, size, w, out, step)
        elif x.kind == INT32:
            _tally(<const int32_t*> x.data, x.step, size, w, out, step)
        else:
            _tally(<const int64_t*> x.data, x.step, size, w, out, step)
    out = data_of(totals)
    for i in range(n_codes, copies * n_codes):
        out[i % n_codes] += out[i]
    return totals[:n_codes]


@cython.final
@cython.auto_pickle(False)
cdef class Matrix:
    """A column of ones, then the numeric columns, then factor levels or sparse columns.

    numeric: a 2-D array, or a list of vectors.
    factors: for each, its codes, the lowest code, and each code's column, counted from the first
        column after the numeric ones. Later factors have later columns.
    sparse: the indptr, indices and values of a CSR matrix.
    n_indexed: the number of level or sparse columns.
    """

    def __init__(
        self, Py_ssize_t n_rows, numeric=None, list factors=None, tuple sparse=None,
        Py_ssize_t n_indexed=0,
    ):
        if self.source is not None or n_rows < 0 or not 0 <= n_indexed <= INT32_MAX:
            raise ValueError("invalid matrix size")
        if factors and sparse:
            raise ValueError("a matrix has factors or sparse columns, not both")
        self.source = (numeric, factors, sparse)
        self.owns_layout = True
        self.n_rows, self.n_dense = n_rows, 1
        if numeric is not None:
            self._set_numeric(numeric)
        self.n_columns = self.n_dense + n_indexed
        if factors:
            self._set_factors(factors)
        if sparse:
            self._set_sparse(sparse)

    @staticmethod
    cdef Matrix of_array(cnp.ndarray array):
        """Matrix(len(array), array), without the cost of a call through Python."""
        cdef Matrix matrix = Matrix.__new__(Matrix)
        matrix.source = (array, None, None)
        matrix.owns_layout = True
        matrix.n_rows = cnp.PyArray_DIM(array, 0)
        matrix._set_numeric(array)
        matrix.n_columns = matrix.n_dense
        return matrix

    def __dealloc__(self):
        if self.owns_layout:
            free(self.layout.numeric)
            free(self.layout.factors)

    cdef int _set_numeric(self, object numeric) except -1:
        cdef Py_ssize_t j, width, gap = 0, item = 0
        cdef bint listed = isinstance(numeric, list)
        cdef cnp.ndarray array
        if listed:
            width = len(numeric)
            self.by_rows = width >= MIN_COLUMNS_BY_ROWS
        else:
            array = numeric
            if cnp.PyArray_NDIM(array) != 2 or cnp.PyArray_DIM(array, 0) != self.n_rows:
                raise ValueError(f"expected a matrix of {self.n_rows} rows")
            width, gap = cnp.PyArray_DIM(array, 1), cnp.PyArray_STRIDE(array, 1)
            self.by_rows = width >= MIN_COLUMNS_BY_ROWS and gap == cnp.PyArray_ITEMSIZE(array)
        self.n_dense = 1 + width
        cdef Py_ssize_t described = 1 if self.by_rows and not listed else width
        cdef Strided* columns = <Strided*> calloc(described + 1, sizeof(Strided))
        if columns == NULL:
            raise MemoryError()
        self.layout.numeric = columns
        for j in range(described):
            if listed:
                array = numeric[j]
                describe_vector(array, self.n_rows, &columns[j])
                # A frame may wrap one array that lies by rows.
                item = cnp.PyArray_ITEMSIZE(array)
                self.by_rows &= (
                    columns[j].data == columns[0].data + j * item
                    and columns[j].kind == columns[0].kind
                    and columns[j].step == columns[0].step
                )
            else:
                describe(array, 0, &columns[j])
                columns[j].data += j * gap
        return 0

    cdef int _set_factors(self, list factors) except -1:
        cdef Coded* factor
        self.layout.factors = <Coded*> calloc(len(factors), sizeof(Coded))
        if self.layout.factors == NULL:
            raise MemoryError()
        for codes, lowest, columns in factors:
            factor = &self.layout.factors[self.layout.n_factors]
            describe_vector(codes, self.n_rows, &factor.codes)
            factor.lowest = lowest
            factor.columns = indices_below(columns, self.n_columns - self.n_dense)
            if not _within(&factor.codes, self.n_rows, lowest, lowest + len(columns) - 1):
                raise IndexError("a factor's code lies outside its levels")
            self.layout.n_factors += 1
        self.entries_per_row = self.layout.n_factors
        return 0

    cdef int _set_sparse(self, tuple sparse) except -1:
        cdef Layout* a = &self.layout
        indptr, indices, values = sparse
        cdef Py_ssize_t stored = len(values)
        if len(indptr) != self.n_rows + 1:
            raise ValueError(f"indptr has {len(indptr)} values where {self.n_rows + 1} are due")
        if len(indices) != stored:
            raise ValueError(f"it has {len(indices)} indices for {stored} values")
        describe_vector(indptr, self.n_rows + 1, &a.indptr)
        describe_vector(indices, stored, &a.indices)
        describe_vector(values, stored, &a.values)
        for array in (indptr, indices):
            if array.dtype not in (np.int32, np.int64) or not array.flags.c_contiguous:
                raise ValueError("indptr and indices must be contiguous int32 or int64")
        if _index(&a.indptr, 0) != 0 or not 0 <= _index(&a.indptr, self.n_rows) <= stored:
            raise ValueError(f"indptr must run from 0 to at most the {stored} stored values")
        stored = _index(&a.indptr, self.n_rows)
        if not _within(&a.indices, stored, 0, self.n_columns - self.n_dense - 1):
            raise ValueError(f"an index lies outside 0..{self.n_columns - self.n_dense - 1}")
        if not (
            _never_falls(<const int32_t*> a.indptr.data, self.n_rows + 1) if a.indptr.kind == INT32
            else _never_falls(<const int64_t*> a.indptr.data, self.n_rows + 1)
        ):
            raise ValueError(f"indptr decreases after position {np.argmax(np.diff(indptr) < 0)}")
        self.entries_per_row = stored / <double> max(self.n_rows, 1)
        a.sparse, self.values = True, values
        return 0

    cdef int check_rows(self, Py_ssize_t start, Py_ssize_t stop) except -1:
        if not 0 <= start <= stop <= self.n_rows:
            raise IndexError(f"rows {start}..{stop} lie outside the matrix")
        return 0

    cdef Matrix _root(self):
        cdef Matrix root = self
        while not root.owns_layout:
            root = root.source
        return root

    cdef Matrix _view(self):
        cdef Matrix view = Matrix.__new__(Matrix)
        view.source, view.values, view.layout = self, self.values, self.layout
        view.n_rows, view.n_columns, view.n_dense = self.n_rows, self.n_columns, self.n_dense
        view.entries_per_row, view.by_rows = self.entries_per_row, self.by_rows
        view.rows, view.shift = self.rows, self.shift
        return view

    def take(self, rows):
        """A view of some rows, listed in ascending order."""
        cdef Matrix view = self.shuffled(rows)
        if _count_descents(<const int64_t*> view.layout.rows, view.n_rows):
            raise ValueError("rows must ascend")
        view.layout.shuffled = False
        return view

    def shuffled(self, rows):
        """A view of some rows in any order."""
        indices_below(rows, self.n_rows)
        cdef Matrix view = self._view()
        view.rows = rows.copy() if self.rows is None else self.rows[rows]
        view.layout.rows = <const Py_ssize_t*> cnp.PyArray_DATA(view.rows)
        view.layout.shuffled, view.n_rows = True, len(rows)
        return view

    @property
    def is_sparse(self):
        return self.layout.sparse

    @property
    def canonical(self):
        """Whether the columns of every sparse row ascend. Products need no such look."""
        cdef Matrix root = self._root()
        if root.is_canonical is None:
            root.is_canonical = not root.layout.sparse or _rows_ascend(&root.layout, root.n_rows)
        return root.is_canonical

    def pattern(self):
        """These rows with 1 for each non-zero sparse value; None if there are no sparse columns."""
        if not self.layout.sparse:
            return None
        cdef Matrix view = self._view()
        view.values = self.values != 0
        describe_vector(view.values, len(view.values), &view.layout.values)
        return view

    def widened(self, Py_ssize_t count):
        """A view with this many more columns, all zero, whose coefficients a family may use."""
        if not 0 <= count <= INT32_MAX:
            raise ValueError("invalid matrix size")
        cdef Matrix view = self._view()
        view.n_columns += count
        return view

    def strip(self, Py_ssize_t first, Py_ssize_t last):
        """The ones, and the numeric columns from `first` up to `last`."""
        if not 1 <= first < last <= self.n_dense:
            raise IndexError(f"columns {first}..{last} are not numeric ones")
        cdef Matrix root = self._root()
        numeric, span = root.source[0], slice(first - 1, last - 1)
        part = Matrix(root.n_rows, numeric[span] if type(numeric) is list else numeric[:, span])
        cdef Matrix view = part.shifted(
            None if self.shift is None else np.concatenate([self.shift[:1], self.shift[first:last]])
        )
        view.n_rows, view.rows = self.n_rows, self.rows
        view.layout.rows, view.layout.shuffled = self.layout.rows, self.layout.shuffled
        return view

    def shifted(self, shift):
        """A view of the user's dense columns less `shift`, which has a 0 for the ones."""
        cdef Matrix view = self._view()
        view.layout.shift = doubles_or_null(shift, self.n_dense)
        view.shift = shift
        return view

    def centred(self):
        """A view with each numeric column less the median of a few of its rows.

        Unlike the mean this needs no pass, resists outliers and leaves constants exactly zero.
        """
        cdef Py_ssize_t i, j, _sweep, step = padded(self.n_dense)
        cdef Py_ssize_t count = min(MEDIAN_ROWS, self.n_rows)
        cdef cnp.ndarray sample = zeros((count + 1) * step)
        cdef double* x = data_of(sample)
        cdef Matrix plain = self.shifted(None)
        cdef vec a, b
        cdef double median
        for i in range(count):
            plain.read_dense((2 * i + 1) * self.n_rows // (2 * count), 1, x + i * step, 1)
        for _sweep in range(count // 2 + 1):
            for i in range(count - 1):
                for j in range(step // LANES):
                    a, b = load(x + i * step + j * LANES), load(x + (i + 1) * step + j * LANES)
                    store(x + i * step + j * LANES, at_most(a, b))
                    store(x + (i + 1) * step + j * LANES, at_least(b, a))
        cdef cnp.ndarray shift = zeros(self.n_dense)
        for j in range(1, self.n_dense):
            median = x[count // 2 * step + j]
            # A NaN must stay in its own row, where an error message can find it.
            data_of(shift)[j] = median if isfinite(median) else 0
        return self.shifted(shift)

    cdef void read_dense(
        self, Py_ssize_t start, Py_ssize_t count, double* out, Py_ssize_t step
    ) noexcept nogil:
        """Fill all but the ones: `step` parts the rows if `by_rows`, else the columns."""
        cdef Request request = _request(self, start, count)
        cdef const double* shift = self.layout.shift
        cdef Py_ssize_t j
        if self.by_rows:
            request.width, request.out, request.step = self.n_dense - 1, out + 1, step
            request.shift = shift + 1 if shift else NULL
            _read(self.layout.numeric, &request)
            return
        for j in range(1, self.n_dense):
            request.out, request.shift = out + j * step, shift + j if shift else NULL
            _read(&self.layout.numeric[j - 1], &request)

    cdef void read_column(
        self, Py_ssize_t j, Py_ssize_t start, Py_ssize_t count, double* out
    ) noexcept nogil:
        """Some rows of the numeric column j, counted as a column of the matrix."""
        cdef Request request = _request(self, start, count)
        cdef Strided column = self.layout.numeric[0 if self.by_rows else j - 1]
        if self.by_rows:
            column.data += (j - 1) * _item_size(column.kind)
        request.out, request.shift = out, self.layout.shift + j if self.layout.shift else NULL
        _read(&column, &request)

    cdef int read_entries(self, Py_ssize_t start, Py_ssize_t count, Entries* out) noexcept nogil:
        """Fill in the factor or sparse part of some rows. Returns -1 if memory runs out."""
        cdef Request request = _request(self, start, count)
        if self.layout.sparse:
            return _read_sparse(&self.layout, &request, out)
        return _read_factors(&self.layout, &request, out)


cdef int _reserve(Entries* out, Py_ssize_t size) noexcept nogil:
    """Make room for `size` values and as many columns. Returns 1 if the buffer is new."""
    if size <= out.capacity and out.buffer:
        return 0
    release(out.buffer)
    out.capacity = size + size // 2
    out.buffer = allocate(2 * out.capacity)
    if out.buffer == NULL:
        return -1
    return 1


cdef int _read_factors(const Layout* a, const Request* request, Entries* out) noexcept nogil:
    cdef Py_ssize_t i, width = a.n_factors
    cdef int fresh = _reserve(out, request.count * width)
    if fresh < 0:
        return -1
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


cdef int _read_sparse(const Layout* a, const Request* request, Entries* out) noexcept nogil:
    cdef Py_ssize_t i, t, row, size = 0
    for i in range(request.count):
        row = request.rows[i] if request.rows else request.start + i
        out.starts[i], out.stops[i] = _index(&a.indptr, row), _index(&a.indptr, row + 1)
        size += out.stops[i] - out.starts[i]
    cdef bint plain_values = a.values.kind == FLOAT64 and a.values.step == 1
    if plain_values and a.indices.kind == INT32:
        out.values, out.columns = <const double*> a.values.data, <const int32_t*> a.indices.data
        return 0

    if _reserve(out, size) < 0:
        return -1
    cdef int32_t* columns = <int32_t*> (out.buffer + out.capacity)
    cdef Request run
    cdef Py_ssize_t first = 0, last, filled = 0
    out.values, out.columns = out.buffer, columns
    while first < request.count:
        # Rows that follow one another in memory are converted together.
        last = first if request.rows else request.count - 1
        run = _run(out.starts[first], out.stops[last] - out.starts[first])
        run.out = out.buffer + filled
        _read(&a.values, &run)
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
