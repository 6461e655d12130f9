"""Covariance matrices moved towards simpler ones."""

from functools import partial

import numpy as np

from fastglm.core.types import Floats
from fastglm.generative._scores import DIAGONAL, SCORES
from fastglm.generative.data import Data
from fastglm.generative.moments import Summary
from fastglm.generative.scores import Part, Scores


def towards_identity(covariances: Floats, amount: float) -> Floats:
    d = covariances.shape[1]
    sizes = covariances.trace(0, 1, 2)[:, None, None] / d
    return (1 - amount) * covariances + amount * sizes * np.eye(d)


def _fourth_powers(means: Floats, roots: Floats, data: Data) -> Floats:
    """By class: the weighted sum of each standardised row's length to the fourth."""
    totals = np.zeros(len(means))
    for c in range(len(means)):
        own = data.take(np.flatnonzero(data.classes == c))
        part = Part(DIAGONAL, roots[c].copy(), means[c].copy())
        fourths = Scores(np.zeros(1), [part]).evaluate([own], SCORES)[0][:, 0] ** 2
        totals[c] = (fourths if own.weights is None else fourths * own.weights).sum()
    return totals


def ledoit_wolf(covariances: Floats, data: Data, summary: Summary) -> Floats:
    """Each class's, towards its diagonal, by the amount of Ledoit and Wolf (2004)."""
    shrunk, pooled = covariances.copy(), summary.squares.sum(axis=0) / summary.totals.sum()
    all_variances = summary.squares / summary.totals
    all_roots = np.where(all_variances > 0, all_variances, np.inf) ** -0.5
    fourths = data.parts.reduce(partial(_fourth_powers, summary.means, all_roots))
    for c, (total, scatter) in enumerate(zip(summary.totals[:, 0], summary.scatters, strict=True)):
        variances, roots = all_variances[c], all_roots[c]
        correlations = scatter / total * roots * roots[:, None]
        # amount = the sampling variance of the correlations / their squared distance from I
        size, n_rows = (correlations**2).sum(), total / data.weight_of_a_row
        noise = (fourths[c] / total - size) / n_rows
        distance = size - np.count_nonzero(roots)
        # One or two rows show no noise, although they tell nothing of any correlation.
        amount = 1.0 if n_rows < 2.5 or noise >= distance else max(noise, 0) / distance
        target = np.where(variances > 0, covariances[c].diagonal(), pooled)
        shrunk[c] = (1 - amount) * covariances[c] + amount * np.diag(target)
    return shrunk
