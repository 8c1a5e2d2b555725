"""Solving batches on a Dask cluster."""

import math
import sys
import time
import warnings
from concurrent.futures import CancelledError, Future
from typing import Any

from mkscale.compute.base import Grid
from mkscale.errors import InputError, MkscaleError
from mkscale.labelling.batches import Batch, Outcomes
from mkscale.labelling.pools import Pool

_ASK_CLUSTER_SECONDS = 2


class Cluster(Pool):
    """The samples are read here and sent, so the workers need no access to the source."""

    def __init__(self, client: Any, bytes_each: int) -> None:
        from distributed import KilledWorker

        super().__init__()
        self.losses = KilledWorker, CancelledError
        self._client, self._bytes_each = client, bytes_each
        self._tasks: set[Any] = set()
        self._capacity, self._asked = 0, -math.inf

    def capacity(self) -> int:
        if time.monotonic() - self._asked > _ASK_CLUSTER_SECONDS:  # Workers come and go.
            workers = _workers(self._client)
            if self._capacity and not workers:
                print("\nThe cluster has no worker left. Waiting for one.", file=sys.stderr)
            self._capacity, self._asked = 0, time.monotonic()
            for threads, memory in workers:
                fits_all = memory >= threads * self._bytes_each
                # A second batch for each thread hides the time that sending takes.
                self._capacity += 2 * threads if fits_all else int(memory / self._bytes_each)
        return max(1, self._capacity)

    def submit(self, batch: Batch) -> Future[Outcomes]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            task = self._client.submit(label_batch, batch, pure=False)
        # Dask's own executor logs a traceback for each task that is cancelled.
        outcomes: Future[Outcomes] = Future()

        def deliver(task: Any) -> None:
            try:
                outcomes.set_result(task.result())
            except Exception as error:
                outcomes.set_exception(error)
            self._tasks.discard(task)

        self._tasks.add(task)
        task.add_done_callback(deliver)
        return outcomes

    def close(self) -> None:
        if self._client.status == "running":
            self._client.cancel(list(self._tasks))


def label_batch(batch: Batch) -> Outcomes:
    """A worker solves one large sample at a time, with all of its threads."""
    from distributed import get_worker

    return batch.solve(get_worker().state.nthreads)


def require_cluster_memory(client: Any, grid: Grid, needed: int) -> None:
    """Dask may send a sample to any worker."""
    if (least := min((memory for _, memory in _workers(client)), default=math.inf)) < needed:
        raise InputError(
            f"A sample of {'×'.join(map(str, grid))} needs about {needed / 1e9:.2f} GB to solve, "
            f"but a worker of the cluster may use only {least / 1e9:.2f} GB. Cut it into smaller "
            "samples with `tile`, or give the workers more memory."
        )


def _workers(client: Any) -> list[tuple[int, float]]:
    """The threads and the memory limit of each."""
    if client.status != "running":
        raise MkscaleError("The Dask scheduler no longer answers. Run again to resume.")
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return [(worker["nthreads"], worker["memory_limit"] or math.inf) for worker in workers]
