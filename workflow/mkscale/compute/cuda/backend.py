"""An NVIDIA GPU, with CuPy 13 or 14. Calls return before their work is done."""

import math
import platform
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NoReturn

import numpy as np

from mkscale.compute import machine, stopwatch
from mkscale.compute.arrays import Array, is_on_device
from mkscale.compute.backend import Device, Masks, as_bytes, spans, uploaded_once
from mkscale.compute.cuda import kernels
from mkscale.compute.cuda.kernels import parts_of
from mkscale.compute.host import Host
from mkscale.compute.machine import Team, default_threads
from mkscale.compute.packing import Packed
from mkscale.errors import ConvergenceError, MkscaleError

# A mask in float32, its spectrum, cuFFT's work area, the squares and the features.
_WORK_BYTES_PER_VOXEL = 40
_MOST_BATCH_VOXELS = 2**26  # enough to fill a GPU, and few enough that the host packs meanwhile
_MOST_TILE_VALUES = 2**28
_MOST_PLANS = 8  # a full and a last batch, forward and back, for features and for a solver
_MOST_PACKERS = 8  # threads; more would wait for the memory
_WORK_SHARE = 0.25  # of the memory, which features leave free
_TOLERANCE = 1e-3  # of an answer's largest value, between the GPU and the CPU

# One task at a time: batches are sized to the free memory, and events time a whole stream.
_turn = threading.RLock()
_at_work: list["Cuda"] = []  # These two belong to the thread whose turn it is.
_staged: list[tuple[Any, np.ndarray]] = []  # a copy's event, and the memory that it reads
_tried: set[tuple[int, str]] = set()


@dataclass(frozen=True)
class Cuda(Device):
    """One GPU. Use it only within `working`."""

    library: str = "array_api_compat.cupy"
    index: int | None = None  # None is the current GPU, such as the only one that a worker sees

    @property
    def fft(self) -> Any:
        return _cupy().fft  # array-api-compat's would copy each result

    def constant(self, make: Callable[..., np.ndarray], *arguments: Any) -> Array:
        return uploaded_once(Cuda(index=_cupy().cuda.runtime.getDevice()), make, *arguments)

    @contextmanager
    def working(self) -> Iterator[None]:
        cupy = _cupy()
        with _turn, cupy.cuda.Device(self.index):
            if _at_work:
                yield
                return
            let_cupy_travel()
            # Bounded by number and emptied when large, since a bound in bytes refuses large plans.
            plans = cupy.fft.config.get_plan_cache()
            usual = plans.get_size()
            plans.set_size(_MOST_PLANS)
            _at_work.append(self)
            try:
                self._try_the_gpu()
                yield
                cupy.cuda.get_current_stream().synchronize()
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise MkscaleError(
                    f"The GPU ran out of memory ({error}). Put fewer workers on it, or cut the "
                    "structures into smaller samples."
                ) from None
            finally:
                _at_work.clear()
                plans.set_size(usual)
                if plans.get_curr_memsize() > _WORK_SHARE / 2 * self._memory()[1]:
                    plans.clear()

    def _try_the_gpu(self) -> None:
        """Compile and run the first kernels, which is where a faulty installation shows."""
        try:
            self.try_first("two-point statistics", _trial_statistics)
        except (MkscaleError, MemoryError):
            raise
        except Exception as error:  # CuPy's errors share no class
            raise MkscaleError(
                f"CuPy cannot compile or run a kernel ({' '.join(str(error).split())[:300]}). It "
                "needs CUDA's headers and libraries, of a version that suits the driver: load the "
                "CUDA Toolkit and set CUDA_PATH, or pip install 'cupy-cuda12x[ctk]'."
            ) from None

    def try_first(self, subject: str, work: Callable[[Device], Sequence[np.ndarray]]) -> None:
        if (key := (_cupy().cuda.runtime.getDevice(), subject)) in _tried:
            return
        _tried.add(key)  # The work may come back here.
        try:
            _require_agreement(subject, work, Cuda(index=self.index))
        except BaseException:
            _tried.remove(key)
            raise

    @contextmanager
    def timed(self, section: str) -> Iterator[None]:
        if not stopwatch.is_on():
            yield
            return
        cuda = _cupy().cuda
        stream, begun, ended = cuda.get_current_stream(), cuda.Event(), cuda.Event()
        with ExitStack() as profiled:
            if cuda.nvtx.available:
                cuda.nvtx.RangePush(section)
                profiled.callback(cuda.nvtx.RangePop)
            begun.record(stream)
            yield
            ended.record(stream)

        def seconds() -> float:
            ended.synchronize()
            return float(cuda.get_elapsed_time(begun, ended)) / 1000

        stopwatch.note(section, seconds)

    def upload(self, values: Array) -> Array:
        # Pinned memory lets the copy hold up no thread, and be timed alone.
        if is_on_device(values):
            return values
        cupy = _cupy()
        staged, stream = _pinned(values.shape, values.dtype), cupy.cuda.get_current_stream()
        staged[...] = values
        there = cupy.empty(values.shape, values.dtype)
        with self.timed("host_to_device"):
            there.set(staged, stream=stream)
        for copied, _ in _staged:
            copied.synchronize()
        _staged[:] = [(stream.record(), staged)]
        return there

    def download_all(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        cupy = _cupy()
        there, stream = [cupy.asarray(a, order="C") for a in arrays], cupy.cuda.get_current_stream()
        staged = [_pinned(values.shape, values.dtype) for values in there]
        with self.timed("device_to_host"):
            for values, out in zip(there, staged, strict=True):
                values.get(stream, out=out, blocking=False)
        stream.synchronize()
        return [values.copy() for values in staged]

    def batch_size(self, voxels: int) -> int:
        most = min(_MOST_BATCH_VOXELS, self._memory()[0] // (2 * _WORK_BYTES_PER_VOXEL))
        return power_of_two_within(most // voxels)

    def tile_values(self) -> int:
        return min(_MOST_TILE_VALUES, int(_WORK_SHARE * self._memory()[1]) // 32)

    def has_room(self, size: int) -> bool:
        free, total = self._memory()
        return size <= free - _WORK_SHARE * total

    def _memory(self) -> tuple[int, int]:
        """Return the free and the total bytes, within the limit of CuPy's pool if it has one."""
        cupy = _cupy()
        pool = cupy.get_default_memory_pool()
        free, total = cupy.cuda.runtime.memGetInfo()
        limit = pool.get_limit() or total
        return min(free + pool.free_bytes(), limit - pool.used_bytes()), min(limit, total)

    def batches(self, samples: Array, size: int) -> Iterator[tuple[slice, Array]]:
        # Samples go up as bits. The host packs one batch while the GPU works on the one before.
        if is_on_device(samples):
            yield from super().batches(samples, size)
            return
        with Team(min(default_threads(), _MOST_PACKERS)) as team:
            for rows in spans(len(samples), size):
                if not isinstance(packed := samples[rows], Packed):
                    packed = Packed.of(as_bytes(packed), team)
                bits, batch = self.upload(packed.bits), _cupy().empty(packed.shape, np.uint8)
                with self.timed("read"):
                    kernels.UNPACK(
                        len(packed), math.prod(packed.grid), bits, *bits.shape[1:], batch
                    )
                yield rows, batch

    def masks(self, batch: Array, phases: Sequence[int]) -> Masks:
        cupy, voxels = _cupy(), math.prod(batch.shape[1:])
        parts, by_phase, counts = (batch.shape[0], parts_of(voxels)), {}, []
        count, highest = cupy.empty(parts, np.float64), cupy.empty(parts, np.uint8)
        for phase in phases:
            by_phase[phase] = self.empty(*batch.shape)
            kernels.MASK(*parts, batch, voxels, phase, by_phase[phase], count, highest)
            counts.append(self.xp.sum(count, axis=1))
        return Masks(by_phase, self.xp.stack(counts, axis=1), self.xp.reshape(highest, (-1,)))

    def squared(self, spectra: Array, weights: Array | None = None) -> Array:
        if spectra.dtype != self.xp.complex64:
            return super().squared(spectra, weights)
        if weights is None:
            weights = self.constant(np.ones, spectra.shape[1:], np.float32)
        power = self.empty(*spectra.shape)
        kernels.SQUARE(spectra.shape[0], math.prod(spectra.shape[1:]), spectra, weights, power)
        return power

    def centre(self, rows: Array, offset: Array, out: Array, total: Array) -> Array:
        count, width = rows.shape
        squares = _cupy().empty((count, 2, parts_of(width)), np.float64)
        kernels.CENTRE(count, parts_of(width), rows, offset, width, out, squares)
        kernels.ADD_ROWS(1, width, out, count, total)
        return self.xp.sum(squares, axis=2)


@cache
def _cupy() -> Any:
    """Import CuPy, or say what this machine lacks."""
    if problem := machine.find_gpus().problem:
        raise MkscaleError(
            f"The device is 'gpu', but {problem}. mkscale does not fall back to the CPU. The "
            f"machine '{platform.node()}' needs a GPU and CuPy (pip install 'cupy-cuda12x[ctk]'). "
            "Otherwise, set `device` to cpu."
        )
    import cupy

    return cupy


def _pinned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    import cupyx

    return cupyx.empty_pinned(shape, dtype)


def power_of_two_within(most: int) -> int:
    """Round a batch's size down, so that few FFT plans are made as the free memory changes."""
    return 1 << (max(1, most).bit_length() - 1)


def pool_bytes() -> int:
    """Return the peak of CuPy's memory pool, which keeps what it once needed."""
    return int(_cupy().get_default_memory_pool().total_bytes())


def _require_agreement(
    subject: str, work: Callable[[Device], Sequence[np.ndarray]], device: Device
) -> None:
    """Do tiny `work` on a GPU and on the CPU, so that a broken set-up gives no wrong results."""
    expected = work(Host())
    with suppress(ConvergenceError):
        if all(_is_close(*pair) for pair in zip(work(device), expected, strict=True)):
            return
    raise MkscaleError(
        f"The GPU and the CPU disagree on the {subject} of a tiny test problem, so the GPU is not "
        "used. Check that CuPy, CUDA and the driver suit each other, or use the `device` cpu."
    )


def _is_close(found: np.ndarray, expected: np.ndarray) -> bool:
    scale = np.max(abs(expected), where=np.isfinite(expected), initial=0)
    return np.allclose(found, expected, rtol=0, atol=_TOLERANCE * scale)


def _trial_statistics(device: Device) -> list[np.ndarray]:
    """Take a few samples through each step of a fit."""
    xp, grid = device.xp, (5, 4, 7)
    rng = np.random.default_rng(0)
    weights = device.upload(rng.random((5, 4, 4), np.float32))
    for _, batch in device.batches(rng.integers(0, 3, (3, *grid), np.uint8), 3):
        masks = device.masks(batch, [1])
    power = device.power(masks.by_phase[1], grid, weights=weights)
    rows, centred = xp.reshape(power, (3, -1)), device.empty(3, 80)
    total = device.upload(np.zeros(80))
    squares = device.centre(rows, rows[0, :], centred, total)
    found = [masks.counts, xp.max(masks.highest), centred, total, squares]
    found += [device.projections(centred, rows), device.inverse(power, grid, grid)]
    return device.download_all(found)


def let_cupy_travel() -> None:
    """Make this process send CuPy arrays pickled. Receiving one needs nothing.

    Dask's own way needs RMM or numba.cuda, which may be missing, or crash with a newer driver or
    NumPy.
    """
    if sys.modules.get("distributed"):
        from distributed.protocol import dask_deserialize, dask_serialize

        # Dask would import its own way on meeting any of CuPy's types, and may have done so.
        for dispatch in (dask_serialize, dask_deserialize):
            dispatch.register_lazy("cupy", _register)
        if "cupy" in sys.modules:
            _register()


def let_cupy_travel_on(client: Any) -> None:
    """Prepare the workers too, which may send a user's block before they run any task of ours."""
    let_cupy_travel()
    if client and not client.asynchronous:
        client.run(let_cupy_travel)


def _register() -> None:
    import cupy
    from distributed.protocol import dask_deserialize, dask_serialize

    dask_serialize.register(cupy.ndarray, _decline)
    dask_deserialize.register(cupy.ndarray, _receive)


def _decline(array: Any) -> NoReturn:
    raise NotImplementedError  # Dask then tries its next serialiser, which is pickle.


def _receive(header: dict[str, Any], frames: list[Any]) -> Any:
    """Rebuild an array that an unprepared process has sent in Dask's own way."""
    import cupy

    layout = {"shape": header["shape"], "dtype": header["typestr"], "strides": header["strides"]}
    return cupy.asarray(np.ndarray(buffer=frames[0], **layout))
