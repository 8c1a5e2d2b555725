"""A cell's own Dask cluster."""

import asyncio
import ctypes
import gc
import logging
import os
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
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
from mkscale.study.measure.network import LOOPBACK, Credentials
from mkscale.study.measure.pool import Process, Workers, WorkerSettings, running_workers

# Dask's scheduler and worker, without the plain HTTP port that they open even under TLS.


DASK_SETTINGS = {
    # The supervisor enforces the limit. A paused worker would wait for ever.
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    "distributed.diagnostics.nvml": False,  # it would poll the GPU during the timed work
    "distributed.worker.http.routes": [],
}


class ClosedScheduler(WithoutHttp, Scheduler): ...


class ClosedWorker(WithoutHttp, Worker): ...


def listening(host: str, credentials: Credentials | None) -> dict[str, Any]:
    """A server's options. With credentials, it talks only to those who hold the same."""
    if credentials is None:
        return {"host": host, "protocol": "tcp://", "security": Security(require_encryption=False)}
    parts = {"cert": credentials.certificate, "key": credentials.key}
    roles = ("client", "scheduler", "worker")
    held = {f"tls_{role}_{part}": text for role in roles for part, text in parts.items()}
    security = Security(require_encryption=True, tls_ca_file=credentials.certificate, **held)
    return {"host": host, "protocol": "tls://", "security": security}


def run_worker(settings: WorkerSettings, host: str, scratch: Path) -> None:
    encrypted = settings.scheduler.startswith("tls://")

    async def serve() -> None:
        async with ClosedWorker(
            settings.scheduler,
            nthreads=settings.threads,
            memory_limit=settings.memory_limit or 0,
            local_directory=str(scratch),
            resources={"GPU": 1} if settings.gpus else None,  # which is how a trace knows
            silence_logs=logging.WARNING,
            **listening(host, settings.credentials if encrypted else None),
        ) as worker:
            await worker.finished()

    dask.config.set(DASK_SETTINGS)
    # To spill a block, Dask would first copy it into the memory that is nearly full: from the GPU,
    # or from the file where the spectral engine keeps what passes the limit.
    if settings.gpus or settings.factory == "spectral":
        dask.config.set(
            {f"distributed.worker.memory.{name}": False for name in ("spill", "target")}
        )
    asyncio.run(serve())


def describe_worker(dask_worker: Worker) -> dict[str, Any]:
    pools = {pool["prefix"]: pool["num_threads"] for pool in threadpool_info()}
    return {
        "host": socket.gethostname(),
        "node": node_name(),
        "address": dask_worker.address,
        "pid": os.getpid(),
        "threads": threads_and_memory(dask_worker)[0],
        "library_threads": pools,
    }


def describe_gpu() -> dict[str, Any]:
    """The only one that this worker sees."""
    import cupy

    from mkscale.compute.cuda.backend import pool_bytes

    own = {"id": os.environ["CUDA_VISIBLE_DEVICES"], "peak_memory_bytes": pool_bytes()}
    return {**own, **machine.describe(0), "cupy": cupy.__version__}


def release_memory() -> None:
    """Hand free memory back, so that what earlier work left in the heap is not in the next peak."""
    gc.collect()
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc only
    if trim:
        trim(0)


_PATIENCE_SECONDS = 300
_STRANDED_SECONDS, _HOLDING_SECONDS = 0.5, 30  # in which the scheduler has forgotten nothing


@dataclass(frozen=True)
class Access:
    """Who can reach the cluster."""

    host: str = LOOPBACK
    credentials: Credentials = field(default_factory=Credentials.new)
    tls: bool = True
    dashboard: bool = False


@contextmanager
def scheduler_alone(access: Access, policy: Mapping[str, Any] | None = None) -> Iterator[Client]:
    """`policy` has settings for Dask's config."""
    options = listening(access.host, access.credentials if access.tls else None)
    options["dashboard"] = access.dashboard
    settings: dict[str, Any] = {**DASK_SETTINGS, **(policy or {})}
    if access.dashboard:
        options["dashboard_address"] = f"{LOOPBACK}:0"
    else:
        settings["distributed.scheduler.http.routes"] = []
    kind = Scheduler if access.dashboard else ClosedScheduler
    with (
        dask.config.set(settings),
        SpecCluster(
            scheduler={"cls": kind, "options": options},
            security=options["security"],
            silence_logs=logging.WARNING,
        ) as cluster,
        Client(cluster) as client,
    ):
        if access.dashboard:
            port = client.scheduler_info()["services"]["dashboard"]
            print(f"Dashboard: http://{LOOPBACK}:{port}/status on {node_name()}", flush=True)
        yield client


@contextmanager
def local_cluster(
    workers: int,
    threads: int,
    memory_limit: int | None,
    scratch: Path,
    access: Access | None = None,
    policy: Mapping[str, Any] | None = None,
    started: Workers | None = None,
    **more: Any,
) -> Iterator[Client]:
    """`more` is of `WorkerSettings`."""
    access = access or Access()
    with scheduler_alone(access, policy) as client:
        address = address_of(client)
        settings = WorkerSettings(address, access.credentials, threads, memory_limit, **more)
        with running_workers(workers, settings, access.host, scratch, started) as processes:
            wait_for_workers(client, workers, _PATIENCE_SECONDS, processes)
            yield client


def address_of(client: Client) -> str:
    return str(client.scheduler_info()["address"])


def wait_for_workers(
    client: Client, count: int, patience: float, processes: Sequence[Process] = ()
) -> None:
    start = time.monotonic()
    while (started := len(client.nthreads())) < count:
        waited = time.monotonic() - start
        if waited > patience or any(process.poll() is not None for process in processes):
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
