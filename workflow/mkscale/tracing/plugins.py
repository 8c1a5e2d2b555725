"""What the scheduler and the workers note. It travels by value, so they need no mkscale."""

import socket
import sys
from collections import Counter, deque
from contextlib import suppress
from typing import Any

import psutil
from distributed import SchedulerPlugin, WorkerPlugin, metrics, utils
from tornado.ioloop import PeriodicCallback

_PINGS = 8
_MOST_MEMORY_SAMPLES = 2000


class SchedulerNotes(SchedulerPlugin):
    """Sees every change of state, where the task stream has no dependencies and drops tasks."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self._client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        """Or a client that died in the block would leave the notes to grow for ever."""
        if client == self._client:
            scheduler.remove_plugin(self.name)
            scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)

    def start(self, scheduler: Any) -> None:  # type: ignore[override]
        self.scheduler, self.begun = scheduler, metrics.time()
        self.tasks: list[dict[str, Any]] = []
        self.workers: dict[str, dict[str, Any]] = {}
        self._times: dict[Any, dict[str, float]] = {}
        self._latest: dict[Any, int] = {}  # a key can be computed more than once
        scheduler.handlers["mkscale_clock"] = lambda: metrics.time()
        for address in scheduler.workers:
            self.add_worker(scheduler, address)
            self.workers[address]["joined"] = self.begun

    def add_worker(self, scheduler: Any, worker: str) -> None:
        state = scheduler.workers[worker]
        resource = "gpu" if state.resources.get("GPU") else "cpu"
        described = {"worker": worker, "node": state.host, "resource": resource}
        self.workers[worker] = described | {"threads": state.nthreads, "joined": metrics.time()}

    def transition(self, key: Any, start: str, finish: str, *_: Any, **details: Any) -> None:
        if finish == "waiting":
            self._times.setdefault(key, {"submitted": metrics.time()}).pop("ready", None)
        elif finish in ("queued", "processing", "no-worker"):
            self._times.setdefault(key, {}).setdefault("ready", metrics.time())
        elif finish in ("memory", "erred", "forgotten"):
            times = self._times.pop(key, {})
            runs = [run for run in details.get("startstops") or () if run["action"] == "compute"]
            if runs and start == "processing":
                self._note(self.scheduler.tasks[key], times, runs[-1], details)
            elif finish == "forgotten":
                self._latest.pop(key, None)

    def _note(self, task: Any, times: dict[str, float], run: Any, details: dict[str, Any]) -> None:
        annotations, latest = task.annotations or {}, self._latest
        self.tasks.append(
            {
                "key": str(task.key),
                "kind": task.prefix.name,
                "worker": details["worker"],
                **times,
                "start": run["start"],
                "end": run["stop"],
                "depends_on": [latest[t.key] for t in task.dependencies if t.key in latest],
                "pass": annotations.get("pca_pass"),
                "flops": annotations.get("flops"),
                "bytes": details.get("nbytes"),
            }
        )
        latest[task.key] = len(self.tasks) - 1


class WorkerNotes(WorkerPlugin):
    def __init__(self, name: str) -> None:
        self.name = name

    async def setup(self, worker: Any) -> None:
        self.worker, self.offset = worker, await _clock_offset(worker)
        self.transfers: list[dict[str, Any]] = []
        self.memory: list[tuple[float, int]] = []
        self.flops = Counter[str]()
        self._process = psutil.Process()
        self.failures: list[dict[str, Any]] = []
        if not hasattr(log := worker.transfer_incoming_log, "listeners"):  # traces may overlap
            worker.transfer_incoming_log = _Tap(log)
        worker.transfer_incoming_log.listeners[self.name] = self._note_transfer
        self._sampler = PeriodicCallback(self.note_memory, 25)
        self._sampler.start()
        self.note_memory()
        with suppress(ImportError):
            from mkscale.compute.stopwatch import flop_listeners

            flop_listeners[self.name] = self._note_flops

    def teardown(self, worker: Any) -> None:
        self._sampler.stop()
        (log := worker.transfer_incoming_log).listeners.pop(self.name)
        if not log.listeners:
            worker.transfer_incoming_log = deque(log, log.maxlen)
        if stopwatch := sys.modules.get("mkscale.compute.stopwatch"):
            stopwatch.flop_listeners.pop(self.name, None)

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        # Dask adds this to a task's times. Its own estimate jumps with every heartbeat.
        self.worker.scheduler_delay = self.offset
        if finish == "error":  # the scheduler hears no times of an attempt that it retries
            runs = [r for r in self.worker.state.tasks[key].startstops if r["action"] == "compute"]
            task = {"key": str(key), "kind": utils.key_split(key), "worker": self.worker.address}
            self.failures += [task | {"start": r["start"], "end": r["stop"]} for r in runs[-1:]]

    def note_memory(self) -> None:
        self.memory.append((metrics.time() + self.offset, self._process.memory_info().rss))
        if len(self.memory) > _MOST_MEMORY_SAMPLES:
            del self.memory[1::2]
            self._sampler.callback_time *= 2

    def _note_flops(self, count: float) -> None:
        self.flops[str(getattr(utils.thread_state, "key", ""))] += int(count)

    def _note_transfer(self, entry: dict[str, Any]) -> None:
        shift = self.offset - self.worker.scheduler_delay
        ends = {"source": entry["who"], "worker": self.worker.address, "bytes": entry["total"]}
        self.transfers.append(
            ends | {"start": entry["start"] + shift, "end": entry["stop"] + shift}
        )


class _Tap(deque):
    """A worker keeps only its last thousand transfers."""

    def __init__(self, log: deque) -> None:
        super().__init__(log, log.maxlen)
        self.listeners: dict[str, Any] = {}

    def append(self, entry: Any) -> None:
        for listener in self.listeners.values():
            listener(entry)
        super().append(entry)


async def _clock_offset(worker: Any) -> float:
    """The scheduler's clock less the worker's, from the quickest of a few round trips."""
    trips = []
    for _ in range(_PINGS):
        sent = metrics.time()
        there = await worker.scheduler.mkscale_clock()
        back = metrics.time()
        trips.append((back - sent, there - (sent + back) / 2))
    return float(min(trips)[1])


def take_scheduler_notes(name: str, dask_scheduler: Any) -> dict[str, Any]:
    notes = dask_scheduler.plugins[name]
    return {"begun": notes.begun, "tasks": list(notes.tasks), "workers": dict(notes.workers)}


def take_worker_notes(name: str, dask_worker: Any) -> dict[str, Any]:
    notes = dask_worker.plugins[name]
    notes.note_memory()
    found = {name: list(getattr(notes, name)) for name in ("transfers", "memory", "failures")}
    return {**found, "flops": dict(notes.flops), "node": socket.gethostname().partition(".")[0]}
