# Inverse links. Each gives the mean and its complement in logs too, which keeps the tails exact.
# The functions are inlined, so a caller pays only for the fields that it reads.

from fastglm.core._vector cimport (
    at_most, exp, exp_and_expm1, if_less, if_positive, log, log1p, magnitude, splat, vec,
)

cdef enum Link:
    IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG, INVERSE, SQRT


cdef struct Side:
    vec value
    vec log
    vec slope  # d log / d eta
    vec bend  # -d^2 log / d eta^2, set only by the links to a probability


cdef struct Mean:
    Side mean
    Side rest  # 1 - mean
    vec slope  # d mean / d eta


cdef inline Side choose_side(vec eta, Side positive, Side negative) noexcept nogil:
    cdef Side side
    side.value = if_positive(eta, positive.value, negative.value)
    side.log = if_positive(eta, positive.log, negative.log)
    side.slope = if_positive(eta, positive.slope, negative.slope)
    side.bend = if_positive(eta, positive.bend, negative.bend)
    return side


cdef inline Mean _symmetric(vec eta, Side large, Side small) noexcept nogil:
    """From F(|eta|) and F(-|eta|), for a distribution function with F(-x) = 1 - F(x)."""
    cdef Mean m
    m.mean = choose_side(eta, large, small)
    m.rest = choose_side(eta, small, large)
    m.rest.slope = -m.rest.slope
    m.slope = large.value * large.slope
    return m


cdef inline Mean _logit(vec eta) noexcept nogil:
    # F(a) = 1 / (1 + e^-a)
    cdef vec a = magnitude(eta)
    cdef vec tail = exp(-a)
    cdef Side large, small
    large.value = splat(1) / (1. + tail)
    small.value = tail * large.value
    large.log = -log1p(tail)
    small.log = large.log - a
    large.slope, small.slope = small.value, large.value
    large.bend = large.value * small.value
    small.bend = large.bend
    return _symmetric(eta, large, small)


cdef inline vec _hazard_excess(vec a) noexcept nogil:
    """density(a) / F(-a) - a for the normal distribution and a >= 0, to within 1e-15 of it."""
    # (a + 4) times this is smooth in t = (a - 4) / (a + 4). These are the coefficients, from the
    # constant up, of the polynomial that equals it at 28 Chebyshev points.
    cdef double[28] c = [
        1.8048571559157687, -1.1822045015192797, 0.40195670380623516, 0.06751792792283014,
        -0.13822449147914684, 0.0337036676512472, 0.0316565274896319, -0.020800454273858873,
        -0.004488589888986743, 0.00796141079607631, -0.00037358598026898405, -0.0024857901680142395,
        0.0005948560376954562, 0.0006654877420034621, -0.0002892919343453747,
        -0.0001503099414745899, 0.00010488780723204895, 2.5559015582861455e-05,
        -3.170894333965478e-05, -1.4060247434863265e-06, 8.114491573713766e-06,
        -1.1708386948108753e-06, -1.6907513438144842e-06, 5.856091601311411e-07,
        2.5575598560518874e-07, -1.4360935380845031e-07, -2.0720960346813525e-08,
        1.6032788795386732e-08,
    ]
    cdef vec u = splat(1) / (a + 4.)
    cdef vec t = 1. - 8. * u
    cdef vec t2 = t * t
    cdef vec total = splat(0)
    cdef int i
    for i in range(24, -1, -4):
        total = total * (t2 * t2) + ((c[i] + t * c[i + 1]) + t2 * (c[i + 2] + t * c[i + 3]))
    return total * u


cdef inline Mean _probit(vec eta) noexcept nogil:
    # F(-a) = density(a) / hazard(a)
    cdef vec a = magnitude(eta)
    cdef vec log_density = -0.5 * a * a - 0.9189385332046728
    cdef vec density = exp(log_density)
    cdef vec excess = _hazard_excess(a)
    cdef Side large, small
    small.slope = a + excess
    small.value = density / small.slope
    small.log = log_density - log(small.slope)
    small.bend = small.slope * excess
    large.value = 1. - small.value
    large.log = log1p(-small.value)
    large.slope = density / large.value
    large.bend = large.slope * (large.slope + a)
    return _symmetric(eta, large, small)


cdef inline Mean _cloglog(vec eta) noexcept nogil:
    # 1 - mean = exp(-u),  u = e^eta
    cdef Mean m
    cdef vec u = exp(at_most(eta, splat(600)))
    cdef vec minus_mean
    m.rest.value = exp_and_expm1(-u, &minus_mean)
    m.rest.log, m.rest.slope, m.rest.bend = -u, -u, u
    m.slope = u * m.rest.value
    m.mean.value = -minus_mean
    m.mean.log = if_less(
        eta, splat(-40), eta, if_positive(eta, log1p(-m.rest.value), log(m.mean.value))
    )
    m.mean.slope = if_less(eta, splat(-40), splat(1), m.slope / m.mean.value)
    m.mean.bend = if_less(
        eta, splat(-12), u * (0.5 - u * (1 / 6.)), m.mean.slope * (u + m.mean.slope - 1.)
    )
    return m


cdef inline Mean inverse_link(Link link, vec eta) noexcept nogil:
    """Logs are NaN where the mean or its complement is negative."""
    cdef Mean m
    cdef vec minus_rest
    if link == LOGIT:
        return _logit(eta)
    if link == PROBIT:
        return _probit(eta)
    if link == CLOGLOG:
        return _cloglog(eta)
    if link == LOG:
        m.mean.value = exp_and_expm1(eta, &minus_rest)
        m.mean.log, m.mean.slope, m.slope = eta, splat(1), m.mean.value
    else:
        if link == IDENTITY:
            m.mean.value, m.slope = eta, splat(1)
        elif link == INVERSE:
            m.mean.value = splat(1) / eta
            m.slope = -m.mean.value * m.mean.value
        else:
            m.mean.value, m.slope = eta * eta, 2. * eta
        m.mean.log = 2. * log(eta) if link == SQRT else log(m.mean.value)
        m.mean.slope = m.slope / m.mean.value
        minus_rest = m.mean.value - 1.
    m.rest.value = -minus_rest
    m.rest.log = if_less(m.mean.value, splat(0.5), log1p(-m.mean.value), log(m.rest.value))
    m.rest.slope = m.slope / minus_rest
    m.mean.bend, m.rest.bend = splat(0), splat(0)
    return m
