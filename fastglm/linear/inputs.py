"""Weights and offsets, given as arguments or as named columns of X."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastglm.core.checks import (
    NoRowsLeft,
    as_array,
    as_floats,
    as_weights,
    check_length,
    finite_range,
    refuse_first,
)
from fastglm.core.errors import InputError, shown
from fastglm.core.types import Floats, Indices, Mask
from fastglm.design.missing import missing_rows
from fastglm.design.tables import Table

OFFSET_ROLES = ("offset", "exposure")


def _column_name(table: Table, role: str, position: int) -> str:
    return f"The {role} column {shown(position if table.keys is None else table.keys[position])}"


def read_weights(
    table: Table, roles: Mapping[str, int], sample_weight: Any, dropped: Mask | None = None
) -> Floats | None:
    """The product of the argument and the named column, and 0 in the `dropped` rows."""
    weights = None if dropped is None else (~dropped).astype(np.float64)
    if sample_weight is not None:
        weights = _times(weights, sample_weight, table.n_rows, "sample_weight")
    if "weights" in roles:
        name = _column_name(table, "weights", roles["weights"])
        weights = _times(weights, table.numbers(roles["weights"]), table.n_rows, name)
    return weights


def _times(weights: Floats | None, values: Any, n_rows: int, name: str) -> Floats:
    if weights is None:
        return as_weights(values, n_rows, name)
    values = as_floats(values, name)
    if values.shape == weights.shape:
        values = np.where((weights == 0) & np.isnan(values), 0, values)
    return as_weights(weights * as_weights(values, n_rows, name), n_rows, name)


def missing_in(values: Any, n_rows: int) -> Mask:
    """The rows in which an argument has a gap. One of the wrong shape is left to its own check."""
    array = as_array(values, "An argument")
    return missing_rows(array) if array.shape[:1] == (n_rows,) else np.zeros(n_rows, dtype=bool)


def dropped_rows(incomplete: Mask, *arguments: Any) -> Mask | None:
    """The rows with a missing value in X or in any of these per-row arguments; None for none."""
    for values in arguments:
        incomplete = incomplete | missing_in(values, len(incomplete))
    if incomplete.all():
        raise NoRowsLeft("Every row has a missing value, so missing='drop' leaves none.")
    return incomplete if incomplete.any() else None


def read_offset(
    table: Table, roles: Mapping[str, int], offset: Any, k: int, rows: Indices | None, fitting: bool
) -> Floats | None:
    """The offset of these rows: the argument if there is one, else the named columns' sum."""
    if offset is not None:
        return _as_offset(as_floats(offset, "offset"), "offset", table.n_rows, k, rows)
    total = None
    for role in OFFSET_ROLES:
        if role in roles:
            name = _column_name(table, role, roles[role])
            values = as_floats(table.numbers(roles[role]), name)
            values = _as_offset(values, name, table.n_rows, k, rows)
            if role == "exposure":
                values = _log_exposure(values, name, rows, fitting)
            total = values if total is None else total + values
    return total


def _as_offset(values: Floats, name: str, n_rows: int, k: int, rows: Indices | None) -> Floats:
    if values.ndim == 0:
        values = np.full((n_rows, k), values)
    check_length(values, name, n_rows)
    if values.size != n_rows * k or values.ndim > 2:
        wanted = "a vector" if k == 1 else f"a matrix with a column for each of {k} predictors"
        raise InputError(f"{name} must be {wanted}, but has shape {values.shape}.")
    values = values.ravel() if k == 1 else values
    values = values if rows is None else values[rows]
    finite_range(values, name, rows)
    return values


def _log_exposure(exposure: Floats, name: str, rows: Indices | None, fitting: bool) -> Floats:
    least = exposure.min(initial=1.0)
    if least < 0:
        refuse_first(exposure < 0, exposure, name, "Exposures cannot be negative.", rows)
    if least == 0 and fitting:
        rule = "A row without exposure says nothing: drop it, or give it weight 0."
        refuse_first(exposure == 0, exposure, name, rule, rows)
    with np.errstate(divide="ignore"):
        return np.log(exposure)
