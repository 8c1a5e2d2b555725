"""Periodic two-phase structures from random fields, cut at a rank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft

from mkscale.data.families import FAMILIES, Kind
from mkscale.errors import InputError, require_whole

FAMILY_NAMES = ("blobs", *FAMILIES, "mixed")

# The Gaussian filter's standard deviation in voxels, and its stretch along a long axis.
_FILTER_WIDTH = 2.0
_ELONGATION = 4.0


@dataclass(frozen=True)
class Synthesizer:
    shape: tuple[int, ...]
    seed: int
    volume_fraction: tuple[float, float]
    family: str = "blobs"

    @property
    def category_names(self) -> list[str]:
        if self.family == "blobs":
            axes = range(len(self.shape))
            return ["equiaxed", *(f"elongated along axis {axis}" for axis in axes)]
        return list(FAMILIES if self.family == "mixed" else FAMILIES[self.family])

    def category(self, index: int) -> int:
        return index % len(self.category_names)

    def make(self, indices: Sequence[int]) -> np.ndarray:
        sample = self._blobs if self.family == "blobs" else self._features_in_matrix
        structures = np.zeros((len(indices), math.prod(self.shape)), np.uint8)
        for structure, index in zip(structures, indices, strict=True):
            structure[:] = sample(index)
        return structures.reshape(len(indices), *self.shape)

    def _blobs(self, index: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, index])
        filled = self._voxels_of_phase_1(rng)
        noise = scipy.fft.rfftn(rng.standard_normal(self.shape))
        field = scipy.fft.irfftn(noise * self._gains[self.category(index)], self.shape)
        return _highest(field, filled)

    def _features_in_matrix(self, index: int) -> np.ndarray:
        # Each family has its own random numbers, so that two datasets share no sample.
        rng = np.random.default_rng([self.seed, index, *self.family.encode()])
        filled, voxels = self._voxels_of_phase_1(rng), math.prod(self.shape)
        if filled in (0, voxels):
            return np.full(voxels, filled > 0)
        draw = self._kind(index)
        if rng.random() < 0.5:  # Phase 1 is the matrix.
            return _highest(draw(rng, self.shape, voxels - filled), filled)
        return _highest(-draw(rng, self.shape, filled), filled)

    def _kind(self, index: int) -> Kind:
        family, turn = self.family, index
        if family == "mixed":
            family, turn = self.category_names[self.category(index)], index // len(FAMILIES)
        kinds = list(FAMILIES[family].values())
        return kinds[turn % len(kinds)]

    def _voxels_of_phase_1(self, rng: np.random.Generator) -> int:
        return round(rng.uniform(*self.volume_fraction) * math.prod(self.shape))

    @cached_property
    def _gains(self) -> list[np.ndarray]:
        return [self._gain(category) for category in range(len(self.category_names))]

    def _gain(self, category: int) -> np.ndarray:
        frequencies = [*map(np.fft.fftfreq, self.shape[:-1]), np.fft.rfftfreq(self.shape[-1])]
        # On a small grid the full width would leave only one wave, and so few distinct samples.
        width = min(_FILTER_WIDTH, max(self.shape) / 16)
        exponent = np.zeros(())
        for axis, frequency in enumerate(np.ix_(*frequencies)):
            stretch = _ELONGATION if category == axis + 1 else 1
            exponent = exponent + (width * stretch * frequency) ** 2
        return np.exp(-2 * np.pi**2 * exponent)


def _highest(field: np.ndarray, count: int) -> np.ndarray:
    """A flat mask. It goes by rank, so that the volume fraction is the one drawn."""
    mask = np.zeros(field.size, bool)
    if count:
        mask[np.argpartition(field.ravel(), -count)[-count:]] = True
    return mask


def synthesize(
    samples: int,
    *,
    shape: Sequence[int] = (51, 51, 51),
    seed: int = 0,
    volume_fraction: Sequence[float] = (0.25, 0.75),
    family: str = "blobs",
) -> np.ndarray:
    """Periodic two-phase structures, as uint8 shaped (samples, *shape).

    Sample i depends only on i and the settings. Among blobs, its category is
    `i % (len(shape) + 1)`: 0 is equiaxed, and k is elongated along axis k - 1. In the other
    families, every sample has its own sizes and orientation, and either phase as the matrix.

    Parameters
    ----------
    samples : how many to make
    shape : a 2-D or 3-D grid
    seed : another seed gives other structures
    volume_fraction : the share of phase 1 is drawn evenly from this range
    family : "blobs", "particles", "fibres", "bicontinuous", "shells", or "mixed" for the last
        four in turn
    """
    require_whole("samples", samples, 1)
    if np.ndim(shape) != 1 or len(shape) not in (2, 3):
        raise InputError(f"shape must be a 2-D or 3-D grid such as (51, 51, 51), not {shape!r}.")
    if np.shape(volume_fraction) != (2,) or not 0 <= volume_fraction[0] <= volume_fraction[1] <= 1:
        raise InputError(
            f"volume_fraction must be a range within 0 to 1, such as (0.25, 0.75), "
            f"not {volume_fraction!r}."
        )
    if not isinstance(family, str) or family not in FAMILY_NAMES:
        raise InputError(f"family must be one of {', '.join(FAMILY_NAMES)}, not {family!r}.")
    synthesizer = Synthesizer(
        tuple(require_whole("each size in shape", size, 1) for size in shape),
        require_whole("seed", seed, 0),
        (volume_fraction[0], volume_fraction[1]),
        family,
    )
    return synthesizer.make(range(samples))
