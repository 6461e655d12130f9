"""Every estimator with data that suit it, behind one way to fit and one to answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

import fastglm as fg


def by_class(x, y):
    """A linear score for each class but the first, from a row of an array or of a frame."""
    values = [1, *(x.values() if isinstance(x, dict) else x)]
    return {(j, y): float(value) for j, value in enumerate(values)} if y else {}


def n_rows(X):
    return X.shape[0] if hasattr(X, "shape") else len(X)


@dataclass
class Entry:
    # From three rows of X, for the models that would otherwise start at random.
    make: Callable[[Any], Any]
    # "real", "positive", "count", "two" or "three" classes; None if y is ignored.
    target: str | None
    own: dict | None = None
    # Why this model is rightly exempt from a test, by the test's subject.
    but: dict | None = None
    tolerance: float = 1e-6

    def data(self, size=90, seed=0, width=3):
        """X holds small whole numbers, which every dtype holds exactly."""
        rng = np.random.default_rng(seed)
        X = np.clip(np.round(rng.normal(40, 12, (size, width))), 0, 100)
        X[: size // 3, 0] += 20
        eta = (X[:, :3] - 42) @ [0.05, -0.04, 0] + 0.4 * np.sin(X[:, 2] / 9)
        eta += rng.normal(0, 0.7, size)
        outcomes = {"positive": np.exp(eta), "count": np.floor(2 * np.exp(eta)), "two": eta > 0}
        return X, (outcomes | {"three": np.digitize(eta, [-0.4, 0.5])}).get(self.target, eta)

    def fit(self, model, X, y, weights=None, method="fit"):
        return getattr(model, method)(X, y, sample_weight=weights, **_lengths(model, X))

    def fitted(self, X, y, weights=None, start=None):
        if start is None:
            start = sp.csr_array(X)[:3].toarray() if sp.issparse(X) else np.asarray(X, float)[:3]
        return self.fit(self.make(start), X, y, weights)


def _lengths(model, X):
    """To a CRF, each row is a sequence."""
    return {"lengths": np.ones(n_rows(X), int)} if isinstance(model, fg.CRF) else {}


def answer(model, X):
    """The finest of the model's outputs."""
    names = ("predict_proba", "decision_function", "score_samples", "transform", "predict")
    method = next(getattr(model, name) for name in names if hasattr(model, name))
    return method(X, **_lengths(model, X))


def score(model, X, y, weights=None):
    return model.score(X, y, sample_weight=weights, **_lengths(model, X))


def plain(kind, *arguments, **options):
    return lambda start: kind(*arguments, **options)


SCALED = {"sparse": "sparse columns are not standardised"}
NOISY = dict.fromkeys(("copies", "order", "sparse"), "each gives other steps")
ESTIMATORS = {
    "GLM": Entry(plain(fg.GLM, "gamma"), "positive", tolerance=1e-4),
    "LinearRegression": Entry(plain(fg.LinearRegression), "real"),
    "PoissonRegression": Entry(plain(fg.PoissonRegression), "count", tolerance=1e-4),
    "PoissonRegression-lbfgs": Entry(
        plain(fg.PoissonRegression, solver="lbfgs"),
        "count",
        but={"streams": "it needs all rows"},
        tolerance=1e-3,
    ),
    "LinearRegression-lasso": Entry(
        plain(fg.LinearRegression, alpha=0.05, l1_ratio=1.0, standardize=True),
        "real",
        but={"units of y": "alpha is in those units", "streams": "it needs all rows"},
        tolerance=1e-4,
    ),
    "LogisticRegression": Entry(plain(fg.LogisticRegression), "two", tolerance=1e-4),
    "LogisticRegression-adam": Entry(
        plain(fg.LogisticRegression, solver=fg.optim.Adam(epochs=60), random_state=0),
        "two",
        but=NOISY,
    ),
    "SoftmaxRegression": Entry(plain(fg.SoftmaxRegression), "three", tolerance=1e-4),
    "OrdinalRegression": Entry(plain(fg.OrdinalRegression), "three", tolerance=1e-4),
    "KernelRegression": Entry(plain(fg.KernelRegression), "real", but=SCALED, tolerance=1e-5),
    "KernelRidge": Entry(plain(fg.KernelRidge), "real", but=SCALED),
    "KernelRidge-centres": Entry(plain(fg.KernelRidge, centers=30), "real", but=SCALED),
    "KernelFeatures": Entry(plain(fg.KernelFeatures), None, but=SCALED),
    "GaussianProcessRegressor": Entry(plain(fg.GaussianProcessRegressor), "real", but=SCALED),
    "SVC": Entry(plain(fg.SVC), "three", but=SCALED),
    "SVC-probability": Entry(plain(fg.SVC, probability=True), "three", but=SCALED),
    "SVC-linear": Entry(plain(fg.SVC, "linear"), "three", but=SCALED, tolerance=1e-5),
    "BayesPointMachine": Entry(plain(fg.BayesPointMachine), "three", but=SCALED),
    "BayesPointMachine-rbf": Entry(plain(fg.BayesPointMachine, "rbf"), "two", but=SCALED),
    "NaiveBayes": Entry(
        plain(fg.NaiveBayes, "gaussian"), "three", but={"NaN": "missing values are left out"}
    ),
    "LinearDiscriminantAnalysis": Entry(plain(fg.LinearDiscriminantAnalysis), "three"),
    "QuadraticDiscriminantAnalysis": Entry(plain(fg.QuadraticDiscriminantAnalysis), "three"),
    "QuadraticDiscriminantAnalysis-shrunk": Entry(
        plain(fg.QuadraticDiscriminantAnalysis, shrinkage="auto"), "three"
    ),
    "GaussianMixture": Entry(lambda start: fg.GaussianMixture(2, means_init=start[:2]), None),
    "KMeans": Entry(
        lambda start: fg.KMeans(3, init=start, tol=0),
        None,
        but={"units": "distances are in the user's units"},
    ),
    "KernelDensity": Entry(plain(fg.KernelDensity), None),
    "Histogram": Entry(plain(fg.Histogram), None),
    "CRF": Entry(plain(fg.CRF, c2=0, delta=1e-12, epsilon=1e-9), "three", tolerance=1e-3),
    "LogLinear": Entry(
        plain(fg.LogLinear, by_class),
        "three",
        own={"features": by_class},
        but=dict.fromkeys(("sparse", "columns"), "only the user's functions read X"),
        tolerance=1e-4,
    ),
}
