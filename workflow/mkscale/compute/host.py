"""The CPU, with NumPy. LLVM is loaded only where a compiled kernel pays for it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.fft

from mkscale.compute import kernels
from mkscale.compute.arrays import Array, check_phase_indices
from mkscale.compute.base import Device, Grid, spans, weighted
from mkscale.compute.inverse import windowed_inverse

# About one 51³ sample: a batch and its spectrum then stay in the processor's cache.
_BATCH_VOXELS = 2**17
# A smaller grid is not worth compiling for, and eight larger ones take too much memory.
_COMPILED_VOXELS = range(2**12, 2**21 + 1)
_THIN_WIDTH = 2**14  # shorter rows are not worth compiling for


@dataclass(frozen=True)
class Host(Device):
    library: str = "numpy"

    def batch_size(self, voxels: int) -> int:
        return max(1, _BATCH_VOXELS // voxels)

    def batch_multiple(self, grid: Grid, padded: Grid) -> int:
        return 8 if _suits_kernel(grid, padded) else 1

    def upload(self, values: Array) -> Array:
        return values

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
        if _are_long(rows):
            from mkscale.compute.kernels import centring

            return centring.centre(rows, offset, out, total)
        return super().centre(rows, offset, out, total)

    def add_combinations(self, total: Array, weights: Array, rows: Array) -> None:
        if _are_long(rows):
            from mkscale.compute.kernels import thin

            thin.add_combinations(total, weights, rows)
        else:
            super().add_combinations(total, weights, rows)

    def projections(self, rows: Array, directions: Array) -> Array:
        if _are_long(rows):
            from mkscale.compute.kernels import thin

            return thin.projections(rows, directions)
        return super().projections(rows, directions)

    def inverse(self, spectra: Array, grid: Grid, window: Grid) -> Array:
        return windowed_inverse(spectra, grid, window)


def _compiling_pays(masks: np.ndarray, padded: Grid, dtype: type) -> bool:
    """Not for one or two samples, since the kernel takes as long for them as for eight."""
    return len(masks) > 2 and dtype is np.float32 and _suits_kernel(masks.shape[1:], padded)


def _suits_kernel(grid: Grid, padded: Grid) -> bool:
    if padded != grid or math.prod(grid) not in _COMPILED_VOXELS or not kernels.are_usable():
        return False
    from mkscale.compute.kernels import fourier

    return fourier.suits(grid)


def _are_long(rows: np.ndarray) -> bool:
    return rows.dtype == np.float32 and rows.shape[1] >= _THIN_WIDTH and kernels.are_usable()
