"""Missing values: which rows have them, and what fills them in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastglm.core.checks import is_missing, is_sparse
from fastglm.core.types import Array, Floats, Mask
from fastglm.design._codes import tally_codes
from fastglm.design.tables import Coded, Table


def missing_rows(values: Array) -> Mask:
    """Which rows of a vector or matrix hold NaN, None or the like."""
    if values.dtype.kind == "O":
        gaps = np.array([is_missing(value) for value in values.flat], bool).reshape(values.shape)
    elif values.dtype.kind in "fmM":
        gaps = np.isnan(values)
    else:
        return np.zeros(len(values), dtype=bool)
    return gaps if gaps.ndim == 1 else np.asarray(gaps.any(axis=tuple(range(1, gaps.ndim))))


def missing_codes(coded: Coded) -> Mask:
    places = tally_codes(coded.codes, coded.lowest, coded.n_places, None).nonzero()[0]
    gaps = places[np.array([is_missing(value) for value in coded.values_at(places)], dtype=bool)]
    return np.isin(coded.codes, gaps + coded.lowest)


def incomplete_rows(table: Table, numeric: Sequence[int], factors: Iterable[int]) -> Mask:
    """Which rows lack a value in any of these columns."""
    block, incomplete = table.block(numeric), np.zeros(table.n_rows, dtype=bool)
    if is_sparse(block):
        incomplete[_stored_gaps(block)[0]] = True
    else:
        for part in block if isinstance(block, list) else [block]:
            incomplete |= missing_rows(part)
    for position in factors:
        incomplete |= missing_codes(table.coded(position))
    return incomplete


def _stored_gaps(csr: Any) -> tuple[Array, Array]:
    """The rows of a sparse matrix's NaNs, and their places among its values."""
    from fastglm.design.sparse import compressed_matrix

    compressed_matrix(csr)
    places = np.flatnonzero(np.isnan(csr.data[: csr.indptr[-1]]))
    return csr.indptr.searchsorted(places, side="right") - 1, places


def tally_known(block: Any, weights: Floats | None) -> Floats:
    """Three rows: each column's weighted sum of finite values, and the weights with and without."""
    if isinstance(block, list):
        tallies = [tally_known(column[:, None], weights) for column in block]
        return np.concatenate([np.empty((3, 0)), *tallies], axis=1)
    weights = np.ones(block.shape[0]) if weights is None else weights
    if is_sparse(block):
        rows, places = _stored_gaps(block)
        absent = np.bincount(block.indices[places], weights[rows], block.shape[1])
        known = block.astype(np.float64)
        np.nan_to_num(known.data, copy=False, posinf=0, neginf=0)
        totals = known.T @ weights
    else:
        absent = np.einsum("i,ij", weights, np.isnan(block))
        totals = np.einsum("i,ij", weights, np.where(np.isfinite(block), block, 0))
    return np.array([totals, weights.sum() - absent, absent])


@dataclass(slots=True)
class Fills:
    """The training mean of each numeric column, and the numbers of those that had gaps."""

    means: Floats
    flagged: list[int]

    @classmethod
    def of(cls, tally: Floats) -> "Fills":
        """From `tally_known`. A column without values gets 0."""
        totals, present, absent = tally
        means = totals / np.where(present > 1e-12 * absent, present, np.inf)
        return cls(means, np.flatnonzero(absent).tolist())

    def apply(self, block: Any) -> Any:
        """The filled columns, then the indicators. Only what has gaps is copied."""
        if isinstance(block, list):
            gaps = list(map(missing_rows, block))
            filled = [
                np.where(gap, mean, column) if gap.any() else column
                for column, gap, mean in zip(block, gaps, self.means, strict=True)
            ]
            return filled + [gaps[number] for number in self.flagged]
        if is_sparse(block):
            return self._apply_sparse(block)
        gap = np.isnan(block)
        if not self.flagged and not gap.any():
            return block
        whole = np.concatenate([block, gap[:, self.flagged]], axis=1, dtype=np.float64)
        np.copyto(whole[:, : block.shape[1]], self.means, where=gap)
        return whole

    def _apply_sparse(self, csr: Any) -> Any:
        from scipy.sparse import csr_array, hstack

        rows, places = _stored_gaps(csr)
        values, columns = csr.data.astype(np.float64), csr.indices[places]
        values[places] = self.means[columns]
        filled = csr_array((values, csr.indices, csr.indptr), shape=csr.shape)
        gaps = csr_array((np.ones(len(rows)), (rows, columns)), shape=csr.shape)
        return hstack([filled, gaps[:, self.flagged]], format="csr")
