"""Every use of what Dask does not make public, so that an upgrade can break only this file.

A trace sends it to the workers by value, so it imports nothing of mkscale. It imports Dask only
within functions, since the library also runs without it.
"""

from collections import deque
from collections.abc import Callable
from typing import Any


def empty_block(x: Any) -> Any:
    """Return an array without values, in the library and on the device of the blocks of `x`."""
    return x._meta


def array_of_blocks(read: Callable[..., Any], name: str, chunks: Any, meta: Any) -> Any:
    """Return a Dask array whose blocks are `read(block_id)`.

    As a blockwise layer it fuses with what follows, so raw samples never travel. Made by hand, it
    spares the workers `dask.array`, whose imports can take 100 MB.
    """
    import dask.array as da
    from dask.blockwise import BlockIndex, blockwise
    from dask.highlevelgraph import HighLevelGraph

    axes, index = tuple(range(len(chunks))), BlockIndex(tuple(map(len, chunks)))
    layer = blockwise(read, name, axes, index, axes, numblocks={})
    return da.Array(HighLevelGraph.from_collections(name, layer), name, chunks, meta=meta)


def cluster_of(x: Any) -> Any:
    """Return the distributed client that would compute the Dask array `x`, or None."""
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(collections=[x]), "__self__", None)
    return owner if hasattr(owner, "who_has") else None


def has_cluster() -> bool:
    """Tell whether a distributed client is the default. Without one, this imports little."""
    import dask

    return dask.config.get("scheduler", None) == "dask.distributed"


def machine_memory() -> int:
    """Return the machine's memory, or its control group's if that is less."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


class WithoutHttp:
    """A first base class that keeps a scheduler or a worker from opening an HTTP port."""

    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        pass


def threads_and_memory(worker: Any) -> tuple[int, int | None]:
    return worker.state.nthreads, worker.memory_manager.memory_limit


def tasks_run(dask_worker: Any) -> int:
    return dask_worker.state.executed_count


def describe_scheduling(dask_scheduler: Any) -> dict[str, Any]:
    """Return the settings in force, where Dask's config would only repeat what was asked for."""
    return {
        "worker_saturation": f"{dask_scheduler.WORKER_SATURATION:g}",
        "work_stealing": "stealing" in dask_scheduler.extensions,
    }


def known_tasks(client: Any) -> set[Any]:
    return set(client.run_on_scheduler(_task_keys))


def _task_keys(dask_scheduler: Any) -> list[Any]:
    return list(dask_scheduler.tasks)


def forget_stranded(keys: list[Any], dask_scheduler: Any) -> None:
    """Forget tasks that nobody wants, which graphs that share keys can leave (dask/dask#9888)."""
    tasks = [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    if not any(task.who_wants for task in tasks):
        for task in tasks:
            # Its links may be one-sided, which the scheduler would stumble over.
            for other in task.dependencies:
                other.dependents.discard(task)
            task.dependencies.clear()
            task.dependents.clear()
            task.waiters = task.waiting_on = None
        for task in tasks:
            dask_scheduler.transitions({task.key: "forgotten"}, "mkscale-stranded")


def unreleased_keys(client: Any) -> set[Any]:
    """Return the keys that the client has let go of, though the scheduler has not yet heard."""
    return client.run_on_scheduler(_wanted_keys, client.id) - set(client.futures)


def has_pending_work(client: Any) -> bool:
    """Return whether any future of the client's is still being computed."""
    return any(state.status == "pending" for state in list(client.futures.values()))


def _wanted_keys(client_id: str, dask_scheduler: Any) -> set[Any]:
    return {task.key for task in dask_scheduler.clients[client_id].wants_what}


def now() -> float:
    """Return the time by the clock with which Dask times tasks."""
    from distributed import metrics

    return metrics.time()


def serve_clock(scheduler: Any) -> None:
    scheduler.handlers["mkscale_clock"] = now


async def scheduler_clock(worker: Any) -> float:
    """Return the scheduler's time, once `serve_clock` has run there."""
    return await worker.scheduler.mkscale_clock()


def set_clock_offset(worker: Any, offset: float) -> None:
    """Set what Dask adds to a task's times, until the next heartbeat brings its own estimate."""
    worker.scheduler_delay = offset


def plugin_of(server: Any, name: str) -> Any:
    return server.plugins[name]


def remove_worker_plugin(scheduler: Any, name: str) -> None:
    scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)


def workers_of(scheduler: Any) -> dict[str, Any]:
    """Return the workers by address. Each has `host`, `nthreads` and `resources`."""
    return scheduler.workers


def describe_task(scheduler: Any, key: Any) -> tuple[str, list[Any], dict[str, Any]]:
    """Return a task's kind, the keys that it depends on, and its annotations."""
    task = scheduler.tasks[key]
    return task.prefix.name, [other.key for other in task.dependencies], task.annotations or {}


def reported_run(details: dict[str, Any]) -> dict[str, Any] | None:
    """Return the run that ended with a transition on the scheduler, if one did."""
    run = _last_run(details.get("startstops"))
    return run and run | {"worker": details["worker"], "bytes": details.get("nbytes")}


def failed_run(worker: Any, key: Any) -> dict[str, Any] | None:
    return _last_run(worker.state.tasks[key].startstops)


def _last_run(startstops: Any) -> dict[str, Any] | None:
    runs = [run for run in startstops or () if run["action"] == "compute"]
    return {"start": runs[-1]["start"], "end": runs[-1]["stop"]} if runs else None


def running_key() -> Any:
    from distributed.utils import thread_state

    return getattr(thread_state, "key", "")


def watch_transfers(worker: Any, name: str, listener: Callable[..., None]) -> None:
    """Call `listener(source, size, start, end)` for each arrival, by the worker's own clock."""

    def note(entry: dict[str, Any]) -> None:
        start, end = (entry[edge] - worker.scheduler_delay for edge in ("start", "stop"))
        listener(entry["who"], entry["total"], start, end)

    if not hasattr(log := worker.transfer_incoming_log, "listeners"):  # Traces may overlap.
        worker.transfer_incoming_log = _Tap(log)
    worker.transfer_incoming_log.listeners[name] = note


def unwatch_transfers(worker: Any, name: str) -> None:
    (log := worker.transfer_incoming_log).listeners.pop(name)
    if not log.listeners:
        worker.transfer_incoming_log = deque(log, log.maxlen)


class _Tap(deque):
    """A log of transfers that tells listeners of each, since a worker keeps only a thousand."""

    def __init__(self, log: deque) -> None:
        super().__init__(log, log.maxlen)
        self.listeners: dict[str, Any] = {}

    def append(self, entry: Any) -> None:
        for listener in self.listeners.values():
            listener(entry)
        super().append(entry)
