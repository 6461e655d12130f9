"""What kernel densities and histograms share: rows held as an array, their spread, and bounds."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastglm.core._scan import summarize as extremes
from fastglm.core.checks import require
from fastglm.core.errors import InputError
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.design.schema import Schema
from fastglm.generative._extents import measure_columns
from fastglm.generative.data import Data, Model
from fastglm.generative.moments import summarize
from fastglm.pairwise.points import read_points


def as_points(X: Any, schema: Schema, data: Data, copy: bool = False) -> Floats:
    """The rows that have weight, checked. Unless asked to `copy`, they may be X itself."""
    matrix, d = data.matrix, data.n_columns
    if type(X) is np.ndarray and X.dtype == np.float64 and matrix.rows is None and X.flags.aligned:
        points = X.copy() if copy else np.ascontiguousarray(X)
        if math.isfinite(extremes(points)[2]):
            return points
    found = read_points(matrix, np.zeros(d), np.ones(d), False)
    if found is None:
        schema.refuse_non_finite(matrix)
    return found


def _quantiles(values: Floats, levels: list[float]) -> Floats:
    """Of rising levels. NumPy selects one rank with vector instructions, but not several."""
    values, found, start = values.copy(), [], 0
    for level in levels:
        rank, share = divmod(level * (len(values) - 1), 1)
        rest = values[start:]
        rest.partition(int(rank) - start)
        start = int(rank)
        low = float(values[start])
        found.append(low + share * (extremes(values[start + 1 :])[0] - low) if share else low)
    return np.array(found)


@dataclass
class Sample:
    schema: Schema
    points: Floats
    weights: Floats | None
    # Each column's least and greatest value.
    limits: Floats
    # Each column's sums of x - the first row, and of its square.
    powers: Floats

    @classmethod
    def of(cls, X: Any, schema: Schema, data: Data, copy: bool) -> "Sample":
        points = as_points(X, schema, data, copy)
        weights = data.weights.copy() if copy and data.weights is not None else data.weights
        found = measure_columns(points)
        return cls(schema, points, weights, found[:2].T.copy(), found[2:])

    @cached_property
    def data(self) -> Data:
        return Data(Matrix(len(self.points), self.points), self.weights)

    @cached_property
    def size(self) -> float:
        """The number of rows that the weights stand for."""
        if self.weights is None:
            return len(self.points)
        return self.data.total_weight / self.data.weight_of_a_row

    @cached_property
    def deviations(self) -> Floats:
        """Each column's standard deviation, dividing by the rows."""
        if self.weights is None:
            n, pairs = len(self.points), list(zip(*self.powers.tolist(), strict=True))
            spreads = [squares - total * total / n for total, squares in pairs]
            # Unless digits cancelled or left the range of float64, the sums at hand will do.
            if all(
                1e-200 < 1e-4 * squares < spread
                for (_, squares), spread in zip(pairs, spreads, strict=True)
            ):
                return np.array([math.sqrt(spread / n) for spread in spreads])
        with np.errstate(over="ignore", invalid="ignore"):
            variances = summarize(self.data).variances()
        if not np.isfinite(variances).all():
            self.schema.refuse_non_finite(self.data.matrix)
        return np.sqrt(variances)

    def quantiles(self, column: int, levels: list[float]) -> Floats:
        """NumPy's linear rule, with a weight as that many copies."""
        values = self.points[:, column]
        if self.weights is None:
            return _quantiles(values, levels)
        order = np.argsort(values)
        copies = self.weights[order] / self.data.weight_of_a_row
        ends = np.cumsum(copies)
        # A row's copies take up a run of places; half a copy's worth at each end leads to the next.
        margins = np.minimum(copies, 1) / 2
        places = np.column_stack([ends - copies + margins, ends - margins]).ravel()
        return np.interp(0.5 + np.multiply(levels, ends[-1] - 1), places, values[order].repeat(2))


def as_limits(given: Any, d: int, name: str) -> Floats:
    """(columns, 2), from a (low, high) pair for all columns or for each. None is no limit."""
    if given is None:
        return np.array([[-np.inf, np.inf]] * d)
    wanted = f"(low, high) with low < high, or such a pair for each of {d} columns"
    try:
        pairs: list[Any] = list(given)
        pairs = [pairs] if all(np.ndim(v) == 0 for v in pairs) and (len(pairs) == 2) else pairs
        limits = np.array([(None, None) if pair is None else pair for pair in pairs], float)
        limits = np.where(np.isnan(limits), [-np.inf, np.inf], np.broadcast_to(limits, (d, 2)))
    except (TypeError, ValueError):
        limits = np.zeros((d, 2))
    require(bool((limits[:, 0] < limits[:, 1]).all()), name, wanted, given)
    return limits


def check_within(sample: Sample, bounds: Floats, data: Data) -> None:
    pairs = zip(bounds.tolist(), sample.limits.tolist(), strict=True)
    if all(low <= least and greatest <= high for (low, high), (least, greatest) in pairs):
        return
    row, column = np.argwhere((sample.points < bounds[:, 0]) | (sample.points > bounds[:, 1]))[0]
    raise InputError(
        f"X has {sample.points[row, column]} in column {sample.schema.label(column)}, row "
        f"{row if data.matrix.rows is None else data.matrix.rows[row]}, outside the bounds "
        f"{tuple(bounds[column].tolist())}. Drop that row, or widen them."
    )


class Density(Model):
    _estimator_type = "density_estimator"

    def _log_density(self, points: Floats) -> Floats:
        raise NotImplementedError

    def _log_density_of(self, X: Any, data: Data) -> Floats:
        return self._log_density(as_points(X, self._result("_schema_"), data))

    def score_samples(self, X: Any) -> Floats:
        """The log density at each row, which is -inf where there is none."""
        return self._log_density_of(X, self._new_data(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The weighted sum of the rows' log densities."""
        data = self._data_to_score(X, sample_weight)
        logs = self._log_density_of(X, data)
        return float((logs if data.weights is None else logs * data.weights).sum())

    def _axes(self, size: Any, limits: Any, usual: Floats) -> list[Floats]:
        """A grid's evenly spaced nodes along each column."""
        d = len(usual)
        if d > 3:
            raise InputError(f"A grid has at most 3 columns, not {d}. Use score_samples.")
        sizes = np.asarray({1: 1024, 2: 256, 3: 64}[d] if size is None else size)
        valid = sizes.shape in ((), (d,)) and sizes.dtype.kind in "iu" and bool((sizes > 1).all())
        require(valid, "size", "a count from 2, or one for each column", size)
        sizes, given = np.broadcast_to(sizes, d), as_limits(limits, d, "limits")
        ends = np.where(np.isfinite(given), given, usual)
        require(bool((ends[:, 0] < ends[:, 1]).all()), "limits", "around some of the rows", limits)
        require_memory(60 * sizes.prod(dtype=float), "The grid", "Use a smaller size.")
        return [
            np.linspace(low, high, count) for (low, high), count in zip(ends, sizes, strict=True)
        ]
