"""A device, and arithmetic on its arrays, through nothing but the array API standard.

`host.py` tunes a `Device` for the CPU, and `cuda/` for a GPU. An array of fields is shaped
(sample, field, *grid).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from mkscale.compute import stopwatch
from mkscale.compute.arrays import (
    Array,
    check_phase_indices,
    is_cupy,
    is_dask,
    is_on_device,
    parts_of,
    to_host,
)
from mkscale.compute.cuda.kernels import DOT, DOUBLE_DOT, SUM, in_parts, traced
from mkscale.compute.dask_internals import empty_block
from mkscale.errors import InputError

Grid = tuple[int, ...]
Fields = Sequence[Array]  # each shaped (sample, *grid), or a stand-in while a kernel is traced


def device_for(x: Array, wanted: "str | Device | None" = None) -> "Device":
    """Return the device that `x` is on, unless another is `wanted`."""
    from mkscale.compute.cuda.backend import Cuda  # Both import this module.
    from mkscale.compute.host import Host

    if isinstance(wanted, Device):
        return wanted
    if wanted not in (None, "cpu", "gpu"):
        raise InputError(f"`device` must be 'cpu', 'gpu' or None, not {wanted!r}.")
    x = parts_of(x)[0]
    sample = empty_block(x) if is_dask(x) else x
    if wanted == "cpu" and is_on_device(sample):
        raise InputError("x is not on the CPU, but device is 'cpu'. Move x, or drop device.")
    if is_cupy(sample):
        return Cuda(index=None if is_dask(x) else sample.device.id)
    if is_on_device(sample):
        return Device(sample.__array_namespace__().__name__, sample.device)
    return Cuda() if wanted == "gpu" else Host()


class Masks(NamedTuple):
    """The places where a batch of samples has each of some phases."""

    by_phase: dict[int, Array]  # as booleans, or as zeros and ones
    counts: Array  # of their voxels, as float64, shaped (sample, phase)
    highest: Array  # Its largest entry is the batch's highest phase index.


@dataclass(frozen=True)
class Device:
    """A place to compute. It names its library and holds no state, so Dask can send it."""

    library: str
    handle: Any = None  # the library's own name for the device

    @property
    def xp(self) -> Any:
        return import_module(self.library)

    @property
    def fft(self) -> Any:
        return self.xp.fft

    def working(self) -> AbstractContextManager[object]:
        """Return the context for all use of the device, whose work is finished on leaving it."""
        return nullcontext()

    def try_first(self, subject: str, work: Callable[["Device"], Sequence[np.ndarray]]) -> None:
        """Refuse a GPU, at the first call, unless `work` gives there what the CPU does."""

    def timed(self, section: str) -> AbstractContextManager[object]:
        return stopwatch.timed(section)

    def batch_size(self, voxels: int) -> int:
        """Return how many samples to transform at once, if each has that many voxels in all."""
        return max(1, 2**22 // voxels)

    def batch_multiple(self, grid: Grid, padded: Grid) -> int:
        """Return how many samples the transform takes side by side."""
        return 1

    def tile_values(self) -> int:
        """Return the most values to copy at once, or to sum in float32 before float64."""
        return 2**23

    def has_room(self, size: int) -> bool:
        """Return whether that many more bytes of features may stay on the device."""
        return True

    def has_float16(self, width: int) -> bool:
        """Return whether `centre` and the products are quick on such rows in float16."""
        return False

    def empty(self, *shape: int, dtype: type = np.float32) -> Array:
        kind = getattr(self.xp, np.dtype(dtype).name)
        return self.xp.empty(shape, dtype=kind, device=self.handle)

    def cast(self, values: Array, dtype: type) -> Array:
        return self.xp.astype(values, getattr(self.xp, np.dtype(dtype).name), copy=False)

    def upload(self, values: Array) -> Array:
        if is_on_device(values):
            return values
        with self.timed("host_to_device"):
            return self.xp.asarray(values, device=self.handle, copy=True)

    def download(self, values: Array) -> np.ndarray:
        return self.download_all([values])[0]

    def download_all(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        """Copy the arrays to the host, and wait for the device only once."""
        with self.timed("device_to_host"):
            return list(map(to_host, arrays))

    def constant(self, make: Callable[..., np.ndarray], *arguments: Any) -> Array:
        """Return `make(*arguments)`, which is uploaded only once."""
        return uploaded_once(self, make, *arguments)

    def batches(self, samples: Array, size: int) -> Iterator[tuple[slice, Array]]:
        """Yield checked phase indices on the device. A batch is valid until the next."""
        for rows in spans(samples.shape[0], size):
            yield rows, self.upload(as_bytes(samples[rows, ...]))

    def masks(self, batch: Array, phases: Sequence[int]) -> Masks:
        xp, by_phase = self.xp, {phase: batch == phase for phase in phases}
        counts = xp.stack([self.count(mask) for mask in by_phase.values()], axis=1)
        return Masks(by_phase, counts, xp.reshape(xp.max(batch), (1,)))

    def count(self, masks: Array) -> Array:
        """Count the true voxels in each sample, as float64."""
        return self.cast(self.xp.count_nonzero(masks, axis=_axes(masks)), np.float64)

    def squares(self, rows: Array) -> Array:
        """Sum the squares along each row. CuPy has no `vecdot` but a slow matrix product."""
        return self.xp.sum(rows * rows, axis=-1)

    def centre(self, rows: Array, offset: Array, out: Array, total: Array) -> Array:
        """Write `rows - offset` to `out`, and add them all to `total`, which is float64.

        Return each row's sum of squares before and after, as two columns of float64.
        """
        out[...] = rows - offset
        total += self.cast(self.xp.sum(out, axis=0), np.float64)
        return self.cast(self.xp.stack([self.squares(rows), self.squares(out)], axis=1), np.float64)

    def add_combinations(self, total: Array, weights: Array, rows: Array) -> None:
        """Add `weights.T @ rows` to `total`. The products have the type of the weights."""
        total += weights.T @ self.xp.astype(rows, weights.dtype, copy=False)

    def projections(self, rows: Array, directions: Array) -> Array:
        """Return `rows @ directions.T`. The products have the type of the directions."""
        return self.xp.astype(rows, directions.dtype, copy=False) @ directions.T

    def spectrum(self, masks: Array, padded: Grid, dtype: type = np.float32) -> Array:
        """Return `rfftn` of each mask, which zeros extend to the grid `padded`."""
        return self.fft.rfftn(self.cast(masks, dtype), s=padded, axes=_axes(masks))

    def power(
        self, masks: Array, padded: Grid, dtype: type = np.float32, weights: Array | None = None
    ) -> Array:
        """Return the squared magnitude of `spectrum`, times the weights."""
        return self.squared(self.spectrum(masks, padded, dtype), weights)

    def squared(self, spectra: Array, weights: Array | None = None) -> Array:
        real, imaginary = self.xp.real(spectra), self.xp.imag(spectra)
        return weighted(real * real + imaginary * imaginary, weights)

    def inverse(self, spectra: Array, grid: Grid, window: Grid) -> Array:
        """Return `irfftn` in a window, with zero shift at `size // 2`. `spectra` may change."""
        xp, axes = self.xp, _axes(spectra)
        # The mean is most of each value, and its rounding would reach half a pair of voxels.
        origin = (slice(None), *(slice(1) for _ in grid))
        mean = xp.real(spectra[origin]) / math.prod(grid)
        spectra[origin] = 0
        spectra = xp.astype(spectra, xp.result_type(spectra, xp.complex64), copy=False)
        values = self.fft.irfftn(spectra, s=grid, axes=axes)
        for axis, size, side in zip(axes, grid, window, strict=True):
            values = xp.take(values, self.constant(_places, size, side), axis=axis)
        return values + mean


def spans(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def weighted(values: Array, weights: Array | None) -> Array:
    """Multiply `values` in place by the weights, if there are any."""
    if weights is not None:
        values *= weights
    return values


@lru_cache(maxsize=32)
def uploaded_once(device: Device, make: Callable[..., np.ndarray], *arguments: Any) -> Array:
    return device.upload(make(*arguments))


def as_bytes(samples: Array) -> Array:
    """Return phase indices as uint8, in the library and on the device where they are."""
    if str(samples.dtype).endswith("uint8"):
        return samples if is_on_device(samples) else np.asarray(samples)
    xp = namespace_of(samples)
    if not xp.isdtype(samples.dtype, "bool"):
        wrong = (samples < 0) | (samples > 255) | (samples != xp.floor(samples))
        if bool(xp.max(xp.astype(wrong, xp.uint8))):  # CuPy would take seconds to compile `any`.
            check_phase_indices(to_host(samples))
            raise InputError("x must hold phase indices of at most 255 on this device.")
    return xp.astype(samples, xp.uint8)


def namespace_of(values: Array) -> Any:
    if not is_on_device(values):
        return np
    from array_api_compat import array_namespace

    return array_namespace(values)


def _axes(batch: Array) -> tuple[int, ...]:
    return tuple(range(1, batch.ndim))


def _places(size: int, side: int) -> np.ndarray:
    return (np.arange(side) - side // 2) % size


class Pointwise:
    """A function from lists of fields to a list of fields, applied to arrays of them.

    It may add, subtract and multiply, and call `rolled`. The first array gives the result its
    samples, grid and type. Another may have one sample, or one voxel.
    With CuPy, the function becomes one fused kernel.
    """

    def __init__(self, function: Callable[..., Fields]) -> None:
        self._function = function
        self._kernels: dict[Any, Any] = {}

    def __call__(self, *arrays: Array) -> Array:
        xp, (samples, _, *grid) = namespace_of(first := arrays[0]), arrays[0].shape
        if not is_cupy(first):
            return xp.stack(self._function(*(xp.unstack(one, axis=1) for one in arrays)), axis=1)
        # One kernel serves every batch of several samples.
        kinds = tuple(((min(one.shape[0], 2), *one.shape[1:]), _type_of(one)) for one in arrays)
        if kinds not in self._kernels:
            self._kernels[kinds] = traced(self._function, kinds)
        kernel, count = self._kernels[kinds]
        result = xp.empty((samples, count, *grid), dtype=first.dtype, device=first.device)
        kernel(samples, math.prod(grid), *arrays, result)
        return result


def rolled(field: Array, shift: int, axis: int) -> Array:
    """Roll a field along `axis`, which counts from the end, since any axes may precede the grid."""
    if hasattr(field, "rolled"):
        return field.rolled(shift, axis)
    return namespace_of(field).roll(field, shift, axis=axis)


def dots(one: Array, other: Array) -> np.ndarray:
    """Return each sample's dot product. This avoids BLAS, whose threads would fight with Dask's."""
    if (xp := namespace_of(one)) is np:  # This makes no array of the products.
        parts = np.einsum("...i,...i", one, other)
    elif is_cupy(one) and one.dtype == other.dtype:
        parts = in_parts(DOT if one.dtype == xp.float32 else DOUBLE_DOT, 1, one, other)
    else:
        parts = one * other
    return sums(parts)


def sums(values: Array, kept_axes: int = 1) -> np.ndarray:
    """Sum over all but the first axes, in float64, and return the sums on the host."""
    if is_cupy(values) and _type_of(values) == "float32":
        values = in_parts(SUM, kept_axes, values)
    xp, axes = namespace_of(values), tuple(range(kept_axes, values.ndim))
    return to_host(xp.sum(values, axis=axes, dtype=xp.float64))


def as_fields(numbers: np.ndarray, like: Array) -> Array:
    """Turn a row of numbers for each sample, or one for all, into fields of one voxel."""
    xp = namespace_of(like)
    values = xp.asarray(np.asarray(numbers, _type_of(like)), device=like.device)
    return xp.reshape(values, (*values.shape, *[1] * (like.ndim - 2)))


def _type_of(values: Array) -> str:
    return str(values.dtype).rpartition(".")[2]
