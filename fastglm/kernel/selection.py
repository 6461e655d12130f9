"""The ridge and the width of a kernel regression, by leave-one-out or GCV on a bounded sample."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, eigh

from fastglm.backends.blas import threaded_blas
from fastglm.kernel.least_squares import Regression, feature_gram, sketch_size, weighted_features
from fastglm.kernel.sample import Sample
from fastglm.pairwise.forms import Form
from fastglm.pairwise.operator import Operator
from fastglm.pairwise.points import Points

# Shares of the largest eigenvalue, falling so that a tie goes to the smoother fit.
RIDGES = 10.0 ** np.arange(3, -13.1, -0.25)
# With more rows than this for each centre, leverages are small and GCV is as good.
LEAVE_ONE_OUT_ROWS = 4
# Gammas are the data's own times 2 to these powers. A scan of all uses few rows and centres.
SCANNED_POWERS = range(-6, 15, 2)
SCAN_CENTERS, SCAN_ROWS = 400, 1600
MAX_MOVES = 8
# A wide kernel with a tiny ridge can match a narrower one among the rows, and explode beyond them.
# So each factor e by which the ridge is below the largest eigenvalue costs this many rows' errors.
CAUTION = 2.0


class Choice(NamedTuple):
    # The error with the charge for a small ridge.
    cost: float
    # The estimated squared error on new rows, as a share of the variance of y.
    error: float
    ridge: float
    gamma: float


def choose_ridge(form: Form, centers: Points, sample: Sample, intercept: bool) -> Choice:
    """One eigendecomposition of Z'Z gives the fit and the leverages at every ridge."""
    operator, weights = Operator(form, centers), sample.weights
    problem = Regression.of(operator, sample, intercept)
    gram = feature_gram(operator, sample, problem.means)
    with threaded_blas(2 * len(gram) ** 3, len(gram)):
        values, vectors = eigh(gram, overwrite_a=True, check_finite=False, driver="evd")
    # If every row looks alike, the largest eigenvalue is itself rounding.
    floor = 1e-16 * weights.sum() * (problem.means @ problem.means)
    ridges = RIDGES * (max(values[-1], floor) or 1.0)
    values = np.maximum(values, 0)[:, None]
    inverses, moments = 1 / (values + ridges), vectors.T @ problem.moments
    shares = np.divide(1, problem.totals, out=np.zeros(len(moments.T)), where=problem.totals > 0)

    if len(sample) > LEAVE_ONE_OUT_ROWS * max(operator.n_centers, SCAN_CENTERS):
        # GCV = sum of w e^2 / (1 - mean leverage)^2
        gains = moments**2 @ shares @ ((values + 2 * ridges) * inverses**2)
        freedom = 1 - (intercept + (values * inverses).sum(axis=0)) / len(sample)
        errors = np.maximum(shares @ problem.totals - gains, 1e-13) / freedom**2
    else:
        # Without row i, its residual is e[i] / (1 - leverage[i]).
        features = weighted_features(operator, sample, slice(None), problem.means)
        with threaded_blas(len(sample) * vectors.size):
            rotated = blas.dgemm(1.0, vectors, features.T, trans_a=1).T
        freedom = 1 - intercept * weights[:, None] / weights.sum() - rotated**2 @ inverses
        targets = np.sqrt(weights) * (sample.y - problem.mean_y).T
        errors = np.zeros(len(ridges))
        for target, moment, share in zip(targets, moments.T, shares, strict=True):
            residuals = target[:, None] - rotated @ (moment[:, None] * inverses)
            errors += share * ((residuals / np.maximum(freedom, 1e-12)) ** 2).sum(axis=0)
        # A leverage this near 1 is mostly rounding.
        errors[1:][(freedom[:, 1:] < 1e-7 * freedom[:, :1]).any(axis=0)] = np.inf
    charged = errors * (1 + CAUTION / len(sample) * np.log(np.maximum(1 / RIDGES, 1)))
    best = int(np.argmax(charged <= charged.min() * (1 + 1e-6)))
    return Choice(charged[best], errors[best] / len(shares), ridges[best], form.gamma)


def choose(
    form: Form,
    centers: Points,
    sample: Sample,
    intercept: bool,
    free_width: bool,
    rng: np.random.Generator,
) -> Choice:
    """The ridge weighs noise against prior, so a sample's choice holds for all the rows."""
    n_centers = centers.shape[0]
    sample = sample.merged().at_most(sketch_size(n_centers), rng)
    if not free_width:
        return choose_ridge(form, centers, sample, intercept)

    def at(power: int, centers: Points, sample: Sample) -> Choice:
        scaled = form._replace(gamma=form.gamma * 2.0**power)
        return choose_ridge(scaled, centers, sample, intercept)

    few_rows = sample.at_most(SCAN_ROWS, rng)
    few = centers if n_centers <= SCAN_CENTERS else few_rows.at_most(SCAN_CENTERS, rng).points
    scanned = np.array([at(power, few, few_rows).cost for power in SCANNED_POWERS])
    power = SCANNED_POWERS[int(np.argmax(scanned <= scanned.min() * 1.001))]

    in_full = cache(lambda power: at(power, centers, sample))
    for step in (1, -1):
        start = power
        for _ in range(MAX_MOVES):
            if in_full(power + step).cost >= 0.999 * in_full(power).cost:
                break
            power += step
        if power != start:
            break
    return in_full(power)
