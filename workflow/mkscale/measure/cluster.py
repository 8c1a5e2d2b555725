"""A cell's own Dask cluster: one machine, loopback only, mutual TLS."""

import gc
import logging
import multiprocessing
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Security, SpecCluster

from mkscale.errors import MkscaleError
from mkscale.measure.servers import DASK_SETTINGS, ClosedScheduler, run_worker

_PATIENCE_SECONDS = 300


@contextmanager
def local_cluster(
    workers: int, threads: int, memory_limit: int | None, scratch: Path
) -> Iterator[Client]:
    """Workers have no nanny, whose restart would pass a rerun off as one slow run."""
    network = {"host": "127.0.0.1", "protocol": "tls://", "security": Security.temporary()}
    options = {"nthreads": threads, "memory_limit": memory_limit or 0, "local_directory": scratch}
    with (
        dask.config.set(DASK_SETTINGS),
        SpecCluster(
            scheduler={"cls": ClosedScheduler, "options": {**network, "dashboard": False}},
            security=network["security"],
            silence_logs=logging.WARNING,
        ) as cluster,
        Client(cluster) as client,
    ):
        spawn = multiprocessing.get_context("spawn")
        arguments = (cluster.scheduler_address, network | options)
        processes = [spawn.Process(target=run_worker, args=arguments) for _ in range(workers)]
        try:
            for process in processes:
                process.start()
            _wait_for_workers(client, processes)
            yield client
        finally:
            for process in filter(BaseProcess.is_alive, processes):
                process.kill()
                process.join()


def _wait_for_workers(client: Client, processes: Sequence[BaseProcess]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (started := len(client.nthreads())) < len(processes):
        if time.monotonic() > deadline or not all(process.is_alive() for process in processes):
            raise MkscaleError(f"Only {started} of {len(processes)} workers started.")
        time.sleep(0.05)


def known_tasks(client: Client) -> set[Any]:
    return set(client.run_on_scheduler(_task_keys))


def forget_results(client: Client, kept: set[Any]) -> None:
    """Wait until the cluster knows no task but `kept`, so that nothing can be reused."""
    gc.collect()  # a future in a reference cycle keeps its result alive
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while left := known_tasks(client) - kept:
        if time.monotonic() > deadline:
            raise MkscaleError(f"The cluster still holds {left.pop()} from an earlier repeat.")
        time.sleep(0.02)


def _task_keys(dask_scheduler: Any) -> list[Any]:
    return list(dask_scheduler.tasks)
