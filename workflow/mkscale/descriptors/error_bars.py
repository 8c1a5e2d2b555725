"""The standard error of an image's mean, from the image's own two-point statistics.

The mean's variance is the spectrum of the two-point covariance at zero frequency, over the number
of voxels. Subtracting the mean erases that one value, so the longest waves stand in for it. They
are cosines, since a scan is not periodic.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, special

_WAVES = 16  # that are averaged. More would be steadier, but further from zero frequency.
CHECKED_WAVES = 16 * _WAVES
# Where the spectrum still rises towards long waves, so does the estimate, by a power of that rise.
# Both numbers were set on random fields with Gaussian, exponential and other covariances.
_MOST_RISE, _RISE_POWER = 3.5, 0.25


class ErrorBar(NamedTuple):
    """A standard error, which is NaN if the image is too small to tell."""

    error: float = math.nan
    axes: tuple[int, ...] = ()  # along which a larger image lowers it, unlike that of long fibres

    def grid_for(self, wanted: float, grid: Sequence[int]) -> list[float]:
        """Return the grid at which the error would be `wanted`."""
        growth = (self.error / wanted) ** (2 / len(self.axes))
        return [size * growth if axis in self.axes else size for axis, size in enumerate(grid)]


def error_of_mean(values: np.ndarray, counted: np.ndarray | None = None) -> ErrorBar:
    """Return the error bar of the mean of an image, or of its `counted` voxels."""
    taken = values if counted is None else values[counted]
    deviations = np.subtract(values, taken.mean(dtype=float), dtype=np.float32, casting="unsafe")
    if counted is not None:
        deviations[~counted] = 0
    if not deviations.any():
        return ErrorBar(0.0, tuple(range(values.ndim)))
    deviations /= (scale := abs(deviations).max())  # The squares of permeabilities would vanish.
    power = fft.dctn(deviations, norm="ortho", overwrite_x=True)
    waves = _longest_waves(np.square(power, out=power))
    longest, middling, short = np.split(power[waves].astype(float), [_WAVES, 4 * _WAVES])
    rise = 1.0
    if len(waves[0]) == CHECKED_WAVES and middling.mean() > short.mean():
        if middling.mean() > _MOST_RISE * short.mean():
            return ErrorBar()
        rise = middling.mean() / short.mean()
    error = scale * math.sqrt(longest.mean() * rise**_RISE_POWER * values.size) / taken.size
    # So few waves give a rough variance. Student's factor keeps 95 % within two errors.
    error *= special.stdtrit(min(_WAVES, taken.size - 1), special.ndtr(2)) / 2
    axes = tuple(axis for axis, numbers in enumerate(waves) if numbers[:_WAVES].any())
    return ErrorBar(float(error), axes)


def _longest_waves(power: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the indices of the longest waves, in units of each axis's median wavelength."""
    waves, shortness = np.zeros((0, 1), int), np.zeros(1)
    for axis, size in enumerate(power.shape):
        others = tuple(other for other in range(power.ndim) if other != axis)
        below = np.cumsum([0, *power.sum(axis=others, dtype=float)])
        median = np.interp(below[-1] / 2, below, [0, *(np.arange(size) + 0.5)])
        # Each of the longest waves along the earlier axes is combined with each along this one.
        sums = np.add.outer(shortness, (np.arange(min(size, CHECKED_WAVES + 1)) / median) ** 2)
        order = np.argsort(sums, axis=None, kind="stable")[: CHECKED_WAVES + 1]
        earlier, own = np.unravel_index(order, sums.shape)
        waves, shortness = np.vstack([waves[:, earlier], own]), sums[earlier, own]
    return tuple(waves[:, 1:])  # The first is the mean.
