# Inverse links. Each gives the mean and its complement in logs too, which keeps the tails exact.
# The functions are inlined, so a caller pays only for the fields that it reads.

from libc.math cimport erfc

from fastglm.core._vector cimport (
    LANES, at_least, at_most, exp, exp_and_expm1, if_less, if_positive, load, log, log1p,
    magnitude, splat, store, vec,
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


cdef inline Mean _probit(vec eta) noexcept nogil:
    # F(-a) = density(a) / hazard(a). Past a = 30 both underflow soon, and the hazard is
    # Laplace's continued fraction a + 1/(a + 2/(a + 3/(a + ...))).
    cdef vec a = magnitude(eta)
    cdef vec log_density = -0.5 * a * a - 0.9189385332046728
    cdef vec density = exp(log_density)
    cdef double lanes[LANES]
    cdef int i
    store(lanes, a)
    for i in range(LANES):
        lanes[i] = 0.5 * erfc(lanes[i] * 0.7071067811865476)
    cdef Side large, small
    cdef vec far = at_least(a, splat(30))
    cdef vec excess = splat(0)
    for i in range(6, 0, -1):
        excess = splat(i) / (far + excess)
    small.value = load(lanes)
    small.slope = if_less(a, splat(30), density / small.value, a + excess)
    small.log = log_density - log(small.slope)
    small.bend = small.slope * if_less(a, splat(30), small.slope - a, excess)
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
