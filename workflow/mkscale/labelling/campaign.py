"""Solving all that a table lacks, and saving it as time goes by."""

import math
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mkscale.compute.base import Device
from mkscale.data.own_outputs import FIELD
from mkscale.errors import MkscaleError
from mkscale.labelling import cluster, pools
from mkscale.labelling.batches import Batch, Outcomes, Sample
from mkscale.labelling.fields import FieldFile, are_current, field_file
from mkscale.labelling.table import LabelTable
from mkscale.progress import bar_options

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
        solver, fractions = table.problem.solver, table.inventory.fractions
        share = 1 if solver.only_phase is None else fractions[:, solver.only_phase].max()
        self._sample: dict[str, Any] = {"fields": bool(fields), "share": share}
        self._bytes_each = 1 if gpu else solver.bytes_needed(self._grid, **self._sample)

    def require_memory(self, client: Any) -> None:
        if not self.wanted.any() or self._gpu:  # A GPU says so itself, at its first batch.
            return
        if client:
            cluster.require_cluster_memory(client, self._grid, self._bytes_each)
        else:
            self.table.problem.solver.require_memory(self._grid, **self._sample)

    def run(self, client: Any, cores: int) -> None:
        """On the cluster of a Dask `client`, or else on this machine's `cores`."""
        if not (count := int(self.wanted.sum())):
            self.table.save()
            return
        if client:
            pool: pools.Pool = cluster.Cluster(client, self._bytes_each)
        elif self._gpu:
            pool = pools.Threads(1, threads_each=1)
        else:
            pool = pools.local_pool(cores, self._grid, count, self._bytes_each)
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

    def _solve(self, pool: pools.Pool, count: int) -> None:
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

    def _batches(self, pool: pools.Pool, count: int) -> Iterator[Batch]:
        samples = (
            Sample(row, structure, self._files[row] if self._files else None)
            for row, structure in self.table.inventory.read(self.wanted)
        )
        while taken := list(islice(samples, max(1, self._batch_size(pool, count)))):
            count -= len(taken)
            yield Batch(self.table.problem, taken, self._gpu)

    def _batch_size(self, pool: pools.Pool, left: int) -> int:
        voxels = math.prod(self._grid)
        if self._gpu:
            most = min(_GPU_FIELDS if self._files else _GPU_SAMPLES, _GPU_VOXELS // voxels)
            if isinstance(pool, cluster.Cluster):  # It has room for two batches on each thread.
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
