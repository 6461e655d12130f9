"""What the linear models store."""

from functools import partial
from typing import Any

import numpy as np

from fastglm.core.types import Floats, Indices
from fastglm.design.formula import Formula
from fastglm.design.schema import Schema
from fastglm.families._likelihoods import Likelihood
from fastglm.families.custom import Family
from fastglm.families.distributions import (
    BINOMIAL,
    GAUSSIAN,
    Cumulative,
    Distribution,
    Multinomial,
    as_distribution,
)
from fastglm.families.links import LINKS
from fastglm.files.design import FORMULA, SCHEMA, check_formula_makes
from fastglm.files.forms import (
    AMOUNT,
    CLASSES,
    COUNT,
    FIGURE,
    FLAG,
    INPUT,
    POSITIVE,
    STEPS,
    VALUE,
    Converted,
    Field,
    Numbers,
    OrNone,
    Passed,
    Places,
    Record,
    Sizes,
    Sometimes,
    Values,
    Vector,
    amounts,
    choice,
    figures,
)
from fastglm.files.streams import STREAM, check_stream_fits, n_unknowns
from fastglm.files.values import expect
from fastglm.linear import statistics
from fastglm.linear.predictor import Predictor
from fastglm.linear.validation import CrossValidation

State = dict[str, Any]


def _solved(
    n_rows: int, weight: float, y_total: float, ridge: Any, lasso: Any, bounds: Any, **fields: Any
) -> statistics.Record:
    return statistics.Record((n_rows, weight, y_total), penalties=[ridge, lasso, bounds], **fields)


SOLVED = Record(
    _solved,
    n_rows=(lambda record: record.totals[0], COUNT),
    weight=(lambda record: record.totals[1], POSITIVE),
    y_total=(lambda record: record.totals[2], FIGURE),
    columns=Places("columns", distinct=True),
    ridge=(lambda record: record.penalties[0], OrNone(amounts(n_unknowns))),
    lasso=(lambda record: record.penalties[1], OrNone(amounts(n_unknowns))),
    bounds=(lambda record: record.penalties[2], OrNone(Numbers(2, n_unknowns, are="numbers"))),
    separated=Places("columns", distinct=True),
    firth=FLAG,
)
CROSS_VALIDATION = Record(
    CrossValidation,
    alphas=figures("alphas"),
    deviances=figures("alphas"),
    std_errors=figures("alphas"),
    fold_deviances=figures(None, "alphas"),
)
SHARED: dict[str, Field] = {
    **INPUT,
    "columns": ("_predictor.schema", SCHEMA),
    "formula": ("_predictor.formula", OrNone(FORMULA)),
    "link": ("_predictor.link", choice(LINKS)),
    "coefficients": ("_predictor.coef", Numbers("columns", "predictors")),
    "listed": ("_predictor.slopes", Places("columns", distinct=True)),
    "needs_offset": ("_predictor.needs_offset", FLAG),
    "solved": ("_record", SOLVED),
    "stream": ("_stream", OrNone(STREAM)),
    **STEPS,
    "n_dropped_": COUNT,
    "alpha_": AMOUNT,
    "deviance_": FIGURE,
    "log_likelihood_": FIGURE,
    "separated_": Values(text=True),
    "aliased_": OrNone(Values(text=True)),
    "cv_results_": Sometimes(CROSS_VALIDATION),
}


def _restore(
    family: Distribution,
    columns: Schema,
    formula: Formula | None,
    link: str,
    coefficients: Floats,
    listed: Indices,
    needs_offset: bool,
    solved: statistics.Record,
    stream: Any,
    thresholds: Floats | None = None,
    **public: Any,
) -> State:
    k = coefficients.shape[1]
    # Means need only the link, so a user's family is not compiled until it is needed.
    if isinstance(family, Family):
        likelihood = Likelihood("gaussian", link)
    else:
        likelihood = family.likelihood(link, k if family is GAUSSIAN else 1).for_prediction()
    expect(likelihood.predictors == k, "the coefficients do not suit the family")
    expect(listed.all(), "the intercept is listed among the slopes")
    if formula is None:
        expect(columns.n_inputs == public["n_features_in_"], "the columns are not those of X")
    else:
        check_formula_makes(formula, columns)
    if stream is not None:
        check_stream_fits(stream, columns, thresholds)
    is_plain = columns.is_numeric and not (needs_offset or columns.roles or formula)
    predictor = Predictor(
        columns, likelihood, link, coefficients, listed, needs_offset, is_plain, formula, thresholds
    )
    return public | {"_predictor": predictor, "_record": solved, "_stream": stream}


def _regressor(family: Distribution, one_target: bool, **fields: Any) -> State:
    expect(not one_target or fields["coefficients"].shape[1] == 1, "it has several targets")
    return _restore(family, **fields) | {"_model": (family, fields["link"]), "_flat": one_target}


def _classifier(binomial: bool = False, **fields: Any) -> State:
    k = len(fields["classes_"])
    expect(k > 1 and fields["link"] == "logit", "it needs two classes, and the logit link")
    return _restore(BINOMIAL if binomial and k == 2 else Multinomial(k), **fields)


def _ordinal(**fields: Any) -> State:
    expect((np.diff(fields["thresholds"]) >= 0).all(), "the thresholds do not rise")
    return _restore(Cumulative(len(fields["classes_"])), **fields)


def _family_name(family: Distribution) -> Any:
    return family.name if family in (GAUSSIAN, BINOMIAL) else family


def _n_thresholds(sizes: Sizes) -> int:
    return sizes.setdefault("thresholds", sizes["classes"] - 1)


FAMILY = Passed(Converted(VALUE, as_distribution, _family_name), "family")
REGRESSOR = Record(
    _regressor,
    family=(lambda model: model._model[0], FAMILY),
    one_target=("_flat", FLAG),
    classes_=Sometimes(Vector(2)),
    dispersion_=Sometimes(AMOUNT),
    **SHARED,
)
MODELS = {
    **dict.fromkeys(("GLM", "LinearRegression", "PoissonRegression"), REGRESSOR),
    "LogisticRegression": Record(
        partial(_classifier, True), classes_=CLASSES, class_prior_=Numbers("classes"), **SHARED
    ),
    "SoftmaxRegression": Record(_classifier, classes_=CLASSES, **SHARED),
    "OrdinalRegression": Record(
        _ordinal,
        classes_=CLASSES,
        thresholds=("_predictor.thresholds", Numbers(_n_thresholds)),
        **SHARED,
    ),
}
