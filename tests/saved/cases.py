"""Small fitted models that between them hold everything that a file can store.

The files beside this one were saved from them, so a case is added but never changed.
"""

import datetime
import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

import fastglm as fg
from fastglm import optim

N = 36
# Not from a random generator, whose stream NumPy may change.
X = np.round(np.sin(np.outer(np.arange(1, N + 1) ** 2, [1.0, 2.3, 3.7])), 3)
NOISE = np.round(np.cos(np.arange(N) * 2.0), 3)
Y = X @ [1.0, -0.5, 0] + NOISE
COUNTS = np.floor(np.exp(Y + 0.5))
RANKS = np.searchsorted([-0.5, 0.5], Y)
WORDS = np.array(["low", "mid", "high"])[RANKS]
WEIGHTS = 1.0 + np.arange(N) % 3
SPARSE = sp.csr_array(np.where(np.arange(N * 30).reshape(N, 30) % 13, 0, np.tile(abs(X), 10)))
FRAME = pd.DataFrame(
    {
        "x": X[:, 0],
        "gappy": np.where(np.arange(N) % 7, X[:, 1], np.nan),
        "town": list("abc") * 12,
        "band": pd.cut(X[:, 2], [-1.5, 0, 1.5]),
        "day": [datetime.date(2020, 1, 1 + i // 18) for i in range(N)],
        "years": WEIGHTS,
    }
)
MIXED = FRAME[["x", "town", "band"]]
GRAM = X @ X.T + 1
SENTENCES = [text.split() for text in ("Ann Lee sings", "we saw Ann", "Bo sings", "we sing")]
TAGS = [text.split() for text in ("B I O", "O O B", "B O", "O O")]
DICTS = [[{"word": word, "size": len(word) / 3} for word in words] for words in SENTENCES]


def loss(y, eta):
    return math.log(math.cosh(eta - y))


def gradient(y, eta):
    return math.tanh(eta - y)


def curvature(y, eta):
    return 1 - math.tanh(eta - y) ** 2


def cauchy(a, b):
    return 1 / (1 + (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2)


def capital(previous, label, words, i):
    return {f"capital {label}": words[i][0].isupper()}


def repeats(previous, label, words, i):
    return previous == label


def closeness(x, y):
    return -abs(x - y)


def is_even(x, y):
    return {("even", y % 2 == 0): 1.0}


def near(x):
    return range(int(x) - 3, int(x) + 4)


def cube(x):
    return x**3


class Halves:
    def split(self, X, y=None):
        odd = np.arange(len(X)) % 2
        return [(np.flatnonzero(odd == side), np.flatnonzero(odd != side)) for side in (0, 1)]


class Case(NamedTuple):
    make: Callable[..., Any]
    X: Any
    y: Any = None
    # The arguments that `load` needs; all but `functions` go to the constructor too.
    own: dict = {}  # noqa: RUF012
    # The arguments of `fit`, or with `stream` those of `partial_fit`.
    extra: dict = {}  # noqa: RUF012
    stream: bool = False


def of(name, *arguments, **options):
    return lambda **own: getattr(fg, name)(*arguments, **options, **own)


FORMULA = (
    "years ~ poly(x, 2) + town * band + scale(gappy):town + cut(x, [0]) + bs(x, df=4) + "
    "ns(gappy, df=2) + I(x > 0.5) + center(x) + cube(x) + offset(clip(x, a_min=0, a_max=0.5))"
)
STREAM = optim.Adam(average=True, batch_size=4)
CASES = {
    "GLM": Case(of("GLM", "negative_binomial"), X, COUNTS, extra={"offset": NOISE / 9}),
    "GLM-frame": Case(
        of("GLM", fg.Tweedie(1.5), exposure="years", categorical=["day"], missing="impute"),
        FRAME,
        COUNTS,
    ),
    "GLM-text": Case(of("GLM", "binomial", link="probit"), X, np.where(Y > 0, "yes", "no")),
    "GLM-own": Case(of("GLM"), X, Y, {"family": fg.Family(loss, gradient, curvature)}),
    "LinearRegression": Case(of("LinearRegression"), X[:, [0, 1, 0]], np.c_[Y, NOISE]),
    "LinearRegression-cv": Case(
        of("LinearRegression", alpha="cv", l1_ratio=0.5, alphas=4, bounds={"x": (0, None)}),
        MIXED,
        Y,
        {"cv": Halves()},
    ),
    "PoissonRegression": Case(
        of("PoissonRegression", formula=FORMULA, alpha=0.1, missing="impute", unseen="average"),
        FRAME,
        own={"functions": {"cube": cube}},
    ),
    "PoissonRegression-stream": Case(
        of("PoissonRegression", solver=STREAM, alpha=0.01, l1_ratio=0.5, random_state=0),
        SPARSE,
        COUNTS,
        stream=True,
    ),
    "LogisticRegression": Case(of("LogisticRegression", threshold="prior"), MIXED, Y > 0),
    "LogisticRegression-firth": Case(of("LogisticRegression", firth=True), X, X[:, 0] > 0),
    "LogisticRegression-stream": Case(
        of("LogisticRegression", random_state=0), MIXED, WORDS, {}, {"classes": WORDS}, True
    ),
    "SoftmaxRegression": Case(of("SoftmaxRegression", reference="mid"), X, WORDS),
    "OrdinalRegression": Case(of("OrdinalRegression", classes=["low", "mid", "high"]), X, WORDS),
    "OrdinalRegression-stream": Case(
        of("OrdinalRegression", solver=STREAM, random_state=0),
        X,
        RANKS,
        {},
        {"classes": [0, 1, 2]},
        True,
    ),
    "KernelFeatures": Case(of("KernelFeatures", centers=4, whiten=True), MIXED),
    "KernelRegression": Case(
        of("KernelRegression", fg.Matern(nu=2.5), centers=6), X, np.c_[Y, NOISE]
    ),
    "KernelRidge": Case(of("KernelRidge", fg.Polynomial(degree=2)), SPARSE, Y),
    "KernelRidge-own": Case(of("KernelRidge"), X, Y, {"kernel": cauchy}),
    "GaussianProcessRegressor": Case(of("GaussianProcessRegressor"), X[:12], Y[:12]),
    "GaussianProcessRegressor-centres": Case(of("GaussianProcessRegressor", centers=X[:5]), X, Y),
    "SVC": Case(of("SVC", probability=True), X, WORDS),
    "SVC-linear": Case(of("SVC", "linear", class_weight={False: 1, True: 2}), MIXED, Y > 0),
    "SVC-precomputed": Case(of("SVC", "precomputed"), GRAM, Y > 0),
    "BayesPointMachine": Case(of("BayesPointMachine"), X, RANKS),
    "BayesPointMachine-kernel": Case(of("BayesPointMachine", "rbf", centers=5), X, Y > 0),
    "NaiveBayes": Case(
        of("NaiveBayes", {"x": "bernoulli", "years": "multinomial"}, categorical=["day"]),
        FRAME,
        WORDS,
        stream=True,
        extra={"classes": WORDS},
    ),
    "NaiveBayes-sparse": Case(of("NaiveBayes"), SPARSE, RANKS),
    "LinearDiscriminantAnalysis": Case(of("LinearDiscriminantAnalysis", 1), MIXED, WORDS),
    "QuadraticDiscriminantAnalysis": Case(of("QuadraticDiscriminantAnalysis"), X, RANKS),
    "KMeans": Case(of("KMeans", 3, random_state=0), X, stream=True),
    **{
        f"GaussianMixture-{kind}": Case(
            of("GaussianMixture", 2, covariance_type=kind, random_state=0), X
        )
        for kind in ("full", "tied", "diag", "spherical")
    },
    "KernelDensity": Case(
        of("KernelDensity", bounds=(-1, None)), X[:, :2], extra={"sample_weight": WEIGHTS}
    ),
    "Histogram": Case(of("Histogram", [3, [-1.0, 0.2, 1.0]]), X[:, :2]),
    "CRF": Case(of("CRF", features=["lower", "shape[-1]"], constraints="bio"), SENTENCES, TAGS),
    "CRF-dicts": Case(of("CRF", c1=0.01), DICTS, TAGS),
    "CRF-arrays": Case(of("CRF"), np.split(X, 4), RANKS.reshape(4, -1).tolist()),
    "CRF-own": Case(of("CRF"), SENTENCES, TAGS, {"features": ["lower", capital, repeats]}),
    "LogLinear": Case(of("LogLinear"), Y + 1, RANKS, {"features": [closeness, is_even]}),
    "LogLinear-candidates": Case(
        of("LogLinear", alpha=0.1), Y + 1, RANKS, {"features": closeness, "candidates": near}
    ),
}


@cache
def fitted(name):
    case = CASES[name]
    model = case.make(**{key: own for key, own in case.own.items() if key != "functions"})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fg.SeparationWarning)
        for _ in range(1 + case.stream):
            (model.partial_fit if case.stream else model.fit)(case.X, case.y, **case.extra)
    return model


PREDICTIONS = (
    "predict predict_proba predict_log_proba decision_function transform score_samples "
    "predict_latent predict_joint_log_proba predict_marginals predict_nbest"
)


def predictions(model, case):
    """A call for each way of predicting, by name."""
    offset = {key: value for key, value in case.extra.items() if key == "offset"}
    calls = {
        name: lambda name=name: getattr(model, name)(case.X, **offset)
        for name in PREDICTIONS.split()
        if hasattr(model, name)
    }
    for name in ("score", "log_probability", "residuals"):
        if hasattr(model, name):
            calls[name] = lambda name=name: getattr(model, name)(case.X, case.y, **offset)
    if hasattr(model, "summary") and not case.stream:
        calls["summary"] = lambda: model.summary(case.X, case.y, **offset).std_errors
    if hasattr(model, "sample_y"):
        calls["std"] = lambda: model.predict(case.X, return_std=True)
    if hasattr(model, "grid"):
        calls["grid"] = lambda: model.grid(4)
    return calls


def attributes(model):
    names = (name for name in dir(model) if name.endswith("_") and not name.startswith("_"))
    return {name: getattr(model, name) for name in names if hasattr(model, name)}
