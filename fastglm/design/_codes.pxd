from libc.stdint cimport int8_t, int16_t, int32_t, int64_t

from fastglm.core._arrays cimport INT32, Strided

ctypedef fused code:
    int8_t
    int16_t
    int32_t
    int64_t


cdef inline Py_ssize_t index_at(const Strided* x, Py_ssize_t i) noexcept nogil:
    return (<const int32_t*> x.data)[i] if x.kind == INT32 else (<const int64_t*> x.data)[i]


cdef bint within(
    const Strided* x, Py_ssize_t start, Py_ssize_t stop, int64_t low, int64_t high
) noexcept nogil
cdef bint never_falls(const Strided* x, Py_ssize_t size) noexcept nogil
cdef Py_ssize_t count_descents(const Strided* x, Py_ssize_t size) noexcept nogil
cdef bint rows_ascend(
    const Strided* indptr, const Strided* indices, Py_ssize_t n_rows
) noexcept nogil
