"""Paths of 100 alphas, and a cross-validated Poisson elastic net."""

import os
from functools import lru_cache, partial

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold

import fastglm
from benchmarks import datasets
from benchmarks.r_session import RSession

SHAPES = {
    "100k x 200": partial(datasets.few_effects, 100_000, 200),
    "500 x 20k": partial(datasets.few_effects, 500, 20_000),
    "SMS text": datasets.sms_words,
    "EWT tokens": datasets.ewt_nouns,
}
PINS = hasattr(os, "sched_setaffinity")
L1_RATIOS = {"lasso": 1.0, "logistic": 0.5}


@pytest.fixture(autouse=True)
def keep_all_cores():
    """Importing adelie pins the calling thread to one core, which would slow every later job."""
    cores = os.sched_getaffinity(0) if PINS else None
    yield
    if PINS:
        os.sched_setaffinity(0, cores)


def our_model(kind):
    model = fastglm.LinearRegression if kind == "lasso" else fastglm.LogisticRegression
    return model(l1_ratio=L1_RATIOS[kind], standardize=False)


@lru_cache(maxsize=1)
def job(kind, shape):
    """X, y, the alphas of glmnet's default range, and the least objective at each."""
    X, *targets = SHAPES[shape]()
    y = targets[-1 if kind == "lasso" else 0]
    best = our_model(kind).set_params(tol=1e-13).path(X, y)
    return X, y, best.alphas, objectives(kind, X, y, best.alphas, best.coefs, best.intercepts)


def objectives(kind, X, y, alphas, coefs, intercepts):
    coefs = np.reshape(coefs, (len(alphas), -1))
    eta, ratio = (X @ coefs.T).T + np.reshape(intercepts, (-1, 1)), L1_RATIOS[kind]
    losses = (eta - y) ** 2 / 2 if kind == "lasso" else np.logaddexp(0, eta) - y * eta
    penalties = ratio * abs(coefs).sum(axis=1) + (1 - ratio) / 2 * (coefs**2).sum(axis=1)
    return losses.mean(axis=1) + alphas * penalties


def ours(kind, X, y, alphas):
    path = our_model(kind).path(X, y, alphas=alphas)
    return path.coefs, path.intercepts


def adelie(kind, X, y, alphas, tol):
    library = pytest.importorskip("adelie")
    if PINS:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # as its OpenMP threads expect
    glm = library.glm.gaussian(y) if kind == "lasso" else library.glm.binomial(y)
    options = {"tol": tol, "early_exit": False, "progress_bar": False, "n_threads": 2}
    options |= {} if kind == "lasso" else {"irls_tol": tol}
    X = library.matrix.sparse(X) if sp.issparse(X) else X
    state = library.grpnet(X, glm, alpha=L1_RATIOS[kind], lmda_path=alphas, **options)
    return state.betas.toarray(), state.intercepts


def warm_started(model, X, y, alphas):
    fits = (model.set_params(alpha=alpha).fit(X, y) for alpha in alphas)
    return zip(*((fit.coef_.copy(), fit.intercept_) for fit in fits), strict=True)


def scikit_learn(kind, X, y, alphas, tol):
    if kind != "lasso":
        pytest.skip("its only logistic elastic net is SAGA, which takes many minutes")
    if sp.issparse(X):
        model = linear_model.Lasso(tol=tol, warm_start=True, max_iter=100_000)
        return tuple(warm_started(model, X, y, alphas))
    # lasso_path has no intercept. With many rows it needs only the centred X'X and X'y.
    means, centred = X.mean(axis=0), y - y.mean()
    if len(X) > X.shape[1]:
        gram = X.T @ X - len(X) * np.outer(means, means)
        options = {"precompute": gram, "Xy": X.T @ centred, "check_input": False}
    else:
        X, options = X - means, {"copy_X": False}
    coefs = linear_model.lasso_path(
        X, centred, alphas=alphas, tol=tol, max_iter=100_000, **options
    )[1]
    return coefs.T, y.mean() - means @ coefs


def skglm(kind, X, y, alphas, tol):
    library = pytest.importorskip("skglm")
    if kind == "lasso":
        coefs = library.Lasso(tol=tol, max_iter=500).path(X, y, alphas)[1]
        return coefs[:-1].T, coefs[-1]
    model = library.SparseLogisticRegression(l1_ratio=0.5, tol=tol, max_iter=500, warm_start=True)
    return tuple(warm_started(model, X, y, alphas))


def glum(kind, X, y, alphas, tol):
    model = pytest.importorskip("glum").GeneralizedLinearRegressor(
        family="normal" if kind == "lasso" else "binomial",
        alpha=list(alphas),
        alpha_search=True,
        l1_ratio=L1_RATIOS[kind],
        gradient_tol=tol,
    )
    model.fit(X, y)
    return model.coef_path_, model.intercept_path_


# The quicker peers run at their default tolerance, and at tighter ones.
CONTENDERS = {"fastglm": ours}
for peer, tolerances in (
    (adelie, (1e-7, 1e-10, 1e-11)),
    (scikit_learn, (1e-4,)),
    (skglm, (1e-6,)),
    (glum, (1e-4,)),
):
    CONTENDERS |= {f"{peer.__name__} tol={tol:g}": partial(peer, tol=tol) for tol in tolerances}


def race_path(race, kind, shape, name, work, unpack=tuple):
    """The objective is 1 plus the worst relative excess over the optimum at any alpha."""
    X, y, alphas, least = job(kind, shape)

    def judge(outcome):
        return (objectives(kind, X, y, alphas, *unpack(outcome)) / least).max()

    race(f"{kind} path, {shape}", 2, name, work, judge)


@pytest.mark.parametrize("name", [*CONTENDERS, *(f"glmnet thresh=1e-{d}" for d in (7, 10, 11))])
@pytest.mark.parametrize("kind", L1_RATIOS)
@pytest.mark.parametrize("shape", SHAPES)
def test_path(race, tmp_path, shape, kind, name):
    X, y, alphas, _ = job(kind, shape)
    if name in CONTENDERS:
        if name.startswith("glum") and shape != "100k x 200":
            pytest.skip("glum builds a matrix of all columns by all columns")
        if name.startswith(("skglm", "scikit")) and shape == "EWT tokens":
            pytest.skip("this takes many minutes")
        if name != "fastglm":  # peers get the layout that they prefer, at no cost
            X = X.tocsc() if sp.issparse(X) else np.asfortranarray(X)
        race_path(race, kind, shape, name, partial(CONTENDERS[name], kind, X, y, alphas))
        return
    with RSession(tmp_path, "glmnet") as r:
        for variable, values in {"x": X, "y": y, "alphas": alphas}.items():
            r.put(variable, values)
        family = "gaussian" if kind == "lasso" else "binomial"
        call = (
            f"m <- glmnet(x, y, '{family}', alpha = {L1_RATIOS[kind]}, lambda = alphas, "
            f"standardize = FALSE, maxit = 1e7, {name.split()[1]})"
        )
        work = partial(r.run, call)
        race_path(
            race, kind, shape, name, work, lambda _: map(r.get, ("as.matrix(m$beta)", "m$a0"))
        )


@pytest.mark.parametrize("name", ["fastglm", "glum"])
def test_cross_validated_poisson(race, name):
    policies = datasets.mtpl()[0]
    frame = policies[datasets.MTPL_FACTORS + datasets.MTPL_NUMBERS]
    numbers = frame[datasets.MTPL_NUMBERS]
    frame = frame.assign(**((numbers - numbers.mean()) / numbers.std()))
    exposure = policies["Exposure"].to_numpy()
    rates = policies["ClaimNb"].to_numpy() / exposure
    options = {"l1_ratio": 0.5, "cv": KFold(5, shuffle=True, random_state=0)}
    if name == "fastglm":
        model = fastglm.PoissonRegression(alpha="cv", **options)
    else:
        model = pytest.importorskip("glum").GeneralizedLinearRegressorCV(
            family="poisson", min_alpha_ratio=1e-4, **options
        )

    def judge(model):
        return mean_poisson_deviance(rates, model.predict(frame), sample_weight=exposure)

    job_name = "cross-validated Poisson elastic net, freMTPL2"
    race(job_name, 10, name, partial(model.fit, frame, rates, exposure), judge, near_enough=1e-3)
