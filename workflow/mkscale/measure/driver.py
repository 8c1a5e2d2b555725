"""Runs a cell's repeats. It is the child of the supervisor, which watches its memory."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from distributed import Client

from mkscale.compute.dask_internals import describe_scheduling, known_tasks
from mkscale.errors import MkscaleError
from mkscale.measure import cluster
from mkscale.measure.credentials import Credentials
from mkscale.measure.servers import describe_gpu, describe_worker, release_memory
from mkscale.measure.stages import Stage
from mkscale.measure.supervisor import Link
from mkscale.measure.time_shares import Profiles
from mkscale.study.spec import Spec
from mkscale.tracing.recorder import trace


def run_cell(link: Link, spec: Spec, scratch: Path, host: str, credentials: Credentials) -> None:
    access = cluster.Access(host, credentials, spec["tls"], spec["dashboard"])
    with _watched_cluster(link, spec, scratch, access) as client:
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
            "holdout": stage.holdout,
        }
        if not spec["wrapper"]:
            link.finish(result)  # which ends everything at once
    link.finish(result)


@contextmanager
def _watched_cluster(
    link: Link, spec: Spec, scratch: Path, access: cluster.Access
) -> Iterator[Client]:
    axes, limit = spec["axes"], spec["memory_limit_bytes"]
    workers, threads = axes["workers"], axes["threads"]
    more = {"gpus": axes["gpus"], "wrapper": spec["wrapper"]}
    policy = {
        "distributed.scheduler.worker-saturation": float(axes["worker_saturation"]),
        "distributed.scheduler.work-stealing": axes["work_stealing"],
    }
    if axes["nodes"] == 1:
        with (
            cluster.local_cluster(
                workers, threads, limit, scratch, access, policy, **more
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


def _repeats(
    link: Link, client: Client, stage: Stage, spec: Spec, profiles: Profiles
) -> Iterator[dict[str, Any]]:
    shared, count = known_tasks(client), spec["repeats"]
    # The warm-up is full size: after a small one, the first repeat is still much slower.
    for repeat in range(count + 1):
        work = stage.prepare()
        cluster.forget_results(client, shared)
        client.run(release_memory)
        release_memory()
        with profiles.noting(client, counts=repeat > 0):
            link.start_peak()
            start = time.perf_counter()
            work()  # a task on a GPU returns only once the GPU has finished it
            seconds = time.perf_counter() - start
            peaks = link.read_peaks()
        peak = sum(peaks.values())
        name = f"Repeat {repeat} of {count}" if repeat else "Warm-up"
        print(f"{name}: {seconds:.3f} s, {peak / 1e9:.2f} GB", flush=True)
        if repeat:
            memory = {"peak_memory_bytes": peak, "node_peak_memory_bytes": peaks}
            if spec["axes"]["gpus"]:
                pools = [gpu["peak_memory_bytes"] for gpu in client.run(describe_gpu).values()]
                memory["peak_gpu_memory_bytes"] = sum(pools)
            yield {"seconds": seconds, **memory, **stage.accuracy()}
    if spec["trace"]:  # in a run of its own, so that it disturbs no timing
        work = stage.prepare()
        cluster.forget_results(client, shared)
        with trace(client) as recording:
            work()
        recording.save(spec["trace_folder"])


def _check_threads(workers: list[dict[str, Any]], axes: dict[str, Any]) -> None:
    used = [w["threads"] * max(w["library_threads"].values(), default=1) for w in workers]
    if used != [axes["threads"]] * axes["workers"]:
        raise MkscaleError(
            f"The cell asks for {axes['workers']} workers of {axes['threads']} threads, but its "
            f"workers had {used} threads: {workers}."
        )
