"""Logistic and softmax fits. Every objective is recomputed here from the coefficients."""

from functools import lru_cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import fastglm
from benchmarks import datasets
from benchmarks.peers import glum_logistic, logistic, statsmodels, unpack


def ours(penalised=True):
    def fit(X, y):
        return unpack(
            fastglm.LogisticRegression(alpha=1 / len(y) if penalised else "auto").fit(X, y)
        )

    return "fastglm", fit


def sklearn(solver, *tols, penalised=True):
    return [logistic("scikit-learn", solver, tol, penalised) for tol in tols]


def intelex(solver, *tols, penalised=True):
    return [logistic("intelex", solver, tol, penalised) for tol in tols]


# Job: goal, data, whether alpha is 1 / n or 0, and peers. Each peer runs at its default
# tolerance and, where that stops short, at tighter ones until it is near enough. Solvers that
# take far longer than the fastest even to stop short are left out of the two slow jobs.
JOBS = {
    "logistic 1M x 100": (
        8,
        lambda: datasets.correlated(1_000_000, 100)[:2],
        True,
        [
            *sklearn("newton-cholesky", 1e-3, 1e-4),
            *sklearn("lbfgs", 1e-4),
            *intelex("lbfgs", 1e-4),
            glum_logistic("irls-ls", 1e-4),
            statsmodels("Logit", disp=False),
        ],
    ),
    "logistic 200 x 20": (
        5,
        lambda: datasets.correlated(200, 20)[:2],
        False,
        [
            *sklearn("newton-cholesky", 1e-4, penalised=False),
            *sklearn("lbfgs", 1e-4, penalised=False),
            *sklearn("liblinear", 1e-4, 1e-6, penalised=False),
            *intelex("lbfgs", 1e-4, penalised=False),
            glum_logistic("irls-ls", 1e-4, penalised=False),
            statsmodels("Logit", disp=False),
        ],
    ),
    "sparse logistic, a9a": (
        3,
        datasets.a9a,
        True,
        [
            *sklearn("newton-cholesky", 1e-4),
            *sklearn("newton-cg", 1e-4),
            *sklearn("lbfgs", 1e-4, 1e-6),
            *sklearn("liblinear", 1e-4, 1e-6),
            glum_logistic("irls-ls", 1e-4),
        ],
    ),
    "sparse logistic, 1M rows with a 100k-level factor": (
        3,
        lambda: datasets.many_levels(1_000_000, 100_000),
        True,
        [
            *sklearn("newton-cg", 1e-4, 1e-5, 1e-6),
            *sklearn("lbfgs", 1e-4),
            *sklearn("liblinear", 1e-4),
            glum_logistic("lbfgs", 1e-7),
        ],
    ),
    "sparse softmax, EWT word features": (
        3,
        datasets.ewt_words,
        True,
        [*sklearn("newton-cg", 1e-4, 1e-5, 1e-6), *sklearn("lbfgs", 1e-4)],
    ),
    "softmax, Fashion-MNIST": (
        12,
        datasets.fashion,
        True,
        [*sklearn("newton-cg", 1e-4, 1e-5, 3e-6)],
    ),
}


@lru_cache(maxsize=1)
def load(job):
    """What fastglm takes, the same as a matrix for the peers, and y."""
    X, y = JOBS[job][1]()
    return X, datasets.one_hot(X) if isinstance(X, pd.DataFrame) else X, y


def objective(X, y, penalised, fitted):
    coef = np.atleast_2d(fitted[0])
    eta = X @ coef.T + fitted[1]
    if eta.shape[1] == 1:
        eta = np.column_stack([np.zeros(len(y)), eta])
    losses = logsumexp(eta, axis=1) - eta[np.arange(len(y)), y.astype(int)]
    return losses.mean() + penalised * (coef**2).sum() / (2 * len(y))


@pytest.mark.parametrize(
    ("job", "name", "fit"),
    [
        pytest.param(job, name, fit, id=f"{job}: {name}")
        for job, (_, _, penalised, peers) in JOBS.items()
        for name, fit in [ours(penalised), *peers]
    ],
)
def test_fit(race, job, name, fit):
    goal, _, penalised, _ = JOBS[job]
    given, matrix, y = load(job)
    X = given if name == "fastglm" else matrix
    race(job, goal, name, lambda: fit(X, y), lambda fitted: objective(matrix, y, penalised, fitted))
