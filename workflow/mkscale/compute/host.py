"""The CPU, with NumPy. LLVM is loaded only where a compiled kernel pays for it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.fft

from mkscale.compute import kernels
from mkscale.compute.arrays import Array, check_phase_indices
from mkscale.compute.backend import Device, Grid, spans, weighted
from mkscale.compute.machine import COMPILED_VOXELS, THIN_WIDTH

# About one 51³ sample: a batch and its spectrum then stay in the processor's cache.
_BATCH_VOXELS = 2**17
# An inverse transform by matrix products costs in proportion to the window, and beats the FFT up
# to about this side.
_LARGEST_DIRECT = 41
# Their rounding grows with the axis, and beyond this could be half a pair of voxels.
_LONGEST_AXIS = 96


@dataclass(frozen=True)
class Host(Device):
    """The CPU, which uses compiled kernels on large enough arrays."""

    library: str = "numpy"

    def batch_size(self, voxels: int) -> int:
        return max(1, _BATCH_VOXELS // voxels)

    def batch_multiple(self, grid: Grid, padded: Grid) -> int:
        return 8 if _suits_kernel(grid, padded) else 1

    def upload(self, values: Array) -> Array:
        return values

    def download_all(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        return list(map(np.asarray, arrays))

    def has_float16(self, width: int) -> bool:
        if width < THIN_WIDTH or not kernels.are_usable():
            return False
        from mkscale.compute.kernels.compiler import converts_float16

        return converts_float16()

    def batches(self, samples: Array, size: int) -> Iterator[tuple[slice, Array]]:
        for rows in spans(len(samples), size):
            check_phase_indices(batch := np.asarray(samples[rows]))
            yield rows, batch

    def count(self, masks: Array) -> Array:
        return np.array([np.count_nonzero(mask) for mask in masks], float)  # an axis is 10× slower

    def squares(self, rows: Array) -> Array:
        return np.vecdot(rows, rows)

    def spectrum(self, masks: Array, padded: Grid, dtype: type = np.float32) -> Array:
        if _compiling_pays(masks, padded, dtype):
            from mkscale.compute.kernels import fourier

            return fourier.transform(masks, squared=False)
        if padded == masks.shape[1:]:
            return scipy.fft.rfftn(masks.astype(dtype), axes=range(1, masks.ndim))
        # Each axis is padded only as its turn comes, which skips lines of zeros.
        spectra = scipy.fft.rfft(masks.astype(dtype), padded[-1])
        for axis in range(len(padded) - 1, 0, -1):
            spectra = scipy.fft.fft(spectra, padded[axis - 1], axis, overwrite_x=True)
        return spectra

    def power(
        self, masks: Array, padded: Grid, dtype: type = np.float32, weights: Array | None = None
    ) -> Array:
        if _compiling_pays(masks, padded, dtype):
            from mkscale.compute.kernels import fourier

            return weighted(fourier.transform(masks, squared=True), weights)
        return super().power(masks, padded, dtype, weights)

    def squared(self, spectra: Array, weights: Array | None = None) -> Array:
        squares = np.square(np.ascontiguousarray(spectra).view(spectra.real.dtype))
        return weighted(squares[..., ::2] + squares[..., 1::2], weights)

    def centre(self, rows: Array, offset: Array, out: Array, total: Array) -> Array:
        return self._products_for(out, rows).centre(rows, offset, out, total)

    def add_combinations(self, total: Array, weights: Array, rows: Array) -> None:
        self._products_for(rows, weights).add_combinations(total, weights, rows)

    def projections(self, rows: Array, directions: Array) -> Array:
        return self._products_for(rows, directions).projections(rows, directions)

    def _products_for(self, rows: np.ndarray, other: np.ndarray) -> Any:
        """Return the compiled products if the rows are long, or else the plain ones of `Device`."""
        width = rows.shape[1]
        if other.dtype != np.float32 or width < THIN_WIDTH or not kernels.are_usable():
            return super()
        if rows.dtype == np.float16 and not self.has_float16(width):  # Dask has moved them here.
            return super()
        from mkscale.compute.kernels import products

        return products

    def inverse(self, spectra: Array, grid: Grid, window: Grid) -> Array:
        single = spectra.dtype in (np.float32, np.complex64)
        if max(window) > _LARGEST_DIRECT or max(grid) > _LONGEST_AXIS or not single:
            for axis, (size, side) in enumerate(zip(grid, window, strict=True), 1):
                inverse = scipy.fft.ifft if axis < len(grid) else scipy.fft.irfft
                spectra = inverse(spectra, size, axis).take(_shifts(side), axis)
            return spectra
        # The mean is most of each value, and would swallow the small terms of the sums.
        origin = (slice(None), *(slice(1) for _ in grid))
        mean = spectra[origin].real / math.prod(grid)
        spectra[origin] = 0
        by_products = _even_inverse if spectra.dtype.kind == "f" else _general_inverse
        return by_products(spectra, grid, window) + mean


def _compiling_pays(masks: np.ndarray, padded: Grid, dtype: type) -> bool:
    # The kernel takes as long for one or two samples as for eight.
    return len(masks) > 2 and dtype is np.float32 and _suits_kernel(masks.shape[1:], padded)


def _suits_kernel(grid: Grid, padded: Grid) -> bool:
    if padded != grid or math.prod(grid) not in COMPILED_VOXELS or not kernels.are_usable():
        return False
    from mkscale.compute.kernels import fourier

    return fourier.suits(grid)


def _general_inverse(spectra: np.ndarray, grid: Grid, window: Grid) -> np.ndarray:
    batch, values = len(spectra), spectra
    for size, side in zip(grid[:-1], window[:-1], strict=True):
        values = _waves(size, side) @ values.reshape(batch, size, -1)
        batch *= side
    parts = values.reshape(batch, -1).view(np.float32)
    return (parts @ _last_waves(grid[-1], window[-1])).reshape(len(spectra), *window)


def _even_inverse(power: np.ndarray, grid: Grid, window: Grid) -> np.ndarray:
    """Invert real spectra, by real products first, and get the negative shifts by symmetry."""
    odd = tuple(side | 1 for side in window)
    half = odd[0] // 2 + 1
    waves = _waves(grid[0], odd[0])[-half:]
    rows = power.reshape(len(power), grid[0], -1)
    values = np.empty((len(power), half, rows.shape[-1]), np.complex64)
    values.real, values.imag = waves.real.copy() @ rows, waves.imag.copy() @ rows
    if len(grid) == 3:
        values = _waves(grid[1], odd[1]) @ values.reshape(len(power) * half, grid[1], -1)
    parts = values.reshape(-1, power.shape[-1]).view(np.float32)
    ahead = (parts @ _last_waves(grid[-1], odd[-1])).reshape(len(power), half, *odd[1:])
    behind = np.flip(ahead[:, 1:], tuple(range(1, ahead.ndim)))
    return np.concatenate([behind, ahead], axis=1)[(slice(None), *map(slice, window))]


def _shifts(side: int) -> np.ndarray:
    return np.arange(side) - side // 2


@lru_cache(maxsize=16)
def _waves(size: int, side: int) -> np.ndarray:
    """Return the inverse transform's matrix, shaped (shift, frequency)."""
    angles = 2 * np.pi / size * np.outer(_shifts(side), range(size))
    return (np.exp(1j * angles) / size).astype(np.complex64)


@lru_cache(maxsize=16)
def _last_waves(size: int, side: int) -> np.ndarray:
    """Return the matrix from a half spectrum's real and imaginary parts to real values."""
    waves = _waves(size, side)[:, : size // 2 + 1].conj()
    waves[:, 1 : (size + 1) // 2] *= 2  # these stand for their mirror images too
    return np.ascontiguousarray(waves.view(np.float32).T)
