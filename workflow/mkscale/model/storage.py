"""The storage of features: on their device while they fit, then in memory, and then in a file."""

from __future__ import annotations

import mmap
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.backend import Device, spans
from mkscale.compute.dask_internals import machine_memory, threads_and_memory
from mkscale.compute.host import Host
from mkscale.errors import MkscaleError

# Dask starts its own spilling at this share of a worker's limit.
_SHARE_OF_LIMIT = 0.6
_PROCESS_BYTES = 200e6
_CUDA_BYTES = 10**9  # a guess at what its libraries hold on the host
_SMALL_BYTES = 2**26  # not worth finding the machine's limit for
_HUGE_BYTES = 2**22  # From here, NumPy asks for huge pages.

_held: weakref.WeakSet[Rows] = weakref.WeakSet()
_deciding = threading.Lock()


def new_rows(
    device: Device, count: int, width: int, dtype: type, input_bytes: int, limit: int | None
) -> Rows:
    """Allocate rows in the fastest place that has room. `input_bytes` is the size of a chunk."""
    if isinstance(device, Host):
        return _host_rows(count, width, dtype, input_bytes, limit)
    parts: list[Rows] = []
    with suppress(MemoryError):  # the free memory may be in pieces that are too small
        for rows in spans(count, max(1, device.tile_values() // width)):
            if not device.has_room(4 * (rows.stop - rows.start) * width):
                break
            parts.append(Rows(device, rows.stop - rows.start, width, dtype))
    if rest := count - sum(part.count for part in parts):
        kept = _host_rows(rest, width, dtype, input_bytes + _CUDA_BYTES // 2, limit)
        parts.append(StagedRows(device, kept))
    return JoinedRows(parts)


def _host_rows(count: int, width: int, dtype: type, input_bytes: int, limit: int | None) -> Rows:
    # `limit` is for this process. Without one, it is the Dask worker's or else the machine's.
    worker = _dask_worker()
    threads, worker_limit = threads_and_memory(worker) if worker else (1, None)
    with _deciding:
        features = np.dtype(dtype).itemsize * count * width + sum(rows.host_bytes for rows in _held)
        limit = limit or worker_limit
        if not limit and features > _SMALL_BYTES:
            with suppress(ImportError):
                limit = machine_memory()
        # Reading holds a chunk twice: decoded, and copied out.
        needed = features + 2 * input_bytes * threads + _PROCESS_BYTES
        if limit and needed > _SHARE_OF_LIMIT * limit:
            return SpilledRows(count, width, dtype)
        _held.add(rows := Rows(Host(), count, width, dtype))
        return rows


class Rows:
    """Rows of features in a device's memory, which are visited a tile at a time."""

    def __init__(self, device: Device, count: int, width: int, dtype: type) -> None:
        self.count, self.width = count, width
        self._step = _tile_rows(device.tile_values(), width)
        size = np.dtype(dtype).itemsize * count * width
        self.host_bytes = size if isinstance(device, Host) else 0
        if self.host_bytes >= _HUGE_BYTES:
            self._values: Array = np.frombuffer(_small_pages(size), dtype).reshape(count, width)
        else:
            self._values = device.empty(count, width, dtype=dtype)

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

    def __init__(self, count: int, width: int, dtype: Any) -> None:
        self.count, self.width, self.host_bytes, self._dtype = count, width, 0, np.dtype(dtype)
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
        buffer = np.empty((slices[0].stop, self.width), self._dtype)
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
            self._file.seek(self._dtype.itemsize * row * self.width)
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
        values = np.empty((self.count, self.width), self._dtype)
        with self._at(0) as file:
            file.readinto(values.data)
        return _spilled, (values,)


def _spilled(values: np.ndarray) -> SpilledRows:
    spilled = SpilledRows(len(values), values.shape[1], values.dtype)
    for rows, tile in spilled.tiles(read=False, write=True):
        tile[:] = values[rows]
    return spilled


def _small_pages(size: int) -> mmap.mmap:
    """Allocate bytes in the system's usual pages.

    A virtual machine hands idle huge pages back to its host, and getting them again takes longer
    than computing the features. It keeps small ones at hand.
    """
    try:
        return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"Unable to allocate {size:,} bytes of features") from error


def _tile_rows(values: int, width: int) -> int:
    rows = max(1, values // width)
    return rows - rows % 8 if rows > 8 else rows  # whole batches, for the CPU's transform


def _dask_worker() -> Any:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None
