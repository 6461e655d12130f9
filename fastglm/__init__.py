"""Classical statistical learning for speed-critical batch jobs."""

from importlib import import_module

__version__ = "0.1.0"

# Names load on first use, so a job pays only for the models that it runs. See __init__.pyi.
_NAMES_BY_MODULE = {
    "core.errors": [
        "AutoRidgeWarning",
        "ConvergenceWarning",
        "DataConversionWarning",
        "DeviceError",
        "DivergenceError",
        "InputError",
        "InputTypeError",
        "MemoryLimitError",
        "ModelFileError",
        "NotFittedError",
        "ParameterError",
        "SeparationWarning",
    ],
    "core.settings": ["config"],
    "families.custom": ["Family"],
    "families.distributions": ["NegativeBinomial", "Tweedie"],
    "files.models": ["load"],
    "generative.discriminants": ["LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"],
    "generative.histogram": ["Histogram"],
    "generative.kde": ["KernelDensity"],
    "generative.kmeans": ["KMeans"],
    "generative.mixture": ["GaussianMixture"],
    "generative.naive_bayes": ["NaiveBayes"],
    "kernel.bayes_point": ["BayesPointMachine"],
    "kernel.features": ["KernelFeatures"],
    "kernel.gaussian_process": ["GaussianProcessRegressor"],
    "kernel.regression": ["KernelRegression"],
    "kernel.ridge": ["KernelRidge"],
    "kernel.svm": ["SVC"],
    "linear.classifiers": ["LogisticRegression", "SoftmaxRegression"],
    "linear.ordinal": ["OrdinalRegression"],
    "linear.regressors": ["GLM", "LinearRegression", "PoissonRegression"],
    "pairwise.kernels": ["Laplacian", "Linear", "Matern", "Polynomial", "RBF", "rbf_kernel"],
    "structured.conll": ["read_conll"],
    "structured.crf": ["CRF"],
    "structured.lattice": ["forward_backward", "viterbi"],
    "structured.loglinear": ["LogLinear"],
    "structured.spans": ["repair_bio"],
}
_MODULES = ("metrics", "optim", "plots", "scorers")
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return import_module(f"fastglm.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'fastglm' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"fastglm.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
