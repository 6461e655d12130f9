"""Axes, colours and text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastglm.core.types import Floats, Indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Users' text is shown as it is, whatever dollar signs or backslashes it holds.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 0.9, "linestyle": "--", "zorder": 1}
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
# More dots than this hide each other, and slow the drawing.
MOST_DOTS = 5000


def open_axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError(
                "fastglm.plots needs matplotlib. Run 'pip install matplotlib'."
            ) from error
        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    return ax


def name_axes(ax: Axes, x: object, y: object) -> None:
    ax.set_xlabel(str(x), **LITERAL)
    ax.set_ylabel(str(y), **LITERAL)


def next_colour(ax: Axes) -> Any:
    """The next of the axes' cycle, so that pictures drawn over each other differ."""
    (line,) = ax.plot([], [])
    line.remove()
    return line.get_color()


def add_to_legend(ax: Axes, entries: Iterable[tuple[Any, object]], **options: Any) -> None:
    """Add (artist, name) pairs to those that the axes list. A name of None is left out."""
    named = [(artist, str(name)) for artist, name in entries if name is not None]
    if not named:
        return
    if earlier := ax.get_legend():
        names = [text.get_text() for text in earlier.get_texts()]
        named = [*zip(earlier.legend_handles, names, strict=True), *named]
    # matplotlib would hide a name that begins with an underscore, so names are filled in later.
    artists = [artist for artist, _ in named]
    legend = ax.legend(artists, ["name"] * len(named), fontsize="small", **options)
    for text, (_, name) in zip(legend.get_texts(), named, strict=True):
        text.set(text=name, **LITERAL)


def rows_to_dot(n_rows: int) -> Indices:
    """All rows, or a repeatable sample of them."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, MOST_DOTS), replace=False))


def draw_dots(ax: Axes, x: Floats, y: Floats) -> None:
    """Grey, and the fainter the more there are."""
    rows = rows_to_dot(len(x))
    alpha = min(0.45, 12 / np.sqrt(len(rows)))
    ax.scatter(x[rows], y[rows], 12, color="0.4", alpha=alpha, linewidths=0, zorder=1)
