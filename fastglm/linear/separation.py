"""Separation: directions in which the likelihood rises for ever."""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from fastglm.backends.parts import each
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
from fastglm.linear.problem import Problem, offset_of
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
    if problem.likelihood.y_width > 1:
        return NO_COLUMNS
    sample = problem.data.sample(0)
    if sample is not problem.data:
        # More rows only widen ranges, so outcomes that overlap in a sample overlap in the whole.
        splits, _ = _compare_ranges(replace(problem, data=sample))
        if not splits[1:].any():
            return NO_COLUMNS
    splits, varies = _compare_ranges(problem)
    return np.flatnonzero(splits & varies)


_merge_ranges = each(np.minimum, np.maximum, add, add)


def _ranges(problem: Problem) -> tuple[Floats, ...]:
    """By outcome: each column's least and greatest stored value, how many it has, and the rows."""
    matrix, y = problem.data.matrix, problem.y
    coupled, ordered = problem.likelihood.coupled, problem.likelihood.ordered
    n_groups = problem.likelihood.predictors if coupled else 3
    n_groups = problem.likelihood.n_cuts + 2 if ordered else n_groups

    def new() -> tuple[Floats, Floats]:
        ranges = np.zeros((3, n_groups, matrix.n_columns))
        ranges[0], ranges[1] = np.inf, -np.inf
        return ranges, np.zeros(n_groups)

    def widen(state: tuple[Floats, Floats], start: int, stop: int) -> None:
        part = y[start:stop]
        if not (coupled or ordered):
            # 0: the mean may fall for ever; 2: it may rise for ever; 1: it must stay.
            part = (part > 0).view(np.int8) + (_reaches_one(problem) & (part == 1))
        groups = part.astype(np.intp)
        widen_ranges(matrix, groups, state[0], start, stop)
        state[1][:] += np.bincount(groups, minlength=n_groups)

    row_cost = 5 + matrix.n_dense + 2 * matrix.entries_per_row
    shares = share_out(len(y), row_cost, new, widen, state_cost=6 * n_groups * matrix.n_columns)
    return reduce(_merge_ranges, ((*ranges, sizes) for ranges, sizes in shares))


def _compare_ranges(problem: Problem) -> tuple[Mask, Mask]:
    """For each column, whether some outcome lies wholly to one side, and whether it varies."""
    coupled, ordered = problem.likelihood.coupled, problem.likelihood.ordered
    ranges: Any = problem.data.parts.reduce(problem.by_part(_ranges), _merge_ranges)
    low, high, stored, sizes = ranges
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
    data, n_rows = problem.data, problem.data.matrix.n_rows
    if problem.likelihood.ordered:
        return _left_by_sides(problem, x, certainty)
    limits = x, certainty, problem.mean_y(), data.total_weight / n_rows
    if problem.likelihood.coupled:
        return _left_by_classes(problem, data.rebuild(problem.by_part(_doubtful_classes, *limits)))
    keep_doubtful = problem.by_part(_doubtful_rows, *limits)
    sample = data.sample(4 * len(problem.columns))
    if sample is not data and data.matrix.n_columns <= MAX_MATRIX_SIZE:
        # If the doubtful rows of a sample determine every coefficient, so do those of the whole.
        doubtful = sample.rebuild(keep_doubtful)
        if doubtful.matrix.n_rows and not find_aliased(doubtful, problem.columns, rounding).any():
            return NO_COLUMNS
    doubtful = data.rebuild(keep_doubtful)
    if doubtful.matrix.n_rows == n_rows:
        return NO_COLUMNS
    if not doubtful.matrix.n_rows:
        return problem.columns[problem.intercept :]
    if data.matrix.n_columns > MAX_MATRIX_SIZE:
        return _left_without_matrix(problem, doubtful.moments(DIAGONAL)[1], doubtful.matrix.n_rows)
    gram = doubtful.moments(FULL)[0]
    aliased = find_aliased(doubtful, problem.columns, rounding, gram)
    if not aliased.any():
        return NO_COLUMNS
    factor = Cholesky(gram, problem.columns[~aliased])
    return involved_columns(problem, null_combinations(gram, factor, problem.columns[aliased]))


def _require_room(problem: Problem) -> None:
    n_bytes = 32 * len(problem.y) * problem.likelihood.predictors
    require_memory(n_bytes, "The search for separation", "Set alpha above 0 to skip it.")


def _certain(
    problem: Problem, x: Floats, certainty: float, usual: Floats, mean_weight: float
) -> Mask:
    """Which rows' outcomes are certain; for softmax, which classes each row has ruled out."""
    _require_room(problem)
    data, y = problem.data, problem.y
    means, limit = data.predict(problem.likelihood, x, MEAN), np.array(certainty)
    if data.weights is not None:
        # The solver leaves light rows less converged.
        limit = np.minimum(certainty * mean_weight / data.weights, 1e-2)
    if problem.likelihood.coupled:
        absent = y[:, None] != np.arange(len(usual)) if y.ndim == 1 else y == 0
        return absent & (means < limit[..., None] * usual)
    certain = (y == 0) & (means < limit * usual)
    if _reaches_one(problem):
        certain |= (y == 1) & (1 - means < limit * (1 - usual))
    return certain


def _doubtful_rows(problem: Problem, *limits: Any) -> Data:
    certain = _certain(problem, *limits)
    return problem.data.take(np.flatnonzero(~certain)) if certain.any() else problem.data


def _doubtful_classes(problem: Problem, *limits: Any) -> Data:
    # At zero coefficients, this offset makes the remaining classes equally likely.
    return replace(problem.data, offset=np.where(_certain(problem, *limits), -1000.0, 0.0))


def _left_by_classes(problem: Problem, doubtful: Data) -> Indices:
    """The same for softmax, where it is a class within a row that can be ruled out."""
    n_certain = doubtful.parts.reduce(lambda part: np.count_nonzero(offset_of(part)))
    if not n_certain:
        return NO_COLUMNS
    matrix, k = problem.data.matrix, problem.likelihood.predictors
    zeros = np.zeros(k * matrix.n_columns)
    if len(zeros) > MAX_MATRIX_SIZE:
        diagonal = doubtful.sums(problem.likelihood, zeros, DIAGONAL).curvature[1]
        return _left_without_matrix(problem, diagonal, matrix.n_rows - n_certain / (k - 1))

    # Holding the first class still removes the freedom that every softmax has.
    order = (problem.columns[:, None] * k + np.arange(1, k)).ravel()
    hessian = softmax_hessian(doubtful.sums(problem.likelihood, zeros, FULL).curvature, k, False)
    factor = Cholesky(hessian, order, floor=1e-11, drop=True)
    return _left_undetermined(problem, hessian, factor, order)


def _left_by_sides(problem: Problem, x: Floats, certainty: float) -> Indices:
    """The same for ordered classes, where each of a row's two thresholds can be ruled out."""
    sample = problem.data.sample(4 * len(x))
    for data in [sample] if sample is problem.data else [sample, problem.data]:
        sides = problem.by_part(_doubtful_sides, x, certainty / data.matrix.n_rows)
        hessian, n_doubtful = data.parts.reduce(sides, each(add))
        if len(x) > MAX_MATRIX_SIZE:
            return _left_without_matrix(problem, hessian, n_doubtful)
        factor = Cholesky(hessian, problem.free, floor=1e-11, drop=True)
        if factor.least_pivot >= 1e-11:
            return NO_COLUMNS
    return _left_undetermined(problem, hessian, factor, problem.free)


def _doubtful_sides(problem: Problem, x: Floats, least_pull: float) -> tuple[Floats, float]:
    """The Hessian, or just its diagonal, if each side that pulls had weight 1; and their number."""
    _require_room(problem)
    data, y, n_cuts = problem.data, problem.y, problem.likelihood.n_cuts
    pulls = abs(data.row_terms(problem.likelihood, x).coupling[[UPPER, LOWER]])
    upper, lower = (pulls >= np.minimum(least_pull, 1e-2 * data.shares())).astype(np.float64)
    both = upper + lower
    if len(x) > MAX_MATRIX_SIZE:
        return Data(data.matrix, None, both, None, 1.0).moments(DIAGONAL)[1], both.sum()
    border = -by_cut(y, upper, lower, n_cuts)
    corner = among_cuts(y, upper, lower, 0 * upper, n_cuts)
    return bordered_gram(data.matrix, both, border, corner), both.sum()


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
