"""Generative models on Dask partitions give what they give in memory."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastglm
from fastglm import GaussianMixture, InputError, KMeans, NaiveBayes
from fastglm import LinearDiscriminantAnalysis as LDA
from fastglm import QuadraticDiscriminantAnalysis as QDA
from fastglm.generative import seeding
from tests.partitions import cut, reloaded, residence  # noqa: F401

N = 600
RNG = np.random.default_rng(0)
GROUP = np.sort(RNG.integers(3, size=N))
Y = np.array(["c", "a", "b"])[GROUP]
MIXED = RNG.normal(size=(N, 3)) @ RNG.normal(size=(3, 3)) + 4 * np.eye(3)[GROUP]
X = np.c_[MIXED + [0, 0, 1e6], np.full(N, 0.1)]
GAPS = np.where(RNG.random(X.shape) < 0.1, np.nan, X)
WEIGHTS = RNG.uniform(0, 0.01, N) * (np.arange(N) < 550)
COUNTS = sparse.csr_array(RNG.poisson(0.3 + np.eye(3, 20)[GROUP]))
FRAME = pd.DataFrame(
    {
        "x": X[:, 0],
        "town": np.array(list("dcba"))[GROUP + RNG.integers(2, size=N)],
        "size": pd.Categorical(RNG.choice(["S", "M", "L"], N), ["S", "M", "XL", "L"]),
    }
)


def fit_both(model, *data):
    """The fits in memory and in partitions, whose every public result must agree."""
    whole = type(model)(**model.get_params()).fit(*data)
    parted = type(model)(**model.get_params()).fit(*map(cut, data))
    for name in [name for name in vars(whole) if name[0] != "_" == name[-1]]:
        found, expected = getattr(parted, name), getattr(whole, name)
        for a, b in (
            zip(found, expected, strict=True) if type(found) is list else [(found, expected)]
        ):
            if np.asarray(b).dtype.kind == "f":
                assert_allclose(a, b, rtol=1e-6, atol=1e-7, err_msg=name)
            else:
                assert_array_equal(a, b, err_msg=name)
    return whole, reloaded(parted)


def check_outputs(model, rows, *others):
    for method in [m for m in dir(model) if m.startswith(("pred", "deci", "trans", "score_"))]:
        lazy, expected = getattr(model, method)(cut(rows)), getattr(model, method)(rows)
        assert_array_equal(lazy.compute(), expected)
    assert_allclose(model.score(*map(cut, (rows, *others))), model.score(rows, *others))


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (NaiveBayes(), GAPS),
        (NaiveBayes(), COUNTS),
        (NaiveBayes("bernoulli", binarize=0.5), GAPS),
        (NaiveBayes(), FRAME.mask(RNG.random(FRAME.shape) < 0.1)),
        (LDA(), X),
        (LDA(shrinkage="auto"), X),
        (LDA(unbiased=True), FRAME),
        (QDA(), X),
        (QDA(shrinkage="auto"), COUNTS),
    ],
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_classifiers_on_rows_sorted_by_class(model, rows, weights):
    check_outputs(fit_both(model, rows, Y, weights)[1], rows, Y, weights)


def test_batches_may_be_partitioned():
    model = NaiveBayes().partial_fit(FRAME[:100], Y[:100], classes=list("abc"))
    model.partial_fit(cut(FRAME[100:]), Y[100:])
    assert_allclose(model.predict_proba(FRAME), NaiveBayes().fit(FRAME, Y).predict_proba(FRAME))
    models = [KMeans(3, random_state=0).fit(X).partial_fit(rows) for rows in (X + 1, cut(X + 1))]
    assert_allclose(models[0].cluster_centers_, models[1].cluster_centers_)


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (KMeans(4, random_state=0), X),
        (KMeans(3, random_state=0), COUNTS),
        (KMeans(3, init=X[:3] + [[0], [50], [99]], tol=0), pd.DataFrame(X)),
        (GaussianMixture(3, random_state=0), X),
        (GaussianMixture(3, covariance_type="tied", means_init=X[::200]), X),
        (GaussianMixture(2, covariance_type="diag", init_params="k-means++", random_state=0), X),
        (GaussianMixture(2, covariance_type="spherical", random_state=0), COUNTS),
    ],
)
@pytest.mark.parametrize("is_sampled", [False, True], ids=["kept", "streamed and sampled"])
def test_clusters(model, rows, is_sampled, monkeypatch):
    if is_sampled:
        monkeypatch.setattr("fastglm.backends.scheduler.KEPT_SHARE", 1e-30)
        monkeypatch.setattr(seeding, "SAMPLE_ROWS", 130)
        monkeypatch.setattr(seeding, "SAMPLE_ROWS_PER_CLUSTER", 1)
    weights = WEIGHTS if is_sampled else None
    check_outputs(fit_both(model, rows, None, weights)[1], rows, None, weights)


@pytest.mark.usefixtures("residence")
def test_random_starts_find_the_groups():
    rows = RNG.normal(size=(N, 2)) + 30 * np.eye(3, 2)[GROUP]
    expected = KMeans(3, random_state=0).fit(rows).inertia_
    model = KMeans(3, init="random", random_state=0)
    assert_allclose(model.fit(cut(rows)).inertia_, expected)
    assert_array_equal(model.cluster_centers_, model.fit(cut(rows)).cluster_centers_)
    mixture = GaussianMixture(3, init_params="random", max_iter=1, random_state=0)
    with pytest.warns(fastglm.ConvergenceWarning):
        assert_allclose(mixture.fit(cut(rows)).weights_, 1 / 3, atol=0.01)


def test_lazy_labels_stay_out_of_pickles_and_files(tmp_path):
    model = KMeans(3, random_state=0).fit(cut(X))
    model.save(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), fastglm.load(tmp_path / "model")):
        assert copy.labels_ is None
        assert_array_equal(copy.predict(X), model.labels_.compute())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KMeans().fit(cut(GAPS)), r"partition \d+: X contains NaN"),
        (lambda: QDA().fit(cut(GAPS), Y), r"partition \d+: X contains NaN"),
        (lambda: GaussianMixture().fit(cut(X * 1e200)), "overflows"),
        (lambda: NaiveBayes("multinomial").fit(cut(X), Y), r"partition \d+: Negative"),
        (lambda: KMeans().fit(cut(FRAME)), "'town' of X holds levels"),
        (lambda: KMeans().fit(cut(X[:5], [0, 2, 5])), "n_samples=5"),
        (lambda: LDA().fit(cut(X), np.ones(N)), "only one class"),
        (lambda: NaiveBayes().fit(cut(X), Y, 0), "no rows"),
        (lambda: fastglm.KernelDensity().fit(cut(X)), r"X.compute\(\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
