"""Expectation propagation for y = sign(z . w + noise), with a normal prior on w (Minka 2001).

Where many rows share each weight, all sites can move at once, and a sweep is two matrix products.
Where a few rows decide the posterior, such sweeps overshoot, and the sites move one by one.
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
from fastglm.kernel._sites import sweep_rows, update_in_turn, update_sites
from fastglm.kernel.centers import row_squares, times_upper
from fastglm.kernel.exact import Factor
from fastglm.kernel.least_squares import BLOCK_ROWS, add_gram
from fastglm.linear.data import Data, gram_cost

# Above this many dense features, BLAS beats one fused pass.
NARROW = 256
# Up to this many rows, sites always move one by one.
FEW_ROWS = 2000
# Sites move at once if there are this many rows for each weight, and for as long as that works.
MANY_ROWS, MOST_SWEEPS_AT_ONCE = 20, 15
# The rank-one updates of this many rows are applied together.
TURNS = 96
# A tuned prior stays once moving it promises fewer nats of evidence than this.
LEAST_GAIN = 0.02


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

    def pull(self, scale: float, posterior: Posterior) -> tuple[float, float]:
        """The log of MacKay's update over the scale, and the log evidence's slope per unit of it.

        One more weight, imagined at the starting scale, keeps it finite for separable classes.
        """
        variances = self.variances(scale)
        shares = scale * self.scaled / variances
        determined = 1 + max(float(shares @ (1 - row_squares(posterior.root) / variances)), 0)
        size = shares @ (posterior.mean**2 / variances) + self.scale / scale
        return math.log(size / determined), determined / 2


class Sites:
    """The rows' Gaussian factors, and their sums as functions of the weights."""

    def __init__(self, data: Data, noise: float) -> None:
        self.data, self.noise, self.size = data, noise, data.matrix.n_columns
        self.sites = np.zeros((data.matrix.n_rows, 4))
        self.sites[:, 0], self.sites[:, 1] = data.y, data.weights
        self.at_once = data.matrix.n_rows >= max(MANY_ROWS * self.size, FEW_ROWS + 1)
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
        sweep = sweep if self.at_once else self._sweep_in_turn
        self.precision, self.shift, of_rows = sweep(matrix, posterior, damping)
        return of_weights + float(of_rows)

    def _sweep_fused(self, matrix: Matrix, posterior: Posterior, damping: float) -> list[Any]:
        (mean, root), size = posterior, self.size
        spread = np.zeros((size, -(-size // 8) * 8))
        with threaded_blas(size**3, size):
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

    def _sweep_in_turn(self, matrix: Matrix, posterior: Posterior, damping: float) -> list[Any]:
        # Rows in the order of their classes would mislead the first sweep.
        order = np.random.default_rng(0).permutation(matrix.n_rows)
        matrix, sites, of_rows = matrix.shuffled(order), self.sites[order], 0.0
        precision, shift = np.zeros((self.size, self.size)), np.zeros(self.size)
        with threaded_blas(20 * TURNS * precision.size, self.size):
            mean, covariance = (
                posterior.mean.copy(),
                blas.dgemm(1.0, *[posterior.root] * 2, trans_b=1),
            )
            for start in range(0, matrix.n_rows, TURNS):
                z = read_rows(matrix, start, min(start + TURNS, matrix.n_rows))
                block, spread = sites[start : start + TURNS], blas.dgemm(1.0, covariance, z.T)
                gains, steps = (
                    blas.dgemv(1.0, z.T, mean, trans=1),
                    blas.dgemm(1.0, z.T, spread, trans_a=1),
                )
                of_rows += update_in_turn(block, gains, steps.T, self.noise, damping)
                u = blas.dtrsm(
                    1.0, steps, spread, side=1, lower=1, trans_a=1, diag=1, overwrite_b=1
                )
                mean += blas.dgemv(1.0, u, gains)
                blas.dgemm(-1.0, u * steps.diagonal(), u, 1.0, covariance, trans_b=1, overwrite_c=1)
                shift += blas.dgemv(1.0, z.T, block[:, 1] * block[:, 3])
                add_gram(precision, z * np.sqrt(block[:, 1] * block[:, 2])[:, None])
        self.sites[order] = sites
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
        # The last step of the mean, its size in standard deviations, and the distance left.
        self.last, self.change, self.error = np.zeros(sites.size), 0.0, math.inf

    def restart(self, variances: Floats) -> None:
        """Go on from the same sites under another prior."""
        self.posterior = self.sites.posterior(variances)
        self.last, self.change, self.error = 0 * self.last, 0.0, math.inf

    def settle(self, variances: Floats, tol: float) -> bool:
        """Sweep until the mean is within `tol` standard deviations, and say whether it is."""
        sites, most_at_once = self.sites, self.left - MOST_SWEEPS_AT_ONCE
        while self.error > tol and self.left:
            earlier, self.left = self.posterior, self.left - 1
            self.log_evidence = sites.sweep(earlier, variances, self.damping)
            self.progress.record(-self.log_evidence, self.error, tol)
            mean, root = self.posterior = sites.posterior(variances)
            step = (mean - earlier.mean) / self.damping
            now, before = blas.dtrsv(root, step), blas.dtrsv(root, self.last)
            growth = np.log(root.diagonal() / earlier.root.diagonal()).sum() / self.damping
            change = math.sqrt((now @ now + growth**2 / len(now)) / len(now))
            # Once changes shrink fast, the next one says how much is left.
            self.error = change * min(2 * change / self.change, 1) if self.change else change
            self.last, self.change = step, change
            overlap = now @ before / (before @ before) if before.any() else 0.0
            if overlap < -0.3 or self.damping < 1:
                # Sites that move at once, as copies of a row always do, can overshoot together.
                # This damping would have hit the mark.
                self.damping = min(max(self.damping / max(1 - overlap, 0.7), 1e-3), 1.0)
            if sites.at_once and (self.damping < 0.25 or self.left <= most_at_once):
                sites.at_once, self.damping = False, 1.0
                self.restart(variances)
        return self.error <= tol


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
    # Far from the best scale, a rough posterior shows the way.
    rough = 0.03
    while prior.tuned and run.left > 1:
        run.settle(prior.variances(scale), rough)
        pull, weight = prior.pull(scale, run.posterior)
        # The secant method on the pull, as a function of the log of the scale.
        slope = 1.0 if earlier is None else (earlier[1] - pull) / earlier[0]
        move = min(max(pull / min(max(slope, 0.05), 2), -2), 2)
        if not (weight * pull * move / 2 > LEAST_GAIN or (abs(move) > 0.1 and not earlier)):
            break
        earlier, scale, rough = (move, pull), scale * math.exp(move), 0.05 * min(abs(pull), 1)
        run.restart(prior.variances(scale))
    converged = run.settle(prior.variances(scale), tol)
    return Outcome(run.posterior, scale, run.log_evidence, converged)
