"""Small problems that several test files share."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import fastglm

seeds = st.integers(0, 2**32 - 1)

# Intercept -ln 3, slope 2 ln 3, probabilities 0.25 and 0.75.
T_X = np.array([0.0, 0, 0, 0, 1, 1, 1, 1])[:, None]
T_Y = np.array([0.0, 0, 0, 1, 0, 1, 1, 1])

MODELS = {
    "gaussian": fastglm.LinearRegression,
    "poisson": fastglm.PoissonRegression,
    "logistic": fastglm.LogisticRegression,
    "softmax": fastglm.SoftmaxRegression,
    "ordinal": fastglm.OrdinalRegression,
    "probit": lambda **options: fastglm.GLM("binomial", link="probit", **options),
    "gamma": lambda **options: fastglm.GLM("gamma", **options),
    "tweedie": lambda **options: fastglm.GLM(fastglm.Tweedie(1.5), **options),
    "negative_binomial": lambda **options: fastglm.GLM("negative_binomial", **options),
}


def outcome(kind, eta, rng):
    """A y of this kind that depends on eta."""
    if kind == "gaussian":
        return eta + rng.standard_normal(len(eta))
    if kind in ("logistic", "probit"):
        return (eta + rng.logistic(size=len(eta)) > 0).astype(float)
    if kind == "softmax":
        return (np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(len(eta), 3))).argmax(axis=1)
    if kind == "ordinal":
        return np.searchsorted([-1, 0, 1.5], eta + rng.logistic(size=len(eta)))
    if kind == "gamma":
        return rng.gamma(2, np.exp(eta) / 2)
    if kind == "tweedie":
        return rng.gamma(2 * rng.poisson(np.exp(eta / 2)), np.exp(eta / 2) / 2)
    spread = rng.gamma(1, 1, len(eta)) if kind == "negative_binomial" else 1
    return rng.poisson(2 * spread * np.exp(eta)).astype(float)


def problem(kind, n_rows=200, n_columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    return X, outcome(kind, X @ rng.normal(0, 0.6 / np.sqrt(n_columns), n_columns), rng)


def means(model, X, **options):
    return getattr(model, "predict_proba", model.predict)(X, **options)


def fit_quietly(model, *data, **options):
    """Fit where a ridge may be chosen. Stopping short is still an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastglm.SeparationWarning)
        warnings.simplefilter("ignore", fastglm.AutoRidgeWarning)
        return model.fit(*data, **options)


def run_python(*arguments, **options):
    root = Path(__file__).parents[1]
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300, **options)
