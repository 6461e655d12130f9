"""Every estimator, kind of input, step and size, beside the fastest peer."""

import math
import time
from functools import partial

import pytest

from benchmarks.results import Job, Result
from benchmarks.sweep.cells import CELLS, MODELS
from benchmarks.sweep.limits import floor
from benchmarks.timing import OutOfTime, Stopwatch, at_most, quietly, wait_until_idle

GOAL = 2
# Runs are repeated for this long, and three times at least if they take less than BRIEF.
SECONDS_EACH, BRIEF = 0.05, 0.25
# A peer is stopped once it has taken this many times as long as fastglm, and a second.
PATIENCE = 10
# Predictions come from fits that may differ a little.
NEAR_ENOUGH_TO_PREDICT = 0.1


def best_time(watch, limit):
    """Seconds. `watch.outcome` is None if the work did not finish within the limit."""
    wait_until_idle()
    start = time.perf_counter()
    try:
        with at_most(limit):
            watch()
    except OutOfTime:
        return time.perf_counter() - start
    runs = watch.durations
    while sum(runs[1:]) < SECONDS_EACH * (runs[0] < BRIEF) or len(runs) < 3 * (runs[0] < BRIEF):
        watch()
    return min(runs)


@pytest.mark.parametrize("cell", CELLS, ids="-".join)
def test_sweep(record, request, cell):
    name, kind, step, size = cell
    model, results, limit = MODELS[name], [], 1000
    training, timed = model.problems(kind, step, size)
    near = model.near_enough if step == "fit" else max(model.near_enough, NEAR_ENOUGH_TO_PREDICT)
    result = partial(Result, request.node.nodeid, "-".join(cell), GOAL, near)
    for label, contender in {"fastglm": model.ours, **model.peers}.items():
        if not (contender.is_installed() and contender.takes(training.X)):
            continue
        with quietly():
            work, judge = model.entry(contender, step, training, timed)
            if not results:
                work()  # Numba may have to compile
            seconds = best_time(watch := Stopwatch(work), limit)
            objective = math.nan if watch.outcome is None else float(judge(watch.outcome))
        results.append(result(label, seconds, objective))
        job = Job(results)
        limit = PATIENCE * results[0].seconds
        if job.rival and not job.stops_short(job.rival):
            limit = min(limit, job.rival.seconds)
        limit = max(limit, 1)
    if len(results) < 2:
        pytest.skip("no peer is installed")
    if job.ratio < GOAL:
        least = floor(timed.X, model.products(step, training, timed))
        job = Job(results := [each._replace(floor=least) for each in results])
    record(results, f"{job.title}: {job.verdict()}")
