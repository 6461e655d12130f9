"""k-means, mixtures, the generative classifiers and kernel densities against their peers."""

from functools import cache, lru_cache
from importlib import import_module

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import stats
from sklearn import cluster, discriminant_analysis, mixture, naive_bayes, neighbors
from sklearn.metrics import log_loss

import fastglm
from benchmarks.datasets import ewt_words


@lru_cache(maxsize=1)
def groups(n_rows, n_columns, k, apart):
    """Unit normal groups, whose centres have standard deviation `apart` in each column."""
    rng = np.random.default_rng(0)
    y = rng.integers(k, size=n_rows)
    return rng.normal(size=(n_rows, n_columns)) + apart * rng.normal(size=(k, n_columns))[y], y


def inertia(X, centres):
    model = cluster.KMeans(len(centres), init=centres, max_iter=1).fit(centres)
    return -model.score(X)


def kmeans_of(name):
    module = {
        "fastglm": "fastglm",
        "scikit-learn": "sklearn.cluster",
        "intelex": "sklearnex.cluster",
    }
    return pytest.importorskip(module[name.split(",")[0]]).KMeans


def faiss_centres(X, k, start=None, **options):
    model = pytest.importorskip("faiss").Kmeans(X.shape[1], k, **options)
    model.train(X.astype("f4"), init_centroids=None if start is None else start.astype("f4"))
    return model.centroids.astype(float)


SHAPES = pytest.mark.parametrize(("shape", "apart"), [("groups", 1.0), ("no groups", 0.0)])


@pytest.mark.parametrize(
    "name", ["fastglm", "scikit-learn", "scikit-learn, elkan", "intelex", "faiss"]
)
@SHAPES
def test_kmeans_steps(race, shape, apart, name):
    X = groups(10**6, 32, 64, apart)[0]
    options = {"algorithm": "elkan"} if "elkan" in name else {}

    def work():
        if name == "faiss":
            return faiss_centres(X, 64, X[:64], niter=20, max_points_per_centroid=len(X))
        return (
            kmeans_of(name)(64, init=X[:64], max_iter=20, tol=0, **options).fit(X).cluster_centers_
        )

    race(f"k-means, 20 steps, {shape}", 3, name, work, lambda centres: inertia(X, centres), 1e-4)


@pytest.mark.parametrize("name", ["fastglm", "scikit-learn", "intelex", "faiss"])
def test_kmeans_default(race, name):
    """Five seeds in a row; the objective is their mean inertia.

    A peer counts within 2% of the best. faiss clusters 16,384 of the rows, and labels none.
    """
    X = groups(10**6, 32, 64, 1.0)[0]

    def centres(seed):
        if name == "faiss":
            return faiss_centres(X, 64, seed=seed)
        return kmeans_of(name)(64, random_state=seed).fit(X).cluster_centers_

    def judge(runs):
        return np.mean([inertia(X, run) for run in runs])

    race(
        "k-means, five default fits",
        5,
        name,
        lambda: list(map(centres, range(5))),
        judge,
        0.02,
    )


@pytest.mark.parametrize("name", ["fastglm", "scikit-learn"])
def test_mixture_steps(race, name):
    X = groups(200_000, 16, 10, 1.0)[0]
    model = (fastglm if name == "fastglm" else mixture).GaussianMixture(
        10,
        max_iter=20,
        tol=0,
        weights_init=np.full(10, 0.1),
        means_init=X[:10],
        precisions_init=np.tile(np.eye(16), (10, 1, 1)),
    )
    race("Full mixture, 20 steps", 10, name, lambda: model.fit(X), lambda fit: -fit.score(X))


CLASSIFIERS = {
    ("Gaussian naive Bayes", "fastglm"): fastglm.NaiveBayes,
    ("Gaussian naive Bayes", "scikit-learn"): naive_bayes.GaussianNB,
    ("LDA", "fastglm"): fastglm.LinearDiscriminantAnalysis,
    **{
        ("LDA", f"scikit-learn {solver}"): lambda solver=solver: (
            discriminant_analysis.LinearDiscriminantAnalysis(solver)
        )
        for solver in ("svd", "lsqr")
    },
    ("QDA", "fastglm"): fastglm.QuadraticDiscriminantAnalysis,
    **{
        ("QDA", f"scikit-learn {solver}"): lambda solver=solver: (
            discriminant_analysis.QuadraticDiscriminantAnalysis(solver=solver)
        )
        for solver in ("svd", "eigen")
    },
}


@pytest.mark.parametrize("step", ["fit", "predict_proba"])
@pytest.mark.parametrize(("model", "name"), CLASSIFIERS)
def test_gaussian_classifiers(race, model, name, step):
    X, y = groups(10**6, 32, 10, 0.4)
    make, head = CLASSIFIERS[model, name], slice(50_000)
    if step == "fit":
        work, judge = (
            lambda: make().fit(X, y),
            lambda fit: log_loss(y[head], fit.predict_proba(X[head])),
        )
    else:
        fitted = make().fit(X, y)
        work, judge = (
            lambda: fitted.predict_proba(X),
            lambda shares: log_loss(y[head], shares[head]),
        )
    race(f"{model}, {step}", 5, name, work, judge)


@cache
def documents():
    """200,000 documents of about 100 words, drawn by Zipf's law from 100,000, in 20 classes."""
    rng = np.random.default_rng(0)
    y = rng.integers(20, size=200_000)
    rows = np.repeat(np.arange(len(y)), 100)
    words = (1e5 ** rng.random(len(rows))).astype(int) - 1
    words = np.where(rng.random(len(rows)) < 0.03, (words + 997 * y[rows]) % 10**5, words)
    X = sp.csr_matrix((np.ones(len(rows)), (rows, words)), (len(y), 10**5))
    return X, y


@pytest.mark.parametrize("name", ["fastglm", "scikit-learn"])
@pytest.mark.parametrize("text", ["EWT words", "documents"])
def test_multinomial(race, text, name):
    X, y = ewt_words() if text == "EWT words" else documents()
    make = fastglm.NaiveBayes if name == "fastglm" else naive_bayes.MultinomialNB
    job = f"Multinomial naive Bayes, {text}, fit and predict_proba"
    race(
        job, 3, name, lambda: make().fit(X, y).predict_proba(X), lambda shares: log_loss(y, shares)
    )


@pytest.mark.parametrize("name", ["fastglm", "SciPy", "scikit-learn"])
def test_exact_density(race, name):
    # Uncorrelated columns, so that SciPy's full bandwidth matrix is the others' diagonal one.
    X, queries = np.split(groups(40_000, 2, 5, 2.0)[0], 2)
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(X.T))).T
    X, queries = X @ whitening, queries @ whitening
    work = {
        "fastglm": lambda: fastglm.KernelDensity().fit(X).score_samples(queries),
        "SciPy": lambda: np.log(stats.gaussian_kde(X.T)(queries.T)),
        "scikit-learn": lambda: (
            neighbors.KernelDensity(bandwidth="scott").fit(X).score_samples(queries)
        ),
    }[name]
    race("Exact density, 20k x 20k", 10, name, work, lambda logs: -logs.mean())


@pytest.mark.parametrize("name", ["fastglm", "KDEpy"])
def test_density_on_a_grid(race, name):
    """The objective is the integral of the squared density."""
    X = groups(10**6, 1, 5, 2.0)[0]

    def work():
        if name == "fastglm":
            (axis,), density = fastglm.KernelDensity(bandwidth=0.1).fit(X).grid(4096)
            return axis, density
        return import_module("KDEpy").FFTKDE(bw=0.1).fit(X).evaluate(4096)

    race(
        "Density on a grid, 1M points", 2, name, work, lambda f: np.trapezoid(f[1] ** 2, f[0]), 1e-4
    )
