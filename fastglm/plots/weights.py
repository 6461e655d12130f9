"""What a model learnt: coefficients and transitions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastglm.core.checks import is_count, require
from fastglm.core.errors import InputError, listing
from fastglm.plots.canvas import GUIDE, LITERAL, name_axes, next_colour, open_axes
from fastglm.plots.inputs import check_model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Beyond this many labels, the cells are too small for their numbers.
MOST_NUMBERED = 20


def coefficients(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    exponentiate: bool = False,
    most: int = 40,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """A linear model's coefficients with their intervals, without intercepts or thresholds.

    X, y and `options`, such as `level` and `covariance`, go to `model.summary`. A coefficient with
    no interval is hollow, and its name says why; a separated one has only its name. Of more than
    `most`, the largest are drawn. `exponentiate` gives odds or rate ratios, on a log scale.
    """
    check_model(model, "summary")
    require(is_count(most), "most", "a count from 1", most)
    summary = model.summary(X, y, **options)
    names, notes = summary.names, summary.notes
    slopes = np.flatnonzero(_are_slopes(model, names))
    if not len(slopes):
        raise InputError("This model has no coefficients but its intercept.")
    rows = np.sort(slopes[np.argsort(-abs(summary.estimates[slopes]), kind="stable")[:most]])
    values = np.column_stack([summary.estimates, summary.intervals()])[rows]
    # A separated coefficient stands for an infinite one, and would flatten the others.
    values[[notes[row] == "separated" for row in rows]] = np.nan
    # The limit is far beyond any ratio that means something, and within what a log scale can draw.
    estimates, lower, upper = (np.exp(values.clip(-200, 200)) if exponentiate else values).T
    places, tested = np.arange(len(rows)), np.isfinite(lower)

    ax = open_axes(ax, (6.4, 1.2 + 0.25 * len(rows)))
    colour = next_colour(ax)
    ax.hlines(places[tested], lower[tested], upper[tested], color=colour)
    for which, face in ((tested, colour), (~tested, "white")):
        ax.plot(estimates[which], places[which], "o", color=colour, mfc=face, markersize=5)
    ax.axvline(int(exponentiate), **GUIDE)
    shown = [f"{names[row]} ({notes[row]})" if notes[row] else names[row] for row in rows]
    ax.set_yticks(places, shown, **LITERAL)
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.grid(axis="y", alpha=0.25)
    if exponentiate:
        _show_ratios(ax)
    quantity = "exp(coefficient)" if exponentiate else "coefficient"
    interval = f", with its {100 * summary.level:g}% interval" if tested.any() else ""
    share = f"the {len(rows):,} largest of {len(slopes):,}" if len(rows) < len(slopes) else ""
    name_axes(ax, quantity + interval, share)
    return ax


def _are_slopes(model: Any, names: list[str]) -> list[bool]:
    """A summary lists thresholds first, or else starts each class's block with its intercept."""
    if hasattr(model, "thresholds_"):
        return [row >= len(model.thresholds_) for row in range(len(names))]
    own = set(model.coef_names_)
    return [name.split(": ")[-1] != "intercept" or name in own for name in names]


def _show_ratios(ax: Axes) -> None:
    from matplotlib.ticker import AutoLocator, LogLocator, NullFormatter

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high < 1000 * low:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 5 * low else AutoLocator())
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def transitions(crf: Any, *, labels: Sequence[Any] | None = None, ax: Axes | None = None) -> Axes:
    """A CRF's weight for each label after each other one, for all labels or for these.

    Transitions that its constraints forbid are grey. The larger weights are written out.
    """
    check_model(crf, "transition_features_")
    classes = list(crf.classes_)
    labels = classes if labels is None else list(labels)
    known = bool(labels) and all(label in classes for label in labels)
    require(known, "labels", f"some of {listing(classes)}", labels)
    learnt, at = crf.transition_features_, [classes.index(label) for label in labels]
    weights = np.array(
        [[learnt.get((before, after), 0.0) for after in labels] for before in labels]
    )
    forbidden = ~crf._fitted.allowed.pairs[np.ix_(at, at)]
    reach = abs(weights).max() or 1.0

    side = min(2.6 + 0.3 * len(labels), 14)
    ax = open_axes(ax, (side + 1, side))
    ax.set_facecolor("0.7")
    image = ax.imshow(np.ma.array(weights, mask=forbidden), cmap="RdBu_r", vmin=-reach, vmax=reach)
    ax.figure.colorbar(image, ax=ax, label="weight", shrink=0.7)
    if len(labels) <= MOST_NUMBERED:
        for before, after in zip(*np.nonzero(abs(weights) > reach / 10), strict=True):
            weight = weights[before, after]
            colour = "white" if abs(weight) > 0.6 * reach else "black"
            text = f"{weight:z.{1 if reach >= 1 else 2}f}"
            ax.text(after, before, text, ha="center", va="center", c=colour, size=7)
    places, shown = range(len(labels)), [str(label) for label in labels]
    ax.set_xticks(places, shown, rotation=90, size="small", **LITERAL)
    ax.set_yticks(places, shown, size="small", **LITERAL)
    name_axes(ax, "label", "previous label")
    return ax
