"""Bandwidths from the data, for a normal bump."""

import math

import numpy as np

from fastglm.core.errors import InputError
from fastglm.core.types import Floats
from fastglm.generative._binning import add_to_grid
from fastglm.generative.bumps import BUMPS
from fastglm.generative.kernel_sums import KernelSums
from fastglm.generative.points import Sample
from fastglm.pairwise.points import distinct_rows

RULES = ("scott", "silverman", "sheather-jones", "cv")
NODES = 2**15


def choose_bandwidths(rule: str, sample: Sample) -> Floats:
    n, d = sample.size, sample.points.shape[1]
    if not sample.deviations.all():
        name = sample.schema.label(int(sample.deviations.argmin()))
        cause = "X has 1 sample" if len(sample.points) == 1 else f"Column {name} of X is constant"
        raise InputError(f"{cause}, so no rule gives a bandwidth. Pass a number for it.")
    deviations = sample.deviations * math.sqrt(n / max(n - 1, 1))
    scott = deviations * n ** (-1 / (d + 4))
    if rule == "silverman":
        return scott * ((d + 2) / 4) ** (-1 / (d + 4))
    if rule == "sheather-jones":
        # Each column's own, at the slower rate that d columns call for.
        own = [_sheather_jones(sample, j, deviation) for j, deviation in enumerate(deviations)]
        return np.array(own) * n ** (1 / 5 - 1 / (d + 4))
    return scott * _most_likely_factor(sample, scott) if rule == "cv" else scott


def _sheather_jones(sample: Sample, column: int, deviation: float) -> float:
    """The solve-the-equation plug-in of Sheather and Jones (1991), from binned pairs."""
    from scipy.optimize import brentq

    n, (lower, middle, upper) = sample.size, sample.quantiles(column, [0.25, 0.5, 0.75])
    scale = min(deviation, (upper - lower) / 1.349 or deviation)
    # Rows further out than this meet too few others to matter, and would coarsen the bins.
    low, high = np.clip((sample.limits[column] - middle) / scale, -200, 200)
    spacing, masses = (high - low) / (NODES - 3), np.zeros(NODES)
    values = (sample.points[:, column] - middle) / scale
    origin, rate = np.array([low - spacing]), np.array([1 / spacing])
    add_to_grid(values, sample.weights, origin, rate, masses, 0, len(values))
    spectrum = np.fft.rfft(masses / sample.data.total_weight, 2 * NODES)
    pairs = np.fft.irfft(spectrum * spectrum.conj())[:NODES] * n / max(n - 1, 1)
    pairs[1:] *= 2

    def roughness(width: float, hermite: list[int]) -> float:
        # The mean over all pairs of a derivative of the normal density
        squares = (np.arange(min(NODES, int(12 * width / spacing) + 1)) * spacing / width) ** 2
        terms = np.polyval(hermite, squares) * np.exp(-squares / 2) * pairs[: len(squares)]
        return float(terms.sum()) / (math.sqrt(2 * math.pi) * width ** (2 * len(hermite) - 1))

    fourth, sixth = [1, -6, 3], [-1, 15, -45, 15]
    ratio = roughness(1.24 * n ** (-1 / 7), fourth) / roughness(1.23 * n ** (-1 / 9), sixth)

    def excess(width: float) -> float:
        pilot = 1.357 * ratio ** (1 / 7) * width ** (5 / 7)
        return (2 * math.sqrt(math.pi) * n * roughness(pilot, fourth)) ** -0.2 - width

    # The greatest root is wanted, so come down from the oversmoothed width.
    width = 2 * 1.144 * n**-0.2 * deviation / scale
    while excess(width / 1.2) < 0 and width > 4 * spacing:
        width /= 1.2
    has_root = excess(width / 1.2) >= 0 >= excess(width)
    return scale * (brentq(excess, width / 1.2, width, xtol=1e-9 * width) if has_root else width)


def _most_likely_factor(sample: Sample, widths: Floats) -> float:
    """By leave-one-out likelihood. A row goes out with its duplicates, or 0 would always win."""
    from scipy.optimize import minimize_scalar

    weights = np.ones(len(sample.points)) if sample.weights is None else sample.weights
    rows, totals = distinct_rows(sample.points, weights)
    points = (sample.points[rows] - sample.points[rows[len(rows) // 2]]) / widths
    count = min(len(points), max(1000, int(4e8 / points.size)))
    held = ((np.arange(count) + 0.5) * len(points) / count).astype(np.intp)

    def loss(log_factor: float) -> float:
        sums = KernelSums(points * math.exp(-log_factor), totals, BUMPS["gaussian"])
        mean = np.average(sums.logs_without_own(held), weights=totals[held])
        return points.shape[1] * log_factor - float(mean)

    options = {"xatol": 2e-3}
    return math.exp(minimize_scalar(loss, bounds=(-7, 2), method="bounded", options=options).x)
