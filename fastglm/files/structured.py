"""What the CRF and the log-linear model store."""

from typing import Any

import numpy as np

from fastglm.core.types import Array, Floats, Mask
from fastglm.files.forms import (
    AMOUNT,
    FLAG,
    FUNCTION,
    STEPS,
    Flags,
    Many,
    Numbers,
    OrNone,
    Passed,
    Places,
    Record,
    Sizes,
    Values,
    choice,
    figures,
)
from fastglm.files.values import expect
from fastglm.structured._vocabulary import Vocabulary
from fastglm.structured.batch import DESCRIPTIONS
from fastglm.structured.candidates import Candidates, as_objects
from fastglm.structured.constraints import Allowed
from fastglm.structured.features import FeatureSet
from fastglm.structured.functions import FunctionFeatures
from fastglm.structured.reader import Reader
from fastglm.structured.tagger import Tagger
from fastglm.structured.templates import compile_templates

State = dict[str, Any]


def _functions(functions: list[Any], names: list[str], features: list[Any]) -> FunctionFeatures:
    made = FunctionFeatures(tuple(functions), {name: at for at, name in enumerate(features)})
    # A function's feature keeps its name, whatever the function is called now.
    made.own_names = names
    return made


FUNCTIONS = Record(
    _functions,
    functions=Passed(Many(FUNCTION, "functions"), "features"),
    names=("own_names", Values("functions", text=True)),
    features=("number_of", Values("features?", distinct=True)),
)


def _reader(
    kind: Any,
    labels: list[Any],
    templates: list[str],
    functions: FunctionFeatures | None,
    attributes: list[str],
    column_names: list[Any] | None,
    n_attributes: int,
) -> Reader:
    expect(None not in labels, "None is no label")
    expect(
        bool(templates) == (kind in ("tokens", "columns")), "its templates do not suit its input"
    )
    expect(kind != "objects" or functions, "it reads objects, but has no functions")
    compile_templates(tuple(templates))
    vocabulary, n_columns = Vocabulary(attributes), n_attributes * (kind == "arrays")
    expect(len(vocabulary) == len(attributes) == n_attributes - n_columns, "attributes lack names")
    expect(kind != "arrays" or (n_columns and not functions), "it reads arrays, but has no columns")
    expect(column_names is None or len(column_names) == n_columns, "columns lack names")
    return Reader(kind, labels, tuple(templates), functions, vocabulary, n_columns, column_names)


def _crf(
    labels_per_attribute: Array,
    state_labels: Array,
    has_transition: Mask,
    has_intercepts: bool,
    weights: Floats,
    allowed: Mask,
    **fields: Any,
) -> State:
    public = {name: fields.pop(name) for name in list(fields) if name.endswith("_")}
    size = len(labels_per_attribute)
    reader = _reader(**fields, n_attributes=size)
    expect(labels_per_attribute.sum() == len(state_labels), "the state features lack attributes")
    attributes = np.repeat(np.arange(size, dtype=np.int32), labels_per_attribute)
    ascend = (attributes[1:] > attributes[:-1]) | (state_labels[1:] > state_labels[:-1])
    expect(ascend.all(), "an attribute's labels do not ascend")
    n_functions = len(reader.function_names())
    features = FeatureSet(
        has_transition, has_intercepts, attributes, state_labels, size, n_functions
    )
    counts = has_transition.sum(), has_intercepts * features.n_labels, len(attributes), n_functions
    expect(len(weights) == sum(counts), "the weights do not match the features")
    tagger = Tagger(reader, features, weights, Allowed(allowed))
    return public | {"_tagger": tagger, "classes_": list(reader.labels), "n_features_in_": size}


def _labels_per_attribute(model: Any) -> Array:
    features = model._tagger.features
    return np.bincount(features.attributes, minlength=features.n_attributes)


def _with_ends(sizes: Sizes) -> int:
    return sizes["labels"] + 1


def _log_linear(functions: FunctionFeatures, fixed: Any, of_input: Any, **public: Any) -> State:
    expect((fixed is None) != (of_input is None), "it needs candidates, or a function for them")
    names = list(functions.number_of)
    state = {"_features": functions, "_candidates": Candidates(fixed, of_input)}
    state |= public | {"coef_names_": names, "n_features_in_": len(names)}
    return state if fixed is None else state | {"classes_": as_objects(fixed)}


MODELS = {
    "CRF": Record(
        _crf,
        kind=("_tagger.reader.kind", choice(DESCRIPTIONS)),
        labels=("_tagger.reader.labels", Values("labels", distinct=True)),
        templates=("_tagger.reader.templates", Values(text=True)),
        functions=("_tagger.reader.functions", OrNone(FUNCTIONS)),
        attributes=(lambda model: model._tagger.reader.vocabulary.names(), Values(text=True)),
        column_names=("_tagger.reader.keys", OrNone(Values(distinct=True))),
        labels_per_attribute=(_labels_per_attribute, Places(_with_ends)),
        state_labels=("_tagger.features.labels", Places("labels", dtype=np.int32)),
        has_transition=("_tagger.features.transitions", Flags("labels", "labels")),
        has_intercepts=("_tagger.features.has_intercepts", FLAG),
        weights=("_tagger.weights", Numbers(None)),
        allowed=("_tagger.allowed.table", Flags(_with_ends, _with_ends)),
        **STEPS,
        dev_history_=figures(None),
    ),
    "LogLinear": Record(
        _log_linear,
        functions=("_features", FUNCTIONS),
        fixed=("_candidates.fixed", Passed(OrNone(Values("candidates")), "candidates")),
        of_input=("_candidates.of_input", Passed(OrNone(FUNCTION), "candidates")),
        coef_=Numbers("features?"),
        alpha_=AMOUNT,
        separated_=Values(),
        **STEPS,
    ),
}
