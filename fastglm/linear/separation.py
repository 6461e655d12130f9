"""Separation: directions in which the likelihood rises for ever."""

from dataclasses import replace

import numpy as np

from fastglm.backends.threads import share_out
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats, Indices, Mask
from fastglm.design._tile import widen_ranges
from fastglm.families._likelihoods import LOWER, UPPER
from fastglm.families.links import LINKS
from fastglm.linear._passes import DIAGONAL, FULL, MEAN
from fastglm.linear.aliasing import find_aliased, null_combinations
from fastglm.linear.data import Data
from fastglm.linear.objectives import softmax_hessian
from fastglm.linear.problem import Problem
from fastglm.linear.strategy import MAX_MATRIX_SIZE
from fastglm.linear.thresholds import among_cuts, bordered_gram, by_cut
from fastglm.optim._cholesky import Cholesky

NO_COLUMNS = np.zeros(0, dtype=np.intp)


def can_separate(problem: Problem) -> bool:
    return problem.likelihood.coupled or (
        problem.distribution.reaches_low and LINKS[problem.link].unitless
    )


def _reaches_one(problem: Problem) -> bool:
    return problem.distribution.high == 1 == LINKS[problem.link].high


def separating_alone(problem: Problem) -> Indices:
    """The columns that, by one threshold on their own values, split off an outcome."""
    if problem.y.ndim > 1:
        return NO_COLUMNS
    sample = problem.data.sample(0)
    if sample is not problem.data:
        # More rows only widen ranges, so outcomes that overlap in a sample overlap in the whole.
        splits, _ = _compare_ranges(replace(problem, data=sample))
        if not splits[1:].any():
            return NO_COLUMNS
    splits, varies = _compare_ranges(problem)
    return np.flatnonzero(splits & varies)


def _compare_ranges(problem: Problem) -> tuple[Mask, Mask]:
    """For each column, whether some outcome lies wholly to one side, and whether it varies."""
    matrix, y = problem.data.matrix, problem.y
    coupled, ordered = problem.likelihood.coupled, problem.likelihood.ordered
    n_groups = problem.likelihood.predictors if coupled else 3
    n_groups = problem.likelihood.n_cuts + 2 if ordered else n_groups

    def new() -> tuple[Floats, Floats]:
        ranges = np.zeros((3, n_groups, matrix.n_columns))
        ranges[0], ranges[1] = np.inf, -np.inf
        return ranges, np.zeros(n_groups)

    def add(state: tuple[Floats, Floats], start: int, stop: int) -> None:
        part = y[start:stop]
        if not (coupled or ordered):
            # 0: the mean may fall for ever; 2: it may rise for ever; 1: it must stay.
            part = (part > 0).view(np.int8) + (_reaches_one(problem) & (part == 1))
        groups = part.astype(np.intp)
        widen_ranges(matrix, groups, state[0], start, stop)
        state[1][:] += np.bincount(groups, minlength=n_groups)

    row_cost = 5 + matrix.n_dense + 2 * matrix.entries_per_row
    shares = share_out(len(y), row_cost, new, add, state_cost=6 * n_groups * matrix.n_columns)
    (low, high, stored), sizes = shares[0]
    for (other_low, other_high, other_stored), other_sizes in shares[1:]:
        low, high = np.minimum(low, other_low), np.maximum(high, other_high)
        stored, sizes = stored + other_stored, sizes + other_sizes
    has_zeros = stored < sizes[:, None]
    low, high = np.where(has_zeros & (low > 0), 0, low), np.where(has_zeros & (high < 0), 0, high)

    if ordered:
        varies = low.min(axis=0) < high.max(axis=0)
        return _ascends(low, high) | _ascends(low[::-1], high[::-1]), varies
    if coupled:
        rest_low, rest_high = _least_of_others(low), -_least_of_others(-high)
    else:
        rest_low, rest_high = low[1:].min(axis=0), high[1:].max(axis=0)
        low, high = low[:2].min(axis=0, keepdims=True), high[:2].max(axis=0, keepdims=True)
    varies = np.minimum(low, rest_low).min(axis=0) < np.maximum(high, rest_high).max(axis=0)
    if problem.intercept:
        return ((high <= rest_low) | (rest_high <= low)).any(axis=0), varies
    splits = ((high <= 0) & (rest_low >= 0)) | ((rest_high <= 0) & (low >= 0))
    splits[:, 0] = False
    return splits.any(axis=0), varies


def _ascends(low: Floats, high: Floats) -> Mask:
    """Whether no class of a column's values reaches above a later class."""
    return np.asarray((np.maximum.accumulate(high)[:-1] <= low[1:]).all(axis=0))


def _least_of_others(values: Floats) -> Floats:
    least, second = np.partition(values, 1, axis=0)[:2]
    return np.where(values == least, second, least)


def left_to_certain_rows(problem: Problem, x: Floats, certainty: float, rounding: float) -> Indices:
    """The columns whose coefficients only rows with all but certain outcomes have a say in.

    Near the optimum, that is what separation looks like. An outcome counts as certain if the
    alternative's fitted mean is below `certainty` times its usual one.
    """
    data, y, k = problem.data, problem.y, problem.likelihood.predictors
    require_memory(32 * len(y) * k, "The search for separation", "Set alpha above 0 to skip it.")
    if problem.likelihood.ordered:
        return _left_by_sides(problem, x, certainty)
    means = data.predict(problem.likelihood, x, MEAN)
    usual, limit = problem.mean_y(), np.array(certainty)
    if data.weights is not None:
        # The solver leaves light rows less converged.
        limit = np.minimum(certainty * data.weights.mean() / data.weights, 1e-2)
    if problem.likelihood.coupled:
        absent = y[:, None] != np.arange(k) if y.ndim == 1 else y == 0
        return _left_by_classes(problem, absent & (means < limit[..., None] * usual))
    certain = (y == 0) & (means < limit * usual)
    if _reaches_one(problem):
        certain |= (y == 1) & (1 - means < limit * (1 - usual))
    slopes = problem.columns[problem.intercept :]
    if not certain.any():
        return NO_COLUMNS
    if certain.all():
        return slopes
    doubtful = data.take(np.flatnonzero(~certain))
    if data.matrix.n_columns > MAX_MATRIX_SIZE:
        return _left_without_matrix(problem, doubtful.moments(DIAGONAL)[1], len(y) - certain.sum())
    sample = doubtful.sample(4 * len(problem.columns))
    for rows in [doubtful] if sample is doubtful else [sample, doubtful]:
        gram = rows.moments(FULL)[0]
        aliased = find_aliased(rows, problem.columns, rounding, gram)
        if not aliased.any():
            return NO_COLUMNS
    factor = Cholesky(gram, problem.columns[~aliased])
    return involved_columns(problem, null_combinations(gram, factor, problem.columns[aliased]))


def _left_by_classes(problem: Problem, certain: Mask) -> Indices:
    """The same for softmax, where it is a class within a row that can be ruled out."""
    if not certain.any():
        return NO_COLUMNS
    data, k = problem.data, problem.likelihood.predictors
    # At zero coefficients, this offset makes the remaining classes equally likely.
    doubtful = replace(data, offset=np.where(certain, -1000.0, 0.0))
    zeros = np.zeros(k * data.matrix.n_columns)
    if len(zeros) > MAX_MATRIX_SIZE:
        diagonal = doubtful.sums(problem.likelihood, zeros, DIAGONAL).curvature[1]
        return _left_without_matrix(
            problem, diagonal, (certain.size - certain.sum() - len(certain)) / (k - 1)
        )

    # Holding the first class still removes the freedom that every softmax has.
    order = (problem.columns[:, None] * k + np.arange(1, k)).ravel()
    hessian = softmax_hessian(doubtful.sums(problem.likelihood, zeros, FULL).curvature, k, False)
    factor = Cholesky(hessian, order, floor=1e-11, drop=True)
    return _left_undetermined(problem, hessian, factor, order)


def _left_by_sides(problem: Problem, x: Floats, certainty: float) -> Indices:
    """The same for ordered classes, where each of a row's two thresholds can be ruled out."""
    n_cuts, sample = problem.likelihood.n_cuts, problem.data.sample(4 * len(x))
    for data in [sample] if sample is problem.data else [sample, problem.data]:
        assert data.y is not None
        pulls = abs(data.row_terms(problem.likelihood, x).coupling[[UPPER, LOWER]])
        shares = data.shares()
        limit = np.minimum(certainty / len(shares), 1e-2 * shares)
        upper, lower = (pulls >= limit).astype(np.float64)
        if len(x) > MAX_MATRIX_SIZE:
            diagonal = Data.of(data.matrix, weights=upper + lower + 1e-300).moments(DIAGONAL)[1]
            return _left_without_matrix(
                problem, diagonal * (diagonal > 1e-200), (upper + lower).sum()
            )
        border = -by_cut(data.y, upper, lower, n_cuts)
        corner = among_cuts(data.y, upper, lower, 0 * upper, n_cuts)
        hessian = bordered_gram(data.matrix, upper + lower, border, corner)
        factor = Cholesky(hessian, problem.free, floor=1e-11, drop=True)
        if factor.least_pivot >= 1e-11:
            return NO_COLUMNS
    return _left_undetermined(problem, hessian, factor, problem.free)


def _left_undetermined(
    problem: Problem, hessian: Floats, factor: Cholesky, order: Indices
) -> Indices:
    # Columns that are nearly alike in all rows prove nothing.
    alike = np.zeros(problem.data.matrix.n_columns, dtype=bool)
    alike[problem.columns] = Cholesky(problem.data.moments(FULL)[0], problem.columns).pivots < 1e-9
    dropped = order[(factor.pivots < 1e-11) & ~alike[order // problem.likelihood.predictors]]
    if not len(dropped):
        return NO_COLUMNS
    return involved_columns(problem, null_combinations(hessian, factor, dropped))


def _left_without_matrix(problem: Problem, diagonal: Floats, n_doubtful: float) -> Indices:
    """Without X'X, only a lack of rows, overall or in one column, can be seen."""
    slopes = problem.columns[problem.intercept :]
    used = slopes[problem.data.moments(DIAGONAL)[1, slopes, 0] > 0]
    return used if n_doubtful < len(used) else used[(diagonal[used] == 0).any(axis=1)]


def involved_columns(problem: Problem, directions: Floats) -> Indices:
    """The columns that take a real part in any of these directions."""
    data: Data = problem.data
    means, squares = data.moments(DIAGONAL)[:, :, 0]
    spreads = np.sqrt(np.maximum(squares - problem.intercept * means**2, 0))
    sizes = abs(directions).reshape(len(spreads), -1, directions.shape[1]).max(axis=1)
    sizes *= spreads[:, None]
    sizes[0] = 0
    return np.flatnonzero((sizes > 1e-6 * sizes.max(axis=0)).any(axis=1))
