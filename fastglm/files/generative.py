"""What the generative models store."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastglm.backends.blas import quiet_blas
from fastglm.core.types import Floats
from fastglm.design.factors import Factor
from fastglm.design.schema import Schema
from fastglm.files.design import PLAIN_SCHEMA, POSITIONS, listed_positions
from fastglm.files.forms import (
    AMOUNT,
    CLASSES,
    COUNT,
    FIGURE,
    FINITE,
    FLAG,
    INPUT,
    POSITIVE,
    STEPS,
    Converted,
    Either,
    Field,
    Many,
    Numbers,
    OrNone,
    Places,
    Record,
    Sizes,
    Sizing,
    Sometimes,
    Values,
    amounts,
    choice,
    figures,
    positives,
)
from fastglm.files.values import expect
from fastglm.generative._scores import TRIANGULAR
from fastglm.generative.bumps import BUMPS
from fastglm.generative.em import Components
from fastglm.generative.kde import Estimate
from fastglm.generative.likelihoods import Bernoulli, Categorical, Gaussian, Multinomial, Smoothing
from fastglm.generative.moments import Summary
from fastglm.generative.naive_bayes import smoothed
from fastglm.generative.scores import Part, Scores, linear_part

State = dict[str, Any]
SHARED: dict[str, Field] = {
    **INPUT,
    "columns": ("_schema_", Sizing(PLAIN_SCHEMA, width=lambda schema: schema.n_columns - 1)),
}


def _restore(columns: Schema, factors: bool = False, **public: Any) -> State:
    plain = not (columns.roles or columns.fills or columns.held or columns.terms)
    expect(plain and (factors or not columns.factors), "its columns must be plain numbers")
    return public | {"_schema_": columns}


def _check_shares(shares: Floats) -> Floats:
    expect(abs(shares.sum() - 1) < 1e-6, "it does not add up to 1")
    return shares


def shares(size: str) -> Converted:
    return Converted(amounts(size), _check_shares)


def _discriminant(intercepts: Floats, part: Part, **fields: Any) -> State:
    expect(len(intercepts) > 1, "it needs two classes")
    return _restore(factors=True, **fields) | {"_scores_": Scores(intercepts, [part])}


def _linear(slopes: Floats, n_directions: int, **fields: Any) -> State:
    expect(1 <= n_directions <= fields["scalings_"].shape[1], "it keeps directions that it lacks")
    return _discriminant(part=linear_part(slopes), **fields) | {"_n_kept_": n_directions}


def _slopes(model: Any) -> Floats:
    return model._scores_.parts[0].a[:-8].reshape(model.means_.shape[::-1]).T


def _quadratic(roots: Floats, **fields: Any) -> State:
    padded = np.pad(roots, [(0, 0), *[(0, -roots.shape[1] % 8)] * 2])
    return _discriminant(part=Part(TRIANGULAR, padded, fields["means_"]), **fields)


def _roots(model: Any) -> Floats:
    width = model.means_.shape[1]
    return model._scores_.parts[0].a[:, :width, :width]


def _n_boundaries(sizes: Sizes) -> int:
    return 1 if sizes["classes"] == 2 else sizes["classes"]


DISCRIMINANT: dict[str, Field] = {
    **SHARED,
    "classes_": CLASSES,
    "priors_": shares("classes"),
    "means_": Numbers("classes", "width"),
    "intercepts": ("_scores_.intercepts", Numbers("classes", are="finite or -inf")),
}


def _block(kind: Any, **fields: Field) -> Record:
    """Its columns, and a function that makes it once the model's columns are known."""
    return Record(
        lambda columns, **sums: (columns, partial(kind, **sums)),
        columns=(lambda block: listed_positions(block.schema), POSITIONS),
        **fields,
    )


def _gaussian(schema: Schema, weights: Floats, means: Floats, squares: Floats) -> Gaussian:
    _check_sums(schema, weights, means, squares)
    return Gaussian(schema, Summary(weights, means, squares))


def _counted(kind: Any, schema: Schema, weights: Floats, counts: Floats, **options: Any) -> Any:
    _check_sums(schema, weights, counts)
    return kind(schema, counts=counts, totals=weights, **options)


def _check_sums(schema: Schema, weights: Floats, *sums: Floats) -> None:
    width = len(schema.numeric)
    fits = weights.shape[1] in (1, width) and all(own.shape[1] == width for own in sums)
    expect(fits, "a likelihood's sums do not match its columns")


def _categorical(
    schema: Schema, declared: bool, levels: list[list[Any]], counts: list[Floats]
) -> Categorical:
    sizes = [own.shape[1] for own in counts]
    fits = list(map(len, levels)) == sizes and len(sizes) == len(schema.numeric)
    expect(fits, "the counts do not match the levels")
    factors = [Factor(*pair, np.empty(0)) for pair in zip(schema.numeric, levels, strict=True)]
    return Categorical(schema, declared, factors, counts)


SUMS = amounts("classes", None)
# A difference of sums of weights, which rounding may leave just under 0.
WEIGHTS = "totals", Numbers("classes", None)
BLOCK = Either(
    lambda block: block.name,
    {
        "gaussian": _block(
            _gaussian,
            weights=("summary.totals", SUMS),
            means=("summary.means", Numbers("classes", None)),
            squares=("summary.scatters", SUMS),
        ),
        "multinomial": _block(partial(_counted, Multinomial), weights=WEIGHTS, counts=SUMS),
        "bernoulli": _block(
            partial(_counted, Bernoulli), weights=WEIGHTS, counts=SUMS, threshold=FINITE
        ),
        "categorical": _block(
            _categorical,
            declared=("is_declared", FLAG),
            levels=(lambda block: [f.levels for f in block.factors], Many(Values())),
            counts=Many(SUMS),
        ),
    },
)


def _naive_bayes(likelihoods: list[Any], smoothing: Smoothing, **fields: Any) -> State:
    schema = fields["columns"]
    blocks = [
        make(replace(schema, numeric=schema.numeric if columns is None else columns))
        for columns, make in likelihoods
    ]
    owned = [block.schema.numeric for block in blocks]
    whole = all(owned) and sum(map(len, owned)) == schema.n_inputs
    distinct = whole and (len(owned) == 1 or len(set().union(*owned)) == schema.n_inputs)
    expect(distinct, "each column needs one likelihood")
    return _restore(**fields) | smoothed(blocks, fields["class_prior_"], smoothing)


def _labels(model: Any) -> Any:
    """Those of a Dask fit are a recipe that refers to the data, and are left out."""
    return model.labels_ if isinstance(model.labels_, np.ndarray) else None


def _k_means(origin: Floats, centres: Floats, weights: Floats, **fields: Any) -> State:
    return _restore(**fields) | {"_origin_": origin, "_centres_": centres, "_totals_": weights}


COVARIANCES = {
    "full": ("components", "width", "width"),
    "tied": ("width", "width"),
    "diag": ("components", "width"),
    "spherical": ("components",),
}
SPREAD = Either(
    lambda model: model._state_[0],
    {
        kind: Record(
            partial(dict, kind=kind),
            covariances_=Numbers(*shape),
            precisions_=figures(*shape),
            precisions_cholesky_=figures(*shape),
        )
        for kind, shape in COVARIANCES.items()
    },
)


def _mixture(spread: State, typical_variances: Floats, **fields: Any) -> State:
    kind, means, given = spread.pop("kind"), fields["means_"], spread["covariances_"]
    if kind == "spherical":
        given = given[:, None].repeat(means.shape[1], axis=1)
    components = Components(fields["weights_"], means, given[None] if kind == "tied" else given)
    with quiet_blas():
        expect((components.roots() < np.inf).all(), "a covariance is not positive definite")
        scores = components.scores()
    state = kind, typical_variances, set(fields["collapsed_"])
    private = {"_components_": components, "_scores_": scores, "_state_": state}
    return _restore(**fields, **spread) | private


def _estimate(kernel: str, bandwidths: Floats, **fields: Any) -> Estimate:
    estimate = Estimate(bump=BUMPS[kernel], widths=bandwidths, **fields)
    nested = np.column_stack([estimate.bounds[:, 0], estimate.limits, estimate.bounds[:, 1]])
    ordered = (nested[:, :-1] <= nested[:, 1:]).all() and (nested[:, 0] < nested[:, -1]).all()
    expect(ordered, "its limits do not lie within its bounds")
    estimate.images()
    return estimate


ESTIMATE = Record(
    _estimate,
    kernel=(lambda estimate: list(BUMPS)[list(BUMPS.values()).index(estimate.bump)], choice(BUMPS)),
    points=Numbers("points", "width"),
    weights=OrNone(positives("points")),
    limits=Numbers("width", 2),
    bandwidths=("widths", positives("width")),
    bounds=Numbers("width", 2, are="numbers"),
)


def _kernel_density(estimate: Estimate, **fields: Any) -> State:
    return _restore(**fields) | {"_estimate_": estimate, "bandwidth_": estimate.widths}


def _histogram(counts: Floats, log_densities: Floats, **fields: Any) -> State:
    edges = fields["edges_"]
    expect(all(len(own) > 1 and (np.diff(own) > 0).all() for own in edges), "edges must rise")
    shape = [len(own) - 1 for own in edges]
    expect(math.prod(shape) == len(counts) and counts.any(), "the counts do not fill the cells")
    logs = np.append(log_densities, -np.inf)
    return _restore(**fields) | {"counts_": counts.reshape(shape), "_logs_": logs}


MODELS = {
    "LinearDiscriminantAnalysis": Record(
        _linear,
        **DISCRIMINANT,
        slopes=(_slopes, Numbers("classes", "width")),
        n_directions=("_n_kept_", COUNT),
        xbar_=Numbers("width"),
        scalings_=Numbers("width", None),
        covariance_=figures("width", "width"),
        coef_=figures(_n_boundaries, "width"),
        intercept_=figures(_n_boundaries),
        explained_variance_ratio_=figures(None),
    ),
    "QuadraticDiscriminantAnalysis": Record(
        _quadratic,
        **DISCRIMINANT,
        roots=(_roots, Numbers("classes", "width", "width")),
        covariance_=figures("classes", "width", "width"),
    ),
    "NaiveBayes": Record(
        _naive_bayes,
        **SHARED,
        classes_=CLASSES,
        class_count_=amounts("classes"),
        class_prior_=shares("classes"),
        likelihoods=("_blocks_", Many(BLOCK)),
        smoothing=("_smoothing_", Record(Smoothing, alpha=POSITIVE, variance=AMOUNT)),
    ),
    "KMeans": Record(
        _k_means,
        **SHARED,
        cluster_centers_=Numbers("clusters", "width"),
        origin=("_origin_", Numbers("width")),
        centres=("_centres_", Numbers("clusters", "width")),
        weights=("_totals_", amounts("clusters")),
        labels_=(_labels, OrNone(Places("clusters", dtype=np.int32))),
        inertia_=FIGURE,
        **STEPS | {"converged_": Sometimes(FLAG), "history_": Sometimes(figures(None))},
    ),
    "GaussianMixture": Record(
        _mixture,
        **SHARED,
        weights_=shares("components"),
        means_=Numbers("components", "width"),
        spread=(lambda model: model, SPREAD),
        typical_variances=(lambda model: model._state_[1], positives("width")),
        collapsed_=Converted(Places("components", distinct=True), np.ndarray.tolist),
        lower_bound_=FIGURE,
        lower_bounds_=Many(FIGURE),
        **STEPS,
    ),
    "KernelDensity": Record(_kernel_density, **SHARED, estimate=("_estimate_", ESTIMATE)),
    "Histogram": Record(
        _histogram,
        **SHARED,
        edges_=Many(Numbers(None), "width"),
        counts=(lambda model: model.counts_.ravel(), amounts("cells")),
        log_densities=(lambda model: model._logs_[:-1], Numbers("cells", are="finite or -inf")),
    ),
}
