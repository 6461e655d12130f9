"""First clusterings for a mixture. None depends on the columns' units."""

from collections.abc import Iterator

import numpy as np

from fastglm.core.types import Floats
from fastglm.generative.data import Data
from fastglm.generative.lloyd import Assignment, lloyd
from fastglm.generative.seeding import plus_plus, random_rows

STARTS = ("kmeans", "k-means++", "random", "random_from_data")
LLOYD_STEPS = 30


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


def _by_nearest(data: Data, scaled: Data, centres: Floats) -> Data:
    shift, scale = scaled.matrix.shift, scaled.scale
    return data.labelled(lambda part, _: Assignment(part.about(shift, scale=scale)).update(centres))


def nearest_of(data: Data, means: Floats, spreads: Floats) -> Data:
    scaled = data.centred(scale=1 / spreads)
    return _by_nearest(data, scaled, (means - scaled.origin) / spreads)


def first_labels(
    data: Data, k: int, method: str, spreads: Floats, is_round: bool, rng: np.random.Generator
) -> Iterator[Data]:
    """The data with one or two clusterings as classes, to choose between."""
    if method == "random":
        generator = data.parts.generators(rng)
        yield data.labelled(
            lambda part, at: (generator(at).permutation(part.n_rows) + at).astype(np.int32) % k
        )
        return
    choices = [np.full(len(spreads), spreads.mean()) if is_round else spreads]
    if not is_round:
        # Standardising shrinks the very columns in which groups lie apart, so also try them larger.
        tightness = _tightness(data, spreads)
        if tightness.min() < 0.85 * tightness.max():
            choices.append(spreads * tightness**3)
    for units in choices:
        scaled = data.centred(scale=1 / units)
        tolerance = 1e-4 * float(np.mean((spreads / units) ** 2))
        if method == "random_from_data":
            centres = random_rows(scaled, k, rng)
        else:
            centres = plus_plus(scaled, k, rng, tolerance)
        if method == "kmeans":
            centres = lloyd(scaled, centres, LLOYD_STEPS, tolerance).centres
        yield _by_nearest(data, scaled, centres)
