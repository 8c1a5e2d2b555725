"""Two-point statistics in cheap coordinates that keep their distances, and PCA scores from them.

A sample's features come in two parts. Its *levels*, one for each correlation, hold the
statistics' mean over all shifts, in float64. Its *detail* holds the rest, in float32. Levels
follow the volume fraction and can dwarf the detail, which float32 would then round away.
Dask workers import this module, so it stays light.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.backend import Device, Grid, Masks, device_for
from mkscale.compute.host import Host
from mkscale.errors import InputError
from mkscale.model.two_point import Statistics, check_indices

_LONG_WAVES = 0.15  # up to this many periods for each voxel


class Vectors(NamedTuple):
    """One or more rows of features."""

    levels: Array
    detail: Array


@dataclass(frozen=True)
class SpectrumFeatures:
    """The weighted half spectrum: by Parseval's theorem, a rotation of the periodic statistics."""

    statistics: Statistics
    dtype = np.float32  # of the transforms

    @property
    def width(self) -> int:
        parts = sum(1 if a == b else 2 for a, b in self.statistics.correlations)
        return parts * _weights(self.statistics.grid).size

    def fineness(self) -> np.ndarray:
        """Return each column's wave number, in periods for each voxel."""
        grid = self.statistics.grid
        along = [*map(np.fft.fftfreq, grid[:-1]), np.fft.rfftfreq(grid[-1])]
        numbers = np.sqrt(sum(frequencies**2 for frequencies in np.ix_(*along))).ravel()
        return np.tile(numbers, self.width // numbers.size)

    def of_masks(self, masks: Masks, device: Device) -> Vectors:
        statistics, xp = self.statistics, device.xp
        weights = device.constant(_weights, statistics.grid)
        counts = dict(zip(masks.by_phase, xp.unstack(masks.counts, axis=1), strict=True))
        levels = [
            counts[a] / statistics.voxels**1.5 * counts[b] for a, b in statistics.correlations
        ]
        parts = []
        for product in statistics.products(masks.by_phase, np.float32, device, weights):
            rows = xp.reshape(product, (product.shape[0], -1))
            parts += [rows] if rows.dtype == xp.float32 else [xp.real(rows), xp.imag(rows)]
        detail = parts[0] if len(parts) == 1 else xp.concat(parts, axis=1)
        return Vectors(xp.stack(levels, axis=1), detail)

    def to_statistics(self, levels: Array, detail: Array, device: Device) -> Array:
        """Turn rows of features into rows of flattened real-space statistics, in float64."""
        statistics, xp, grid = self.statistics, device.xp, self.statistics.grid
        factors = device.constant(_unweighting, grid)
        shape = (detail.shape[0], -1, *factors.shape)
        spectra = xp.reshape(device.cast(detail, np.float32), shape) * factors
        parts, found = iter(xp.unstack(spectra, axis=1)), []
        for a, b in statistics.correlations:
            spectrum = next(parts)
            if a != b:
                spectrum = spectrum + 1j * device.cast(next(parts), np.complex64)
            found.append(device.inverse(spectrum, grid, grid))
        return _add_levels(xp.stack(found, axis=-1), levels, device)


@dataclass(frozen=True)
class WindowFeatures:
    """The statistics themselves, since a cutoff or a boundary is no rotation of the spectrum."""

    statistics: Statistics

    @property
    def dtype(self) -> type:
        return self.statistics.exact_type

    @property
    def width(self) -> int:
        return math.prod(self.statistics.shape)

    def fineness(self) -> np.ndarray:
        # Every shift varies about as much, so only a tiny window is sketched well.
        return np.full(self.width, np.inf)

    def of_masks(self, masks: Masks, device: Device) -> Vectors:
        return self.from_statistics(self.statistics.of_masks(masks.by_phase, device), device)

    def from_statistics(self, rows: Array, device: Device) -> Vectors:
        xp, shape = device.xp, (rows.shape[0], -1, len(self.statistics.correlations))
        values = xp.reshape(rows, shape)
        means = xp.mean(values, axis=1)
        detail = device.cast(values - means[:, None, :], np.float32)
        return Vectors(means * math.sqrt(values.shape[1]), xp.reshape(detail, shape[:2]))

    def to_statistics(self, levels: Array, detail: Array, device: Device) -> Array:
        return _add_levels(detail, levels, device)


Features = SpectrumFeatures | WindowFeatures


def features_for(statistics: Statistics) -> Features:
    if statistics.periodic and statistics.window == statistics.grid:
        return SpectrumFeatures(statistics)
    return WindowFeatures(statistics)


@lru_cache(maxsize=8)
def count_long_waves(features: Features) -> int:
    return int(np.count_nonzero(features.fineness() <= _LONG_WAVES))


@lru_cache(maxsize=8)
def sketched_columns(features: Features, count: int) -> np.ndarray:
    """Return the coarsest columns, which depend on neither the samples nor their chunks."""
    return np.sort(np.argsort(features.fineness(), kind="stable")[:count])


@dataclass(frozen=True)
class Projection:
    """A fitted PCA, which turns structures into scores a batch at a time and keeps no features."""

    features: Features
    mean: Vectors
    components: Vectors
    device: Device = Host()  # noqa: RUF009 (it is frozen)

    @property
    def least_side(self) -> int | None:
        """The shortest side of another grid that it takes, or None if it takes no other."""
        statistics = self.features.statistics
        return None if statistics.cutoff is None else statistics.window[0]

    def for_samples(self, x: Array, device: str | Device | None) -> Self:
        """Return the same map for the grid of `x`, on its device unless another is named."""
        fitted, grid = self.features.statistics, x.shape[1:]
        if grid == fitted.grid:
            return replace(self, device=device_for(x, device))
        # With a cutoff, the statistics mean the same on any grid that holds their window.
        require_dimensions(grid, len(fitted.grid))
        if not self.least_side:
            raise InputError(
                f"x has the grid {grid}, but the model was fitted on {fitted.grid}. "
                "One with response features, or with a cutoff, takes any grid."
            )
        if min(grid) < self.least_side:
            raise InputError(
                f"x has the grid {grid}, but the model's cutoff of {fitted.cutoff} needs "
                f"at least {self.least_side} voxels along each axis."
            )
        features = WindowFeatures(replace(fitted, grid=grid))
        levels, detail = map(np.vstack, zip(self.mean, self.components, strict=True))
        rows = self.features.to_statistics(levels, detail, Host())
        levels, detail = features.from_statistics(rows, Host())
        mean, components = Vectors(levels[0], detail[0]), Vectors(levels[1:], detail[1:])
        return type(self)(features, mean, components, device_for(x, device))

    def __call__(self, samples: Array) -> np.ndarray:
        scores, _, levels, highest = self._project(samples)
        check_indices(self.features.statistics.correlations, levels.any(0), highest, whole=False)
        return scores

    def encode(self, samples: Array, phases: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a model's inputs and descriptors. Samples with more phases are refused."""
        scores, sizes, _, highest = self._project(samples)
        require_known_phase(highest, phases)
        # The size catches a pattern that no training sample has, and that so moves no score.
        return scores, np.column_stack([scores, sizes])

    def _project(self, samples: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """Return the scores, the length of each detail, the levels, and the highest phase."""
        device, features = self.device, self.features
        with device.working():
            xp, found = device.xp, []
            mean, components = map(device.upload, (self.mean.detail, self.components.detail))
            for _, batch in features.statistics.batches(samples, device, features.dtype):
                with device.timed("fft"):
                    masks = device.masks(batch, features.statistics.phases)
                    levels, detail = features.of_masks(masks, device)
                with device.timed("matmul"):
                    squares, highest = device.squares(detail), masks.highest
                    detail -= mean
                    found.append((levels, device.projections(detail, components), squares, highest))
            joined = list(map(xp.concat, zip(*found, strict=True)))
            levels, scores, squares, highest = device.download_all(joined)
        scores = scores + (levels - self.mean.levels) @ self.components.levels.T
        return scores, np.sqrt(squares), levels, int(highest.max())


def require_dimensions(grid: Grid, dims: int) -> None:
    if len(grid) != dims:
        lone = " Pass one structure as x[None]." if len(grid) < dims else ""
        raise InputError(
            f"x has the grid {grid}, but the model was fitted on {dims}-D samples.{lone}"
        )


def require_known_phase(highest: int, phases: int) -> None:
    if highest >= phases:
        raise InputError(
            f"x holds the phase index {highest}, but the model knows only 0 to {phases - 1}. "
            "Read the structures with phases=model.phases_."
        )


@lru_cache(maxsize=8)
def _weights(grid: Grid) -> np.ndarray:
    weights = np.full((*grid[:-1], grid[-1] // 2 + 1), math.prod(grid) ** -1.5)
    weights[..., 1 : (grid[-1] + 1) // 2] *= math.sqrt(2)  # these stand for their mirror images too
    weights.flat[0] = 0  # the level holds the zero frequency
    return weights.astype(np.float32)


def _unweighting(grid: Grid) -> np.ndarray:
    weights = _weights(grid)
    return 1 / (math.prod(grid) * np.where(weights, weights, 1))


def _add_levels(values: Array, levels: Array, device: Device) -> Array:
    xp, (count, correlations) = device.xp, levels.shape
    values = xp.reshape(values, (count, -1, correlations))
    return xp.reshape(values + levels[:, None, :] / math.sqrt(values.shape[1]), (count, -1))
