"""The other libraries, each as a function from data to (coefficients, intercept)."""

import numpy as np
import pytest
from scipy.special import log_ndtr
from sklearn import linear_model


def unpack(model):
    return model.coef_, model.intercept_


def logistic(library, solver, tol, penalised=True):
    """scikit-learn's C = 1 is alpha = 1 / n."""

    def fit(X, y):
        module = linear_model
        if library == "intelex":
            module = pytest.importorskip("sklearnex.linear_model")
        strength = 1.0 if penalised else np.inf
        # liblinear penalises the intercept; a large column of ones all but undoes that.
        extra = (
            {"intercept_scaling": 100, "C": min(strength, 1e12)} if solver == "liblinear" else {}
        )
        model = module.LogisticRegression(
            solver=solver, tol=tol, max_iter=5000, **{"C": strength, **extra}
        )
        return unpack(model.fit(X, y))

    return f"{library} {solver} tol={tol:g}", fit


def glum_logistic(solver, tol, penalised=True):
    def fit(X, y):
        glum = pytest.importorskip("glum")
        model = glum.GeneralizedLinearRegressor(
            family="binomial",
            alpha=penalised / len(y),
            solver=solver,
            gradient_tol=tol,
            max_iter=5000,
        )
        return unpack(model.fit(X, y))

    return f"glum {solver} tol={tol:g}", fit


def statsmodels(kind, **options):
    """Unpenalised: statsmodels has no quick ridge."""

    def fit(X, y):
        api = pytest.importorskip("statsmodels.api")
        ones_first = np.column_stack([np.ones(len(X)), X])
        extra = {"check_rank": False} if kind == "Logit" else {}
        params = getattr(api, kind)(y, ones_first, **extra).fit(**options).params
        return params[1:], params[0]

    return f"statsmodels {kind}", fit


def all_sites_at_once(X, y, tol):
    """EP with a unit prior and noise in whole-array NumPy, by the same sweeps as fastglm's."""
    mean, covariance = np.zeros(X.shape[1]), np.eye(X.shape[1])
    precisions, shifts = np.zeros((2, len(y)))
    for _ in range(100):
        variances = np.einsum("ij,ij->i", X @ covariance, X)
        v = 1 / (1 / variances - precisions)
        m = v * (X @ mean / variances - shifts)
        z = y * m / np.sqrt(v + 1)
        ratio = np.exp(-z * z / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
        bend = ratio * (ratio + z) / (v + 1)
        precisions = bend / (1 - bend * v)
        shifts = (y * ratio / np.sqrt(v + 1) + bend * m) / (1 - bend * v)
        weighted = X * np.sqrt(precisions)[:, None]
        precision = weighted.T @ weighted + np.eye(len(mean))
        covariance = np.linalg.inv(precision)
        step = covariance @ (shifts @ X) - mean
        mean += step
        if step @ precision @ step <= len(mean) * tol**2:
            break
    return mean, covariance
