"""Times each contender with pytest-benchmark, and prints objectives and ratios."""

import gc

import pytest

from benchmarks import results
from benchmarks.results import Result
from benchmarks.timing import SLOW, Stopwatch, quietly, wait_until_idle

NEAR_ENOUGH = 1e-6
SECONDS_EACH = 1.5
RESULTS = []


def pytest_addoption(parser):
    parser.addoption("--resume", action="store_true", help="skip jobs whose results are saved")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--resume", False):
        done = {result.test for result in results.load()}
        items[:] = [item for item in items if item.nodeid not in done]


@pytest.fixture
def record(capsys):
    """Save results and print a line at once, so that a stopped run loses nothing."""

    def keep(own, line):
        RESULTS.extend(own)
        results.save(own)
        with capsys.disabled():
            print(f"\n{line}", end=" ", flush=True)

    return keep


@pytest.fixture
def race(benchmark, record, request):
    """Run one contender of a job; `judge` turns what it returns into an objective."""

    def run(job, goal, name, work, judge, near_enough=NEAR_ENOUGH, seconds=SECONDS_EACH):
        benchmark.group, timed = job, Stopwatch(work)
        gc.collect()
        wait_until_idle()
        with quietly():
            timed()
            first = timed.durations[0]
            # Our first run may include compiling, so it is never the only one.
            if first < SLOW or name == "fastglm":
                rounds = min(max(int(seconds / first), 2), 5000) if first < SLOW else 1
                benchmark.pedantic(timed, rounds=rounds)
        best, objective = min(timed.durations), float(judge(timed.outcome))
        benchmark.extra_info["objective"] = objective
        result = Result(request.node.nodeid, job, goal, near_enough, name, best, objective)
        record([result], f"{job}: {name}, {1e3 * best:,.4f} ms, objective {objective:.11g}")

    return run


def pytest_terminal_summary(terminalreporter):
    for line in results.report(RESULTS):
        terminalreporter.write_line(line)
