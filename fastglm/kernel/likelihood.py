"""A Gaussian process's marginal likelihood, and the search for its maximum.

The parameters are logs: a gamma for each group of columns, then the signal and noise variances.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import blas, lapack

from fastglm.backends.blas import threaded_blas
from fastglm.core.progress import Progress
from fastglm.core.types import Floats, Mask
from fastglm.kernel.exact import Factor, fit_with
from fastglm.kernel.sample import Sample
from fastglm.optim.bounded import BoxMinimum, minimize_in_box
from fastglm.pairwise.forms import SQUARED, Form
from fastglm.pairwise.operator import Operator, map_bands
from fastglm.pairwise.points import Points

# This share of the signal's variance is always noise, which keeps the matrix far from singular.
NOISE_FLOOR = 1e-11
# The search starts on this many rows, from the best of a grid.
PILOT_ROWS = 400
NOISE_SHARES = (1e-4, 1e-2, 0.3)
# Each parameter stays within this many nats of its typical value.
WIDTH_RANGE, VARIANCE_RANGE = 18.0, 28.0


def stretched(form: Form, points: Points, gammas: Floats) -> tuple[Form, Points]:
    """A form and points for one gamma, or for a gamma per column."""
    if len(gammas) < 2:
        return (form._replace(gamma=gammas[0]) if len(gammas) else form), points
    return form._replace(gamma=1.0), points * gammas ** (0.5 if form.measure == SQUARED else 1)


def log_density(square: float, log_determinant: float, n_rows: int, signal: float) -> float:
    """Of y under N(mean, signal A), given (y - mean)' A^-1 (y - mean) and log det A."""
    return -0.5 * (square / signal + log_determinant + n_rows * math.log(2 * math.pi * signal))


@dataclass(slots=True)
class Search:
    form: Form
    sample: Sample
    intercept: bool
    # Every parameter's given or typical value, and which of them may move.
    typical: Floats
    free: Mask
    # The mean of K(x, x).
    kernel_variance: float
    # The square that every evaluation reuses.
    square: Floats | None = None

    def on(self, sample: Sample) -> "Search":
        fields = (self.intercept, self.typical, self.free, self.kernel_variance)
        return Search(self.form, sample, *fields, np.zeros((len(sample),) * 2))

    def complete(self, x: Floats) -> Floats:
        logs = self.typical.copy()
        logs[self.free] = x
        return logs

    def descend(self, logs: Floats, gap: float, max_steps: int, progress: Progress) -> BoxMinimum:
        reach = np.append(np.full(len(logs) - 2, WIDTH_RANGE), [VARIANCE_RANGE] * 2)[self.free]
        box = (self.typical[self.free] - reach, self.typical[self.free] + reach)
        x, converged = minimize_in_box(
            lambda x: Evaluation(self, self.complete(x)),
            logs[self.free],
            box,
            gap,
            max_steps,
            progress,
        )
        return BoxMinimum(self.complete(x), converged)

    def guess(self, log_width: float, noise_share: float) -> tuple[float, Floats]:
        """Parameters with these ratios to the typical ones, and their value."""
        logs = self.complete((self.typical + log_width)[self.free])
        logs[-2:] = self.typical[-2:] + self.free[-2:] * [0, math.log(noise_share)]
        trial = Evaluation(self, logs)
        if not self.free[-2:].all():
            return trial.value, logs
        # Scaling both variances has its optimum in closed form.
        n_rows = len(self.sample)
        ratio = max(trial.square / trial.signal / n_rows, 1e-12)
        logs[-2:] += math.log(ratio)
        return trial.value + n_rows / 2 * (1 - ratio + math.log(ratio)), logs

    def finest_width(self) -> float:
        """The log of the largest useful gamma over the typical one: neighbours still correlate."""
        gammas = np.exp(self.typical[:-2])
        form, points = stretched(self.form, self.sample.points, gammas)
        some = points[:: len(self.sample) // 128 + 1]
        gaps = Operator(Form(form.measure, gamma=form.gamma), points).matrix(some)
        nearest = np.median(np.where(gaps > 0, gaps, np.inf).min(axis=1))
        return float(np.clip(-np.log(nearest), 0, WIDTH_RANGE))


class Evaluation:
    """Minus the log marginal likelihood, with the intercept at its best.

    y has the covariance signal A, where A = K + (floor + noise / signal / w) I.
    """

    def __init__(self, search: Search, logs: Floats) -> None:
        sample, self.search = search.sample, search
        form, points = stretched(search.form, sample.points, np.exp(logs[:-2]))
        self.operator, self.signal = Operator(form, points), math.exp(logs[-2])
        self.noise = math.exp(logs[-1] - logs[-2]) / sample.weights
        self.factor = Factor.with_jitter(
            partial(self.operator.lower, search.square),
            self.noise + NOISE_FLOOR * search.kernel_variance,
        )
        coef, mean = fit_with(self.factor.solve, sample, search.intercept)
        self.coef, self.residuals = coef[:, 0], (sample.y - mean)[:, 0]
        self.square = float(self.coef @ self.residuals)
        log_determinant = self.factor.log_determinant()
        self.value = -log_density(self.square, log_determinant, len(sample), self.signal)

    def derivatives(self) -> tuple[Floats, Floats]:
        """The gradient, and the average of the observed and the expected information.

        With D the change of the covariance over the signal, v = D coef, and P the inverse of A
        less its part along the intercept, they are (trace(A^-1 D) - coef' v / signal) / 2 and
        v' P v / (2 signal).
        """
        search, coef = self.search, self.coef
        with threaded_blas(len(coef) ** 3, len(coef)):
            inverse = lapack.dpotri(self.factor.upper, lower=0, overwrite_c=1)[0].T
        noise_trace, noise_image = inverse.diagonal() @ self.noise, self.noise * coef
        traces = [len(coef) - noise_trace, noise_trace]
        images = [self.residuals - noise_image, noise_image]
        n_widths = len(search.free) - 2
        if n_widths:
            by_width = self._width_terms(inverse, n_widths)
            traces, images = [*by_width[:, -1], *traces], [*by_width[:, :-1], *images]
        v = np.array(images)[search.free]
        gradient = (np.array(traces)[search.free] - v @ coef / self.signal) / 2

        sides = np.vstack([v, np.ones(len(coef))])
        products = sides @ blas.dsymm(1.0, inverse.T, sides.T)
        along = np.outer(products[-1], products[-1]) / products[-1, -1] * search.intercept
        return gradient, (products - along)[:-1, :-1] / (2 * self.signal)

    def _width_terms(self, inverse: Floats, n_widths: int) -> Floats:
        """For each gamma, D coef and then trace(A^-1 D), where D = profile'(u) * its part of u."""
        form, points, coef = self.operator.form, self.operator.centers, self.coef
        slopes = Operator(form.slope(), points)
        groups = [points] if n_widths == 1 else np.hsplit(points, n_widths)
        parts = [Operator(Form(form.measure, gamma=form.gamma), group) for group in groups]

        def band(start: int, stop: int) -> Floats:
            terms = np.zeros((n_widths, len(coef) + 1))
            slope = slopes.band(start, stop)
            # D is symmetric with a zero diagonal, so the part below the diagonal says it all.
            slope[:, start:] = np.tril(slope[:, start:], -1)
            change, known = np.empty_like(slope), inverse[start:stop, :stop]
            for row, part in zip(terms, parts, strict=True):
                np.multiply(part.band(start, stop, change), slope, out=change)
                row[:stop] = coef[start:stop] @ change
                row[start:stop] += change @ coef[:stop]
                row[-1] = 2 * np.einsum("ij,ij->", change, known)
            return terms

        return np.sum(map_bands(band, len(coef), 2.0 * n_widths + slopes.cost), axis=0)


def maximize(
    search: Search, gap: float, max_steps: int, rng: np.random.Generator, progress: Progress
) -> BoxMinimum:
    """The best parameters, to within about `gap` nats, searched on few rows and then on all."""
    has_widths, whole = len(search.free) > 2, search.on(search.sample)
    few = search.sample.at_most(PILOT_ROWS, rng)
    pilot = whole if few is search.sample else search.on(few)
    widths = np.arange(-3, pilot.finest_width() + 1, 1.5) if has_widths else [0.0]
    shares = NOISE_SHARES if search.free[-1] else [1.0]
    guesses = [pilot.guess(width, share) for width in widths for share in shares]
    logs = min(guesses, key=lambda guess: guess[0])[1]
    if pilot is not whole:
        logs = pilot.descend(logs, 0.05, max_steps, Progress()).x
        if has_widths and (finest := whole.finest_width()) > widths[-1]:
            # More rows can show detail that few took for noise.
            finer = np.arange(finest - 1, widths[-1] - 5, -1.5)
            guesses = [whole.guess(width, NOISE_SHARES[1]) for width in finer]
            logs = min([(Evaluation(whole, logs).value, logs), *guesses], key=lambda g: g[0])[1]
    return whole.descend(logs, gap, max_steps, progress)
