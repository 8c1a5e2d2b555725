"""An NVIDIA GPU, with CuPy 13 or 14. Calls return before their work is done."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from mkscale.compute import gpus, stopwatch
from mkscale.compute.arrays import Array, is_on_device
from mkscale.compute.base import Device, as_bytes, spans, uploaded_once
from mkscale.errors import MkscaleError

# A mask in float32, its spectrum, cuFFT's work area, the squares and the features.
_WORK_BYTES_PER_VOXEL = 40
_MOST_BATCH_VOXELS = 2**25  # enough to fill a GPU, and few enough that copies can overlap work
_MOST_TILE_VALUES = 2**27
_MOST_PLANS = 6  # a full and a last batch, forward and back, and two to spare
_WORK_SHARE = 0.25  # of the memory, which features leave free

# One task at a time: batches are sized to the free memory, and events time a whole stream.
_turn = threading.RLock()


@cache
def _cupy() -> Any:
    if problem := gpus.find().problem:
        raise MkscaleError(f"The device is 'gpu', but {problem}. mkscale does not fall back.")
    import cupy

    return cupy


@dataclass(frozen=True)
class Cuda(Device):
    library: str = "array_api_compat.cupy"
    index: int | None = None  # None is the current GPU, such as the only one that a worker sees

    @property
    def fft(self) -> Any:
        return _cupy().fft  # array-api-compat's would copy each result

    def _copy_up(self, values: np.ndarray) -> Array:
        return _cupy().asarray(values, order="C")

    def constant(self, make: Callable[..., np.ndarray], *arguments: Any) -> Array:
        return uploaded_once(Cuda(index=_cupy().cuda.runtime.getDevice()), make, *arguments)

    @contextmanager
    def working(self) -> Iterator[None]:
        cupy = _cupy()
        with _turn, cupy.cuda.Device(self.index):
            # Bounded by number and emptied when large, since a bound in bytes refuses large plans.
            plans = cupy.fft.config.get_plan_cache()
            usual = plans.get_size()
            plans.set_size(_MOST_PLANS)
            try:
                yield
                cupy.cuda.get_current_stream().synchronize()
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise MkscaleError(
                    f"The GPU ran out of memory ({error}). Put fewer workers on it, or cut the "
                    "structures into smaller samples."
                ) from None
            finally:
                plans.set_size(usual)
                if plans.get_curr_memsize() > _WORK_SHARE / 2 * self._memory()[1]:
                    plans.clear()

    @contextmanager
    def timed(self, section: str, stream: Any = None) -> Iterator[None]:
        if not stopwatch.is_on():
            yield
            return
        cuda = _cupy().cuda
        stream = stream or cuda.get_current_stream()
        begun, ended = cuda.Event(), cuda.Event()
        with _nvtx_range(cuda.nvtx, section):
            begun.record(stream)
            yield
            ended.record(stream)

        def seconds() -> float:
            ended.synchronize()
            return float(cuda.get_elapsed_time(begun, ended)) / 1000

        stopwatch.note(section, seconds)

    def batch_size(self, voxels: int) -> int:
        """A power of two, so that few plans are made as the free memory changes."""
        most = min(_MOST_BATCH_VOXELS, self._memory()[0] // (2 * _WORK_BYTES_PER_VOXEL))
        return 1 << max(1, most // voxels).bit_length() - 1

    def tile_values(self) -> int:
        return min(_MOST_TILE_VALUES, int(_WORK_SHARE * self._memory()[1]) // 32)

    def has_room(self, size: int) -> bool:
        free, total = self._memory()
        return size <= free - _WORK_SHARE * total

    def _memory(self) -> tuple[int, int]:
        """The free and the total bytes, within the limit of CuPy's pool if it has one."""
        cupy = _cupy()
        pool = cupy.get_default_memory_pool()
        free, total = cupy.cuda.runtime.memGetInfo()
        limit = pool.get_limit() or total
        return min(free + pool.free_bytes(), limit - pool.used_bytes()), min(limit, total)

    def batches(self, samples: Array, size: int) -> Iterator[tuple[slice, Array]]:
        """While the GPU works on one batch, the next goes up through the other pair of buffers."""
        if is_on_device(samples):
            yield from super().batches(samples, size)
            return
        cupy = _cupy()
        import cupyx

        work, copier = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
        shape, slots = (
            (min(size, len(samples)), *samples.shape[1:]),
            range(1 + (len(samples) > size)),
        )
        pinned = [cupyx.empty_pinned(shape, np.uint8) for _ in slots]
        buffers = [cupy.empty(shape, np.uint8) for _ in slots]
        # The pool may have handed out memory that queued work still uses.
        used = [work.record() for _ in slots]
        copied = [copier.record() for _ in slots]
        try:
            for number, rows in enumerate(spans(len(samples), size)):
                slot, count = number % 2, rows.stop - rows.start
                staged, batch = pinned[slot][:count], buffers[slot][:count, ...]
                copied[slot].synchronize()
                staged[:] = as_bytes(samples[rows])
                copier.wait_event(used[slot])
                with self.timed("host_to_device", copier):
                    batch.set(staged, stream=copier)
                copied[slot] = copier.record()
                work.wait_event(copied[slot])
                yield rows, batch
                used[slot] = work.record()
        finally:
            copier.synchronize()  # before the pinned memory is handed out again


@contextmanager
def _nvtx_range(nvtx: Any, name: str) -> Iterator[None]:
    if nvtx.available:
        nvtx.RangePush(name)
    try:
        yield
    finally:
        if nvtx.available:
            nvtx.RangePop()


def pool_bytes() -> int:
    """The pool keeps what it once needed, so this is its peak."""
    return int(_cupy().get_default_memory_pool().total_bytes())
