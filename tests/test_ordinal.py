"""Ordinal regression. `test_r_statistics` compares it with R; shared tests cover the rest."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastglm
from fastglm import LogisticRegression, OrdinalRegression
from tests.oracles.classics import table
from tests.support import T_X, T_Y, problem

LEVELS = ["poor", "fair", "good", "best"]


def test_the_published_wine_fit():
    wine = table("ordinal::wine")
    model = OrdinalRegression().fit(wine[["temp", "contact"]], wine["rating"])
    assert_allclose([*model.coef_, model.log_likelihood_], [2.5031, 1.5278, -86.492], atol=5e-4)
    assert model.intercept_ == 0


def test_two_classes_are_logistic_regression():
    ordinal, logistic = (kind().fit(T_X, T_Y) for kind in (OrdinalRegression, LogisticRegression))
    assert_allclose([*ordinal.thresholds_, *ordinal.coef_], np.log([3, 9]))
    assert_allclose(ordinal.decision_function(T_X), logistic.decision_function(T_X))


@pytest.mark.parametrize(
    "declare",
    [
        lambda y: pd.Categorical(y, [*LEVELS, "unused"], ordered=True),
        lambda y: pd.Series(pd.Categorical(y, LEVELS, ordered=True)),
        lambda y: pl.Series(y, dtype=pl.Enum(LEVELS)),
        lambda y: pa.chunked_array([pa.array(pd.Categorical(y, LEVELS, ordered=True))]),
    ],
)
def test_the_order_comes_from_the_type_or_from_classes(declare):
    X, y = problem("ordinal")
    numbers, labels = OrdinalRegression().fit(X, y), np.array(LEVELS)[y]
    for model in (
        OrdinalRegression().fit(X, declare(labels)),
        OrdinalRegression(classes=LEVELS).fit(X, labels),
    ):
        assert model.classes_.tolist() == LEVELS
        assert_allclose(model.predict_proba(X), numbers.predict_proba(X))
        assert_array_equal(model.predict(X), np.array(LEVELS)[numbers.predict(X)])
        assert model.score(X, labels) == numbers.score(X, y)


def test_labels_without_an_order_are_refused():
    X, y = problem("ordinal")
    labels = np.array(LEVELS)[y]
    for unordered in (labels, pd.Categorical(labels), pl.Series(labels, dtype=pl.Categorical)):
        with pytest.raises(fastglm.InputError, match="text without an order"):
            OrdinalRegression().fit(X, unordered)
    with pytest.raises(fastglm.InputError, match="y has 'best'"):
        OrdinalRegression(classes=LEVELS[:3]).fit(X, labels)
    with pytest.raises(fastglm.ParameterError, match="each label once"):
        OrdinalRegression(classes=LEVELS * 2).fit(X, labels)
    with pytest.raises(fastglm.InputError, match="continuous"):
        OrdinalRegression().fit(X, X[:, 0])


def test_half_stars_and_a_reversed_order():
    X, y = problem("ordinal")
    stars = OrdinalRegression().fit(X, y / 2)
    assert stars.classes_.tolist() == [0, 0.5, 1, 1.5]
    assert stars.score(X, y / 2) == np.mean(stars.predict(X) == y / 2)
    assert_allclose(OrdinalRegression(classes=[3, 2, 1, 0]).fit(X, y).coef_, -stars.coef_, 1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_far_rows_get_sound_probabilities(link):
    X, y = problem("ordinal", 300, 1)
    model, far = OrdinalRegression(link=link).fit(X, y), np.array([[-1e6], [-300], [300], [1e6]])
    probabilities = model.predict_proba(far * np.sign(model.coef_))
    assert_allclose(probabilities, np.eye(4)[[0, 0, 3, 3]], atol=1e-3)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert np.isfinite(model.predict_log_proba(far[1:3])).all()
    assert_allclose(model.predict_latent(far), far @ model.coef_)


@pytest.mark.parametrize(
    ("X", "y", "named"),
    [
        ([[0], [0], [0], [1], [1], [1]], [0, 1, 1, 1, 2, 2], ["x0"]),
        ([[0], [0], [0], [0], [1], [1]], [0, 1, 2, 1, 2, 2], ["x0"]),
        (
            [[0, 1], [1, 0], [3, 0], [0, 3], [0, 6], [6, 0], [2, 3]],
            [0, 0, 1, 1, 2, 2, 2],
            ["x0", "x1"],
        ),
    ],
)
def test_separation(X, y, named):
    for alpha in ("auto", 0):
        with pytest.warns(fastglm.SeparationWarning):
            model = OrdinalRegression(alpha=alpha).fit(X, y)
        assert (model.separated_, model.alpha_ > 0) == (named, alpha == "auto")
        assert np.isfinite(model.thresholds_).all()


def test_a_level_with_only_a_middle_class_is_not_separated():
    assert not OrdinalRegression().fit([[0], [0], [0], [1], [1]], [0, 1, 2, 1, 1]).separated_


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("solver", ["lbfgs", "sgd", "adam"])
def test_solvers_reach_the_optimum(solver, form):
    X, y = problem("ordinal", 4000, 5)
    X = form(3 * X * (abs(X) > 0.8))
    best = OrdinalRegression(alpha=1e-3).fit(X, y)
    model = OrdinalRegression(alpha=1e-3, solver=solver, random_state=0).fit(X, y)
    assert_allclose(model.objective_, best.objective_, rtol=1e-9 if solver == "lbfgs" else 2e-3)


def test_a_stream_whose_first_batch_lacks_classes():
    X, y = problem("ordinal", 20_000, 4)
    labels, model = np.array(LEVELS)[y], OrdinalRegression(random_state=0)
    model.partial_fit(X[y == 1][:5], labels[y == 1][:5], classes=LEVELS)
    for rows in np.array_split(np.arange(20_000), 20):
        model.partial_fit(X[rows], labels[rows])
    assert_allclose(model.thresholds_, OrdinalRegression().fit(X, y).thresholds_, atol=0.25)


def test_hundreds_of_classes():
    X, noisy = problem("gaussian", 3000, 3)
    model = OrdinalRegression(link="probit").fit(X, np.round(40 * noisy))
    assert len(model.classes_) > 200
    assert_allclose(model.coef_, fastglm.LinearRegression().fit(X, noisy).coef_, atol=0.02)
