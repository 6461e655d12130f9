"""Brief waits that keep a thread awake, since waking one takes longer than a small share of work.

A thread that finds the GIL held goes to sleep. So the pool's threads first wait here for a turn.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport monotonic_ns
from libc.stdint cimport int64_t

cdef extern from "pythread.h" nogil:
    ctypedef void* PyThread_type_lock
    enum: PY_LOCK_ACQUIRED
    PyThread_type_lock PyThread_allocate_lock()
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int signals)
    void PyThread_release_lock(PyThread_type_lock lock)
    void PyThread_free_lock(PyThread_type_lock lock)

cdef extern from * nogil:
    """
    #if defined(__x86_64__)
    #define relax() __builtin_ia32_pause()
    #else
    #define relax()
    #endif
    """
    void relax()
    enum: ORDERED "__ATOMIC_SEQ_CST"
    enum: RELAXED "__ATOMIC_RELAXED"
    int peek "__atomic_load_n" (int* place, int order)
    void put "__atomic_store_n" (int* place, int value, int order)
    int swap "__atomic_exchange_n" (int* place, int value, int order)
    int add "__atomic_fetch_add" (int* place, int value, int order)

cdef enum:
    # Nanoseconds: about the Python code before a kernel, and that between two passes.
    TURN_WAIT = 25_000
    BELL_WAIT = 150_000

cdef int is_free = 1


cdef inline bint _turns_positive(int* value, int64_t deadline) noexcept nogil:
    while peek(value, RELAXED) <= 0:
        if monotonic_ns() > deadline:
            return False
        relax()
    return True


cdef void give_turn() noexcept nogil:
    put(&is_free, 1, RELAXED)


cdef void take_turn() noexcept nogil:
    if swap(&is_free, 0, RELAXED):
        return
    cdef int64_t deadline = monotonic_ns() + TURN_WAIT
    while _turns_positive(&is_free, deadline) and not swap(&is_free, 0, RELAXED):
        pass


@cython.final
@cython.auto_pickle(False)
cdef class Bell:
    """A semaphore for one waiting thread. It cannot be used again once a wait is interrupted."""

    # -1 while the waiter sleeps on the lock.
    cdef int rings
    cdef PyThread_type_lock lock

    def __cinit__(self):
        self.lock = PyThread_allocate_lock()
        if self.lock == NULL:
            raise MemoryError()
        PyThread_acquire_lock_timed(self.lock, 0, False)

    def __dealloc__(self):
        if self.lock:
            PyThread_acquire_lock_timed(self.lock, 0, False)
            PyThread_release_lock(self.lock)
            PyThread_free_lock(self.lock)

    def ring(self):
        if add(&self.rings, 1, ORDERED) < 0:
            PyThread_release_lock(self.lock)

    def wait(self):
        with nogil:
            give_turn()
            _turns_positive(&self.rings, monotonic_ns() + BELL_WAIT)
            if add(&self.rings, -1, ORDERED) <= 0:
                while PyThread_acquire_lock_timed(self.lock, -1, True) != PY_LOCK_ACQUIRED:
                    with gil:
                        PyErr_CheckSignals()
            take_turn()
