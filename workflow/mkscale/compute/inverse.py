"""The inverse Fourier transform, at only the shifts in a window around zero."""

import math
from functools import lru_cache

import numpy as np
import scipy.fft

# Matrix products cost in proportion to the window, and beat the FFT up to about here.
_LARGEST_DIRECT = 41
# Their rounding grows with the axis, and beyond this could be half a pair of voxels.
_LONGEST_AXIS = 96


def windowed_inverse(spectra: np.ndarray, grid: Grid, window: Grid) -> np.ndarray:
    """`irfftn` of a batch, with zero shift at index `size // 2`. It overwrites `spectra`."""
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


def _general_inverse(spectra: np.ndarray, grid: Grid, window: Grid) -> np.ndarray:
    batch, values = len(spectra), spectra
    for size, side in zip(grid[:-1], window[:-1], strict=True):
        values = _waves(size, side) @ values.reshape(batch, size, -1)
        batch *= side
    parts = values.reshape(batch, -1).view(np.float32)
    return (parts @ _last_waves(grid[-1], window[-1])).reshape(len(spectra), *window)


def _even_inverse(power: np.ndarray, grid: Grid, window: Grid) -> np.ndarray:
    """Real spectra start with real products, and give the negative shifts by symmetry."""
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
    """Shaped (shift, frequency)."""
    angles = 2 * np.pi / size * np.outer(_shifts(side), range(size))
    return (np.exp(1j * angles) / size).astype(np.complex64)


@lru_cache(maxsize=16)
def _last_waves(size: int, side: int) -> np.ndarray:
    """From real and imaginary parts in turn, of the half spectrum, to real values."""
    waves = _waves(size, side)[:, : size // 2 + 1].conj()
    waves[:, 1 : (size + 1) // 2] *= 2  # these stand for their mirror images too
    return np.ascontiguousarray(waves.view(np.float32).T)
