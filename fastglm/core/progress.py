"""The record of a fit's steps, drawn as a progress bar once the fit has proved long."""

import math
import sys
from time import monotonic
from typing import Any

from fastglm.core.settings import progress_setting

QUIET_SECONDS = 1.0


def _someone_is_watching() -> bool:
    setting = progress_setting()
    if setting != "auto":
        return bool(setting)
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class Progress:
    """Collects the objective after each step. Without a label it never draws."""

    __slots__ = ("_bar", "_draw_after", "_label", "values")

    def __init__(self, label: str | None = None) -> None:
        self.values: list[float] = []
        self._label = label
        self._draw_after = monotonic() + QUIET_SECONDS if label else math.inf
        self._bar: Any = None

    def record(
        self, value: float, gap: float = 0.0, target: float = 1.0, done: float = 1.0
    ) -> None:
        """Note a step. The bar follows the `gap` down to `target`, or else shows `done`."""
        self.values.append(value)
        if monotonic() > self._draw_after:
            if 0 < target < gap:
                # The gap shrinks by a steady factor per step, so its logarithm tracks time.
                done = math.log(value / gap) / math.log(value / target) if gap < value else 0.0
            self._draw(value, done)

    def _draw(self, value: float, done: float) -> None:
        if self._bar is None:
            if not _someone_is_watching():
                self._draw_after = math.inf
                return
            from tqdm import tqdm

            layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
            self._bar = tqdm(desc=self._label, total=1.0, leave=False, bar_format=layout)
        self._bar.n = max(self._bar.n, done)
        self._bar.set_postfix_str(f"step {len(self.values)}, objective {value:.8g}")
        self._draw_after = monotonic() + 0.1

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
