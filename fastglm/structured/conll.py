"""Reading CoNLL-U and other files with a token on each line and a blank line between sentences."""

import gzip
import os
import re
import zlib
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from fastglm.core.errors import InputError, ParameterError, listing

CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
# A word, a range of words written as one, or an empty node.
CONLLU_ID = re.compile(r"[0-9]+([-.][0-9]+)?")
KEYED_COMMENT = re.compile(r"#[^=\t]+ = ")

Column = int | str


def read_conll(
    path: str | os.PathLike[str],
    tokens: Column | Sequence[Column] | None = None,
    label: Column | None = None,
    encoding: str = "utf-8-sig",
) -> tuple[list[list[Any]], list[list[str | None]]]:
    """The sentences and their labels. A file whose name ends in .gz is read through gzip.

    tokens: the column of the words, or a list of columns, which makes each token a tuple.
        By default "form" in CoNLL-U, and else the first.
    label: the column of the labels. By default "upos" in CoNLL-U, and else the last.
        An empty one, or CoNLL-U's "_", becomes None, an unknown label.

    Columns are numbered from 0, and CoNLL-U's also have their lower-case names.
    """
    name = os.fspath(path)
    lines = _read_lines(name, encoding)
    X: list[list[Any]] = []
    y: list[list[str | None]] = []
    first = next((line for line in lines if line and not line.startswith(("#", "-DOCSTART-"))), "")
    if not first:
        return X, y
    # Only tabs or plain spaces part columns: a no-break or ideographic space can be a token.
    split = re.compile(" *\t *" if "\t" in first else " +").split
    n_columns = len(split(first))
    is_conllu = n_columns == len(CONLLU) and bool(CONLLU_ID.fullmatch(split(first)[0]))
    wanted = tokens if isinstance(tokens, list | tuple) and tokens else [tokens]
    columns = [_column(column, int(is_conllu), n_columns, is_conllu, name) for column in wanted]
    target = _column(label, 3 if is_conllu else -1, n_columns, is_conllu, name)
    is_open = False
    for number, line in enumerate(lines, start=1):
        if not line or line.startswith("-DOCSTART-"):
            is_open = False
            continue
        fields = split(line) if " " in line else line.split("\t")
        # Outside CoNLL-U, "#" can be a token.
        may_be_comment = not is_open and (len(fields) != n_columns or KEYED_COMMENT.match(line))
        if line[0] == "#" and (is_conllu or may_be_comment):
            continue
        if len(fields) != n_columns:
            raise InputError(
                f"Line {number} of {name} has {len(fields)} column(s), but the first token has "
                f"{n_columns}: {line!r:.80}"
            )
        if is_conllu and not fields[0].isdigit():
            if CONLLU_ID.fullmatch(fields[0]):
                continue
            raise InputError(f"Line {number} of {name} starts with {fields[0]!r}, not an id.")
        if not is_open or (is_conllu and fields[0] == "1"):
            X.append([])
            y.append([])
        X[-1].append(tuple(fields[c] for c in columns) if wanted is tokens else fields[columns[0]])
        unknown = n_columns == 1 or (is_conllu and fields[target] == "_")
        y[-1].append(None if unknown else fields[target] or None)
        is_open = True
    return X, y


def _read_lines(name: str, encoding: str) -> list[str]:
    try:
        with (gzip.open if name.lower().endswith(".gz") else open)(
            name, "rt", encoding=encoding
        ) as file:
            return [line.rstrip(" \t\n").lstrip(" ") for line in file]
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {encoding} text ({error}). Pass its encoding=, or, if it is gzipped, "
            "end its name in .gz."
        ) from error
    except LookupError as error:
        raise ParameterError(f"encoding must name a text encoding, not {encoding!r}.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is not a whole gzip file ({error}).") from error


def _column(column: object, default: int, n_columns: int, is_conllu: bool, name: str) -> int:
    if column is None:
        return default
    if is_conllu and column in CONLLU:
        return CONLLU.index(column)
    if isinstance(column, Integral) and -n_columns <= int(column) < n_columns:
        return int(column)
    names = f", named {listing(CONLLU, 10)}" if is_conllu else ""
    raise ParameterError(f"{name} has columns 0 to {n_columns - 1}{names}; not {column!r}.")
