"""A model's predictions along one column or over two."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastglm.core.checks import as_floats, as_target, is_count, require
from fastglm.core.errors import InputError, InputTypeError
from fastglm.core.labels import encode_labels
from fastglm.core.types import Array, Floats
from fastglm.plots.canvas import (
    BESIDE,
    add_to_legend,
    draw_dots,
    name_axes,
    next_colour,
    open_axes,
    rows_to_dot,
)
from fastglm.plots.inputs import (
    Columns,
    check_model,
    name_of,
    named_models,
    probabilities,
    spanning,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVE_POINTS = 400
# The shapes of the dots, which tell classes apart where colours cannot.
MARKERS = "o^sDvP"
MOST_CLASSES_LISTED = 20


def decision_regions(
    model: Any, X: Any, y: Any = None, *, resolution: int = 400, ax: Axes | None = None
) -> Axes:
    """The class or cluster that a model of two columns predicts, under the rows of X.

    Rows are coloured by y, or without it by their prediction.
    """
    check_model(model, "predict")
    classes = _classes_or_clusters(model)
    require(is_count(resolution, 2), "resolution", "a count from 2", resolution)
    columns = Columns.of(X, model, [2])
    across, up = (np.linspace(*spanning(values, 0.06), resolution) for values in columns.values)
    predicted = model.predict(columns.like(*(grid.ravel() for grid in np.meshgrid(across, up))))
    labels = as_target(model.predict(X) if y is None else y, columns.table.n_rows, False)
    regions = encode_labels(np.asarray(predicted), known=classes)[1].reshape(resolution, -1)
    # Clusters have numbers of their own, which say nothing of y.
    shared = y is None or hasattr(model, "classes_")
    known, places = encode_labels(labels, known=classes if shared else None)
    rows = rows_to_dot(len(labels))

    ax = open_axes(ax, (6.2, 4.8))
    for place in np.unique(regions).astype(int):
        inside = (regions == place).astype(float)
        ax.contourf(across, up, inside, [0.5, 1.5], colors=f"C{place}", alpha=0.18)
        if not inside.all():
            ax.contour(across, up, inside, [0.5], colors="0.3", linewidths=0.7)
    entries = []
    for place, label in enumerate(known.tolist()):
        x0, x1 = columns.values[:, rows[places[rows] == place]]
        style: dict[str, Any] = {"marker": MARKERS[place % len(MARKERS)], "edgecolors": "white"}
        entries.append((ax.scatter(x0, x1, 22, color=f"C{place}", lw=0.4, **style), label))
    if len(entries) <= MOST_CLASSES_LISTED:
        add_to_legend(ax, entries, **BESIDE, handletextpad=0, borderaxespad=0)
    name_axes(ax, *columns.names)
    return ax


def _classes_or_clusters(model: Any) -> Array:
    if hasattr(model, "classes_"):
        return np.asarray(model.classes_)
    for centers in ("cluster_centers_", "means_"):
        if hasattr(model, centers):
            return np.arange(len(getattr(model, centers)))
    raise InputTypeError(f"This {type(model).__name__} predicts neither classes nor clusters.")


def fitted_curve(
    models: Any,
    X: Any,
    y: Any,
    *,
    level: float | None = 0.95,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The prediction of a model of one column, with a band for its uncertainty, over the rows.

    The band is that of the mean, not of new rows: a Gaussian process's posterior, or an unpenalised
    linear model's confidence interval, for which X, y and `options` go to `summary`. Other models
    have none, and nor has any with `level=None`. For two classes the curve is the second's
    probability. `limits` are those of x.
    """
    named = named_models(models, "predict")
    first = named[0][1]
    columns = Columns.of(X, first, [1])
    ends = as_floats(spanning(columns.values, 0.02) if limits is None else limits, "limits")
    rising = ends.shape == (2,) and bool(np.isfinite(ends).all() and ends[0] < ends[1])
    require(rising, "limits", "a pair of rising numbers", limits)
    nodes = np.linspace(ends[0], ends[1], CURVE_POINTS)
    at = columns.like(nodes)
    means = [_mean(model, at) for _, model in named]
    bands = [[] if level is None else _band(model, at, X, y, level, options) for _, model in named]
    outcomes, quantity = as_target(y, columns.table.n_rows, False), name_of(y, "y")
    if hasattr(first, "classes_"):
        outcomes = encode_labels(outcomes, known=np.asarray(first.classes_))[1]
        quantity = f"P({quantity} = {first.classes_[1]})"
    outcomes = as_floats(outcomes, "y")

    ax = open_axes(ax)
    draw_dots(ax, columns.values[0], outcomes)
    for (name, _), mean, band in zip(named, means, bands, strict=True):
        colour = next_colour(ax)
        if band:
            ax.fill_between(nodes, band[0], band[1], color=colour, alpha=0.22, linewidth=0)
        add_to_legend(ax, [(ax.plot(nodes, mean, color=colour)[0], name)])
    ax.set_xlim(*ends)
    name_axes(ax, columns.names[0], quantity)
    return ax


def _mean(model: Any, nodes: Any) -> Floats:
    has_classes = hasattr(model, "classes_")
    mean = probabilities(model, nodes) if has_classes else model.predict(nodes)
    if mean.shape[1:] != ((2,) if has_classes else ()):
        raise InputError("This picture shows one target or two classes, but the model has more.")
    return mean[:, 1] if has_classes else mean


def _band(
    model: Any, nodes: Any, X: Any, y: Any, level: float, options: dict[str, Any]
) -> list[Floats]:
    """The lower and upper limits of the mean, if the model has them."""
    from fastglm.linear.intervals import half_width

    reach = half_width(level, np.inf)
    if hasattr(model, "sample_y"):
        mean, deviation = model.predict(nodes, return_std=True)
        return [mean - reach * deviation, mean + reach * deviation]
    if hasattr(model, "summary") and (summary := model.summary(X, y, **options)).means:
        _, *limits = summary.predict(nodes, level=level)
        return [limit.reshape(len(limit), -1)[:, -1] for limit in limits]
    return []
