"""Runs a cell's repeats. It is the child of the supervisor, which watches its memory."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distributed import Client

from mkscale.errors import MkscaleError
from mkscale.measure.cluster import forget_results, known_tasks, local_cluster
from mkscale.measure.servers import describe_worker, release_memory
from mkscale.measure.stages import Stage
from mkscale.measure.supervisor import Link
from mkscale.study.job import Spec


def run_cell(link: Link, spec: Spec, scratch: Path) -> None:
    axes, limit = spec["axes"], spec["memory_limit_bytes"]
    with (
        local_cluster(axes["workers"], axes["threads"], limit, scratch) as client,
        link.watching([worker["pid"] for worker in client.run(describe_worker).values()]),
    ):
        stage = Stage(spec)
        repeats = list(_repeats(link, client, stage, spec["repeats"]))
        workers = list(client.run(describe_worker).values())
        _check_threads(workers, axes)
        link.finish(
            {
                "tls": all(address.startswith("tls://") for address in client.nthreads()),
                "hosts": len({worker["host"] for worker in workers}),
                "workers": workers,
                "repeats": repeats,
                "holdout": stage.holdout,
            }
        )


def _repeats(link: Link, client: Client, stage: Stage, count: int) -> Iterator[dict[str, Any]]:
    client.run(release_memory)
    release_memory()
    shared = known_tasks(client)
    # The warm-up is full size: after a small one, the first repeat is still much slower.
    for repeat in range(count + 1):
        work = stage.prepare()
        forget_results(client, shared)
        link.start_peak()
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
        peak = link.read_peak()
        name = f"Repeat {repeat} of {count}" if repeat else "Warm-up"
        print(f"{name}: {seconds:.3f} s, {peak / 1e9:.2f} GB", flush=True)
        if repeat:
            yield {"seconds": seconds, "peak_memory_bytes": peak, **stage.accuracy()}


def _check_threads(workers: list[dict[str, Any]], axes: dict[str, Any]) -> None:
    used = [w["threads"] * max(w["library_threads"].values(), default=1) for w in workers]
    if used != [axes["threads"]] * axes["workers"]:
        raise MkscaleError(
            f"The cell asks for {axes['workers']} workers of {axes['threads']} threads, but its "
            f"workers had {used} threads: {workers}."
        )
