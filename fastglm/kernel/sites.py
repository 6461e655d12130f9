"""The rows' Gaussian factors in expectation propagation, and the sweeps that update them.

Where many rows share each weight, all sites can move at once, and a sweep is two matrix products.
Where a few rows decide the posterior, such sweeps overshoot, and the sites move one by one.
"""

import operator
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from fastglm.backends.blas import threaded_blas
from fastglm.backends.parts import each
from fastglm.backends.threads import share_out
from fastglm.core.types import Floats, Indices
from fastglm.design._matrix import Matrix
from fastglm.design._tile import read_rows
from fastglm.kernel._sites import (
    score_rows,
    sweep_in_turn,
    sweep_rows,
    update_in_turn,
    update_sites,
)
from fastglm.kernel.centers import row_squares, times_upper
from fastglm.kernel.exact import Factor
from fastglm.kernel.least_squares import BLOCK_ROWS, add_gram
from fastglm.linear.data import Data, gram_cost

# Above this many dense features, BLAS beats one fused pass.
NARROW = 400
# Up to this many rows, sites always move one by one.
FEW_ROWS = 2000
# Sites move at once if there are this many rows for each weight.
MANY_ROWS = 8
# The rank-one updates of this many rows are applied together.
TURNS = 96
# Up to this many weights, each row's update is applied at once.
FEW_WEIGHTS = 96


class Posterior(NamedTuple):
    """The intercept comes first."""

    mean: Floats
    # Upper triangular, with root root' the covariance.
    root: Floats

    def spread(self, is_sparse: bool) -> Floats:
        """The covariance as the fused passes take it."""
        size = len(self.mean)
        padded = np.zeros((size, -(-size // 8) * 8))
        if is_sparse:
            with threaded_blas(size**3, size):
                padded[:, :size] = self.root @ self.root.T
        else:
            padded[:, :size] = self.root
        return padded

    def scores(self, matrix: Matrix, spread: Floats, noise: float) -> Floats:
        """For each row, the mean of x . w + noise over its standard deviation."""
        out, score = np.empty(matrix.n_rows), partial(score_rows, matrix, self.mean, spread, noise)
        share_out(matrix.n_rows, 6 + 1.5 * gram_cost(matrix), lambda: out, score)
        return out


def _take_turns(
    z: Floats, sites: Floats, mean: Floats, covariance: Floats, noise: float, damping: float
) -> float:
    """`update_in_turn` for these rows, and apply it to the mean and the covariance.

    That is in Fortran order, and only its upper triangle counts.
    """
    spread = blas.dsymm(1.0, covariance, z.T)
    gains = blas.dgemv(1.0, z.T, mean, trans=1)
    steps = blas.dgemm(1.0, z.T, spread, trans_a=1)
    of_rows = update_in_turn(sites, gains, steps.T, noise, damping)
    u = blas.dtrsm(1.0, steps, spread, side=1, lower=1, trans_a=1, diag=1)
    mean += blas.dgemv(1.0, u, gains)
    for sign in (1.0, -1.0):
        if (chosen := sign * steps.diagonal() > 0).any():
            roots = u[:, chosen] * np.sqrt(sign * steps.diagonal()[chosen])
            blas.dsyrk(-sign, roots, 1.0, covariance, overwrite_c=1)
    return of_rows


class Sites:
    """Each row's (y, weight, tau, nu), and their sums as a precision and a shift of the weights."""

    def __init__(self, data: Data, noise: float) -> None:
        self.data, self.noise, self.size = data, noise, data.matrix.n_columns
        self.sites = np.zeros((data.matrix.n_rows, 4))
        self.sites[:, 0], self.sites[:, 1] = data.y, data.weights
        self.at_once = data.matrix.n_rows >= max(MANY_ROWS * self.size, FEW_ROWS + 1)
        self.precision, self.shift = np.zeros((self.size, self.size)), np.zeros(self.size)

    def posterior(self, variances: Floats) -> Posterior:
        # In units of the prior, where the precision is I plus something positive.
        spreads = np.sqrt(variances)
        factor = Factor.with_jitter(lambda: self.precision * spreads * spreads[:, None], 1.0)
        root = factor.inverse()
        root *= spreads[:, None]
        return Posterior(root @ (self.shift @ root), root)

    def sweep(self, posterior: Posterior, variances: Floats, damping: float) -> float:
        """Update all sites and their sums. Returns the log evidence before the update."""
        volume = np.log(posterior.root.diagonal() / np.sqrt(variances)).sum()
        of_weights = float(self.shift @ posterior.mean / 2 + volume)
        matrix = self.data.matrix
        sweep = self._sweep_wide if matrix.n_dense > NARROW else self._sweep_fused
        if not self.at_once:
            sweep = self._sweep_in_blocks if self.size > FEW_WEIGHTS else self._sweep_in_turn
        self.precision, self.shift, of_rows = sweep(matrix, posterior, damping)
        return of_weights + float(of_rows)

    def _sweep_fused(self, matrix: Matrix, posterior: Posterior, damping: float) -> list[Any]:
        mean, spread, size = posterior.mean, posterior.spread(matrix.is_sparse), self.size

        def add(sums: list[Any], start: int, stop: int) -> None:
            arguments = (self.sites, mean, spread, self.noise, damping, sums[0], sums[1])
            sums[2] += sweep_rows(matrix, *arguments, start, stop)

        def new() -> list[Any]:
            return [np.zeros_like(spread), np.zeros(size), 0.0]

        shares = share_out(matrix.n_rows, 40 + 2 * gram_cost(matrix), new, add, spread.size)
        precision, shift, of_rows = reduce(each(operator.add), map(tuple, shares))
        return [precision[:, :size], shift, of_rows]

    def _sweep_wide(self, matrix: Matrix, posterior: Posterior, damping: float) -> list[Any]:
        precision, shift, of_rows = np.zeros((self.size, self.size)), np.zeros(self.size), 0.0
        for start in range(0, matrix.n_rows, BLOCK_ROWS):
            z = read_rows(matrix, start, min(start + BLOCK_ROWS, matrix.n_rows))
            nu, tau = z @ posterior.mean, row_squares(times_upper(z.copy(), posterior.root))
            of_rows += update_sites(
                self.sites[start : start + len(z)], nu, tau, self.noise, damping
            )
            shift += nu @ z
            z *= np.sqrt(tau)[:, None]
            add_gram(precision, z)
        return [precision, shift, of_rows]

    @cached_property
    def _order(self) -> Indices:
        """Rows in the order of their classes would mislead the first sweep."""
        return np.random.default_rng(0).permutation(len(self.sites))

    def _sweep_in_turn(self, matrix: Matrix, posterior: Posterior, damping: float) -> list[Any]:
        size, sites, of_rows = self.size, self.sites.take(self._order, 0), 0.0
        covariance, spare = posterior.spread(True), -size % 8
        mean, sums = np.zeros(size + spare), np.zeros((size + spare, size + spare))
        shift, mean[:size] = 0 * mean, posterior.mean
        matrix = matrix.shuffled(self._order).widened(spare)
        for start in range(0, matrix.n_rows, BLOCK_ROWS):
            z = read_rows(matrix, start, min(start + BLOCK_ROWS, matrix.n_rows))
            block = sites[start : start + BLOCK_ROWS]
            of_rows += sweep_in_turn(z, block, mean, covariance, self.noise, damping)
            weighted = z.T * block[:, 1]
            shift += weighted @ block[:, 3]
            sums += (weighted * block[:, 2]) @ z
        self.sites[self._order] = sites
        return [sums[:size, :size], shift[:size], of_rows]

    def _sweep_in_blocks(self, matrix: Matrix, posterior: Posterior, damping: float) -> list[Any]:
        order = self._order
        matrix, sites, of_rows = matrix.shuffled(order), self.sites[order], 0.0
        precision, shift = np.zeros((self.size, self.size)), np.zeros(self.size)
        mean, root = posterior.mean.copy(), posterior.root
        with threaded_blas(20 * TURNS * root.size, self.size):
            covariance = lapack.dlauum(root)[0]
            for start in range(0, matrix.n_rows, TURNS):
                z = read_rows(matrix, start, min(start + TURNS, matrix.n_rows))
                block = sites[start : start + TURNS]
                of_rows += _take_turns(z, block, mean, covariance, self.noise, damping)
                shift += blas.dgemv(1.0, z.T, block[:, 1] * block[:, 3])
                add_gram(precision, z * np.sqrt(block[:, 1] * block[:, 2])[:, None])
        self.sites[order] = sites
        return [precision, shift, of_rows]
