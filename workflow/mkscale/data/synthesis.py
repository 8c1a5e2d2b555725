"""Periodic two-phase structures from filtered noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.fft

from mkscale.errors import InputError, require_whole

# The Gaussian filter's standard deviation in voxels, and its stretch along a long axis.
_FILTER_WIDTH = 2.0
_ELONGATION = 4.0


@dataclass(frozen=True)
class Synthesizer:
    shape: tuple[int, ...]
    seed: int
    volume_fraction: tuple[float, float]

    @property
    def category_names(self) -> list[str]:
        return ["equiaxed", *(f"elongated along axis {axis}" for axis in range(len(self.shape)))]

    def category(self, index: int) -> int:
        return index % (len(self.shape) + 1)

    def make(self, indices: Sequence[int]) -> np.ndarray:
        gains = [self._gain(category) for category in range(len(self.category_names))]
        structures = np.zeros((len(indices), math.prod(self.shape)), np.uint8)
        for structure, index in zip(structures, indices, strict=True):
            rng = np.random.default_rng([self.seed, index])
            filled = round(rng.uniform(*self.volume_fraction) * structure.size)
            noise = scipy.fft.rfftn(rng.standard_normal(self.shape))
            field = scipy.fft.irfftn(noise * gains[self.category(index)], self.shape).ravel()
            if filled:  # by rank, so that the volume fraction is the one drawn
                structure[np.argpartition(field, -filled)[-filled:]] = 1
        return structures.reshape(len(indices), *self.shape)

    def _gain(self, category: int) -> np.ndarray:
        frequencies = [*map(np.fft.fftfreq, self.shape[:-1]), np.fft.rfftfreq(self.shape[-1])]
        # On a small grid the full width would leave only one wave, and so few distinct samples.
        width = min(_FILTER_WIDTH, max(self.shape) / 16)
        exponent = np.zeros(())
        for axis, frequency in enumerate(np.ix_(*frequencies)):
            stretch = _ELONGATION if category == axis + 1 else 1
            exponent = exponent + (width * stretch * frequency) ** 2
        return np.exp(-2 * np.pi**2 * exponent)


def synthesize(
    samples: int,
    *,
    shape: Sequence[int] = (51, 51, 51),
    seed: int = 0,
    volume_fraction: Sequence[float] = (0.25, 0.75),
) -> np.ndarray:
    """Periodic two-phase structures, as uint8 shaped (samples, *shape).

    Sample i depends only on i and the settings. Its category is `i % (len(shape) + 1)`:
    0 is equiaxed, and k is elongated along axis k - 1.

    Parameters
    ----------
    samples : how many to make
    shape : a 2-D or 3-D grid
    seed : another seed gives other structures
    volume_fraction : the share of phase 1 is drawn evenly from this range
    """
    require_whole("samples", samples, 1)
    if np.ndim(shape) != 1 or len(shape) not in (2, 3):
        raise InputError(f"shape must be a 2-D or 3-D grid such as (51, 51, 51), not {shape!r}.")
    if np.shape(volume_fraction) != (2,) or not 0 <= volume_fraction[0] <= volume_fraction[1] <= 1:
        raise InputError(
            f"volume_fraction must be a range within 0 to 1, such as (0.25, 0.75), "
            f"not {volume_fraction!r}."
        )
    synthesizer = Synthesizer(
        tuple(require_whole("each size in shape", size, 1) for size in shape),
        require_whole("seed", seed, 0),
        (volume_fraction[0], volume_fraction[1]),
    )
    return synthesizer.make(range(samples))
