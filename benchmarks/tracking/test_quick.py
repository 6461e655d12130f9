"""fastglm alone, for `ci/baseline` and `ci/compare`: each hot loop, and each model of the sweep."""

import numpy as np
import pytest

from benchmarks.sweep.cells import CELLS, MODELS
from benchmarks.timing import quietly
from benchmarks.tracking.loops import LOOPS

pytestmark = pytest.mark.benchmark(max_time=0.08, min_rounds=3, min_time=1e-4)
# Fixed costs on dense input, and the loops on every kind.
QUICK = [cell for cell in CELLS if cell[3] == "medium" or cell[1::2] == ("dense", "small")]
SQUARE = np.random.default_rng(0).random((60, 60))
# Work without fastglm, which shows whether the machine itself has slowed.
YARDSTICKS = {
    "python": lambda: sorted({str(number): number for number in range(2000)}),
    "product": lambda: SQUARE @ SQUARE,
    "exp": lambda: np.exp(SQUARE),
}


def measure(benchmark, work):
    work()  # Numba may have to compile
    benchmark(work)


@pytest.mark.parametrize("name", YARDSTICKS)
def test_yardstick(benchmark, name):
    measure(benchmark, YARDSTICKS[name])


@pytest.mark.parametrize("name", LOOPS)
def test_loop(benchmark, name):
    with quietly():
        measure(benchmark, LOOPS[name]()[0])


@pytest.mark.parametrize("cell", QUICK, ids="-".join)
def test_model(benchmark, cell):
    name, kind, step, size = cell
    model = MODELS[name]
    with quietly():
        measure(benchmark, model.entry(model.ours, step, *model.problems(kind, step, size))[0])
