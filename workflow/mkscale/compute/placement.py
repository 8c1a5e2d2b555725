"""The place where work on blocks of samples runs: this process, or a Dask cluster's workers.

A caller writes its steps once. Here each runs as it is called; on a cluster each becomes a task,
and nothing runs until `submit`.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array, is_dask, parts_of
from mkscale.compute.dask_internals import cluster_of

Step = Callable[..., Any]

_FAN_IN = 8


class Placement:
    """Blocks in this process. A step's arguments may hold the results of earlier steps."""

    def __init__(
        self, blocks: Sequence[Any], sizes: Sequence[int], groups: list[list[int]] | None = None
    ) -> None:
        # One task handles all the blocks of a group.
        self._groups = groups or [list(range(len(blocks)))]
        self._blocks = blocks
        rows = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        self.rows = [np.concatenate([rows[index] for index in group]) for group in self._groups]
        self.passes = 0  # begun in this fit, for traces

    def call(self, step: Step, *args: Any, near: int = 0) -> Any:
        """Run `step(*args)` where the blocks of the group `near` are."""
        return step(*args)

    def each(self, step: Step, *args: Any, own: Sequence[Any] | None = None) -> list[Any]:
        """Run `step(blocks, *args)` for each group, with its entry of `own` as a last argument."""
        results = []
        for number, group in enumerate(self._groups):
            if number % _FAN_IN == 0:
                nearby = [self._relayed(arg, number) for arg in args]
            given = nearby if own is None else [*nearby, own[number]]
            blocks = [self._blocks[index] for index in group]
            results.append(self.call(step, blocks, *given, near=number))
        return results

    def fold(self, step: Step, parts: list[Any]) -> list[Any]:
        """Combine the groups' parts by a tree of `step(some_parts)`, until only a few are left."""
        spacing = 1
        while len(parts) > _FAN_IN:
            starts = range(0, len(parts), _FAN_IN)
            parts = [self.call(step, parts[n : n + _FAN_IN], near=n * spacing) for n in starts]
            spacing *= _FAN_IN
        return parts

    def submit(self, *results: Any) -> list[Any]:
        """Return handles that keep these results in place, for `gather` and for later steps."""
        return list(results)

    def gather(self, handle: Any) -> Any:
        return handle

    def compute(self, result: Any) -> Any:
        return self.gather(*self.submit(result))

    def _relayed(self, argument: Any, near: int) -> Any:
        """Return an argument that many groups share, by way of the group `near`."""
        return argument


def relay(result: Any) -> Any:
    """Return the result, so that nearby threads fetch it from this task and not its source."""
    return result


class ClusterPlacement(Placement):
    """Blocks that stay on the workers where Dask made them, in a group for each thread."""

    def __init__(self, client: Any, delayed_blocks: list[Any], sizes: Sequence[int]) -> None:
        from distributed import wait

        self._client, blocks = client, client.compute(delayed_blocks)
        wait(blocks)
        for block in blocks:
            if block.status != "finished":
                block.result()  # raises the task's own error
        holders, threads, held = client.who_has(blocks), client.nthreads(), defaultdict(list)
        for index, block in enumerate(blocks):
            held[min(holders[block.key], default=None)].append(index)
        groups, self._homes = [], []
        # By address, so that the trees of `fold` and `each` branch within a node first.
        for worker in sorted(held, key=str):
            indices = held[worker]
            count = min(threads.get(worker, 1), len(indices))
            groups += [indices[thread::count] for thread in range(count)]
            self._homes += [worker] * count
        super().__init__(blocks, sizes, groups)
        # These are of the steps that are not yet submitted.
        self._tasks: dict[Any, Any] = {}
        self._workers: dict[str, str | None] = {}
        self._passes: dict[str, int] = {}

    def call(self, step: Step, *args: Any, near: int = 0) -> Any:
        # `dask.delayed` would do, but on 48 workers it takes longer than the passes.
        from dask.task_spec import List, Task, TaskRef

        key = f"{step.__name__}-{uuid.uuid4().hex}"
        given = [List(*arg) if isinstance(arg, list) else arg for arg in args]
        self._tasks[key] = Task(key, step, *given)
        self._workers[key], self._passes[key] = self._homes[near], self.passes
        return TaskRef(key)

    def submit(self, *results: Any) -> list[Any]:
        import dask
        from dask.delayed import Delayed
        from dask.highlevelgraph import HighLevelGraph

        tasks, workers, passes = self._tasks, self._workers, self._passes
        self._tasks, self._workers, self._passes = {}, {}, {}
        # A spilled block looks small, and Dask would rather move it than the other arguments.
        with dask.annotate(workers=workers.get, allow_other_workers=True, pca_pass=passes.get):
            graph = HighLevelGraph.from_collections(name := results[0].key, tasks)
        wanted = [Delayed(result.key, graph, layer=name) for result in results]
        return self._client.compute(wanted, optimize_graph=False)

    def gather(self, handle: Any) -> Any:
        return handle.result()

    def _relayed(self, argument: Any, near: int) -> Any:
        is_result = getattr(argument, "key", None) is not None
        return self.call(relay, argument, near=near) if near and is_result else argument


def workers_of(x: Array) -> tuple[int, int | None]:
    """Return how many processes would share `x`, and their lowest memory limit, if any."""
    parts = parts_of(x)
    if not (client := is_dask(parts[0]) and cluster_of(parts[0])):
        return 1, None
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    least = min(filter(None, (worker["memory_limit"] for worker in workers)), default=None)
    return min(len(workers), sum(part.numblocks[0] for part in parts)), least


def place(x: Array, make_block: Step, *args: Any) -> Placement:
    """Run `make_block(chunk, *args)` on each chunk of `x`, by the scheduler that `x` would use."""
    parts = parts_of(x)
    if not is_dask(parts[0]):
        return Placement([make_block(one, *args) for one in parts], [one.shape[0] for one in parts])
    import dask

    # As an array operation it fuses with reading, so raw samples neither pile up nor travel.
    mapped = [one.map_blocks(make_block, *args, meta=np.empty((0,) * x.ndim)) for one in parts]
    blocks = [block for one in mapped for block in one.to_delayed().ravel()]
    sizes = [size for one in parts for size in one.chunks[0]]
    if client := cluster_of(parts[0]):
        return ClusterPlacement(client, blocks, sizes)
    return Placement(dask.compute(*blocks), sizes)
