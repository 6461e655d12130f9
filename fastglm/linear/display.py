"""Tables of results as text, as notebook HTML and as frames."""

import math
from html import escape
from importlib import import_module
from typing import Any, NamedTuple

from fastglm.core.checks import check_choice

FRAME_BUILDERS = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "table"}
MAX_SHOWN_ROWS = 500


def number(value: float, digits: int = 5) -> str:
    return "" if math.isnan(value) else f"{value:.{digits}g}"


def probability(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3)


class Page(NamedTuple):
    title: str
    above: list[str]
    headers: list[str]
    rows: list[list[str]]
    below: list[str]


class Shown:
    """A result that prints as a table."""

    def _page(self, most_rows: int) -> Page:
        raise NotImplementedError

    def __repr__(self) -> str:
        page = self._page(MAX_SHOWN_ROWS)
        table = [page.headers, *page.rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for name, *cells in table
        ]
        return "\n".join([page.title, *page.above, "", *lines, "", *page.below]).rstrip()

    def _repr_html_(self) -> str:
        page = self._page(MAX_SHOWN_ROWS)

        def row(cells: list[str], tag: str) -> str:
            name = f'<th style="text-align: left">{escape(cells[0])}</th>'
            return (
                f"<tr>{name}{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells[1:])}</tr>"
            )

        def paragraph(lines: list[str]) -> str:
            return f"<p>{'<br>'.join(map(escape, lines))}</p>" if lines else ""

        body = "".join(row(cells, "td") for cells in page.rows)
        # The classes stop notebooks from reading dollar signs in names as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{escape(page.title)}</strong></p>"
            f"{paragraph(page.above)}<table><thead>{row(page.headers, 'th')}</thead>"
            f"<tbody>{body}</tbody></table>{paragraph(page.below)}</div>"
        )


def left_out(n_rows: int, most_rows: int) -> list[str]:
    return [f"{n_rows - most_rows:,} more rows are in to_frame()."] * (n_rows > most_rows)


def as_frame(columns: dict[str, Any], library: str) -> Any:
    """pandas gets the first column as its index."""
    check_choice("library", library, FRAME_BUILDERS)
    frame = getattr(import_module(library), FRAME_BUILDERS[library])(columns)
    return frame.set_index(next(iter(columns))) if library == "pandas" else frame
