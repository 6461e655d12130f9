"""Times each contender with pytest-benchmark, and prints objectives and ratios at the end."""

import gc
import time
import warnings
from collections import defaultdict
from typing import NamedTuple

import pytest

# A peer counts towards the ratio if its objective is this near the best one, relatively.
NEAR_ENOUGH = 1e-6
SECONDS_EACH = 2.0


class Result(NamedTuple):
    name: str
    seconds: float
    objective: float


RESULTS = defaultdict(list)
GOALS = {}


@pytest.fixture
def race(benchmark):
    """Run one contender of a job; `judge` turns what it returns into an objective."""

    def run(job, goal, name, work, judge, near_enough=NEAR_ENOUGH):
        benchmark.group, GOALS[job] = job, (goal, near_enough)
        durations, outcomes = [], []

        def timed():
            start = time.perf_counter()
            outcomes[:] = [work()]
            durations.append(time.perf_counter() - start)

        # Free the last contender's memory, and let its threads stop spinning.
        gc.collect()
        time.sleep(0.3)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            slow = job.endswith("(one run)") or name in ("statsmodels GLM", "statsmodels OLS")
            if name == "fastglm" or not slow:
                timed()
            rounds = min(max(int(SECONDS_EACH / durations[0]), 2), 5000) if durations else 1
            benchmark.pedantic(timed, rounds=rounds)
        objective = benchmark.extra_info["objective"] = float(judge(outcomes.pop()))
        RESULTS[job].append(Result(name, min(durations), objective))

    return run


def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    for job, results in RESULTS.items():
        goal, near_enough = GOALS[job]
        best = min(result.objective for result in results)
        ours = next((result for result in results if result.name == "fastglm"), None)
        terminalreporter.section(job, sep="-")
        write(f"{'':44}{'best time':>14}{'objective':>18}{'above best':>12}{'ratio':>9}")
        rivals = []
        for result in sorted(results, key=lambda result: result.seconds):
            gap = (result.objective - best) / abs(best)
            ratio = f"{result.seconds / ours.seconds:.2f}x" if ours else ""
            note = "" if gap <= near_enough else "  stopped short"
            rivals += [result] if result is not ours and not note else []
            write(
                f"{result.name:44}{1e3 * result.seconds:>11,.4f} ms{result.objective:>18.11g}"
                f"{gap:>12.0e}{ratio:>9}{note}"
            )
        if ours and rivals:
            ratio = rivals[0].seconds / ours.seconds
            verdict = "met" if ratio >= goal else "MISSED"
            write(f"=> {ratio:.2f}x against {rivals[0].name}; goal {goal}x {verdict}", bold=True)
