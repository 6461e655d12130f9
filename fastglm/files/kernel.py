"""What the kernel models store."""

from typing import Any

import numpy as np

from fastglm.core.checks import is_sparse
from fastglm.core.types import Floats
from fastglm.design.schema import Schema
from fastglm.files.design import PLAIN_SCHEMA
from fastglm.files.forms import (
    AMOUNT,
    CLASSES,
    FIGURE,
    FLAG,
    FUNCTION,
    INPUT,
    POSITIVE,
    STEPS,
    Field,
    Form,
    Many,
    Numbers,
    OrNone,
    Passed,
    Places,
    Record,
    Sizes,
    Sometimes,
    amounts,
    check_shape,
    figures,
    positives,
)
from fastglm.files.values import expect
from fastglm.kernel.centers import Basis
from fastglm.kernel.embedding import Embedding
from fastglm.kernel.pairs import Pairs
from fastglm.kernel.sites import Posterior
from fastglm.pairwise.kernels import Kernel
from fastglm.pairwise.points import Points

State = dict[str, Any]


class Centres(Form):
    """Points: dense, or sparse with each row's columns in ascending order."""

    def check(self, value: Any, sizes: Sizes) -> Points:
        if not is_sparse(value):
            return Numbers("centres", "width").check(value, sizes)
        check_shape(value.shape, ("centres", "width"), sizes)
        Numbers(None).check(value.data, sizes)
        expect(value.has_canonical_format, "a row's columns do not ascend")
        return value


def _embedding(columns: Schema, **fields: Any) -> Embedding:
    embedding = Embedding(columns, **fields)
    precomputed = embedding.kernel is None
    expect(
        len(embedding.scale) == (1 if precomputed else columns.n_columns - 1), "it lacks columns"
    )
    expect(not (precomputed and columns.factors), "a precomputed kernel has no factors")
    expect(not embedding.sparse or isinstance(embedding.kernel, Kernel), "it cannot be sparse")
    return embedding


EMBEDDING = Record(
    _embedding,
    columns=("schema", PLAIN_SCHEMA),
    kernel=Passed(OrNone(FUNCTION), "kernel"),
    gamma=POSITIVE,
    shift=Numbers("width"),
    scale=amounts("width"),
    sparse=FLAG,
)
SHARED: dict[str, Field] = {**INPUT, "points": ("_embedding_", EMBEDDING)}
CENTRES = "_centers_", Centres()
TRIANGLE = Numbers("centres", "centres", order="F")
WHITENING = lambda model: model._basis_ and model._basis_.transform, OrNone(TRIANGLE)


def _restore(points: Embedding, centres: Points | None = None, **fields: Any) -> State:
    state: State = fields | {"_embedding_": points, "kernel_": points.fitted_kernel()}
    if "whitening" in state:
        whitening = state.pop("whitening")
        expect(whitening is None or centres is not None, "it whitens no centres")
        state["_basis_"] = None if whitening is None else Basis(centres, whitening)
    if centres is None:
        expect(points.kernel is not None, "a precomputed kernel needs centres")
        return state
    expect(is_sparse(centres) == points.sparse, "the centres and the points differ in layout")
    if points.kernel is None:
        # The tiles read the user's table at these numbers.
        inside = (centres >= 0) & (centres < points.schema.n_inputs) & (centres % 1 == 0)
        expect(inside.all(), "a centre is no training row")
    return state | {"_centers_": centres}


def _regressor(one_target: bool, coefficients: Floats, intercepts: Floats, **fields: Any) -> State:
    expect(not one_target or len(intercepts) == 1, "it has several targets")
    return _restore(**fields) | {
        "_flat_": one_target,
        "dual_coef_": coefficients[:, 0] if one_target else coefficients,
        "intercept_": float(intercepts[0]) if one_target else intercepts,
    }


REGRESSOR: dict[str, Field] = {
    **SHARED,
    "centres": CENTRES,
    "one_target": ("_flat_", FLAG),
    "coefficients": (
        lambda model: model.dual_coef_.reshape(len(model.dual_coef_), -1),
        Numbers("centres", "targets"),
    ),
    "intercepts": (lambda model: np.atleast_1d(model.intercept_), Numbers("targets")),
    **STEPS,
    "objective_": Sometimes(FIGURE),
}


def _gaussian_process(cholesky: Floats, **fields: Any) -> State:
    expect(fields["one_target"], "it has several targets")
    expect(cholesky.diagonal().all(), "its Cholesky factor is singular")
    return _regressor(**fields) | {"_upper_": cholesky}


def _n_pairs(sizes: Sizes) -> int:
    return sizes["classes"] * (sizes["classes"] - 1) // 2


def _svc(
    intercepts: Floats,
    slopes: Floats | None,
    single_precision: bool | None = None,
    sigmoids: Floats | None = None,
    **fields: Any,
) -> State:
    state, k = _restore(**fields), len(fields["classes_"])
    expect(k > 1, "it needs two classes")
    if sigmoids is not None:
        state["_sigmoids_"] = sigmoids
    if slopes is not None:
        expect("centres" not in fields, "a linear machine has no centres")
        return state | {"_pairs_": Pairs(k, intercepts, slopes)}
    centres, starts = fields["centres"], np.append(0, fields["n_support_"].cumsum())
    expect(starts[-1] == centres.shape[0], "the classes do not share out the support vectors")
    built_in = isinstance(fields["points"].kernel, Kernel)
    expect(built_in or not single_precision, "only a built-in kernel runs in single precision")
    coef = np.ascontiguousarray((1 if k == 2 else -1) * fields["dual_coef_"].T)
    pairs = Pairs(k, intercepts, coef, centres, starts)
    return state | {"_pairs_": pairs, "_single_": bool(single_precision)}


def _bayes_point(posteriors: list[Posterior], noise_variance: float, **fields: Any) -> State:
    expect(("centres" in fields) == (fields["whitening"] is not None), "its centres lack a basis")
    return _restore(**fields) | {"_posteriors_": posteriors, "_noise_": noise_variance}


def _n_machines(sizes: Sizes) -> int:
    expect(sizes["classes"] > 1, "it needs two classes")
    return sizes["classes"] if sizes["classes"] > 2 else 1


def _n_weights(sizes: Sizes) -> int:
    return 1 + sizes.get("centres", sizes["width"])


POSTERIOR = Record(Posterior, mean=Numbers(_n_weights), root=Numbers(*[_n_weights] * 2, order="F"))
SOME_CENTRES = "_centers_", Sometimes(Centres())
MODELS = {
    "KernelFeatures": Record(_restore, **SHARED, centres=CENTRES, whitening=WHITENING),
    "KernelRidge": Record(_regressor, **REGRESSOR),
    "KernelRegression": Record(_regressor, **REGRESSOR, alpha_=AMOUNT, cv_score_=Sometimes(FIGURE)),
    "GaussianProcessRegressor": Record(
        _gaussian_process,
        **REGRESSOR,
        whitening=WHITENING,
        cholesky=("_upper_", TRIANGLE),
        signal_variance_=POSITIVE,
        alpha_=AMOUNT,
        log_marginal_likelihood_value_=FIGURE,
        length_scale_=Sometimes(figures("width")),
    ),
    "SVC": Record(
        _svc,
        **SHARED,
        classes_=CLASSES,
        intercepts=("_pairs_.intercepts", Numbers(_n_pairs)),
        slopes=(
            lambda model: model._pairs_.coef if model._pairs_.centers is None else None,
            OrNone(Numbers("width", _n_pairs)),
        ),
        centres=SOME_CENTRES,
        single_precision=("_single_", Sometimes(FLAG)),
        sigmoids=("_sigmoids_", Sometimes(Numbers(2, _n_pairs))),
        support_=Sometimes(Places(None, "centres")),
        n_support_=Sometimes(Places(lambda n: n["centres"] + 1, "classes")),
        dual_coef_=Sometimes(Numbers(lambda n: n["classes"] - 1, "centres")),
        coef_=Sometimes(figures(_n_pairs, "width")),
        intercept_=figures(_n_pairs),
        **STEPS,
    ),
    "BayesPointMachine": Record(
        _bayes_point,
        **SHARED,
        classes_=CLASSES,
        centres=SOME_CENTRES,
        whitening=WHITENING,
        posteriors=("_posteriors_", Many(POSTERIOR, _n_machines)),
        noise_variance=("_noise_", POSITIVE),
        prior_variance_=positives(_n_machines),
        log_evidence_=FIGURE,
        **STEPS,
    ),
}
