"""The steps of a PCA that a thread takes on its own samples, and the storage of their features.

Rows of features stay on their device while they fit, then go to memory, and then to a scratch
file. Dask workers import this module, so it stays light.
"""

from __future__ import annotations

import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.backend import Device, spans
from mkscale.compute.dask_internals import machine_memory, threads_and_memory
from mkscale.compute.host import Host
from mkscale.compute.stopwatch import note_flops
from mkscale.errors import MkscaleError
from mkscale.model.features import Features, WindowFeatures, sketched_columns
from mkscale.model.two_point import Statistics

# Dask starts its own spilling at this share of a worker's limit.
_SHARE_OF_LIMIT = 0.6
_PROCESS_BYTES = 200e6
_CUDA_BYTES = 10**9  # a guess at what its libraries hold on the host
_SMALL_BYTES = 2**26  # not worth finding the machine's limit for
_OFFSET_ROWS = 8  # A block's offset is the mean of its first few rows.

_held: weakref.WeakSet[Rows] = weakref.WeakSet()
_deciding = threading.Lock()


@dataclass(frozen=True)
class Block:
    """The features of consecutive samples. The detail is less an `offset` near its own mean.

    That needs no other block, and leaves nothing to change later, so Dask may copy or
    recompute a block freely.
    """

    summary: Summary
    detail: Rows
    offset: Array

    def __sizeof__(self) -> int:
        return self.detail.host_bytes + 12 * self.detail.width


class Summary(NamedTuple):
    """The summary of a block that a worker sends back. The first four have a row per sample."""

    levels: Array
    sketch: Array  # a few columns of the detail
    squares: Array  # the sum of the detail's squares, before centring
    fractions: Array  # of the phases in the correlations
    highest_phase: int
    all_squares: float  # the sum of `squares`, more exactly
    total: Array  # of the detail, in float64


def featurize(
    samples: Array, features: Features, columns: int, device: Device, memory_limit: int | None
) -> Block:
    """Compute the features of some samples, with that many `columns` for the sketch."""
    if (grid := samples.shape[1:]) != features.statistics.grid:
        features = WindowFeatures(Statistics.checked(grid, *astuple(features.statistics)[1:]))
    with device.working():
        xp, count, statistics = device.xp, samples.shape[0], features.statistics
        detail = new_rows(device, count, features.width, count * statistics.voxels, memory_limit)
        sketched = device.constant(sketched_columns, features, columns)
        total = xp.zeros(features.width, dtype=xp.float64, device=device.handle)
        offset, found = None, []
        for span, tile in detail.tiles(read=False, write=True):
            for rows, batch in statistics.batches(samples[span, ...], device, features.dtype):
                with device.timed("fft"):
                    masks = device.masks(batch, statistics.phases)
                    levels, values = features.of_masks(masks, device)
                with device.timed("reduce"):
                    if offset is None:
                        offset = xp.mean(values[: min(_OFFSET_ROWS, rows.stop), :], axis=0)
                    squares = device.centre(values, offset, tile[rows, :], total)
                    sketch = xp.take(values, sketched, axis=1)
                    found.append((levels, sketch, squares, masks.counts, masks.highest))
        levels, sketch, squares, counts, highest = map(xp.concat, zip(*found, strict=True))
        shift = device.cast(offset, np.float64)
        all_squares = xp.sum(squares[:, 1]) + xp.sum(shift * (2 * total + count * shift))
        summary = Summary(
            levels,
            sketch,
            squares[:, 0],
            counts / statistics.voxels,
            int(xp.max(highest)),
            float(all_squares),
            total + count * shift,
        )
        return Block(summary, detail, offset)


def summarize(blocks: Sequence[Block], device: Device) -> Summary:
    with device.working():
        return merged([block.summary for block in blocks], device)


def merged(summaries: Sequence[Summary], device: Device) -> Summary:
    if len(summaries) == 1:
        return summaries[0]
    *by_row, phases, squares, totals = zip(*summaries, strict=True)
    levels, sketch, sizes, fractions = map(device.xp.concat, by_row)
    return Summary(levels, sketch, sizes, fractions, max(phases), sum(squares), sum(totals))


def upload(vectors: Array, device: Device) -> Array:
    """Put the vectors on the device. As a step, it spares the client a copy for each thread."""
    with device.working():
        return device.upload(vectors)


def combine(
    blocks: Sequence[Block], vectors: Array, dtype: type, device: Device, own: np.ndarray
) -> Array:
    """Return `vectors[own].T @ detail` in float64, where `own` numbers these blocks' samples."""
    with device.working():
        xp, weights = device.xp, vectors
        if len(own) < vectors.shape[0]:
            weights = xp.take(vectors, device.upload(own), axis=0)
        with device.timed("matmul"):
            sums = xp.stack([xp.sum(weights[rows, :], axis=0) for rows in _spans(blocks)])
            first, differences = _offsets(blocks, dtype, device)
            total = xp.sum(sums, axis=0)[:, None] * first
            device.add_combinations(total, device.cast(sums, dtype), differences)
        weights = device.cast(weights, dtype)
        for rows, tile in _tiles(blocks, weights.shape[1]):
            with device.timed("matmul"):
                device.add_combinations(total, weights[rows, :], device.cast(tile, dtype))
        return total


def add(parts: Sequence[Array], is_last: bool, dtype: type, device: Device) -> Array:
    """Sum the parts. Only the last sum, which every worker fetches, is rounded."""
    with device.working(), device.timed("reduce"):
        total = sum(parts[1:], start=parts[0])
        return device.cast(total, dtype) if is_last else total


def project(blocks: Sequence[Block], directions: Array, dtype: type, device: Device) -> Array:
    """Return `detail @ directions.T` in float64, with a row for each sample of these blocks."""
    with device.working():
        xp, directions, centred = device.xp, device.cast(directions, dtype), []
        for _, tile in _tiles(blocks, directions.shape[0]):
            with device.timed("matmul"):
                centred.append(device.projections(device.cast(tile, dtype), directions))
        with device.timed("matmul"):
            first, differences = _offsets(blocks, dtype, device)
            shifts = device.cast(directions, np.float64) @ first
            shifts = shifts + device.projections(differences, directions)
            found = xp.concat(centred)
            parts = [found[rows, :] + shifts[n, :] for n, rows in enumerate(_spans(blocks))]
            return xp.concat(parts)


def _spans(blocks: Sequence[Block]) -> list[slice]:
    edges = accumulate((block.detail.count for block in blocks), initial=0)
    return [slice(*span) for span in pairwise(edges)]


def _offsets(blocks: Sequence[Block], dtype: type, device: Device) -> tuple[Array, Array]:
    """Return the first offset, which alone needs float64, and how each differs from it."""
    differences = device.cast(device.xp.stack([block.offset for block in blocks]), dtype)
    differences -= blocks[0].offset
    return device.cast(blocks[0].offset, np.float64), differences


def _tiles(blocks: Sequence[Block], vectors: int) -> Iterator[tuple[slice, Array]]:
    """Return the blocks' tiles, and count the flops of a product with that many vectors."""
    note_flops(2 * vectors * sum(block.detail.count * block.detail.width for block in blocks))
    return JoinedRows([block.detail for block in blocks]).tiles()


def new_rows(device: Device, count: int, width: int, input_bytes: int, limit: int | None) -> Rows:
    """Allocate rows in the fastest place that has room. `input_bytes` is the size of a chunk."""
    if isinstance(device, Host):
        return _host_rows(count, width, input_bytes, limit)
    parts: list[Rows] = []
    with suppress(MemoryError):  # the free memory may be in pieces that are too small
        for rows in spans(count, max(1, device.tile_values() // width)):
            if not device.has_room(4 * (rows.stop - rows.start) * width):
                break
            parts.append(Rows(device, rows.stop - rows.start, width))
    if rest := count - sum(part.count for part in parts):
        kept = _host_rows(rest, width, input_bytes + _CUDA_BYTES // 2, limit)
        parts.append(StagedRows(device, kept))
    return JoinedRows(parts)


def _host_rows(count: int, width: int, input_bytes: int, limit: int | None) -> Rows:
    # `limit` is for this process. Without one, it is the Dask worker's or else the machine's.
    worker = _dask_worker()
    threads, worker_limit = threads_and_memory(worker) if worker else (1, None)
    with _deciding:
        features = 4 * count * width + sum(rows.host_bytes for rows in _held)
        limit = limit or worker_limit
        if not limit and features > _SMALL_BYTES:
            with suppress(ImportError):
                limit = machine_memory()
        # Reading holds a chunk twice: decoded, and copied out.
        needed = features + 2 * input_bytes * threads + _PROCESS_BYTES
        if limit and needed > _SHARE_OF_LIMIT * limit:
            return SpilledRows(count, width)
        _held.add(rows := Rows(Host(), count, width))
        return rows


class Rows:
    """Rows of float32 features in a device's memory, which are visited a tile at a time."""

    def __init__(self, device: Device, count: int, width: int) -> None:
        self.count, self.width = count, width
        self.host_bytes = 4 * count * width if isinstance(device, Host) else 0
        self._step = _tile_rows(device.tile_values(), width)
        self._values = device.empty(count, width)

    def tiles(self, *, read: bool = True, write: bool = False) -> Iterator[tuple[slice, Array]]:
        """Yield each tile, valid until the next. Changes to it are kept only with `write`."""
        for rows in spans(self.count, self._step):
            yield rows, self._values[rows, :]


class JoinedRows(Rows):
    """Several sets of rows, counted through as one."""

    def __init__(self, parts: list[Rows]) -> None:
        self.count, self.width = sum(part.count for part in parts), parts[0].width
        self.host_bytes, self._parts = sum(part.host_bytes for part in parts), parts

    def tiles(self, *, read: bool = True, write: bool = False) -> Iterator[tuple[slice, Array]]:
        start = 0
        for part in self._parts:
            for rows, tile in part.tiles(read=read, write=write):
                yield slice(start + rows.start, start + rows.stop), tile
            start += part.count


class StagedRows(Rows):
    """Rows that the host keeps for a device without room, and sends up again in each pass."""

    def __init__(self, device: Device, kept: Rows) -> None:
        self.count, self.width, self.host_bytes = kept.count, kept.width, kept.host_bytes
        self._device, self._kept = device, kept
        kept._step = min(kept._step, max(1, device.tile_values() // kept.width))

    def tiles(self, *, read: bool = True, write: bool = False) -> Iterator[tuple[slice, Array]]:
        for rows, kept in self._kept.tiles(read=read, write=write):
            tile = self._device.upload(kept) if read else self._device.empty(*kept.shape)
            yield rows, tile
            if write:
                kept[:] = self._device.download(tile)


class SpilledRows(Rows):
    """Rows in a scratch file. It has no name, so it goes with them however the process ends."""

    _TILE_VALUES = 2**21  # stays in the processor's cache between reading and using

    def __init__(self, count: int, width: int) -> None:
        self.count, self.width, self.host_bytes = count, width, 0
        self._step = _tile_rows(self._TILE_VALUES, width)
        worker = _dask_worker()
        self._folder = worker.local_directory if worker else tempfile.gettempdir()
        with self._explaining():
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def tiles(
        self, *, read: bool = True, write: bool = False
    ) -> Iterator[tuple[slice, np.ndarray]]:
        # Read and not mapped, since mapped pages would count as this process's memory.
        slices = spans(self.count, self._step)
        buffer = np.empty((slices[0].stop, self.width), np.float32)
        for rows in slices:
            tile = buffer[: rows.stop - rows.start]
            if read:
                with self._at(rows.start) as file:
                    file.readinto(tile.data)
            yield rows, tile
            if write:
                with self._at(rows.start) as file:
                    file.write(tile.data)
                    file.flush()

    @contextmanager
    def _at(self, row: int) -> Iterator[Any]:
        with self._lock, self._explaining():
            self._file.seek(4 * row * self.width)
            yield self._file

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise MkscaleError(
                f"The features do not fit in memory, and {self._folder} cannot take them: "
                f"{error.strerror}. Set TMPDIR to a disk with more room."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        """Hold the rows only once, if Dask moves or spills their block after all."""
        values = np.empty((self.count, self.width), np.float32)
        with self._at(0) as file:
            file.readinto(values.data)
        return _spilled, (values,)


def _spilled(values: np.ndarray) -> SpilledRows:
    spilled = SpilledRows(*values.shape)
    for rows, tile in spilled.tiles(read=False, write=True):
        tile[:] = values[rows]
    return spilled


def _tile_rows(values: int, width: int) -> int:
    rows = max(1, values // width)
    return rows - rows % 8 if rows > 8 else rows  # whole batches, for the CPU's transform


def _dask_worker() -> Any:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None
