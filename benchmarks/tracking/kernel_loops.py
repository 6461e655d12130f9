"""The loops of pairwise, kernel and generative."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from benchmarks.tracking.loops import codes, loop, normal, positive, with_ones
from fastglm import RBF, BayesPointMachine, rbf_kernel
from fastglm.core.progress import Progress
from fastglm.design._matrix import Matrix
from fastglm.generative import _binning, _counts, _extents, _moments, _scores
from fastglm.generative.data import Data
from fastglm.generative.histogram import look_up
from fastglm.generative.lloyd import Assignment
from fastglm.generative.moments import summarize
from fastglm.generative.scores import gaussian_scores
from fastglm.kernel.dual import solve_dual
from fastglm.kernel.interior import solve_by_interior_point
from fastglm.kernel.linear_svm import solve_by_coordinates
from fastglm.kernel.sites import Posterior
from fastglm.pairwise.operator import Operator
from fastglm.pairwise.points import as_dense, as_matrix, distinct_rows, read_points
from fastglm.reference import design, generative, kernel, pairwise

TILES = "pairwise.tiles", "pairwise._tiling.Tiling", "pairwise._tiling.Strips"


def thinned(n_rows, width):
    return normal(n_rows, width) * (codes((n_rows, width), 10) == 0)


def signs_of(X):
    return np.where(X[:, 0] + normal(len(X), seed=5) > 0, 1.0, -1.0)


def tiles(X, convert=np.asarray):
    rows, points = X.tolist(), convert(X)
    twin = partial(pairwise.matrix, pairwise.rbf, rows, rows, gamma=0.02)
    return lambda: Operator(RBF(0.02).form(1), points).matrix(points), twin


@loop(*TILES)
def narrow_tiles():
    return tiles(normal(240, 12))


@loop(*TILES, "pairwise._points.Rows")
def wide_tiles():
    return tiles(normal(128, 100))


@loop(*TILES)
def sparse_tiles():
    return tiles(thinned(128, 100), sp.csr_array)


def points(X, matrix, sparse):
    shift, scale = np.zeros(X.shape[1]), np.ones(X.shape[1])
    twin = partial(design.expand, X.tolist(), [[]] * len(X), 0)
    return lambda: as_dense(read_points(matrix, shift, scale, sparse)), lambda: np.array(twin())[
        :, 1:
    ]


@loop("pairwise._points.read_dense")
def dense_points():
    return points(X := normal(3000, 20), Matrix(len(X), X), False)


@loop("pairwise._points.read_sparse")
def sparse_points():
    return points(X := thinned(2000, 50), as_matrix(sp.csr_array(X)), True)


@loop("pairwise._sorting.sort_rows")
def sorting_rows():
    X, weights = 1.0 * codes((5000, 4), 7), positive(5000)
    twin = partial(pairwise.distinct_rows, X.tolist(), weights.tolist())
    return lambda: distinct_rows(X, weights)[1], lambda: [total for _, total in twin()]


@loop("kernel._smo.Smo", rtol=1e-4)
def smo():
    X, costs = normal(600, 6), positive(600)
    K, signs, operator = rbf_kernel(X, gamma=0.2), signs_of(X), Operator(RBF(0.2).form(1), X)
    problem = np.arange(len(X)), signs, costs, 1e-6, 10**6, 0
    return (
        lambda: solve_dual(operator, *problem, Progress()).intercept,
        lambda: kernel.smo(K, signs, costs, 1e-6)[1],
    )


@loop("kernel._coordinates.ascend", rtol=0.02)
def coordinate_ascent():
    X, costs = normal(300, 400) / 20, positive(300)
    problem = X, signs_of(20 * X), costs
    return (
        lambda: solve_by_coordinates(*problem, 1e-7, 10**6, np.inf, Progress()).coef,
        lambda: kernel.coordinate_ascent(*problem, 60)[0],
    )


@loop("kernel._interior.InteriorPoint", rtol=0.02)
def interior_point():
    X, costs = normal(120, 150) / 12, positive(120)
    problem = signs_of(12 * X), costs
    return (
        lambda: solve_by_interior_point(as_matrix(X), *problem, 1e-9, 99, Progress()).coef,
        lambda: kernel.coordinate_ascent(X, *problem, 100)[0],
    )


def propagation(n_rows, width):
    X, model = normal(n_rows, width), BayesPointMachine(prior_variance=1, tol=1e-6)
    signs, rows = signs_of(X), np.array(with_ones(X)[1])
    return (
        lambda: model.fit(X, signs).coef_[0],
        lambda: kernel.expectation_propagation(rows, signs, 1, 1, 1e-6)[0][1:],
    )


@loop("kernel._sites.sweep_rows", "kernel._sites.update_sites", rtol=1e-4)
def sites_at_once():
    return propagation(2500, 8)


@loop("kernel._sites.sweep_in_turn", rtol=1e-4)
def sites_in_turn():
    return propagation(200, 40)


@loop("kernel._sites.update_in_turn", rtol=1e-4)
def sites_in_blocks():
    return propagation(200, 100)


def probit_scores(X, matrix):
    size = matrix.n_columns
    posterior, rows = Posterior(normal(size), np.triu(normal(size, size))), with_ones(X)[1]
    spread, covariance = posterior.spread(matrix.is_sparse), posterior.root @ posterior.root.T
    return (
        partial(posterior.scores, matrix, spread, 0.5),
        lambda: [kernel.probit_score(x, posterior.mean, covariance, 0.5) for x in np.array(rows)],
    )


@loop("kernel._sites.score_rows")
def dense_probit_scores():
    return probit_scores(X := normal(5000, 30), as_matrix(X))


@loop("kernel._sites.score_rows")
def sparse_probit_scores():
    return probit_scores(X := thinned(5000, 60), as_matrix(sp.csr_array(X)))


@loop("generative._moments.Moments", "generative._reader.Reader")
def moments():
    X, weights = normal(5000, 10), positive(5000)
    data, twin = Data(Matrix(len(X), X), weights), partial(generative.scatter, X.tolist(), weights)
    return lambda: summarize(data, _moments.PRODUCTS).scatters[0], lambda: twin()[1]


@loop("generative._scores.Scorer", "generative._scores.Term")
def scores():
    X, means, roots = normal(2000, 10), normal(3, 10), np.tril(positive(3, 10, 10)) / 3
    data, found = Data(Matrix(len(X), X)), gaussian_scores(np.ones(3), means, roots)
    rows, classes = X.tolist(), list(zip(means.tolist(), roots.tolist(), strict=True))
    return (
        lambda: found.evaluate([data], _scores.PROBABILITIES)[0],
        lambda: [
            generative.posterior([generative.log_normal(x, *own) for own in classes])[1]
            for x in rows
        ],
    )


@loop("generative._counts.fill_share_logs")
def share_logs():
    counts = 1.0 * codes((3, 20_001), 9)
    listed, totals = counts.tolist(), counts.sum(axis=1) + 0.5 * counts.shape[1]

    def compiled():
        logs, table = np.empty(counts.shape), np.empty(counts.T.shape)
        _counts.fill_share_logs(counts, totals, 0.5, logs, table, 0, len(table))
        return logs, table.T

    return compiled, lambda: [[generative.share_logs(own, 0.5) for own in listed]] * 2


@loop("generative._counts.fill_binary_logs")
def binary_logs():
    counts, totals = 1.0 * codes((3, 10_001), 9), np.array([[9.0], [20], [500]])
    pairs = list(zip(counts.tolist(), totals[:, 0].tolist(), strict=True))

    def compiled():
        logs, odds = np.empty(counts.shape), np.empty(counts.T.shape)
        _counts.fill_binary_logs(counts, totals, 0.5, logs, odds, 0, len(odds))
        return np.stack([logs, logs - odds.T], axis=2)

    return compiled, lambda: [
        [generative.binary_logs(n, of, 0.5) for n in own] for own, of in pairs
    ]


def nearest(X, matrix, k):
    data, centres, rows = Data(matrix, expand=False), normal(k, X.shape[1], seed=3), X.tolist()
    listed = centres.tolist()
    return (
        lambda: Assignment(data).update(centres),
        lambda: [generative.nearest(x, listed) for x in rows],
    )


@loop("generative._lloyd.Assigner", "generative._centres.Centres")
def nearest_of_many():
    return nearest(X := normal(3000, 16), Matrix(len(X), X), 40)


@loop("generative._lloyd.Assigner")
def nearest_of_few():
    return nearest(X := normal(6000, 16), Matrix(len(X), X), 4)


@loop("generative._lloyd.Assigner")
def nearest_to_sparse_rows():
    return nearest(X := thinned(3000, 100), as_matrix(sp.csr_array(X)), 8)


@loop("generative._binning.add_to_grid")
def linear_binning():
    places, weights = 4 * positive(10_000, 1), positive(10_000)

    def compiled():
        grid = np.zeros(8)
        _binning.add_to_grid(places, weights, np.zeros(1), np.ones(1), grid, 0, len(places))
        return grid

    return compiled, partial(generative.linear_bins, places.tolist(), weights.tolist(), [8])


@loop("generative._binning.Cells")
def cells():
    X, edges = normal(10_000, 2), [np.linspace(-3, 3, 12)] * 2
    table = np.append(np.arange(11 * 11), -1.0)
    rows, listed = X.tolist(), [own.tolist() for own in edges]
    return partial(look_up, X, edges, table), lambda: [generative.cell_of(x, listed) for x in rows]


@loop("generative._binning.look_up_few")
def few_cells():
    X, edges = normal(3000, 2), [np.linspace(-3, 3, 12)] * 2
    rows, listed = X.tolist(), [own.tolist() for own in edges]
    return (
        partial(_binning.look_up_few, X, edges, np.append(np.arange(11 * 11), -1.0)),
        lambda: [generative.cell_of(x, listed) for x in rows],
    )


@loop("generative._extents.measure_columns")
def column_extents():
    X = normal(10_003, 5)
    return partial(_extents.measure_columns, X), partial(generative.measure_columns, X.tolist())
