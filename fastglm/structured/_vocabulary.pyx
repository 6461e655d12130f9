"""Numbers for attribute names, found without the GIL and without making Python strings."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy

from fastglm.core._vector cimport prefetch

cnp.import_array()

cdef enum:
    # Names are looked up this many at a time, so that their cache misses overlap.
    BLOCK = 32

# A slot holds the top bits of a name's hash, then one more than the place of its record.
cdef uint64_t PLACE_BITS = (<uint64_t> 1 << 40) - 1


@cython.final
@cython.auto_pickle(False)
cdef class Growing:
    """Bytes that grow at the end."""

    def __dealloc__(self):
        free(self.data)

    cdef int enlarge(self, Py_ssize_t extra) except -1 nogil:
        cdef Py_ssize_t capacity = 2 * (self.size + extra) + 4096
        cdef void* moved = realloc(self.data, capacity)
        if moved == NULL:
            raise MemoryError()
        self.data, self.capacity = <char*> moved, capacity
        return 0

    cdef as_array(self, int dtype, Py_ssize_t item_size):
        """A view, after which the buffer must not grow."""
        cdef cnp.npy_intp count = self.size // item_size
        room_for(self, 0)
        cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(1, &count, dtype, self.data)
        cnp.set_array_base(array, self)
        return array


cdef inline uint64_t _mix(uint64_t state, uint64_t word) noexcept nogil:
    state = (state ^ word) * 0x9e3779b97f4a7c15ull
    return state ^ (state >> 32)


cdef inline uint64_t _hash(const uint64_t* record) noexcept nogil:
    cdef uint64_t state = _mix(_mix(_mix(record[1], record[0] << 32), record[2]), record[3])
    cdef Py_ssize_t i
    for i in range(4, record_words(record[0])):
        state = _mix(state, record[i])
    return _mix(state, 0)


cdef inline bint _same(const uint64_t* name, const uint64_t* record) noexcept nogil:
    cdef uint64_t difference = (name[0] ^ record[0]) << 32
    cdef Py_ssize_t i
    for i in range(1, 4):
        difference |= name[i] ^ record[i]
    for i in range(4, 0 if difference else record_words(name[0])):
        difference |= name[i] ^ record[i]
    return not difference


@cython.final
cdef class Vocabulary:
    """Distinct names, numbered from 0 in the order in which they came."""

    def __cinit__(self, names=()):
        self.records = Growing()
        self._resize(4 * BLOCK)
        self._learn(names)

    def __dealloc__(self):
        free(self.slots)

    def __len__(self):
        return self.count

    def __reduce__(self):
        return Vocabulary, (self.names(),)

    def names(self):
        cdef const uint64_t* record = <const uint64_t*> self.records.data
        cdef list names = []
        for _ in range(self.count):
            names.append((<const char*> (record + 1))[:record[0] & 0xffffffffu].decode("utf-8"))
            record += record_words(record[0])
        return names

    cdef _learn(self, names):
        cdef Names asked = Names(self, True)
        cdef Text text
        cdef char* start
        for name in names:
            if not isinstance(name, str):
                raise TypeError(f"a name must be text, not {name!r}")
            read_text(name, &text)
            start = open_name(asked, text.size)
            close_name(asked, start, write(start, text))
        asked.look_up()

    cdef int _resize(self, Py_ssize_t n_slots) except -1 nogil:
        cdef uint64_t* slots = <uint64_t*> calloc(n_slots, 8)
        cdef const uint64_t* records = <const uint64_t*> self.records.data
        cdef uint64_t code, at, place = 0
        if slots == NULL or n_slots >> 33:
            free(slots)
            raise MemoryError()
        for _ in range(self.count):
            at = code = _hash(records + place)
            while slots[at & (n_slots - 1)]:
                at += 1
            slots[at & (n_slots - 1)] = (code & ~PLACE_BITS) | (place + 1)
            place += record_words(records[place])
        free(self.slots)
        self.slots, self.n_slots = slots, n_slots
        return 0

    cdef int number(
        self, const uint64_t* names, Py_ssize_t count, int32_t* numbers, bint learn
    ) except -1 nogil:
        cdef uint64_t codes[BLOCK]
        cdef uint64_t at, slot, mask
        cdef const uint64_t* name
        cdef uint64_t* record
        cdef Py_ssize_t i, size, words
        while count:
            size = min(count, BLOCK)
            if learn and 2 * (self.count + size) > self.n_slots:
                self._resize(2 * self.n_slots)
            name, mask = names, self.n_slots - 1
            for i in range(size):
                codes[i] = _hash(name)
                prefetch(self.slots + (codes[i] & mask))
                name += record_words(name[0])
            for i in range(size):
                prefetch(self.records.data + 8 * (self.slots[codes[i] & mask] & PLACE_BITS))
            for i in range(size):
                at, words, numbers[i] = codes[i], record_words(names[0]), -1
                slot = self.slots[at & mask]
                while slot:
                    record = <uint64_t*> self.records.data + (slot & PLACE_BITS) - 1
                    if (slot ^ codes[i]) <= PLACE_BITS and _same(names, record):
                        numbers[i] = record[0] >> 32
                        break
                    at += 1
                    slot = self.slots[at & mask]
                if learn and not slot:
                    slot = (codes[i] & ~PLACE_BITS) | (self.records.size // 8 + 1)
                    record = <uint64_t*> extend(self.records, 8 * words)
                    memcpy(record, names, 8 * words)
                    record[0] |= <uint64_t> self.count << 32
                    self.slots[at & mask], numbers[i] = slot, self.count
                    self.count += 1
                names += words
            count, numbers = count - size, numbers + size
        return 0


@cython.final
@cython.auto_pickle(False)
cdef class Names:
    """Names on their way to a vocabulary, and the numbers of those that have been there."""

    def __cinit__(self, Vocabulary vocabulary not None, bint learn):
        self.vocabulary, self.learn = vocabulary, learn
        self.waiting, self.numbers = Growing(), Growing()

    cdef int look_up(self) except -1 nogil:
        cdef int32_t* numbers = <int32_t*> extend(self.numbers, 4 * self.n_waiting)
        self.vocabulary.number(
            <const uint64_t*> self.waiting.data, self.n_waiting, numbers, self.learn
        )
        self.waiting.size = self.n_waiting = 0
        return 0
