"""Passes whose products run on a GPU.

Only X lives there. Predictors come back to the host for the family, so that every family, a
user's included, has one implementation.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fastglm.backends.cuda import DeviceArray, cupy, require_device_memory
from fastglm.backends.threads import parallel_map, share_out
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design._tile import read_rows
from fastglm.families._likelihoods import Likelihood, RowTerms
from fastglm.linear._passes import DIAGONAL, FULL, Sums

if TYPE_CHECKING:
    from fastglm.linear.data import Data

# Values in a piece on its way to the GPU, and in a temporary there.
STAGED_VALUES, TEMPORARY_VALUES = 2**18, 2**26
PART_ROWS = 16_384


def _pinned(*shape: int) -> Floats:
    import cupyx

    return cupyx.empty_pinned(shape)


def _require_rows(n_rows: int, n_columns: int, k: int) -> None:
    size = n_rows * n_columns
    require_device_memory(
        8 * (size + 5 * k * n_rows + 2 * min(size, TEMPORARY_VALUES)),
        f"X, {n_rows:,} x {n_columns:,} in float64,",
        "Use device='cpu'.",
    )


@dataclass
class Resident:
    """The values of `matrix`, with its ones, as float64 on the GPU."""

    matrix: Matrix
    values: DeviceArray
    # The latest response, and the family's arrays for it.
    _response: tuple[Any, ...] = ()
    _parts: list[tuple[slice, RowTerms]] = field(default_factory=list)

    @classmethod
    def of(cls, matrix: Matrix, k: int) -> "Resident":
        n_rows, width = matrix.n_rows, matrix.n_columns
        _require_rows(n_rows, width, k)
        values, height = cupy().empty((n_rows, width)), 1 + STAGED_VALUES // width
        cupy().cuda.get_current_stream().synchronize()

        def new_share() -> tuple[Any, Floats]:
            values.device.use()
            return cupy().cuda.Stream(non_blocking=True), _pinned(height, width)

        def add(share: tuple[Any, Floats], first: int, last: int) -> None:
            stream, staged = share
            for start in range(first, last, height):
                rows = read_rows(matrix, start, min(start + height, last))
                stream.synchronize()
                staged[: len(rows)] = rows
                values[start : start + len(rows)].set(staged[: len(rows)], stream)
            stream.synchronize()

        share_out(n_rows, 1.5 * width, new_share, add)
        return cls(matrix, values)

    def take(self, matrix: Matrix, rows: Indices) -> "Resident":
        _require_rows(len(rows), matrix.n_columns, 0)
        return Resident(matrix, self.values[cupy().asarray(rows)])

    def predictors(self, coef: Floats) -> DeviceArray:
        """(k, rows)."""
        return cupy().asarray(coef.reshape(self.values.shape[1], -1).T) @ self.values.T

    def _family_parts(self, data: "Data", likelihood: Likelihood) -> list[tuple[slice, RowTerms]]:
        response = likelihood, data.y, data.weights
        if not self._response or any(
            a is not b for a, b in zip(response, self._response, strict=True)
        ):
            n_rows, shares = len(self.values), data.shares()
            y = np.zeros((n_rows, likelihood.y_width)) if data.y is None else data.y
            spans = [slice(*pair) for pair in pairwise([*range(0, n_rows, PART_ROWS), n_rows])]
            terms = parallel_map(lambda at: RowTerms(likelihood, y[at], shares[at]), spans, 3e5)
            self._response, self._parts = response, list(zip(spans, terms, strict=True))
        return self._parts

    def sums(self, data: "Data", likelihood: Likelihood, coef: Floats, mode: int) -> Sums:
        X, k, offset = self.values, likelihood.predictors, data.offset
        # The gradient, which takes the predictors' place; then the curvature and the coupling.
        planes = _pinned(1 + (mode >= DIAGONAL) + (mode == FULL and likelihood.coupled), k, len(X))
        self.predictors(coef).get(out=planes[0])

        def evaluate(part: tuple[slice, RowTerms]) -> tuple[float, float]:
            rows, terms = part
            terms.eta[:] = planes[0, :, rows]
            if offset is not None:
                terms.eta[:] += offset[rows].T
            loss = terms.evaluate()
            for plane, values in zip(
                planes, (terms.gradient, terms.curvature, terms.coupling), strict=False
            ):
                plane[:, rows] = values
            return loss, terms.curvature.min()

        losses, leasts = zip(
            *parallel_map(evaluate, self._family_parts(data, likelihood), 1e5 * k), strict=True
        )
        total, placed = Sums(self.matrix, likelihood, mode), cupy().asarray(planes)
        total.loss, total.least_curvature = sum(losses), min(leasts)
        total.gradient[:] = (placed[0] @ X).T.get().ravel()
        height = 1 + TEMPORARY_VALUES // X.shape[1]
        runs = [slice(start, start + height) for start in range(0, len(X), height)]

        def summed(terms: Any) -> Floats:
            return sum(terms, cupy().zeros(())).get()

        if mode == DIAGONAL:
            total.curvature[0] = (placed[1] @ X).T.get()
            total.curvature[1] = summed(placed[1, :, at] @ X[at] ** 2 for at in runs).T
        elif mode == FULL:
            shares = cupy().asarray(data.shares()) if likelihood.coupled else None
            pairs = ((a, b) for a in range(k) for b in range(a + 1))
            for block, (a, b) in zip(total.curvature, pairs, strict=False):
                weights = placed[1, a] if a == b else -placed[2, a] * (placed[2, b] / shares)
                block[:, : len(block)] = summed(
                    X[at].T @ (X[at] * weights[at, None]) for at in runs
                )
        return total
