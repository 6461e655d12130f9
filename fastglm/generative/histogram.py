"""The histogram as a density."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from fastglm.backends.threads import share_out
from fastglm.core.checks import as_floats, as_generator, check_choice, is_count, require
from fastglm.core.errors import InputError
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats, Indices
from fastglm.generative._binning import refine_cells
from fastglm.generative.data import check_sample_size
from fastglm.generative.points import Density, Sample, as_limits, check_within
from fastglm.generative.scores import log_of

RULES = ("auto", "fd", "scott", "sturges", "doane", "rice", "sqrt")


def count_bins(rule: str, sample: Sample, column: int, span: float) -> int:
    """NumPy's rules. With d columns, widths shrink as n^(-1 / (d + 2)) rather than n^(-1 / 3)."""
    (low, high), d = sample.limits[column], sample.points.shape[1]
    n, reach = sample.size ** (3 / (d + 2)), high - low
    widths: dict[str, Callable[[], float]] = {
        "sturges": lambda: reach / (math.log2(n) + 1),
        "sqrt": lambda: reach / n**0.5,
        "rice": lambda: reach / (2 * n ** (1 / 3)),
        "scott": lambda: (24 * math.pi**0.5 / n) ** (1 / 3) * sample.deviations[column],
        "fd": lambda: 2 * np.ptp(sample.quantiles(column, [0.25, 0.75])) / n ** (1 / 3),
        "doane": lambda: reach / (math.log2(n) + 1 + _bins_for_skew(sample, column)),
        # The limit keeps an outlier from making countless empty bins.
        "auto": lambda: min(max(widths["fd"](), widths["sqrt"]() / 2), widths["sturges"]()),
    }
    width = widths[rule]() if reach else 0
    return math.ceil(min(span / width, 1e18) * (1 - 1e-12)) if width else 1


def _bins_for_skew(sample: Sample, column: int) -> float:
    n, values = sample.size, sample.points[:, column]
    if n <= 2:
        return 0.0
    z = (values - np.average(values, weights=sample.weights)) / sample.deviations[column]
    skew = np.average(z * z * z, weights=sample.weights)
    return math.log2(1 + abs(skew) / math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3))))


def find_cells(points: Floats, edges: list[Floats]) -> Indices:
    """Each row's cell in C order, or -1."""
    cells = np.zeros(len(points), np.intp)

    def add(_: None, start: int, stop: int) -> None:
        for column, own in enumerate(edges):
            refine_cells(points, column, own, cells, start, stop)

    share_out(len(points), 3 * len(edges), lambda: None, add)
    return cells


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
        sample, d = Sample.of(X, schema, data), data.n_columns
        bounds, wishes = as_limits(self.bounds, d, "bounds"), self._wishes(d)
        for column, wish in enumerate(wishes):
            if isinstance(wish, np.ndarray):
                bounds[column] = wish[[0, -1]]
        check_within(sample, bounds, data)
        ends = np.where(np.isfinite(bounds), bounds, sample.limits)
        ends[ends[:, 0] == ends[:, 1]] += [-0.5, 0.5]
        spans = [float(high) - float(low) for low, high in ends]
        if not all(map(math.isfinite, spans)):
            schema.refuse_non_finite(data.matrix)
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
            wish
            if isinstance(wish, np.ndarray)
            else np.linspace(ends[j, 0], ends[j, 1], shape[j] + 1)
            for j, wish in enumerate(wishes)
        ]
        for column, own in enumerate(edges):
            if not (np.diff(own) > 0).all():
                raise InputError(f"Column {schema.label(column)} of X is too narrow for its bins.")
        counts = np.bincount(find_cells(sample.points, edges), data.weights, math.prod(shape))
        counts = counts.astype(float).reshape(shape)
        logs = log_of(counts / counts.sum()) - sum(np.ix_(*(np.log(np.diff(own)) for own in edges)))
        self._keep(schema, {"edges_": edges, "counts_": counts, "_logs_": np.append(logs, -np.inf)})
        return self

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

    def _log_density(self, points: Floats) -> Floats:
        return self._result("_logs_")[find_cells(points, self._result("edges_"))]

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
