"""Runs a cell's repeats. It is the child of the supervisor, which watches its memory."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client

from mkscale.compute import stopwatch
from mkscale.compute.dask_internals import describe_scheduling, known_tasks, tasks_run
from mkscale.errors import MkscaleError
from mkscale.study.layout import Spec
from mkscale.study.measure import cluster
from mkscale.study.measure.cluster import describe_gpu, describe_worker, release_memory
from mkscale.study.measure.network import Credentials
from mkscale.study.measure.pool import Workers
from mkscale.study.measure.stages import Stage
from mkscale.study.measure.supervisor import Link
from mkscale.study.measure.watch import foreign_load
from mkscale.study.records import is_within
from mkscale.tracing.recorder import trace

# Adds up where each worker's time went, over a cell's timed repeats.


class Profiles:
    def __init__(self) -> None:
        self.tasks = Counter[str]()
        self._calls: dict[tuple[str, str], list[float]] = defaultdict(list)

    @contextmanager
    def noting(self, client: Client, *, counts: bool) -> Iterator[None]:
        """The warm-up is noted too, so that it does the same work, but does not count."""
        earlier = Counter(client.run(tasks_run))
        client.run(stopwatch.start)
        yield
        noted = client.run(stopwatch.stop)
        if counts:
            self.tasks.update(Counter(client.run(tasks_run)) - earlier)
            for address, sections in noted.items():
                for section, calls in sections.items():
                    self._calls[address, section] += calls

    def table(self, address: str, thread_seconds: float) -> list[dict[str, Any]]:
        return [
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


_MOST_REPEATS = 1000  # that `repeat_until` leads to


def run_cell(
    link: Link,
    spec: Spec,
    scratch: Path,
    host: str,
    credentials: Credentials,
    started: Workers | None,
) -> None:
    """`started` are the workers of a cell of one node."""
    access = cluster.Access(host, credentials, spec["tls"], spec["dashboard"])
    with _watched_cluster(link, spec, scratch, access, started) as client:
        for address in client.nthreads():
            client.subscribe_topic(address, partial(_tell_if_lost, link))
        stage, profiles = Stage(spec), Profiles()
        repeats = list(_repeats(link, client, stage, spec, profiles))
        seconds = spec["axes"]["threads"] * sum(repeat["seconds"] for repeat in repeats)
        gpus = client.run(describe_gpu) if spec["axes"]["gpus"] else {}
        workers = [
            worker
            | {"gpu": gpus.get(address), "tasks": profiles.tasks[address]}
            | {"profile": profiles.table(address, seconds)}
            for address, worker in client.run(describe_worker).items()
        ]
        _check_threads(workers, spec["axes"])
        result = {
            "tls": all(address.startswith("tls://") for address in client.nthreads()),
            "hosts": len({worker["node"] for worker in workers if worker["tasks"]}),
            "scheduling": client.run_on_scheduler(describe_scheduling),
            "workers": workers,
            "repeats": repeats,
            "usage": {"node_bytes": max(node.most_bytes for node in link.readings().values())},
            "holdout": stage.holdout,
        }
        if not spec["wrapper"]:
            link.finish(result)  # which ends everything at once
    link.finish(result)


@contextmanager
def _watched_cluster(
    link: Link, spec: Spec, scratch: Path, access: cluster.Access, started: Workers | None
) -> Iterator[Client]:
    axes, limit = spec["axes"], spec["memory_limit_bytes"]
    workers, threads = axes["workers"], axes["threads"]
    more = {"gpus": axes["gpus"], "wrapper": spec["wrapper"], "factory": spec["factory"]}
    policy = {
        "distributed.scheduler.worker-saturation": float(axes["worker_saturation"]),
        "distributed.scheduler.work-stealing": axes["work_stealing"],
    }
    if axes["nodes"] == 1:
        with (
            cluster.local_cluster(
                workers, threads, limit, scratch, access, policy, started, **more
            ) as client,
            link.watching([worker["pid"] for worker in client.run(describe_worker).values()]),
        ):
            yield client
        return
    with cluster.scheduler_alone(access, policy) as client:
        address = cluster.address_of(client)
        link.start_nodes(scheduler=address, threads=threads, memory_limit=limit, **more)
        cluster.wait_for_workers(client, workers, spec["launch"]["startup_timeout"])
        with link.watching([]):
            yield client
        link.stop_nodes()


def _tell_if_lost(link: Link, event: tuple[float, Any]) -> None:
    if isinstance(news := event[1], dict) and news.get("action") == "remove-worker":
        link.tell_of_lost(sorted(map(str, news["processing-tasks"])))


def _repeats(
    link: Link, client: Client, stage: Stage, spec: Spec, profiles: Profiles
) -> Iterator[dict[str, Any]]:
    shared, times = known_tasks(client), list[float]()

    def prepared() -> Callable[[], object]:
        work = stage.prepare()
        cluster.forget_results(client, shared)
        client.run(release_memory)
        release_memory()
        return work

    # The warm-up is full size: after a small one, the first repeat is still much slower.
    _timed("Warm-up", prepared(), link, profiles.noting(client, counts=False))
    start = time.monotonic()
    while _needs_more(times, time.monotonic() - start, spec):
        name = (
            f"Repeat {len(times) + 1} of {'at least ' * ('repeat_until' in spec)}{spec['repeats']}"
        )
        repeat = _timed(name, prepared(), link, profiles.noting(client, counts=True))
        times.append(repeat["seconds"])
        if spec["axes"]["gpus"]:
            pools = [gpu["peak_memory_bytes"] for gpu in client.run(describe_gpu).values()]
            repeat["peak_gpu_memory_bytes"] = sum(pools)
        yield repeat | stage.accuracy()
    if spec["trace"]:  # in a run of its own, so that it disturbs no timing
        work = prepared()
        with trace(client) as recording:
            work()
        if profiles.tasks.total():  # A user's engine may leave the workers without any.
            recording.save(spec["trace_folder"])


def _timed(
    name: str, work: Callable[[], object], link: Link, noting: AbstractContextManager[None]
) -> dict[str, Any]:
    with noting:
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


def _needs_more(times: list[float], elapsed: float, spec: Spec) -> bool:
    if len(times) < spec["repeats"]:
        return True
    aim = spec.get("repeat_until")
    if not aim or elapsed >= aim["or_after"] or len(times) >= _MOST_REPEATS:
        return False
    return not is_within(times, aim["within"])


def _check_threads(workers: list[dict[str, Any]], axes: dict[str, Any]) -> None:
    used = [w["threads"] * max(w["library_threads"].values(), default=1) for w in workers]
    if used != [axes["threads"]] * axes["workers"]:
        raise MkscaleError(
            f"The cell asks for {axes['workers']} workers of {axes['threads']} threads, but its "
            f"workers had {used} threads: {workers}."
        )
