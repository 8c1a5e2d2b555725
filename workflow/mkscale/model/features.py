"""Coordinates for two-point statistics that keep their distances and are cheap to compute.

A sample's features come in two parts. Its *levels*, one for each correlation, hold the
statistics' mean over all shifts, in float64. Its *detail* holds the rest, in float32. Levels
follow the volume fraction and can dwarf the detail, which float32 would then round away.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.fft

from mkscale.compute.arrays import Array
from mkscale.compute.devices import Device
from mkscale.model.statistics import Statistics


class Vectors(NamedTuple):
    """One or more rows of features."""

    levels: Array
    detail: Array


@dataclass(frozen=True)
class SpectrumFeatures:
    """The weighted half spectrum: by Parseval's theorem, a rotation of the periodic statistics."""

    statistics: Statistics

    @property
    def width(self) -> int:
        parts = sum(1 if a == b else 2 for a, b in self.statistics.correlations)
        return parts * _weights(self.statistics.grid).size

    def of_batch(self, batch: Array, device: Device) -> Vectors:
        statistics, xp = self.statistics, device.xp
        weights = device.constant(_weights, statistics.grid)
        masks = {phase: batch == phase for phase in statistics.phases}
        counts = {phase: device.count(mask) for phase, mask in masks.items()}
        levels = [
            counts[a] / statistics.voxels**1.5 * counts[b] for a, b in statistics.correlations
        ]
        parts = []
        for product in statistics.products(masks, statistics.grid, np.float32, device):
            product *= weights
            rows = xp.reshape(product, (batch.shape[0], -1))
            parts += [rows] if rows.dtype == xp.float32 else [xp.real(rows), xp.imag(rows)]
        detail = parts[0] if len(parts) == 1 else xp.concat(parts, axis=1)
        return Vectors(xp.stack(levels, axis=1), detail)

    def to_statistics(self, levels: np.ndarray, detail: np.ndarray) -> np.ndarray:
        """Rows of features as rows of flattened real-space statistics."""
        statistics = self.statistics
        weights = _weights(statistics.grid).astype(np.float64)
        unweighted = detail.reshape(len(detail), -1, *weights.shape) / np.where(weights, weights, 1)
        parts = iter(unweighted.swapaxes(0, 1))
        result = np.empty((len(detail), *statistics.shape))
        for index, (a, b) in enumerate(statistics.correlations):
            spectrum = next(parts) if a == b else next(parts) + 1j * next(parts)
            counts = scipy.fft.irfftn(spectrum, statistics.grid, statistics.axes)
            result[..., index] = scipy.fft.fftshift(counts, statistics.axes) / statistics.voxels
        return _add_levels(result, levels)


@dataclass(frozen=True)
class WindowFeatures:
    """The statistics themselves, since a cutoff or a boundary is no rotation of the spectrum."""

    statistics: Statistics

    @property
    def width(self) -> int:
        return math.prod(self.statistics.shape)

    def of_batch(self, batch: Array, device: Device) -> Vectors:
        return self.from_statistics(self.statistics.of_batch(batch, device), device)

    def from_statistics(self, rows: Array, device: Device) -> Vectors:
        xp, shape = device.xp, (rows.shape[0], -1, len(self.statistics.correlations))
        values = xp.reshape(rows, shape)
        means = xp.mean(values, axis=1)
        detail = device.cast(values - means[:, None, :], np.float32)
        return Vectors(means * math.sqrt(values.shape[1]), xp.reshape(detail, shape[:2]))

    def to_statistics(self, levels: np.ndarray, detail: np.ndarray) -> np.ndarray:
        return _add_levels(detail, levels)


Features = SpectrumFeatures | WindowFeatures


def features_for(statistics: Statistics) -> Features:
    if statistics.periodic and statistics.window == statistics.grid:
        return SpectrumFeatures(statistics)
    return WindowFeatures(statistics)


@lru_cache(maxsize=8)
def _weights(grid: tuple[int, ...]) -> np.ndarray:
    weights = np.full((*grid[:-1], grid[-1] // 2 + 1), math.prod(grid) ** -1.5)
    weights[..., 1 : (grid[-1] + 1) // 2] *= math.sqrt(2)  # these stand for their mirror images too
    weights.flat[0] = 0  # the level holds the zero frequency
    return weights.astype(np.float32)


def _add_levels(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    values = values.reshape(len(values), -1, levels.shape[1])
    return (values + levels[:, None] / math.sqrt(values.shape[1])).reshape(len(values), -1)
