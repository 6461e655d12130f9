# A kernel of the pool gives its turn just after it lets go of the GIL, and takes one just before
# it wants it back. Turns only advise: nothing is wrong if one is left out.
cdef void give_turn() noexcept nogil
cdef void take_turn() noexcept nogil
