"""Predictions beside outcomes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastglm.core.checks import as_floats, as_target, is_count, require
from fastglm.core.errors import InputError, InputTypeError, listing
from fastglm.core.labels import encode_labels
from fastglm.core.types import Floats
from fastglm.design.schema import find_column
from fastglm.design.tables import as_table
from fastglm.linear.inputs import missing_in, read_weights
from fastglm.plots.canvas import GUIDE, add_to_legend, draw_dots, name_axes, open_axes
from fastglm.plots.inputs import check_model, named_models, probabilities

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Standard errors on each side of a 95% interval.
REACH = 1.959963984540054


class Bins(NamedTuple):
    """The weight of each bin, its means of x and y, and its variance of y."""

    weights: Floats
    x: Floats
    y: Floats
    variances: Floats


def _binned(x: Floats, y: Floats, weights: Floats | None, n_bins: int) -> Bins:
    """Bins of about equal weight along x. Rows with equal x stay together."""
    weights = np.ones(len(x)) if weights is None else weights
    used = (weights > 0) & np.isfinite(x) & np.isfinite(y)
    if not used.any():
        raise InputError("No row has both a prediction and an outcome.")
    x, y, weights = x[used], y[used], weights[used]
    shares = np.arange(1, n_bins) / n_bins
    edges = np.quantile(x, shares, weights=weights, method="inverted_cdf")
    _, bins = np.unique(np.searchsorted(edges, x), return_inverse=True)
    totals = np.bincount(bins, weights).astype(np.float64)
    mean_x, mean_y = (np.bincount(bins, weights * values) / totals for values in (x, y))
    variances = np.bincount(bins, weights * (y - mean_y[bins]) ** 2) / totals
    return Bins(totals, mean_x, mean_y, variances)


def _weights(model: Any, X: Any, sample_weight: Any) -> Floats | None:
    table, column = as_table(X), getattr(model, "weights", None)
    roles = {} if column is None else {"weights": find_column(table, column, "weights")}
    return read_weights(table, roles, sample_weight)


def _means(model: Any, X: Any, options: dict[str, Any]) -> Floats:
    means = as_floats(model.predict(X, **options), "The predictions")
    if means.ndim != 1:
        raise InputError("This picture shows one target, but the model has several.")
    return means


def _chances(
    model: Any, X: Any, y: Any, label: Any, options: dict[str, Any]
) -> tuple[Floats, Floats]:
    """Each row's probability of a class, and whether it has that class; NaN if it has none."""
    classes, chances = np.asarray(model.classes_), probabilities(model, X, **options)
    y = as_target(y, len(chances), matrix_allowed=False)
    if label is not None:
        require(label in classes.tolist(), "label", f"one of {listing(classes)}", label)
        chosen = np.full(len(y), classes.tolist().index(label))
    else:
        chosen = np.ones(len(y), int) if len(classes) == 2 else chances.argmax(axis=1)
    hits, known = np.full(len(y), np.nan), ~missing_in(y, len(y))
    hits[known] = encode_labels(y[known], known=classes)[1] == chosen[known]
    return chances[np.arange(len(y)), chosen], hits


def _wilson(shares: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """An interval for a share that stays within [0, 1], and has a width at either end."""
    pull = REACH**2 / counts
    middle = (shares + pull / 2) / (1 + pull)
    half = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4) / (1 + pull)
    return middle - half, middle + half


def calibration(
    models: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    bins: int = 10,
    label: Any = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The mean outcome against the mean prediction, with 95% intervals, in bins of equal weight.

    A classifier is judged on its probability of `label`: by default the second of two classes, or
    each row's most probable of more. `options`, such as `offset`, go to the prediction.
    """
    require(is_count(bins), "bins", "a count from 1", bins)
    curves, quantity = [], "mean"
    for name, model in named_models(models, "predict"):
        weights = _weights(model, X, sample_weight)
        if hasattr(model, "classes_"):
            found = _binned(*_chances(model, X, y, label, options), weights, bins)
            limits, quantity = _wilson(found.y.clip(0, 1), found.weights), "probability"
        else:
            means = _means(model, X, options)
            outcomes = as_floats(as_target(y, len(means), matrix_allowed=False), "y")
            found = _binned(means, outcomes, weights, bins)
            half = REACH * np.sqrt(found.variances / found.weights)
            limits = found.y - half, found.y + half
        curves.append((name, found, limits))

    ax = open_axes(ax, (5, 4.8))
    for name, found, (lower, upper) in curves:
        (line,) = ax.plot(found.x, found.y, marker="o", markersize=4)
        ax.vlines(found.x, lower, upper, color=line.get_color(), alpha=0.6)
        add_to_legend(ax, [(line, name)], loc="upper left")
    inside = float(curves[0][1].x[0])
    ax.axline((inside, inside), slope=1, **GUIDE)
    observed = "observed share" if quantity == "probability" else "observed mean"
    name_axes(ax, f"predicted {quantity}", observed)
    return ax


def residuals(
    model: Any,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    kind: str | None = None,
    bins: int | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Residuals against predictions, and a line through their means in bins of equal weight.

    `kind` is "deviance", "pearson" or "response". By default it is "pearson", whose mean is 0 under
    a true model; models without `residuals` have only "response". `options` go to the prediction.
    """
    check_model(model, "predict")
    require(bins is None or is_count(bins), "bins", "a count from 1", bins)
    has_own, n_classes = hasattr(model, "residuals"), len(getattr(model, "classes_", ()))
    if n_classes and not (has_own and n_classes == 2):
        raise InputTypeError(f"Use calibration for the classes of this {type(model).__name__}.")
    fitted = probabilities(model, X, **options)[:, 1] if n_classes else _means(model, X, options)
    kind = kind or ("pearson" if has_own else "response")
    if has_own:
        # The last column, if there is one for each class.
        errors = model.residuals(X, y, sample_weight, kind=kind, **options)
        errors = errors.reshape(len(fitted), -1)[:, -1]
    else:
        require(kind == "response", "kind", "'response' for this model", kind)
        errors = as_floats(as_target(y, len(fitted), matrix_allowed=False), "y") - fitted
    weights = _weights(model, X, sample_weight)
    found = _binned(fitted, errors, weights, bins or min(20, math.isqrt(len(fitted))))
    rows = np.arange(len(fitted)) if weights is None else np.flatnonzero(weights)

    ax = open_axes(ax)
    draw_dots(ax, fitted[rows], errors[rows])
    ax.axhline(0, **GUIDE)
    ax.plot(found.x, found.y, marker="o", markersize=3)
    quantity = f"{'Pearson' if kind == 'pearson' else kind} residual"
    name_axes(ax, "predicted probability" if n_classes else "prediction", quantity)
    return ax
