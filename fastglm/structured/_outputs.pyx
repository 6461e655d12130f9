"""The usual output of a feature function, a dict of plain numbers."""

from cpython cimport array
from libc.math cimport isfinite


def append_plain(
    dict output not None, dict number_of not None, bint learn, array.array numbers not None,
    array.array values not None,
):
    """Append the known features that are not zero. If one needs a closer look, say False instead.

    With `learn`, new names get the next numbers.
    """
    cdef Py_ssize_t start = len(numbers), size = start, room = start + len(output)
    cdef bint is_plain = True
    cdef double x
    if numbers.ob_descr.itemsize != 4 or values.ob_descr.itemsize != 8 or len(values) != start:
        raise ValueError("expected as many ints as doubles")
    array.resize_smart(numbers, room)
    array.resize_smart(values, room)
    try:
        for name, value in output.items():
            number = number_of.get(name)
            is_plain = type(value) is float or type(value) is bool or (
                type(value) is int and -10**9 < value < 10**9
            )
            x = value if is_plain else 0
            is_plain = is_plain and isfinite(x) and size < room
            if not is_plain:
                break
            if learn and number is None:
                number = number_of[name] = len(number_of)
            if x and number is not None:
                numbers.data.as_ints[size], values.data.as_doubles[size] = number, x
                size += 1
    finally:
        array.resize_smart(numbers, size if is_plain else start)
        array.resize_smart(values, size if is_plain else start)
    return is_plain
