"""Willot's finite differences on a periodic grid.

Values sit on voxel corners. A derivative at a voxel's centre is the difference along one axis,
averaged over the others, which equals a trilinear element with one integration point.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

Steps = tuple[float, ...] | None  # a voxel's sides, or None for a cube


def gradient(field: np.ndarray, steps: Steps = None) -> list[np.ndarray]:
    """The derivative along each axis. Averages are left as sums, which only rescales `field`."""
    summed = field
    derivatives: list[np.ndarray] = []
    for axis in range(field.ndim):
        derivatives = [_plus_neighbour(part, -1, axis) for part in derivatives]
        ahead = np.roll(summed, -1, axis)
        derivatives.append(ahead - summed)
        if axis < field.ndim - 1:
            summed = np.add(ahead, summed, out=ahead)
    return _per_step(derivatives, steps)


def gradient_transposed(parts: Sequence[np.ndarray], steps: Steps = None) -> np.ndarray:
    """The adjoint of `gradient`: minus the divergence."""
    *parts, last = _per_step(parts, steps)
    total = np.roll(last, 1, last.ndim - 1)
    total -= last
    for axis in reversed(range(last.ndim - 1)):
        *parts, last = [_plus_neighbour(part, 1, axis + 1) for part in parts]
        shifted = np.roll(total + last, 1, axis)
        total -= last
        total += shifted
    return total


def _per_step(parts: Sequence[np.ndarray], steps: Steps) -> list[np.ndarray]:
    return [part / step for part, step in zip(parts, steps, strict=True)] if steps else list(parts)


def _plus_neighbour(field: np.ndarray, shift: int, axis: int) -> np.ndarray:
    total = np.roll(field, shift, axis)
    total += field
    return total


def wave_vectors(grid: Sequence[int], steps: Steps = None) -> np.ndarray:
    """What `gradient` multiplies the half spectrum by, less a phase that all axes share."""
    frequencies = np.ix_(*map(np.fft.fftfreq, grid[:-1]), np.fft.rfftfreq(grid[-1]))
    differences = _per_step([2 * np.sin(math.pi * frequency) for frequency in frequencies], steps)
    # Exactly zero at an even axis's highest frequency, where the cosine only rounds to it.
    sums = [
        2 * np.cos(math.pi * frequency) * (abs(frequency) < 0.5 - 1e-9) for frequency in frequencies
    ]
    return np.stack(
        [
            reduce(np.multiply, [difference, *sums[:axis], *sums[axis + 1 :]])
            for axis, difference in enumerate(differences)
        ]
    )
