"""The place where `mkscale label`, `fit`, `predict` and `score` compute."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from threadpoolctl import threadpool_limits
from tqdm.dask import TqdmCallback

from mkscale.compute.machine import (
    helped_by_processes,
    local_cores,
    processes_pay,
    workers_that_fit,
)
from mkscale.errors import InputError
from mkscale.io.source import Source
from mkscale.progress import bar_options

_CONNECT_SECONDS = 15


@contextmanager
def computing_on(
    scheduler: str | None, device: str, source: Source, phases: int
) -> Iterator[Callable[[str], AbstractContextManager[None]]]:
    """Compute on a cluster or on this machine, and yield the context for each pass over samples."""
    with cluster_at(scheduler) as client, ExitStack() as stack:
        if not client:
            stack.enter_context(dask.config.set(scheduler="threads", num_workers=local_cores()))
            masks, voxels = source.samples * (phases if phases > 2 else 1), math.prod(source.grid)
            pays = device != "gpu" and processes_pay("features", masks, voxels)
            if pays and (processes := workers_that_fit()) > 1:
                stack.enter_context(helped_by_processes(processes))
        place = describe_place(client, device)

        @contextmanager
        def announce(work: str) -> Iterator[None]:
            print(f"{work} on {place}...", file=sys.stderr, flush=True)
            # Each library gets one thread, since Dask's fill the cores.
            with threadpool_limits(1), TqdmCallback(**bar_options(f"{work} on {place}")):
                yield

        yield announce


@contextmanager
def cluster_at(scheduler: str | None) -> Iterator[Any]:
    """Yield a client, or None if neither the option nor Dask's config names a scheduler."""
    if not (scheduler := scheduler or dask.config.get("scheduler-address", None)):
        yield None
        return
    with _connected(scheduler) as client:
        if not client.nthreads():
            print("The cluster has no worker yet. Waiting for one.", file=sys.stderr)
        yield client


def describe_place(client: Any, device: str) -> str:
    if client:
        count = "1 worker" if (workers := len(client.nthreads())) == 1 else f"{workers} workers"
        place = "the GPUs of the cluster" if device == "gpu" else "the cluster"
        return f"{place} at {client.scheduler_info()['address']} ({count})"
    if device == "gpu":
        return "the GPU"
    return "1 core" if (cores := local_cores()) == 1 else f"{cores} cores"


def _connected(scheduler: str) -> Any:
    from distributed import Client

    is_file = scheduler.endswith(".json") or Path(scheduler).is_file()
    try:
        if is_file:
            Path(scheduler).stat()  # Dask would wait for it for ever
        place: dict[str, Any] = {"scheduler_file" if is_file else "address": scheduler}
        return Client(**place, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError, TypeError, RuntimeError, KeyError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Check `scheduler`."
        ) from None
