"""Results are saved as they come. `python -m benchmarks.results` prints the saved ones."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

SAVED = Path(__file__).parents[1] / ".benchmarks" / "results.jsonl"


class Result(NamedTuple):
    test: str
    job: str
    goal: float
    # A peer counts towards the ratio if its objective is this near the best one, relatively.
    near_enough: float
    name: str
    seconds: float
    # NaN for a peer that was stopped after `seconds`.
    objective: float
    # The least seconds that the hardware could take, where that was measured.
    floor: float = 0.0


def save(results):
    SAVED.parent.mkdir(exist_ok=True)
    with SAVED.open("a") as file:
        file.writelines(json.dumps(result._asdict()) + "\n" for result in results)


def load():
    lines = SAVED.read_text().splitlines() if SAVED.exists() else []
    return [Result(**json.loads(line)) for line in lines]


class Job:
    """The latest result of each contender, fastest first."""

    def __init__(self, results):
        latest = {result.name: result for result in results}
        self.results = sorted(latest.values(), key=lambda result: result.seconds)
        self.title, self.goal, self.near_enough = results[-1][1:4]
        self.ours = latest.get("fastglm")
        self.best = min(r.objective for r in self.results if not math.isnan(r.objective))

    def gap(self, result):
        return (result.objective - self.best) / (abs(self.best) or 1)

    def stops_short(self, result):
        return self.gap(result) > self.near_enough

    @property
    def rival(self):
        """The fastest peer that gets near enough, or failing that the fastest."""
        peers = [result for result in self.results if result is not self.ours]
        return min(peers, key=self.stops_short, default=None)

    @property
    def ratio(self):
        return self.rival.seconds / self.ours.seconds

    def note(self, result):
        if math.isnan(result.objective):
            return " (unfinished)"
        return f" (stops {self.gap(result):.0e} short)" * self.stops_short(result)

    def verdict(self):
        met = self.ratio >= self.goal and not self.stops_short(self.ours)
        floor = f"; floor {1e3 * self.ours.floor:,.3f} ms" if self.ours.floor else ""
        return (
            f"{self.ratio:.2f}x, {1e3 * self.ours.seconds:,.3f} ms{self.note(self.ours)} against "
            f"{self.rival.name}{self.note(self.rival)}{floor}; goal {self.goal}x "
            f"{'met' if met else 'MISSED'}"
        )

    def table(self):
        yield f"--- {self.title}"
        yield f"{'':44}{'best time':>14}{'objective':>18}{'above best':>12}{'ratio':>9}"
        for result in self.results:
            ratio = f"{result.seconds / self.ours.seconds:.2f}x" if self.ours else ""
            yield (
                f"{result.name:44}{1e3 * result.seconds:>11,.4f} ms{result.objective:>18.11g}"
                f"{self.gap(result):>12.0e}{ratio:>9}{'  stopped short' * self.stops_short(result)}"
            )
        if self.ours and self.rival:
            yield f"=> {self.verdict()}"


def sweep_table(cells):
    """The least and greatest ratio over the kinds of input, as Markdown; then the misses."""
    ratios = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        model, _, step, size = cell.title.split("-")
        ratios[model][step, size].append(cell.ratio)
    sizes = ("small", "medium", "large", "wide")
    columns = [(step, size) for step in ("fit", "predict") for size in sizes]

    def span(values):
        ends = (f"{end:.1f}" if end < 9.95 else f"{end:.0f}" for end in (min(values), max(values)))
        return " to ".join(dict.fromkeys(ends))

    yield "| Model | " + " | ".join(map(", ".join, columns)) + " |"
    yield "|---" * (1 + len(columns)) + "|"
    for model, own in ratios.items():
        yield f"| {model} | " + " | ".join(span(own[c]) if c in own else "" for c in columns) + " |"
    misses = [cell for cell in cells if cell.verdict().endswith("MISSED")]
    yield f"{len(misses)} of {len(cells)} cells miss their goal."
    for cell in sorted(misses, key=lambda cell: cell.ratio):
        yield f"{cell.title}: {cell.verdict()}"


def report(results):
    by_job = defaultdict(list)
    for result in results:
        by_job["test_sweep" in result.test, result.job].append(result)
    cells = [Job(own) for (is_cell, _), own in by_job.items() if is_cell]
    for (is_cell, _), own in by_job.items():
        if not is_cell:
            yield from Job(own).table()
    if cells:
        yield from sweep_table(cells)


if __name__ == "__main__":
    print(*report(load()), sep="\n")
