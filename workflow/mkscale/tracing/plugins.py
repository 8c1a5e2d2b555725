"""The plugins that take a trace's notes. They travel by value, so a cluster needs no mkscale."""

import socket
import sys
from collections import Counter
from contextlib import suppress
from typing import Any

import psutil
from dask.utils import key_split
from distributed import SchedulerPlugin, WorkerPlugin
from tornado.ioloop import PeriodicCallback

from mkscale.compute import dask_internals as internals

_PINGS = 8
_MOST_MEMORY_SAMPLES = 2000


class SchedulerNotes(SchedulerPlugin):
    """Notes on every task. Dask's own task stream has no dependencies, and drops tasks."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self._client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        # A client that died in the block would otherwise leave the notes to grow for ever.
        if client == self._client:
            scheduler.remove_plugin(self.name)
            internals.remove_worker_plugin(scheduler, self.name)

    def start(self, scheduler: Any) -> None:  # type: ignore[override]
        self.scheduler, self.begun = scheduler, internals.now()
        self.tasks: list[dict[str, Any]] = []
        self.workers: dict[str, dict[str, Any]] = {}
        self._times: dict[Any, dict[str, float]] = {}
        self._latest: dict[Any, int] = {}  # a key can be computed more than once
        internals.serve_clock(scheduler)
        for address in internals.workers_of(scheduler):
            self.add_worker(scheduler, address)
            self.workers[address]["joined"] = self.begun

    def add_worker(self, scheduler: Any, worker: str) -> None:
        state = internals.workers_of(scheduler)[worker]
        resource = "gpu" if state.resources.get("GPU") else "cpu"
        described = {"worker": worker, "node": state.host, "resource": resource}
        self.workers[worker] = described | {"threads": state.nthreads, "joined": internals.now()}

    def transition(self, key: Any, start: str, finish: str, *_: Any, **details: Any) -> None:
        if finish == "waiting":
            self._times.setdefault(key, {"submitted": internals.now()}).pop("ready", None)
        elif finish in ("queued", "processing", "no-worker"):
            self._times.setdefault(key, {}).setdefault("ready", internals.now())
        elif finish in ("memory", "erred", "forgotten"):
            times = self._times.pop(key, {})
            if start == "processing" and (run := internals.reported_run(details)):
                self._note(key, times | run)
            elif finish == "forgotten":
                self._latest.pop(key, None)

    def _note(self, key: Any, run: dict[str, Any]) -> None:
        kind, needed, annotations = internals.describe_task(self.scheduler, key)
        parents = [self._latest[other] for other in needed if other in self._latest]
        work = {"pass": annotations.get("pca_pass"), "flops": annotations.get("flops")}
        self._latest[key] = len(self.tasks)
        self.tasks.append({"key": str(key), "kind": kind, "depends_on": parents} | run | work)


class WorkerNotes(WorkerPlugin):
    """Notes on one worker's transfers, memory, operations and failed attempts."""

    def __init__(self, name: str) -> None:
        self.name = name

    async def setup(self, worker: Any) -> None:
        self.worker, self.offset = worker, await _clock_offset(worker)
        self.transfers: list[dict[str, Any]] = []
        self.memory: list[tuple[float, int]] = []
        self.flops = Counter[str]()
        self._process = psutil.Process()
        self.failures: list[dict[str, Any]] = []
        internals.watch_transfers(worker, self.name, self._note_transfer)
        self._sampler = PeriodicCallback(self.note_memory, 25)
        self._sampler.start()
        self.note_memory()
        with suppress(ImportError):
            from mkscale.compute.stopwatch import flop_listeners

            flop_listeners[self.name] = self._note_flops

    def teardown(self, worker: Any) -> None:
        self._sampler.stop()
        internals.unwatch_transfers(worker, self.name)
        if stopwatch := sys.modules.get("mkscale.compute.stopwatch"):
            stopwatch.flop_listeners.pop(self.name, None)

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        internals.set_clock_offset(self.worker, self.offset)  # Dask's jumps with every heartbeat.
        # The scheduler hears no times of an attempt that it retries.
        if finish == "error" and (run := internals.failed_run(self.worker, key)):
            task = {"key": str(key), "kind": key_split(key), "worker": self.worker.address}
            self.failures.append(task | run)

    def note_memory(self) -> None:
        self.memory.append((internals.now() + self.offset, self._process.memory_info().rss))
        if len(self.memory) > _MOST_MEMORY_SAMPLES:
            del self.memory[1::2]
            self._sampler.callback_time *= 2

    def _note_flops(self, count: float) -> None:
        self.flops[str(internals.running_key())] += int(count)

    def _note_transfer(self, source: str, size: int, start: float, end: float) -> None:
        ends = {"source": source, "worker": self.worker.address, "bytes": size}
        self.transfers.append(ends | {"start": start + self.offset, "end": end + self.offset})


async def _clock_offset(worker: Any) -> float:
    """Return the scheduler's clock less the worker's, from the quickest of a few round trips."""
    trips = []
    for _ in range(_PINGS):
        sent = internals.now()
        there = await internals.scheduler_clock(worker)
        back = internals.now()
        trips.append((back - sent, there - (sent + back) / 2))
    return float(min(trips)[1])


def take_scheduler_notes(name: str, dask_scheduler: Any) -> dict[str, Any]:
    notes = internals.plugin_of(dask_scheduler, name)
    return {"begun": notes.begun, "tasks": list(notes.tasks), "workers": dict(notes.workers)}


def take_worker_notes(name: str, dask_worker: Any) -> dict[str, Any]:
    notes = internals.plugin_of(dask_worker, name)
    notes.note_memory()
    found = {name: list(getattr(notes, name)) for name in ("transfers", "memory", "failures")}
    return {**found, "flops": dict(notes.flops), "node": socket.gethostname().partition(".")[0]}
