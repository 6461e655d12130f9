"""What a linear model's `partial_fit` stores, so that it goes on to the bit after `load`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastglm.core.types import Floats
from fastglm.design.schema import Schema
from fastglm.files.forms import (
    AMOUNT,
    COUNT,
    FIGURE,
    FINITE,
    POSITIVE,
    Field,
    Numbers,
    One,
    OrNone,
    Passed,
    Places,
    Record,
    Sizes,
    amounts,
)
from fastglm.files.values import expect
from fastglm.linear.scaling import Basis, Rates, Survey
from fastglm.linear.stepper import Stepper
from fastglm.linear.stream import Stream
from fastglm.optim.rules import Rule
from fastglm.optim.slots import RIDGE, STEPS, Slots

# Each coefficient's state in the rule's coordinates, and the slot of it, which is 0 if not kept.
PLANES: dict[str, Callable[[Slots], int]] = {
    "ridge": lambda slots: RIDGE,
    "mean_gradient": lambda slots: slots.first,
    "mean_square": lambda slots: slots.second,
    "sum_of_values": lambda slots: slots.total,
    "lasso": lambda slots: slots.lasso,
    "lasso_owed": lambda slots: slots.lasso and slots.lasso + 1,
    "lasso_paid": lambda slots: slots.lasso and slots.lasso + 2,
}


def _n_cuts(sizes: Sizes) -> int:
    return sizes.get("thresholds", 1) - 1


def n_unknowns(sizes: Sizes) -> int:
    """For each predictor: the columns, then every threshold but the first."""
    return sizes["columns"] + _n_cuts(sizes)


def _plane(name: str, stepper: Stepper) -> Floats | None:
    slot = PLANES[name](stepper.slots)
    return stepper.plane(slot) if slot else None


def _stepper(
    rule: Rule,
    basis: Basis,
    n_dense: int,
    steps: int,
    averaged_from: int,
    values: Floats,
    **kept: Any,
) -> Stepper:
    # The compiled loop takes these arrays by address, so they are laid out here and only filled.
    dense, size = basis.dense, len(basis.scales)
    expect(1 <= n_dense <= len(dense) - basis.n_cuts, "too few columns are dense")
    ends = dense[n_dense - 1] == n_dense - 1, dense[-basis.n_cuts] == size - basis.n_cuts
    expect((np.diff(dense) > 0).all() and all(ends[: 1 + bool(basis.n_cuts)]), "it lacks a column")
    expect(averaged_from <= steps, "its average starts after its last step")
    stepper = Stepper(rule, basis, n_dense, values.shape[1], kept["lasso"] is not None)
    stepper.set_plane(0, values)
    for name, plane in kept.items():
        slot = PLANES[name](stepper.slots)
        expect(bool(slot) == (plane is not None), f"its {name} does not suit its rule")
        if slot:
            stepper.set_plane(slot, plane)
    stepper.counters[STEPS], stepper.averaged_from = steps, averaged_from
    if len(stepper.indexed) > basis.n_cuts:
        # An epoch ends by bringing every sparse coefficient up to date.
        stepper.indexed[:, :, stepper.slots.size] = steps
    return stepper


PLANE = Numbers(n_unknowns, "predictors")
KEPT: dict[str, Field] = {name: (partial(_plane, name), OrNone(PLANE)) for name in PLANES}
STEPPER = Record(
    _stepper,
    rule=One("a rule", lambda rule: isinstance(rule, Rule)),
    basis=Record(
        Basis,
        centres=Numbers(n_unknowns),
        scales=amounts(n_unknowns),
        dense=Places(n_unknowns),
        n_cuts=COUNT,
    ),
    n_dense=COUNT,
    steps=COUNT,
    averaged_from=COUNT,
    values=(lambda stepper: stepper.plane(0), PLANE),
    **KEPT,
)
STREAM = Record(
    lambda descent, **fields: Stream(descent, **fields),
    descent=("stepper", Passed(STEPPER, "solver")),
    rng=One("a random generator", lambda rng: isinstance(rng, np.random.Generator)),
    origin=Numbers(lambda n: n["predictors"] + _n_cuts(n)),
    rates=Record(Rates, rate=AMOUNT, row_step=AMOUNT, epsilon=AMOUNT),
    survey=OrNone(
        Record(
            Survey,
            weight=POSITIVE,
            shift=Numbers(None),
            columns=Numbers(3, n_unknowns),
            curvature=FINITE,
            noise=AMOUNT,
        )
    ),
    calls=COUNT,
    n_rows=COUNT,
    weight=POSITIVE,
    y_total=Numbers(lambda n: n["classes"] if "thresholds" in n else n["predictors"]),
    objective_total=FIGURE,
    origin_total=FIGURE,
    excess_total=FIGURE,
    square_total=FIGURE,
)


def check_stream_fits(stream: Stream, schema: Schema, thresholds: Floats | None) -> None:
    stepper, n_cuts = stream.stepper, 0 if thresholds is None else len(thresholds) - 1
    expect(stepper.basis.n_cuts == n_cuts, "the stream has other thresholds")
    expect(stepper.n_dense in (1, schema.n_dense), "the stream has other columns")
    surveyed = stream.survey is None or len(stream.survey.shift) == stepper.n_dense
    expect(surveyed, "the stream has surveyed other columns")
