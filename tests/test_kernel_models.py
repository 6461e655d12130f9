"""What all kernel models share: the protocol, input and memory."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

import fastglm
from fastglm import (
    RBF,
    SVC,
    BayesPointMachine,
    GaussianProcessRegressor,
    KernelFeatures,
    KernelRegression,
    KernelRidge,
)
from fastglm.backends.blas import quiet_blas, threaded_blas
from fastglm.core import resources
from tests.support import run_python

MODELS = [
    KernelRegression(),
    KernelRidge(),
    KernelRidge(centers=100),
    GaussianProcessRegressor(),
    SVC(),
    SVC(probability=True),
    SVC("linear"),
    BayesPointMachine(),
    BayesPointMachine("rbf"),
    KernelFeatures(),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def data_for(model, n_rows=60, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.standard_normal(n_rows)
    return X, np.digitize(y, [-0.5, 0.5]) if is_classifier(model) else y


def outputs(model, X):
    names = ("decision_function", "predict", "transform")
    return next(getattr(model, name) for name in names if hasattr(model, name))(X)


def fitted_outputs(model, X, y, weights=None, new=None):
    return outputs(clone(model).fit(X, y, weights), X if new is None else new)


@pytest.mark.filterwarnings("always::fastglm.DataConversionWarning")
@parametrize_with_checks(MODELS)
def test_estimator_checks(estimator, check):
    check(estimator)


@each_model
def test_sparse_rows_match_dense_ones_left_as_they_are(model):
    X, y = data_for(model)
    rng = np.random.default_rng(1)
    X = np.hstack([X, rng.random((60, 40)) * (rng.random((60, 40)) < 0.05)])
    sparse = sp.csr_array(X)
    sparse.indices, sparse.indptr = sparse.indices.astype("i8"), sparse.indptr.astype("i8")
    expected = fitted_outputs(clone(model).set_params(standardize=False), X, y)
    assert_allclose(fitted_outputs(model, sparse, y), expected, atol=1e-6)
    assert_allclose(fitted_outputs(model, sparse, y, new=X), expected, atol=1e-6)


@pytest.mark.parametrize("n_levels", [3, 30])
def test_factors_are_one_hot_and_unseen_levels_their_mean(n_levels):
    X, y = data_for(KernelRidge(), 90)
    frame = pd.DataFrame({"x": 5 + X[:, 0], "g": [f"g{i % n_levels:02}" for i in range(90)]})
    ready = pd.get_dummies(frame).astype(float)
    model = KernelRidge().fit(frame, y)
    assert_allclose(sp.csr_array(model.centers_).toarray(), ready)
    ready["x"] = (ready["x"] - ready["x"].mean()) / ready["x"].std(ddof=0)
    plain = KernelRidge(standardize=False).fit(ready, y)
    assert_allclose(model.predict(frame), plain.predict(ready))
    with pytest.raises(fastglm.InputError, match="level 'new'"):
        model.predict(frame.assign(g="new"))
    ready.iloc[:, 1:] = 1 / n_levels
    found = model.set_params(unseen="average").predict(frame.assign(g="new"))
    assert_allclose(found, plain.predict(ready))


def own_rbf(x, y):
    return np.exp(-0.4 * np.sum((x - y) ** 2))


@pytest.mark.parametrize(
    "model", [*MODELS[:5], BayesPointMachine(prior_variance=3, tol=1e-8)], ids=repr
)
def test_a_function_and_a_precomputed_matrix_match_the_kernel(model):
    X, y = data_for(model)
    new, weights = X[:7] + 0.1, np.arange(60) % 4
    model = clone(model)
    expected = fitted_outputs(model.set_params(kernel=RBF(0.4)), X, y, weights, new)
    found = fitted_outputs(model.set_params(kernel=own_rbf), X, y, weights, new)
    assert_allclose(found, expected, atol=1e-5)
    if isinstance(model, BayesPointMachine):  # its variances need K(x, x), which the table lacks
        new = X[1:4]
        expected = fitted_outputs(model, X, y, weights, new)
    model.set_params(kernel="precomputed")
    found = fitted_outputs(model, RBF(0.4)(X), y, weights, RBF(0.4)(new, X))
    assert_allclose(found, expected, atol=1e-5)


def test_cross_validation_slices_a_precomputed_kernel():
    X, y = data_for(SVC())
    scores = cross_val_score(SVC("precomputed"), RBF(0.4)(X), y)
    assert_array_equal(scores, cross_val_score(SVC(gamma=0.4), X, y))


@each_model
def test_rows_that_are_all_alike(model):
    y = data_for(model, 12)[1]
    found = fitted_outputs(model, np.full((12, 2), 0.1), y, new=np.array([[0.1, 0.1], [5, 0]]))
    assert np.isfinite(found).all()
    assert_allclose(found[0], found[1])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SVC("sigmoid"), "kernel must be"),
        (SVC(RBF), "kernel must be"),
        (SVC(RBF(1), gamma=2), "twice"),
        (SVC(gamma=-1), "gamma must be"),
        (SVC(lambda x, y: {}.nothing), "Numba cannot compile"),
        (SVC(C=0), "C must be"),
        (SVC(standardize="yes"), "standardize"),
        (SVC(random_state=-1), "random_state"),
        (KernelRidge(alpha="auto"), "alpha must be"),
        (KernelRidge(centers=0), "centers must be"),
        (KernelRidge(centers="some"), "centers must be"),
        (KernelRidge(centers=[[1, 2]]), "centers must be rows like"),
        (GaussianProcessRegressor(length_scale=[1, 2]), "each of the 3 columns"),
        (GaussianProcessRegressor("linear", length_scale=1), "length_scale needs"),
        (BayesPointMachine(noise_variance=0), "noise_variance"),
    ],
    ids=lambda value: str(value).partition(" at 0x")[0],
)
def test_bad_parameters(model, message):
    with pytest.raises(fastglm.ParameterError, match=message):
        model.fit(*data_for(model))


@pytest.mark.parametrize("kind", [KernelRidge, KernelRegression, SVC, GaussianProcessRegressor])
def test_bad_kernel_values(kind):
    X, y = data_for(kind())
    with pytest.raises(fastglm.InputError, match="NaN or infinity"):
        kind(not_always_a_number).fit(X, y)
    with pytest.raises(fastglm.InputError, match="square"):
        kind("precomputed").fit(X, y)


def not_always_a_number(x, y):
    return np.sqrt(x[0] * y[0])


def test_an_indefinite_matrix_is_refused():
    with pytest.raises(fastglm.InputError, match="positive semidefinite"):
        KernelRidge("precomputed").fit([[0, 5], [5, 0]], [1, 2])


@pytest.mark.parametrize(
    "model",
    [
        KernelRidge(),
        GaussianProcessRegressor(),
        KernelRegression(centers="all"),
        BayesPointMachine("rbf", centers="all"),
    ],
    ids=repr,
)
def test_an_exact_fit_too_large_for_memory_is_refused(model, monkeypatch):
    monkeypatch.setattr(resources, "free_memory", lambda: 1e9)
    with pytest.raises(fastglm.MemoryLimitError, match="centers="):
        model.fit(*data_for(model, 30_000))


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("model", [MODELS[at] for at in (1, 3, 4, 8)], ids=repr)
def test_prediction_memory_does_not_grow_with_the_rows(model):
    model = clone(model).fit(*data_for(model, 30))
    options = {"return_std": True} if isinstance(model, GaussianProcessRegressor) else {}
    X = np.zeros((300_000, 3))
    half, whole = (peak_bytes(lambda n=n: model.predict(X[:n], **options)) for n in (150_000, None))
    assert whole - half <= 150_000 * 17


def test_linear_machines_do_not_import_numba():
    script = """if 1:
        import sys, fastglm
        for model in (fastglm.SVC("linear", probability=True), fastglm.BayesPointMachine()):
            model.fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict_proba([[1]])
        print("numba" in sys.modules)
    """
    assert run_python("-c", script).stdout == "False\n"


def test_fits_from_several_threads_at_once():
    X, y = data_for(SVC(), 1500)
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda model: fitted_outputs(model, X, y), [SVC(), KernelRidge()] * 3))
    expected = [fitted_outputs(model, X, y) for model in (SVC(), KernelRidge())]
    for found, wanted in zip(fits, expected * 3, strict=True):
        assert_allclose(found, wanted, atol=1e-9)


def test_blas_has_threads_only_for_large_calls_and_within_the_setting():
    def counts():
        return [found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"]

    KernelRidge().fit(*data_for(KernelRidge()))
    before = counts()
    with quiet_blas():
        with threaded_blas(1e3):
            assert max(counts()) == 1
        with fastglm.config(threads=1), threaded_blas(1e12):
            assert max(counts()) == 1
        with fastglm.config(threads=max(before)), threaded_blas(1e12):
            assert counts() == before
    assert counts() == before


@each_model
@pytest.mark.parametrize("sparse", [False, True])
def test_a_model_keeps_no_view_of_rows_that_it_could_read_in_place(model, sparse):
    X, y = data_for(model)
    X = sp.csr_array(np.pad(X, ((0, 0), (0, 30)))) if sparse else X - X.mean(axis=0)
    new, model = X.copy(), clone(model).set_params(gamma=0.5, standardize=False).fit(X, y)
    expected = outputs(model, new)
    assert (new != X).sum() == 0
    (X.data if sparse else X)[:] = 7
    assert_array_equal(outputs(model, new), expected)


def test_many_rows_are_predicted_in_place_as_they_are_from_a_copy():
    model, rng = KernelRegression(gamma=0.5, centers=20), np.random.default_rng(0)
    model.fit(*data_for(model, 500))
    new = rng.standard_normal((70_000, 3))
    assert not model.shift_.any()
    assert_allclose(model.predict(new), model.predict(np.asfortranarray(new)), atol=1e-12)
    new[69_000, 2] = np.inf
    with pytest.raises(fastglm.InputError, match="infinity in column 2, row 69000"):
        model.predict(new)


@pytest.mark.parametrize("decimals", [0, 4, 15])
def test_centres_found_from_the_first_column_are_those_of_whole_rows(decimals, monkeypatch):
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((5000, 12)), rng.integers(8, size=5000)
    X[:, 0], X[: decimals * 20 % 300] = X[:, 0].round(decimals), X[-1].round(decimals)
    quick = KernelFeatures(centers=50).fit(X, sample_weight=weights).centers_
    monkeypatch.setattr("fastglm.kernel.features.MANY_VALUES", np.inf)
    assert_array_equal(quick, KernelFeatures(centers=50).fit(X, sample_weight=weights).centers_)
