"""The generative kernels against their twins. These also run in the other vector builds."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastglm import KMeans, NaiveBayes
from fastglm.design._matrix import Matrix
from fastglm.generative import _moments, _scores
from fastglm.generative._binning import add_to_grid
from fastglm.generative._extents import measure_columns
from fastglm.generative._lloyd import BY_CENTRE
from fastglm.generative.data import Data
from fastglm.generative.em import EM, Components
from fastglm.generative.histogram import count_cells, look_up
from fastglm.generative.lloyd import Assignment
from fastglm.generative.moments import summarize
from fastglm.generative.scores import gaussian_scores
from fastglm.reference import generative as reference
from tests.blobs import blobs
from tests.support import seeds


def as_matrix(X, layout):
    if layout == "sparse":
        csr = sp.csr_array(X)
        return Matrix(len(X), None, None, (csr.indptr, csr.indices, csr.data), X.shape[1])
    return Matrix(len(X), np.asarray(X, order=layout))


LAYOUTS = pytest.mark.parametrize("layout", ["C", "F", "sparse"])
WIDTHS = pytest.mark.parametrize("d", [1, 3, 8, 13, 34])


@LAYOUTS
@WIDTHS
def test_moments(d, layout):
    X, y = blobs(d, 301, d)
    weights = np.random.default_rng(d).random(len(X))
    data = Data(as_matrix(X + 1e6, layout), weights)
    twins = [
        reference.scatter((X[y == c] + 1e6).tolist(), weights[y == c].tolist()) for c in range(3)
    ]
    means, scatters = map(np.array, zip(*twins, strict=True))
    for order, expected in (
        (_moments.PRODUCTS, scatters),
        (_moments.POOLED, scatters.sum(axis=0, keepdims=True)),
        (_moments.SQUARES, scatters.diagonal(0, 1, 2)),
    ):
        found = summarize(data.labelled(lambda *_: y.astype("i4")), order, 3)
        assert_allclose(found.totals[:, 0], np.bincount(y, weights))
        assert_allclose(found.means, means, rtol=1e-14)
        assert_allclose(found.scatters, expected, atol=1e-10)


@LAYOUTS
@WIDTHS
@pytest.mark.parametrize("is_full", [False, True])
def test_scores_and_the_pass_of_em(is_full, d, layout):
    rng = np.random.default_rng(d)
    X, weights, priors = rng.normal(size=(70, d)), rng.random(70), np.array([0.2, 0.3, 0.5])
    means = rng.normal(size=(3, d)) / d**0.5
    roots = np.tril(rng.normal(size=(3, d, d)), -1) * is_full / d + np.eye(d) * (
        1 + rng.random((3, d, 1)) / d
    )
    joint = np.log(priors) + [
        [reference.log_normal(x, *c) for c in zip(means, roots, strict=True)] for x in X
    ]
    totals, shares = map(np.array, zip(*map(reference.posterior, joint), strict=True))
    data = Data(as_matrix(X, layout), weights)
    scores = gaussian_scores(priors, means, roots if is_full else roots.diagonal(0, 1, 2))
    for output, expected in (
        (_scores.SCORES, joint),
        (_scores.PROBABILITIES, shares),
        (_scores.LOG_PROBABILITIES, np.log(shares)),
        (_scores.TOP_CLASS, joint.argmax(axis=1)),
        (_scores.LOG_TOTAL, totals),
    ):
        assert_allclose(scores.evaluate([data], output)[0], expected, atol=1e-12)

    covariances = np.linalg.inv(roots.transpose(0, 2, 1) @ roots)
    components = Components(
        priors, means, covariances if is_full else covariances.diagonal(0, 1, 2)
    )
    value, summary = EM(data, "full" if is_full else "diag", None, np.ones(d)).expect(components)
    assert_allclose(value, np.average(totals, weights=weights))
    for c in range(3):
        mean, scatter = reference.scatter(X.tolist(), (weights * shares[:, c]).tolist())
        assert_allclose(summary.means[c], mean, atol=1e-11)
        assert_allclose(summary.scatters[c], scatter if is_full else np.diag(scatter), atol=1e-10)


@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli", "multinomial"])
def test_a_missing_value_is_as_if_its_column_were_not_there(likelihood, convert):
    rng = np.random.default_rng(0)
    X, y = rng.poisson(1.0, (300, 11)).astype(float), np.arange(300) % 10
    holed = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    model = NaiveBayes(likelihood).fit(convert(holed), y)
    by_class = holed.reshape(30, 10, 11)
    if likelihood == "gaussian":
        mean, variance = np.nanmean(by_class, 0), np.nanvar(by_class, 0)
        terms = -((holed[:, None] - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2
    elif likelihood == "bernoulli":
        on = ((by_class > 0).sum(0) + 1) / ((by_class >= 0).sum(0) + 2)
        terms = np.log(np.where(holed[:, None] > 0, on, 1 - on)) + 0 * holed[:, None]
    else:
        counts = np.nansum(by_class, 0) + 1
        terms = holed[:, None] * np.log(counts / counts.sum(1, keepdims=True))
    expected = np.log(0.1) + np.nansum(terms, axis=2)
    assert_allclose(model.predict_joint_log_proba(convert(holed)), expected, rtol=1e-7)


@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize(("d", "k"), [(1, 2), (2, 9), (9, 1), (17, 5), (33, 21)])
def test_lloyd(d, k, convert):
    X = blobs(d, 400, d, apart=0.5)[0]
    weights = np.random.default_rng(d).random(400)
    model = KMeans(k, init=X[:k], max_iter=7, tol=0).fit(convert(X), sample_weight=weights)
    centres, labels = reference.lloyd(X.tolist(), weights.tolist(), X[:k].tolist(), 7)
    assert_array_equal(model.labels_, labels)
    assert_allclose(model.cluster_centers_, centres, atol=1e-12)
    distances = np.linalg.norm(X[:, None] - centres, axis=2)
    assert_allclose(model.transform(convert(X)) ** 2, distances**2, atol=1e-11)
    assert_allclose(model.inertia_, weights @ distances.min(axis=1) ** 2)


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
@given(seed=seeds)
def test_calls_too_close_for_float32(scale, seed):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(6, 5)) * [[1], [1], [1], [1], [1e-30], [1e9]] * scale
    model = KMeans(6, init=centres).fit(centres)
    a, b = centres[rng.integers(4, size=(2, 200))]
    X = (a + b) / 2 + rng.normal(size=a.shape) * 1e-10 * scale
    assert_array_equal(model.predict(X), [reference.nearest(x, centres) for x in X])


@given(seeds, st.integers(1, 3))
def test_binning(seed, d):
    rng = np.random.default_rng(seed)
    shape, places, weights = (5, 3, 4)[:d], rng.uniform(-0.5, 4, (40, d)), rng.random(40)
    grid = np.zeros(shape)
    add_to_grid(7 - places / 2, weights, np.full(d, 7.0), np.full(d, -2.0), grid, 0, 40)
    assert_allclose(grid.ravel(), reference.linear_bins(places, weights, shape), atol=1e-12)
    edges = [np.linspace(0, 3, 7), np.array([0, 0.1, 0.2, 3]), np.array([-1.0, 3])][:d]
    places[:20] = np.round(places[:20])
    cells, size = np.array([reference.cell_of(x, edges) for x in places]), (6, 18, 18)[d - 1]
    assert_array_equal(look_up(places, edges, np.append(np.arange(size), -1.0)), cells)
    assert_allclose(
        count_cells(places, weights, edges), np.bincount(cells % (size + 1), weights, size + 1)
    )


@given(seeds, st.integers(1, 70), st.integers(1, 20))
def test_measuring_columns(seed, n_rows, d):
    X = np.random.default_rng(seed).normal(size=(n_rows, d))
    assert_allclose(measure_columns(X), reference.measure_columns(X.tolist()), atol=1e-12)


@LAYOUTS
@pytest.mark.parametrize(("d", "k"), [(3, 5), (40, 2), (70, 7), (600, 3)])
def test_distances_by_centre_under_ceilings(d, k, layout):
    rng = np.random.default_rng(d)
    X, centres = rng.normal(size=(75, d)), rng.normal(size=(k, d))
    squares = np.square(centres[:, None] - X).sum(axis=2)
    assignment, ceilings = Assignment(Data(as_matrix(X, layout), expand=False)), squares.mean(0)
    found = assignment.squared_distances(centres, BY_CENTRE, ceilings)
    assert_allclose(found, np.minimum(squares, ceilings))
    assert_array_equal(assignment.update(centres), [reference.nearest(x, centres) for x in X])
