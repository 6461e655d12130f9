cimport numpy as cnp


cdef class Sums:
    cdef readonly cnp.ndarray gradient_array, diagonal_array, touched_array
    cdef public double loss
    cdef object weights_array
    cdef Py_ssize_t n_examples, size, n_groups
    cdef const double* weights
    cdef double* gradient
    # NULL unless the Hessian's diagonal is wanted.
    cdef double* diagonal
    cdef public bint perceptron
    # In stochastic training: the examples' order, and the groups of weights that a batch touched.
    cdef object order_array, stamps_array
    cdef const Py_ssize_t* order
    cdef Py_ssize_t* touched
    cdef Py_ssize_t* stamps
    cdef Py_ssize_t n_touched, stamp

    cdef int set_up(self, weights, Py_ssize_t size, Py_ssize_t n_groups, Py_ssize_t n) except -1
    cdef void begin(self) noexcept nogil
    cdef void add_example(self, Py_ssize_t example) noexcept nogil
    cdef void touch_example(self, Py_ssize_t example) noexcept nogil
    cdef void finish(self) noexcept nogil


cdef inline void touch(Sums sums, Py_ssize_t group) noexcept nogil:
    # Written every time and kept only if new, since a branch here cannot be predicted.
    sums.touched[sums.n_touched] = group
    sums.n_touched += sums.stamps[group] != sums.stamp
    sums.stamps[group] = sums.stamp
