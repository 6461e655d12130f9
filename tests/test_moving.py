"""Each equivalence in docs/moving.md holds."""

import re
import warnings
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastglm

PAGE = (Path(__file__).parents[1] / "docs/moving.md").read_text("utf-8")
PAIRS = [
    (library, *pair)
    for library, rows in re.findall(r"^\| (\S+) \| fastglm \|\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    for pair in re.findall(r"^\| `(.*)` \| `(.*)` \|$", rows, re.MULTILINE)
]
MODULES = {
    "glum": ["glum"],
    "scikit-learn": [
        "sklearn.cluster",
        "sklearn.discriminant_analysis",
        "sklearn.gaussian_process",
        "sklearn.gaussian_process.kernels",
        "sklearn.kernel_ridge",
        "sklearn.linear_model",
        "sklearn.mixture",
        "sklearn.naive_bayes",
        "sklearn.neighbors",
        "sklearn.svm",
    ],
    "sklearn-crfsuite": ["sklearn_crfsuite"],
    "statsmodels": ["statsmodels.api", "statsmodels.miscmodels.ordinal_model"],
}
# Both sides run to convergence, so that they can be compared closely.
TIGHT = {"tol": 1e-7, "gradient_tol": 1e-9, "epsilon": 1e-9, "delta": 1e-12}

# Small counts suit every likelihood, and y serves as classes and as positive amounts.
rng, n = np.random.default_rng(0), 300
X = rng.integers(4, size=(n, 3)).astype(float)
y = 1.0 + np.searchsorted([0, 2], X @ [1, -0.7, 0.3] + rng.logistic(size=n))
k, w, t = rng.integers(12, size=n), *rng.uniform(0.5, 2, (2, n))
SYMBOLS = {"X": X, "X1": np.column_stack([np.ones(n), X]), "y": y, "k": k, "w": w, "t": t, "n": n}
SYMBOLS |= {"a": 0.05, "r": 0.3, "c": 0.1, "g": 0.2, "s": 1.5, "f": np.array([0, 1, 3.0])}
SYMBOLS |= {"low": np.full(3, -0.1), "high": np.full(3, 0.1), "np": np}
SYMBOLS |= {"centers": X[:3] + rng.random((3, 3))}
SYMBOLS |= {"frame": pd.DataFrame({"y": y, "x": X[:, 0], "k": k % 3})}
SENTENCES = [[[f"a{a}", f"b{b}{c}"] for a, b, c in rows] for rows in X.reshape(-1, 5, 3)]
TAGS = y.astype(str).reshape(-1, 5).tolist()


@cache
def names_of(library):
    if library == "fastglm":
        model = fastglm.PoissonRegression().fit(X, y)
        names = {name: getattr(fastglm, name) for name in fastglm.__all__}
        return names | SYMBOLS | {"model": model, "summary": model.summary(X, y)}
    names = {}
    for module in MODULES[library]:
        names |= vars(import_module(module))
    if library == "statsmodels":
        names["glm"] = names["GLM"](y, SYMBOLS["X1"], names["families"].Poisson())
        names["result"] = eval("GLM(y, X1, families.Poisson()).fit()", names | SYMBOLS)
    return names | SYMBOLS


def answer(value):
    """Numbers as they are, and a model's predictions, after fitting it if need be."""
    if hasattr(value, "endog"):
        result = value.fit(disp=0, **({"method": "newton"} if hasattr(value, "distr") else {}))
        return np.asarray(result.predict())
    if not hasattr(value, "fit"):
        return np.array(value)
    if hasattr(value, "n_features_in_"):
        if hasattr(value, "predict_proba"):
            chances = value.predict_proba(X)
            return chances[:, 1] if chances.shape[1] == 2 else chances
        offset = np.log(t) if value.formula is None and value._fitted().needs_offset else None
        return value.predict(SYMBOLS["frame"] if value.formula else X, offset=offset)
    for name in TIGHT.keys() & vars(value).keys():
        setattr(value, name, TIGHT[name])
    if hasattr(value, "predict_marginals"):
        marginals = value.fit(SENTENCES, TAGS).predict_marginals(SENTENCES)
        return np.array([[token[tag] for tag in sorted(token)] for s in marginals for token in s])
    value.fit(X, y > 1 if type(value).__name__ == "SVC" else y)
    methods = ("score_samples", "predict_proba", "decision_function", "predict")
    return next(getattr(value, name) for name in methods if hasattr(value, name))(X)


def test_every_table_was_found():
    assert {library for library, *_ in PAIRS} == set(MODULES)
    assert len(PAIRS) == len(re.findall(r"^\| `[^`]*[(.][^`]*` \| `[^`]*` \|$", PAGE, re.MULTILINE))


@pytest.mark.parametrize(("library", "theirs", "ours"), PAIRS, ids=[pair[1] for pair in PAIRS])
def test_equivalence(library, theirs, ours):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = answer(eval(theirs, names_of(library)))
    assert_allclose(answer(eval(ours, names_of("fastglm"))), expected, rtol=1e-4, atol=1e-6)
