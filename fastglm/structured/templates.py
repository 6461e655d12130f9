"""The language of feature templates, such as "suffix3", "lower[-1]|lower" and "column2[1]"."""

import re
from functools import lru_cache

from fastglm.core.errors import ParameterError
from fastglm.structured._attributes import FORMS, Templates

DEFAULT_TEMPLATES = (
    "bias",
    "word",
    "lower",
    "shape",
    *(f"prefix{size}" for size in (1, 2, 3, 4)),
    *(f"suffix{size}" for size in (1, 2, 3, 4, 5)),
    *(f"lower[{offset}]" for offset in (-2, -1, 1, 2)),
    *(f"{view}[{offset}]" for view in ("shape", "suffix3") for offset in (-1, 1)),
    "lower[-1]|lower",
    "lower|lower[1]",
    "shape[-1]|shape|shape[1]",
)

PART = re.compile(
    r"(?:(?P<form>word|lower|shape)|(?P<view>prefix|suffix|column)(?P<size>[1-9][0-9]{0,3}))"
    r"(?:\[(?P<offset>[-+]?[0-9]{1,6})\])?"
)


def _part(text: str, template: str) -> tuple[int, int, int, int]:
    match = PART.fullmatch(text.strip())
    if match is None:
        raise ParameterError(
            f"{template!r} in features= is no template. One is 'bias', or parts joined by '|'. "
            "A part is word, lower, shape, prefixN, suffixN or columnN, with an offset such as "
            "[-1] for a neighbour."
        )
    offset, size = int(match["offset"] or 0), int(match["size"] or 0)
    if match["form"]:
        return 0, FORMS[match["form"]], offset, 0
    if match["view"] == "column":
        return size, FORMS["word"], offset, 0
    return 0, FORMS["lower"], offset, size if match["view"] == "prefix" else -size


@lru_cache(maxsize=32)
def compile_templates(templates: tuple[str, ...]) -> Templates:
    return Templates(
        [
            (name, [] if name == "bias" else [_part(text, name) for text in name.split("|")])
            for name in templates
        ]
    )
