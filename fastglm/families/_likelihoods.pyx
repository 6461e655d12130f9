"""Each family's loss, gradient and curvature in the linear predictor, over a tile of rows."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, expm1

from fastglm.core._arrays cimport data_of, doubles, writable_doubles, zeros
from fastglm.core._vector cimport (
    LANES, at_least, exp, exp_and_expm1, if_less, if_positive, lane_sum, load, log, log1p,
    load_first, magnitude, padded, splat, store, vec,
)
from fastglm.families._links cimport (
    CLOGLOG, IDENTITY, LOG, LOGIT, PROBIT, Link, Mean, Side, choose_side, inverse_link,
)

import numpy as np

cnp.import_array()

LINKS = ("identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt")


cdef inline vec _put(
    const Rows* rows, Py_ssize_t row, Py_ssize_t at, vec loss, vec gradient, vec curvature
) noexcept nogil:
    cdef vec weight = load(rows.weights + row)
    store(rows.gradient + at, weight * gradient)
    store(rows.curvature + at, weight * curvature)
    return weight * loss


cdef inline double _gaussian_with(const Rows* rows, Link link) noexcept nogil:
    # loss = (mu - y)^2 / 2, for each target
    cdef vec error, total = splat(0)
    cdef Py_ssize_t c, i, at
    cdef Mean m
    for c in range(rows.predictors):
        for i in range(rows.count // LANES):
            at = c * rows.step + i * LANES
            m = inverse_link(link, load(rows.eta + at))
            error = m.mean.value - load(rows.y + at)
            total = total + _put(
                rows, i * LANES, at, 0.5 * error * error, error * m.slope, m.slope * m.slope
            )
    return lane_sum(total)


cdef double _gaussian(const Rows* rows, const Parameters* parameters) noexcept nogil:
    if parameters.link == IDENTITY:
        return _gaussian_with(rows, IDENTITY)
    return _gaussian_with(rows, parameters.link)


cdef inline vec _x_log_x(vec x) noexcept nogil:
    return if_positive(x, x * log(x), splat(0))


cdef inline double _binomial_with(const Rows* rows, Link link, bint observed) noexcept nogil:
    # loss = y log(y / mu) + (1 - y) log((1 - y) / (1 - mu))
    cdef vec y, no, curvature, total = splat(0), fractions = splat(0)
    cdef Py_ssize_t i, at
    cdef Mean m
    for i in range(rows.count // LANES):
        at = i * LANES
        m = inverse_link(link, load(rows.eta + at))
        y = load(rows.y + at)
        no = 1. - y
        fractions = fractions + y * no
        curvature = y * m.mean.bend + no * m.rest.bend if observed else -m.mean.slope * m.rest.slope
        total = total - _put(
            rows, at, at, y * m.mean.log + no * m.rest.log,
            -(y * m.mean.slope + no * m.rest.slope), curvature,
        )
    if lane_sum(fractions) > 0:
        for i in range(rows.count // LANES):
            y = load(rows.y + i * LANES)
            total = total + load(rows.weights + i * LANES) * (_x_log_x(y) + _x_log_x(1. - y))
    return lane_sum(total)


cdef double _binomial(const Rows* rows, const Parameters* parameters) noexcept nogil:
    if parameters.link == LOGIT:
        return _binomial_with(rows, LOGIT, True)
    return _binomial_with(rows, parameters.link, parameters.observed)


cdef inline vec _box_cox(vec z, double power, vec* raised) noexcept nogil:
    """(e^(power z) - 1) / power, which is z at power 0; `raised` gets e^(power z)."""
    cdef vec minus_one
    if power == 0:
        raised[0] = splat(1)
        return z
    raised[0] = exp_and_expm1(power * z, &minus_one)
    return minus_one * (1 / power)


cdef inline double _tweedie_with(
    const Rows* rows, Link link, double power, bint observed
) noexcept nogil:
    # Variance mu^p. With z = log(mu / y) and B(a) = (e^(a z) - 1) / a, nothing large cancels in
    # loss = y^(2 - p) (B(2 - p) - B(1 - p)),  or mu^(2 - p) / (2 - p) at y = 0.
    cdef double high = 2 - power, low = 1 - power
    cdef vec y, base, log_base, z, scale, upper, lower, loss, curvature, total = splat(0)
    cdef Py_ssize_t i, at
    cdef Mean m
    for i in range(rows.count // LANES):
        at = i * LANES
        m = inverse_link(link, load(rows.eta + at))
        y = load(rows.y + at)
        base = if_positive(y, y, splat(1))
        log_base = log(base)
        z = m.mean.log - log_base
        scale = base if high == 1 else splat(1) if high == 0 else exp(high * log_base)
        loss = scale * (_box_cox(z, high, &upper) - _box_cox(z, low, &lower))
        upper = scale * upper  # mu^(2 - p)
        lower = if_positive(y, scale * lower, splat(0))  # y mu^(1 - p)
        if high > 0:
            loss = if_positive(y, loss, upper * (1 / high))
        curvature = high * upper - low * lower if observed else upper * m.mean.slope * m.mean.slope
        total = total + _put(rows, at, at, loss, (upper - lower) * m.mean.slope, curvature)
    return lane_sum(total)


cdef double _tweedie(const Rows* rows, const Parameters* parameters) noexcept nogil:
    if parameters.link != LOG:
        return _tweedie_with(rows, parameters.link, parameters.shape, False)
    if parameters.shape == 1:
        return _tweedie_with(rows, LOG, 1, True)
    return _tweedie_with(rows, LOG, parameters.shape, parameters.observed)


cdef double _negative_binomial(const Rows* rows, const Parameters* parameters) noexcept nogil:
    # Variance mu + d mu^2. With t = (mu - y) / (1 + d y),
    # loss = y log(1 - t / mu) + log(1 + d t) / d
    cdef double d = parameters.shape
    cdef vec y, mu, t, shrink, loss, curvature, total = splat(0)
    cdef Py_ssize_t i, at
    cdef Mean m
    for i in range(rows.count // LANES):
        at = i * LANES
        m = inverse_link(parameters.link, load(rows.eta + at))
        y, mu = load(rows.y + at), m.mean.value
        t = (mu - y) / (1. + d * y)
        shrink = splat(1) / (1. + d * mu)
        loss = if_positive(y, y * log1p(-t / mu), splat(0)) + log1p(d * t) * (1 / d)
        # The next term is NaN where the link gives no valid mean.
        loss = loss + 0. * m.mean.log
        curvature = mu * shrink * (
            (1. + d * y) * shrink if parameters.observed else m.mean.slope * m.mean.slope
        )
        total = total + _put(rows, at, at, loss, (mu - y) * shrink * m.mean.slope, curvature)
    return lane_sum(total)


cdef inline vec _exponentiate(
    const Rows* rows, Py_ssize_t row, double* out, vec* top
) noexcept nogil:
    """out[c] = exp(eta[c] - top). Returns their sum less the 1 of the top class."""
    cdef Py_ssize_t c
    cdef vec gap, term, others = splat(0), tops = splat(-1)
    top[0] = load(rows.eta + row)
    for c in range(1, rows.predictors):
        top[0] = at_least(top[0], load(rows.eta + c * rows.step + row))
    for c in range(rows.predictors):
        gap = load(rows.eta + c * rows.step + row) - top[0]
        term = exp(gap)
        store(out + c * rows.step + row, term)
        others = others + if_less(gap, splat(0), term, term - 1.)
        tops = tops + if_less(gap, splat(0), splat(0), splat(1))
    return others + tops


cdef double _softmax(const Rows* rows, const Parameters* parameters) noexcept nogil:
    # p[c] = e^eta[c] / sum of e^eta;  loss = -sum of y[c] log p[c]
    cdef vec top, others, share, weight, gap, y, p, rest, loss, total = splat(0)
    cdef Py_ssize_t i, c, row, at
    for i in range(rows.count // LANES):
        row = i * LANES
        others = _exponentiate(rows, row, rows.coupling, &top)
        share, weight, loss = splat(1) / (1. + others), load(rows.weights + row), log1p(others)
        for c in range(rows.predictors):
            at = c * rows.step + row
            if parameters.labels:
                y = magnitude(load(rows.y + row) - <double> c)
                y = if_less(y, splat(0.5), splat(1), splat(0))
            else:
                y = load(rows.y + at)
            gap = top - load(rows.eta + at)
            p = load(rows.coupling + at) * share
            rest = if_positive(gap, 1. - p, others * share)
            loss = loss + y * gap
            _put(rows, row, at, loss, (1. - y) * p - y * rest, p * rest)
            store(rows.coupling + at, weight * p)
        total = total + weight * loss
    return lane_sum(total)


cdef struct Band:
    # The probability between two points is near - far: both are values of the distribution
    # function, or where `flipped` is positive of its complement, so that they never near 1.
    Side near
    Side far
    vec flipped
    vec odds  # far / (near - far)
    vec log


cdef inline Band _band(Link link, vec lower, vec upper) noexcept nogil:
    cdef Band band
    cdef vec infinity = splat(INFINITY), ratio, minus_rest
    cdef Mean low = inverse_link(link, if_less(-infinity, lower, lower, upper))
    cdef Mean high = inverse_link(link, if_less(upper, infinity, upper, lower))
    band.flipped = if_less(upper, infinity, lower, splat(1))
    band.near = choose_side(band.flipped, low.rest, high.mean)
    band.far = choose_side(band.flipped, high.rest, low.mean)
    ratio = exp_and_expm1(
        if_less(upper - lower, infinity, band.far.log - band.near.log, -infinity), &minus_rest
    )
    band.odds = -ratio / minus_rest
    band.log = band.near.log + if_less(ratio, splat(1e-8), -ratio, log(-minus_rest))
    return band


cdef inline double _ordinal_with(
    const Rows* rows, const Parameters* parameters, Link link
) noexcept nogil:
    # loss = -log(F(upper - eta) - F(lower - eta)), which is NaN if the thresholds cross
    cdef Py_ssize_t i, c, at, step = rows.step
    cdef double* sides = rows.coupling
    cdef vec eta, weight, q, spread, apart, near, far, near_eta, far_eta, total = splat(0)
    cdef Band b
    for i in range(rows.count):
        c = class_of(rows.y[i], parameters.n_classes)
        sides[LOWER * step + i] = parameters.edges[c]
        sides[UPPER * step + i] = parameters.edges[c + 1]
    for i in range(rows.count // LANES):
        at = i * LANES
        eta, weight = load(rows.eta + at), load(rows.weights + at)
        b = _band(
            link, load(sides + LOWER * step + at) - eta, load(sides + UPPER * step + at) - eta
        )
        q, apart = b.odds, b.near.slope - b.far.slope
        spread = q * (1. + q)
        near, far = -(1. + q) * b.near.slope, q * b.far.slope
        near_eta = -(1. + q) * b.near.bend - spread * apart * b.near.slope
        far_eta = q * b.far.bend + spread * apart * b.far.slope
        total = total - _put(
            rows, at, at, b.log, b.near.slope + q * apart, at_least(-near_eta - far_eta, splat(0))
        )
        store(sides + UPPER * step + at, weight * if_positive(b.flipped, far, near))
        store(sides + LOWER * step + at, weight * if_positive(b.flipped, near, far))
        store(sides + UPPER_ETA * step + at, weight * if_positive(b.flipped, far_eta, near_eta))
        store(sides + LOWER_ETA * step + at, weight * if_positive(b.flipped, near_eta, far_eta))
        store(sides + UPPER_LOWER * step + at, -weight * spread * b.near.slope * b.far.slope)
    return lane_sum(total)


cdef double _ordinal(const Rows* rows, const Parameters* parameters) noexcept nogil:
    if parameters.link == LOGIT:
        return _ordinal_with(rows, parameters, LOGIT)
    return _ordinal_with(rows, parameters, parameters.link)


cdef inline void _put_lanes(vec x, double* out, Py_ssize_t step, Py_ssize_t lanes) noexcept nogil:
    cdef double values[LANES]
    cdef Py_ssize_t i
    store(values, x)
    for i in range(lanes):
        out[i * step] = values[i]


cdef inline void _logistic_bands(
    vec x, const double* edges, const double* widths, Py_ssize_t last, double* out, Py_ssize_t lanes
) noexcept nogil:
    # F(upper) - F(lower) = F(upper) (1 - F(lower)) (1 - e^(lower - upper)), and nothing cancels.
    cdef vec above = splat(1)
    cdef Mean edge
    cdef Py_ssize_t c
    for c in range(last):
        edge = inverse_link(LOGIT, edges[c] - x)
        _put_lanes(edge.mean.value * above * widths[c], out + c, last + 1, lanes)
        above = edge.rest.value
    _put_lanes(above, out + last, last + 1, lanes)


def ordered_probabilities(
    str link, thresholds, eta, out, bint in_logs, Py_ssize_t start, Py_ssize_t stop
):
    """Fill rows start..stop of `out` with the probability of each ordered class."""
    cdef Link code = <Link> <int> LINKS.index(link)
    cdef Py_ssize_t c, lanes, n_rows = len(eta), last = len(thresholds)
    if not 0 <= start <= stop <= n_rows:
        raise IndexError(f"rows {start}..{stop} lie outside eta")
    cdef const double* edges = doubles(thresholds, last)
    cdef const double* given = doubles(eta, n_rows)
    cdef double* target = writable_doubles(out, n_rows * (last + 1))
    cdef cnp.ndarray factors = zeros(last)
    cdef double* widths = data_of(factors)
    for c in range(last):
        widths[c] = -expm1(edges[c - 1] - edges[c]) if c else 1
    cdef vec x, lower, upper
    with nogil:
        target += start * (last + 1)
        while start < stop:
            lanes = min(LANES, stop - start)
            x, lower = load_first(given + start, lanes), splat(-INFINITY)
            if code == LOGIT and not in_logs:
                _logistic_bands(x + 0. * x, edges, widths, last, target, lanes)
            else:
                for c in range(last + 1):
                    upper = edges[c] - x if c < last else splat(INFINITY)
                    lower = _band(code, lower, upper).log + 0. * x  # NaN for a missing eta
                    _put_lanes(lower if in_logs else exp(lower), target + c, last + 1, lanes)
                    lower = upper
            start, target = start + lanes, target + lanes * (last + 1)


@cython.final
cdef class Likelihood:
    """A distribution and a link, ready for the compiled passes.

    Curvature is the observed one where that cannot be negative, else Fisher's expected one.
    `shape` is the Tweedie power, the dispersion, or the number of ordered classes.
    """

    def __cinit__(
        self, str distribution, str link="identity", double shape=0, Py_ssize_t predictors=1,
        bint labels=False, function=None, bint expected=False,
    ):
        cdef Link code = <Link> <int> LINKS.index(link)
        cdef bint observed = False, canonical = False
        if distribution == "gaussian":
            self.loss, canonical = _gaussian, code == IDENTITY
        elif distribution == "softmax":
            self.loss, canonical, self.coupled = _softmax, True, True
        elif distribution == "binomial":
            self.loss, observed = _binomial, code in (LOGIT, PROBIT, CLOGLOG)
        elif distribution == "tweedie":
            self.loss, observed = _tweedie, code == LOG and shape <= 2
            canonical = shape == 2 and link == "inverse"
        elif distribution == "negative_binomial":
            self.loss, observed = _negative_binomial, code == LOG
        elif distribution == "ordinal":
            if not (2 <= shape < 2**31 and code in (LOGIT, PROBIT, CLOGLOG)):
                raise ValueError("ordered classes number two or more, and need a probability link")
            self.loss, observed, self.ordered = _ordinal, True, True
            self.parameters.n_classes = <Py_ssize_t> shape
            self.n_cuts = self.parameters.n_classes - 2
        elif distribution == "custom":
            self.loss, observed = <Loss> <size_t> function.address, True
        else:
            raise ValueError(f"unknown distribution {distribution!r}")
        if predictors < 1 or (predictors > 1 and distribution not in ("gaussian", "softmax")):
            raise ValueError(f"{distribution} cannot have {predictors} predictors")
        self.parameters.link, self.parameters.shape = code, shape
        self.parameters.observed = observed and not expected
        self.parameters.labels = labels and self.coupled
        self.predictors, self.y_width = predictors, 1 if self.parameters.labels else predictors
        self.exact_curvature = observed or canonical
        self.arguments = (distribution, link, shape, predictors, labels, function, expected)

    def __reduce__(self):
        return Likelihood, self.arguments

    def for_prediction(self):
        """Means need only the link, so a fitted model does not hold a user's compiled code."""
        if self.ordered:
            return Likelihood("gaussian")
        return Likelihood("gaussian", self.arguments[1]) if self.arguments[0] == "custom" else self

    def expected(self):
        """With Fisher's information as the curvature, for the families that R's `glm` has."""
        return Likelihood(*self.arguments[:6], True)

    def derivatives(self, eta, y, weights, cuts=None):
        """The summed loss, and the gradient and curvature of each row, for (rows, k) arrays."""
        terms = RowTerms(self, y, weights)
        if eta.size != terms.eta.size:
            raise ValueError("eta, y and weights must describe the same rows")
        terms.eta[:] = eta.reshape(len(weights), -1).T
        return terms.evaluate(cuts), terms.gradient.T, terms.curvature.T

    cdef Parameters with_cuts(self, const double* cuts, double* edges) noexcept nogil:
        """The parameters at these free thresholds. `edges` needs room for `n_cuts` + 3."""
        cdef Parameters parameters = self.parameters
        cdef Py_ssize_t c
        edges[0], edges[1], edges[self.n_cuts + 2] = -INFINITY, 0, INFINITY
        for c in range(self.n_cuts):
            edges[c + 2] = cuts[c]
        parameters.edges = edges
        return parameters

    cdef void to_means(self, const Rows* rows, double* complement) noexcept nogil:
        """Replace eta by the mean, and give 1 - mean of a lone predictor if asked."""
        cdef Py_ssize_t i, c, at
        cdef vec top, share
        cdef Mean m
        for i in range(rows.count // LANES):
            if self.coupled:
                share = splat(1) / (1. + _exponentiate(rows, i * LANES, rows.eta, &top))
            for c in range(rows.predictors):
                at = c * rows.step + i * LANES
                if self.coupled:
                    store(rows.eta + at, share * load(rows.eta + at))
                    continue
                m = inverse_link(self.parameters.link, load(rows.eta + at))
                store(rows.eta + at, m.mean.value)
                if complement:
                    store(complement + at, m.rest.value)


@cython.final
@cython.auto_pickle(False)
cdef class RowTerms:
    """A family's results for each of some rows, as (k, rows) arrays. Fill in `eta`, then evaluate.

    `planes` is `eta` with its padding.
    """

    cdef readonly object eta, planes, gradient, curvature, coupling
    cdef Likelihood likelihood
    cdef Py_ssize_t n_rows
    cdef Rows rows
    cdef double* edges

    def __cinit__(self, Likelihood likelihood not None, y, weights):
        cdef Py_ssize_t n = len(weights), k = likelihood.predictors, step = padded(n)
        if n == 0 or y.size != n * likelihood.y_width:
            raise ValueError("eta, y and weights must describe the same rows")
        # The rows that pad the last vector repeat the last real one, and have no weight.
        arrays = np.zeros((5 * k + max(k, N_SIDES) + (likelihood.n_cuts + 3) // step + 1, step))
        y = y.reshape(n, -1).T
        arrays[k:k + len(y), :n], arrays[k:k + len(y), n:] = y, y[:, n - 1:]
        arrays[2 * k, :n] = weights
        cdef double* first = writable_doubles(arrays, arrays.size)
        cdef Py_ssize_t size = k * step
        self.rows = Rows(
            step, k, step, first, first + size, first + 2 * size, first + 3 * size,
            first + 4 * size, first + 5 * size,
        )
        self.edges = self.rows.coupling + max(k, N_SIDES) * step
        self.likelihood, self.n_rows, self.planes = likelihood, n, arrays[:k]
        self.eta, self.gradient = arrays[:k, :n], arrays[3 * k:4 * k, :n]
        self.curvature = arrays[4 * k:5 * k, :n]
        self.coupling = arrays[5 * k:5 * k + (N_SIDES if likelihood.ordered else k), :n]

    cdef Parameters _prepare(self, cuts) except *:
        cdef Py_ssize_t i, c, step = self.rows.step, n_cuts = self.likelihood.n_cuts
        for c in range(self.rows.predictors):
            for i in range(self.n_rows, step):
                self.rows.eta[c * step + i] = self.rows.eta[c * step + self.n_rows - 1]
        return self.likelihood.with_cuts(doubles(cuts, n_cuts) if n_cuts else NULL, self.edges)

    def evaluate(self, cuts=None):
        """Fill in the derivatives, and return the weighted sum of the losses."""
        cdef Parameters parameters = self._prepare(cuts)
        cdef double loss
        with nogil:
            loss = self.likelihood.loss(&self.rows, &parameters)
        return loss

    def losses(self, cuts=None):
        """Each row's weighted loss."""
        # A family returns only a sum, so each row is put to it alone, filling a vector.
        cdef Parameters parameters = self._prepare(cuts)
        cdef Py_ssize_t i, c, step = self.rows.step
        cdef RowTerms lone = RowTerms(
            self.likelihood, np.zeros(self.likelihood.y_width), np.ones(1)
        )
        cdef Rows* row = &lone.rows
        result = np.empty(self.n_rows)
        cdef double* out = writable_doubles(result, self.n_rows)
        row.count = LANES
        with nogil:
            for i in range(self.n_rows):
                for c in range(row.predictors):
                    store(row.eta + c * row.step, splat(self.rows.eta[c * step + i]))
                    store(row.y + c * row.step, splat(self.rows.y[c * step + i]))
                out[i] = self.rows.weights[i] * self.likelihood.loss(row, &parameters)
        return result
