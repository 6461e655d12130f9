"""What kernel densities and histograms share: rows held as an array, their spread, and bounds."""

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
from fastglm.generative.data import Data, Model
from fastglm.generative.moments import summarize
from fastglm.pairwise.points import read_points


def as_points(schema: Schema, data: Data) -> Floats:
    """A checked copy."""
    points = read_points(data.matrix, np.zeros(data.n_columns), np.ones(data.n_columns), False)
    if points is None:
        schema.refuse_non_finite(data.matrix)
    return points


@dataclass
class Sample:
    schema: Schema
    points: Floats
    weights: Floats | None
    # Each column's least and greatest value.
    limits: Floats

    @classmethod
    def of(cls, X: Any, schema: Schema, data: Data) -> "Sample":
        """A checked copy of the rows that have weight."""
        is_plain = type(X) is np.ndarray and X.dtype == np.float64 and data.matrix.rows is None
        points = X.copy() if is_plain else as_points(schema, data)
        scans = np.array([extremes(np.ascontiguousarray(column)) for column in points.T])
        if not np.isfinite(scans).all():
            schema.refuse_non_finite(data.matrix)
        return cls(
            schema, points, None if data.weights is None else data.weights.copy(), scans[:, :2]
        )

    @cached_property
    def data(self) -> Data:
        return Data(Matrix(len(self.points), self.points), self.weights)

    @cached_property
    def size(self) -> float:
        """The number of rows that the weights stand for."""
        return self.data.total_weight / self.data.weight_of_a_row

    @cached_property
    def deviations(self) -> Floats:
        """Each column's standard deviation, dividing by the rows."""
        with np.errstate(over="ignore", invalid="ignore"):
            variances = summarize(self.data).variances()
        if not np.isfinite(variances).all():
            self.schema.refuse_non_finite(self.data.matrix)
        return np.sqrt(variances)

    def quantiles(self, column: int, levels: list[float]) -> Floats:
        """NumPy's linear rule, with a weight as that many copies."""
        values = self.points[:, column]
        if self.weights is None:
            return np.quantile(values, levels)
        order = np.argsort(values)
        copies = self.weights[order] / self.data.weight_of_a_row
        ends = np.cumsum(copies)
        # A row's copies take up a run of places; half a copy's worth at each end leads to the next.
        margins = np.minimum(copies, 1) / 2
        places = np.column_stack([ends - copies + margins, ends - margins]).ravel()
        return np.interp(0.5 + np.multiply(levels, ends[-1] - 1), places, values[order].repeat(2))


def as_limits(given: Any, d: int, name: str) -> Floats:
    """(columns, 2), from a (low, high) pair for all columns or for each. None is no limit."""
    wanted = f"(low, high) with low < high, or such a pair for each of {d} columns"
    try:
        pairs: list[Any] = [(None, None)] if given is None else list(given)
        pairs = [pairs] if all(np.ndim(v) == 0 for v in pairs) and (len(pairs) == 2) else pairs
        limits = np.array([(None, None) if pair is None else pair for pair in pairs], float)
        limits = np.where(np.isnan(limits), [-np.inf, np.inf], np.broadcast_to(limits, (d, 2)))
    except (TypeError, ValueError):
        limits = np.zeros((d, 2))
    require(bool((limits[:, 0] < limits[:, 1]).all()), name, wanted, given)
    return limits


def check_within(sample: Sample, bounds: Floats, data: Data) -> None:
    if not np.isfinite(bounds).any():
        return
    outside = (sample.points < bounds[:, 0]) | (sample.points > bounds[:, 1])
    if outside.any():
        row, column = np.argwhere(outside)[0]
        raise InputError(
            f"X has {sample.points[row, column]} in column {sample.schema.label(column)}, row "
            f"{row if data.matrix.rows is None else data.matrix.rows[row]}, outside the bounds "
            f"{tuple(bounds[column].tolist())}. Drop that row, or widen them."
        )


class Density(Model):
    _estimator_type = "density_estimator"

    def _log_density(self, points: Floats) -> Floats:
        raise NotImplementedError

    def _points(self, data: Data) -> Floats:
        return as_points(self._result("_schema_"), data)

    def score_samples(self, X: Any) -> Floats:
        """The log density at each row, which is -inf where there is none."""
        return self._log_density(self._points(self._new_data(X)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The weighted sum of the rows' log densities."""
        data = self._data_to_score(X, sample_weight)
        logs = self._log_density(self._points(data))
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
