"""Each estimator, its peers, and how their results are judged."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.sweep.problems import N_GROUPS, SHAPES, Shape, as_array, encoded, head, make_problem

ALPHA = 1e-3
CENTRES = 60


def as_given(X):
    return X


@dataclass
class Contender:
    """A class by its dotted name, and its options: a mapping, or a function of the training X."""

    path: str
    options: Any = field(default_factory=dict)
    # It is timed too.
    prepare: Callable = encoded
    # Whether it can take this training X in reasonable time and memory.
    takes: Callable = lambda X: True

    def is_installed(self):
        return find_spec(self.path.split(".")[0]) is not None

    def maker(self, X):
        module, _, name = self.path.rpartition(".")
        options = self.options(X) if callable(self.options) else self.options
        return partial(getattr(import_module(module), name), **options)


@dataclass
class Model:
    ours: Contender
    peers: dict[str, Contender]
    target: str | None
    method: str
    # Of y and the method's output.
    loss: Callable
    # Of the fitted model, a function that gives that loss, and the number of rows.
    objective: Callable = lambda model, loss, n: loss()
    near_enough: float = 1e-4
    # Shapes in place of the usual ones, by size or by (kind, size).
    shapes: dict = field(default_factory=dict)
    # The most rows to fit or predict, by step or by (step, size).
    most_rows: dict = field(default_factory=dict)
    # The products of two dense rows that any method needs, for so many rows fitted and timed.
    pairs: Callable = lambda fitted, timed, step: 0
    factors: bool = False
    counts: bool = False
    kinds = tuple(SHAPES)

    def rows(self, step, size, rows):
        return min(rows, self.most_rows.get((step, size), self.most_rows.get(step, rows)))

    def problems(self, kind, step, size):
        """The rows to fit, and those to predict. A prediction's fit is of at most medium size."""
        shape = self.shapes.get((kind, size), self.shapes.get(size, SHAPES[kind][size]))
        if kind != "sparse":
            shape = shape._replace(entries=0)
        whole = make_problem(kind, shape, self.target, self.factors, self.counts)
        count = self.rows(step, size, shape.rows)
        timed = whole if count == shape.rows else head(whole, count)
        if step == "fit":
            return timed, timed
        # A copy, since scikit-learn has a short cut for predicting the very array that it fitted.
        return head(whole, self.rows("fit", "medium", 10_000)), timed

    def products(self, step, training, timed):
        """The multiply-adds that no method can do without."""
        if not hasattr(timed.X, "shape"):
            return 0
        return self.pairs(training.X.shape[0], timed.X.shape[0], step) * timed.X.shape[1]

    def entry(self, contender, step, training, timed):
        """The work to time, and the judge of its result."""
        make = contender.maker(training.X)

        def fit():
            return make().fit(contender.prepare(training.X), training.y)

        def predict(fitted):
            return getattr(fitted, self.method)(contender.prepare(timed.X))

        def judge_fit(fitted):
            n_rows = None if timed.y is None else len(timed.y)
            return self.objective(fitted, lambda: self.loss(timed.y, predict(fitted)), n_rows)

        if step == "fit":
            return fit, judge_fit
        return partial(predict, fit()), partial(self.loss, timed.y)


def ours(name, options=None, **fixed):
    return Contender(f"fastglm.{name}", options or fixed, as_given)


def handmade(name, options=None, **extra):
    return Contender(f"benchmarks.sweep.handmade.{name}", options or {}, **extra)


def is_narrow(X):
    return X.shape[1] <= 1000


def is_dense(X):
    return not hasattr(X, "tocsr")


def fits_when_dense(X):
    """intelex's k-means takes as much memory for a sparse X as for a dense one."""
    return 8 * X.shape[0] * X.shape[1] < 2e9


def scikit(path, options=None, label="", intelex=False, **extra):
    """scikit-learn's class, and perhaps scikit-learn-intelex's of the same name."""
    peers = {f"scikit-learn {label}".strip(): Contender(f"sklearn.{path}", options or {}, **extra)}
    if intelex:
        takes = fits_when_dense if path == "cluster.KMeans" else lambda X: True
        peers[f"intelex {label}".strip()] = Contender(f"sklearnex.{path}", options, takes=takes)
    return peers


def glum(family, alpha=ALPHA, l1_ratio=0):
    options = {"family": family, "alpha": alpha, "l1_ratio": l1_ratio}
    options |= {"link": "log"} if family == "gamma" else {}
    return {"glum": Contender("glum.GeneralizedLinearRegressor", options, as_given, is_narrow)}


def all_pairs(fitted, timed, step):
    return fitted * (fitted / 2 if step == "fit" else timed)


def with_centres(fitted, timed, step):
    return CENTRES * timed


def squared_error(y, means):
    return np.mean((y - means) ** 2) / 2


def log_loss(y, shares):
    if shares.ndim == 1:
        shares = np.column_stack([1 - shares, shares])
    return -np.log(shares[np.arange(len(y)), y] + 1e-300).mean()


def error_rate(y, labels):
    return np.mean(y != labels)


def minus_mean(_, logs):
    return -logs.mean()


def plus_one(loss):
    """So that a share of the loss is a difference in it, where the loss may be near zero."""
    return lambda y, output: 1 + loss(y, output)


def with_ridge(model, loss, n):
    return loss() + ALPHA / 2 * np.sum(model.coef_**2)


def log_link(name, family, target, loss, model):
    path = f"linear_model.{name}"
    newton = {"alpha": ALPHA, "solver": "newton-cholesky"}
    peers = scikit(path, {"alpha": ALPHA}, "lbfgs") | scikit(
        path, newton, "newton", takes=is_narrow
    )
    return Model(model, peers | glum(family), target, "predict", loss, with_ridge, factors=True)


def logistic(name, target):
    def options(solver):
        return lambda X: {"C": 1 / (ALPHA * X.shape[0]), "solver": solver, "max_iter": 1000}

    path, model = "linear_model.LogisticRegression", ours(name, alpha=ALPHA)
    peers = scikit(path, options("lbfgs"), "lbfgs", intelex=True)
    peers |= scikit(path, options("newton-cg"), "newton-cg")
    peers |= scikit(path, options("newton-cholesky"), "newton", takes=lambda X: X.shape[1] < 100)
    return Model(model, peers, target, "predict_proba", log_loss, with_ridge, factors=True)


def lasso_alpha(X):
    return 0.03 if is_dense(X) else 1e-3


def with_lasso(model, loss, n):
    # scikit-learn's classifiers have no alpha, and LIBLINEAR penalises its intercept a little.
    return loss() + (getattr(model, "alpha", None) or 1 / (model.C * n)) * abs(model.coef_).sum()


def logistic_lasso(name, target, solvers):
    def options(solver, tol):
        fixed = {"l1_ratio": 1, "solver": solver, "tol": tol, "intercept_scaling": 100}
        return lambda X: {"C": 1 / (lasso_alpha(X) * X.shape[0]), **fixed}

    path, peers = "linear_model.LogisticRegression", {}
    for solver in solvers:
        for tol in (1e-2, 1e-3):
            peers |= scikit(path, options(solver, tol), f"{solver} tol={tol}")
    model = ours(name, lambda X: {"alpha": lasso_alpha(X), "l1_ratio": 1})
    return Model(model, peers, target, "predict_proba", log_loss, with_lasso, factors=True)


LINEAR = {
    "LinearRegression": Model(
        ours("LinearRegression", alpha=ALPHA),
        scikit("linear_model.Ridge", lambda X: {"alpha": ALPHA * X.shape[0]}, intelex=True)
        | glum("normal"),
        "numbers",
        "predict",
        squared_error,
        with_ridge,
        factors=True,
    ),
    "lasso": Model(
        ours("LinearRegression", lambda X: {"alpha": lasso_alpha(X), "l1_ratio": 1}),
        scikit("linear_model.Lasso", lambda X: {"alpha": lasso_alpha(X)})
        | scikit(
            "linear_model.Lasso",
            lambda X: {"alpha": lasso_alpha(X), "precompute": True},
            "from X'X",
            takes=lambda X: is_dense(X) and is_narrow(X),
        ),
        "numbers",
        "predict",
        squared_error,
        with_lasso,
        factors=True,
    ),
    "LogisticRegression": logistic("LogisticRegression", "labels"),
    "SoftmaxRegression": logistic("SoftmaxRegression", "groups"),
    "logistic_lasso": logistic_lasso("LogisticRegression", "labels", ["liblinear", "saga"]),
    "softmax_lasso": logistic_lasso("SoftmaxRegression", "groups", ["saga"]),
    "PoissonRegression": log_link(
        "PoissonRegressor",
        "poisson",
        "counts",
        lambda y, means: np.mean(y * np.log(np.maximum(y, 1) / means) - y + means),
        ours("PoissonRegression", alpha=ALPHA),
    ),
    "GLM": log_link(
        "GammaRegressor",
        "gamma",
        "amounts",
        lambda y, means: np.mean(y / means - np.log(y / means) - 1),
        ours("GLM", family="gamma", alpha=ALPHA),
    ),
    # mord minimises another loss, so both are judged by their mean error in grades.
    "OrdinalRegression": Model(
        ours("OrdinalRegression", alpha=ALPHA),
        {"mord": Contender("mord.LogisticAT", lambda X: {"alpha": ALPHA * X.shape[0]})},
        "grades",
        "predict_proba",
        plus_one(lambda y, shares: abs(shares @ np.arange(shares.shape[1]) - y).mean()),
        near_enough=0.02,
        factors=True,
    ),
}


def width(X, **options):
    """A gamma that suits the rows' typical distance."""
    return {"gamma": 0.5 / (X.shape[1] if is_dense(X) else X.nnz / X.shape[0]), **options}


def on_centres(X):
    return width(X, count=CENTRES)


def svm_objective(model, loss, n):
    return loss() - 1 + np.sum(model.coef_**2) / (2 * n)


def liblinear(tol):
    return scikit("svm.LinearSVC", {"loss": "hinge", "tol": tol, "max_iter": 5000}, f"tol={tol}")


def gaussian_process(X):
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    return {"kernel": ConstantKernel() * RBF((2 * width(X)["gamma"]) ** -0.5) + WhiteKernel()}


# For peers that need a dense X, or a square of its columns.
NARROW_SPARSE = {
    ("sparse", "small"): Shape(100, 10, 4),
    ("sparse", "medium"): Shape(10_000, 45, 8),
    ("sparse", "large"): Shape(1_000_000, 20, 6),
    "wide": Shape(3000, 280, 60),
}
KERNEL = {
    "KernelRidge": Model(
        ours("KernelRidge", partial(width, fit_intercept=False)),
        scikit("kernel_ridge.KernelRidge", partial(width, kernel="rbf")),
        "numbers",
        "predict",
        squared_error,
        pairs=all_pairs,
        most_rows={("fit", "medium"): 2000, "fit": 6000, "predict": 40_000},
        factors=True,
    ),
    # The centres are drawn at random, which moves the error by several percent.
    "KernelRidge_on_centres": Model(
        ours("KernelRidge", partial(width, centers=CENTRES)),
        {"Nystroem and Ridge": handmade("nystroem_ridge", on_centres)},
        "numbers",
        "predict",
        plus_one(squared_error),
        near_enough=0.1,
        pairs=with_centres,
        factors=True,
    ),
    "KernelRegression": Model(
        ours("KernelRegression", lambda X: width(X, centers=CENTRES, alpha=1 / X.shape[0])),
        {"rbf_kernel and Ridge": handmade("basis_ridge", on_centres)},
        "numbers",
        "predict",
        plus_one(squared_error),
        near_enough=0.1,
        pairs=with_centres,
        factors=True,
    ),
    "KernelFeatures": Model(
        ours("KernelFeatures", partial(width, centers=CENTRES, whiten=True)),
        scikit("kernel_approximation.Nystroem", partial(width, n_components=CENTRES)),
        None,
        "transform",
        lambda _, features: 2 - np.mean(features[:10_000] ** 2) * features.shape[1],
        near_enough=0.1,
        pairs=lambda fitted, timed, step: CENTRES * (CENTRES / 2 if step == "fit" else timed),
        factors=True,
    ),
    "GaussianProcessRegressor": Model(
        ours("GaussianProcessRegressor", standardize=False, fit_intercept=False),
        scikit("gaussian_process.GaussianProcessRegressor", gaussian_process, prepare=as_array),
        "numbers",
        "predict",
        plus_one(squared_error),
        lambda model, loss, n: -model.log_marginal_likelihood_value_,
        near_enough=1e-3,
        shapes=NARROW_SPARSE | {"wide": Shape(350, 1200, 40)},
        most_rows={("fit", "medium"): 500, "fit": 1200, "predict": 100_000},
        factors=True,
    ),
    "SVC": Model(
        ours("SVC", width),
        scikit("svm.SVC", width, intelex=True),
        "labels",
        "predict",
        plus_one(error_rate),
        near_enough=0.01,
        most_rows={("fit", "medium"): 4000, "fit": 12_000, "predict": 30_000},
        factors=True,
    ),
    "linear_SVC": Model(
        ours("SVC", kernel="linear", standardize=False),
        liblinear(0.1) | liblinear(0.01) | liblinear(1e-4),
        "labels",
        "decision_function",
        plus_one(lambda y, scores: np.maximum(1 - (2 * y - 1) * scores, 0).mean()),
        svm_objective,
        most_rows={"fit": 200_000},
        factors=True,
    ),
    "BayesPointMachine": Model(
        ours("BayesPointMachine", prior_variance=1),
        {"NumPy": handmade("Propagation", prepare=as_array)},
        "labels",
        "predict_proba",
        log_loss,
        near_enough=1e-3,
        shapes=NARROW_SPARSE,
        factors=True,
    ),
}


def classifier(model, peers, **extra):
    return Model(model, peers, "groups", "predict_proba", plus_one(log_loss), **extra)


def discriminant(name, solvers, **options):
    path, peers = f"discriminant_analysis.{name}", {}
    for solver in solvers:
        peers |= scikit(path, {"solver": solver, **options}, solver, prepare=dense_unless_frame)
    return classifier(ours(name, **options), peers, near_enough=1e-3, shapes=NARROW_SPARSE)


def dense_unless_frame(X):
    return X if is_dense(X) else X.toarray()


def few_columns(count, wide):
    sizes = {"small": 100, "medium": 10_000, "large": 1_000_000}
    return {size: Shape(rows, count, count) for size, rows in sizes.items()} | {"wide": wide}


def bins(X):
    return {"bins": "auto" if X.shape[1] == 1 else 9}


MIXTURE = {"n_components": N_GROUPS, "random_state": 0}
CLUSTERS = {"n_clusters": N_GROUPS, "random_state": 0}
GENERATIVE = {
    "Gaussian_NaiveBayes": classifier(
        ours("NaiveBayes", likelihood="gaussian"),
        scikit("naive_bayes.GaussianNB", prepare=dense_unless_frame),
        near_enough=1e-3,
        shapes=NARROW_SPARSE
        | {(kind, "wide"): SHAPES[kind]["wide"] for kind in ("dense", "frame")},
    ),
    "multinomial_NaiveBayes": classifier(
        ours("NaiveBayes", likelihood="multinomial"),
        scikit("naive_bayes.MultinomialNB"),
        counts=True,
    ),
    "Bernoulli_NaiveBayes": classifier(
        ours("NaiveBayes", likelihood="bernoulli"), scikit("naive_bayes.BernoulliNB"), counts=True
    ),
    "LinearDiscriminantAnalysis": discriminant("LinearDiscriminantAnalysis", ["lsqr", "eigen"]),
    "QuadraticDiscriminantAnalysis": discriminant("QuadraticDiscriminantAnalysis", ["eigen"]),
    # Starts are random, so objectives differ by a few percent either way.
    "GaussianMixture": Model(
        ours("GaussianMixture", **MIXTURE),
        scikit("mixture.GaussianMixture", MIXTURE, prepare=dense_unless_frame),
        None,
        "score_samples",
        minus_mean,
        near_enough=0.05,
        shapes=NARROW_SPARSE,
        most_rows={"fit": 200_000},
    ),
    "KMeans": Model(
        ours("KMeans", **CLUSTERS),
        scikit("cluster.KMeans", CLUSTERS, intelex=True),
        None,
        "predict",
        lambda _, labels: len(labels),
        lambda model, loss, n: model.inertia_,
        near_enough=0.05,
    ),
    # Each library has its own form of Scott's rule.
    "KernelDensity": Model(
        ours("KernelDensity"),
        scikit("neighbors.KernelDensity", {"bandwidth": "scott"}, prepare=dense_unless_frame)
        | {"SciPy": handmade("GaussianDensity", prepare=as_array)},
        None,
        "score_samples",
        minus_mean,
        lambda model, loss, n: 1,
        near_enough=np.inf,
        shapes=few_columns(3, Shape(1500, 70, 50)),
        most_rows={("predict", "medium"): 3000, "predict": 20_000},
    ),
    "Histogram": Model(
        ours("Histogram", bins),
        {"NumPy": handmade("Bins", bins, prepare=as_array)},
        None,
        "score_samples",
        lambda _, logs: -logs[logs > -np.inf].mean(),
        shapes=few_columns(1, Shape(30_000, 5, 4)),
    ),
}

MODELS = LINEAR | KERNEL | GENERATIVE
