"""What the generative models share beyond the battery: the protocol, large inputs and limits."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastglm
from fastglm import InputError
from tests.blobs import blobs

X, Y = blobs(0, 240, 3, apart=3)
X = np.round(X * 8)
MODELS = {
    "bayes": lambda start: fastglm.NaiveBayes("gaussian"),
    "lda": lambda start: fastglm.LinearDiscriminantAnalysis(),
    "qda": lambda start: fastglm.QuadraticDiscriminantAnalysis(),
    "shrunk": lambda start: fastglm.QuadraticDiscriminantAnalysis(shrinkage="auto"),
    "mixture": lambda start: fastglm.GaussianMixture(3, means_init=start),
    "kmeans": lambda start: fastglm.KMeans(3, init=start, tol=0),
    "kde": lambda start: fastglm.KernelDensity(),
    "histogram": lambda start: fastglm.Histogram(),
}
EACH = pytest.mark.parametrize("name", MODELS)


def answers(model, X):
    methods = ("predict_proba", "score_samples", "transform")
    return getattr(model, next(name for name in methods if hasattr(model, name)))(X)


def exceptions(estimator):
    checks = (f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse"))
    is_random = isinstance(estimator, fastglm.KMeans | fastglm.GaussianMixture)
    failures = dict.fromkeys(checks, "copies change the random start") if is_random else {}
    if isinstance(estimator, fastglm.GaussianMixture):
        for form in ("array", "matrix"):
            failures[f"check_estimator_sparse_{form}"] = "it takes predict_proba for a classifier's"
    return failures


@pytest.mark.filterwarnings("always::fastglm.DataConversionWarning")
@pytest.mark.filterwarnings("ignore::fastglm.ConvergenceWarning")
@parametrize_with_checks(
    [
        fastglm.NaiveBayes("gaussian"),
        fastglm.NaiveBayes("bernoulli"),
        fastglm.NaiveBayes("multinomial"),
        fastglm.LinearDiscriminantAnalysis(),
        fastglm.QuadraticDiscriminantAnalysis(),
        fastglm.KMeans(2),
        fastglm.GaussianMixture(2),
        fastglm.KernelDensity(bandwidth=1.0),
        fastglm.Histogram(1),
    ],
    expected_failed_checks=exceptions,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@EACH
def test_threads_pickles_and_empty_queries(name):
    X, y = blobs(1, 3000 if name == "kde" else 60_000, 3)
    with fastglm.config(threads=1):
        expected = answers(MODELS[name](X[:3]).fit(X, y), X)
    with fastglm.config(threads=3):
        model = MODELS[name](X[:3]).fit(X, y)
        assert_allclose(answers(pickle.loads(pickle.dumps(model)), X), expected, atol=1e-8)
    assert answers(model, X[:0]).shape == (0, *expected.shape[1:])


@EACH
def test_bad_input_is_named_and_leaves_the_model(name):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = MODELS[name](X[:3]).fit(frame, Y)
    before = answers(model, frame)
    for value, message in ((np.nan, "NaN"), (-np.inf, "infinity"), (1e300, "overflows")):
        if (name, message) in (("bayes", "NaN"), ("histogram", "overflows")):
            continue
        bad = frame.copy()
        bad.loc[5, "b"] = value
        where = "" if value == 1e300 else " in column 'b', row 5"
        with pytest.raises(InputError, match=message + where):
            model.fit(bad, Y)
        if (name, value) != ("lda", 1e300):
            with pytest.raises(InputError, match=message + where):
                answers(model, bad)
    with pytest.raises(InputError, match="lacks the column 'c'"):
        answers(model, frame[["a", "b"]])
    if name != "histogram":
        with pytest.raises(InputError, match="too small"):
            model.fit(frame * 1e-170, Y)
    with pytest.raises(InputError, match="0 sample"):
        model.fit(frame[:0], Y[:0])
    with pytest.raises(InputError, match="negative"):
        model.fit(frame, Y, sample_weight=-Y)
    assert_array_equal(answers(model, frame[["c", "b", "a"]]), before)


@pytest.mark.parametrize("name", ["mixture", "kmeans", "kde", "histogram"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame])
def test_booleans_are_numbers_and_text_is_refused(name, convert):
    columns = {"a": X[:, 0], "b": X[:, 1] > 0}
    numbers = np.column_stack([*columns.values()])
    model = MODELS[name](numbers[:3]).fit(convert(columns))
    assert_allclose(
        answers(model, numbers), answers(MODELS[name](numbers[:3]).fit(numbers), numbers)
    )
    with pytest.raises(InputError, match="'b' of X holds levels"):
        model.fit(convert(columns | {"b": list("xy") * 120}))


@pytest.mark.parametrize("name", ["lda", "qda", "mixture"])
def test_covariances_that_cannot_fit_are_refused(name):
    wide = sp.eye_array(4, 10**6, format="csr")
    with pytest.raises(fastglm.MemoryLimitError, match="fewer columns"):
        MODELS[name](None).fit(wide, [0, 0, 1, 1])
