"""Dask's schedulers, local or distributed, as far as passes over partitions need them."""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from typing import Any
from uuid import uuid4

import dask
from dask.base import get_scheduler

from fastglm.core.resources import fits_in_memory
from fastglm.core.settings import thread_count

Graph = dict[Hashable, Any]
# The workers that some tasks should run on, while those live.
Homes = dict[Hashable, list[str]]

# Partitions are kept if they take up no more of the memory than this.
KEPT_SHARE = 0.4
# Nanoseconds that a worker waits between two passes, and that a local task costs.
ROUND_TRIP, LOCAL_TASK = 8e6, 2e5
# The results of this many passes are freed at once.
RELEASED_TOGETHER = 6
LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"


def new_name(what: str) -> str:
    return f"fastglm-{what}-{uuid4().hex}"


def _same(value: Any) -> Any:
    return value


def literal(value: Any) -> Any:
    """A task that gives this value. Left bare in a graph, a tuple would be searched for tasks."""
    return (partial(_same, value),)


class Scheduler:
    """The one that Dask would use, but threads for bags too: the kernels release the GIL."""

    def __init__(self) -> None:
        self._get = get_scheduler() or get_scheduler(scheduler="threads")
        owner = getattr(self._get, "__self__", None)
        self._client: Any = owner if hasattr(owner, "who_has") else None
        self.task_cost = ROUND_TRIP if self._client else LOCAL_TASK
        self._spent: list[list[Any]] = []

    def compute(self, graph: Graph, keys: list[Hashable], homes: Homes | None = None) -> list[Any]:
        if self._client:
            futures = self._submit(graph, keys, homes)
            # Messages leave in batches 10 ms apart, so a release now would hold up the next pass.
            self._spent = [*self._spent[: len(self._spent) % RELEASED_TOGETHER], futures]
            try:
                return list(self._client.gather(futures))
            except BaseException:
                # The client keeps a task's error, whose frames would keep the partitions.
                for future in futures:
                    future.release()
                raise
        n_threads = dask.config.get("num_workers", None) or thread_count()
        return list(self._get(graph, keys, num_workers=n_threads))

    def _submit(self, graph: Graph, keys: list[Hashable], homes: Homes | None) -> list[Any]:
        # Left to itself, the scheduler may move partitions to whichever worker looks idle.
        placing = (
            {"workers": defaultdict(list, homes).__getitem__, "allow_other_workers": True}
            if homes
            else {}
        )
        # Parameters must go in the graph, however large: scattered, they would die with a worker.
        with dask.config.set({LARGE_GRAPH: "1 TB"}), dask.annotate(**placing):
            return self._get(graph, keys, sync=False)

    def persist(self, graph: Graph, keys: list[Hashable], homes: Homes | None = None) -> Graph:
        if not self._client:
            return dict(zip(keys, map(literal, self.compute(graph, keys)), strict=True))
        held = {key: graph[key] for key in keys if self.holds([graph[key]])}
        wanted = [key for key in keys if key not in held]
        futures = self._submit(graph, wanted, homes) if wanted else []
        return held | dict(zip(wanted, futures, strict=True))

    def holds(self, tasks: list[Any]) -> bool:
        """Whether these are all persisted on the cluster."""
        if not self._client:
            return False
        from distributed import Future

        return all(isinstance(task, Future) for task in tasks)

    def has_room(self, n_bytes: float) -> bool:
        if self._client:
            workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
            if (limits := [worker["memory_limit"] for worker in workers]) and all(limits):
                return n_bytes <= KEPT_SHARE * sum(limits)
        return fits_in_memory(n_bytes / KEPT_SHARE)

    def share_out(self, persisted: list[Any]) -> list[tuple[str | None, list[int]]]:
        """For each thread of a worker that has some of them: the worker, and their positions.

        A task costs a cluster's scheduler about 1 ms, so each thread should get one in a pass.
        """
        if not self._client:
            return [(None, [at]) for at in range(len(persisted))]
        from distributed import wait

        if not all(future.done() for future in persisted):
            wait(persisted)
        holders, threads = self._client.who_has(persisted), self._client.nthreads()
        held: dict[Any, list[int]] = defaultdict(list)
        for at, future in enumerate(persisted):
            choices: list[Any] = sorted(holders.get(future.key, ())) or [None]
            held[min(choices, key=lambda worker: len(held.get(worker, ())))].append(at)
        return [
            (worker, positions[thread :: threads.get(worker, 1)])
            for worker, positions in held.items()
            for thread in range(min(threads.get(worker, 1), len(positions)))
        ]
