"""First clusterings for a mixture. None depends on the columns' units."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastglm.core.types import Array, Floats
from fastglm.generative.data import Data
from fastglm.generative.lloyd import Assignment, lloyd
from fastglm.generative.seeding import plus_plus, random_rows

STARTS = ("kmeans", "k-means++", "random", "random_from_data")
LLOYD_STEPS = 30


def _scaled(data: Data, spreads: Floats) -> Data:
    return replace(data, matrix=data.matrix.centred(), scale=1 / spreads)


def _tightness(data: Data, spreads: Floats) -> Floats:
    """About 1 for a normal column, and less the more that its values bunch into groups."""
    rows = np.sort(data.rows(np.arange(0, data.n_rows, 1 + data.n_rows // 2000)), axis=0)
    if len(rows) < 20:
        return np.ones(len(spreads))
    step = 1 + int(len(rows) ** 0.5 / 2)
    gaps = rows[step:] - rows[:-step]
    # exp(entropy) by spacings, over that of a normal. Ties mark a discrete column, which is let be.
    is_smooth = (gaps > 0).all(axis=0)
    widths = np.exp(np.log(np.where(is_smooth, gaps, 1)).mean(axis=0)) * len(rows) / step
    return np.where(is_smooth, np.clip(widths / (3.6 * spreads), 0.1, 1), 1)


def nearest_of(data: Data, means: Floats, spreads: Floats) -> Array:
    scaled = _scaled(data, spreads)
    return Assignment(scaled).update((means - scaled.origin) / spreads)


def first_labels(
    data: Data, k: int, method: str, spreads: Floats, is_round: bool, rng: np.random.Generator
) -> Iterator[Array]:
    """One or two clusterings to choose between."""
    if method == "random":
        yield rng.permutation(data.n_rows).astype(np.int32) % k
        return
    choices = [np.full(len(spreads), spreads.mean()) if is_round else spreads]
    if not is_round:
        # Standardising shrinks the very columns in which groups lie apart, so also try them larger.
        tightness = _tightness(data, spreads)
        if tightness.min() < 0.85 * tightness.max():
            choices.append(spreads * tightness**3)
    for units in choices:
        scaled = _scaled(data, units)
        tolerance = 1e-4 * float(np.mean((spreads / units) ** 2))
        if method == "random_from_data":
            centres = random_rows(scaled, k, rng)
        else:
            centres = plus_plus(scaled, k, rng, tolerance)
        yield lloyd(scaled, centres, LLOYD_STEPS if method == "kmeans" else 0, tolerance).labels
