"""Scores by class as plain arrays, and their evaluation across threads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastglm.backends.threads import share_out
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats
from fastglm.generative._scores import (
    DIAGONAL,
    LINEAR,
    LOG_TOTAL,
    TOP_CLASS,
    TRIANGULAR,
    Scorer,
    Term,
)
from fastglm.generative.data import BrokenRows, Data

LOG_TWO_PI = math.log(2 * math.pi)
# The `if_missing` of a linear term, which needs no table to leave a value out.
LEFT_OUT = np.empty(0)
# Fewer rows of more columns than this stay in the second-level cache.
LONG_ROW = 3000


class Part(NamedTuple):
    """The arguments of a `Term`."""

    shape: int
    a: Floats
    b: Floats | None = None
    if_missing: Floats | None = None
    threshold: float = math.nan


@dataclass
class Scores:
    intercepts: Floats
    parts: list[Part]

    def scorer(self, blocks: Sequence[Data]) -> Scorer:
        """Each part reads its own block of columns."""
        k, height = len(self.intercepts), min(block.height for block in blocks)
        height = min(height, 32 * max(1, 128 // k))
        widest = max(block.matrix.n_dense for block in blocks)
        if widest > LONG_ROW and all(part.shape == LINEAR for part in self.parts):
            height = 16
        pairs = zip(blocks, self.parts, strict=True)
        terms = (Term(block.reader(height), part.shape, k, *part[1:]) for block, part in pairs)
        return Scorer(tuple(terms), self.intercepts)

    def row_cost(self, blocks: Sequence[Data]) -> float:
        k, cost = len(self.intercepts), 0.0
        for block, part in zip(blocks, self.parts, strict=True):
            depth = 1 + block.n_columns / 4 * (part.shape == TRIANGULAR)
            cost += block.values_per_row * (0.4 + 0.05 * k * depth)
        return cost + 2 * k

    def evaluate(self, blocks: Sequence[Data], output: int) -> tuple[Floats, list[float]]:
        """The output for every row, and the least value that each part checked."""
        n_rows, k = blocks[0].n_rows, len(self.intercepts)
        shape = (n_rows,) if output in (TOP_CLASS, LOG_TOTAL) else (n_rows, k)
        require_memory(8 * math.prod(shape), f"An output of shape {shape}", "Pass fewer rows.")
        out = np.empty(shape)
        shares = share_out(
            n_rows,
            self.row_cost(blocks),
            lambda: self.scorer(blocks),
            lambda scorer, start, stop: scorer.fill(output, out, start, stop),
        )
        if any(scorer.is_broken for scorer in shares):
            raise BrokenRows
        return out, [min(s.terms[t].least for s in shares) for t in range(len(blocks))]


def empty_table(size: int) -> Floats:
    """For a linear term, whose vectors read past the last coefficient."""
    table = np.empty(size + 8)
    table[size:] = 0
    return table


def linear_part(coef: Floats) -> Part:
    """From a row of coefficients for each class."""
    table = empty_table(coef.size)
    table[:-8].reshape(coef.shape[::-1])[:] = coef.T
    return Part(LINEAR, table)


def log_of(weights: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(weights)


def inverse_roots(covariances: Floats) -> Floats:
    """Lower triangular W with W'W the inverse of each matrix, whatever the columns' scales."""
    scales = np.sqrt(covariances.diagonal(0, 1, 2))[:, None, :]
    lower = np.linalg.cholesky(covariances / scales / scales.transpose(0, 2, 1))
    if lower.shape[1] <= 64:
        return np.tril(np.linalg.inv(lower)) / scales
    from scipy.linalg.lapack import dtrtri

    return np.array([dtrtri(matrix, lower=1)[0] for matrix in lower]) / scales


def gaussian_scores(priors: Floats, means: Floats, roots: Floats) -> Scores:
    """log prior + log N(x | mean, covariance), from `inverse_roots` or 1 / standard deviations.

    A column whose root is 0 is left out.
    """
    (k, d), means = means.shape, np.ascontiguousarray(means)
    diagonals = roots if roots.ndim == 2 else roots.diagonal(0, 1, 2)
    intercepts = log_of(priors) + normalisers(diagonals).sum(axis=1)
    if roots.ndim == 2:
        return Scores(intercepts, [Part(DIAGONAL, np.ascontiguousarray(roots * 0.5**0.5), means)])
    padded = np.zeros((k, *[-(-d // 8) * 8] * 2))
    padded[:, :d, :d] = roots * 0.5**0.5
    return Scores(intercepts, [Part(TRIANGULAR, padded, means)])


def normalisers(roots: Floats) -> Floats:
    return np.where(roots > 0, log_of(roots) - LOG_TWO_PI / 2, 0)


def floored(covariance: Floats, units: Floats, floor: float) -> Floats:
    """The nearest matrix with no variance under `floor`, in columns divided by sqrt(units).

    It is also the most likely such covariance.
    """
    scales = np.outer(units**0.5, units**0.5)
    scaled = covariance / scales
    try:
        np.linalg.cholesky(scaled - floor * np.eye(len(units)))
    except np.linalg.LinAlgError:
        sizes, axes = np.linalg.eigh(scaled)
        # Far above the floor, a smaller one could not be told from rounding.
        return (axes * np.maximum(sizes, max(floor, 1e-13 * sizes[-1]))) @ axes.T * scales
    return covariance
