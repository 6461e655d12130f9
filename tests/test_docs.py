"""The manual's code runs, its links lead somewhere, and its generated parts are current."""

import html
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from docs.generators import api, chart

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
FENCED = re.compile(r"```.*?```", re.DOTALL)


def each_of(pages):
    return pytest.mark.parametrize("page", sorted(pages), ids=lambda page: page.name)


def links(page):
    """(file, anchor) for each link within the repository."""
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", PAGES[page]))
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in targets]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", PAGES[page]), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_of(page for page, text in PAGES.items() if BLOCK.search(text))
def test_code_blocks(page, tmp_path):
    code = "\n".join(BLOCK.findall(PAGES[page]))
    done = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", code],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr


@each_of(PAGES)
def test_links(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_readme_lists_every_page_and_the_pages_show_every_picture():
    assert set(ROOT.glob("docs/*.md")) <= {target for target, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/pictures/*")) <= {to for page in PAGES for to, _ in links(page)}


def test_the_api_reference_is_current():
    assert api.PAGE.read_text("utf-8") == api.text(), "Run 'ci/docs api'."


def test_the_chart_is_current():
    drawn = re.findall(r">([^<]+)</text>", chart.CHART.read_text("utf-8"))
    rows = [row for section in chart.ratios().values() for row in section]
    labels = [text for text in drawn if re.fullmatch(r"[\d,.]+x", text)]
    assert labels == [ratio for _, ratio in rows], "Run 'ci/docs chart'."
    assert {job for job, _ in rows} <= set(map(html.unescape, drawn)), "Run 'ci/docs chart'."
