"""Least squares, and the insurance models of freMTPL2 from a frame."""

from functools import cache, partial

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.metrics import mean_tweedie_deviance

import fastglm
from benchmarks import datasets
from benchmarks.peers import statsmodels, unpack


def least_squares(module, model, **options):
    return lambda X, y: unpack(getattr(pytest.importorskip(module), model)(**options).fit(X, y))


LEAST_SQUARES = {
    "fastglm": least_squares("fastglm", "LinearRegression"),
    "intelex LinearRegression": least_squares("sklearnex.linear_model", "LinearRegression"),
    "scikit-learn Ridge(0)": least_squares("sklearn.linear_model", "Ridge", alpha=0.0),
    "scikit-learn LinearRegression": least_squares("sklearn.linear_model", "LinearRegression"),
    "glum": least_squares("glum", "GeneralizedLinearRegressor", alpha=0.0),
    "statsmodels OLS": statsmodels("OLS", method="qr")[1],
}


@pytest.mark.parametrize("name", LEAST_SQUARES)
def test_least_squares(race, name):
    X, _, y = datasets.correlated(1_000_000, 100)
    fit = partial(LEAST_SQUARES[name], X, y)
    race("least squares 1M x 100", 3, name, fit, lambda b: np.mean((X @ b[0] + b[1] - y) ** 2) / 2)


@cache
def insurance(power):
    """A frame, y and weights. Counts become rates weighted by exposure, which is the same fit."""
    policies, claims = datasets.mtpl()
    columns = datasets.MTPL_FACTORS + datasets.MTPL_NUMBERS
    if power == 2:
        return claims[columns], claims["ClaimAmount"].to_numpy(), None
    exposure = policies["Exposure"].to_numpy()
    totals = policies["ClaimNb" if power == 1 else "Amount"].to_numpy()
    return policies[columns], totals / exposure, exposure


def with_fastglm(power):
    frame, y, weights = insurance(power)
    model = fastglm.GLM(fastglm.Tweedie(power))
    if power == 1:
        counts, offset = np.rint(y * weights), np.log(weights)
        return lambda: model.fit(frame, counts, offset=offset), lambda _: model.predict(frame, 0)
    return lambda: model.fit(frame, y, weights), lambda _: model.predict(frame)


def with_glum(power):
    glum = pytest.importorskip("glum")
    frame, y, weights = insurance(power)
    family = {1: "poisson", 2: "gamma"}.get(power, glum.TweedieDistribution(power))
    model = glum.GeneralizedLinearRegressor(family=family, link="log", alpha=0, drop_first=True)
    return lambda: model.fit(frame, y, weights), lambda _: model.predict(frame)


def with_sklearn(power, dense):
    frame, y, weights = insurance(power)
    encode = partial(datasets.one_hot, frame, drop_first=True, dense=dense)
    kind = {1: linear_model.PoissonRegressor, 2: linear_model.GammaRegressor}.get(
        power, partial(linear_model.TweedieRegressor, power=power)
    )
    model = kind(alpha=0, solver="newton-cholesky")
    return lambda: model.fit(encode(), y, weights), lambda _: model.predict(encode())


def with_statsmodels(power):
    api = pytest.importorskip("statsmodels.api")
    frame, y, weights = insurance(power)
    family = api.families.Tweedie(link=api.families.links.Log(), var_power=power)

    def fit():
        X = np.column_stack([np.ones(len(y)), datasets.one_hot(frame, drop_first=True, dense=True)])
        return api.GLM(y, X, family=family, var_weights=weights).fit()

    return fit, lambda result: result.predict()


INSURERS = {
    "fastglm": with_fastglm,
    "scikit-learn newton-cholesky, sparse": partial(with_sklearn, dense=False),
    "scikit-learn newton-cholesky, dense": partial(with_sklearn, dense=True),
    "glum": with_glum,
    "statsmodels GLM": with_statsmodels,
}


@pytest.mark.parametrize("name", INSURERS)
@pytest.mark.parametrize(
    ("job", "power", "goal"),
    [("Poisson, freMTPL2", 1, 10), ("Gamma, freMTPL2", 2, 8), ("Tweedie, freMTPL2", 1.5, 8)],
)
def test_insurance(race, job, power, goal, name):
    _, y, weights = insurance(power)
    fit, predict = INSURERS[name](power)

    def deviance(fitted):
        mean = mean_tweedie_deviance(y, predict(fitted), sample_weight=weights, power=power)
        return mean * (len(y) if weights is None else weights.sum())

    race(job, goal, name, fit, deviance)
