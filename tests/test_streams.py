"""partial_fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastglm
from fastglm import InputError, LinearRegression, LogisticRegression, PoissonRegression
from fastglm.optim import SGD
from fastglm.optim.rules import RULES
from tests.support import MODELS, means, problem


def feed(model, X, y, size):
    extra = {"classes": np.unique(y)} if hasattr(model, "predict_proba") else {}
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], **extra)
    return model


@pytest.mark.parametrize("name", RULES)
def test_batches_continue_one_run_even_through_a_pickle(name):
    X, y = problem("softmax", 120)
    solver = type(RULES[name])(0.02, batch_size=10, epochs=1, shuffle=False)
    first = feed(MODELS["softmax"](solver=solver, alpha=0.1), X[:60], y[:60], 30)
    resumed = feed(pickle.loads(pickle.dumps(first)), X[60:], y[60:], 20)
    assert_allclose(resumed.coef_, MODELS["softmax"](solver=solver, alpha=0.1).fit(X, y).coef_)
    assert resumed.n_iter_ == 5


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("kind", ["gaussian", "logistic", "poisson", "gamma", "softmax"])
def test_one_pass_over_an_unscaled_stream_nears_the_optimum(name, kind):
    X, y = problem(kind, 60_000, 4)
    X = (X + 20) * [1e-3, 1, 10, 1e4]
    model, best = (
        feed(MODELS[kind](solver=name, random_state=0), X, y, 2000),
        MODELS[kind]().fit(X, y),
    )
    assert np.mean(abs(means(model, X) - means(best, X))) < 0.15 * np.std(means(best, X))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_one_row_at_a_time(form):
    X = np.random.default_rng(0).uniform(100, 200, (600, 1))
    model = feed(LinearRegression(), form(X), 2 * X[:, 0] + 1, 1)
    assert_allclose(model.coef_, 2, rtol=1e-3)


def test_a_stream_estimates_the_dispersion():
    model = feed(
        fastglm.GLM("negative_binomial", random_state=0), *problem("negative_binomial", 50_000), 500
    )
    assert_allclose(model.dispersion_, 1, rtol=0.1)


def test_the_state_does_not_grow():
    X, y = problem("poisson", 20_000)
    model = feed(PoissonRegression(solver="adam"), X[:1000], y[:1000], 1000)
    size = len(pickle.dumps(model))
    assert len(pickle.dumps(feed(model, X, y, 1000))) < size + 50


def test_the_first_batch_may_lack_classes_and_declared_levels():
    frame = pd.DataFrame({"g": pd.Categorical(["a", "b", "c"] * 200)})
    y = np.array(["x", "y", "z"] * 200)
    model = LogisticRegression(threshold="prior").partial_fit(frame[:1], y[:1], ["z", "y", "x"])
    assert model.predict(frame[:3]).shape == (3,)
    assert_array_equal(feed(model, frame, y, 60).predict(frame[:3]), y[:3])
    assert_allclose(model.class_prior_, np.array([201, 200, 200]) / 601)
    with pytest.raises(InputError, match="level 'd'"):
        model.partial_fit(pd.DataFrame({"g": ["d"]}), ["x"])


def test_a_stream_goes_on_from_a_fit_and_keeps_its_exposure():
    X, y = problem("poisson", 500)
    frame = pd.DataFrame({"x": X[:, 0], "years": np.exp(X[:, 1] / 3)})
    model = PoissonRegression(exposure="years").fit(frame, y)
    optimum = model.coef_.copy()
    model.set_params(solver=SGD(0.1, batch_size=None)).partial_fit(frame[["years", "x"]], y)
    assert_allclose(model.coef_, optimum, rtol=1e-7)


def test_a_bad_batch_changes_nothing():
    X, y = problem("logistic")
    model = LogisticRegression(solver=SGD(0.1)).partial_fit(X, y, [0, 1], offset=0)
    before = pickle.dumps(model)
    for error, message, arguments in [
        (InputError, "NaN", (X * [1, np.nan, 1], y)),
        (InputError, "y has 2.0", (X, y + 1)),
        (InputError, "classes is", (X, y, [0, 1, 2])),
        (InputError, "2 features", (X[:, :2], y)),
        (InputError, "all sparse or all dense", (sp.csr_array(X), y)),
        (fastglm.DivergenceError, "learning_rate=0.1", (1e4 * X, y)),
    ]:
        with pytest.raises(error, match=message):
            model.partial_fit(*arguments, offset=0)
    with pytest.raises(InputError, match="fitted with an offset"):
        model.partial_fit(X, y)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression(), "needs classes="),
        (LogisticRegression(class_weight="balanced"), "cannot balance"),
        (LinearRegression(solver="newton"), "cannot use solver='newton'"),
        (LinearRegression(solver=SGD(schedule="cosine")), "no known end"),
    ],
)
def test_what_a_stream_cannot_do(model, message):
    with pytest.raises(ValueError, match=message):
        model.partial_fit(*problem("logistic"))
