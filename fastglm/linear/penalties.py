"""`standardize`, `penalty_factor` and `bounds`, as values for the matrix's columns."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastglm.core.checks import is_number
from fastglm.core.errors import ParameterError, listing
from fastglm.core.types import Floats, Indices
from fastglm.design.schema import Schema
from fastglm.linear.parameters import LinearParameters
from fastglm.linear.problem import Penalty, Problem


def constrain(
    options: LinearParameters, schema: Schema, problem: Problem, picks_alpha: bool
) -> tuple[Problem, Indices, Penalty]:
    """The problem with its bounds, the columns of a penalised fit, and the penalty's shape."""
    n_columns, factors, scales = problem.data.matrix.n_columns, None, None
    columns = schema.columns(problem.intercept, drop_base=False)
    if options.penalty_factor is not None:
        factors = np.ones(n_columns)
        _assign(factors, options.penalty_factor, "penalty_factor", schema, _as_factor)
        # Only a penalty tells a factor's levels from the intercept.
        for _, span, _ in schema.term_columns():
            if not factors[span].any():
                columns = columns[~np.isin(columns, np.setdiff1d(span, problem.columns))]
    automatic = isinstance(options.standardize, str)
    if picks_alpha if automatic else options.standardize:
        scales = _deviations(problem, sparse_too=not automatic)
    if options.bounds is not None:
        bounds = _bounds(options.bounds, schema, n_columns)
        problem = replace(problem, bounds=bounds.repeat(problem.likelihood.predictors, axis=1))
    return problem, columns, Penalty(options.l1_ratio, factors, scales)


def _deviations(problem: Problem, sparse_too: bool) -> Floats | None:
    """Of the numeric columns, about their means if there is an intercept; 1 for the others."""
    matrix = problem.data.matrix
    n_scaled = matrix.n_columns if sparse_too and matrix.is_sparse else matrix.n_dense
    if n_scaled == 1:
        return None
    means, squares, _ = problem.data.column_moments()
    variances = squares - problem.intercept * means**2
    variances[variances <= 1e-13 * squares] = 1
    variances[n_scaled:] = 1
    return np.sqrt(variances)


def _as_factor(value: Any) -> float:
    if not is_number(value, least=0):
        raise ParameterError(f"penalty_factor takes finite numbers from 0 up, not {value!r}.")
    return value


def _as_limit(value: Any, unlimited: float) -> float:
    if value is not None and not is_number(value) and value != unlimited:
        raise ParameterError(f"bounds takes numbers, or None for no limit, not {value!r}.")
    return unlimited if value is None else value


def _as_pair(pair: Any) -> tuple[Any, Any]:
    try:
        low, high = pair
    except (TypeError, ValueError):
        raise ParameterError(
            f"bounds must be (lower, upper), or map columns to such pairs, not {pair!r}."
        ) from None
    return low, high


def _bounds(given: Any, schema: Schema, n_columns: int) -> Floats:
    if isinstance(given, list) and all(isinstance(side, tuple) for side in given):
        raise ParameterError("bounds takes (lower, upper), or a mapping, but no list of pairs.")
    bounds = np.full((2, n_columns), np.inf)
    bounds[0] = -np.inf
    for side, unlimited in enumerate((-np.inf, np.inf)):
        if isinstance(given, Mapping):
            limits = {key: _as_pair(pair)[side] for key, pair in given.items()}
        else:
            limits = _as_pair(given)[side]
        _assign(bounds[side], limits, "bounds", schema, partial(_as_limit, unlimited=unlimited))
    if len(crossed := np.flatnonzero(bounds[0] > bounds[1])):
        names = listing(schema.names(crossed))
        raise ParameterError(f"bounds has a lower limit above the upper one for {names}.")
    return bounds


def _assign(
    out: Floats, given: Any, parameter: str, schema: Schema, check: Callable[[Any], float]
) -> None:
    """From one value for all, a value for each term, or a mapping from terms or coefficients."""
    given = dict(given.items()) if hasattr(given, "items") else given  # a Series has names too
    if not isinstance(given, Mapping) and np.ndim(given) == 0:
        out[1 : schema.n_columns] = check(given)
        return
    terms = schema.term_columns()
    if not isinstance(given, Mapping):
        if np.ndim(given) != 1 or len(given) != len(terms):
            raise ParameterError(
                f"{parameter} needs a value for each of the {len(terms):,} features, but has shape "
                f"{np.shape(given)}. A factor counts once; or map names to values."
            )
        for term, value in zip(terms, given, strict=True):
            out[term.columns] = check(value)
        return
    slopes = np.arange(1, schema.n_columns)
    lone = dict(zip(schema.names(slopes), slopes.tolist(), strict=True))
    whole = {term.key: term.columns for term in terms}
    if unknown := [key for key in given if key not in whole and key not in lone]:
        raise ParameterError(
            f"{parameter} names {listing(unknown)}, but the features are {listing(whole)}."
        )
    # A value for one level goes last, so that it overrides its factor's.
    for key in sorted(given, key=lambda key: key not in whole):
        out[whole[key] if key in whole else lone[key]] = check(given[key])
