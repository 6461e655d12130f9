"""The log-linear model against softmax regression, closed forms and its twin."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import fastglm
from fastglm import InputError, LogLinear, ParameterError, optim
from fastglm.reference import structured as reference
from tests.support import T_X, T_Y, seeds


def data(seed=0, n_rows=200):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, (X + rng.gumbel(size=X.shape)).argmax(axis=1)


def by_class(x, y):
    return {(y, j): value for j, value in enumerate([1.0, *x])}


X, Y = data()


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("alpha", ["auto", 0, 0.05])
def test_equals_softmax_regression(alpha, solver):
    model = LogLinear(by_class, alpha=alpha, solver=solver, tol=1e-12).fit(X, Y)
    padded = np.column_stack([np.ones(len(X)), X])
    softmax = fastglm.SoftmaxRegression(alpha=alpha, fit_intercept=False).fit(padded, Y)
    assert_allclose(model.predict_proba(X), softmax.predict_proba(padded), atol=1e-5)
    assert_allclose(model.objective_, softmax.objective_)
    assert_array_equal(model.predict(X), softmax.predict(padded))
    assert model.coef_names_[:5] == [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0)]
    if solver == "auto":
        assert_allclose(model.coef_.reshape(3, 4), softmax.coef_, atol=1e-5)


def test_elastic_net_equals_scikit_learn():
    model = LogLinear(by_class, alpha=0.05, l1_ratio=0.8, tol=1e-12).fit(X, Y)
    peer = LogisticRegression(
        l1_ratio=0.8, solver="saga", tol=1e-12, max_iter=9999, fit_intercept=False
    )
    # The peer's C is 1, so the strength goes into its weights.
    peer.fit(np.column_stack([np.ones(len(X)), X]), Y, np.full(len(X), 1 / (0.05 * len(X))))
    assert_allclose(model.coef_, peer.coef_.ravel(), atol=1e-5)
    assert_array_equal(model.coef_ == 0, peer.coef_.ravel() == 0)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1, 2000), (1e-6, 0), (1e9, 0)])
def test_a_list_of_functions_in_any_units(scale, shift):
    def slope(x, y):
        return y * (x[0] * scale + shift)

    model = LogLinear([lambda x, y: y, slope, lambda x, y: 7], [0, 1]).fit(T_X, T_Y)
    assert model.coef_names_ == ["f0", "slope", "f2"]
    assert_allclose(model.coef_[1] * scale, 2 * np.log(3), rtol=1e-6)
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.25, 0.75], rtol=1e-6)


def splits(word):
    return [[word[:i], word[i:]] for i in range(1, len(word))]


def test_candidates_of_each_example_and_unhashable_labels():
    calls = []

    def features(word, parts):
        calls.append(word)
        return {f"ends in {parts[1]}": 1, "stem": len(parts[0])}

    words = ["walked", "talking", "jumped", "singing", "is"]
    y = [["walk", "ed"], ["talk", "ing"], ["jump", "ed"], ["sing", "ing"], ["i", "s"]]
    model = LogLinear(features, splits, alpha=0.01).fit(words, y)
    assert len(calls) == sum(len(word) - 1 for word in words)
    assert model.predict(["played", "going"]).tolist() == [["play", "ed"], ["go", "ing"]]
    weights = dict(zip(model.coef_names_, model.coef_, strict=True))
    expected = reference.probabilities([features("played", p) for p in splits("played")], weights)
    assert_allclose(model.predict_proba(["played"])[0], expected)
    found = model.log_probability(["played"] * 2, [["play", "ed"], "absent"])
    assert_allclose(found, [np.log(expected[3]), -np.inf])
    assert model.score(words, y) == 1


def test_separation_gets_a_ridge_and_a_warning():
    features = [lambda x, y: y, lambda x, y: y * x]
    with pytest.warns(fastglm.SeparationWarning, match="'f1'"):
        model = LogLinear(features).fit([1, 1, 2, 2, 3, 3], [0, 0, 0, 1, 1, 1])
    assert 0.01 < model.predict_proba([3])[0, 0] < 0.5
    limit = LogLinear(features, alpha=0).fit([1, 1, 2, 2, 3, 3], [0, 0, 0, 1, 1, 1])
    assert_allclose(limit.predict_proba([1, 2, 3])[:, 1], [0, 0.5, 1], atol=1e-6)
    # A far row whose label is certain is no separation.
    assert not LogLinear(features).fit([*T_X[:, 0], 1e5], [*T_Y, 1]).separated_


def test_many_features_get_a_ridge_and_a_warning():
    with pytest.warns(fastglm.AutoRidgeWarning):
        model = LogLinear(lambda x, y: {(x, y): 1}).fit(range(600), np.arange(600) % 2)
    assert model.score(range(600), np.arange(600) % 2) == 1


@settings(max_examples=5)
@given(seeds)
def test_weights_are_copies(seed):
    X, y = data(seed)
    weights = np.random.default_rng(seed).integers(3, size=len(y))
    y[weights.argmin()] = 9
    repeated = LogLinear(by_class).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(LogLinear(by_class).fit(X, y, weights).coef_, repeated.coef_, atol=1e-6)


@pytest.mark.parametrize("solver", list(optim.rules.RULES))
def test_stochastic_rules_come_near_the_optimum(solver):
    best = LogLinear(by_class, alpha=0.01).fit(X, Y).objective_
    model = LogLinear(by_class, alpha=0.01, solver=solver, max_iter=100).fit(X, Y)
    assert best <= model.objective_ <= 1.01 * best
    assert model.converged_


def test_perceptron_equals_the_twin():
    def features(x, y):
        return {"a": np.sin(3 * y), "b": np.cos(y), "c": y / 3}

    model = LogLinear(features, range(6), solver="perceptron", max_iter=7).fit([0], [3])
    example = [features(0, y) for y in range(6)], 3
    expected = reference.averaged_perceptron([example], 7, {})
    assert model.n_iter_ > 1
    assert_allclose(model.coef_, [expected[name] for name in model.coef_names_])


def test_early_stopping_warm_start_search_pickle_and_frames():
    rule = optim.Adam(early_stopping=True, patience=2)
    assert LogLinear(by_class, solver=rule, alpha=0).fit(X, Y).n_iter_ < 100
    model = LogLinear(by_class, alpha=0.1, warm_start=True).fit(X, Y)
    assert model.n_iter_ > model.fit(X, Y).n_iter_
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    search = GridSearchCV(LogLinear(by_class), {"alpha": [0.01, 1]}).fit(X, Y)
    assert search.best_score_ > 0.5
    named = LogLinear(lambda row, y: by_class([row[c] for c in "abc"], y), alpha=0.1)
    named.fit(pd.DataFrame(X, columns=list("abc")), pd.Series(Y))
    assert_allclose(named.coef_, model.coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "X", "y", "error", "message"),
    [
        ({}, [], [], InputError, "at least one"),
        ({}, [1, 2], [0], InputError, "2 examples and y has 1"),
        ({}, "ab", [0, 1], InputError, "X must be a list"),
        ({}, [1, np.nan], [0, 1], InputError, "is nan at example 1, candidate 0"),
        ({}, [1, 2], [0, np.nan], InputError, "NaN"),
        ({}, [0, 0], [0, 1], InputError, "Every feature is 0"),
        ({}, [1e200, 1], [0, 1], InputError, "too large"),
        ({"candidates": [0, 1]}, [1, 2], [0, 2], InputError, "Example 1 has the label 2"),
        ({"candidates": range}, [1, 0], [0, 0], InputError, "for example 1"),
        ({"candidates": [0, 0]}, [1], [0], ParameterError, "distinct"),
        ({"features": None}, [1], [0], ParameterError, "features must be"),
        ({"alpha": -1}, [1], [0], ParameterError, "alpha"),
        ({"l1_ratio": 0.5}, [1], [0], ParameterError, "needs a number"),
    ],
)
def test_bad_input(options, X, y, error, message):
    with pytest.raises(error, match=message):
        LogLinear(**{"features": lambda x, y: x * y, **options}).fit(X, y)
