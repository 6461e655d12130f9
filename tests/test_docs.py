"""The example and the Python blocks of the manual run."""

import re
from pathlib import Path

import pytest

from tests.support import run_python

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page):
    done = run_python("-W", "error::UserWarning", "-c", "\n".join(BLOCK.findall(page.read_text())))
    assert done.returncode == 0, done.stderr
