# Vector arithmetic: the primitives of vector.h, and exp and log built on them.

from libc.math cimport INFINITY, NAN


cdef extern from "vector.h" nogil:
    # LANES doubles. Declared as a number so that Cython passes + - * / through to C.
    ctypedef double vec
    enum: LANES

    vec load(const double* source)
    void store(double* target, vec x)
    vec load_first(const double* source, Py_ssize_t count)
    void store_first(double* target, vec x, Py_ssize_t count)
    vec splat(double x)
    double lane_sum(vec x)
    double sum_of_few(const double* source, Py_ssize_t count)
    double lane_max(vec x)
    vec larger(vec a, vec b)
    vec if_less(vec a, vec b, vec yes, vec no)
    vec low_bits_as_exponent(vec x)
    vec mantissa_of(vec x)
    vec exponent_of(vec x)
    void prefetch(const void* address)
    void transpose(const double** rows, Py_ssize_t at, double* target, Py_ssize_t step)
    void transpose_less(
        const double** rows, Py_ssize_t at, vec shift, double* target, Py_ssize_t step
    )

    # 2 * LANES floats.
    ctypedef float fvec
    fvec fload(const float* source)
    void fstore(float* target, fvec x)
    fvec fsplat(float x)
    fvec fif_less(fvec a, fvec b, fvec yes, fvec no)


cdef inline Py_ssize_t padded(Py_ssize_t count) noexcept nogil:
    """Round up to whole cache lines of doubles, which are whole vectors in every build."""
    return (count + 7) & ~7


cdef inline vec if_positive(vec x, vec yes, vec no) noexcept nogil:
    return if_less(splat(0), x, yes, no)


cdef inline vec at_least(vec x, vec floor) noexcept nogil:
    """max(x, floor); a NaN in x is kept."""
    return if_less(x, floor, floor, x)


cdef inline vec at_most(vec x, vec ceiling) noexcept nogil:
    """min(x, ceiling); a NaN in x is kept."""
    return if_less(ceiling, x, ceiling, x)


cdef inline vec is_number(vec x) noexcept nogil:
    """1, or 0 for NaN."""
    return if_less(x, splat(1), splat(1), if_less(splat(0), x, splat(1), splat(0)))


cdef inline vec magnitude(vec x) noexcept nogil:
    return at_least(x, -x)


cdef inline vec _plus_log2_times(vec x, vec n) noexcept nogil:
    # ln 2 in two parts; the first has few enough bits for n times it to be exact.
    return (x + n * 0.693145751953125) + n * 1.4286068203094173e-06


cdef inline vec exp_and_expm1(vec x, vec* minus_one) noexcept nogil:
    """exp(x), flushed to 0 below -708 so that no subnormal slows later sums, and exp(x) - 1."""
    # x = n ln 2 + r with |r| <= ln 2 / 2;  exp(x) = 2^n (1 + q),  q = r + r^2/2! + ... + r^13/13!
    cdef double rounder = 6755399441055744.0 + 1022  # 1.5 * 2^52, plus the bias of 2^(n - 1)
    cdef vec bounded = at_most(at_least(x, splat(-708)), splat(710))
    cdef vec rounded = bounded * 1.4426950408889634 + rounder
    cdef vec r = _plus_log2_times(bounded, rounder - rounded)
    cdef vec r2 = r * r
    cdef vec r4 = r2 * r2
    cdef vec low = (1 / 2. + r * (1 / 6.)) + r2 * (1 / 24. + r * (1 / 120.))
    cdef vec middle = (1 / 720. + r * (1 / 5040.)) + r2 * (1 / 40320. + r * (1 / 362880.))
    cdef vec high = (
        (1 / 3628800. + r * (1 / 39916800.)) + r2 * (1 / 479001600. + r * (1 / 6227020800.))
    )
    cdef vec q = r + r2 * (low + r4 * (middle + r4 * high))
    cdef vec half_scale = low_bits_as_exponent(rounded)
    minus_one[0] = 2. * (half_scale * q + (half_scale - 0.5))
    return if_less(x, splat(-708), splat(0), (2. + 2. * q) * half_scale)


cdef inline vec exp(vec x) noexcept nogil:
    cdef vec unused
    return exp_and_expm1(x, &unused)


cdef inline vec log(vec x) noexcept nogil:
    # x = 2^n m with m within a factor sqrt 2 of 1;  s = (m - 1) / (m + 1)
    # log m = 2 atanh s = f - s (f - 2 s^2/3 - 2 s^4/5 - ...),  f = m - 1
    cdef vec smallest_normal = splat(2.2250738585072014e-308)
    cdef vec root_two = splat(1.4142135623730951)
    cdef vec normal = if_less(x, smallest_normal, x * 18014398509481984., x)
    cdef vec m = mantissa_of(normal)
    cdef vec n = exponent_of(normal) - if_less(x, smallest_normal, splat(54), splat(0))
    n = if_less(m, root_two, n, n + 1.)
    cdef vec f = if_less(m, root_two, m, 0.5 * m) - 1.
    cdef vec s = f / (2. + f)
    cdef vec z = s * s
    cdef vec z2 = z * z
    cdef vec z4 = z2 * z2
    cdef vec low = (2 / 3. + z * (2 / 5.)) + z2 * (2 / 7. + z * (2 / 9.))
    cdef vec middle = (2 / 11. + z * (2 / 13.)) + z2 * (2 / 15. + z * (2 / 17.))
    cdef vec series = z * (low + z4 * (middle + z4 * (2 / 19. + z * (2 / 21.))))
    cdef vec result = _plus_log2_times(f - s * (f - series), n)
    result = if_positive(x, result, if_less(x, splat(0), splat(NAN), splat(-INFINITY)))
    return if_less(x, splat(INFINITY), result, x)


cdef inline vec log1p(vec x) noexcept nogil:
    # The second term restores what rounding 1 + x lost; it only matters near x = 0.
    cdef vec u = 1. + x
    return log(u) + if_less(magnitude(x), splat(0.5), (x - (u - 1.)) * (1. - x), splat(0))
