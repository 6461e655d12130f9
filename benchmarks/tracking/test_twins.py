"""Each hot loop against its reference twin."""

import pytest

from benchmarks.tracking.loops import LOOPS


@pytest.mark.parametrize("side", ["fastglm", "twin"])
@pytest.mark.parametrize("name", LOOPS)
def test_twin(race, name, side):
    """tests/test_hot_loops.py compares the results."""
    race(f"hot loop: {name}", 1, side, LOOPS[name]()[side == "twin"], lambda _: 1, seconds=0.1)
