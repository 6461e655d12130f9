"""Regularisation paths."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fastglm.core.checks import as_floats
from fastglm.core.errors import ConvergenceWarning, ParameterError, listing, warn
from fastglm.core.resources import require_memory
from fastglm.core.types import Floats, Indices
from fastglm.families.distributions import NegativeBinomial
from fastglm.linear.fitting import fit_coefficients
from fastglm.linear.homotopy import Homotopy
from fastglm.linear.problem import Penalty, Problem
from fastglm.linear.strategy import Settings


@dataclass(repr=False)
class Path:
    """Fits along falling values of alpha. Every array has a row for each."""

    alphas: Floats
    # Each row is shaped like the model's `coef_`, `intercept_` or `thresholds_`.
    coefs: Floats
    intercepts: Floats
    thresholds: Floats | None
    names: list[str]
    deviances: Floats
    objectives: Floats

    @property
    def n_nonzero(self) -> Indices:
        return np.count_nonzero(self.coefs.reshape(len(self.coefs), -1), axis=1)

    def __repr__(self) -> str:
        return (
            f"Path({len(self.alphas)} alphas from {self.alphas[0]:.3g} to {self.alphas[-1]:.3g}, "
            f"{self.n_nonzero[0]} to {self.n_nonzero[-1]} non-zero coefficients)"
        )


def begin_path(
    problem: Problem, columns: Indices, penalty: Penalty, alphas: Any, settings: Settings
) -> tuple[Homotopy, Floats]:
    """`alphas` is a count or the values, which come back in falling order."""
    given = None if isinstance(alphas, Integral) and int(alphas) >= 1 else _as_alphas(alphas)
    if problem.distribution == NegativeBinomial():
        # Deviances compare only under one dispersion, so a weakly penalised fit sets it.
        weak = fit_coefficients(problem, columns, None, settings.quiet("auto"), None).problem
        problem = Problem(
            problem.data,
            weak.distribution,
            weak.link,
            weak.likelihood,
            columns,
            bounds=problem.bounds,
        )
    count = int(alphas) if given is None else len(given)
    require_memory(64 * count, "The path", "Use fewer alphas.")
    homotopy = Homotopy(problem.penalised(columns, 1.0, penalty), settings, count)
    return homotopy, homotopy.default_alphas() if given is None else given


def _as_alphas(alphas: Any) -> Floats:
    values = as_floats(alphas, "alphas")
    if values.ndim != 1 or not len(values) or not ((values > 0) & (values < np.inf)).all():
        raise ParameterError(
            f"alphas must be a count or a list of numbers above 0, not {alphas!r}."
        )
    return np.sort(values)[::-1].copy()


def trace_path(homotopy: Homotopy, alphas: Floats) -> tuple[Floats, Floats, Floats]:
    """The (alphas, columns, k) coefficients in the user's units, the losses and the objectives."""
    problem, settings = homotopy.problem, homotopy.settings
    shape = (len(alphas), problem.data.matrix.n_columns, problem.likelihood.predictors)
    require_memory(16 * np.prod(shape, dtype=float), "The path", "Use fewer alphas.")
    coefs, (losses, objectives), short = np.zeros(shape), np.empty((2, len(alphas))), []
    for at, solution in enumerate(homotopy.follow(alphas.tolist())):
        coefs[at] = problem.without_gauge(problem.data.to_user(solution.x))
        losses[at], objectives[at] = solution.loss, solution.value
        settings.progress.record(solution.value, done=(at + 1) / len(alphas))
        if not solution.converged:
            short.append(alphas[at])
    warn_of_short_fits(short, settings)
    return coefs, losses, objectives


def warn_of_short_fits(alphas: list[float], settings: Settings) -> None:
    if alphas and (settings.rule is None or settings.rule.epochs is None):
        rounded = sorted({float(f"{alpha:.3g}") for alpha in alphas}, reverse=True)
        warn(
            f"The path stopped short of the optimum at alpha = {listing(rounded, 4)}. Use larger "
            "alphas, a larger max_iter, or the family's default link.",
            ConvergenceWarning,
        )
