"""Preconditioned conjugate gradients, for several right sides at once."""

from collections.abc import Callable

import numpy as np

from fastglm.core.types import Floats
from fastglm.optim.objective import Solve


def conjugate_gradients(
    multiply: Callable[[Floats], Floats],
    precondition: Solve,
    right: Floats,
    is_done: Callable[[Floats, Floats], bool],
    max_steps: int,
    nearly_exact: bool = False,
) -> tuple[Floats, bool]:
    """Solve A x = right for each column; also says whether `is_done(gains, gaps)` came true.

    With f(x) = x'Ax - 2 x'right, a column's gain is -f(x), and its gap estimates what is left.
    If the preconditioner is `nearly_exact`, its last correction is taken without a product to
    confirm it, and is expected to shrink the gaps as much as the step before did.
    """
    x, residual = np.zeros_like(right), right.copy()
    direction = precondition(residual)
    gaps = (residual * direction).sum(axis=0)
    gains = np.zeros_like(gaps)
    for _ in range(max_steps):
        image = multiply(direction)
        lengths = _ratio(gaps, (direction * image).sum(axis=0))
        x += lengths * direction
        residual -= lengths * image
        gains += lengths * gaps
        corrected, earlier = precondition(residual), gaps
        gaps = (residual * corrected).sum(axis=0)
        if nearly_exact and is_done(gains, gaps * _ratio(gaps, earlier)):
            return x + corrected, True
        if is_done(gains, gaps):
            return x, True
        direction = corrected + _ratio(gaps, earlier) * direction
    return x, False


def _ratio(a: Floats, b: Floats) -> Floats:
    """a / b, or 0 for a column that is already solved."""
    return np.divide(a, b, out=np.zeros(len(a)), where=b > 0)
