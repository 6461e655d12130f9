"""The chart of the ratios in the tables of benchmarks.md."""

import re
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1]
CHART = DOCS / "pictures/benchmarks.svg"


def ratios():
    """(job, ratio) pairs by section, from each table that has those two columns."""
    found = {}
    for section in (DOCS / "benchmarks.md").read_text("utf-8").split("\n## "):
        for table in re.findall(r"^\| Job \|.*\n(?:\|.*\n)+", section + "\n", re.MULTILINE):
            header, _, *rows = (line.strip("| ").split("|") for line in table.splitlines())
            for cells in rows:
                cell = dict(zip(map(str.strip, header), map(str.strip, cells), strict=False))
                if ratio := re.match(r"[\d,.]+x", cell.get("Ratio", "")):
                    job = textwrap.shorten(cell["Job"].replace("`", ""), 76, placeholder=" …")
                    found.setdefault(section.partition("\n")[0], []).append((job, ratio[0]))
    return found


def write():
    sections = ratios()
    heights = [len(rows) + 0.4 for rows in sections.values()]
    size = (9.5, 0.19 * sum(heights) + 0.4 * len(heights) + 0.6)
    figure = plt.figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for ax, (title, rows) in zip(panels, sections.items(), strict=True):
        jobs, labels = zip(*rows, strict=True)
        values = [float(label[:-1].replace(",", "")) for label in labels]
        colours = ["C0" if value >= 1 else "C3" for value in values]
        bars = ax.barh(range(len(rows)), [v - 1 for v in values], 0.7, left=1, color=colours)
        ax.bar_label(bars, labels, padding=3, size=8)
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set_yticks(range(len(rows)), jobs, size=8, parse_math=False)
        ax.set(xscale="log", ylim=(len(rows) - 0.3, -0.7), axisbelow=True, frame_on=False)
        ax.set_title(title, loc="left", size=10, weight="bold")
        ax.tick_params(which="both", length=0)
        ax.grid(axis="x", alpha=0.3)
    ax.set_xlim(min(0.4, ax.dataLim.x0 / 2), 2 * ax.get_xlim()[1])
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_xlabel("The peer's time over fastglm's")
    # Text stays text, and nothing changes from one run to the next.
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastglm"}):
        figure.savefig(CHART, metadata={"Date": None, "Creator": None})
    return figure
