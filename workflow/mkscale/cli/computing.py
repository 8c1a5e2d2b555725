"""Where `mkscale label`, `fit`, `predict` and `score` compute."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import dask
from threadpoolctl import threadpool_limits
from tqdm.dask import TqdmCallback

from mkscale.compute.machine import (
    PROCESS_BYTES,
    batch_cores,
    free_memory,
    helped_by_processes,
    usable_cores,
)
from mkscale.errors import InputError
from mkscale.io.source import Source
from mkscale.physics.solver import LARGE_VOXELS
from mkscale.progress import bar_options

_CONNECT_SECONDS = 15
# With less work than this, in voxels, processes would take longer to start than they save.
_WORTH_PROCESSES = 2**27
_LEAST_VOXELS = 2**13  # A smaller sample takes no less time.


@contextmanager
def computing_on(scheduler: str | None, device: str, source: Source, phases: int) -> Iterator[str]:
    """Yields the place, in words."""
    with cluster_at(scheduler) as client:
        if client:
            yield describe_place(client, device)
            return
        processes = 1 if device == "gpu" else _processes_for(source, phases)
        with (
            dask.config.set(scheduler="threads", num_workers=local_cores()),
            helped_by_processes(processes) if processes > 1 else nullcontext(),
        ):
            yield describe_place(None, device)


@contextmanager
def cluster_at(scheduler: str | None) -> Iterator[Any]:
    """Yields a client, or None if neither the option nor Dask's config names a scheduler."""
    if not (scheduler := scheduler_named(scheduler)):
        yield None
        return
    with _connected(scheduler) as client:
        if not client.nthreads():
            print("The cluster has no worker yet. Waiting for one.", file=sys.stderr)
        yield client


def scheduler_named(option: str | None) -> str | None:
    return option or dask.config.get("scheduler-address", None)


def local_cores() -> int:
    return min([usable_cores(), *batch_cores()])


def describe_place(client: Any, device: str) -> str:
    if client:
        count = "1 worker" if (workers := len(client.nthreads())) == 1 else f"{workers} workers"
        place = "the GPUs of the cluster" if device == "gpu" else "the cluster"
        return f"{place} at {client.scheduler_info()['address']} ({count})"
    if device == "gpu":
        return "the GPU"
    return "1 core" if (cores := local_cores()) == 1 else f"{cores} cores"


def _processes_for(source: Source, phases: int) -> int:
    """The response features of small samples gain from them, if there are enough."""
    voxels = math.prod(source.grid)
    work = source.samples * max(voxels, _LEAST_VOXELS) * (phases if phases > 2 else 1)
    if voxels >= LARGE_VOXELS or work < _WORTH_PROCESSES:
        return 1
    return min(local_cores(), int(free_memory() / (2 * PROCESS_BYTES)))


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


@contextmanager
def pass_over_samples(description: str) -> Iterator[None]:
    """Shows progress. Dask's threads fill the cores, so each library keeps to one."""
    print(f"{description}...", file=sys.stderr, flush=True)
    with threadpool_limits(1), TqdmCallback(**bar_options(description)):
        yield
