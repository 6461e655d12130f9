"""k-means and the Gaussian mixture."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster, mixture
from sklearn.metrics import adjusted_rand_score

import fastglm
from fastglm import ConvergenceWarning, GaussianMixture, KMeans
from tests.blobs import blobs
from tests.support import seeds

X, Y = blobs(0, 2000, 5, 4, apart=1.2)
TYPES = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])


@pytest.mark.parametrize("options", [{}, {"tol": 0}, {"max_iter": 3}, {"tol": 0.01}], ids=str)
@pytest.mark.parametrize("convert", [np.array, sp.csr_array])
def test_kmeans_equals_scikit_learn(convert, options):
    weights = np.random.default_rng(0).random(len(X)) if options.get("tol") == 0 else None
    ours, theirs = (
        module.KMeans(7, init=X[:7], **options).fit(convert(X), sample_weight=weights)
        for module in (fastglm, cluster)
    )
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert_allclose([ours.inertia_, ours.score(X[:99])], [theirs.inertia_, theirs.score(X[:99])])
    assert ours.n_iter_ == theirs.n_iter_


def test_empty_clusters_are_refilled_as_scikit_learn_does():
    start = np.vstack([X[:3], np.full(5, 100.0)])
    ours, theirs = (module.KMeans(4, init=start).fit(X) for module in (fastglm, cluster))
    assert_array_equal(ours.labels_, theirs.labels_)
    assert len(set(KMeans(6, init=np.zeros((6, 5))).fit(X).labels_)) == 6


def test_fewer_distinct_rows_than_clusters():
    with pytest.warns(ConvergenceWarning, match="Only 2 of the 4"):
        model = KMeans(4, random_state=0).fit([[0.1, 0.7], [0.3, 0.9]] * 50)
    assert model.inertia_ < 1e-25
    assert model.n_iter_ < 5


def test_tight_float32_groups_far_from_zero():
    groups = np.arange(200) % 2
    rows = (
        10_000 + groups[:, None] + 0.01 * np.random.default_rng(0).normal(size=(200, 3))
    ).astype("f4")
    model = KMeans(2, random_state=0).fit(rows)
    assert_array_equal(model.predict(rows), model.labels_)
    assert adjusted_rand_score(groups, model.labels_) == 1


def test_many_rows_on_any_number_of_threads_with_a_tiny_far_cluster():
    rows = blobs(1, 100_000, 3, 5)[0]
    rows[-2:] += 5000
    fits = []
    for threads in (1, 2, 5):
        with fastglm.config(threads=threads):
            fits.append(KMeans(8, random_state=0).fit(rows))
    for other in fits[1:]:
        assert_array_equal(other.labels_, fits[0].labels_)
        assert_array_equal(other.cluster_centers_, fits[0].cluster_centers_)
    assert_array_equal(fits[0].predict(rows), fits[0].labels_)
    assert np.bincount(fits[0].labels_).min() == 2


def test_with_many_rows_every_group_gets_a_centre():
    rows, groups = blobs(3, 70_000, 16, 40, apart=2.5)
    for seed in range(3):
        assert adjusted_rand_score(groups, KMeans(40, random_state=seed).fit_predict(rows)) > 0.999


def test_starts_are_as_good_as_scikit_learns():
    rows = blobs(2, 1000, 6, 20, apart=4)[0]

    def inertia(module, **options):
        fits = (module.KMeans(20, random_state=seed, **options).fit(rows) for seed in range(6))
        return np.mean([fit.inertia_ for fit in fits])

    assert inertia(fastglm) <= inertia(cluster)
    assert inertia(fastglm, init="random") < inertia(fastglm, init="random", n_init=1)


@pytest.mark.parametrize("convert", [np.array, sp.csr_array])
def test_partial_fit_comes_near_a_whole_fit(convert):
    model = KMeans(4, random_state=0)
    for rows in np.array_split(X, 20):
        model.partial_fit(convert(rows))
    assert -model.score(X) < 1.01 * KMeans(4, n_init=5, random_state=0).fit(X).inertia_
    assert_array_equal(model.labels_, model.predict(rows))
    single = KMeans(1).partial_fit(X[:5]).partial_fit(convert(X[5:]), sample_weight=2)
    assert_allclose(single.cluster_centers_[0], np.average(X, 0, [1] * 5 + [2] * 1995))


def test_rows_without_weight_get_labels_but_move_nothing():
    rows = np.vstack([X, np.full(5, 1e6)])
    model = KMeans(4, random_state=0).fit(rows, sample_weight=[1] * len(X) + [0])
    assert_allclose(model.cluster_centers_, KMeans(4, random_state=0).fit(X).cluster_centers_)
    assert_array_equal(model.labels_, model.predict(rows))


@TYPES
@pytest.mark.parametrize("reg_covar", ["auto", 0.001])
def test_mixture_equals_scikit_learn(kind, reg_covar):
    precisions = {
        "full": [np.eye(5)] * 4,
        "tied": np.eye(5),
        "diag": np.ones((4, 5)),
        "spherical": np.ones(4),
    }
    options = {"weights_init": [0.25] * 4, "means_init": X[:4], "precisions_init": precisions[kind]}
    ours = GaussianMixture(4, covariance_type=kind, reg_covar=reg_covar, **options).fit(X)
    added = 0 if reg_covar == "auto" else reg_covar
    theirs = mixture.GaussianMixture(4, covariance_type=kind, reg_covar=added, **options).fit(X)
    for name in (
        "weights_",
        "means_",
        "covariances_",
        "precisions_",
        "precisions_cholesky_",
        "lower_bound_",
        "n_iter_",
    ):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    for name in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-8, err_msg=name)


@TYPES
@pytest.mark.filterwarnings("ignore::fastglm.ConvergenceWarning")
@settings(max_examples=15)
@given(seed=seeds)
def test_the_likelihood_never_falls(kind, seed):
    rng = np.random.default_rng(seed)
    rows = np.round(blobs(seed, 60, 3)[0] * [1, 0.3, 5]) * 10.0 ** rng.integers(-6, 6)
    start, added = (
        rng.choice(["kmeans", "k-means++", "random", "random_from_data"]),
        rng.choice([0, 1, 2]),
    )
    model = GaussianMixture(
        5, covariance_type=kind, tol=1e-8, init_params=str(start), random_state=seed
    )
    model.set_params(reg_covar=0.1 * rows.var() if added == 1 else "auto").fit(rows)
    assert (
        np.diff([*model.lower_bounds_, model.score(rows)][: None if added != 1 else -1]) > -1e-9
    ).all()


@TYPES
def test_small_units(kind):
    rows = (
        np.random.default_rng(0).normal(size=(400, 1)) + 10 * (np.arange(400)[:, None] % 2)
    ) * 1e-4
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(rows)
    assert_allclose(np.sort(model.means_.ravel()), [0, 1e-3], atol=2e-5)
    assert_allclose(model.covariances_, 1e-8, rtol=0.25)


@pytest.mark.parametrize("k", [3, 6])
@pytest.mark.parametrize("seed", range(3))
def test_groups_apart_in_one_of_several_columns(k, seed):
    groups = np.arange(600) % k
    rows = np.random.default_rng(seed).normal(size=(600, 3)) + np.outer(groups, [10, 0, 0])
    labels = GaussianMixture(k, random_state=seed).fit_predict(rows * [1e-3, 1, 1e3])
    assert adjusted_rand_score(groups, labels) == 1


def test_far_groups_keep_their_own_widths():
    rows = np.random.default_rng(0).normal(size=(400, 1)) + 1e7 * (np.arange(400)[:, None] % 2)
    assert_allclose(GaussianMixture(2, random_state=0).fit(rows).covariances_, 1, rtol=0.25)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("copies", [1, 40])
def test_no_component_collapses_onto_a_point(kind, copies):
    rows = np.vstack([np.random.default_rng(0).normal(size=(200, 2)), [[30, 30]] * copies])
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(rows)
    assert model.collapsed_ == [model.predict([[30, 30]])[0]]
    assert (
        np.linalg.eigvalsh(model.covariances_) if kind == "full" else model.covariances_
    ).min() > 5e-3


def test_restarts_warm_starts_and_the_choice_of_size():
    options = {"init_params": "random_from_data", "random_state": 0}
    bounds = [GaussianMixture(4, n_init=n, **options).fit(X).lower_bound_ for n in (1, 3, 12)]
    assert bounds[0] <= bounds[1] <= bounds[2] > bounds[0]
    sizes = [GaussianMixture(k, random_state=0).fit(X).bic(X) for k in range(1, 7)]
    assert np.argmin(sizes) + 1 == 4
    with pytest.warns(ConvergenceWarning):
        whole = GaussianMixture(4, max_iter=6, tol=0, **options).fit(X)
        halves = GaussianMixture(4, max_iter=3, tol=0, warm_start=True, **options).fit(X).fit(X)
    assert_allclose(halves.means_, whole.means_)


@TYPES
def test_samples_follow_the_mixture(kind):
    model = GaussianMixture(4, covariance_type=kind, random_state=0).fit(X[:1500][Y[:1500] != 0])
    rows, labels = model.sample(60_000)
    assert_allclose(np.bincount(labels) / len(labels), model.weights_, atol=0.01)
    own, given = rows[labels == 1], model.covariances_ if kind == "tied" else model.covariances_[1]
    assert_allclose(own.mean(axis=0), model.means_[1], atol=0.06)
    assert_allclose(np.cov(own.T), given if given.ndim == 2 else given * np.eye(5), atol=0.12)


def test_empty_sparse_columns_change_no_cluster():
    columns, narrow = np.arange(5) * 2000 + 7, sp.csr_array(X)
    wide = sp.csr_array((narrow.data, columns[narrow.indices], narrow.indptr), (len(X), 10_000))
    plain, spread = (KMeans(4, tol=0, random_state=0).fit(rows) for rows in (narrow, wide))
    assert_array_equal(spread.labels_, plain.labels_)
    assert_array_equal(spread.predict(wide), plain.labels_)
    assert_allclose(spread.cluster_centers_[:, columns], plain.cluster_centers_)
    assert np.count_nonzero(spread.cluster_centers_) == 20
