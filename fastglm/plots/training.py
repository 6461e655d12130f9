"""How a fit came about: its steps, and its choice of penalty."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastglm.core.checks import is_count, is_number, require
from fastglm.core.errors import InputError, InputTypeError
from fastglm.plots.canvas import BESIDE, GUIDE, add_to_legend, name_axes, open_axes
from fastglm.plots.inputs import named_models

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fastglm.linear.paths import Path
    from fastglm.linear.validation import CrossValidation

# Gaps below this share of the objective are rounding.
SMALLEST_GAP = 1e-12


def convergence(models: Any, *, optimum: float | None = None, ax: Axes | None = None) -> Axes:
    """How far each step of each fit is above the optimum, on a log scale that is linear around 0.

    The models should share one objective. `optimum` is by default the least that any reached.
    A step of gradient descent is an epoch, whose loss is averaged as the rows are visited.
    """
    named = named_models(models, "history_")
    for _, model in named:
        if hasattr(model, "inertia_") or not len(model.history_):
            raise InputTypeError(f"This {type(model).__name__} keeps no objective for each step.")
    if optimum is None:
        optimum = min(min(model.history_) for _, model in named)
    require(is_number(optimum), "optimum", "a number", optimum)
    gaps = [np.asarray(model.history_) - optimum for _, model in named]

    ax = open_axes(ax)
    for (name, _), gap in zip(named, gaps, strict=True):
        steps = np.arange(1, len(gap) + 1)
        (line,) = ax.plot(steps, gap, marker="o", markersize=3 if len(gap) <= 50 else 0)
        add_to_legend(ax, [(line, name)])
    sizes = abs(np.concatenate(gaps))
    least = sizes[sizes > SMALLEST_GAP * abs(optimum)].min(initial=1.0)
    ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
    ax.autoscale(axis="y")
    ax.locator_params(axis="x", integer=True)
    ax.grid(alpha=0.25)
    name_axes(ax, "step", "objective above the optimum")
    return ax


def penalty_path(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    n_named: int = 7,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """A linear model's coefficients as its penalty falls, naming the first `n_named` to enter.

    If the model was fitted with `alpha="cv"` or `"cv_1se"`, `ax` gives up its lower part to new
    axes with the held-out deviance and its standard error. `options` go to `model.path`.
    """
    require(hasattr(model, "path"), "model", "a linear model", model)
    require(is_count(n_named, 0), "n_named", "a count", n_named)
    path = model.path(X, y, **options)
    if path.alphas.min() <= 0:
        raise InputError("alpha is drawn on a log scale, so leave 0 out of the alphas.")
    coefs = path.coefs.reshape(len(path.alphas), -1)
    active = np.flatnonzero(coefs.any(axis=0))
    entries = (coefs[:, active] != 0).argmax(axis=0)
    order = active[np.lexsort((-abs(coefs[:, active]).max(axis=0), entries))]
    results = getattr(model, "cv_results_", None)

    ax = open_axes(ax, (6.4, 4.2 if results is None else 5.6))
    if len(rest := order[n_named:]):
        # NaN parts the curves, so that thousands of them are one line.
        curves = np.vstack([coefs[:, rest], np.full(len(rest), np.nan)]).T
        alphas = np.tile(np.append(path.alphas, np.nan), len(rest))
        ax.plot(alphas, curves.ravel(), color="0.75", linewidth=0.7)
    names = _coefficient_names(model, path)
    lines = [(ax.plot(path.alphas, coefs[:, at])[0], names[at]) for at in order[:n_named]]
    add_to_legend(ax, lines, **BESIDE)
    ax.set(xscale="log", xmargin=0)
    ax.xaxis.set_inverted(True)
    name_axes(ax, "alpha", "coefficient")
    if results is not None:
        _held_out_panel(ax, results)
    return ax


def _coefficient_names(model: Any, path: Path) -> list[str]:
    n_rows = path.coefs[0].size // len(path.names)
    if n_rows == 1:
        return path.names
    rows = getattr(model, "classes_", range(n_rows))
    return [f"{row}: {name}" for row in rows for name in path.names]


def _held_out_panel(above: Axes, results: CrossValidation) -> None:
    figure, (left, bottom, right, top) = above.figure, above.get_position().extents
    room = (
        above.get_subplotspec()
        or (figure.add_gridspec(left=left, bottom=bottom, right=right, top=top)[0])
    )
    panels = room.subgridspec(2, 1, height_ratios=(5, 3), hspace=0.06)
    above.set_subplotspec(panels[0])
    ax = figure.add_subplot(panels[1], sharex=above)
    deviances = results.deviances
    low, high = deviances - results.std_errors, deviances + results.std_errors
    ax.fill_between(results.alphas, low, high, color="0.2", alpha=0.15, linewidth=0)
    ax.plot(results.alphas, deviances, color="0.2")
    for alpha, name, style in (
        (results.alpha_min, "least deviance", "--"),
        (results.alpha_1se, "within one standard error", ":"),
    ):
        guide: dict[str, Any] = GUIDE | {"linestyle": style}
        above.axvline(alpha, **guide)
        add_to_legend(ax, [(ax.axvline(alpha, **guide), name)], loc="upper center")
    above.tick_params(labelbottom=False)
    above.set_xlabel("")
    name_axes(ax, "alpha", "held-out deviance")
