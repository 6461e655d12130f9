"""The benchmarks of hot loops are complete and true, and the check for slowdowns can fail."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastglm
from benchmarks.sweep.cells import MODELS
from benchmarks.timing import quietly
from benchmarks.tracking import regressions
from benchmarks.tracking.loops import LOOPS
from fastglm.core.estimator import Estimator

PACKAGE = Path(fastglm.__file__).parent
WITHOUT_A_LOOP = {
    "backends._turns.Bell",
    "core._cpu.supported_levels",
    "linear._passes.output_width",
    "structured._attributes.BadToken",
    "structured._sums.zeros_on_a_line",
}


def dotted(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts)


def compiled_names():
    """Cython's functions and classes, and the modules that have Numba compile a loop."""
    for path in PACKAGE.rglob("*.pyx"):
        for node in ast.parse(path.with_suffix(".pyi").read_text()).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                yield f"{dotted(path)}.{node.name}"
    for path in PACKAGE.rglob("*.py"):
        text = path.read_text()
        if "core.jit import" in text and re.search(r"\b(kernel|callback|cfunc)\(", text):
            yield dotted(path)


def test_every_compiled_name_has_a_benchmark_against_a_twin():
    covered = {name for setup in LOOPS.values() for name in setup.covers}
    assert covered | WITHOUT_A_LOOP == set(compiled_names())


def test_every_estimator_is_in_the_sweep():
    public = {name: getattr(fastglm, name) for name in fastglm.__all__}
    estimators = {n for n, v in public.items() if isinstance(v, type) and issubclass(v, Estimator)}
    assert estimators == {model.ours.path.removeprefix("fastglm.") for model in MODELS.values()}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_and_its_twin_agree(name):
    with quietly():
        ours, twin = (np.array(side(), float) for side in LOOPS[name]())
    rtol = LOOPS[name].rtol
    assert twin.any()
    assert_allclose(ours, twin, rtol, rtol * abs(twin).max())


def test_only_a_slowdown_that_lasts_and_is_not_the_machines_is_reported():
    first = {"yardstick": 2, "steady": 2, "noisy": 6, "slow": 6, "new": 9}
    passes = iter([first, {"yardstick": 1, "noisy": 1, "slow": 2}])
    baseline = dict.fromkeys(["yardstick", "steady", "noisy", "slow", "gone"], 1)
    found = regressions.slowdowns(baseline, lambda _: next(passes, {"yardstick": 1, "slow": 4}))
    assert found == {"slow": 2}
