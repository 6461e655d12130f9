"""Gradient descent: textbook steps, the automatic rate, penalties and early stopping."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet

import fastglm
from benchmarks import datasets
from fastglm import GLM, LinearRegression, LogisticRegression, PoissonRegression
from fastglm.linear import stepper
from fastglm.optim import SGD, Adam
from fastglm.optim.rules import RULES
from fastglm.reference import descent, families
from tests.oracles.cases import TORCH_SETTINGS, torch_case
from tests.support import MODELS, fit_quietly, means, problem, seeds

every_rule = pytest.mark.parametrize("name", RULES)
ROW_LOSSES = {
    "poisson": families.glm_loss("tweedie", "log", 1, True),
    "softmax": families.softmax_loss,
}


def rule(name, **options):
    return type(RULES[name])(**options)


def all_coefficients(model):
    return np.column_stack([model.intercept_, np.atleast_2d(model.coef_)]).T


def twin_path(name, kind, X, y, weights, offset, batch_size, alpha, l1_ratio, rates, lazy=False):
    """The twin's coefficients after each step, with rows shuffled as random_state=0 does."""
    n, k = offset.shape
    rng, size, path = np.random.default_rng(0), batch_size or n, []
    penalties = [(0, 0)] + [(alpha * (1 - l1_ratio), alpha * l1_ratio)] * X.shape[1]
    coef = [
        [descent.Coefficient(name, *pair, batch_size is not None) for _ in range(k)]
        for pair in penalties
    ]
    rows, targets = np.column_stack([np.ones(n), X]), np.eye(k)[y] if k > 1 else y[:, None]
    for rate in rates:
        order = rng.permutation(n) if size < n else np.arange(n)
        batches = [order[at : at + size] for at in range(0, n, size)]
        data = (rows, ROW_LOSSES[kind], targets, weights / weights.mean(), offset)
        path += descent.run_epoch(coef, *data, batches, rate, lazy)
    path[-1] = [[b.value for b in column] for column in coef]
    path = np.array(path)
    means = (k > 1) * path.mean(axis=2, keepdims=True)
    means[:, 1:] *= not l1_ratio
    return path - means


@every_rule
@pytest.mark.parametrize(
    ("kind", "batch_size", "l1_ratio", "sparse"),
    [
        ("poisson", 1, 0, False),
        ("poisson", 1, 0.5, True),
        ("poisson", None, 0.5, False),
        ("softmax", 37, 0, False),
        ("softmax", 3, 0, True),
    ],
)
def test_steps_equal_the_twin(name, kind, batch_size, l1_ratio, sparse, monkeypatch):
    monkeypatch.setattr(stepper, "MAX_CHUNK_ROWS", 16)  # so that batches span chunks
    X, y = problem(kind, 83, 9)
    rng = np.random.default_rng(1)
    X *= rng.random(X.shape) < (0.2 if sparse else 1)
    weights, offset = rng.random(83), rng.normal(0, 0.1, (83, 3 if kind == "softmax" else 1))
    solver = rule(name, learning_rate=0.002, batch_size=batch_size, epochs=3, decay=0.5)
    model = MODELS[kind](solver=solver, alpha=0.04, l1_ratio=l1_ratio, random_state=0)
    model.fit(sp.csr_array(X) if sparse else X, y, weights, offset)
    rates = 0.002 / (1 + 0.5 * np.arange(3))
    path = twin_path(name, kind, X, y, weights, offset, batch_size, 0.04, l1_ratio, rates, sparse)
    assert_allclose(all_coefficients(model), path[-1], rtol=1e-9, atol=1e-13)
    assert model.n_iter_ == len(model.history_) == 3


def test_averaging_and_the_cosine_schedule_equal_the_twin():
    X, y = problem("poisson", 40)
    solver = SGD(0.01, batch_size=8, epochs=4, schedule="cosine", average=True)
    model = PoissonRegression(solver=solver, random_state=0).fit(X, y)
    rates = 0.01 * (1 + np.cos(np.pi * np.arange(4) / 4)) / 2
    path = twin_path("sgd", "poisson", X, y, np.ones(40), np.zeros((40, 1)), 8, 0, 0, rates)
    assert_allclose(all_coefficients(model), path[10:].mean(axis=0))


@every_rule
def test_steps_equal_torch(name):
    expected = json.loads((Path(__file__).parent / "oracles/torch_results.json").read_text())[name]
    rate, batch_size, epochs, alpha = TORCH_SETTINGS
    solver = rule(name, learning_rate=rate, batch_size=batch_size, epochs=epochs, shuffle=False)
    model = LogisticRegression(solver=solver, alpha=alpha).fit(*torch_case())
    assert_allclose(all_coefficients(model)[:, 0], expected, rtol=1e-10)


@pytest.mark.parametrize(("batch_size", "average"), [(1, False), (5, False), (5, True)])
def test_plain_steps_on_sparse_rows_and_factors_equal_dense_ones(batch_size, average):
    X, y = problem("logistic", 300, 2)
    frame = pd.DataFrame({"x": X[:, 0], "g": pd.Categorical(np.floor(3 * X[:, 1]))})
    solver = SGD(0.05, batch_size=batch_size, epochs=3, average=average)
    # Between its rows a column's average does not follow the ridge, so that case has none.
    model = LogisticRegression(solver=solver, alpha=1e-13 if average else 0.1, random_state=0)
    dummies = datasets.one_hot(frame)
    expected = model.fit(dummies.toarray(), y).coef_.copy()
    assert_allclose(model.fit(dummies, y).coef_, expected, rtol=1e-9)
    assert_allclose(model.fit(frame, y).coef_, expected, rtol=1e-9)


@every_rule
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("batch_size", [1, 32, None])
def test_automatic_rate_on_uncentred_columns(name, form, batch_size):
    x = np.arange(100.0, 200)[:, None]
    model = LinearRegression(solver=rule(name, batch_size=batch_size), random_state=0)
    assert_allclose(model.fit(form(x), 2 * x[:, 0] + 1).coef_, 2, rtol=1e-3)
    X = np.random.default_rng(0).random((200, 2))
    model.fit(form(X), X @ [1, 2] + 100)
    assert_allclose([model.intercept_, *model.coef_], [100, 1, 2], atol=2e-3)


@every_rule
@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "negative_binomial"])
def test_automatic_rate_for_every_family(name, kind):
    X, y = problem(kind, 2000, 5)
    X[:, 0] = np.exp(X[:, 0])
    X = (X + 30) * [1e-4, 1, 1, 1e3, 1e7]
    model = MODELS[kind](solver=name, random_state=0).fit(X, y)
    assert model.objective_ <= 1.005 * MODELS[kind]().fit(X, y).objective_
    assert model.converged_


def test_a_factor_whose_first_level_is_the_commonest():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": rng.choice(["a", "b", "c"], 500, p=[0.8, 0.1, 0.1])})
    y = 3.0 * (frame.g == "a")
    model = LinearRegression(solver="sgd", random_state=0).partial_fit(frame, y)
    for _ in range(30):
        model.partial_fit(frame, y)
    assert_allclose(model.predict(frame), y, atol=0.01)


def test_a_run_that_ends_far_from_the_optimum_says_so():
    X, y = problem("poisson")
    with pytest.warns(fastglm.ConvergenceWarning, match="more epochs"):
        assert not PoissonRegression(solver=SGD(1e-7)).fit(X, y).converged_
    assert not PoissonRegression(solver=SGD(1e-7, epochs=2)).fit(X, y).converged_


def test_a_constant_y_is_no_divergence():
    X, y = problem("gaussian")[0], np.full(200, 0.1)
    assert_allclose(LinearRegression(solver=Adam(epochs=3)).fit(X, y).predict(X), y)


def test_dispersion_and_several_targets():
    X, y = problem("negative_binomial", 3000)
    model = GLM("negative_binomial", solver="adam", random_state=0).fit(X, y)
    assert_allclose(model.dispersion_, GLM("negative_binomial").fit(X, y).dispersion_, rtol=1e-2)
    targets = np.column_stack([y, -X[:, 0]])
    model = LinearRegression(solver="adam", random_state=0).fit(X, targets)
    assert_allclose(model.coef_, LinearRegression().fit(X, targets).coef_, atol=1e-2)


@cache
def real_problem(data):
    if data == "freMTPL2":
        policies, _ = datasets.mtpl()
        columns = [*datasets.MTPL_FACTORS, "VehAge", "DrivAge", "BonusMalus", "Density", "Exposure"]
        model, X, y = PoissonRegression(exposure="Exposure"), policies[columns], policies.ClaimNb
    else:
        model = LogisticRegression() if data == "adult" else LinearRegression()
        X, y = getattr(datasets, data)()
    return model, X, y, fit_quietly(model, X, y).objective_


@every_rule
@pytest.mark.parametrize("data", ["adult", "california", "freMTPL2"])
def test_defaults_come_within_one_percent_on_unscaled_real_data(name, data):
    model, X, y, optimum = real_problem(data)
    assert (
        fit_quietly(model.set_params(solver=name, random_state=0), X, y).objective_ < 1.01 * optimum
    )


@pytest.mark.parametrize("name", ["sgd", "adam"])
@settings(max_examples=4)
@given(seed=seeds)
def test_units_do_not_matter_to_the_automatic_rate(name, seed):
    X, y = problem("poisson", seed=seed)
    model = PoissonRegression(solver=rule(name, epochs=5), random_state=0)
    expected, moved = means(model.fit(X, y), X), (X - 500) * [1e-5, 1, 1e5]
    assert_allclose(means(model.fit(moved, 1e6 * y), moved), 1e6 * expected, rtol=1e-6)


@every_rule
@pytest.mark.parametrize("batch_size", [32, None])
def test_elastic_net_finds_the_zeros(name, batch_size):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 10)) * np.geomspace(0.5, 3, 10)
    y = X[:, :3] @ [2, -1, 1] + rng.standard_normal(1000)
    peer = ElasticNet(alpha=0.6, l1_ratio=0.5, tol=1e-10).fit(X, y)
    solver = rule(name, batch_size=batch_size)
    model = LinearRegression(solver=solver, alpha=0.6, l1_ratio=0.5, random_state=0).fit(X, y)
    assert_allclose(model.coef_, peer.coef_, atol=0.03)
    assert_array_equal(model.coef_ == 0, peer.coef_ == 0)


def test_early_stopping_returns_the_best_epoch():
    X, y = problem("gaussian", 400, 150)
    options = {"learning_rate": 0.003, "epochs": 500, "early_stopping": True, "patience": 3}
    model = LinearRegression(solver=SGD(**options), random_state=0).fit(X, y)
    assert model.converged_ and model.n_iter_ < 500
    shorter = SGD(**options | {"epochs": model.n_iter_ - 3})
    assert_array_equal(
        LinearRegression(solver=shorter, random_state=0).fit(X, y).coef_, model.coef_
    )


def test_the_seed_alone_sets_the_result():
    X, y = problem("logistic", 40_000, 10)

    def fit(seed, threads):
        with fastglm.config(threads=threads):
            return (
                LogisticRegression(solver=Adam(0.01, epochs=1), random_state=seed).fit(X, y).coef_
            )

    assert_array_equal(fit(3, 1), fit(3, 2))
    assert not np.array_equal(fit(3, 2), fit(4, 2))


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "logistic", "softmax"])
def test_divergence_names_the_rate(kind):
    X, y = problem(kind)
    model = MODELS[kind](solver=SGD(0.5, epochs=20))
    with pytest.raises(fastglm.DivergenceError, match=r"learning_rate=0\.5"):
        model.fit(100 * X, y)
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("solver", [SGD(), SGD(0.01)])
def test_nan_is_not_taken_for_divergence(solver):
    X, y = problem("gaussian")
    X[7, 1] = np.nan
    with pytest.raises(fastglm.InputError, match="NaN in column 1, row 7"):
        LinearRegression(solver=solver).fit(X, y)


@pytest.mark.parametrize(
    "call",
    [
        lambda: SGD(0),
        lambda: SGD(batch_size=0),
        lambda: SGD(epochs=1.5),
        lambda: SGD(schedule="linear"),
        lambda: Adam(beta2=1),
        lambda: GLM(solver=SGD).fit([[0], [1]], [0, 1]),
        lambda: GLM(alpha=1, l1_ratio=1, solver="lbfgs").fit([[0], [1]], [0, 1]),
        lambda: GLM(solver="sgd", l1_ratio=1).fit([[0], [1]], [0, 1]),
        lambda: GLM(solver="sgd", random_state=-1).fit([[0], [1]], [0, 1]),
    ],
)
def test_bad_settings(call):
    with pytest.raises(fastglm.ParameterError):
        call()
