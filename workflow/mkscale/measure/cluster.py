"""A cell's own Dask cluster: one machine, loopback only, mutual TLS."""

import gc
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Nanny, Security, SpecCluster

from mkscale.errors import MkscaleError
from mkscale.measure.servers import ClosedScheduler, ClosedWorker, release_memory

_PATIENCE_SECONDS = 300
_DASK_SETTINGS = {
    # The supervisor enforces the limit. Dask's pausing would wait for ever, and its restarts
    # would pass a rerun off as one slow run.
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def local_cluster(
    workers: int, threads: int, memory_limit: int | None, scratch: Path
) -> Iterator[Client]:
    security = Security.temporary()
    network = {"host": "127.0.0.1", "protocol": "tls://", "security": security}
    worker_options = {
        **network,
        "worker_class": ClosedWorker,
        "nthreads": threads,
        "memory_limit": memory_limit or 0,
        "local_directory": str(scratch),
        "silence_logs": logging.WARNING,
    }
    with (
        dask.config.set(_DASK_SETTINGS),
        SpecCluster(
            scheduler={"cls": ClosedScheduler, "options": {**network, "dashboard": False}},
            workers={index: {"cls": Nanny, "options": worker_options} for index in range(workers)},
            security=security,
            silence_logs=logging.WARNING,
        ) as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(workers, timeout=_PATIENCE_SECONDS)
        yield client


def known_tasks(client: Client) -> set[Any]:
    gc.collect()  # a future in a reference cycle keeps its result alive
    return set(client.run_on_scheduler(_task_keys))


def forget_results(client: Client, kept: set[Any]) -> None:
    """Wait until the cluster knows no task but `kept`, so that nothing can be reused."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while left := known_tasks(client) - kept:
        if time.monotonic() > deadline:
            raise MkscaleError(f"The cluster still holds {left.pop()} from an earlier repeat.")
        time.sleep(0.02)
    client.run(release_memory)
    release_memory()


def _task_keys(dask_scheduler: Any) -> list[Any]:
    return list(dask_scheduler.tasks)
