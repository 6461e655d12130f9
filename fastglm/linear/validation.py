"""The choice of alpha by cross-validation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from threading import Event
from typing import Any

import numpy as np

from fastglm.backends.threads import parallel_map
from fastglm.core._scan import count_between, dot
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
from fastglm.linear.problem import Problem, y_of

# The rows to train on and those to score, as positions among the problem's rows.
Split = tuple[Indices, Indices]
# Makes those two sets of rows.
Fold = Callable[[], tuple[Data, Data]]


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
    likelihood = problem.likelihood
    if problem.distribution == BINOMIAL:
        return not problem.data.parts.reduce(lambda part: count_between(y_of(part), 0, 1))
    return likelihood.y_width == 1 and (likelihood.coupled or likelihood.ordered)


def deal_folds(y: Floats, has_classes: bool, n_folds: int, rng: np.random.Generator) -> Indices:
    """Shuffle the rows, sort them by y, and deal each run of `n_folds` out in a random order."""
    n_rows = len(y)
    order, folds = rng.permutation(n_rows), np.empty(n_rows, dtype=np.intp)
    order = order[np.argsort((y if y.ndim == 1 else y.argmax(axis=1))[order], kind="stable")]
    dealt = np.resize(np.arange(n_folds), (-(-n_rows // n_folds), n_folds))
    if has_classes:
        # Dealt strictly in turn, a class of two rows lands in two folds; one row is never held out.
        classes = y.astype(np.intp)
        folds[order] = dealt.ravel()[:n_rows]
        folds[np.bincount(classes)[classes] == 1] = -1
    else:
        folds[order] = rng.permuted(dealt, axis=1).ravel()[:n_rows]
    return folds


def stratified_folds(problem: Problem, n_folds: int, rng: np.random.Generator) -> list[Fold]:
    data, has_classes = problem.data, _has_classes(problem)
    if (n_rows := data.matrix.n_rows) < n_folds:
        raise InputError(f"cv={n_folds} needs as many rows, but there are {n_rows} sample(s).")
    generator = data.parts.generators(rng)

    def deal(part: Data, number: int) -> tuple[Data, Indices]:
        folds = deal_folds(y_of(part), has_classes, n_folds, generator(number))
        # Else every partition's spare rows would go to the first folds.
        return part, np.where(folds < 0, -1, (folds + number) % n_folds)

    def make(fold: int) -> tuple[Data, Data]:
        train, test = (
            Data.joining(dealt.map(partial(_side, fold, held))) for held in (False, True)
        )
        return train, test

    dealt = data.parts.map_numbered(deal).shelved()
    sizes = dealt.reduce(lambda part: np.bincount(part[1] + 1, minlength=n_folds + 1)[1:])
    if not sizes.any():
        raise InputError("cv has no rows to hold out, since no class has two in one place.")
    return [partial(make, fold) for fold in np.flatnonzero(sizes).tolist()]


def _side(fold: int, is_held_out: bool, dealt: tuple[Data, Indices]) -> Data:
    return dealt[0].take(np.flatnonzero((dealt[1] == fold) == is_held_out))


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


def folds_for(
    cv: Any, problem: Problem, X: Any, y: Any, n_rows: int, rng: np.random.Generator
) -> list[Fold]:
    if cv is None or isinstance(cv, Integral):
        return stratified_folds(problem, FOLDS if cv is None else int(cv), rng)

    def make(split: Split) -> tuple[Data, Data]:
        return _rows_of(problem.data, split[0]), _rows_of(problem.data, split[1])

    splits = given_splits(cv, X, y, n_rows, problem.data.matrix.rows)
    return [partial(make, split) for split in splits]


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
    by_passes = n_uses * (matrix.n_rows * pass_cost(matrix, 1) + data.extra_cost(0))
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


def cross_validate(whole: Homotopy, alphas: Floats, folds: list[Fold]) -> CrossValidation:
    problem, settings, short = whole.problem, whole.settings, []
    # An error or Ctrl-C in one fold stops the other threads at their next alpha.
    abandoned = Event()

    def follow(make: Fold) -> tuple[list[float], float]:
        train, test = make()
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
            if make is folds[0]:
                settings.progress.record(solution.value, done=(at + 1) / len(alphas))
        return deviances, test.total_weight

    def score(make: Fold) -> tuple[list[float], float]:
        try:
            return ([], 0.0) if abandoned.is_set() else follow(make)
        except BaseException:
            abandoned.set()
            raise

    # The Python around small fits holds the interpreter's lock, so only large ones get threads.
    matrix = problem.data.matrix
    cost = len(alphas) * matrix.n_rows * pass_cost(matrix, problem.likelihood.predictors) / 100
    cost = 0 if problem.data.is_partitioned else cost  # each fold has all the workers
    try:
        scores = parallel_map(score, folds, cost)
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
        return CrossValidation(alphas, means, np.sqrt(spreads / (len(folds) - 1)), losses)


def _require_every_class(fold: Problem) -> None:
    if _has_classes(fold):
        shares = fold.mean_y()
        if not ((shares > 0) & (shares < 1)).all():
            raise InputError(
                "A training fold of cv lacks one of the classes. Pass a number as cv, whose folds "
                "are stratified."
            )
