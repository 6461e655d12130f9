"""Save a baseline of the quick set, or fail on a slowdown against one.

A pass runs pytest-benchmark in a fresh process, and gives each benchmark's least time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
QUICK_SET = "benchmarks/tracking/test_quick.py"
BASELINES = Path(os.environ.get("FASTGLM_BASELINES", ROOT / ".benchmarks")).resolve()
# A baseline is the median of this many passes.
PASSES = 3
# A slowdown counts if it is this large in a first pass, and in each of so many more. Noise only
# slows, and seldom the same benchmark each time; docs/benchmarks.md has the measurements.
THRESHOLD, RETRIES = 1.2, 7
# glibc otherwise tunes these as it goes, and a time would depend on the benchmarks before it.
STEADY_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def read_pass(path):
    return {own["name"]: own["stats"]["min"] for own in json.loads(path.read_text())["benchmarks"]}


def run_pass(path, names=()):
    """Of these benchmarks, or of all."""
    tests = [f"{QUICK_SET}::{name}" for name in names] or [QUICK_SET]
    options = ["-q", "--benchmark-quiet", "--benchmark-disable-gc", f"--benchmark-json={path}"]
    command = [sys.executable, "-m", "pytest", *tests, *options]
    run = subprocess.run(
        command, cwd=ROOT, env=os.environ | STEADY_MALLOC, capture_output=True, text=True
    )
    if run.returncode:
        sys.exit(run.stdout + run.stderr)
    return read_pass(path)


def save_baseline(folder):
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{number + 1}.json") for number in range(PASSES)]
        for path in paths:
            print(f"Pass {path.stem} of {PASSES}: {len(run_pass(path))} benchmarks", flush=True)
        # A stopped run leaves the earlier baseline whole.
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            (folder / path.name).write_bytes(path.read_bytes())
    print(f"Saved in {folder}")


def slowdowns(baseline, run):
    """The ratios of the benchmarks that stay slow. `run(names)` makes a pass."""
    slow, yardsticks = {}, [name for name in baseline if "yardstick" in name]
    for _ in range(1 + RETRIES):
        times = run([*yardsticks, *slow] if slow else [])
        drift = max(1, statistics.median(times[name] / baseline[name] for name in yardsticks))
        names = (times.keys() & baseline.keys()) - set(yardsticks)
        ratios = {name: times[name] / baseline[name] / drift for name in names}
        slow = {
            name: min(ratio, slow.get(name, ratio))
            for name, ratio in ratios.items()
            if ratio > THRESHOLD
        }
        print(
            f"{len(slow)} of {len(ratios)} took over {THRESHOLD} times as long, "
            f"allowing {drift:.2f} times for the machine",
            flush=True,
        )
        if not slow:
            break
    return slow


def compare(folder):
    passes = [read_pass(path) for path in sorted(folder.glob("*.json"))]
    if not passes:
        sys.exit(f"{folder} holds no baseline. Run ci/baseline {folder.name} first.")
    baseline = {name: statistics.median(own[name] for own in passes) for name in passes[0]}
    with tempfile.TemporaryDirectory() as scratch:
        slow = slowdowns(baseline, lambda names: run_pass(Path(scratch, "pass.json"), names))
    for name in sorted(slow, key=slow.get, reverse=True):
        print(f"SLOWER {slow[name]:.2f}x  {name}, which took {1e3 * baseline[name]:,.3f} ms")
    sys.exit(bool(slow))


if __name__ == "__main__":
    actions = {"baseline": save_baseline, "compare": compare}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("name", nargs="?", default="baseline")
    arguments = parser.parse_args()
    actions[arguments.action](BASELINES / arguments.name)
