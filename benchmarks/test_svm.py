"""SVM fits and predictions. Every objective is recomputed here from the coefficients."""

from functools import lru_cache
from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import rbf_kernel

import fastglm
from benchmarks import datasets, kernel_datasets

NEAR_ENOUGH = 1e-4
# Job: data and C. Gamma is scikit-learn's default.
RBF_JOBS = {
    "10k Fashion-MNIST rows": (lambda: [part[:10_000] for part in datasets.fashion()], 10),
    "a9a": (datasets.a9a, 1),
    "letter": (kernel_datasets.letter, 10),
}


def dense(X):
    return X.toarray() if sp.issparse(X) else np.asarray(X)


@lru_cache(maxsize=1)
def load(job):
    X, y = RBF_JOBS[job][0]()
    return X, y, {"C": RBF_JOBS[job][1], "gamma": 1 / (X.shape[1] * dense(X).var())}


def machine(name, options):
    if name == "fastglm":
        return fastglm.SVC(**options)
    module = pytest.importorskip("sklearnex.svm") if name == "intelex" else svm
    return module.SVC(cache_size=2000, **options)


def minus_dual(X, y, gamma, model):
    """Summed over the pairs of classes."""
    coef, vectors, labels = dense(model.dual_coef_), dense(X[model.support_]), y[model.support_]
    total = 0.0
    for (i, first), (j, second) in combinations(enumerate(np.unique(y)), 2):
        a = np.where(labels == first, coef[j - 1], np.where(labels == second, coef[i], 0))
        a, rows = a[a != 0], vectors[a != 0]
        total += a @ rbf_kernel(rows, gamma=gamma) @ a / 2 - abs(a).sum()
    return total


@pytest.mark.parametrize("name", ["fastglm", "scikit-learn", "intelex"])
@pytest.mark.parametrize("job", RBF_JOBS)
def test_fit(race, job, name):
    X, y, options = load(job)
    race(
        f"RBF SVC fit, {job}",
        5,
        name,
        lambda: machine(name, options).fit(X, y),
        lambda model: minus_dual(X, y, options["gamma"], model),
        NEAR_ENOUGH,
    )


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize(("peer", "goal"), [("scikit-learn", 10), ("intelex", 1)])
@pytest.mark.parametrize("job", RBF_JOBS)
def test_predict(race, job, peer, goal, ours):
    (X, y, options), name = load(job), "fastglm" if ours else peer
    model = machine(name, options).fit(X[:8000], y[:8000])
    race(
        f"RBF SVC fitted on 8,000 rows predicts 2,000, {job}, against {peer}",
        goal,
        name,
        lambda: model.predict(X[8000:10_000]),
        lambda found: -np.mean(found == y[8000:10_000]),
        5e-3,  # the peers give a tied vote to the first class
    )


@pytest.mark.parametrize("name", ["fastglm", "bare GEMM"])
def test_predict_wide_rows(race, name):
    X, y, options = load("10k Fashion-MNIST rows")
    model = machine("fastglm", options).fit(X, y)
    vectors, out = X[model.support_], np.empty((len(X), len(model.support_)))
    work = (
        (lambda: model.predict(X)) if name == "fastglm" else (lambda: np.matmul(X, vectors.T, out))
    )
    race("RBF SVC predicts 10k Fashion-MNIST rows; rows as the objective", 0.85, name, work, len)


def messages():
    texts, spam = datasets.sms()
    return TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts), spam


def wide_rows():
    X, y = datasets.sparse_rows(200_000, 50_000, 50)
    return X / np.sqrt(50), y


# Job: data, and LIBLINEAR's tolerances from one that stops short to one that is near enough.
LINEAR_JOBS = {
    "a9a": (datasets.a9a, [0.3, 0.1]),
    "dense 100k x 50": (lambda: datasets.correlated(100_000, 50)[:2], [0.3, 0.1]),
    "sparse 200k x 50k": (wide_rows, [0.03, 0.01]),
    "SMS word pairs": (messages, [0.03, 0.01]),
}


@pytest.mark.parametrize(
    ("job", "tol"), [(job, tol) for job, (_, tols) in LINEAR_JOBS.items() for tol in [None, *tols]]
)
def test_linear(race, job, tol):
    X, y = LINEAR_JOBS[job][0]()
    name, model = "fastglm", fastglm.SVC("linear", standardize=False)
    if tol:
        name, model = f"LIBLINEAR tol={tol}", svm.LinearSVC(loss="hinge", tol=tol, max_iter=50_000)

    def judge(fitted):
        # LIBLINEAR also penalises the intercept, which here matters less than its tolerance.
        w = fitted.coef_[0]
        return w @ w / 2 + np.maximum(1 - (2 * y - 1) * (X @ w + fitted.intercept_), 0).sum()

    race(f"linear SVC, {job}", 2, name, lambda: model.fit(X, y), judge, NEAR_ENOUGH)
