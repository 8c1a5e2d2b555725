"""Willot's finite differences on a periodic grid.

Values sit on voxel corners. A derivative at a voxel's centre is the difference along one axis,
averaged over the others, which equals a trilinear element with one integration point.
"""

import math
from collections.abc import Sequence

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.base import Grid
from mkscale.compute.fields import rolled
from mkscale.physics.solver import Steps


def gradient(field: Array, dims: int, steps: Steps) -> list[Array]:
    """The derivative along each axis. Averages are left as sums, which only rescales `field`."""
    summed = field
    derivatives: list[Array] = []
    for axis in range(-dims, 0):
        derivatives = [part + rolled(part, -1, axis) for part in derivatives]
        ahead = rolled(summed, -1, axis)
        derivatives.append(ahead - summed)
        if axis < -1:
            summed = ahead + summed
    return _per_step(derivatives, steps)


def gradient_transposed(parts: Sequence[Array], steps: Steps) -> Array:
    """The adjoint of `gradient`: minus the divergence."""
    dims = len(parts)
    *parts, last = _per_step(parts, steps)
    total = rolled(last, 1, -1) - last
    for axis in reversed(range(-dims, -1)):
        *parts, last = [part + rolled(part, 1, axis + 1) for part in parts]
        total = total - last + rolled(total + last, 1, axis)
    return total


def wave_factors(grid: Grid, steps: Steps) -> list[np.ndarray]:
    """`gradient` multiplies a wave by a product with one factor from each axis, and by a phase.

    An axis's factors are shaped (derivative, frequency), in the order of `fftfreq`.
    """
    factors = []
    for axis, size in enumerate(grid):
        frequencies = np.fft.fftfreq(size)
        # It is exactly zero at an even axis's highest frequency, where the cosine only rounds to 0.
        summed = np.where(abs(frequencies) < 0.5 - 1e-9, 2 * np.cos(math.pi * frequencies), 0)
        difference = 2 * np.sin(math.pi * frequencies) / (steps[axis] if steps else 1)
        factors.append(np.stack([difference if n == axis else summed for n in range(len(grid))]))
    return factors


def _per_step(parts: Sequence[Array], steps: Steps) -> list[Array]:
    return [part / step for part, step in zip(parts, steps, strict=True)] if steps else list(parts)
