"""Which way a phase's interfaces face, and how fine they are, from its power spectrum."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from functools import cache

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.base import Device, Grid
from mkscale.physics import willot
from mkscale.physics.solver import Steps

_ORDER = 4
# The names of the means of these powers of the wave number. Together they tell the range of sizes.
SIZES = {"wave_number": 1, "wave_number_squared": 2, "wave_length": -1}
# Rounding leaves far less power for each voxel than this, and a single odd voxel gives about 1.
_LEAST_POWER = 1e-2


@cache
def moment_axes(dims: int) -> list[tuple[int, ...]]:
    """The axes of each second moment, and then of each fourth."""
    return [
        axes
        for order in (2, _ORDER)
        for axes in itertools.combinations_with_replacement(range(dims), order)
    ]


class Moments:
    """Means over the power spectrum of masks on one grid."""

    def __init__(self, grid: Grid, steps: Steps, device: Device) -> None:
        self._grid, self._device = grid, device
        half = grid[-1] // 2 + 1
        factors = willot.wave_factors(grid, steps)
        factors[-1] = factors[-1][:, :half]
        frequencies = list(map(np.fft.fftfreq, grid, steps or [1] * len(grid)))
        frequencies[-1] = frequencies[-1][:half]
        squares: Array = sum(math.prod(_crossed(own)) ** 2 for own in zip(*factors, strict=True))
        # Most frequencies of the last axis stand for their mirror images too. Waves that Willot's
        # differences cannot see, the mean among them, count for nothing.
        counts = np.where(2 * np.arange(half) % grid[-1], 2, 1).astype(np.float32) * (squares > 0)
        lengths = 2 * math.pi * np.sqrt(sum(one**2 for one in _crossed(frequencies)))
        lengths.flat[0] = 1
        sizes = [np.ravel(counts * lengths**power) for power in SIZES.values()]
        self._sizes = device.upload(np.stack(sizes, dtype=np.float32))
        self._weights = device.upload(counts / np.where(squares > 0, squares, 1) ** 2)
        # A product of four entries of the wave vector has one factor from each axis, which
        # depends only on how many of the four are along that axis.
        along = np.arange(_ORDER + 1)
        *factors, last = (
            factor[axis, :, None] ** along * factor[axis - 1, :, None] ** (_ORDER - along)
            for axis, factor in enumerate(factors)
        )
        self._factors = [device.upload(factor) for factor in factors]
        self._last_factor = device.upload(last.astype(np.float32))

    def __call__(self, masks: Array) -> np.ndarray:
        """Each mask's moments of the unit wave vector, and then the logarithms of its `SIZES`."""
        device, xp, dims = self._device, self._device.xp, len(self._grid)
        power = device.power(masks, self._grid)
        # Each sample has products of its own, so that its rounding does not depend on the batch.
        sizes = xp.reshape(power, (power.shape[0], 1, -1)) @ self._sizes.T
        sizes = device.download(sizes)[:, 0]
        power *= self._weights
        table = device.cast(power @ self._last_factor, np.float64)
        for axis, factor in enumerate(self._factors, 1):
            table = xp.moveaxis(xp.tensordot(table, factor, axes=([axis], [0])), -1, axis)
        sums = device.download(table).reshape(len(sizes), -1) @ _picking(dims)
        total, found = sums[:, 0], np.c_[sums[:, 1:], sizes]
        has_pattern = total > _LEAST_POWER * math.prod(self._grid)
        found[has_pattern] /= total[has_pattern, None]
        if not has_pattern.all():
            isotropic = [_isotropic(axes, dims) for axes in moment_axes(dims)]
            found[~has_pattern] = isotropic + [1] * len(SIZES)
        found[:, -len(SIZES) :] = np.log(found[:, -len(SIZES) :])
        return found


@cache
def _picking(dims: int) -> np.ndarray:
    """It takes the total and each moment from a table by the power of each entry of the vector."""

    def picked(axes: tuple[int, ...]) -> np.ndarray:
        table = np.zeros((_ORDER + 1,) * dims)
        if len(axes) < _ORDER:  # A unit vector's squares add up to 1.
            return sum((picked((*axes, axis, axis)) for axis in range(dims)), table)
        table[tuple(map(axes.count, range(dims)))] = 1
        return table

    return np.column_stack([picked(axes).ravel() for axes in [(), *moment_axes(dims)]])


def _isotropic(axes: tuple[int, ...], dims: int) -> float:
    """The moment if all directions are alike. It stands in where a mask has no pattern."""
    pairings = math.prod({2: 1, 4: 3}.get(count, 0) for count in Counter(axes).values())
    return pairings / (dims if len(axes) == 2 else dims * (dims + 2))


def _crossed(along_axes: Iterable[np.ndarray]) -> tuple[np.ndarray, ...]:
    return np.ix_(*(values.astype(np.float32) for values in along_axes))
