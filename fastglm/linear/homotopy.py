"""Runs of falling alphas, each solved from the last: the choice of solver, and of the alphas."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastglm.core.errors import InputError
from fastglm.core.resources import fits_in_memory, require_memory
from fastglm.core.types import Floats
from fastglm.linear._passes import DIAGONAL, NO_CURVATURE
from fastglm.linear.dual import DualRidge, suits_dual
from fastglm.linear.fitting import fit_penalised
from fastglm.linear.objectives import HessianObjective
from fastglm.linear.orthant_solver import OrthantSolver, suits_orthants, try_orthants
from fastglm.linear.problem import Problem
from fastglm.linear.proximal import MatrixSolver, ProximalNewton, Solution
from fastglm.linear.strategy import CHEAP_HESSIAN, MAX_MATRIX_SIZE, Settings
from fastglm.linear.working_set import ColumnSolver
from fastglm.optim.objective import Minimum, NotFinite, Point

# A lone fit on many columns comes down from the largest alpha in rough steps of this ratio.
STEP_RATIO = 0.3
MAX_ROUGH_STEPS = 8
ROUGH_TOLERANCE = 1e-4
# The last alpha of a lasso path over its first, as in glmnet.
TALL_RATIO, WIDE_RATIO = 1e-4, 1e-2
# A ridge path runs between these multiples of the curvature.
RIDGE_RANGE = (1e2, 1e-5)
# Up to this size, a Hessian from each partition is cheaper than the passes that it saves.
MAX_PARTITIONED_MATRIX = 1024


def _suits_matrix(problem: Problem, n_alphas: int) -> bool:
    hessian, matrix = HessianObjective(problem), problem.data.matrix
    stored = matrix.n_rows * (matrix.n_dense + matrix.entries_per_row)
    sweeps_are_cheaper = hessian.size * matrix.n_columns <= max(2 * stored, 10_000)
    return (
        sweeps_are_cheaper
        and hessian.size <= MAX_MATRIX_SIZE
        and hessian.curvature_cost <= 2 * CHEAP_HESSIAN * math.sqrt(n_alphas)
        and fits_in_memory(2 * hessian.n_bytes)
    )


def _solver(
    problem: Problem, settings: Settings, start: Floats | None, n_alphas: int
) -> ProximalNewton:
    solver: ProximalNewton
    if _suits_matrix(problem, n_alphas):
        solver = MatrixSolver(problem, settings, start)
    elif not problem.data.is_partitioned:
        return ColumnSolver(problem, settings, start)
    elif problem.bounds is None and HessianObjective(problem).size > MAX_PARTITIONED_MATRIX:
        solver = OrthantSolver(problem, settings, start)  # partitions cannot hand out columns
    else:
        hessian = HessianObjective(problem)
        what = f"A fit of {hessian.size:,} bounded coefficients on Dask"
        require_memory(2 * hessian.n_bytes, what, "Use fewer columns, or no bounds.")
        solver = MatrixSolver(problem, settings, start)
    if not solver.loses_digits:
        return solver
    if problem.data.is_partitioned:
        raise InputError(
            "A sparse column of X is nearly constant, as years or times are, and on Dask a lasso, "
            "bounds or a path cannot tell it from the intercept. Subtract its mean, or drop it."
        )
    return ColumnSolver(problem, settings, start)


def solve_by_coordinates(
    problem: Problem, settings: Settings, start: Floats | None, check_rank: bool = False
) -> Minimum:
    """As `strategy.solve`, for a lasso or bounds. Coordinate descent never checks the rank."""
    by_passes = suits_orthants(problem) and not _suits_matrix(problem, 1)
    found = try_orthants(problem, settings, start) if by_passes else None
    if found is None:
        found = _sweep(problem, settings, start)
    elif not found[0].converged:
        found = _sweep(problem, replace(settings, max_iter=settings.steps_left or 1), found[0].x)
    (x, value, loss, converged), scale = found
    if problem.is_least_squares and loss < 1e-3 * scale:
        # The model's value is a difference of sums of squares, which has lost digits by here.
        value = problem.data.sums(problem.likelihood, x, NO_CURVATURE).loss + problem.penalty(x)
    settings.progress.record(value)
    return Minimum(x, value, converged, Point(x, value, x[:0]), scale)


def _sweep(problem: Problem, settings: Settings, start: Floats | None) -> tuple[Solution, float]:
    """The solution, and the scale of the objective."""
    solver = _solver(problem, settings, start, 1)
    if isinstance(solver, ColumnSolver) and start is None and problem.lasso is not None:
        solver.settings, exact = settings.quiet("auto"), solver.tolerance
        steps = solver.largest_alpha() * STEP_RATIO ** np.arange(1, MAX_ROUGH_STEPS)
        solver.tolerance = replace(exact, relative=max(ROUGH_TOLERANCE, exact.relative))
        list(solver.follow(steps[steps > 1.5].tolist()))
        solver.settings, solver.tolerance = settings, exact
    return next(solver.follow([1.0])), solver.tolerance.scale


class Homotopy:
    """A problem whose penalties are those of alpha = 1."""

    def __init__(self, problem: Problem, settings: Settings, n_alphas: int) -> None:
        self.problem, self.settings, self.n_alphas = problem, settings, n_alphas
        self.solver: ProximalNewton | None = None
        self.largest = 0.0
        by_coordinates = not problem.is_smooth or (
            settings.solver == "auto" and _suits_matrix(problem, n_alphas)
        )
        if by_coordinates and settings.rule is None:
            self._start_solver()

    def _start_solver(self) -> None:
        self.solver = _solver(self.problem, self.settings.quiet("auto"), None, self.n_alphas)
        if self.problem.lasso is not None:
            self.largest = self.solver.largest_alpha()

    def default_alphas(self) -> Floats:
        problem, data = self.problem, self.problem.data
        if problem.lasso is not None:
            if self.solver is None:
                self._start_solver()
            # A little above the first column's entry, where rounding cannot let it in.
            first = self.largest * (1 + 1e-7) or 1.0
            wide = data.matrix.n_rows < len(problem.columns)
            return np.geomspace(first, first * (WIDE_RATIO if wide else TALL_RATIO), self.n_alphas)
        assert problem.ridge is not None
        sums = data.sums(problem.likelihood, problem.null_start(), DIAGONAL)
        linear, squares = sums.curvature[:, :, 0]
        spreads = squares - problem.intercept * linear**2 / max(squares[0], 1e-300)
        if not np.isfinite(spreads).all():
            raise NotFinite
        ridge = problem.ridge[:: problem.likelihood.predictors]
        used = problem.columns[ridge[problem.columns] > 0]
        # About the mean of the Hessian's non-zero eigenvalues, in units of the ridge.
        typical = (spreads[used] / ridge[used]).sum() / max(min(len(used), data.matrix.n_rows), 1)
        return np.geomspace(*RIDGE_RANGE, self.n_alphas) * (typical if typical > 0 else 1.0)

    def follow(self, alphas: Sequence[float]) -> Iterator[Solution]:
        if self.solver is not None and self.settings.rule is None:
            yield from self.solver.follow(alphas)
            return
        problem, x = self.problem, None
        assert problem.ridge is not None
        if self.settings.solver == "auto" and suits_dual(problem):
            dual = DualRidge(problem)
            resolved = [alpha for alpha in alphas if dual.resolves(alpha)]
            yield from (Solution(*solution, True) for solution in dual.follow(resolved))
            alphas = alphas[len(resolved) :]
        for alpha in alphas:
            lasso = None if problem.lasso is None else alpha * problem.lasso
            here = replace(problem, ridge=alpha * problem.ridge, lasso=lasso)
            settings = replace(self.settings.quiet(self.settings.solver), rule=self.settings.rule)
            minimum = fit_penalised(here, settings, x).minimum
            x = minimum.x
            yield Solution(x, minimum.value, minimum.value - here.penalty(x), minimum.converged)
