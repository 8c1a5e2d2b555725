"""A cell's repeats. They run in the child of the supervisor, which watches their memory."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from distributed import Client

from mkscale.compute import stopwatch
from mkscale.compute.dask_internals import describe_scheduling, known_tasks, tasks_run
from mkscale.errors import MkscaleError
from mkscale.study.layout import Spec
from mkscale.study.measure import cluster
from mkscale.study.measure.network import Access
from mkscale.study.measure.pool import Workers
from mkscale.study.measure.stages import LabelStage, Stage
from mkscale.study.measure.supervisor import Link
from mkscale.study.measure.watch import foreign_load
from mkscale.study.records import needs_more_repeats
from mkscale.tracing.recorder import trace


def drive(link: Link, spec: Spec, access: Access, local: Workers | None) -> None:
    """Time a cell, and give the supervisor the result. `local` is None on several nodes."""
    axes = spec["axes"]
    with _watched_cluster(link, spec, access, local) as client:
        stage = LabelStage(spec) if axes["stage"] == "label" else Stage(spec)
        profile = _Profile()
        repeats = list(_repeats(link, client, stage, spec, profile))
        seconds = axes["threads"] * sum(repeat["seconds"] for repeat in repeats)
        gpus = client.run(cluster.describe_gpu) if axes["gpus"] else {}
        workers = [
            worker | {"gpu": gpus.get(address)} | profile.of_worker(address, seconds)
            for address, worker in client.run(cluster.describe_worker).items()
        ]
        _check_threads(workers, axes)
        result = {
            "tls": all(address.startswith("tls://") for address in client.nthreads()),
            "hosts": len({worker["node"] for worker in workers if worker["tasks"]}),
            "scheduling": client.run_on_scheduler(describe_scheduling),
            "workers": workers,
            "repeats": repeats,
            "usage": {"node_bytes": max(node.most_bytes for node in link.readings().values())},
            "holdout": stage.holdout,
        }
        # Finishing kills every process at once, so a wrapper must first get to write its report.
        if not spec["wrapper"]:
            link.finish(result)
    link.finish(result)


@contextmanager
def _watched_cluster(
    link: Link, spec: Spec, access: Access, local: Workers | None
) -> Iterator[Client]:
    """Yield the client of the cell's cluster, with all its workers joined and watched."""
    axes = spec["axes"]
    policy = {
        "distributed.scheduler.worker-saturation": float(axes["worker_saturation"]),
        "distributed.scheduler.work-stealing": axes["work_stealing"],
    }
    with cluster.running_scheduler(access, policy) as client, local or nullcontext():
        if local:
            local.connect(cluster.address_of(client))
            cluster.wait_for_workers(client, axes["workers"], local=local)
            pids = [worker["pid"] for worker in client.run(cluster.describe_worker).values()]
        else:
            link.start_nodes(cluster.address_of(client))
            cluster.wait_for_workers(client, axes["workers"], spec["launch"]["startup_timeout"])
            pids = []  # Each node's agent watches its own.
        with link.watching(pids):
            for address in client.nthreads():
                client.subscribe_topic(address, partial(_tell_if_lost, link))
            yield client
        if not local:
            link.stop_nodes()


def _tell_if_lost(link: Link, event: tuple[float, Any]) -> None:
    if isinstance(news := event[1], dict) and news.get("action") == "remove-worker":
        link.tell_of_lost(sorted(map(str, news["processing-tasks"])))


def _repeats(
    link: Link, client: Client, stage: Stage | LabelStage, spec: Spec, profile: "_Profile"
) -> Iterator[dict[str, Any]]:
    """Warm up, yield each timed repeat as the record holds it, and then trace one more."""
    shared, times = known_tasks(client), list[float]()

    def fresh_work() -> Callable[[], object]:
        work = stage.prepare()
        cluster.forget_results(client, shared)
        client.run(cluster.release_memory)
        cluster.release_memory()
        return work

    # The warm-up is full size: after a small one, the first repeat is still much slower. It has a
    # profile of its own, so that it does the same work but does not count.
    work = fresh_work()
    with _Profile().noting(client):
        _timed("Warm-up", work, link)
    start = time.monotonic()
    total = f"at least {spec['repeats']}" if spec["repeat_until"] else spec["repeats"]
    while needs_more_repeats(times, time.monotonic() - start, spec):
        work = fresh_work()
        with profile.noting(client):
            repeat = _timed(f"Repeat {len(times) + 1} of {total}", work, link)
        times.append(repeat["seconds"])
        gpus = client.run(cluster.describe_gpu) if spec["axes"]["gpus"] else {}
        peak = sum(gpu["peak_memory_bytes"] for gpu in gpus.values()) if gpus else None
        yield repeat | {"peak_gpu_memory_bytes": peak} | stage.accuracy()
    if spec["trace"]:  # in a run of its own, so that it disturbs no timing
        work = fresh_work()
        with trace(client) as recording:
            work()
        if profile.tasks.total():  # A user's engine may leave the workers without any.
            recording.save(spec["trace_folder"])


def _timed(name: str, work: Callable[[], object], link: Link) -> dict[str, Any]:
    link.start_reading()
    start = time.perf_counter()
    work()  # a task on a GPU returns only once the GPU has finished it
    seconds = time.perf_counter() - start
    readings = link.readings()
    peaks = {node: reading.peak_bytes for node, reading in readings.items()}
    print(f"{name}: {seconds:.3f} s, {sum(peaks.values()) / 1e9:.2f} GB", flush=True)
    return {
        "seconds": seconds,
        "peak_memory_bytes": sum(peaks.values()),
        "node_peak_memory_bytes": peaks,
        "foreign_load": foreign_load(reading.cpu for reading in readings.values()),
    }


def _check_threads(workers: list[dict[str, Any]], axes: dict[str, Any]) -> None:
    used = [w["threads"] * max(w["library_threads"].values(), default=1) for w in workers]
    if used != [axes["threads"]] * axes["workers"]:
        raise MkscaleError(
            f"The cell asks for {axes['workers']} workers of {axes['threads']} threads, but its "
            f"workers had {used} threads: {workers}."
        )


class _Profile:
    """Where each worker's time went, added up over a cell's timed repeats."""

    def __init__(self) -> None:
        self.tasks = Counter[str]()  # by the worker's address
        self._calls: dict[tuple[str, str], list[float]] = defaultdict(list)

    @contextmanager
    def noting(self, client: Client) -> Iterator[None]:
        earlier = Counter(client.run(tasks_run))
        client.run(stopwatch.start)
        yield
        for address, sections in client.run(stopwatch.stop).items():
            for section, calls in sections.items():
                self._calls[address, section] += calls
        self.tasks.update(Counter(client.run(tasks_run)) - earlier)

    def of_worker(self, address: str, thread_seconds: float) -> dict[str, Any]:
        rows = [
            {
                "section": section,
                "calls": len(calls := self._calls[address, section]),
                "seconds": sum(calls),
                "share": sum(calls) / thread_seconds,
                "mean_seconds": sum(calls) / len(calls) if calls else None,
                "least_seconds": min(calls, default=None),
                "greatest_seconds": max(calls, default=None),
            }
            for section in stopwatch.SECTIONS
        ]
        return {"tasks": self.tasks[address], "profile": rows}
