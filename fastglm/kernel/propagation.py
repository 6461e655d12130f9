"""Expectation propagation for y = sign(z . w + noise), with a normal prior on w (Minka 2001)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from fastglm.core.progress import Progress
from fastglm.core.types import Floats
from fastglm.kernel.centers import row_squares
from fastglm.kernel.sites import Posterior, Sites
from fastglm.linear.data import Data

# After this many sweeps under one prior, sites stop moving at once.
MOST_SWEEPS_AT_ONCE = 15
# A tuned prior stays once moving it promises fewer nats of evidence than this.
LEAST_GAIN = 0.02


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
