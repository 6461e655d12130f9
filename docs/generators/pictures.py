"""The examples' pictures, and their tables in comparisons.md."""

import io
import re
import runpy
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[2]
COMPARISONS = sorted(ROOT.glob("examples/comparisons/*.py"))
GALLERY = ROOT / "examples/gallery.py"


def save(figure, name):
    """As a PNG with a palette, which is a third of the size."""
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=100)
    image = Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    image.save(ROOT / f"docs/pictures/{name}.png", optimize=True)


def table_under(name):
    """A pattern for the table that follows an example's picture."""
    return re.compile(rf"(?<=\(pictures/{name}\.png\)\n\n)(?:\|.*\n)*")


def as_markdown(frame):
    lines = [[frame.index.name, *frame.columns], ["---"] * (1 + frame.shape[1])]
    lines += [[name, *(f"{value:#.3g}" for value in row)] for name, row in frame.iterrows()]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def write():
    page = ROOT / "docs/comparisons.md"
    text = page.read_text("utf-8")
    for path in COMPARISONS:
        example = runpy.run_path(path)
        save(example["draw"](), path.stem)
        text = table_under(path.stem).sub(as_markdown(example["measure"]()), text)
    page.write_text(text, "utf-8")
    save(runpy.run_path(GALLERY)["draw"](), GALLERY.stem)
