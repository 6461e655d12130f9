"""Newton's method in a box, for a few log-scale parameters whose objective is dear and noisy."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from fastglm.core.progress import Progress
from fastglm.core.types import Floats

LONGEST_STEP = 3.0
MAX_TRIALS = 8


class Probe(Protocol):
    value: float

    def derivatives(self) -> tuple[Floats, Floats]:
        """The gradient, and a positive semidefinite model of the Hessian."""


class BoxMinimum(NamedTuple):
    x: Floats
    converged: bool


def minimize_in_box(
    probe: Callable[[Floats], Probe],
    x: Floats,
    box: tuple[Floats, Floats],
    gap: float,
    max_steps: int,
    progress: Progress,
) -> BoxMinimum:
    """Descend until a step promises less than `gap`, or no shorter step gains anything."""
    low, high = box
    x = x.clip(low, high)
    here = probe(x)
    reach, earlier = LONGEST_STEP, None
    for _ in range(max_steps):
        value = here.value
        gradient, curvature = here.derivatives()
        if earlier is not None:
            curvature = _with_secant(curvature, x - earlier[0], gradient - earlier[1])
        for _ in range(MAX_TRIALS):
            step = _best_step(
                gradient, curvature, np.maximum(low - x, -reach), np.minimum(high - x, reach)
            )
            promised = -float(gradient @ step + step @ curvature @ step / 2)
            if promised <= gap:
                return BoxMinimum(x, True)
            here = probe(x + step)
            if value - here.value > 0.01 * promised:
                break
            reach = abs(step).max() / 3
        else:
            return BoxMinimum(x, True)  # rounding rules from here
        if value - here.value > 0.5 * promised:
            reach = min(2 * reach, LONGEST_STEP)
        earlier, x = (x, gradient), x + step
        progress.record(here.value, promised, gap)
    return BoxMinimum(x, False)


def _with_secant(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """A BFGS update, if the last step was short enough to say something about this place."""
    image = curvature @ step
    if abs(step).max() > 1 or not 0 < 0.1 * (step @ image) < step @ change:
        return curvature
    removed = np.outer(image, image) / (step @ image)
    return curvature - removed + np.outer(change, change) / (step @ change)


def _best_step(gradient: Floats, curvature: Floats, low: Floats, high: Floats) -> Floats:
    """The least point of the quadratic model within these limits, as a least squares problem."""
    from scipy.optimize import lsq_linear

    values, vectors = np.linalg.eigh(curvature)
    roots = np.sqrt(np.maximum(values, 1e-13 * values[-1] + 1e-9))
    factor, target = roots[:, None] * vectors.T, -(gradient @ vectors) / roots
    return lsq_linear(factor, target, (low, high), method="bvls", tol=1e-14).x.clip(low, high)
