"""Partitions that stay where Dask has them. A pass sends a function out and gets sums back.

Every task is a pure function of the user's own graph, so Dask can redo any that a worker took with
it when it died.
"""

import pickle
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add
from threading import Lock
from typing import Any, NamedTuple, NoReturn, TypeVar

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from fastglm.backends.parts import Merge, Parts
from fastglm.backends.scheduler import Graph, Homes, Scheduler, literal, new_name
from fastglm.backends.threads import serially
from fastglm.core.checks import NoRowsLeft
from fastglm.core.errors import InputError

Value = TypeVar("Value", covariant=True)
Result = TypeVar("Result")
# From a partition's value and number to its next value. None drops the partition.
Step = Callable[[Any, int], Any]

# No task, nor the caller, merges more results than this.
FAN_IN = 8


class Group(NamedTuple):
    """The partitions that one task goes through: their numbers, and the keys of their inputs."""

    inputs: dict[int, tuple[Hashable, ...]]
    worker: str | None = None
    shelf: Hashable | None = None


@dataclass
class Job:
    steps: tuple[Step, ...]
    merge: Merge = add
    float_errors: Any = field(default_factory=np.geterr)

    def merged(self, results: Iterable[Any]) -> Any:
        total = None
        with np.errstate(**self.float_errors):
            for result in results:
                if result is not None:
                    total = result if total is None else self.merge(total, result)
        return total


class Sealed:
    """A job that the scheduler need neither open nor hash, and whose arrays arrive aligned."""

    def __init__(self, job: Job) -> None:
        self._name, self._pickled = new_name("job"), cloudpickle.dumps(job)

    def __dask_tokenize__(self) -> str:
        return self._name

    def open(self) -> Job:
        return pickle.loads(self._pickled)


class Shelf:
    """What a job's steps made of some partitions. It travels empty, and is filled on demand."""

    def __init__(self, below: "Shelf | None", sealed: Sealed) -> None:
        self.below, self.sealed = below, sealed
        self.job = sealed.open()
        self.values: dict[int, Any] = {}
        # A step may update what is kept, and after a death Dask redoes several passes at once.
        self.lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Shelf, (self.below, self.sealed)

    def make(self, number: int, inputs: tuple[Any, ...]) -> Any:
        value = inputs if self.below is None else self.below.get(number, inputs)
        try:
            for step in self.job.steps:
                value = None if value is None else step(value, number)
        except NoRowsLeft:
            return None
        except InputError as error:
            # Rows are counted within a partition, so the message must say which.
            raise type(error)(f"In partition {number}: {error}") from None
        return value

    def get(self, number: int, inputs: tuple[Any, ...]) -> Any:
        if number not in self.values:
            self.values[number] = self.make(number, inputs)
        return self.values[number]


def _run(numbers: list[int], sealed: Sealed, shelf: Shelf | None, *inputs: Any) -> Any:
    top, width = Shelf(shelf, sealed), len(inputs) // len(numbers)
    with serially(), (shelf or top).lock:
        return top.job.merged(
            top.make(number, inputs[at * width : (at + 1) * width])
            for at, number in enumerate(numbers)
        )


def _shelve(_numbers: list[int], sealed: Sealed, below: Shelf | None, *_inputs: Any) -> Shelf:
    return Shelf(below, sealed)


def _merge(sealed: Sealed, *results: Any) -> Any:
    return sealed.open().merged(results)


@dataclass(frozen=True)
class Partitions(Parts[Value]):
    """A value for each partition, which starts as the tuple of its inputs."""

    scheduler: Scheduler
    graph: Graph
    groups: list[Group]
    # Whether the inputs are in memory. If not, each pass computes them again.
    is_kept: bool = False
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, graph: Graph, keys: Iterable[tuple[Hashable, ...]]) -> "Partitions[Any]":
        groups = [Group({number: inputs}) for number, inputs in enumerate(keys)]
        partitions: Partitions[Any] = cls(Scheduler(), graph, groups)
        firsts = [graph[group.inputs[number][0]] for number, group in enumerate(groups)]
        return partitions.kept() if partitions.scheduler.holds(firsts) else partitions

    def __reduce__(self) -> NoReturn:
        raise TypeError("A function that runs on a partition cannot hold all the partitions.")

    def kept(self) -> "Partitions[Value]":
        """With the inputs held in memory."""
        scheduler = self.scheduler
        inputs = {number: keys for group in self.groups for number, keys in group.inputs.items()}
        wanted = list(dict.fromkeys(key for keys in inputs.values() for key in keys))
        graph = scheduler.persist(self.graph, wanted)
        shares = scheduler.share_out([graph[keys[0]] for keys in inputs.values()])
        groups = [Group({number: inputs[number] for number in share}, at) for at, share in shares]
        return Partitions(scheduler, graph, groups, True, self.steps)

    def shelved(self) -> "Partitions[Value]":
        """With the values so far held beside the inputs, if those are kept."""
        if not self.is_kept:
            return self
        graph, keys, homes = self._tasks(_shelve, Job(self.steps), "shelf")
        groups = [group._replace(shelf=key) for group, key in zip(self.groups, keys, strict=True)]
        graph = self.graph | self.scheduler.persist(graph, keys, homes)
        return replace(self, graph=graph, groups=groups, steps=())

    def spread_out(self, count: int) -> "Partitions[Value]":
        """So many of the groups, at even intervals."""
        places = ((2 * at + 1) * len(self.groups) // (2 * count) for at in range(count))
        return replace(self, groups=[self.groups[place] for place in places])

    @property
    def waiting_cost(self) -> float:
        """Core-nanoseconds that a pass over kept partitions spends on scheduling."""
        return len(self.groups) * self.scheduler.task_cost

    def map_numbered(self, function: Callable[[Value, int], Result | None]) -> "Partitions[Result]":
        steps = (*self.steps, function)
        return Partitions(self.scheduler, self.graph, self.groups, self.is_kept, steps)

    def map(self, function: Callable[[Value], Result | None]) -> "Partitions[Result]":
        return self.map_numbered(partial(_unnumbered, function))

    def reduce(self, function: Callable[[Value], Any], merge: Merge = add) -> Any:
        """One pass."""
        total = self.reduce_or_none(function, merge)
        if total is None:
            raise InputError("X has no rows, or none that are complete and have weight.")
        return total

    def reduce_or_none(self, function: Callable[[Value], Any], merge: Merge) -> Any:
        job = Job(self.map(function).steps, merge)
        graph, keys, homes = self._tasks(_run, job, "pass")
        merging = partial(_merge, Sealed(Job((), merge)))
        while len(keys) > FAN_IN:
            name, starts = new_name("merge"), range(0, len(keys), FAN_IN)
            graph |= {(name, at): (merging, *keys[at : at + FAN_IN]) for at in starts}
            keys = [(name, at) for at in starts]
        return job.merged(self.scheduler.compute(graph, keys, homes))

    def _tasks(
        self, function: Callable[..., Any], job: Job, what: str
    ) -> tuple[Graph, list[Hashable], Homes]:
        graph, name, shared = dict(self.graph), new_name(what), new_name("job")
        sealed, is_shared = Sealed(job), len(self.groups) > FAN_IN
        if is_shared:  # so that the workers fetch the parameters from each other
            graph[shared] = literal(sealed)
        for at, (inputs, _, shelf) in enumerate(self.groups):
            call = partial(function, list(inputs))
            head = (call, shared) if is_shared else (partial(call, sealed),)
            graph[name, at] = (*head, shelf, *(key for keys in inputs.values() for key in keys))
        workers = enumerate(group.worker for group in self.groups)
        homes: Homes = {(name, at): [worker] for at, worker in workers if worker}
        return graph, [(name, at) for at in range(len(self.groups))], homes


def _unnumbered(function: Callable[[Any], Any], value: Any, _number: int) -> Any:
    return function(value)
