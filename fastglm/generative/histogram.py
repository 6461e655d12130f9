"""The histogram as a density."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from fastglm.backends.threads import share_out
from fastglm.core.checks import as_floats, as_generator, check_choice, is_count, require
from fastglm.core.errors import InputError
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats
from fastglm.generative._binning import Cells, look_up_few
from fastglm.generative.data import Data, check_sample_size
from fastglm.generative.points import Density, Sample, as_limits, check_within

RULES = ("auto", "fd", "scott", "sturges", "doane", "rice", "sqrt")


def count_bins(rule: str, sample: Sample, column: int, span: float) -> int:
    """NumPy's rules. With d columns, widths shrink as n^(-1 / (d + 2)) rather than n^(-1 / 3)."""
    (low, high), d = sample.limits[column].tolist(), sample.points.shape[1]
    n, reach = sample.size ** (3 / (d + 2)), high - low
    widths: dict[str, Callable[[], float]] = {
        "sturges": lambda: reach / (math.log2(n) + 1),
        "sqrt": lambda: reach / n**0.5,
        "rice": lambda: reach / (2 * n ** (1 / 3)),
        "scott": lambda: (24 * math.pi**0.5 / n) ** (1 / 3) * sample.deviations[column],
        "fd": lambda: 2 * _interquartile_range(sample, column) / n ** (1 / 3),
        "doane": lambda: reach / (math.log2(n) + 1 + _bins_for_skew(sample, column)),
        # The limit keeps an outlier from making countless empty bins.
        "auto": lambda: min(max(widths["fd"](), widths["sqrt"]() / 2), widths["sturges"]()),
    }
    width = widths[rule]() if reach else 0
    return math.ceil(min(span / width, 1e18) * (1 - 1e-12)) if width else 1


def _interquartile_range(sample: Sample, column: int) -> float:
    lower, upper = sample.quantiles(column, [0.25, 0.75]).tolist()
    return upper - lower


def _bins_for_skew(sample: Sample, column: int) -> float:
    n, values = sample.size, sample.points[:, column]
    if n <= 2:
        return 0.0
    z = (values - np.average(values, weights=sample.weights)) / sample.deviations[column]
    skew = np.average(z * z * z, weights=sample.weights)
    return math.log2(1 + abs(skew) / math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3))))


def count_cells(points: Floats, weights: Floats | None, edges: list[Floats]) -> Floats:
    """The weight in each cell, in C order, and last the weight outside."""
    cells = Cells(edges)
    total, *others = share_out(
        len(points),
        2 * len(edges),
        lambda: np.zeros(cells.size),
        partial(cells.count, points, weights),
        cells.size,
    )
    return sum(others, total)


def look_up(points: Floats, edges: list[Floats], table: Floats) -> Floats:
    """Each row's value in a table that is laid out as `count_cells` lays out weights."""
    out = np.empty(len(points))
    share_out(
        len(points), 2 * len(edges), lambda: out, partial(Cells(edges).look_up, points, table)
    )
    return out


def even_edges(ends: tuple[float, float], count: int) -> Floats:
    """As `np.linspace`, whose checks take longer than a small fit's counting."""
    low, high = ends
    edges = np.arange(count + 1.0) * ((high - low) / count) + low
    edges[-1] = high
    return edges


def log_densities(counts: Floats, edges: list[Floats]) -> Floats:
    """A table for `look_up`."""
    table = np.full(counts.size + 1, -np.inf)
    logs = table[:-1].reshape(counts.shape)
    np.log(counts / counts.sum(), out=logs, where=counts > 0)
    for axis, own in enumerate(edges):
        logs -= np.log(own[1:] - own[:-1]).reshape(-1, *[1] * (len(edges) - 1 - axis))
    return table


@dataclass(eq=False, repr=False)
class Histogram(Density):
    """A density that is constant in each cell of a grid.

    bins : a rule, a count, an array of edges, or a list with one of those for each column
        The rules are NumPy's: "auto", "fd", "scott", "sturges", "doane", "rice" and "sqrt".
    bounds : (low, high), or a pair for each column, optional
        Where the bins start and end. None is the least or greatest value.
    """

    bins: Any = "auto"
    _: KW_ONLY
    bounds: Any = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Count the rows. A weight of k counts as k copies of a row."""
        schema, data = self._read_numbers(X, sample_weight)
        sample = Sample.of(X, schema, data, copy=False)
        edges = self._edges(sample, data)
        counts = count_cells(sample.points, sample.weights, edges)[:-1]
        counts = counts.reshape([len(own) - 1 for own in edges])
        results = {"edges_": edges, "counts_": counts, "_logs_": log_densities(counts, edges)}
        self._keep(schema, results)
        return self

    def _edges(self, sample: Sample, data: Data) -> list[Floats]:
        d = data.n_columns
        bounds, wishes = as_limits(self.bounds, d, "bounds"), self._wishes(d)
        for column, wish in enumerate(wishes):
            if isinstance(wish, np.ndarray):
                bounds[column] = wish[[0, -1]]
        check_within(sample, bounds, data)
        ends = np.where(np.isfinite(bounds), bounds, sample.limits).tolist()
        ends = [(low, high) if low < high else (low - 0.5, high + 0.5) for low, high in ends]
        spans = [high - low for low, high in ends]
        if not all(map(math.isfinite, spans)):
            sample.schema.refuse_non_finite(data.matrix)
        shape = [
            count_bins(wish, sample, j, spans[j])
            if isinstance(wish, str)
            else np.size(wish) - 1 or int(wish)
            for j, wish in enumerate(wishes)
        ]
        require_memory(
            32 * math.prod(map(float, shape)),
            f"A histogram of {' x '.join(map(str, shape))} bins",
            "Use fewer bins or columns, or KernelDensity.",
        )
        edges = [
            wish if isinstance(wish, np.ndarray) else even_edges(ends[j], shape[j])
            for j, wish in enumerate(wishes)
        ]
        for column, own in enumerate(edges):
            if not (own[1:] > own[:-1]).all():
                name = sample.schema.label(column)
                raise InputError(f"Column {name} of X is too narrow for its bins.")
        return edges

    def _wishes(self, d: int) -> list[Any]:
        bins = self.bins
        is_list = not isinstance(bins, str) and np.iterable(bins)
        if is_list and len(bins) == d and not all(isinstance(v, float) for v in bins):
            wishes = list(bins)
        else:
            wishes = [bins] * d
        for j, wish in enumerate(wishes):
            if isinstance(wish, str):
                check_choice("bins", wish, RULES)
            elif not is_count(wish):
                wishes[j] = edges = np.array(as_floats(wish, "bins"))
                valid = edges.ndim == 1 and len(edges) > 1 and bool(np.isfinite(edges).all())
                valid = valid and bool((np.diff(edges) > 0).all())
                require(valid, "bins", "a rule, a count from 1, or rising edges", wish)
        return wishes

    def score_samples(self, X: Any) -> Floats:
        """The log density at each row, which is -inf where there is none."""
        fitted = self.__dict__
        # For a few rows, the general route costs several times the arithmetic.
        few = look_up_few(X, fitted["edges_"], fitted["_logs_"]) if "_logs_" in fitted else None
        return super().score_samples(X) if few is None else few

    def _log_density(self, points: Floats) -> Floats:
        return look_up(points, self._result("edges_"), self._result("_logs_"))

    @property
    def density_(self) -> Floats:
        """The density in each cell."""
        return np.exp(self._result("_logs_")[:-1]).reshape(self._result("counts_").shape)

    def grid(self, size: Any = None, limits: Any = None) -> tuple[list[Floats], Floats]:
        """The nodes along each of up to three columns, and the density at each crossing."""
        axes = self._axes(size, limits, np.array([own[[0, -1]] for own in self._result("edges_")]))
        nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        return axes, np.exp(self._log_density(nodes.reshape(-1, len(axes)))).reshape(
            nodes.shape[:-1]
        )

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Floats:
        """Random rows from the density."""
        counts, edges = self._result("counts_"), self._result("edges_")
        check_sample_size(n_samples, len(edges))
        rng = as_generator(random_state)
        cells = rng.choice(counts.size, n_samples, p=counts.ravel() / counts.sum())
        pairs = zip(edges, np.unravel_index(cells, counts.shape), strict=True)
        return np.column_stack([rng.uniform(own[bins], own[bins + 1]) for own, bins in pairs])
