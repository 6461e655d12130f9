"""Seeded data of each kind and size: five overlapping groups, and targets that follow X."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

N_GROUPS = 5
# Of a frame's two factors.
N_LEVELS = (3, 11)


class Shape(NamedTuple):
    rows: int
    columns: int
    # Stored values in each row of a sparse X.
    entries: int = 0


DENSE = {
    "small": Shape(100, 7),
    "medium": Shape(10_000, 27),
    "large": Shape(1_000_000, 14),
    "wide": Shape(350, 6000),
}
SPARSE = {
    "small": Shape(100, 60, 6),
    "medium": Shape(10_000, 900, 12),
    "large": Shape(1_000_000, 3000, 9),
    "wide": Shape(1500, 80_000, 40),
}
SHAPES = {"dense": DENSE, "sparse": SPARSE, "frame": DENSE | {"wide": Shape(350, 1200)}}


class Problem(NamedTuple):
    X: Any
    # None for a model without a target.
    y: Any


def _dense(shape, groups, rng):
    X = rng.standard_normal(shape[:2])
    X[:, 1:] += 0.6 * X[:, :-1]
    X += rng.normal(0, 2.5 / shape.columns**0.5 + 0.1, (N_GROUPS, shape.columns))[groups]
    return X


def _sparse(shape, groups, rng):
    """Columns are drawn by Zipf's law, and a third of the time from the group's own."""
    rows = np.repeat(np.arange(shape.rows, dtype=np.int32), shape.entries)
    columns = ((shape.columns + 1) ** rng.random(len(rows))).astype(np.int32) - 1
    columns += (rng.random(len(rows)) < 0.3) * groups[rows] * (shape.columns // N_GROUPS)
    values = rng.uniform(0.2, 1, len(rows))
    return sp.csr_matrix((values, (rows, columns % shape.columns)), shape[:2])


@lru_cache(maxsize=3)
def _columns(kind, shape):
    """X, each row's group and levels, and a signal of unit variance."""
    rng = np.random.default_rng(0)
    groups = rng.integers(N_GROUPS, size=shape.rows)
    X = (_sparse if kind == "sparse" else _dense)(shape, groups, rng)
    signal = X @ rng.standard_normal(shape.columns)
    levels = [rng.integers(count, size=shape.rows) for count in N_LEVELS]
    return X, groups, levels, (signal - signal.mean()) / signal.std()


TARGETS = {
    "numbers": lambda signal, rng: signal + 0.5 * rng.standard_normal(len(signal)),
    "labels": lambda signal, rng: (2 * signal + rng.logistic(size=len(signal)) > 0).astype(int),
    "counts": lambda signal, rng: rng.poisson(np.exp(0.5 * signal)).astype(float),
    "amounts": lambda signal, rng: rng.gamma(3, np.exp(0.5 * signal)),
    "grades": lambda signal, rng: np.searchsorted(
        [-1.5, 0, 1.5], signal + rng.logistic(size=len(signal))
    ),
}


def make_problem(kind, shape, target, factors=False, counts=False):
    """`target` is None, "groups" or one of TARGETS. With `counts`, X holds small whole numbers."""
    X, groups, levels, signal = _columns(kind, shape)
    rng = np.random.default_rng(1)
    if counts:
        X = X.ceil() if kind == "sparse" else np.floor(np.maximum(X, 0))
    if kind == "frame":
        X = pd.DataFrame(X, columns=[f"x{j}" for j in range(shape.columns)])
        for number, codes in enumerate(levels if factors else []):
            names = [f"level {level}" for level in range(N_LEVELS[number])]
            X[f"factor{number}"] = pd.Categorical.from_codes(codes, names)
            signal = signal + rng.normal(0, 0.3, len(names))[codes]
    y = TARGETS[target](signal, rng) if target in TARGETS else groups
    return Problem(X, y if target else None)


def head(problem, count):
    """The first rows, as data of their own."""
    X, y = problem
    return Problem(X[:count].copy(), None if y is None else y[:count])


def encoded(X):
    """What scikit-learn takes, built the quickest way: factors are one-hot, from their codes."""
    if not isinstance(X, pd.DataFrame) or X.columns[-1] != "factor1":
        return X
    first = X.shape[1] - len(N_LEVELS)
    out, rows = np.zeros((len(X), first + sum(N_LEVELS)), order="F"), np.arange(len(X))
    out[:, :first] = X.iloc[:, :first].to_numpy()
    for number, count in enumerate(N_LEVELS):
        out[rows, X[f"factor{number}"].array.codes + np.intp(first)] = 1
        first += count
    return out


def as_array(X):
    return X.toarray() if sp.issparse(X) else np.asarray(encoded(X))
