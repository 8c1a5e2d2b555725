"""Coordinates for two-point statistics that keep their distances and are cheap to compute.

A sample's features come in two parts. Its *levels*, one for each correlation, hold the
statistics' mean over all shifts, in float64. Its *detail* holds the rest, in float32. Levels
follow the volume fraction and can dwarf the detail, which float32 would then round away.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.fft

from mkscale.model.power import power_spectrum
from mkscale.model.statistics import Statistics


@dataclass(frozen=True)
class SpectrumFeatures:
    """The weighted half spectrum: by Parseval's theorem, a rotation of the periodic statistics."""

    statistics: Statistics

    @property
    def width(self) -> int:
        parts = sum(1 if a == b else 2 for a, b in self.statistics.correlations)
        return parts * _weights(self.statistics.grid).size

    def fill(self, batch: np.ndarray, levels: np.ndarray, detail: np.ndarray) -> None:
        statistics = self.statistics
        weights = _weights(statistics.grid)
        masks = {phase: batch == phase for phase in statistics.phases}
        counts = {phase: np.array([np.count_nonzero(m) for m in masks[phase]]) for phase in masks}
        spectra = {
            phase: scipy.fft.rfftn(masks[phase].astype(np.float32), axes=statistics.axes)
            for phase in {phase for a, b in statistics.correlations if a != b for phase in (a, b)}
        }
        shaped = detail.reshape(len(batch), -1, *weights.shape)
        parts = iter(shaped.swapaxes(0, 1))
        for index, (a, b) in enumerate(statistics.correlations):
            levels[:, index] = counts[a] / statistics.voxels**1.5 * counts[b]
            if a == b:
                power_spectrum(masks[a], out=next(parts))
            else:
                cross = spectra[a].conj() * spectra[b]
                next(parts)[:] = cross.real
                next(parts)[:] = cross.imag
        shaped *= weights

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

    def fill(self, batch: np.ndarray, levels: np.ndarray, detail: np.ndarray) -> None:
        values = self.statistics.of_batch(batch).reshape(len(batch), -1, levels.shape[1])
        means = values.mean(axis=1)
        levels[:] = means * math.sqrt(values.shape[1])
        detail[:] = (values - means[:, None]).reshape(detail.shape)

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
