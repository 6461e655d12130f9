"""Imports point down the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

import pytest

import fastglm

ROOT = Path(__file__).parents[1]
LAYERS = re.findall(
    r"^\| `(\w+)/` ", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE
)
SOURCES = [
    path.relative_to(ROOT)
    for path in sorted(ROOT.glob("fastglm/**/*"))
    if path.suffix in (".py", ".pyi", ".pyx", ".pxd")
]
UPWARD = {("fastglm/core/estimator.py", "fastglm.files.models.save")}
# Python's parser cannot read Cython, so its import statements are picked out first.
CYTHON_IMPORT = re.compile(r"^ *((?:from +\S+ +)?c?import +(?:\([^)]*\)|.*))", re.MULTILINE)


def imported(path, text):
    """The dotted name of all that a source imports, anywhere in it and in any form."""
    if path.suffix in (".pyx", ".pxd"):
        text = re.sub(r"\bcimport\b", "import", "\n".join(CYTHON_IMPORT.findall(text)))
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.parts[: -node.level] if node.level else ()
            module = ".".join(filter(None, [*package, node.module]))
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and re.search(
            "import(_module|__)$", ast.unparse(node.func)
        ):
            yield from re.findall(r"fastglm[.\w]*", ast.unparse(node))


def upward_imports(path, text):
    layer = path.parts[1]
    below = set(LAYERS[LAYERS.index(layer) if layer in LAYERS else 0 : -1]) | {layer}
    # The public names reach every model, so only what stands above the models may use them.
    is_on_top = "structured" in below - {layer}
    for name in imported(path, text):
        root, target, *_ = [*name.split("."), ""]
        allowed = target in below or (is_on_top and target not in LAYERS)
        if root == "fastglm" and not allowed and (path.as_posix(), name) not in UPWARD:
            yield name


def test_the_table_lists_every_package():
    assert sorted(LAYERS) == sorted({path.parts[1] for path in SOURCES if len(path.parts) > 2})
    assert LAYERS[-1] == "reference"


def test_imports_point_down_the_layers():
    found = {path: list(upward_imports(path, (ROOT / path).read_text("utf-8"))) for path in SOURCES}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("core/a.py", "import os, fastglm.linear.model as m"),
        ("core/a.py", "def f():\n    from fastglm.design import tables"),
        ("core/a.py", "from ..design import tables"),
        ("core/a.py", "importlib.import_module(f'fastglm.kernel.{name}')"),
        ("core/a.py", "from fastglm.files.models import save"),
        ("design/a.py", "from fastglm import core, linear"),
        ("linear/a.py", "from fastglm import metrics"),
        ("linear/a.pyi", "from fastglm import SVC"),
        ("structured/a.py", "import fastglm"),
        ("design/_a.pyx", "cdef int n\nfrom fastglm.families._links cimport (\n    Link,\n)"),
        ("core/_a.pxd", "cimport fastglm.design._matrix"),
        ("reference/a.py", "from fastglm.core.types import Floats"),
        ("metrics.py", "from fastglm.reference import linear"),
    ],
)
def test_an_upward_import_is_seen(path, text):
    assert len(list(upward_imports(Path("fastglm", path), text))) == 1


def test_the_stub_lists_the_public_names():
    imports = ast.parse((ROOT / "fastglm/__init__.pyi").read_text("utf-8")).body
    names = [alias.name for node in imports for alias in getattr(node, "names", [])]
    names = [name for name in names if name not in fastglm._MODULES]
    assert sorted(names) == [getattr(fastglm, name).__name__ for name in fastglm.__all__]
