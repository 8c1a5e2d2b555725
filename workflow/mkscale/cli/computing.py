"""Where `mkscale fit` and `predict` compute."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
from threadpoolctl import threadpool_limits
from tqdm.dask import TqdmCallback

from mkscale.compute.cores import batch_cores, usable_cores
from mkscale.errors import InputError
from mkscale.progress import bar_options

_CONNECT_SECONDS = 15


@contextmanager
def computing_on(scheduler: str | None, device: str) -> Iterator[str]:
    """Yields the place, in words."""
    scheduler = scheduler or dask.config.get("scheduler-address", None)
    if not scheduler:
        cores = min([usable_cores(), *batch_cores()])
        with dask.config.set(scheduler="threads", num_workers=cores):
            yield "the GPU" if device == "gpu" else f"{cores} core" + "s" * (cores > 1)
        return
    with _connected(scheduler) as client:
        workers = len(client.nthreads())
        if not workers:
            print("The cluster has no worker yet. Waiting for one.", file=sys.stderr)
        yield f"the cluster at {client.scheduler_info()['address']} ({workers} workers)"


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
