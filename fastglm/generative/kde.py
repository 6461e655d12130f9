"""Kernel density estimation."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from fastglm.backends.threads import share_out
from fastglm.core.checks import as_floats, as_generator, check_choice, require
from fastglm.core.errors import InputError, ParameterError
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats
from fastglm.generative._binning import add_to_grid
from fastglm.generative.bandwidths import RULES, choose_bandwidths
from fastglm.generative.bumps import BUMPS, Bump
from fastglm.generative.data import check_sample_size
from fastglm.generative.kernel_sums import KernelSums
from fastglm.generative.points import Density, Sample, as_limits, check_within

MOST_IMAGES = 3**7
# The log of the greatest volume of a cell in which a density keeps its digits.
MOST_LOG_CELL = 670


@dataclass
class Estimate:
    points: Floats
    weights: Floats | None
    limits: Floats
    bump: Bump
    widths: Floats
    bounds: Floats

    def __reduce__(self) -> tuple[Any, ...]:
        return Estimate, (
            self.points,
            self.weights,
            self.limits,
            self.bump,
            self.widths,
            self.bounds,
        )

    def _mirrors(self, column: int) -> list[tuple[float, float]]:
        """(sign, shift) for each image sign * x + shift of a column in its bounds."""
        low, high = self.bounds[column].tolist()
        if not math.isfinite(high - low):
            return [(1, 0), *((-1, 2 * end) for end in (low, high) if math.isfinite(end))]
        count = math.ceil(min(self.bump.reach * self.widths[column] / (high - low), MOST_IMAGES))
        return [
            (-1, 2 * low + (m + 1) * (high - low)) if m % 2 else (1, m * (high - low))
            for m in range(-count, count + 1)
        ]

    def images(self) -> list[Floats]:
        """The signs and shifts of every mirror image of the rows, themselves included."""
        mirrors = [self._mirrors(column) for column in range(len(self.bounds))]
        if math.prod(map(len, mirrors)) > MOST_IMAGES:
            raise ParameterError(
                f"These bounds need over {MOST_IMAGES:,} mirror images of the rows. Bound fewer "
                "columns, or use a smaller bandwidth."
            )
        return [np.array(image, float).T for image in product(*mirrors)]

    def _in_widths(self, points: Floats) -> Floats:
        with np.errstate(over="ignore"):
            scaled = (points - self.points[0]) / self.widths
        if len(scaled) and np.abs(scaled).max() > 1e150:
            raise InputError("X lies so many bandwidths from the rows that float64 overflows.")
        return scaled

    @cached_property
    def _sums(self) -> KernelSums:
        order = np.argsort(self.points[:, 0])
        weights = np.ones(len(order)) if self.weights is None else self.weights[order]
        return KernelSums(self._in_widths(self.points[order]), weights, self.bump)

    def log_density(self, queries: Floats) -> Floats:
        log_volume = self.bump.log_volume(len(self.widths)) + np.log(self.widths).sum()
        if not np.isfinite(self.bounds).any():
            return self._sums.logs(self._in_widths(queries)) - log_volume
        inside = ((queries >= self.bounds[:, 0]) & (queries <= self.bounds[:, 1])).all(axis=1)
        logs = np.full(len(queries), -np.inf)
        for signs, shifts in self.images():
            part = self._sums.logs(self._in_widths(signs * (queries[inside] - shifts)))
            logs[inside] = np.logaddexp(logs[inside], part)
        return logs - log_volume

    def on_grid(self, axes: list[Floats]) -> Floats:
        """Linear binning, then a convolution by FFT."""
        d, sizes = len(axes), np.array(list(map(len, axes)))
        starts, ends = np.array([axis[[0, -1]] for axis in axes]).T
        spacings = (ends - starts) / (sizes - 1)
        log_cell = float(np.log(spacings).sum())
        if not abs(log_cell) < MOST_LOG_CELL:
            raise InputError(
                "In the units of X, the density on this grid is beyond the range of float64. "
                "Rescale the columns, or use score_samples, which gives its log."
            )
        reach = min(self.bump.reach, 5.5) * self.widths
        radii = np.ceil(reach / spacings)
        # Rows and images beyond the grid still add to it, so the bins go on as far as they matter.
        is_mirrored = np.isfinite(self.bounds).any(axis=1)
        beyond = np.array([starts - self.limits[:, 0], self.limits[:, 1] - ends]) / spacings
        before, after = np.where(is_mirrored, radii, np.clip(np.ceil(beyond), 0, radii)) + 2
        shape = sizes + before + after
        require_memory(
            60 * (shape + 2 * radii).prod(),
            "A grid that reaches as far as the kernel",
            "Use a smaller size or wider limits, or score_samples.",
        )
        before, shape, radii = before.astype(int), shape.astype(int), radii.astype(int)
        images, first = self.images(), starts - before * spacings

        def add(masses: Floats, start: int, stop: int) -> None:
            for signs, shifts in images:
                origins, rates = signs * (first - shifts), signs / spacings
                add_to_grid(self.points, self.weights, origins, rates, masses, start, stop)

        cost = 2**d * len(images)
        shares = share_out(len(self.points), cost, lambda: np.zeros(shape), add, 4 * shape.prod())
        offsets = np.ix_(
            *(np.arange(-r, r + 1) * s for r, s in zip(radii, spacings / self.widths, strict=True))
        )
        kernel = self.bump.height(np.asarray(sum(offset**2 for offset in offsets)))
        total = len(self.points) if self.weights is None else self.weights.sum()
        # Scaled by its own sum, the kernel keeps all mass even if it is narrower than a cell.
        kernel /= kernel.sum() * total
        lengths = [_fast_length(max(n + r, 2 * r + 1)) for n, r in zip(shape, radii, strict=True)]
        spectra = (np.fft.rfftn(array, lengths, range(d)) for array in (np.sum(shares, 0), kernel))
        smooth = np.fft.irfftn(np.multiply(*spectra), lengths, range(d))
        density = smooth[tuple(map(slice, before + radii, before + radii + sizes))]
        density = density * math.exp(-log_cell)
        for axis, (low, high) in zip(np.ix_(*axes), self.bounds, strict=True):
            density = density * ((axis >= low) & (axis <= high))
        return np.maximum(density, 0)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        shares = None if self.weights is None else self.weights / self.weights.sum()
        rows = self.points[rng.choice(len(self.points), count, p=shares)]
        rows += self.widths * self.bump.draw(count, len(self.widths), rng)
        for values, (low, high) in zip(rows.T, self.bounds, strict=True):
            if math.isfinite(high - low):
                values[:] = low + (values - low) % (2 * (high - low))
            values[values > high] = 2 * high - values[values > high]
            values[values < low] = 2 * low - values[values < low]
        return np.clip(rows, *self.bounds.T)


def _fast_length(least: int) -> int:
    return min(odd << (-(-int(least) // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15, 25, 27))


@dataclass(eq=False, repr=False, kw_only=True)
class KernelDensity(Density):
    """The weighted mean of a bump on each row.

    bandwidth : a rule, a number, or one for each column
        The Gaussian's standard deviation, or the other kernels' radius. The rules are "scott",
        "silverman", "sheather-jones" and "cv"; they give each column its own.
    kernel : "gaussian", "epanechnikov" or "tophat"
    bounds : (low, high), or a pair for each column, optional
        The support. Mass beyond a bound is reflected back. None is no bound.
    """

    bandwidth: Any = "scott"
    kernel: str = "gaussian"
    bounds: Any = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keep a copy of the rows. A weight of k counts as k copies of one."""
        check_choice("kernel", self.kernel, BUMPS)
        schema, data = self._read_numbers(X, sample_weight)
        sample, d = Sample.of(X, schema, data, copy=True), data.n_columns
        bump, bounds = BUMPS[self.kernel], as_limits(self.bounds, d, "bounds")
        check_within(sample, bounds, data)
        if isinstance(self.bandwidth, str):
            check_choice("bandwidth", self.bandwidth, RULES)
            widths = choose_bandwidths(self.bandwidth, sample) / bump.deviation(d)
        else:
            widths = as_floats(self.bandwidth, "bandwidth")
            valid = widths.shape in ((), (d,)) and bool(((widths > 0) & (widths < np.inf)).all())
            require(valid, "bandwidth", f"a rule, a positive number or {d} of them", self.bandwidth)
        estimate = Estimate(
            sample.points, sample.weights, sample.limits, bump, widths * np.ones(d), bounds
        )
        if self.bounds is not None:
            estimate.images()  # refuses too many
        self._keep(schema, {"_estimate_": estimate, "bandwidth_": estimate.widths})
        return self

    def _log_density(self, points: Floats) -> Floats:
        return self._result("_estimate_").log_density(points)

    def grid(self, size: Any = None, limits: Any = None) -> tuple[list[Floats], Floats]:
        """The nodes along each of up to three columns, and the binned density at each crossing.

        `size` is the count of nodes, and `limits` is shaped like `bounds`. By default the grid
        holds nearly all the mass.
        """
        estimate = self._result("_estimate_")
        margins = np.outer(min(estimate.bump.reach, 4) * estimate.widths, [-1, 1])
        usual = np.clip(estimate.limits + margins, estimate.bounds[:, :1], estimate.bounds[:, 1:])
        axes = self._axes(size, limits, usual)
        return axes, estimate.on_grid(axes)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Floats:
        """Random rows from the density."""
        check_sample_size(n_samples, self._result("n_features_in_"))
        return self._result("_estimate_").draw(n_samples, as_generator(random_state))
