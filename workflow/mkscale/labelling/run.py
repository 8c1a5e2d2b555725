"""The work of `mkscale label`: choose the samples, and solve all that their table lacks.

A `Labelling` checks its arguments, and makes a `Run` for each table. A run sends each `Batch` of
samples to a `Pool` of threads, processes or Dask workers, and saves the table as results arrive.
"""

import hashlib
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from mkscale.compute import machine
from mkscale.compute.backend import Device
from mkscale.compute.cuda.backend import Cuda, power_of_two_within
from mkscale.errors import InputError, MkscaleError
from mkscale.io.listing import some
from mkscale.io.options import ReadOptions
from mkscale.io.outputs import FIELD
from mkscale.io.phases import PhaseMap
from mkscale.io.source import Source, read_source
from mkscale.io.tiling import spelled
from mkscale.labelling.fields import are_current, field_files
from mkscale.labelling.pools import Batch, Cluster, Pool, Processes, Results, Sample, Threads
from mkscale.labelling.table import LabelTable, Outputs
from mkscale.options import as_list
from mkscale.physics.boundary import by_seams, deciding_samples, slice_changes
from mkscale.physics.properties import PROPERTIES, Constants, PhaseIndex, Property
from mkscale.progress import bar_options, with_progress

Region = Sequence[slice]  # a range of voxels along each axis of a scan

SAVE_SECONDS = 3
_SAVING_SHARE = 0.05  # of the time, which a huge table would otherwise exceed
_TICK_SECONDS = 0.2
# A batch is long beside the cost of sending it, and little to lose.
_BATCH_VOXELS, _BATCH_SAMPLES = 2**15, 16
# A GPU needs more to keep it busy. Each sample's field is an open file meanwhile.
_GPU_VOXELS, _GPU_SAMPLES, _GPU_FIELDS = 2**24, 2048, 64


class Labelling:
    """The chosen samples of a source, their solver and their outputs. Nothing is written yet.

    The arguments are the options of `mkscale label`. `cluster` is a context that gives a Dask
    client, or None for this machine. `solving` has the keywords of `Solver`, such as `tol`.
    """

    def __init__(
        self,
        source: Path,
        output: Path,
        property: str,
        constants: Constants,
        options: ReadOptions,
        *,
        tiles: Sequence[Sequence[int]] = (),
        region: Region | None = None,
        samples: int | None = None,
        fields: Path | None = None,
        plot: Path | None = None,
        force: bool = False,
        device: str = "cpu",
        cluster: AbstractContextManager[Any] | None = None,
        **solving: Any,
    ) -> None:
        _require_constants(record := PROPERTIES[property], constants)
        self._force, self._cluster, self._gpu = force, cluster, Cuda() if device == "gpu" else None
        if self._gpu and not cluster:
            with self._gpu.working():  # Any fault of the GPU shows before the samples are read.
                pass
        sizes = sorted(dict.fromkeys(map(tuple, tiles)), key=math.prod)
        if len(set(map(len, sizes))) > 1:
            raise InputError("`tile` gives both 2-D and 3-D sizes, which cannot be compared.")
        if region and not sizes:
            raise InputError("`region` chooses among the tiles of a scan. Give `tile` too.")
        self.outputs = outputs = Outputs(output, sizes, fields, plot)

        def check(opened: Source) -> None:
            outputs.check(opened.inputs, force)

        readings = [replace(options, tile=tile) for tile in sizes] or [options]
        wholes = [read_source(source, one, ignored=outputs.paths, check=check) for one in readings]
        self.sources = [_some_of(_within_region(whole, region), samples) for whole in wholes]
        self.is_partial = self.sources[0].samples < wholes[0].samples
        # The chosen samples, or the tiles of one size, may lack a phase and so shift the rest.
        self.phases = wholes[0].phase_map
        if options.threshold is None and options.phases is None:
            self.phases = PhaseMap(sorted({v for one in wholes for v in one.phase_map.values}))
        constants = _for_phases(record, constants, wholes[0], self.phases)
        dims, spacing = len(wholes[0].grid), wholes[0].spacing
        self.solver = record.solver(dims, constants, spacing=spacing, **solving)
        self.chose_boundary = self.solver.boundary == "auto"
        if self.chose_boundary:
            is_cut = any(_boundary_of(whole, self.phases) == "faces" for whole in wholes)
            self.solver = self.solver.under("faces" if is_cut else "periodic")

    @contextmanager
    def runs(self) -> Iterator[list["Run"]]:
        """Lock the tables, read the samples, connect, and yield the run of each table."""
        outputs, solver, force = self.outputs, self.solver, self._force
        with outputs.locked():
            tables = [
                LabelTable(outputs.table(source.grid), solver, source, self.phases, force)
                for source in self.sources
            ]
            with self._cluster or nullcontext() as client:
                yield [
                    Run(table, outputs.fields(table.source.grid), self._gpu, client, force)
                    for table in tables
                ]


class Run:
    """The solving of what one table lacks. Making it refuses whatever would stop the work."""

    def __init__(
        self, table: LabelTable, fields: Path | None, gpu: Device | None, client: Any, force: bool
    ) -> None:
        self.table, self.fields, self._gpu, self.client = table, fields, gpu, client
        self._files = field_files(table, fields) if fields else []
        self.wanted = table.pending
        if not force:
            for file in self._files:
                FIELD.require_replaceable(file.path)
        if fields:
            self.wanted |= ~are_current(self._files) & table.converged
        self._voxels, self._bytes_each = math.prod(table.source.grid), 1
        self._under_way: dict[int, float] = {}  # the share that is done of a row, if it is known
        if self.wanted.any() and not gpu:  # A GPU refuses a sample itself, at its first batch.
            solver, grid = table.solver, table.source.grid
            self._bytes_each = solver.bytes_needed(grid, fields=bool(fields))
            if client:
                Cluster(client, self._bytes_each).require_memory(grid)
            else:
                solver.require_memory(grid, fields=bool(fields))

    def solve(self) -> None:
        """Solve the wanted samples, and save the table, however that ends."""
        if count := int(self.wanted.sum()):
            with threadpool_limits(1), closing(self._pool(count)) as pool:
                try:
                    self._solve(pool, count)
                except BrokenExecutor:
                    raise MkscaleError(
                        "A worker was lost, perhaps for lack of memory. What was solved is in "
                        f"{self.table.path}. Run again to resume."
                    ) from None
                finally:
                    if self.table.tried.any():
                        self.table.save()
            if self.client and self._files:
                self._warn_of_unseen_fields()
        else:
            self.table.save()
        if self.table.was_edited:
            raise InputError(
                f"{self.table.path} has changed during the run, and was left as it is. Move it, "
                "and run again to write the labels. Nothing that was solved is solved again."
            )

    def _pool(self, samples: int) -> Pool:
        if self.client:
            return Cluster(self.client, self._bytes_each)
        if self._gpu:
            return Threads(1, self._under_way)
        if self._voxels >= machine.LARGE_VOXELS:
            return Threads(1, self._under_way, cores_each=machine.local_cores())
        count = min(samples, machine.workers_that_fit(self._bytes_each))
        if 1 < count < samples and machine.processes_pay("solves", samples, self._voxels):
            return Processes(count)
        return Threads(count, self._under_way)

    def _solve(self, pool: Pool, count: int) -> None:
        batches, running = self._batches(pool, count), set[Future[Results]]()
        solved, saved, due = 0, 0, time.monotonic() + SAVE_SECONDS
        with tqdm(total=count, miniters=0, smoothing=0, **bar_options("Solving")) as bar:
            while solved < count:
                room = max(0, pool.capacity() - len(running))
                running.update(map(pool.submit, islice(batches, room)))
                finished, running = wait(running, _TICK_SECONDS, FIRST_COMPLETED)
                for future in finished:
                    for row, result in future.result().items():
                        self.table.record(row, result)
                        self._under_way.pop(row, None)
                        solved += 1
                done = min(count, solved + sum(self._under_way.copy().values()))
                bar.update(max(0, done - bar.n))
                if solved > saved and (start := time.monotonic()) >= due:
                    self.table.save()
                    pause = max(SAVE_SECONDS, (time.monotonic() - start) / _SAVING_SHARE)
                    saved, due = solved, start + pause

    def _batches(self, pool: Pool, count: int) -> Iterator[Batch]:
        samples = (
            Sample(row, structure, self._files[row] if self._files else None)
            for row, structure in self.table.read(self.wanted)
        )
        while taken := list(islice(samples, max(1, self._batch_size(pool, count)))):
            count -= len(taken)
            yield Batch(self.table.solver, taken, self._gpu)

    def _batch_size(self, pool: Pool, left: int) -> int:
        if self._gpu:
            if len(self.table.source.grids) > 1:
                return 1  # A GPU solves a batch as one array.
            most = min(_GPU_FIELDS if self._files else _GPU_SAMPLES, _GPU_VOXELS // self._voxels)
            if self.client:  # It has room for two batches on each thread.
                most = min(most, math.ceil(2 * left / pool.capacity()))
            return power_of_two_within(most)  # It then splits into the GPU's own batches.
        # They shrink towards the end, so that no core is left idle.
        return min(_BATCH_SAMPLES, _BATCH_VOXELS // self._voxels, left // (2 * pool.capacity()))

    def _warn_of_unseen_fields(self) -> None:
        files = zip(self._files, self.table.converged, strict=True)
        if unseen := [file.path for file, is_due in files if is_due and not file.path.exists()]:
            warnings.warn(
                f"{len(unseen):,} fields are not in {unseen[0].parent}. The workers write them, "
                "so `fields` must be a folder that they share with this machine.",
                stacklevel=2,
            )


def _require_constants(record: Property, constants: Constants) -> None:
    """Refuse a constant of another property, and a missing one."""
    if name := next((name for name in constants if name not in record.names), None):
        owner = next(other.name for other in PROPERTIES.values() if name in other.names)
        raise InputError(f"`{name}` is for `property` {owner}, not {record.name}. Remove it.")
    for one in record.constants:
        if one.name not in constants and one.for_all is None:
            example = ",".join(f"{value:g}" for value in one.default or [0])
            raise InputError(
                f"`property` {record.name} needs `{one.name}`, as in `{one.name}` {example}. "
                "mkscale info lists the phases."
            )


def _for_phases(record: Property, given: Constants, source: Source, phases: PhaseMap) -> Constants:
    """Return the constants with exactly one value for each phase, or refuse them."""
    constants, count = dict(given), len(phases.values)
    for one in record.constants:
        if isinstance(one, PhaseIndex):
            one.require_phases(given[one.name], phases.values, f"`{one.name}`")
            constants[one.name] = list(map(int, as_list(given[one.name])))
            continue
        listed = list(given.get(one.name, [one.for_all]))
        if one.for_all is not None and len(listed) == 1:
            constants[one.name] = listed * count
        elif len(listed) != count:
            are_found = source.options.threshold is None and source.options.phases is None
            stored = phases.meanings if phases.thresholds else phases.values
            hint = " If these files lack a phase, list all in `phases`."
            raise InputError(
                f"`{one.name}` lists {len(listed)} {'value' if len(listed) == 1 else 'values'}, "
                f"but {source.name} has {count} {'phase' if count == 1 else 'phases'}: "
                f"{some(stored, 16)}. Give one for each, in that order."
                + (hint if are_found and len(listed) > count else "")
            )
    return constants


def _boundary_of(source: Source, phases: PhaseMap) -> str:
    """Decide "auto" for the whole source, so that a choice of samples does not change it."""
    few = source.only(np.isin(np.arange(source.samples), deciding_samples(source.samples)))
    counts, grids = [], []
    for piece in with_progress(few.pieces, "Comparing the faces"):
        counts.append(slice_changes(structures := source.indices(piece, phases)))
        grids.append(structures.shape[1:])
    return by_seams(counts, grids)


def _within_region(source: Source, region: Region | None) -> Source:
    """Keep the tiles that lie wholly inside the region, in each structure."""
    if not region:
        return source
    ends = (["" if end is None else str(end) for end in (part.start, part.stop)] for part in region)
    given = "`region` " + ",".join(map(":".join, ends))
    for scan in source.scans:
        about = f"{scan.array.name}, whose grid is {spelled(scan.grid)}"
        if len(region) != len(scan.grid):
            raise InputError(
                f"{given} needs one range for each axis of {about}. Write : for all of an axis."
            )
        for axis, (part, size) in enumerate(zip(region, scan.grid, strict=True)):
            if (part.start or 0) >= size or (part.stop or 0) > size:
                raise InputError(
                    f"{given} goes past the end of {about}. "
                    f"Along axis {axis}, keep within 0:{size}."
                )
    starts = np.array([part.start or 0 for part in region])
    stops = np.array([part.stop or np.inf for part in region])
    tile = source.scans[0].tile
    inside = ((source.corners >= starts) & (source.corners + tile <= stops)).all(axis=1)
    if not inside.any():
        place = f"{given} and the specimen" if source.touching else given
        raise InputError(
            f"No tile of {spelled(source.grid)} lies wholly inside {place}. "
            f"Tiles begin at multiples of {spelled(tile)}, so widen it or use a smaller `tile`."
        )
    return source.only(inside)


def _some_of(source: Source, count: int | None) -> Source:
    """Keep the first samples of a fixed shuffle, so that a larger choice includes a smaller one."""
    if not count:
        return source
    if count > source.samples:
        raise InputError(
            f"`samples` is {count:,}, but {source.name} gives only {source.description}. "
            "Lower it, or leave it out to label them all."
        )
    # A digest of its place shuffles a sample alike on any machine, and whichever others there are.
    places = np.column_stack([source.origins, source.corners]).astype("<i8")
    order = np.argsort([hashlib.sha256(place.tobytes()).hexdigest()[:16] for place in places])
    return source.only(np.isin(np.arange(source.samples), order[:count]))
