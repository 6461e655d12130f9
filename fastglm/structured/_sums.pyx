"""One thread's share of a loss and its gradient, over any kind of example."""

cimport cython
cimport numpy as cnp
from libc.string cimport memset

from fastglm.core._arrays cimport aligned_zeros, data_of, doubles, indices_below, writable_doubles

import numpy as np

cnp.import_array()


def zeros_on_a_line(Py_ssize_t size):
    return aligned_zeros((size,))


cdef double _add_batch(void* context, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """Add to the gradient, list the groups that it touches, and return their number."""
    cdef Py_ssize_t i
    (<Sums> context).n_touched, (<Sums> context).stamp = 0, (<Sums> context).stamp + 1
    (<Sums> context).begin()
    for i in range(start, start + count):
        (<Sums> context).add_example((<Sums> context).order[i])
    (<Sums> context).finish()
    return (<Sums> context).n_touched


@cython.auto_pickle(False)
cdef class Sums:
    """Subclasses say what an example adds. The weights are read in place at each call.

    Weights come in groups, such as all those of one attribute, which are touched together.
    """

    cdef int set_up(self, weights, Py_ssize_t size, Py_ssize_t n_groups, Py_ssize_t n) except -1:
        self.weights, self.weights_array = doubles(weights, size), weights
        self.size, self.n_groups, self.n_examples = size, n_groups, n
        self.gradient_array = zeros_on_a_line(size)
        self.gradient = data_of(self.gradient_array)
        return 0

    cdef void begin(self) noexcept nogil:
        pass

    cdef void add_example(self, Py_ssize_t example) noexcept nogil:
        pass

    cdef void touch_example(self, Py_ssize_t example) noexcept nogil:
        pass

    cdef void finish(self) noexcept nogil:
        pass

    def clear(self, bint with_diagonal):
        self.loss, self.diagonal, self.diagonal_array = 0, NULL, None
        if with_diagonal:
            self.diagonal_array = zeros_on_a_line(self.size)
            self.diagonal = data_of(self.diagonal_array)
        with nogil:
            memset(self.gradient, 0, 8 * self.size)

    def add(self, Py_ssize_t start, Py_ssize_t stop):
        cdef Py_ssize_t example
        if not 0 <= start <= stop <= self.n_examples:
            raise IndexError(f"there are {self.n_examples} examples")
        with nogil:
            self.begin()
            for example in range(start, stop):
                self.n_touched, self.stamp = 0, self.stamp + 1
                self.add_example(example)
            self.finish()

    def batches(self, order):
        """The address of a C function (context, start in `order`, count), and its context."""
        if len(order) != self.n_examples:
            raise ValueError(f"expected the order of {self.n_examples} examples")
        self.order, self.order_array = indices_below(order, self.n_examples), order
        self.touched_array = np.zeros(self.n_groups + 1, np.intp)
        self.stamps_array = np.zeros(self.n_groups, np.intp)
        self.touched = <Py_ssize_t*> cnp.PyArray_DATA(self.touched_array)
        self.stamps = <Py_ssize_t*> cnp.PyArray_DATA(self.stamps_array)
        return <Py_ssize_t> &_add_batch, <Py_ssize_t> <void*> self

    def count_touches(self, Py_ssize_t batch_size):
        """After `batches`: how many of the batches touch each group."""
        if self.order == NULL or batch_size < 1:
            raise ValueError("there are no batches")
        cdef cnp.ndarray result = np.zeros(self.n_groups)
        cdef double* counts = data_of(result)
        cdef Py_ssize_t i, j
        with nogil:
            for i in range(self.n_examples):
                self.n_touched, self.stamp = 0, self.stamp + (i % batch_size == 0)
                self.touch_example(self.order[i])
                for j in range(self.n_touched):
                    counts[self.touched[j]] += 1
        return result

    def collect(self, cells, gradient, diagonal):
        """Add these cells of the sums to shorter vectors. The diagonal may be None."""
        cdef Py_ssize_t i, count = len(cells)
        cdef const Py_ssize_t* cell = indices_below(cells, self.size)
        cdef double* out = writable_doubles(gradient, count)
        for i in range(count):
            out[i] += self.gradient[cell[i]]
        if diagonal is not None and self.diagonal:
            out = writable_doubles(diagonal, count)
            for i in range(count):
                out[i] += self.diagonal[cell[i]]
