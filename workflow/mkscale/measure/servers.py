"""Dask's scheduler and worker, without the plain HTTP port that they open even under TLS."""

import ctypes
import gc
import os
import socket
from typing import Any

from distributed import Scheduler, Worker
from threadpoolctl import threadpool_info


class ClosedScheduler(Scheduler):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        pass


class ClosedWorker(Worker):
    def start_http_server(self, *args: Any, **kwargs: Any) -> None:
        pass


def describe_worker(dask_worker: Worker) -> dict[str, Any]:
    pools = {pool["prefix"]: pool["num_threads"] for pool in threadpool_info()}
    return {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "threads": dask_worker.state.nthreads,
        "library_threads": pools,
    }


def release_memory() -> None:
    """Hand free memory back, so that a repeat neither counts nor reuses an earlier one's."""
    gc.collect()
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc only
    if trim:
        trim(0)
