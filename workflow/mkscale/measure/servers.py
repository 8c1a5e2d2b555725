"""Dask's scheduler and worker, without the plain HTTP port that they open even under TLS."""

import asyncio
import ctypes
import gc
import logging
import os
import socket
from typing import Any

import dask
from distributed import Scheduler, Worker
from threadpoolctl import threadpool_info

DASK_SETTINGS = {
    # The supervisor enforces the limit. A paused worker would wait for ever.
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


class ClosedScheduler(Scheduler):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        pass


class ClosedWorker(Worker):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        pass


def run_worker(scheduler: str, options: dict[str, Any]) -> None:
    async def serve() -> None:
        async with ClosedWorker(scheduler, silence_logs=logging.WARNING, **options) as worker:
            await worker.finished()

    dask.config.set(DASK_SETTINGS)
    asyncio.run(serve())


def describe_worker(dask_worker: Worker) -> dict[str, Any]:
    pools = {pool["prefix"]: pool["num_threads"] for pool in threadpool_info()}
    return {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "threads": dask_worker.state.nthreads,
        "library_threads": pools,
    }


def release_memory() -> None:
    """Hand free memory back, so that what a stage needed to get ready is not in its peak."""
    gc.collect()
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc only
    if trim:
        trim(0)
