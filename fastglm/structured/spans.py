"""Labels that mark spans, such as B-PER, I-PER and O."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from fastglm.structured.batch import as_lists

SCHEMES = ("bio", "bioes", "bilou")
# Begin, inside, end and single, under each of their names.
ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}


@lru_cache(maxsize=4096)
def parse(label: str | None) -> tuple[str, str]:
    """The role and the type. Any label without a role is outside every span."""
    if isinstance(label, str) and label[:1] in ROLES and label[1:2] in ("", "-", "_"):
        return ROLES[label[0]], label[2:]
    return "O", ""


def may_follow(previous: str | None, label: str | None, scheme: str) -> bool:
    """None stands for the start, or the end, of the sequence."""
    (role_before, kind_before), (role, kind) = parse(previous), parse(label)
    is_open = role_before in "BI"
    if role in "IE":
        return is_open and kind == kind_before
    return scheme == "bio" or not is_open


def spans_of(labels: Iterable[Any]) -> list[tuple[str, int, int]]:
    """The (type, start, stop) of each span. As in conlleval, a stray I opens one."""
    spans: list[tuple[str, int, int]] = []
    previous = None
    for position, label in enumerate(labels):
        role, kind = parse(label)
        if role in "IE" and may_follow(previous, label, "bio"):
            spans[-1] = (kind, spans[-1][1], position + 1)
        elif role != "O":
            spans.append((kind, position, position + 1))
        previous = label
    return spans


def repair_bio(y: Iterable[Iterable[Any]]) -> list[list[Any]]:
    """A copy in which each I that continues no span is a B. This also turns IOB1 into BIO."""
    repaired = [list(labels) for labels in as_lists(y, "y")]
    for labels in repaired:
        kind: str | None = None  # of the span that may be open
        is_free = False  # whether an unknown label could have opened any
        for position, label in enumerate(labels):
            role, own = parse(label)
            if role == "I" and own != kind and not is_free:
                labels[position] = "B" + label[1:]
            kind, is_free = own if role in "BI" else None, label is None
    return repaired
