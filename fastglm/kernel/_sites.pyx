"""Expectation propagation's update of the sites of a probit likelihood."""

cimport numpy as cnp
from libc.math cimport sqrt
from libc.string cimport memset

from fastglm.backends._turns cimport give_turn, take_turn
from fastglm.core._arrays cimport aligned_zeros, data_of, doubles, writable_doubles
from fastglm.core._blocks cimport Panel, add_outer_products, dot, moved, panel
from fastglm.core._rows cimport SUM, first_rows, over_rows
from fastglm.core._vector cimport (
    LANES, at_least, at_most, lane_max, load, load_first, log, padded, splat, store, vec,
)
from fastglm.design._matrix cimport Matrix
from fastglm.design._tile cimport PerColumn, Tile
from fastglm.families._links cimport PROBIT, Side, inverse_link

cnp.import_array()


cdef inline vec _root(vec x) noexcept nogil:
    cdef double lanes[LANES]
    cdef int i
    store(lanes, x)
    for i in range(LANES):
        lanes[i] = sqrt(lanes[i])
    return load(lanes)


cdef inline vec _field(const double* site, Py_ssize_t lanes) noexcept nogil:
    """One number of each of these sites. The last fills any spare lanes."""
    cdef double found[LANES]
    cdef Py_ssize_t i
    for i in range(LANES):
        found[i] = site[4 * min(i, lanes - 1)]
    return load(found)


cdef inline double _update_lanes(
    double* site, Py_ssize_t lanes, double* means, double* variances, double noise, double damping
) noexcept nogil:
    cdef vec y = _field(site, lanes), weight = _field(site + 1, lanes), one = splat(1)
    cdef vec tau = _field(site + 2, lanes), nu = _field(site + 3, lanes)
    cdef vec variance = splat(variances[0]) if lanes == 1 else load_first(variances, lanes)
    cdef vec mean = splat(means[0]) if lanes == 1 else load_first(means, lanes)
    # The cavity N(m, v) is the posterior without one copy of the site.
    cdef vec share = at_most(weight, one) * variance
    cdef vec grown = one / at_least(1. - share * tau, splat(1e-12))
    cdef vec m = (mean - share * nu) * grown, v = variance * grown
    # Z = Phi(z), z = y m / sqrt(v + noise); slope and -bend are log Z's derivatives in m.
    cdef vec scale = one / _root(v + noise)
    cdef vec z = y * m * scale
    cdef Side mass = inverse_link(PROBIT, z).mean
    cdef vec slope = y * mass.slope * scale, bend = mass.bend * scale * scale
    # log Z, less the log of the integral of the cavity times the site
    grown = 1. + tau * v
    cdef vec evidence = weight * (
        mass.log + 0.5 * (log(grown) - (nu * (2. * m + nu * v) - tau * m * m) / grown)
    )
    grown = one / at_least(1. - bend * v, splat(1e-12))
    cdef vec step = splat(damping)
    if lane_max(weight) > 1:
        # The other copies move too, and a change of v moves the site z^2 / 2 times as far.
        share = at_least(weight - 1., splat(0)) * at_least(tau, bend * grown) * variance
        step = step / (
            1. + 0.5 * at_most(share, one) * v * scale * scale * at_most(z * z, splat(64))
        )
    cdef double found[3][LANES]
    cdef double total = 0
    cdef Py_ssize_t i
    store(found[0], tau + step * (bend * grown - tau))
    store(found[1], nu + step * ((slope + bend * m) * grown - nu))
    store(found[2], evidence)
    for i in range(lanes):
        site[4 * i + 2], site[4 * i + 3], total = found[0][i], found[1][i], total + found[2][i]
        variances[i], means[i] = site[4 * i + 1] * found[0][i], site[4 * i + 1] * found[1][i]
    return total


cdef double _update(
    double* site, Py_ssize_t count, double* means, double* variances, double noise, double damping
) noexcept nogil:
    cdef Py_ssize_t i = 0, whole = count - count % LANES
    cdef double total = 0
    while i < whole:
        total += _update_lanes(site + 4 * i, LANES, means + i, variances + i, noise, damping)
        i += LANES
    if whole < count:
        total += _update_lanes(
            site + 4 * whole, count - whole, means + whole, variances + whole, noise, damping
        )
    return total


cdef struct Turn:
    # With u = Sigma z, the posterior's mean gains a u and its covariance loses c u u'.
    double a, c, evidence


cdef Turn _one_site(double* site, double m, double v, double noise, double damping) noexcept nogil:
    """Update one site, whose f has this mean and variance."""
    cdef double tau, nu, part, factor
    cdef double earlier_nu = site[1] * site[3], earlier_tau = site[1] * site[2]
    cdef Turn turn = Turn(0, 0, 0)
    cdef int repeat
    # A row with copies takes several short steps.
    for repeat in range(12 if site[1] > 1 else 1):
        nu, tau = m + turn.a * v, max(v - turn.c * v * v, 0)
        part = _update_lanes(site, 1, &nu, &tau, noise, damping)
        turn.evidence += 0 if repeat else part
        nu, tau = nu - earlier_nu, tau - earlier_tau
        factor = 1 / max(1 + tau * v, 1e-12)
        turn.a, turn.c = (nu - tau * m) * factor, tau * factor
    return turn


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
    cdef Py_ssize_t i, j, t, n = len(means)
    cdef double* site = writable_doubles(sites, 4 * n)
    cdef double* mean = writable_doubles(means, n)
    cdef double* square = writable_doubles(covariance, n * n)
    cdef double* row
    cdef double* later
    cdef double factor, total = 0
    cdef Turn turn
    with nogil:
        for i in range(n):
            row = square + i * n
            turn = _one_site(site, mean[i], max(row[i], 0), noise, damping)
            total += turn.evidence
            for j in range(i + 1, n):
                mean[j] += turn.a * row[j]
                later, factor = square + j * n, turn.c * row[j]
                for t in range(j, n):
                    later[t] -= factor * row[t]
                row[j] = factor
            mean[i], row[i], site = turn.a, turn.c, site + 4
    return total


def sweep_in_turn(rows, sites, mean, covariance, double noise, double damping):
    """Update the sites one by one, and after each the mean and the whole covariance.

    `rows`, `mean` and the covariance's rows are padded with zeros to a multiple of eight.
    """
    cdef Py_ssize_t j, t, n = len(sites), size = len(covariance), step = padded(size)
    cdef const double* z = doubles(rows, n * step)
    cdef double* site = writable_doubles(sites, 4 * n)
    cdef double* centre = writable_doubles(mean, step)
    cdef double* square = writable_doubles(covariance, size * step)
    cdef cnp.ndarray scratch = aligned_zeros((step,))
    cdef double* u = data_of(scratch)
    cdef double* line
    cdef double total = 0
    cdef Turn turn
    with nogil:
        for _ in range(n):
            over_rows(SUM, first_rows(square, step, z, size), u, NULL)
            turn = _one_site(site, dot(z, centre, step), max(dot(z, u, step), 0), noise, damping)
            for t in range(step // LANES):
                line = centre + t * LANES
                store(line, load(line) + turn.a * load(u + t * LANES))
            for j in range(size):
                for t in range(step // LANES):
                    line = square + j * step + t * LANES
                    store(line, load(line) - turn.c * (u[j] * load(u + t * LANES)))
            z, site, total = z + step, site + 4, total + turn.evidence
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
