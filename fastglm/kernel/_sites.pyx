"""Expectation propagation's update of the sites of a probit likelihood."""

cimport numpy as cnp
from libc.math cimport M_PI, M_SQRT1_2, erfc, exp, log, sqrt
from libc.string cimport memset

from fastglm.backends._turns cimport give_turn, take_turn
from fastglm.core._arrays cimport doubles, writable_doubles
from fastglm.core._blocks cimport Panel, add_outer_products, dot, moved, panel
from fastglm.core._vector cimport padded
from fastglm.design._matrix cimport Matrix
from fastglm.design._tile cimport PerColumn, Tile

cnp.import_array()


cdef inline double _hazard(double z, double factor, double* log_mass) noexcept nogil:
    """phi(z) / Phi(z). Also sets log(Phi(z) factor)."""
    cdef double cdf, hazard
    if z > -30:
        cdf = 0.5 * erfc(-z * M_SQRT1_2)
        log_mass[0] = log(cdf * factor)
        return exp(-0.5 * z * z) / (sqrt(2 * M_PI) * cdf)
    hazard = -z + 1 / (-z + 2 / (-z + 3 / (-z + 4 / (-z + 5 / (-z + 6 / -z)))))
    log_mass[0] = -0.5 * z * z - log(sqrt(2 * M_PI) * hazard / factor)
    return hazard


cdef double _update(
    double* site, Py_ssize_t count, double* means, double* variances, double noise, double damping
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double y, weight, tau, nu, share, grown, m, v, scale, z, hazard, log_mass, slope, bend
    cdef double step, total = 0
    for i in range(count):
        y, weight, tau, nu = site[0], site[1], site[2], site[3]
        # The cavity N(m, v) is the posterior without one copy of the site.
        share = min(weight, 1) * variances[i]
        grown = 1 / max(1 - share * tau, 1e-12)
        m, v = (means[i] - share * nu) * grown, variances[i] * grown
        # Z = Phi(z), z = y m / sqrt(v + noise); slope and -bend are log Z's derivatives in m.
        scale = 1 / sqrt(v + noise)
        z = y * m * scale
        grown = 1 + tau * v
        hazard = _hazard(z, sqrt(grown), &log_mass)
        # log Z, less the log of the integral of the cavity times the site
        total += weight * (log_mass - (nu * (2 * m + nu * v) - tau * m * m) / (2 * grown))
        slope, bend = y * hazard * scale, hazard * (hazard + z) * scale * scale
        grown = 1 / max(1 - bend * v, 1e-12)
        step = damping
        if weight > 1:
            # The other copies move too, and a change of v moves the site z^2 / 2 times as far.
            share = min((weight - 1) * max(tau, bend * grown) * variances[i], 1)
            step /= 1 + share * v * scale * scale * min(z * z, 64) / 2
        site[2] = tau + step * (bend * grown - tau)
        site[3] = nu + step * ((slope + bend * m) * grown - nu)
        variances[i], means[i] = weight * site[2], weight * site[3]
        site += 4
    return total


def update_sites(sites, means, variances, double noise, double damping):
    """Move each site exp(nu f - tau f^2 / 2) towards matching the moments of its row.

    A site is (y, weight, tau, nu). The posterior's `means` and `variances` of f are replaced by
    weight nu and weight tau. Returns the sites' part of the log evidence before the move.
    """
    cdef Py_ssize_t n = len(means)
    return _update(
        writable_doubles(sites, 4 * n), n, writable_doubles(means, n),
        writable_doubles(variances, n), noise, damping,
    )


def update_in_turn(sites, means, covariance, double noise, double damping):
    """Update a block of sites one by one, each seeing the posterior that the others left.

    With u[i] = Sigma z[i] at row i's turn, the posterior's mean gains a[i] u[i] and its covariance
    loses c[i] u[i] u[i]'. This leaves a in `means`, c on the diagonal of `covariance` (that of the
    block's f), and above the diagonal c[i] u[i] . z[j], from which the u follow.
    """
    cdef Py_ssize_t i, j, t, repeat, n = len(means)
    cdef double* site = writable_doubles(sites, 4 * n)
    cdef double* mean = writable_doubles(means, n)
    cdef double* square = writable_doubles(covariance, n * n)
    cdef double* row
    cdef double* later
    cdef double tau, nu, earlier_tau, earlier_nu, m, v, a, c, factor, part, total = 0
    with nogil:
        for i in range(n):
            row = square + i * n
            m, v = mean[i], max(row[i], 0)
            earlier_nu, earlier_tau, a, c = site[1] * site[3], site[1] * site[2], 0, 0
            # A row with copies takes several short steps.
            for repeat in range(12 if site[1] > 1 else 1):
                nu, tau = m + a * v, max(v - c * v * v, 0)
                part = _update(site, 1, &nu, &tau, noise, damping)
                total += 0 if repeat else part
                nu, tau = nu - earlier_nu, tau - earlier_tau
                factor = 1 / max(1 + tau * v, 1e-12)
                a, c = (nu - tau * m) * factor, tau * factor
            for j in range(i + 1, n):
                mean[j] += a * row[j]
                later, factor = square + j * n, c * row[j]
                for t in range(j, n):
                    later[t] -= factor * row[t]
                row[j] = factor
            mean[i], row[i], site = a, c, site + 4
    return total


cdef void _dense_variances(Tile tile, Panel root, Panel spread, double* out) noexcept nogil:
    # out[i] = |x[i] root|^2, in groups of columns that stop where the triangle does
    cdef Panel x = panel(tile.dense.data, tile.dense.step if tile.by_rows else 1)
    cdef Py_ssize_t i, start, stop = tile.width, along = 1 if tile.by_rows else tile.dense.step
    memset(spread.data, 0, 8 * tile.count * spread.step)
    while stop:
        start = max(stop - 24, 0)
        add_outer_products(
            moved(spread, 0, start), x, along, moved(root, 0, start), tile.count, stop - start,
            min(stop, tile.n_dense), False,
        )
        stop = start
    for i in range(tile.count):
        out[i] = dot(spread.data + i * spread.step, spread.data + i * spread.step, tile.width)


cdef void _sparse_variances(Tile tile, Panel covariance, double* out) noexcept nogil:
    # out[i] = x[i]' covariance x[i], where column 0 is the ones
    cdef Py_ssize_t i, s, t
    cdef const double* row
    cdef double before
    for i in range(tile.count):
        out[i] = covariance.data[0]
        for s in range(tile.entries.starts[i], tile.entries.stops[i]):
            row = moved(covariance, 1 + tile.entries.columns[s], 1).data
            before = (row - 1)[0] + tile.entries.values[s] * row[tile.entries.columns[s]] / 2
            for t in range(tile.entries.starts[i], s):
                before += tile.entries.values[t] * row[tile.entries.columns[t]]
            out[i] += 2 * tile.entries.values[s] * before
        out[i] = max(out[i], 0)


cdef Tile _tile_for(Matrix matrix, Py_ssize_t start, Py_ssize_t stop):
    matrix.check_rows(start, stop)
    if matrix.n_dense not in (1, matrix.n_columns):
        raise ValueError("expected a matrix that is all dense or all sparse")
    cdef Tile tile = Tile.__new__(Tile)
    tile.prepare(matrix, 1, stop - start, True, 2, 2)
    return tile


cdef inline void _marginals(
    Tile tile, PerColumn mean, Panel spread, double* means, double* variances
) noexcept nogil:
    """The posterior of x . w for each of the tile's rows."""
    memset(means, 0, 8 * tile.capacity)
    tile.add_product(mean, means)
    if tile.has_entries:
        _sparse_variances(tile, spread, variances)
    else:
        _dense_variances(tile, spread, tile.weighted, variances)


def score_rows(
    Matrix matrix not None, mean, spread, double noise, out, Py_ssize_t start, Py_ssize_t stop
):
    """Set these rows of `out` to the mean of x . w + noise over its standard deviation."""
    cdef Tile tile = _tile_for(matrix, start, stop)
    cdef Py_ssize_t i, size = matrix.n_columns
    cdef Panel given = panel(doubles(spread, size * padded(size)), padded(size))
    cdef PerColumn weights = tile.per_column(doubles(mean, size), True)
    cdef double* scores = writable_doubles(out, matrix.n_rows)
    cdef double* means = tile.per_row()
    cdef double* variances = tile.per_row()
    with nogil:
        give_turn()
        while start < stop:
            tile.read(start, stop)
            _marginals(tile, weights, given, means, variances)
            for i in range(tile.count):
                scores[start + i] = means[i] / sqrt(variances[i] + noise)
            start += tile.count
        take_turn()


def sweep_rows(
    Matrix matrix not None, sites, mean, spread, double noise, double damping, precision, shift,
    Py_ssize_t start, Py_ssize_t stop,
):
    """`update_sites` for these rows, and add them to the lower triangle of `precision` and `shift`.

    `spread` is the upper root of the covariance if the matrix is dense, and the covariance if it
    is sparse. Its rows, like those of `precision`, are padded to a multiple of eight.
    """
    cdef Py_ssize_t i, size = matrix.n_columns, step = padded(size)
    cdef Tile tile = _tile_for(matrix, start, stop)
    cdef double* site = writable_doubles(sites, 4 * matrix.n_rows)
    cdef Panel given = panel(doubles(spread, size * step), step)
    cdef Panel gram = panel(writable_doubles(precision, size * step), step)
    cdef PerColumn weights = tile.per_column(doubles(mean, size), True)
    cdef PerColumn sums = tile.per_column(writable_doubles(shift, size), False)
    cdef double* means = tile.per_row()
    cdef double* variances = tile.per_row()
    cdef double total = 0
    with nogil:
        give_turn()
        while start < stop:
            tile.read(start, stop)
            _marginals(tile, weights, given, means, variances)
            total += _update(site + 4 * start, tile.count, means, variances, noise, damping)
            for i in range(tile.count, padded(tile.count)):
                means[i] = 0
            tile.add_gram(variances, gram)
            tile.add_transposed(means, sums, False)
            start += tile.count
        tile.flush(sums)
        take_turn()
    return total
