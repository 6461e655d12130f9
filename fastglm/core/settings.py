"""Process-wide settings."""

import os
from numbers import Integral
from typing import Literal, Self

from fastglm.core.errors import ParameterError
from fastglm.core.resources import usable_cores

_current: dict[str, int | bool | str] = {"threads": "auto", "progress": "auto"}


class config:
    """Change settings for the whole process, or, in a `with` statement, until its end.

    threads: how many threads a fit or prediction may use. "auto" takes FASTGLM_NUM_THREADS,
        then OMP_NUM_THREADS, then the cores that this process may use.
    progress: whether long fits draw a progress bar. "auto" draws in a terminal or notebook.
    """

    def __init__(
        self,
        *,
        threads: int | Literal["auto"] | None = None,
        progress: bool | Literal["auto"] | None = None,
    ) -> None:
        if threads not in (None, "auto") and not (isinstance(threads, Integral) and threads >= 1):
            raise ParameterError(f"threads must be 'auto' or at least 1, not {threads!r}.")
        if progress not in (None, "auto", True, False):
            raise ParameterError(f"progress must be 'auto', True or False, not {progress!r}.")
        self._previous = dict(_current)
        for name, value in (("threads", threads), ("progress", progress)):
            if value is not None:
                _current[name] = value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        _current.update(self._previous)

    def __repr__(self) -> str:
        return f"config(threads={_current['threads']!r}, progress={_current['progress']!r})"


def thread_count() -> int:
    if _current["threads"] != "auto":
        return int(_current["threads"])
    for variable in ("FASTGLM_NUM_THREADS", "OMP_NUM_THREADS"):
        # OpenMP allows a list, with a count for each level of nesting.
        text = os.environ.get(variable, "").partition(",")[0].strip()
        if text.isdecimal() and int(text) >= 1:
            return int(text)
        if text and variable == "FASTGLM_NUM_THREADS":
            raise ParameterError(f"{variable} must be a whole number from 1 up, not {text!r}.")
    return usable_cores()


def progress_setting() -> int | bool | str:
    return _current["progress"]
