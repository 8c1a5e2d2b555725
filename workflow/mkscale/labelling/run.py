"""Solving all that a table lacks, and saving it as time goes by."""

import math
import sys
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from mkscale.compute.backend import Device, Grid
from mkscale.compute.machine import LARGE_VOXELS, PROCESS_BYTES, ProcessPool, free_memory
from mkscale.errors import ConvergenceError, InputError, MkscaleError
from mkscale.io.outputs import FIELD
from mkscale.labelling.fields import FieldFile, are_current, field_file
from mkscale.labelling.table import LabelTable
from mkscale.physics.solver import Solver, Watcher, result_of
from mkscale.progress import bar_options

# What a thread, a process or a Dask worker does with a few samples.


Outcomes = dict[int, np.ndarray | None]  # by row; None for a sample that did not converge
Progress = Callable[[int, float], object]


class Sample(NamedTuple):
    row: int
    structure: np.ndarray
    field_file: FieldFile | None


class Batch:
    """It is no container, so that Dask sends it as it is."""

    def __init__(self, solver: Solver, samples: list[Sample], gpu: Device | None = None) -> None:
        self.solver, self.samples, self.gpu = solver, samples, gpu

    def solve(self, threads: int, progress: Progress | None = None) -> Outcomes:
        """`progress` gets a sample's row, and the share of it that is done."""
        if self.gpu:
            return self._solve_together(self.gpu, progress)
        outcomes: Outcomes = {}
        for sample in self.samples:
            try:
                with self._watching(sample, progress) as watcher:
                    result = self.solver.solve(sample.structure, watcher, threads)
                outcomes[sample.row] = result
            except ConvergenceError:
                outcomes[sample.row] = None
        return outcomes

    def _solve_together(self, gpu: Device, progress: Progress | None) -> Outcomes:
        outcomes: Outcomes = {}
        with ExitStack() as everything:
            files = [everything.enter_context(ExitStack()) for _ in self.samples]
            watchers = [
                own.enter_context(self._watching(sample, progress))
                for own, sample in zip(files, self.samples, strict=True)
            ]
            structures = np.stack([sample.structure for sample in self.samples])
            found = self.solver.solve_on(gpu, structures, watchers)
            for own, sample, outcome in zip(files, self.samples, found, strict=True):
                outcomes[sample.row] = None
                # An error within a sample's block discards its file.
                with suppress(ConvergenceError), own:
                    outcomes[sample.row] = result_of(outcome)
        return outcomes

    @contextmanager
    def _watching(self, sample: Sample, progress: Progress | None) -> Iterator[Watcher]:
        row, structure, file = sample
        with file.writing(self.solver, structure) if file else nullcontext() as field:
            yield Watcher(partial(progress, row) if progress else None, field)


# Where batches are solved: in this machine's threads or processes.


# With less work than this, processes would take longer to start than they save.
_WORTH_PROCESSES = 2**20
_LEAST_VOXELS = 2**11  # A smaller sample takes no less time.


class Pool(ABC):
    # What a future raises if its worker has died.
    losses: tuple[type[BaseException], ...] = ()

    def __init__(self) -> None:
        self.under_way: dict[int, float] = {}  # the share that is done of a row, if it is known

    @abstractmethod
    def capacity(self) -> int:
        """How many batches may be out at once."""

    @abstractmethod
    def submit(self, batch: Batch) -> Future[Outcomes]: ...

    @abstractmethod
    def close(self) -> None:
        """Whatever is still being solved is given up."""


def local_pool(cores: int, grid: Grid, samples: int, bytes_each: int) -> Pool:
    """Small samples spend much of their time in Python, where threads would take turns."""
    voxels = math.prod(grid)
    if voxels >= LARGE_VOXELS:
        return Threads(1, threads_each=cores)
    count = max(1, min(cores, samples, int(free_memory() / (bytes_each + PROCESS_BYTES))))
    if 1 < count < samples and samples * max(voxels, _LEAST_VOXELS) >= _WORTH_PROCESSES:
        return Processes(count)
    return Threads(count, threads_each=1)


class Threads(Pool):
    def __init__(self, count: int, threads_each: int) -> None:
        super().__init__()
        self._count, self._threads_each, self._closed = count, threads_each, False
        self._executor = ThreadPoolExecutor(count)

    def capacity(self) -> int:
        return self._count + 1

    def submit(self, batch: Batch) -> Future[Outcomes]:
        return self._executor.submit(batch.solve, self._threads_each, self._note)

    def _note(self, row: int, share: float) -> None:
        if self._closed:  # A thread can only be stopped from within.
            raise CancelledError
        self.under_way[row] = share

    def close(self) -> None:
        self._closed = True
        self._executor.shutdown(cancel_futures=True)


class Processes(Pool):
    losses = (BrokenProcessPool,)

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count, self._processes = count, ProcessPool(count)

    def capacity(self) -> int:
        return 2 * self._count

    def submit(self, batch: Batch) -> Future[Outcomes]:
        return self._processes.submit(batch.solve, 1)

    def close(self) -> None:
        self._processes.close()


# Solving batches on a Dask cluster.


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


SAVE_SECONDS = 3
_SAVING_SHARE = 0.05  # of the time, which a huge table would otherwise exceed
_TICK_SECONDS = 0.2
# A batch is long beside the cost of sending it, and little to lose.
_BATCH_VOXELS, _BATCH_SAMPLES = 2**15, 16
# A GPU needs more to keep it busy. Each sample's field is an open file meanwhile.
_GPU_VOXELS, _GPU_SAMPLES, _GPU_FIELDS = 2**24, 2048, 64


class Campaign:
    """Whatever would stop it is raised by `__init__` and `require_memory`, before any work."""

    def __init__(
        self, table: LabelTable, fields: Path | None, gpu: Device | None = None, force: bool = False
    ) -> None:
        self.table, self._grid, self._gpu = table, table.inventory.source.grid, gpu
        self._files = _field_files(table, fields) if fields else []
        self.wanted = table.pending
        for file in [] if force else self._files:
            FIELD.require_replaceable(file.path)
        if fields:
            self.wanted |= ~are_current(self._files) & table.converged
        solver, fractions = table.solver, table.inventory.fractions
        share = 1 if solver.only_phase is None else fractions[:, solver.only_phase].max()
        self._sample: dict[str, Any] = {"fields": bool(fields), "share": share}
        self._bytes_each = 1 if gpu else solver.bytes_needed(self._grid, **self._sample)

    def require_memory(self, client: Any) -> None:
        if not self.wanted.any() or self._gpu:  # A GPU says so itself, at its first batch.
            return
        if client:
            require_cluster_memory(client, self._grid, self._bytes_each)
        else:
            self.table.solver.require_memory(self._grid, **self._sample)

    def run(self, client: Any, cores: int) -> None:
        """On the cluster of a Dask `client`, or else on this machine's `cores`."""
        if not (count := int(self.wanted.sum())):
            self.table.save()
            return
        if client:
            pool: Pool = Cluster(client, self._bytes_each)
        elif self._gpu:
            pool = Threads(1, threads_each=1)
        else:
            pool = local_pool(cores, self._grid, count, self._bytes_each)
        with closing(pool):
            try:
                self._solve(pool, count)
            except pool.losses:
                raise MkscaleError(
                    "A worker was lost, perhaps for lack of memory. What was solved is in "
                    f"{self.table.path}. Run again to resume."
                ) from None
            finally:
                if self.table.tried.any():
                    self.table.save()
        if client and self._files:
            self._warn_of_unseen_fields()

    def _solve(self, pool: Pool, count: int) -> None:
        batches, out = self._batches(pool, count), set[Future[Outcomes]]()
        solved, saved, due = 0, 0, time.monotonic() + SAVE_SECONDS
        with tqdm(total=count, miniters=0, smoothing=0, **bar_options("Solving")) as bar:
            while solved < count:
                out |= set(map(pool.submit, islice(batches, max(0, pool.capacity() - len(out)))))
                finished, out = wait(out, _TICK_SECONDS, FIRST_COMPLETED)
                for future in finished:
                    for row, result in future.result().items():
                        self.table.record(row, result)
                        pool.under_way.pop(row, None)
                        solved += 1
                bar.update(max(0, min(count, solved + sum(pool.under_way.copy().values())) - bar.n))
                if solved > saved and (start := time.monotonic()) >= due:
                    self.table.save()
                    pause = max(SAVE_SECONDS, (time.monotonic() - start) / _SAVING_SHARE)
                    saved, due = solved, start + pause

    def _batches(self, pool: Pool, count: int) -> Iterator[Batch]:
        samples = (
            Sample(row, structure, self._files[row] if self._files else None)
            for row, structure in self.table.inventory.read(self.wanted)
        )
        while taken := list(islice(samples, max(1, self._batch_size(pool, count)))):
            count -= len(taken)
            yield Batch(self.table.solver, taken, self._gpu)

    def _batch_size(self, pool: Pool, left: int) -> int:
        voxels = math.prod(self._grid)
        if self._gpu:
            most = min(_GPU_FIELDS if self._files else _GPU_SAMPLES, _GPU_VOXELS // voxels)
            if isinstance(pool, Cluster):  # It has room for two batches on each thread.
                most = min(most, math.ceil(2 * left / pool.capacity()))
            return 1 << max(1, most).bit_length() - 1  # It then splits into the GPU's own batches.
        # They shrink towards the end, so that no core is left idle.
        return min(_BATCH_SAMPLES, _BATCH_VOXELS // voxels, left // (2 * pool.capacity()))

    def _warn_of_unseen_fields(self) -> None:
        files = zip(self._files, self.table.converged, strict=True)
        if unseen := [file.path for file, is_due in files if is_due and not file.path.exists()]:
            warnings.warn(
                f"{len(unseen):,} fields are not in {unseen[0].parent}. The workers write them, "
                "so `fields` must be a folder that they share with this machine.",
                stacklevel=2,
            )


def _field_files(table: LabelTable, folder: Path) -> list[FieldFile]:
    source, settings = table.inventory.source, table.settings
    spacing = tuple(source.spacing or [1.0] * len(source.grid))
    return [
        field_file(folder, name, spacing, [settings, digest], is_tile=bool(source.tile))
        for name, digest in zip(table.names, table.inventory.digests, strict=True)
    ]
