"""The rows of a problem, and passes over them on the thread pool."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import add
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fastglm.backends.parts import Parts, Whole, each
from fastglm.backends.threads import share_out
from fastglm.core._scan import dot, summarize
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design._tile import add_transposed_product
from fastglm.families._likelihoods import Likelihood, RowTerms
from fastglm.linear._passes import DIAGONAL, FULL, PREDICTOR, Sums, output_width, predict_rows
from fastglm.optim.objective import NotFinite

if TYPE_CHECKING:
    from fastglm.linear.resident import Resident

# Samples take runs of rows, so that data stored by columns are still read in whole cache lines.
SAMPLE_RUN = 64
LEAST_SAMPLED_ROWS = 4 * 8192
# Below this many products for a Hessian, even estimating the cost of a pass is a waste.
TOO_SMALL_TO_COST = 200_000
SQUARED_ERROR = Likelihood("gaussian")


def pass_cost(matrix: Matrix, k: int) -> float:
    """Nanoseconds for one row's loss and gradient."""
    return 2 + 2 * k + matrix.n_dense * (0.25 + 0.02 * k) + matrix.entries_per_row * (1 + 0.2 * k)


def gram_cost(matrix: Matrix) -> float:
    """Nanoseconds to add one row to X'WX."""
    dense, entries = matrix.n_dense, matrix.entries_per_row
    # Entries land all over the matrix, so a large one misses the cache.
    pair = 0.25 * (1 + min(matrix.n_columns**2 / 1.5e6, 6))
    return 1 + 0.01 * dense * (dense + 16) + entries * (1 + pair * entries + 0.05 * dense)


def _intercepts(coef: Floats) -> tuple[int, int] | int:
    """Their index. NumPy changes a lone number several times faster than a row."""
    return (0, 0) if coef.shape[1] == 1 else 0


def _shifting(shift: Floats, coef: Floats) -> Floats | float:
    """shift @ coef without BLAS, whose threads would go on spinning on the pool's cores."""
    dense = coef[: len(shift)]
    return dot(shift, dense) if coef.shape[1] == 1 else np.einsum("j,jc", shift, dense)


@dataclass(slots=True)
class Data:
    """Rows that all have positive weight. `offset`, and `y` if it is a matrix, are (rows, k).

    Code that reads the rows goes through `parts`, so that it also serves `PartitionedData`. A part
    has the total weight of the whole, and so its means and shares add up to the whole's.
    """

    is_partitioned: ClassVar[bool] = False

    matrix: Matrix
    y: Floats | None
    weights: Floats | None
    offset: Floats | None
    total_weight: float
    # A copy on the GPU, which serves for as long as `matrix` is the one that it was made from.
    resident: "Resident | None" = None
    _y_total: float | None = field(default=None, init=False)

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        y: Floats | None = None,
        weights: Floats | None = None,
        offset: Floats | None = None,
    ) -> "Data":
        total = matrix.n_rows if weights is None else summarize(weights)[2]
        return cls(matrix, y, weights, offset, total)

    @staticmethod
    def joining(parts: Parts["Data"]) -> "Data":
        if isinstance(parts, Whole):
            return parts.value
        from fastglm.linear.partitioned import PartitionedData

        return PartitionedData.tallied(parts)

    @property
    def parts(self) -> Parts["Data"]:
        return Whole(self)

    def derive(self, function: Callable[["Data"], "Data"]) -> "Data":
        """For a cheap function that keeps the matrix and the total weight."""
        return function(self)

    def rebuild(self, function: Callable[["Data"], "Data"]) -> "Data":
        """For a function that may change the rows, their weights or the columns."""
        return Data.joining(self.parts.map(function))

    def extra_cost(self, n_sums: float) -> float:
        """Nanoseconds that a pass takes beside its arithmetic."""
        return 0.0

    def y_total(self) -> float:
        """The weighted sum of a vector y."""
        if self._y_total is None:
            assert self.y is not None
            self._y_total = summarize(self.y, self.weights)[2]
        return self._y_total

    def outcome_totals(self, k: int) -> Floats:
        """The weight of each of k classes, or the weighted sum of each column of y."""
        assert self.y is not None
        if self.y.ndim > 1:
            return self.average(self.y) * self.total_weight
        if k == 2 and self.weights is None:  # a sum is far quicker than a count by class
            ones = float(self.y.sum())
            return np.array([len(self.y) - ones, ones])
        return np.bincount(self.y.astype(np.intp), self.weights, k).astype(np.float64)

    def range_of(self, values: Callable[["Data"], Any]) -> tuple[float, float, float]:
        """The least and the greatest of a vector with a value for each row, and its total."""
        return self.parts.reduce(
            lambda part: summarize(values(part), part.weights), each(min, max, add)
        )

    def mean_of(self, values: Callable[["Data"], Any]) -> Floats:
        return self.parts.reduce(lambda part: part.average(values(part)))

    def take(self, rows: Indices) -> "Data":
        y, weights, offset = (
            None if values is None else values[rows]
            for values in (self.y, self.weights, self.offset)
        )
        taken = Data.of(self.matrix.take(rows), y, weights, offset)
        if self.resident and self.resident.matrix is self.matrix:
            taken.resident = self.resident.take(taken.matrix, rows)
        return taken

    def sample(self, least_rows: int, share: float = 1 / 16) -> "Data":
        """A spread-out sample of at least this size, or these data if that saves little."""
        n_rows = self.matrix.n_rows
        if n_rows < LEAST_SAMPLED_ROWS or n_rows < 4 * least_rows:
            return self
        return self.runs(max(least_rows, int(n_rows * share), 8192))

    def runs(self, size: int) -> "Data":
        """About so many rows, a quarter of them all at most."""
        n_rows, n_runs = self.matrix.n_rows, size // SAMPLE_RUN
        if not n_runs:
            return self.take(np.arange(size) * (n_rows // max(size, 1)))
        spacing = n_rows // n_runs
        # Golden-ratio jitter keeps the runs out of step with any period in the rows.
        runs = np.arange(n_runs)
        jitter = (runs * 0.6180339887498949 % 1 * (spacing - SAMPLE_RUN)).astype(np.intp)
        starts = runs * n_rows // n_runs + jitter
        return self.take((starts[:, None] + np.arange(SAMPLE_RUN)).ravel())

    def unlabelled(self) -> "Data":
        """These rows with y and the offset at zero, under which squared error gives X'WX."""
        return self.derive(_unlabelled)

    def shares(self) -> Floats:
        """Each row's share of the total weight."""
        weights = np.ones(self.matrix.n_rows) if self.weights is None else self.weights
        return weights / self.total_weight

    def average(self, values: Floats) -> Floats:
        """The weighted mean of each column of a (rows, k) array."""
        columns = values.reshape(len(values), -1).T
        sums = [summarize(np.ascontiguousarray(column), self.weights)[2] for column in columns]
        return np.array(sums) / self.total_weight

    def predict(self, likelihood: Likelihood, coef: Floats, output: int) -> Floats:
        return predict(self.matrix, likelihood, self.offset, coef, output)[0]

    def row_terms(self, likelihood: Likelihood, x: Floats) -> RowTerms:
        """Each row's derivatives at these coefficients, times its share of the weight."""
        assert self.y is not None
        terms = RowTerms(likelihood, self.y, self.shares())
        terms.eta[:] = self.predict(likelihood, x, PREDICTOR).T
        terms.evaluate(x[len(x) - likelihood.n_cuts :])
        return terms

    def moments(self, mode: int) -> Floats:
        """X'WX over the total weight, laid out as `mode` lays out curvature."""
        zeros = np.zeros(self.matrix.n_columns)
        return self.unlabelled().sums(SQUARED_ERROR, zeros, mode).curvature

    def column_moments(self) -> Floats:
        """The weighted mean of each column, of its square, and of its having a value stored."""
        means, squares = self.moments(DIAGONAL)[:, :, 0]
        if not np.isfinite(squares).all():
            raise NotFinite
        # A level's column is its own pattern.
        filled = self.parts.reduce(_filled_shares) if self.matrix.is_sparse else means.copy()
        filled[: self.matrix.n_dense] = 1
        return np.array([means, squares, filled])

    def to_user(self, x: Floats) -> Floats:
        """Coefficients of the shifted columns, as (columns, k) for the user's own."""
        coef, shift = x.reshape(self.matrix.n_columns, -1).copy(), self.matrix.shift
        if shift is not None:
            coef[_intercepts(coef)] -= _shifting(shift, coef)
        return coef

    def each_to_user(self, xs: Floats) -> Floats:
        """The same for each row of coefficients, as (rows, columns, k)."""
        n_columns, shift = self.matrix.n_columns, self.matrix.shift
        coefs = xs.reshape(len(xs), n_columns, xs.shape[1] // n_columns).copy()
        if shift is not None:
            coefs[:, 0] -= np.einsum("j,ijc->ic", shift, coefs[:, : len(shift)])
        return coefs

    def from_user(self, coef: Floats) -> Floats:
        x, shift = coef.copy(), self.matrix.shift
        if shift is not None:
            x[0] += _shifting(shift, x)
        return x.ravel()

    def sums(self, likelihood: Likelihood, coef: Floats, mode: int) -> Sums:
        """The weighted mean loss, its gradient, and the curvature that `mode` asks for."""
        matrix, scale, size = self.matrix, 1 / self.total_weight, len(coef)
        if self.resident and self.resident.matrix is matrix:
            return self.resident.sums(self, likelihood, coef, mode)
        if (n := matrix.n_rows) * size * size < TOO_SMALL_TO_COST:
            total = Sums(matrix, likelihood, mode)
            total.add_rows(matrix, likelihood, self.y, self.weights, scale, self.offset, coef, 0, n)
            return total

        arguments = (matrix, likelihood, self.y, self.weights, scale, self.offset, coef)
        k = likelihood.predictors
        row_cost = pass_cost(matrix, k)
        if mode == FULL:
            blocks = k * (k + 1) // 2 if likelihood.coupled else 1
            row_cost, size = row_cost + blocks * gram_cost(matrix), blocks * matrix.n_columns**2
        elif mode == DIAGONAL:
            row_cost, size = 2 * row_cost, 3 * size
        total, *others = share_out(
            matrix.n_rows,
            row_cost,
            lambda: Sums(matrix, likelihood, mode),
            lambda sums, start, stop: sums.add_rows(*arguments, start, stop),
            state_cost=size,
        )
        for other in others:
            total.merge(other)
        return total


def _unlabelled(data: Data) -> Data:
    return Data(data.matrix, None, data.weights, None, data.total_weight, data.resident)


def _filled_shares(data: Data) -> Floats:
    pattern = data.matrix.pattern()
    assert pattern is not None
    return Data(pattern, None, data.weights, None, data.total_weight).moments(DIAGONAL)[0, :, 0]


def weighted_gram(matrix: Matrix, weights: Floats) -> Floats:
    """The lower triangle of X' diag(weights) X, for weights of any sign."""
    return Data(matrix, None, np.ascontiguousarray(weights), None, 1.0).moments(FULL)[0]


def transposed_product(matrix: Matrix, values: Floats) -> Floats:
    """values @ X, for (k, rows) values."""
    k, values = len(values), np.ascontiguousarray(values)
    total, *others = share_out(
        matrix.n_rows,
        pass_cost(matrix, k) / 2,
        lambda: np.zeros((matrix.n_columns, k)),
        lambda out, start, stop: add_transposed_product(matrix, values, out, start, stop),
        state_cost=matrix.n_columns * k,
    )
    return sum(others, total).T


def weighted_powers(matrix: Matrix, weights: Floats) -> Floats:
    """The weighted sums of each column and of its square, as two rows."""

    def add(sums: Floats, start: int, stop: int) -> None:
        add_transposed_product(matrix, weights[None], sums[0], start, stop, sums[1])

    shape, cost = (2, matrix.n_columns), pass_cost(matrix, 1)
    total, *others = share_out(matrix.n_rows, cost, lambda: np.zeros(shape), add, 2 * shape[1])
    with np.errstate(all="ignore"):
        return sum(others, total)


def predict(
    matrix: Matrix, likelihood: Likelihood, offset: Floats | None, coef: Floats, output: int
) -> tuple[Floats, bool]:
    """A value for each row, or a row of several, and whether all predictors were finite."""
    n_rows, k = matrix.n_rows, likelihood.predictors
    width = output_width(likelihood, output)
    require_memory(8 * n_rows * width, "The prediction", "Predict fewer rows at a time.")
    out = np.empty(n_rows if width == 1 else (n_rows, width))

    def add(finite: list[bool], start: int, stop: int) -> None:
        finite.append(predict_rows(matrix, likelihood, offset, coef, output, out, start, stop))

    shares: list[list[bool]] = share_out(n_rows, pass_cost(matrix, k), list, add)
    return out, all(map(all, shares))
