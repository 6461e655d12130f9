"""`save` and `load`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

import fastglm
from fastglm.core.errors import ModelFileError, listing
from fastglm.core.estimator import Estimator, Source
from fastglm.files.archive import Json, read_archive, write_archive
from fastglm.files.forms import TEXT, VALUE, Form, Many, Named, Passed, Record
from fastglm.files.values import Reading, Writing, description, expect

# A family's table is imported only for its own models.
FAMILY_OF = {
    name: family
    for family, names in {
        "linear": "GLM LinearRegression LogisticRegression OrdinalRegression PoissonRegression "
        "SoftmaxRegression",
        "generative": "GaussianMixture Histogram KernelDensity KMeans LinearDiscriminantAnalysis "
        "NaiveBayes QuadraticDiscriminantAnalysis",
        "kernel": "BayesPointMachine GaussianProcessRegressor KernelFeatures KernelRegression "
        "KernelRidge SVC",
        "structured": "CRF LogLinear",
    }.items()
    for name in names.split()
}
OWN = Named(Many(TEXT, "objects"))
HEAD = {"saved_by": TEXT, "model": TEXT, "own": OWN, "parameters": Named(VALUE)}
UNFIT = "the model is not as a fit leaves it"


def _table(name: str) -> Form:
    return import_module(f"fastglm.files.{FAMILY_OF[name]}").MODELS[name]


@contextmanager
def _refusing(action: str, file: Source) -> Iterator[None]:
    try:
        yield
    except ModelFileError as error:
        name = os.fspath(file) if isinstance(file, str | os.PathLike) else "the file"
        raise ModelFileError(f"Cannot {action} {name}: {error}.") from error.__cause__


@contextmanager
def _naming(place: list[str], verdict: str) -> Iterator[None]:
    """Say which field is at fault."""
    try:
        with np.errstate(all="ignore"):
            yield
    except ModelFileError:
        raise
    except ImportError as error:
        raise ModelFileError(f"{'.'.join(place)} needs a package ({error})") from error
    except Exception as error:  # constructors raise all kinds on values that no fit gave
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        where = ".".join(place[:12]) or "the document"
        raise ModelFileError(f"{verdict} at {where}: {cause[:300].rstrip('.')}") from error


def save(model: Estimator, target: Source) -> None:
    if not model.__sklearn_is_fitted__():
        raise model._not_fitted()
    name, file = type(model).__name__, Writing()
    with _refusing("save", target):
        if name not in FAMILY_OF or type(model) is not getattr(fastglm, name):
            raise ModelFileError(f"{name} is a class of your own, which only pickle can hold")
        with _naming(file.place, UNFIT):
            document = {"saved_by": fastglm.__version__, "model": name, "own": {}}
            document["parameters"] = {
                key: Passed(VALUE, key).write(value, file)
                for key, value in model.get_params().items()
            }
            document["fitted"] = _table(name).write(model, file)
        document["own"] = {key: [called for called, _ in own] for key, own in file.own.items()}
        # Reading it back first means that no file is written, or replaced, that would not load.
        objects = {key: [value for _, value in own] for key, own in file.own.items()}
        _read(document, Reading(dict(file.arrays), objects), UNFIT)
        write_archive(target, document, file.arrays)


def load(path: Source, /, **own: Any) -> Any:
    """The model that `save` wrote to this path or binary file. No code in the file is run.

    own : the functions and other objects of yours that the model holds, if it has any
        Pass each as the model's parameter had it, as in `features=[f, g]`. A formula's functions
        go in `functions={"name": function}`. The error lists whatever is needed.

    Raises `ModelFileError`, a `ValueError`, for any file that cannot be loaded.
    """
    with _refusing("load", path):
        document, arrays = read_archive(path)
        with _naming(["own"], "it is damaged"):
            listed = OWN.read(document.get("own"), Reading({}, {}))
        return _read(document, Reading(arrays, _own_objects(listed, own)), "it is damaged")


def _read(document: Json, file: Reading, verdict: str) -> Estimator:
    with _naming(file.place, verdict):
        expect((name := document["model"]) in FAMILY_OF, f"{name!r:.60} is no model of fastglm")
        whole = Record(dict, **HEAD, fitted=_table(name)).read(document, file)
        expect(not file.arrays, f"nothing uses {listing(file.arrays, 1):.80}")
        model: Estimator = getattr(fastglm, name)().set_params(**whole["parameters"])
    vars(model).update(whole["fitted"])
    return model


def _own_objects(listed: dict[str, list[str]], given: dict[str, Any]) -> dict[str, list[Any]]:
    """The objects that a file lists, found in the arguments of `load`."""

    def example(argument: str) -> str:
        names = listed[argument]
        if argument == "functions":
            return f"functions={{{', '.join(f'{name!r}: ...' for name in names[:8])}}}"
        text = ", ".join(name[:60] for name in names[:8]) + ", ..." * (len(names) > 8)
        return f"{argument:.60}={text if len(names) == 1 else f'[{text}]'}"

    if extra := [argument for argument in given if argument not in listed]:
        needs = ", ".join(map(example, listed)) or "no argument but the path"
        raise ModelFileError(f"it has no use for {listing(extra)}. It needs {needs}")
    found = {key: _find(key, listed[key], value) for key, value in given.items()}
    if missing := [argument for argument in listed if not found.get(argument)]:
        raise ModelFileError(
            "the model holds functions or objects of yours, which a file cannot. Pass them again, "
            f"in their order, as in load(path, {', '.join(map(example, missing))})"
        )
    return found


def _find(argument: str, names: list[str], value: Any) -> list[Any]:
    """The objects in an argument, or none unless they can be those with these names."""
    if argument == "functions":
        whole = isinstance(value, Mapping) and all(callable(value.get(name)) for name in names)
        return [value[name] for name in names] if whole else []
    if argument == "cv" and len(names) == 1:
        return [value]  # only a refit uses it, so cv=5 may stand in for a splitter
    scratch = Writing(argument=argument)
    scratch.value(value)
    objects = [own for _, own in scratch.own.get(argument, [])]
    if len(objects) != len(names):
        return []
    known = set(names) - {"<lambda>"}
    pairs = zip(map(description, objects), names, strict=True)
    return [] if any(now != then and now in known for now, then in pairs) else objects
