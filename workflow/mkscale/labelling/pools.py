"""Batches of samples, and the threads, processes or Dask workers that solve them.

Workers import this module, so it loads neither the readers nor pandas.
"""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from mkscale.compute.backend import Device, Grid
from mkscale.compute.machine import ProcessPool
from mkscale.errors import ConvergenceError, InputError, MkscaleError
from mkscale.labelling.fields import FieldFile
from mkscale.physics.solver import Solver, Watcher, result_of

Results = dict[int, np.ndarray | None]  # by row; None for a sample that did not converge
Progress = Callable[[int, float], object]  # It gets a sample's row, and the share that is done.

_ASK_CLUSTER_SECONDS = 2


class Sample(NamedTuple):
    row: int
    structure: np.ndarray
    field_file: FieldFile | None


class Batch:
    """A few samples for one worker. It is no container, so that Dask sends it as it is."""

    def __init__(self, solver: Solver, samples: list[Sample], gpu: Device | None = None) -> None:
        self.solver, self.samples, self.gpu = solver, samples, gpu

    def solve(self, threads: int, progress: Progress | None = None) -> Results:
        if self.gpu:
            return self._solve_together(self.gpu, progress)
        results: Results = {}
        for sample in self.samples:
            try:
                with self._watching(sample, progress) as watcher:
                    result = self.solver.solve(sample.structure, watcher, threads)
                results[sample.row] = result
            except ConvergenceError:
                results[sample.row] = None
        return results

    def _solve_together(self, gpu: Device, progress: Progress | None) -> Results:
        results: Results = {}
        with ExitStack() as everything:
            files = [everything.enter_context(ExitStack()) for _ in self.samples]
            watchers = [
                own.enter_context(self._watching(sample, progress))
                for own, sample in zip(files, self.samples, strict=True)
            ]
            structures = np.stack([sample.structure for sample in self.samples])
            found = self.solver.solve_on(gpu, structures, watchers)
            for own, sample, attempt in zip(files, self.samples, found, strict=True):
                results[sample.row] = None
                # An error within a sample's block discards its file.
                with suppress(ConvergenceError), own:
                    results[sample.row] = result_of(attempt)
        return results

    @contextmanager
    def _watching(self, sample: Sample, progress: Progress | None) -> Iterator[Watcher]:
        row, structure, file = sample
        with file.writing(self.solver, structure) if file else nullcontext() as field:
            yield Watcher(partial(progress, row) if progress else None, field)


class Pool(Protocol):
    """A place where batches are solved."""

    def capacity(self) -> int:
        """Return how many batches may be out at once."""

    def submit(self, batch: Batch) -> Future[Results]:
        """Start to solve a batch. Its future raises `BrokenExecutor` if the worker dies."""

    def close(self) -> None:
        """Give up whatever is still being solved."""


class Threads:
    """Threads of this process, which note in `under_way` the share that is done of each row."""

    def __init__(self, count: int, under_way: dict[int, float], cores_each: int = 1) -> None:
        self._count, self._under_way, self._cores_each = count, under_way, cores_each
        self._executor, self._closed = ThreadPoolExecutor(count), False

    def capacity(self) -> int:
        return self._count + 1

    def submit(self, batch: Batch) -> Future[Results]:
        return self._executor.submit(batch.solve, self._cores_each, self._note)

    def _note(self, row: int, share: float) -> None:
        if self._closed:  # A thread can only be stopped from within.
            raise CancelledError
        self._under_way[row] = share

    def close(self) -> None:
        self._closed = True
        self._executor.shutdown(cancel_futures=True)


class Processes:
    """Processes on this machine, for many small samples."""

    def __init__(self, count: int) -> None:
        self._count, self._processes = count, ProcessPool(count)

    def capacity(self) -> int:
        return 2 * self._count

    def submit(self, batch: Batch) -> Future[Results]:
        return self._processes.submit(batch.solve, 1)

    def close(self) -> None:
        self._processes.close()


class Cluster:
    """A Dask cluster. It is sent the samples, so its workers need no access to the source."""

    def __init__(self, client: Any, bytes_each: int) -> None:
        self._client, self._bytes_each = client, bytes_each
        self._tasks: set[Any] = set()
        self._capacity, self._asked = 0, -math.inf

    def require_memory(self, grid: Grid) -> None:
        """Refuse a sample that any worker is too small for, since Dask may send it there."""
        least = min((memory for _, memory in self._workers()), default=math.inf)
        if least < self._bytes_each:
            raise InputError(
                f"A sample of {'×'.join(map(str, grid))} needs about {self._bytes_each / 1e9:.2f} "
                f"GB to solve, but a worker of the cluster may use only {least / 1e9:.2f} GB. Cut "
                "it into smaller samples with `tile`, or give the workers more memory."
            )

    def _workers(self) -> list[tuple[int, float]]:
        """Return the threads and the memory limit of each worker."""
        if self._client.status != "running":
            raise MkscaleError("The Dask scheduler no longer answers. Run again to resume.")
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        return [(worker["nthreads"], worker["memory_limit"] or math.inf) for worker in workers]

    def capacity(self) -> int:
        if time.monotonic() - self._asked > _ASK_CLUSTER_SECONDS:  # Workers come and go.
            workers = self._workers()
            if self._capacity and not workers:
                print("\nThe cluster has no worker left. Waiting for one.", file=sys.stderr)
            self._capacity, self._asked = 0, time.monotonic()
            for threads, memory in workers:
                fits_all = memory >= threads * self._bytes_each
                # A second batch for each thread hides the time that sending takes.
                self._capacity += 2 * threads if fits_all else int(memory / self._bytes_each)
        return max(1, self._capacity)

    def submit(self, batch: Batch) -> Future[Results]:
        from distributed import KilledWorker

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            task = self._client.submit(label_batch, batch, pure=False)
        # Dask's own executor logs a traceback for each task that is cancelled.
        results: Future[Results] = Future()

        def deliver(task: Any) -> None:
            try:
                results.set_result(task.result())
            except (KilledWorker, CancelledError):
                results.set_exception(BrokenExecutor())
            except Exception as error:
                results.set_exception(error)
            self._tasks.discard(task)

        self._tasks.add(task)
        task.add_done_callback(deliver)
        return results

    def close(self) -> None:
        if self._client.status == "running":
            self._client.cancel(list(self._tasks))


def label_batch(batch: Batch) -> Results:
    """Solve a batch on a Dask worker, which gives a large sample all of its threads."""
    from distributed import get_worker

    return batch.solve(get_worker().state.nthreads)
