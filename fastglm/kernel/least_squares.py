"""Least squares on the kernel values of fixed centres, without holding them for all rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, lstsq

from fastglm.backends.blas import threaded_blas
from fastglm.backends.cuda import product
from fastglm.core.checks import is_on_device
from fastglm.core.progress import Progress
from fastglm.core.types import Array, Floats
from fastglm.kernel.centers import Basis
from fastglm.kernel.exact import Factor
from fastglm.kernel.sample import Sample
from fastglm.optim.conjugate import conjugate_gradients
from fastglm.pairwise.operator import Operator

BLOCK_ROWS = 4096
# The preconditioner comes from this many rows for each centre, and no fewer than 16,000.
ROWS_PER_CENTER = 8
# Up to this many centres, all rows' Gram matrix costs less than the passes that it saves.
FEW_CENTERS = 400
# Rounding of this share of the ridge moves coefficients by less, and the objective by its square.
HARMLESS = 1e-7


class Solution(NamedTuple):
    coef: Floats
    intercept: Floats
    converged: bool = True


def sketch_size(n_centers: int) -> int:
    return ROWS_PER_CENTER * max(n_centers, 2000)


def weighted_features(
    operator: Operator, sample: Sample, rows: slice, means: Floats, basis: Basis | None = None
) -> Floats:
    """sqrt(w) (K - means) for these rows, in the basis if there is one."""
    block = operator.matrix(sample.points[rows])
    block -= operator.place(means)
    block *= operator.place(np.sqrt(sample.weights[rows, None]))
    return block if basis is None else basis.whiten(block)


def add_gram(gram: Floats, rows: Floats) -> None:
    """Add rows' rows to the lower triangle of a C-ordered matrix."""
    if is_on_device(gram):
        gram += rows.T @ rows
        return
    with threaded_blas(len(rows) * gram.size, len(gram)):
        blas.dsyrk(1.0, rows.T, beta=1.0, c=gram.T, overwrite_c=1)


def feature_gram(
    operator: Operator, sample: Sample, means: Floats, basis: Basis | None = None
) -> Floats:
    """The lower triangle of Z'Z, for the weighted features Z."""
    gram = operator.zeros((operator.n_centers,) * 2)
    for start in range(0, len(sample), BLOCK_ROWS):
        block = weighted_features(operator, sample, slice(start, start + BLOCK_ROWS), means, basis)
        add_gram(gram, block)
    return gram


@dataclass(slots=True)
class Regression:
    """Minimises sum of w (y - b - K coef)^2 + ridge |u|^2.

    Here coef is u, or with a basis its transform of u, for which |u|^2 = coef' K coef.
    """

    operator: Operator
    sample: Sample
    basis: Basis | None
    # The weighted means of y and of K's columns, or zeros if there is no intercept.
    mean_y: Floats
    means: Floats
    # K'W (y - mean_y), and the weighted sums of squares of y - mean_y.
    moments: Floats
    totals: Floats

    @classmethod
    def of(
        cls, operator: Operator, sample: Sample, intercept: bool, basis: Basis | None = None
    ) -> "Regression":
        mean_y, weights = intercept * sample.mean_y(), sample.weights
        weighted = weights[:, None] * (sample.y - mean_y)
        shares = intercept * weights / weights.sum()
        columns = operator.place(np.column_stack([shares, weighted]))
        sums = operator.sum_over_blocks(sample.points, lambda at, K: columns[at].T @ K, 0.3)
        totals = (weighted * (sample.y - mean_y)).sum(axis=0)
        # The weighted residuals sum to zero only to within rounding.
        moments = sums[1:].T - np.outer(sums[0], weighted.sum(axis=0))
        return cls(operator, sample, basis, mean_y, sums[0], moments, totals)

    def _coef(self, u: Floats) -> Floats:
        return u if self.basis is None else product(self.basis.transform, u)

    def _in_basis(self, sums: Floats) -> Floats:
        return sums if self.basis is None else product(self.basis.transform.T, sums)

    def fit(
        self, ridge: float, tol: float, max_steps: int, rng: np.random.Generator, progress: Progress
    ) -> Solution:
        """`solve`, preconditioned by a sample's Gram matrix, or if that crawls by the whole one."""
        sample, size = self.sample, self.operator.n_centers
        sketch = sample.at_most(sketch_size(size), rng)
        if sketch is not sample:
            gram = feature_gram(self.operator, sketch, self.means, self.basis)
            gram *= sample.weights.sum() / sketch.weights.sum()
            # The whole Gram matrix costs about as much as this many passes.
            patience = min(15 + int(0.012 * size / self.operator.cost), max_steps)
            solution = self.solve(gram, ridge, tol, patience, progress)
            if solution.converged or patience == max_steps:
                return solution
            max_steps -= patience
        gram = feature_gram(self.operator, sample, self.means, self.basis)
        return self.solve(gram, ridge, tol, max_steps, progress)

    def solve(
        self, gram: Floats, ridge: float, tol: float, max_steps: int, progress: Progress
    ) -> Solution:
        """Conjugate gradients, with one pass over the rows for each step."""
        weights, means = self.sample.weights[:, None], self.means
        # Centring leaves rounding in directions that only a ridge keeps out of the solution.
        ridge = max(ridge, 1e-20 * float(weights.sum() * (self._in_basis(means) ** 2).sum()))

        place = self.operator.place
        placed_weights, placed_means = place(weights), place(means)

        def multiply(u: Floats) -> Floats:
            coef = place(self._coef(u))
            level = placed_means @ coef

            def term(rows: slice, K: Array) -> Floats:
                fitted = placed_weights[rows] * (K @ coef - level)
                return fitted.T @ K - fitted.sum(axis=0)[:, None] * placed_means

            sums = self.operator.sum_over_blocks(self.sample.points, term, 0.3)
            return self._in_basis(sums.T) + ridge * u

        def is_done(gains: Floats, gaps: Floats) -> bool:
            left = np.maximum(self.totals - gains, 0)
            targets = tol * (left + 1e-6 * self.totals)
            progress.record(float(left.sum()), gaps.sum(), targets.sum())
            return bool((gaps <= targets).all())

        factor = Factor.with_jitter(gram.copy, ridge)
        right = self._in_basis(self.moments)
        u, converged = conjugate_gradients(multiply, factor.solve, right, is_done, max_steps)
        coef = self._coef(u)
        return Solution(coef, self.mean_y - means @ coef, converged)


def solve_in_one_pass(
    operator: Operator, sample: Sample, intercept: bool, basis: Basis | None, ridge: float
) -> tuple[Solution, float] | None:
    """`Regression`'s solution and objective, if K'WK is cheap and its rounding cannot matter."""
    m, weights, total = operator.n_centers, sample.weights, float(sample.weights.sum())
    if m > FEW_CENTERS or not operator.form.falls_with_distance:
        return None
    transform = np.eye(m) if basis is None else basis.transform
    # No kernel value exceeds 1, so this bounds the rounding of the system's matrix.
    if not 1e-16 * total * np.square(transform).sum() < HARMLESS * ridge:
        return None
    mean_y, roots = intercept * sample.mean_y(), np.sqrt(weights)[:, None]
    columns = np.empty((len(sample), 1 + len(mean_y)))
    columns[:, :1], columns[:, 1:] = roots, roots * (sample.y - mean_y)
    is_even = roots.min() == 1 == roots.max()

    def term(rows: slice, K: Array) -> Floats:
        if not is_even:
            K *= roots[rows]
        return np.vstack([K.T @ K, columns[rows].T @ K])

    sums = operator.sum_over_blocks(sample.points, term, 0.015 * m)
    means = intercept * sums[m] / total
    gram = transform.T @ (sums[:m] - total * np.outer(means, means)) @ transform
    residuals = columns[:, 1:]
    right = transform.T @ (sums[m + 1 :].T - np.outer(means, columns[:, 0] @ residuals))
    u = Factor.with_jitter(gram.copy, ridge).solve(right)
    coef, left = transform @ u, np.einsum("ij,ij", residuals, residuals) - np.vdot(u, right)
    return Solution(coef, mean_y - means @ coef), max(float(left), 0)


def pseudo_inverse_solution(operator: Operator, sample: Sample, intercept: bool) -> Solution:
    """The least squares solution of least norm, counting the intercept, by QR of [1, K, y]."""
    size = intercept + operator.n_centers
    upper = np.zeros((size + sample.y.shape[1],) * 2, order="F")
    for start in range(0, len(sample), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        block = np.ones((len(sample.y[rows]), len(upper)), order="F")
        block[:, int(intercept) : size] = operator.matrix(sample.points[rows])
        block[:, size:] = sample.y[rows]
        block *= np.sqrt(sample.weights[rows, None])
        with threaded_blas(2 * len(block) * upper.size):
            upper = lapack.dtpqrt(0, min(64, size), upper, block, overwrite_a=1, overwrite_b=1)[0]
    cutoff = np.finfo(float).eps * max(size, 16)
    with threaded_blas(4 * size**3):
        x = lstsq(upper[:size, :size], upper[:size, size:], cutoff, check_finite=False)[0]
    return Solution(x[int(intercept) :], intercept * x[0])
