"""Peers for models that no library has as a class, put together from NumPy and scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special, stats
from sklearn.feature_extraction import DictVectorizer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.peers import all_sites_at_once


@dataclass
class KernelColumns:
    gamma: float
    count: int

    def fit(self, X, y=None):
        rows = np.random.default_rng(0).choice(X.shape[0], self.count, replace=False)
        self.centres = (X if hasattr(X, "tocsr") else np.asarray(X))[rows]
        return self

    def transform(self, X):
        return rbf_kernel(X, self.centres, self.gamma)


class RidgeOn:
    """A ridge on the columns that a transformer makes."""

    def __init__(self, features):
        self.features, self.ridge = features, Ridge(copy_X=False)

    def fit(self, X, y):
        self.ridge.fit(self.features.fit(X).transform(X), y)
        return self

    def predict(self, X):
        return self.ridge.predict(self.features.transform(X))


def nystroem_ridge(gamma, count):
    return RidgeOn(Nystroem(gamma=gamma, n_components=count, random_state=0))


def basis_ridge(gamma, count):
    return RidgeOn(KernelColumns(gamma, count))


class Propagation:
    def fit(self, X, y):
        rows = np.column_stack([X, np.ones(len(X))])
        self.mean, self.covariance = all_sites_at_once(rows, 2 * y - 1, 1e-4)
        return self

    def predict_proba(self, X):
        rows = np.column_stack([X, np.ones(len(X))])
        variances = np.einsum("ij,ij->i", rows @ self.covariance, rows)
        positive = special.ndtr(rows @ self.mean / np.sqrt(variances + 1))
        return np.column_stack([1 - positive, positive])


class GaussianDensity:
    def fit(self, X, y=None):
        self.density = stats.gaussian_kde(X.T)
        return self

    def score_samples(self, X):
        return np.log(self.density(X.T))


@dataclass
class Bins:
    bins: Any

    def fit(self, X, y=None):
        if X.shape[1] == 1:
            density, *self.edges = np.histogram(X[:, 0], self.bins, density=True)
        else:
            density, self.edges = np.histogramdd(X, self.bins, density=True)
        self.logs = np.pad(np.log(density), 1, constant_values=-np.inf)
        for own in self.edges:
            own[-1] = np.nextafter(own[-1], np.inf)
        return self

    def score_samples(self, X):
        pairs = zip(self.edges, X.T, strict=True)
        return self.logs[tuple(own.searchsorted(column, "right") for own, column in pairs)]


@dataclass
class Choices:
    """A log-linear model over fixed candidates, by SciPy's L-BFGS."""

    features: Any
    candidates: Any
    alpha: float

    def _options(self, X):
        return (self.features(x, label) for x in X for label in self.candidates)

    def _logs(self, F, weights):
        return special.log_softmax((F @ weights).reshape(-1, len(self.candidates)), axis=1)

    def fit(self, X, y):
        self.vectorizer = DictVectorizer(sort=False)
        F = self.vectorizer.fit_transform(self._options(X))
        chosen = np.equal.outer(y, self.candidates)

        def loss(weights):
            logs = self._logs(F, weights)
            gradient = (np.exp(logs) - chosen).ravel() @ F / len(y) + self.alpha * weights
            return self.alpha / 2 * weights @ weights - logs[chosen].mean(), gradient

        best = optimize.minimize(loss, np.zeros(F.shape[1]), jac=True, method="L-BFGS-B")
        self.weights, self.objective_ = best.x, best.fun
        return self

    def predict(self, X):
        logs = self._logs(self.vectorizer.transform(self._options(X)), self.weights)
        return np.array(self.candidates)[logs.argmax(axis=1)]
