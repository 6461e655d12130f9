"""Expectation propagation for y = sign(z . w + noise), with a normal prior on w (Minka 2001).

All sites move at once, so a sweep is two matrix products in place of a rank-one update per row.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from fastglm.backends.blas import threaded_blas
from fastglm.backends.threads import share_out
from fastglm.core.progress import Progress
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.design._tile import read_rows
from fastglm.kernel._sites import sweep_rows, update_sites
from fastglm.kernel.centers import row_squares, times_upper
from fastglm.kernel.exact import Factor
from fastglm.kernel.least_squares import BLOCK_ROWS, add_gram
from fastglm.linear.data import Data, gram_cost

# Above this many dense features, BLAS beats one fused pass.
NARROW = 256
# How near its best the log of a tuned prior's scale must be.
SCALE_TOLERANCE = 0.01


class Posterior(NamedTuple):
    """The intercept comes first."""

    mean: Floats
    # Upper triangular, with root root' the covariance.
    root: Floats


@dataclass(slots=True)
class Prior:
    """The variances of the weights are `fixed` + scale * `scaled`."""

    fixed: Floats
    scaled: Floats
    # The scale, or where a search for it starts.
    scale: float
    tuned: bool

    def variances(self, scale: float) -> Floats:
        return self.fixed + scale * self.scaled

    def pull(self, scale: float, posterior: Posterior) -> float:
        """The log of MacKay's update over the scale, which is 0 where the evidence peaks.

        One more weight, imagined at the starting scale, keeps it finite for separable classes.
        """
        variances = self.variances(scale)
        shares = scale * self.scaled / variances
        determined = shares @ (1 - row_squares(posterior.root) / variances)
        size = shares @ (posterior.mean**2 / variances)
        return math.log((size + self.scale / scale) / (max(float(determined), 0) + 1))


class Sites:
    """The rows' Gaussian factors, and their sums as functions of the weights."""

    def __init__(self, data: Data, noise: float) -> None:
        self.data, self.noise, self.size = data, noise, data.matrix.n_columns
        self.sites = np.zeros((data.matrix.n_rows, 4))
        self.sites[:, 0], self.sites[:, 1] = data.y, data.weights
        self.precision, self.shift = np.zeros((self.size, self.size)), np.zeros(self.size)

    def posterior(self, variances: Floats) -> Posterior:
        # In units of the prior, where the precision is I plus something positive.
        spreads = np.sqrt(variances)
        factor = Factor.with_jitter(lambda: self.precision * spreads * spreads[:, None], 1.0)
        with threaded_blas(self.size**3 / 3):
            root = lapack.dtrtri(factor.cleaned(), overwrite_c=1)[0]
        root *= spreads[:, None]
        return Posterior(root @ (self.shift @ root), root)

    def sweep(self, posterior: Posterior, variances: Floats, damping: float) -> float:
        """Update all sites and their sums. Returns the log evidence before the update."""
        volume = np.log(posterior.root.diagonal() / np.sqrt(variances)).sum()
        of_weights = float(self.shift @ posterior.mean / 2 + volume)
        matrix = self.data.matrix
        sweep = self._sweep_wide if matrix.n_dense > NARROW else self._sweep_fused
        self.precision, self.shift, of_rows = sweep(matrix, posterior, damping)
        return of_weights + float(of_rows)

    def _sweep_fused(self, matrix: Matrix, posterior: Posterior, damping: float) -> list[Any]:
        (mean, root), size = posterior, self.size
        spread = np.zeros((size, -(-size // 8) * 8))
        with threaded_blas(size**3):
            spread[:, :size] = root @ root.T if matrix.is_sparse else root

        def add(sums: list[Any], start: int, stop: int) -> None:
            arguments = (self.sites, mean, spread, self.noise, damping, sums[0], sums[1])
            sums[2] += sweep_rows(matrix, *arguments, start, stop)

        def new() -> list[Any]:
            return [np.zeros_like(spread), np.zeros(size), 0.0]

        shares = share_out(matrix.n_rows, 40 + 2 * gram_cost(matrix), new, add, spread.size)
        precision, shift, of_rows = (np.sum(parts, axis=0) for parts in zip(*shares, strict=True))
        return [precision[:, :size], shift, of_rows]

    def _sweep_wide(self, matrix: Matrix, posterior: Posterior, damping: float) -> list[Any]:
        precision, shift, of_rows = np.zeros((self.size, self.size)), np.zeros(self.size), 0.0
        for start in range(0, matrix.n_rows, BLOCK_ROWS):
            z = read_rows(matrix, start, min(start + BLOCK_ROWS, matrix.n_rows))
            nu, tau = z @ posterior.mean, row_squares(times_upper(z.copy(), posterior.root))
            of_rows += update_sites(
                self.sites[start : start + len(z)], nu, tau, self.noise, damping
            )
            shift += nu @ z
            z *= np.sqrt(tau)[:, None]
            add_gram(precision, z)
        return [precision, shift, of_rows]


class Outcome(NamedTuple):
    posterior: Posterior
    scale: float
    log_evidence: float
    converged: bool


class Propagation:
    """Sweeps, damped as much as they turn out to need."""

    def __init__(self, sites: Sites, posterior: Posterior, progress: Progress, most: int) -> None:
        self.sites, self.posterior, self.progress, self.left = sites, posterior, progress, most
        self.damping, self.log_evidence = 1.0, math.nan

    def settle(self, variances: Floats, tol: float) -> float:
        """Sweep until the mean is within `tol` standard deviations. Returns how near it is."""
        sites, last, change = self.sites, np.zeros(self.sites.size), math.inf
        while change > tol and self.left:
            earlier, self.left = self.posterior, self.left - 1
            self.log_evidence = sites.sweep(earlier, variances, self.damping)
            mean, root = self.posterior = sites.posterior(variances)
            step = (mean - earlier.mean) / self.damping
            now, before = blas.dtrsv(root, step), blas.dtrsv(root, last)
            growth = np.log(root.diagonal() / earlier.root.diagonal()).sum() / self.damping
            change = math.sqrt((now @ now + growth**2 / sites.size) / sites.size)
            self.progress.record(self.log_evidence)
            if size := before @ before:
                # Sites that move at once can overshoot together. This would have hit the mark.
                self.damping /= max(1 - now @ before / size, 0.7)
                self.damping = min(max(self.damping, 0.02), 1.0)
            last = step
        return change


def propagate(
    data: Data, noise: float, prior: Prior, tol: float, max_sweeps: int, progress: Progress
) -> Outcome:
    """The posterior, at the scale of the prior that has the most evidence if that is tuned."""
    sites, scale = Sites(data, noise), prior.scale
    few = data.sample(100 * sites.size)
    if few is not data and few.weights is not None:
        # A sample that stands for all the rows takes the first, long steps.
        few.weights = few.weights * (data.total_weight / few.total_weight)
        start, scale, _, _ = propagate(few, noise, prior, 0.3, 30, Progress())
    else:
        start = sites.posterior(prior.variances(scale))
    run = Propagation(sites, start, progress, max_sweeps)
    earlier: tuple[float, float] | None = None
    pull = float(prior.tuned)
    while True:
        # Far from the best scale, a rough posterior shows the way.
        rough = 0.1 * min(abs(pull), 1) * (abs(pull) > SCALE_TOLERANCE)
        change = run.settle(prior.variances(scale), max(tol, rough))
        pull = prior.pull(scale, run.posterior) if prior.tuned else 0.0
        converged = change <= tol and abs(pull) <= SCALE_TOLERANCE
        if converged or not run.left or math.isnan(change):
            return Outcome(run.posterior, scale, run.log_evidence, converged)
        if abs(pull) > SCALE_TOLERANCE:
            # The secant method on the pull, as a function of the log of the scale.
            slope = 1.0 if earlier is None else (earlier[1] - pull) / earlier[0]
            move = min(max(pull / min(max(slope, 0.05), 2), -2), 2)
            earlier, scale = (move, pull), scale * math.exp(move)
            run.posterior = sites.posterior(prior.variances(scale))
