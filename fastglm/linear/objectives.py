"""A problem as the minimisers see it, under each of three models of its curvature."""

from operator import add

import numpy as np

from fastglm.backends.parts import each
from fastglm.backends.threads import parallel_map
from fastglm.core._scan import dot
from fastglm.core.types import Floats
from fastglm.design._matrix import Matrix
from fastglm.linear._diagonal import CentredDiagonal
from fastglm.linear._passes import DIAGONAL, FULL, MEAN, NO_CURVATURE, PREDICTOR, Sums
from fastglm.linear.data import Data, gram_cost, pass_cost
from fastglm.linear.problem import Problem
from fastglm.linear.triangular import TRUSTED_PIVOT, triangular_factor, triangular_solver
from fastglm.optim._cholesky import Cholesky
from fastglm.optim.objective import Fidelity, NotFinite, Point, Solve

# Nanoseconds of Python around each step, and for each size ** 3 of a Cholesky factor.
STEP_COST = 10e3
FACTOR_COST = 0.01


class PenalisedLoss:
    """The weighted mean of half the unit deviance, plus the ridge."""

    mode = NO_CURVATURE
    fidelity = Fidelity.PARTIAL
    curvature_cost: float

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def evaluate(self, x: Floats, with_curvature: bool) -> Point:
        problem = self.problem
        sums = problem.data.sums(
            problem.likelihood, x, self.mode if with_curvature else NO_CURVATURE
        )
        penalty = 0.0 if problem.ridge is None else sums.add_ridge(problem.ridge, x)
        return Point(x, sums.loss + penalty, sums.gradient, sums)

    def curvature(self, point: Point) -> Solve:
        raise NotImplementedError

    def gap_bound(self, point: Point) -> float:
        # The ridge alone curves the objective this much, whatever the data add.
        ridge, gradient = self.problem.ridge, point.gradient
        if ridge is None:
            return 0.0
        return 0.5 * dot(gradient, gradient / np.where(ridge > 0, ridge, np.inf))

    def is_clearly_regular(self, point: Point) -> bool:
        """Whether the curvature here proves that no column is aliased."""
        return False

    def _second_sums(self, point: Point) -> Floats:
        sums: Sums = point.details
        # The point may come from an earlier stage, with another model's sums.
        return (sums if sums.mode == self.mode else self.evaluate(point.x, True).details).curvature

    def _in_evaluations(self, cost: float, n_sums: float = 0) -> float:
        """For further work in a pass, which adds this many sums to those that it returns."""
        data, k = self.problem.data, self.problem.likelihood.predictors
        matrix, extra = data.matrix, data.extra_cost(0)
        plain = matrix.n_rows * pass_cost(matrix, k) + 15 * k * matrix.n_columns + STEP_COST
        return (cost + data.extra_cost(n_sums) - extra if extra else cost) / (plain + extra)


class DiagonalObjective(PenalisedLoss):
    """Needs no p x p matrix."""

    mode = DIAGONAL
    curvature_cost = 2.0

    def curvature(self, point: Point) -> Solve:
        problem = self.problem
        model = CentredDiagonal(
            self._second_sums(point), problem.free, problem.ridge, problem.likelihood.coupled
        )
        if not model.finite:
            raise NotFinite
        return model.solve


class HessianObjective(PenalisedLoss):
    """The whole Hessian, or Fisher's information where the Hessian can be indefinite."""

    mode = FULL

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        matrix, k = problem.data.matrix, problem.likelihood.predictors
        self.size, self.places = k * matrix.n_columns, problem.places
        self.fidelity = Fidelity.EXACT if problem.likelihood.exact_curvature else Fidelity.CLOSE
        rows = matrix.n_rows * k * (k + 1) / 2 * gram_cost(matrix)
        factoring = self.size**2 * (3 + FACTOR_COST * self.size)
        self.curvature_cost = self._in_evaluations(rows + factoring, self.size**2)
        # The share of that which fewer rows would not lessen.
        self.fixed_share = factoring / (rows + factoring)
        # Whether the first Hessian showed columns too alike for Cholesky. Later ones cannot
        # tell, since separation also makes pivots small.
        self._alike: bool | None = None
        self._latest: tuple[Point, Cholesky] | None = None

    @property
    def n_bytes(self) -> int:
        return 4 * 8 * self.size**2

    def is_clearly_regular(self, point: Point) -> bool:
        return self._cholesky(point).least_pivot >= TRUSTED_PIVOT

    def curvature(self, point: Point) -> Solve:
        if self._alike is None:
            self._alike = not self.is_clearly_regular(point)
            if self._alike and not np.isfinite(self._second_sums(point)).all():
                raise NotFinite
        if self._alike and self.problem.has_lone_predictor:
            return self._factor_by_qr(point)
        return self._cholesky(point).solve

    def _cholesky(self, point: Point) -> Cholesky:
        if self._latest is None or self._latest[0] is not point:
            problem, k = self.problem, self.problem.likelihood.predictors
            blocks = self._second_sums(point)
            hessian = blocks[0] if k == 1 else softmax_hessian(blocks, k, definite=True)
            self._latest = point, Cholesky(hessian, self.places, problem.ridge)
        return self._latest[1]

    def _factor_by_qr(self, point: Point) -> Solve:
        problem = self.problem
        weights = problem.by_part(row_curvatures, point.x)
        upper = triangular_factor(problem.data, problem.columns, problem.ridge, weights)
        return triangular_solver(upper, problem.columns)


def row_curvatures(problem: Problem, x: Floats) -> Floats:
    """The W of a Hessian that is X'WX."""
    eta = problem.data.predict(problem.likelihood, x, PREDICTOR)
    return problem.likelihood.derivatives(eta, problem.y, problem.data.shares())[2][:, 0]


def lower_hessian(problem: Problem, blocks: Floats) -> Floats:
    """The lower triangle in all coefficients, from the blocks of a FULL pass."""
    k = problem.likelihood.predictors
    if problem.likelihood.coupled:
        return softmax_hessian(blocks, k, definite=False)
    if k == 1:
        return blocks[0]
    return np.asarray(np.kron(blocks[0, :, : blocks.shape[1]], np.eye(k)), np.float64)


def symmetric(lower: Floats) -> Floats:
    """From a lower triangle, which may have spare columns."""
    lower = lower[:, : len(lower)]
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


def softmax_hessian(blocks: Floats, k: int, definite: bool) -> Floats:
    """The lower triangle, from the blocks of a FULL pass.

    Adding the same vector to every class changes nothing. `definite` gives that direction the
    classes' mean curvature, which leaves steps in all other directions as they were.
    """
    n_columns, classes = blocks.shape[1], np.arange(k)
    larger, smaller = np.maximum.outer(classes, classes), np.minimum.outer(classes, classes)
    block_of = larger * (larger + 1) // 2 + smaller
    blocks = blocks[:, :, :n_columns]
    if definite:
        blocks = blocks + blocks[block_of.diagonal()].sum(axis=0) / k**2
    hessian = np.empty((n_columns, k, n_columns, k))
    for a in range(k):
        hessian[:, a] = blocks[block_of[a]].transpose(1, 2, 0)
    return hessian.reshape(k * n_columns, -1)


class ClassBlockObjective(PenalisedLoss):
    """Softmax with one p x p block for each class, from the rows that are in doubt about it."""

    ROWS_PER_COLUMN = 8

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        matrix, k = problem.data.matrix, problem.likelihood.predictors
        self.sample_size = min(matrix.n_rows, max(4096, self.ROWS_PER_COLUMN * matrix.n_columns))
        self.n_bytes = 8 * ((2 * k + 4) * matrix.n_columns**2 + k * matrix.n_rows)
        self.block_cost = self.sample_size * gram_cost(matrix) + FACTOR_COST * matrix.n_columns**3
        self.solve_cost = 0.3 * matrix.n_columns**2
        self.curvature_cost = 1 + self._in_evaluations(k * self.block_cost, k * matrix.n_columns**2)
        # What applying the blocks adds to each step, in evaluations.
        self.step_cost = self._in_evaluations(2 * k * self.solve_cost)

    def curvature(self, point: Point) -> Solve:
        problem, data, k = self.problem, self.problem.data, self.problem.likelihood.predictors
        sampled = problem.by_part(_class_blocks, point.x, self.sample_size / data.matrix.n_rows)
        blocks = data.parts.reduce(sampled, each(add))
        ridge = None if problem.ridge is None else problem.ridge[::k].copy()

        def factor_class(c: int) -> Cholesky:
            block = blocks[c]
            # A sample misses rare columns, so the diagonal comes from all rows.
            floor = np.maximum(diagonal[:, c] - block.diagonal(), 0) + 1e-8 * diagonal[:, c]
            floor *= block.diagonal() < 0.5 * diagonal[:, c]
            return Cholesky(block, problem.columns, floor if ridge is None else floor + ridge, 1e-8)

        diagonal = data.sums(problem.likelihood, point.x, DIAGONAL).curvature[1]
        factors = parallel_map(factor_class, range(k), self.block_cost)

        def solve(right: Floats) -> Floats:
            by_class = np.ascontiguousarray(right.reshape(-1, k).T)
            solved = parallel_map(
                lambda c: factors[c].solve(by_class[c]), range(k), self.solve_cost
            )
            result = np.stack(solved, axis=1)
            result -= result.mean(axis=1, keepdims=True)
            return result.ravel()

        return solve


def _class_blocks(problem: Problem, x: Floats, share_of_rows: float) -> list[Floats]:
    matrix, shares = problem.data.matrix, problem.data.shares()
    probabilities = problem.data.predict(problem.likelihood, x, MEAN)
    size = max(round(share_of_rows * matrix.n_rows), 1)
    return parallel_map(
        lambda p: _sampled_gram(matrix, shares * p * (1 - p), size),
        list(probabilities.T),
        size * gram_cost(matrix),
    )


def _sampled_gram(matrix: Matrix, weights: Floats, size: int) -> Floats:
    """X'WX from rows drawn at even intervals of the cumulative weight."""
    totals = np.cumsum(weights + 1e-300)
    unit = totals[-1] / size
    rows = np.flatnonzero(np.diff(np.floor(totals / unit + 0.5), prepend=0))
    # Rows heavier than a unit are sure to be drawn, and keep their own weight.
    sample = Data.of(matrix.take(rows), weights=np.maximum(weights[rows], unit))
    gram = sample.moments(FULL)[0]
    gram *= sample.total_weight
    return gram
