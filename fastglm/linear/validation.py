"""The choice of alpha by cross-validation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from threading import Event
from typing import Any

import numpy as np

from fastglm.backends.threads import parallel_map
from fastglm.core._scan import dot
from fastglm.core.checks import as_array
from fastglm.core.errors import InputError, ParameterError
from fastglm.core.types import Floats, Indices
from fastglm.families.distributions import BINOMIAL
from fastglm.linear._passes import FULL, NO_CURVATURE
from fastglm.linear.data import Data, gram_cost, pass_cost
from fastglm.linear.homotopy import Homotopy
from fastglm.linear.objectives import symmetric
from fastglm.linear.parameters import FOLDS
from fastglm.linear.paths import warn_of_short_fits
from fastglm.linear.problem import Problem

# The rows to train on and those to score, as positions among the problem's rows.
Split = tuple[Indices, Indices]


@dataclass
class CrossValidation:
    """Held-out mean deviance along falling values of alpha."""

    alphas: Floats
    deviances: Floats
    std_errors: Floats
    # (folds, alphas)
    fold_deviances: Floats

    @property
    def alpha_min(self) -> float:
        return float(self.alphas[self.deviances.argmin()])

    @property
    def alpha_1se(self) -> float:
        """The largest alpha whose deviance is within one standard error of the least."""
        best = self.deviances.argmin()
        limit = self.deviances[best] + np.nan_to_num(self.std_errors[best], posinf=0)
        return float(self.alphas[np.argmax(self.deviances <= limit)])


def _has_classes(problem: Problem) -> bool:
    likelihood, y = problem.likelihood, problem.y
    if problem.distribution is BINOMIAL:
        return bool((y * (1 - y) == 0).all())
    return y.ndim == 1 and (likelihood.coupled or likelihood.ordered)


def stratified_splits(problem: Problem, n_folds: int, rng: np.random.Generator) -> list[Split]:
    """Shuffle the rows, sort them by y, and deal each run of `n_folds` out in a random order."""
    y, n_rows = problem.y, len(problem.y)
    if n_rows < n_folds:
        raise InputError(f"cv={n_folds} needs as many rows, but there are {n_rows} sample(s).")
    order, folds = rng.permutation(n_rows), np.empty(n_rows, dtype=np.intp)
    order = order[np.argsort((y if y.ndim == 1 else y.argmax(axis=1))[order], kind="stable")]
    dealt = np.resize(np.arange(n_folds), (-(-n_rows // n_folds), n_folds))
    if _has_classes(problem):
        # Dealt strictly in turn, a class of two rows lands in two folds; one row is never held out.
        classes = y.astype(np.intp)
        folds[order] = dealt.ravel()[:n_rows]
        folds[np.bincount(classes)[classes] == 1] = -1
    else:
        folds[order] = rng.permuted(dealt, axis=1).ravel()[:n_rows]
    splits = [(np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in range(n_folds)]
    return [split for split in splits if len(split[1])]


def given_splits(cv: Any, X: Any, y: Any, n_rows: int, present: Indices | None) -> list[Split]:
    """From a scikit-learn splitter or a list of (train, test), which number the rows of X."""
    pairs: Iterable[Any] = cv.split(X, y) if hasattr(cv, "split") else cv
    position = np.arange(n_rows)
    if present is not None:
        position[:] = -1
        position[present] = np.arange(len(present))

    def among_present(rows: Any) -> Indices:
        positions = position[as_array(rows, "cv")]
        return positions[positions >= 0]

    try:
        splits = [(among_present(train), among_present(test)) for train, test in pairs]
    except (IndexError, TypeError, ValueError) as error:
        raise ParameterError(
            f"cv must give pairs of train and test rows of X, but: {error}. For groups, pass "
            "cv=list(splitter.split(X, y, groups))."
        ) from error
    splits = [split for split in splits if len(split[0]) and len(split[1])]
    if not splits:
        raise ParameterError("cv gave no split with rows on both sides. Is it a spent generator?")
    return splits


def splits_for(
    cv: Any, problem: Problem, X: Any, y: Any, n_rows: int, rng: np.random.Generator
) -> list[Split]:
    if cv is None or isinstance(cv, Integral):
        return stratified_splits(problem, FOLDS if cv is None else int(cv), rng)
    return given_splits(cv, X, y, n_rows, problem.data.matrix.rows)


def _rows_of(data: Data, rows: Indices) -> Data:
    """A row that is listed k times gets k times its weight."""
    counts = np.bincount(rows, minlength=data.matrix.n_rows)
    distinct = np.flatnonzero(counts)
    part = data.take(distinct)
    if len(distinct) == len(rows):
        return part
    weights = counts[distinct] * (1.0 if part.weights is None else part.weights)
    return Data.of(part.matrix, part.y, weights.astype(np.float64), part.offset)


def _loss_of(problem: Problem, n_uses: int) -> Callable[[Floats], float]:
    """The mean loss as a function of the coefficients."""
    data, matrix = problem.data, problem.data.matrix
    by_passes = n_uses * matrix.n_rows * pass_cost(matrix, 1)
    by_gram = matrix.n_rows * gram_cost(matrix) + n_uses * matrix.n_columns**2

    def by_pass(x: Floats) -> float:
        return data.sums(problem.likelihood, x, NO_CURVATURE).loss

    if not (problem.is_least_squares and problem.has_lone_predictor and by_gram < by_passes / 2):
        return by_pass
    origin = problem.null_start()
    sums = data.sums(problem.likelihood, origin, FULL)
    gram = symmetric(sums.curvature[0])

    def by_expansion(x: Floats) -> float:
        loss = sums.loss + dot(
            x - origin, sums.gradient + 0.5 * np.einsum("ij,j", gram, x - origin)
        )
        return loss if loss > 1e-6 * sums.loss else by_pass(x)  # else the difference lacks digits

    return by_expansion


def cross_validate(whole: Homotopy, alphas: Floats, splits: list[Split]) -> CrossValidation:
    problem, settings, short = whole.problem, whole.settings, []
    # An error or Ctrl-C in one fold stops the other threads at their next alpha.
    abandoned = Event()

    def follow(split: Split) -> tuple[list[float], float]:
        train, test = (_rows_of(problem.data, rows) for rows in split)
        fold, deviances = replace(problem, data=train), []
        _require_every_class(fold)
        loss_at = _loss_of(replace(problem, data=test), len(alphas))
        for at, solution in enumerate(
            Homotopy(fold, settings, len(alphas)).follow(alphas.tolist())
        ):
            if abandoned.is_set():
                break
            deviances.append(2 * loss_at(solution.x))
            if not solution.converged:
                short.append(alphas[at])
            if split is splits[0]:
                settings.progress.record(solution.value, done=(at + 1) / len(alphas))
        return deviances, test.total_weight

    def score(split: Split) -> tuple[list[float], float]:
        try:
            return ([], 0.0) if abandoned.is_set() else follow(split)
        except BaseException:
            abandoned.set()
            raise

    # The Python around small fits holds the interpreter's lock, so only large ones get threads.
    matrix = problem.data.matrix
    cost = len(alphas) * matrix.n_rows * pass_cost(matrix, problem.likelihood.predictors) / 100
    try:
        scores = parallel_map(score, splits, cost)
    finally:
        abandoned.set()
    losses, weights = map(np.array, zip(*scores, strict=True))
    settings.progress.values.clear()
    warn_of_short_fits(short, settings)
    losses[np.isnan(losses)] = np.inf  # a held-out mean outside the family's range
    means = np.average(losses, axis=0, weights=weights)
    if np.isinf(means).all():
        raise InputError("No alpha gave every held-out row a valid mean. Use the default link.")
    with np.errstate(all="ignore"):  # one split has no standard error
        spreads = np.average((losses - means) ** 2, axis=0, weights=weights)
        return CrossValidation(alphas, means, np.sqrt(spreads / (len(splits) - 1)), losses)


def _require_every_class(fold: Problem) -> None:
    if _has_classes(fold):
        shares = fold.mean_y()
        if not ((shares > 0) & (shares < 1)).all():
            raise InputError(
                "A training fold of cv lacks one of the classes. Pass a number as cv, whose folds "
                "are stratified."
            )
