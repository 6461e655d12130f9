cimport cython
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy, memset


@cython.final
cdef class Growing:
    cdef char* data
    cdef Py_ssize_t size, capacity

    cdef int enlarge(self, Py_ssize_t extra) except -1 nogil
    cdef as_array(self, int dtype, Py_ssize_t item_size)


cdef inline char* room_for(Growing buffer, Py_ssize_t extra) except NULL nogil:
    """The end of the buffer, with at least this many bytes free after it."""
    if buffer.size + extra >= buffer.capacity:
        buffer.enlarge(extra)
    return buffer.data + buffer.size


cdef inline char* extend(Growing buffer, Py_ssize_t extra) except NULL nogil:
    cdef char* end = room_for(buffer, extra)
    buffer.size += extra
    return end


# A name is a record of 8-byte words: its length in bytes, with its number in the upper half once
# it has one; then its UTF-8 text. Zeros pad it to a multiple of four words, so that for most names
# the loops that hash and compare run exactly once.
cdef inline Py_ssize_t record_words(uint64_t header) noexcept nogil:
    return 4 * (((header & 0xffffffffu) + 39) >> 5)


@cython.final
cdef class Vocabulary:
    cdef Growing records
    cdef uint64_t* slots
    cdef Py_ssize_t n_slots, count

    cdef int number(
        self, const uint64_t* names, Py_ssize_t count, int32_t* numbers, bint learn
    ) except -1 nogil
    cdef _learn(self, names)
    cdef int _resize(self, Py_ssize_t n_slots) except -1 nogil


@cython.final
cdef class Names:
    cdef Vocabulary vocabulary
    cdef bint learn
    cdef Growing waiting, numbers
    cdef Py_ssize_t n_waiting, count

    cdef int look_up(self) except -1 nogil


cdef struct Text:
    const char* data
    Py_ssize_t size


cdef extern from "Python.h":
    const char* PyUnicode_AsUTF8AndSize(object text, Py_ssize_t* size) except NULL
    bint PyUnicode_IS_COMPACT_ASCII(object text)
    void* PyUnicode_DATA(object text)
    Py_ssize_t PyUnicode_GET_LENGTH(object text)


cdef inline int read_text(object string, Text* text) except -1:
    """The UTF-8 of a str, which lasts as long as it does."""
    if PyUnicode_IS_COMPACT_ASCII(string):
        text.data, text.size = <const char*> PyUnicode_DATA(string), PyUnicode_GET_LENGTH(string)
    else:
        text.data = PyUnicode_AsUTF8AndSize(string, &text.size)
    return 0


cdef inline int append(Growing buffer, Text text) except -1 nogil:
    memcpy(extend(buffer, text.size), text.data, text.size)
    return 0


cdef enum:
    SPARE = 64  # bytes that writing a name may touch beyond its text


cdef inline char* open_name(Names names, Py_ssize_t most) except NULL nogil:
    """Where to write a name of up to so many bytes."""
    if most >> 31:
        with gil:
            raise ValueError("has a feature name of more than 2 GB")
    return room_for(names.waiting, most + SPARE) + 8


cdef inline void close_name(Names names, char* start, char* end) noexcept nogil:
    memset(end, 0, 32)
    (<uint64_t*> start - 1)[0] = end - start
    names.waiting.size += 8 * record_words(end - start)
    names.n_waiting, names.count = names.n_waiting + 1, names.count + 1


cdef inline char* write(char* target, Text text) noexcept nogil:
    memcpy(target, text.data, text.size)
    return target + text.size
