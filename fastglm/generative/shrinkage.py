"""Covariance matrices moved towards simpler ones."""

import numpy as np

from fastglm.core.types import Array, Floats
from fastglm.generative._scores import DIAGONAL, SCORES
from fastglm.generative.data import Data
from fastglm.generative.moments import Summary
from fastglm.generative.scores import Part, Scores


def towards_identity(covariances: Floats, amount: float) -> Floats:
    d = covariances.shape[1]
    sizes = covariances.trace(0, 1, 2)[:, None, None] / d
    return (1 - amount) * covariances + amount * sizes * np.eye(d)


def ledoit_wolf(covariances: Floats, data: Data, codes: Array, summary: Summary) -> Floats:
    """Each class's, towards its diagonal, by the amount of Ledoit and Wolf (2004)."""
    shrunk, pooled = covariances.copy(), summary.squares.sum(axis=0) / summary.totals.sum()
    for c, (total, scatter) in enumerate(zip(summary.totals[:, 0], summary.scatters, strict=True)):
        variances = scatter.diagonal() / total
        roots = np.where(variances > 0, variances, np.inf) ** -0.5
        correlations = scatter / total * roots * roots[:, None]
        own = data.take(np.flatnonzero(codes == c))
        part = Part(DIAGONAL, roots, summary.means[c].copy())
        squares = Scores(np.zeros(1), [part]).evaluate([own], SCORES)[0][:, 0]
        # amount = the sampling variance of the correlations / their squared distance from I
        size, n_rows = (correlations**2).sum(), total / data.weight_of_a_row
        noise = (np.average(squares**2, weights=own.weights) - size) / n_rows
        distance = size - np.count_nonzero(roots)
        # One or two rows show no noise, although they tell nothing of any correlation.
        amount = 1.0 if n_rows < 2.5 or noise >= distance else max(noise, 0) / distance
        target = np.where(variances > 0, covariances[c].diagonal(), pooled)
        shrunk[c] = (1 - amount) * covariances[c] + amount * np.diag(target)
    return shrunk
