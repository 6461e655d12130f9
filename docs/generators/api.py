"""api.md, from the public names' signatures and docstrings."""

import inspect
import re
import textwrap
from collections import Counter
from importlib import import_module
from pathlib import Path

import fastglm
from fastglm.core.estimator import Estimator

PAGE = Path(__file__).parents[1] / "api.md"
INTRO = """# API reference

`ci/docs` writes this page from the docstrings. Attributes that are not listed here are
described on the page of each model's family.
"""
# The heading for the names that each package defines. Any other package comes under the last.
HEADINGS = {
    "linear": "Linear models",
    "families": "Families",
    "kernel": "Kernel models",
    "pairwise": "Kernels",
    "generative": "Generative models",
    "structured": "Sequences and log-linear models",
    "core": "Settings and files",
}
MODULES = ("optim", "plots", "metrics", "scorers")
SECTION = re.compile(r"\n+(?=.+\n-{4,}\n)")


class Written(str):
    """A default, as it would be typed."""

    def __repr__(self):
        return str(self)


def call(name, function):
    parameters = [
        p.replace(annotation=p.empty, default=p.default if p.default is p.empty else typed(p))
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def typed(parameter):
    return Written(repr(parameter.default).replace("'", '"'))


def docstring(value):
    return re.sub(r" +$", "", inspect.getdoc(value) or "", flags=re.MULTILINE).strip()


def sections(value):
    return SECTION.split(docstring(value))


def link(title):
    return f"[{title}](#{title.lower().replace(' ', '-').replace('.', '')})"


def row(name, text):
    """Formulas in docstrings are plain text, whatever Markdown would make of them."""
    parts = " ".join(text.split()).replace("|", r"\|").split("`")
    parts[::2] = [re.sub(r"([*<])", r"\\\1", part) for part in parts[::2]]
    return f"| `{name}` | {'`'.join(parts)} |"


def members(kind):
    return {
        name: member
        for name, member in inspect.getmembers(kind)
        if not name.startswith("_") and (inspect.isfunction(member) or type(member) is property)
    }


class Page:
    """Whatever several classes share is written once, and linked to after that."""

    def __init__(self, values):
        self.blocks = [INTRO.strip()]
        self.uses = Counter(part for value in values for part in sections(value)[1:])
        self.homes = {}

    def add(self, *blocks):
        self.blocks += blocks

    def describe(self, name, value):
        own, elsewhere = [], []
        for part in sections(value):
            if self.uses[part] > 1 and self.homes.setdefault(part, name) != name:
                elsewhere.append(f"{part.splitlines()[0]}: see {link(self.homes[part])}.")
            else:
                own.append(part)
        signature = textwrap.fill(
            call(name, value), 100, subsequent_indent="    ", break_on_hyphens=False
        )
        self.add(f"### {name}", "```text\n" + "\n\n".join([signature, *own]) + "\n```", *elsewhere)
        if isinstance(value, type) and issubclass(value, Estimator):
            self.list_members(name, value)

    def list_members(self, title, kind):
        rows, shared = [], {}
        for name, member in members(kind).items():
            shown = name if type(member) is property else call(name, member)
            home = self.homes.setdefault((shown, docstring(member)), title)
            if home == title:
                rows.append(row(shown, docstring(member)))
            elif home != "Every model":
                shared.setdefault(home, []).append(f"`{name}`")
        if rows:
            self.table("Member", rows)
        if shared:
            notes = [f"As in {link(home)}: {', '.join(names)}." for home, names in shared.items()]
            self.add("\n".join(notes))

    def table(self, heading, rows):
        self.add("\n".join([f"| {heading} | Meaning |", "|---|---|", *rows]))


def public_names(module):
    names = getattr(module, "__all__", None) or [
        name for name, value in vars(module).items() if inspect.isfunction(value) and name[0] != "_"
    ]
    return {name: getattr(module, name) for name in names}


def text():
    groups, errors = {heading: {} for heading in HEADINGS.values()}, []
    for name, value in public_names(fastglm).items():
        if isinstance(value, type) and issubclass(value, Exception):
            errors.append(row(f"{name}({value.__bases__[0].__name__})", docstring(value)))
        else:
            groups[HEADINGS.get(value.__module__.split(".")[1], HEADINGS["core"])][name] = value
    modules = {f"fastglm.{name}": import_module(f"fastglm.{name}") for name in MODULES}
    groups |= {heading: public_names(module) for heading, module in modules.items()}

    page = Page(value for group in groups.values() for value in group.values())
    page.add(" · ".join(map(link, ["Every model", *groups, "Errors and warnings"])))
    page.add("## Every model")
    page.list_members("Every model", Estimator)
    for heading, group in groups.items():
        page.add(f"## {heading}")
        if heading in modules:
            page.add(docstring(modules[heading]))
        for name, value in group.items():
            page.describe(name, value)
    page.add("## Errors and warnings")
    page.table("Class", errors)
    return "\n\n".join(page.blocks) + "\n"


def write():
    PAGE.write_text(text(), "utf-8")
