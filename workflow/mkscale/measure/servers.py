"""Dask's scheduler and worker, without the plain HTTP port that they open even under TLS."""

import asyncio
import ctypes
import gc
import logging
import os
import socket
from pathlib import Path
from typing import Any

import dask
from distributed import Scheduler, Security, Worker
from threadpoolctl import threadpool_info

from mkscale.compute import gpus
from mkscale.compute.dask_internals import WithoutHttp, threads_and_memory
from mkscale.measure.credentials import Credentials
from mkscale.measure.network import node_name
from mkscale.measure.pool import WorkerSettings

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
    return {**own, **gpus.describe(0), "cupy": cupy.__version__}


def release_memory() -> None:
    """Hand free memory back, so that what earlier work left in the heap is not in the next peak."""
    gc.collect()
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc only
    if trim:
        trim(0)
