# Checked access to NumPy arrays. Memory views would cost more than a small fit's arithmetic.

cimport numpy as cnp
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t,
)
from libc.stdlib cimport calloc, free

ctypedef fused number:
    double
    float
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum Kind:
    FLOAT64, FLOAT32, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64


cdef struct Strided:
    # A vector of any number type; `step` counts elements.
    const char* data
    Py_ssize_t step
    Kind kind


cdef inline void* _checked(object array, int dtype, Py_ssize_t size, bint written) except? NULL:
    if not cnp.PyArray_Check(array):
        raise TypeError(f"expected an array, got {type(array).__name__}")
    cdef cnp.ndarray a = <cnp.ndarray> array
    if not (
        cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(a), dtype)
        and cnp.PyArray_SIZE(a) == size
        and (cnp.PyArray_ISCARRAY(a) if written else cnp.PyArray_ISCARRAY_RO(a))
    ):
        raise ValueError(
            f"expected {size} contiguous {cnp.PyArray_DescrFromType(dtype)} values, "
            f"got {array.dtype} of shape {array.shape}"
        )
    return cnp.PyArray_DATA(a)


cdef inline const double* doubles(object array, Py_ssize_t size) except? NULL:
    return <const double*> _checked(array, cnp.NPY_FLOAT64, size, False)


cdef inline const double* doubles_or_null(object array, Py_ssize_t size) except? NULL:
    if array is None:
        return NULL
    return doubles(array, size)


cdef inline double* writable_doubles(object array, Py_ssize_t size) except? NULL:
    return <double*> _checked(array, cnp.NPY_FLOAT64, size, True)


cdef inline const Py_ssize_t* indices_below(object array, Py_ssize_t limit) except? NULL:
    cdef Py_ssize_t i, size = len(array)
    cdef const Py_ssize_t* index = <const Py_ssize_t*> _checked(array, cnp.NPY_INTP, size, False)
    cdef int outside = 0
    for i in range(size):
        outside |= <size_t> index[i] >= <size_t> limit
    if outside:
        raise IndexError(f"an index lies outside 0..{limit - 1}")
    return index


cdef inline const int32_t* int32s_within(
    object array, Py_ssize_t size, Py_ssize_t low, Py_ssize_t limit
) except? NULL:
    cdef const int32_t* index = <const int32_t*> _checked(array, cnp.NPY_INT32, size, False)
    cdef Py_ssize_t i
    cdef int outside = 0
    for i in range(size):
        outside |= <size_t> (index[i] - low) >= <size_t> (limit - low)
    if outside:
        raise IndexError(f"an index lies outside {low}..{limit - 1}")
    return index


cdef inline const Py_ssize_t* run_starts(
    object array, Py_ssize_t n_runs, Py_ssize_t limit
) except? NULL:
    """Where each of `n_runs` adjacent runs starts, then where the last ends, within `limit`."""
    cdef const Py_ssize_t* start = <const Py_ssize_t*> _checked(
        array, cnp.NPY_INTP, max(n_runs, 0) + 1, False
    )
    cdef Py_ssize_t i
    cdef int broken = start[0] < 0 or start[max(n_runs, 0)] > limit
    for i in range(n_runs):
        broken |= start[i + 1] < start[i]
    if broken:
        raise IndexError(f"the starts of runs must rise within 0..{limit}")
    return start


cdef inline cnp.ndarray zeros(Py_ssize_t size):
    cdef cnp.npy_intp length = size
    return cnp.PyArray_ZEROS(1, &length, cnp.NPY_FLOAT64, 0)


cdef inline cnp.ndarray aligned_zeros(tuple sizes):
    """Zeros on up to three axes that start on a cache line, so that no vector straddles two."""
    cdef cnp.npy_intp shape[3]
    cdef int axis, n_axes = min(len(sizes), 3)
    for axis in range(n_axes):
        shape[axis] = sizes[axis]
    cdef cnp.ndarray owner = zeros(cnp.PyArray_MultiplyList(shape, n_axes) + 8)
    cdef void* start = <void*> ((<uintptr_t> cnp.PyArray_DATA(owner) + 63) & ~(<uintptr_t> 63))
    cdef cnp.ndarray result = cnp.PyArray_SimpleNewFromData(n_axes, shape, cnp.NPY_FLOAT64, start)
    cnp.set_array_base(result, owner)
    return result


cdef inline cnp.ndarray empty(Py_ssize_t size):
    cdef cnp.npy_intp length = size
    return cnp.PyArray_EMPTY(1, &length, cnp.NPY_FLOAT64, 0)


cdef inline double* data_of(cnp.ndarray array) noexcept:
    return <double*> cnp.PyArray_DATA(array)


cdef inline int describe(cnp.ndarray array, int axis, Strided* out) except -1:
    """Describe the first vector that runs along `axis`."""
    cdef int dtype = cnp.PyArray_TYPE(array)
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(array)
    cdef int width = 0 if size == 1 else 1 if size == 2 else 2 if size == 4 else 3
    if not cnp.PyArray_ISBEHAVED_RO(array):
        raise ValueError("expected an aligned array in native byte order")
    if dtype == cnp.NPY_FLOAT64 or dtype == cnp.NPY_FLOAT32:
        out.kind = FLOAT64 if size == 8 else FLOAT32
    elif cnp.PyTypeNum_ISSIGNED(dtype):
        out.kind = <Kind> (<int> INT8 + width)
    elif cnp.PyTypeNum_ISUNSIGNED(dtype) or dtype == cnp.NPY_BOOL:
        out.kind = <Kind> (<int> UINT8 + width)
    else:
        raise TypeError(f"expected real numbers, got {array.dtype}")
    out.data = <const char*> cnp.PyArray_DATA(array)
    out.step = cnp.PyArray_STRIDE(array, axis) // size
    return 0


cdef inline int describe_vector(cnp.ndarray array, Py_ssize_t size, Strided* out) except -1:
    if array is None or cnp.PyArray_NDIM(array) != 1 or cnp.PyArray_DIM(array, 0) != size:
        raise ValueError(f"expected a vector of {size} values")
    return describe(array, 0, out)


cdef inline double* allocate(Py_ssize_t count) noexcept nogil:
    """Zeroed doubles on a cache line boundary, or NULL. Give them back with `release`."""
    cdef void* block = calloc(count + 8, sizeof(double))
    if block == NULL:
        return NULL
    cdef void** aligned = <void**> ((<uintptr_t> block + 64) & ~(<uintptr_t> 63))
    (aligned - 1)[0] = block
    return <double*> aligned


cdef inline void release(double* values) noexcept nogil:
    if values != NULL:
        free((<void**> values - 1)[0])
