"""The user's columns, left where they are and read a few rows at a time as float64."""

cimport cython
cimport numpy as cnp
from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX
from libc.stdlib cimport calloc, free

from fastglm.core._arrays cimport (
    FLOAT32, FLOAT64, INT8, INT32, INT64, Kind, Strided, data_of, describe, describe_vector,
    doubles_or_null, indices_below, zeros,
)
from fastglm.core._vector cimport LANES, at_least, at_most, load, padded, store, vec
from fastglm.design._codes cimport count_descents, index_at, never_falls, rows_ascend, within
from fastglm.design._reading cimport (
    Coded, Request, read_factors, read_sparse, read_values, run_of, turn_rows,
)

import sys

import numpy as np

cnp.import_array()

cdef enum:
    # Below this many columns, vectors run down the columns even if the data lie by rows.
    MIN_COLUMNS_BY_ROWS = 8
    MEDIAN_ROWS = 7

cdef dict modules = sys.modules


cdef inline Py_ssize_t _item_size(Kind kind) noexcept nogil:
    if kind == FLOAT64 or kind == FLOAT32:
        return 8 if kind == FLOAT64 else 4
    return 1 << (<int> kind - <int> INT8) % 4


cdef inline bint _holds_indices(const Strided* x, Py_ssize_t size) noexcept nogil:
    return (x.kind == INT32 or x.kind == INT64) and (x.step == 1 or size < 2)


cdef inline Request _request(Matrix matrix, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef const Py_ssize_t* rows = matrix.layout.rows
    if not rows:
        return run_of(start, count)
    if not matrix.layout.shuffled and rows[start + count - 1] - rows[start] == count - 1:
        return run_of(rows[start], count)  # ascending rows that span no more than their number
    cdef Request request = run_of(start, count)
    request.rows, request.listed = rows + start, matrix.n_rows - start
    return request


@cython.final
@cython.auto_pickle(False)
cdef class Matrix:
    """A column of ones, then the numeric columns, then factor levels or sparse columns.

    numeric: a 2-D array, or a list of vectors.
    factors: for each, its codes, the lowest code, and each code's column, counted from the first
        column after the numeric ones. Later factors have later columns.
    sparse: the indptr, indices and values of a CSR matrix.
    n_indexed: the number of level or sparse columns.
    read_once: check the sparse indices as rows are read, which saves a pass over them.
    """

    def __init__(
        self, Py_ssize_t n_rows, numeric=None, list factors=None, tuple sparse=None,
        Py_ssize_t n_indexed=0, bint read_once=False,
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
            self._set_sparse(sparse, read_once)

    @staticmethod
    cdef Matrix of_plain(object X, Py_ssize_t width):
        """For an array or CSR matrix this wide, if it can be read as it is, and else None.

        It is the short cut of small predictions, and leaves it to others to name any fault.
        """
        cdef Matrix matrix = Matrix.__new__(Matrix)
        matrix.owns_layout, matrix.n_dense, matrix.n_columns = True, 1, 1 + width
        try:
            if cnp.PyArray_CheckExact(X):
                if cnp.PyArray_NDIM(X) != 2 or cnp.PyArray_DIM(X, 1) != width:
                    return None
                matrix.source, matrix.n_rows = (X, None, None), cnp.PyArray_DIM(X, 0)
                matrix._set_numeric(X)
                return matrix
            scipy = modules.get("scipy.sparse")
            if scipy is None or not (type(X) is scipy.csr_matrix or type(X) is scipy.csr_array):
                return None
            matrix.n_rows, found = X.shape
            matrix.source = None, None, (X.indptr, X.indices, X.data)
            if found != width:
                return None
            matrix._set_sparse(matrix.source[2], True)
        except (TypeError, ValueError):
            return None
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
            if not within(&factor.codes, 0, self.n_rows, lowest, lowest + len(columns) - 1):
                raise IndexError("a factor's code lies outside its levels")
            self.layout.n_factors += 1
        self.entries_per_row = self.layout.n_factors
        return 0

    cdef int _set_sparse(self, tuple sparse, bint read_once) except -1:
        cdef Layout* a = &self.layout
        indptr, indices, values = sparse
        cdef Py_ssize_t stored = len(values), width = self.n_columns - self.n_dense
        if len(indptr) != self.n_rows + 1:
            raise ValueError(f"indptr has {len(indptr)} values where {self.n_rows + 1} are due")
        if len(indices) != stored:
            raise ValueError(f"it has {len(indices)} indices for {stored} values")
        describe_vector(indptr, self.n_rows + 1, &a.indptr)
        describe_vector(indices, stored, &a.indices)
        describe_vector(values, stored, &a.values)
        if not (_holds_indices(&a.indptr, self.n_rows + 1) and _holds_indices(&a.indices, stored)):
            raise ValueError("indptr and indices must be contiguous int32 or int64")
        if index_at(&a.indptr, 0) != 0 or not 0 <= index_at(&a.indptr, self.n_rows) <= stored:
            raise ValueError(f"indptr must run from 0 to at most the {stored} stored values")
        stored = index_at(&a.indptr, self.n_rows)
        a.unchecked_width = width if read_once else -1
        if not (read_once or within(&a.indices, 0, stored, 0, width - 1)):
            raise ValueError(f"an index lies outside 0..{width - 1}")
        if not never_falls(&a.indptr, self.n_rows + 1):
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
        cdef Strided listed = Strided(<const char*> view.layout.rows, 1, INT64)
        if count_descents(&listed, view.n_rows):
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
            root.is_canonical = not root.layout.sparse or rows_ascend(
                &root.layout.indptr, &root.layout.indices, root.n_rows
            )
        return root.is_canonical

    @property
    def storage(self):
        """The numeric or the sparse arrays as they were given, if this is just those; else None."""
        if not self.owns_layout or self.layout.n_factors:
            return None
        return self.source[2 if self.layout.sparse else 0]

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

    def entries_alone(self):
        """A view of the ones, and then the levels or sparse columns."""
        cdef Matrix view = self.shifted(None)
        view.n_columns, view.n_dense, view.by_rows = self.n_columns - self.n_dense + 1, 1, False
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

    cdef bint lies_ready(self) noexcept nogil:
        """Whether all rows' numeric columns are float64 that vectors can load where they lie."""
        cdef Py_ssize_t j
        cdef const Strided* numeric = self.layout.numeric
        for j in range(1 if self.by_rows else self.n_dense - 1):
            if numeric[j].kind != FLOAT64 or not (self.by_rows or numeric[j].step == 1):
                return False
        return self.layout.rows == NULL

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
            read_values(self.layout.numeric, &request)
            return
        for j in range(1, self.n_dense):
            request.out, request.shift = out + j * step, shift + j if shift else NULL
            read_values(&self.layout.numeric[j - 1], &request)

    cdef bint read_turned(
        self, Py_ssize_t start, Py_ssize_t count, double* out, Py_ssize_t step
    ) noexcept nogil:
        """The numeric columns, `step` apart, if the rows are float64. Says whether they are."""
        cdef Request request = _request(self, start, count)
        if not (self.by_rows and self.layout.numeric.kind == FLOAT64):
            return False
        request.width, request.out, request.step = self.n_dense - 1, out, step
        request.shift = self.layout.shift + 1 if self.layout.shift else NULL
        turn_rows(self.layout.numeric, &request)
        return True

    cdef void read_column(
        self, Py_ssize_t j, Py_ssize_t start, Py_ssize_t count, double* out
    ) noexcept nogil:
        """Some rows of the numeric column j, counted as a column of the matrix."""
        cdef Request request = _request(self, start, count)
        cdef Strided column = self.layout.numeric[0 if self.by_rows else j - 1]
        if self.by_rows:
            column.data += (j - 1) * _item_size(column.kind)
        request.out, request.shift = out, self.layout.shift + j if self.layout.shift else NULL
        read_values(&column, &request)

    cdef int read_entries(self, Py_ssize_t start, Py_ssize_t count, Entries* out) except -1 nogil:
        """Fill in the factor or sparse part of some rows."""
        cdef Request request = _request(self, start, count)
        if self.layout.sparse:
            return read_sparse(&self.layout, &request, out)
        return read_factors(&self.layout, &request, out)
