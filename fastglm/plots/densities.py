"""Densities of one column or two."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastglm.core.types import Floats
from fastglm.plots.canvas import (
    add_to_legend,
    draw_dots,
    name_axes,
    next_colour,
    open_axes,
    rows_to_dot,
)
from fastglm.plots.inputs import Columns, named_models, spanning

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Along each axis, by the number of columns.
NODES = {1: 1024, 2: 200}
# The shares of the mass within the contours.
MASSES = (0.95, 0.8, 0.5, 0.2)


def density(models: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """Histograms, kernel densities or mixtures of one column or two, over the rows of X.

    For two columns, the contours enclose 20, 50, 80 and 95% of the mass that is in view.
    """
    named = named_models(models, "score_samples")
    columns = Columns.of(X, named[0][1], [1, 2])
    n_columns = len(columns.values)
    limits = [spanning(values, 0.15) for values in columns.values]
    nodes = [np.linspace(low, high, NODES[n_columns]) for low, high in limits]
    heights = [_heights(model, columns, nodes) for _, model in named]

    ax = open_axes(ax)
    for (name, model), height in zip(named, heights, strict=True):
        draw = _draw_curve if n_columns == 1 else _draw_contours
        add_to_legend(ax, [(draw(ax, model, nodes, height), name)])
    if n_columns == 1:
        along_the_foot: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "scaley": False}
        rug = columns.values[0, rows_to_dot(columns.table.n_rows)]
        ax.plot(rug, np.zeros(len(rug)), "|", c="0.2", alpha=0.4, ms=12, **along_the_foot)
        ax.set(xlim=limits[0], ylim=(0, None))
        name_axes(ax, columns.names[0], "density")
    else:
        draw_dots(ax, *columns.values)
        ax.set(xlim=limits[0], ylim=limits[1])
        name_axes(ax, *columns.names)
    return ax


def _heights(model: Any, columns: Columns, nodes: list[Floats]) -> Floats:
    if hasattr(model, "grid"):  # far quicker than a kernel density's exact sums
        return model.grid(len(nodes[0]), [(along[0], along[-1]) for along in nodes])[1]
    grids = np.meshgrid(*nodes, indexing="ij")
    logs = model.score_samples(columns.like(*(grid.ravel() for grid in grids)))
    return np.exp(logs).reshape(grids[0].shape)


def _draw_curve(ax: Axes, model: Any, nodes: list[Floats], heights: Floats) -> Any:
    if hasattr(model, "edges_"):
        return ax.stairs(model.density_, *model.edges_, fill=True, color=next_colour(ax), alpha=0.4)
    return ax.plot(nodes[0], heights)[0]


def _draw_contours(ax: Axes, model: Any, nodes: list[Floats], heights: Floats) -> Any:
    from matplotlib.colors import LinearSegmentedColormap, to_rgba
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    colour = next_colour(ax)
    if hasattr(model, "edges_"):
        fade = LinearSegmentedColormap.from_list("fade", [to_rgba(colour, a) for a in (0, 0.8)])
        ax.pcolormesh(*model.edges_, model.density_.T, cmap=fade, vmin=0, zorder=0)
        return Patch(color=colour, alpha=0.5)
    falling = np.sort(heights, axis=None)[::-1]
    held = np.cumsum(falling)
    levels = np.unique(falling[np.searchsorted(held, np.multiply(MASSES, held[-1]))])
    ax.contour(*nodes, heights.T, levels, colors=[colour], linewidths=1.2)
    return Line2D([], [], color=colour)
