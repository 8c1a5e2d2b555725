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
        self._wave_numbers = device.upload(counts * lengths)
        self._weights = device.upload(counts / np.where(squares > 0, squares, 1) ** 2)
        # A product of four entries of the wave vector has one factor from each axis, which
        # depends only on how many of the four are along that axis.
        along = np.arange(_ORDER + 1)
        *self._factors, last = (
            factor[axis, :, None] ** along * factor[axis - 1, :, None] ** (_ORDER - along)
            for axis, factor in enumerate(factors)
        )
        self._last_factor = device.upload(last.astype(np.float32))

    def __call__(self, masks: Array) -> np.ndarray:
        """Each mask's moments of the unit wave vector, and then the log of its mean wave number."""
        table, wave_numbers = self._sums(masks)
        dims = len(self._grid)

        def moment(axes: tuple[int, ...]) -> np.ndarray:
            if len(axes) < _ORDER:  # A unit vector's squares add up to 1.
                return sum((moment((*axes, n, n)) for n in range(dims)), np.zeros(()))
            return table[tuple(axes.count(axis) for axis in range(dims))]

        found, total = np.column_stack([*map(moment, moment_axes(dims)), wave_numbers]), moment(())
        has_pattern = total > _LEAST_POWER * math.prod(self._grid)
        found[has_pattern] /= total[has_pattern, None]
        found[~has_pattern] = [*(_isotropic(axes, dims) for axes in moment_axes(dims)), 1]
        found[:, -1] = np.log(found[:, -1])
        return found

    def _sums(self, masks: Array) -> tuple[np.ndarray, np.ndarray]:
        """The first is indexed by the power of each entry of the vector, and then by the mask."""
        device, xp = self._device, self._device.xp
        rows, wave_numbers = [], []
        for power in xp.unstack(device.power(masks, self._grid)):
            rows.append((power * self._weights) @ self._last_factor)
            wave_numbers.append(xp.sum(power * self._wave_numbers))
        table = device.download(xp.stack(rows))
        for axis, factor in enumerate(self._factors, 1):
            table = np.moveaxis(np.tensordot(table, factor, (axis, 0)), -1, axis)
        return np.moveaxis(table, 0, -1), device.download(xp.stack(wave_numbers))


def _isotropic(axes: tuple[int, ...], dims: int) -> float:
    """The moment if all directions are alike. It stands in where a mask has no pattern."""
    pairings = math.prod({2: 1, 4: 3}.get(count, 0) for count in Counter(axes).values())
    return pairings / (dims if len(axes) == 2 else dims * (dims + 2))


def _crossed(along_axes: Iterable[np.ndarray]) -> tuple[np.ndarray, ...]:
    return np.ix_(*(values.astype(np.float32) for values in along_axes))
