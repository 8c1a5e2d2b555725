"""A cell's own Dask scheduler and workers, and the small functions that the driver runs on them."""

import asyncio
import ctypes
import gc
import logging
import os
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Scheduler, Security, SpecCluster, Worker
from threadpoolctl import threadpool_info

from mkscale.compute import machine
from mkscale.compute.dask_internals import (
    WithoutHttp,
    forget_stranded,
    known_tasks,
    threads_and_memory,
)
from mkscale.errors import MkscaleError
from mkscale.study.machine import node_name
from mkscale.study.measure.network import LOOPBACK, Access
from mkscale.study.measure.pool import Workers, WorkerSettings

_DASK_SETTINGS = {
    # The supervisor enforces the limit. A paused worker would wait for ever.
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    "distributed.diagnostics.nvml": False,  # it would poll the GPU during the timed work
    # Its last 1,000 messages would keep the arguments of earlier repeats' tasks in memory.
    "distributed.admin.low-level-log-length": 10,
    "distributed.worker.http.routes": [],
}
_QUIET = logging.WARNING
_STRANDED_SECONDS, _HOLDING_SECONDS = 0.5, 30  # in which the scheduler has forgotten nothing


class ClosedScheduler(WithoutHttp, Scheduler):
    """Dask's scheduler, without the plain HTTP port that it opens even under TLS."""


class ClosedWorker(WithoutHttp, Worker):
    """Dask's worker, without the plain HTTP port that it opens even under TLS."""


@contextmanager
def running_scheduler(access: Access, policy: Mapping[str, Any]) -> Iterator[Client]:
    """Run a scheduler in this process, and yield its client. `policy` goes into Dask's config."""
    options = _listening(access) | {"dashboard": access.dashboard}
    settings = {**_DASK_SETTINGS, **policy}
    if access.dashboard:
        options["dashboard_address"] = f"{LOOPBACK}:0"
    else:
        settings["distributed.scheduler.http.routes"] = []
    spec = {"cls": Scheduler if access.dashboard else ClosedScheduler, "options": options}
    with (
        dask.config.set(settings),
        SpecCluster(scheduler=spec, security=options["security"], silence_logs=_QUIET) as cluster,
        Client(cluster) as client,
    ):
        if access.dashboard:
            port = client.scheduler_info()["services"]["dashboard"]
            print(f"Dashboard: http://{LOOPBACK}:{port}/status on {node_name()}", flush=True)
        yield client


def run_worker(scheduler: str, settings: WorkerSettings, access: Access, scratch: Path) -> None:
    """Run a worker in this process, until the scheduler closes it."""

    async def serve() -> None:
        async with ClosedWorker(
            scheduler,
            nthreads=settings.threads,
            memory_limit=settings.memory_limit or 0,
            local_directory=str(scratch),
            resources={"GPU": 1} if settings.gpus else None,  # which is how a trace knows
            silence_logs=_QUIET,
            **_listening(access),
        ) as worker:
            await worker.finished()

    dask.config.set(_DASK_SETTINGS)
    # To spill a block, Dask would first copy it into the memory that is nearly full: from the GPU,
    # or from the file where the spectral engine keeps what passes the limit.
    if settings.gpus or settings.factory == "spectral":
        dask.config.set({f"distributed.worker.memory.{key}": False for key in ("spill", "target")})
    asyncio.run(serve())


def _listening(access: Access) -> dict[str, Any]:
    """Return a server's options. Under TLS, it talks only to holders of the same credentials."""
    security = Security(require_encryption=False)
    if access.tls:
        parts = {"cert": access.credentials.certificate, "key": access.credentials.key}
        roles = ("client", "scheduler", "worker")
        held = {f"tls_{role}_{part}": text for role in roles for part, text in parts.items()}
        security = Security(require_encryption=True, tls_ca_file=parts["cert"], **held)
    protocol = "tls://" if access.tls else "tcp://"
    return {"host": access.host, "protocol": protocol, "security": security}


def address_of(client: Client) -> str:
    return str(client.scheduler_info()["address"])


def wait_for_workers(
    client: Client, count: int, patience: float = 300, local: Workers | None = None
) -> None:
    """Wait for `count` workers, but not past `patience` seconds, or the end of a `local` one."""
    start = time.monotonic()
    while (started := len(client.nthreads())) < count:
        waited = time.monotonic() - start
        if waited > patience or (local and local.ended()):
            raise MkscaleError(f"Only {started} of {count} workers started in {waited:.0f} s.")
        time.sleep(0.02)


def forget_results(client: Client, kept: set[Any]) -> None:
    """Wait until the cluster knows no task but `kept`, so that nothing can be reused."""
    gc.collect()  # a future in a reference cycle keeps its result alive
    before: set[Any] = set()
    while left := known_tasks(client) - kept:
        if left != before:
            before, since = left, time.monotonic()
        elif (stalled := time.monotonic() - since) > _HOLDING_SECONDS:
            raise MkscaleError(
                f"The cluster still holds {left.pop()} from an earlier repeat. An engine must keep "
                "futures and persisted arrays on its model, and not in a global or a cache."
            )
        elif stalled > _STRANDED_SECONDS:
            client.run_on_scheduler(forget_stranded, list(left))
        time.sleep(0.01)


def describe_worker(dask_worker: Worker) -> dict[str, Any]:
    return {
        "host": socket.gethostname(),
        "node": node_name(),
        "address": dask_worker.address,
        "pid": os.getpid(),
        "threads": threads_and_memory(dask_worker)[0],
        "library_threads": {pool["prefix"]: pool["num_threads"] for pool in threadpool_info()},
    }


def describe_gpu() -> dict[str, Any]:
    """Describe the one GPU that this worker sees."""
    import cupy

    from mkscale.compute.cuda.backend import pool_bytes

    own = {"id": os.environ["CUDA_VISIBLE_DEVICES"], "peak_memory_bytes": pool_bytes()}
    return {**own, **machine.describe(0), "cupy": cupy.__version__}


def release_memory() -> None:
    """Hand free memory back, so that what earlier work left in the heap is not in the next peak."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc only
        trim(0)
