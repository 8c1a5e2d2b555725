"""Synthetic two-phase structures: random fields and scattered bodies, cut at a volume fraction.

Besides blobs, each of the FAMILIES has a few kinds. A kind draws a periodic field, whose lowest
`count` voxels are the particles, fibres or walls, and the others the matrix. Sizes follow the
grid, but keep to a few voxels where there is room.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import scipy.fft
import scipy.ndimage
from numpy.random import Generator

from mkscale.errors import InputError, require_whole

Shape: TypeAlias = tuple[int, ...]
Kind: TypeAlias = Callable[[Generator, Shape, int], np.ndarray]
# A body's voxels along each axis, not yet wrapped, and its level at each of them. The level is 0
# at the body's core and 1 on its surface.
Body: TypeAlias = tuple[Sequence[np.ndarray], np.ndarray]

# For blobs, the Gaussian filter's standard deviation in voxels, and its stretch along a long axis.
_FILTER_WIDTH, _ELONGATION = 2.0, 4.0
# These are ranges for the noise on each body's axes. The last drowns the common direction.
_DISORDER = {"aligned": (0.0, 0.03), "partly aligned": (0.1, 0.5), "isotropic": (1e3, 1e3)}
# Bodies are drawn up to this level, so that they can grow to make up for the gaps between them.
_REACH = 1.3
_TRIED_PLACES = 30


def synthesize(
    samples: int,
    *,
    shape: Sequence[int] = (51, 51, 51),
    seed: int = 0,
    volume_fraction: Sequence[float] = (0.25, 0.75),
    family: str = "blobs",
) -> np.ndarray:
    """Make periodic two-phase structures.

    Sample i depends only on i and the settings. Among blobs, its category is
    `i % (len(shape) + 1)`: 0 is equiaxed, and k is elongated along axis k - 1. In the other
    families, every sample has its own sizes and orientation, and either phase as the matrix.

    Parameters
    ----------
    samples : int
        How many to make.
    shape : sequence of int
        A 2-D or 3-D grid.
    seed : int
        Another seed gives other structures.
    volume_fraction : (float, float)
        The share of phase 1 is drawn evenly from this range.
    family : {"blobs", "particles", "fibres", "bicontinuous", "shells", "mixed"}
        In that order: smoothed noise, ellipsoids from rods to plates, cylinders, noise in a narrow
        band of wavelengths, and foams, hollow particles or sheets. "mixed" takes the last four in
        turn. Sizes follow the grid, and only in 3-D do both phases of "bicontinuous" percolate.

    Returns
    -------
    ndarray of uint8
        The phase, 0 or 1, of each voxel, shaped (samples, *shape).

    Examples
    --------
    >>> from mkscale import synthesize
    >>> x = synthesize(3, shape=(20, 20), volume_fraction=(0.3, 0.3), family="fibres")
    >>> x.shape, x.mean(axis=(1, 2)).tolist()
    ((3, 20, 20), [0.3, 0.3, 0.3])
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


@dataclass(frozen=True)
class Synthesizer:
    """The settings of a synthetic dataset, from which any of its samples can be made."""

    shape: Shape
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

    def _voxels_of_phase_1(self, rng: Generator) -> int:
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
    """Return a flat mask of the `count` highest voxels, so that the volume fraction is exact."""
    mask = np.zeros(field.size, bool)
    if count:
        mask[np.argpartition(field.ravel(), -count)[-count:]] = True
    return mask


def _particles(
    rng: Generator, shape: Shape, count: int, disorder: tuple[float, float]
) -> np.ndarray:
    radius = _size(rng, shape, least_voxels=3, most_of_side=0.2)
    return _ellipsoids(rng, shape, count, radius, _stretches(rng, shape, 6), disorder)


def _fibres(rng: Generator, shape: Shape, count: int, disorder: tuple[float, float]) -> np.ndarray:
    radius = _size(rng, shape, least_voxels=1.7, most_of_side=0.1)
    length = max(2, rng.uniform(0.8, 2) * _side(shape))
    common, noise, spread = _axes(rng, shape)[0], rng.uniform(*disorder), rng.uniform(0, 0.35)

    def fibre(centre: np.ndarray) -> Body:
        direction = common + noise * rng.standard_normal(len(shape))
        direction /= np.linalg.norm(direction)
        return cylinder(centre, direction, radius * _factor(rng, spread), length)

    # Fibres that cross would cut each other into pieces if they were kept apart.
    return _scatter(rng, shape, count, fibre, apart=noise < 0.05 and rng.random() < 0.5)


def _spinodal(rng: Generator, shape: Shape, _count: int, most_aspect: float) -> np.ndarray:
    wavelength = _size(rng, shape, least_voxels=6, most_of_side=0.5)
    return _waves(rng, shape, wavelength * _stretches(rng, shape, most_aspect))


def _foam(rng: Generator, shape: Shape, _count: int) -> np.ndarray:
    """Draw the walls of Voronoi cells, where the two nearest seeds are equally far."""
    cell = _size(rng, shape, least_voxels=9, most_of_side=0.5)
    stretches = _stretches(rng, shape, 2.5)
    nearest, second = np.full((2, *shape), np.inf, np.float32)
    for seed in rng.random((round(math.prod(shape) / cell ** len(shape)), len(shape))):
        offsets = [
            (((np.arange(size) / size - place) % 1 - 0.5) * size / stretch).astype(np.float32)
            for size, place, stretch in zip(shape, seed, stretches, strict=True)
        ]
        squares = sum(offset**2 for offset in np.ix_(*offsets))
        np.minimum(second, np.maximum(nearest, squares), out=second)
        np.minimum(nearest, squares, out=nearest)
    return np.asarray(np.sqrt(second) - np.sqrt(nearest))


def _hollow_particles(rng: Generator, shape: Shape, count: int) -> np.ndarray:
    """Draw solid particles on more than `count` voxels, and rank their outer layers first."""
    radius = _size(rng, shape, least_voxels=6, most_of_side=0.28)
    solid = count + round(rng.uniform(0.3, 0.6) * (math.prod(shape) - count))
    field = _ellipsoids(rng, shape, solid, radius, _stretches(rng, shape, 2.5), (0, 1))
    surface = np.partition(field, solid - 1, axis=None)[solid - 1]
    return np.where(field <= surface, -field, np.inf)


def _sheets(rng: Generator, shape: Shape, _count: int) -> np.ndarray:
    """Draw a band around a level set of a spinodal field."""
    wavelength = _size(rng, shape, least_voxels=12, most_of_side=0.7)
    field = _waves(rng, shape, wavelength * _stretches(rng, shape, 4))
    return np.asarray(np.abs(field - rng.uniform(0, 0.8) * field.std()))


FAMILIES: dict[str, dict[str, Kind]] = {
    "particles": {name: partial(_particles, disorder=noise) for name, noise in _DISORDER.items()},
    "fibres": {name: partial(_fibres, disorder=noise) for name, noise in _DISORDER.items()},
    "bicontinuous": {
        "isotropic": partial(_spinodal, most_aspect=1),
        "anisotropic": partial(_spinodal, most_aspect=6),
    },
    "shells": {"foam": _foam, "hollow particles": _hollow_particles, "sheets": _sheets},
}
FAMILY_NAMES = ("blobs", *FAMILIES, "mixed")


def _ellipsoids(
    rng: Generator,
    shape: Shape,
    count: int,
    radius: float,
    stretches: np.ndarray,
    disorder: tuple[float, float],
) -> np.ndarray:
    common, noise, spread = _axes(rng, shape), rng.uniform(*disorder), rng.uniform(0, 0.5)

    def particle(centre: np.ndarray) -> Body:
        axes = np.linalg.qr(common.T + noise * rng.standard_normal(common.shape)).Q.T
        return ellipsoid(centre, axes, radius * _factor(rng, spread) * stretches)

    return _scatter(rng, shape, count, particle, apart=rng.random() < 0.6)


def _waves(rng: Generator, shape: Shape, wavelengths: np.ndarray) -> np.ndarray:
    """Draw noise in a narrow band around these wavelengths, which lie along random axes."""
    frequencies = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
    rows = _axes(rng, shape) * wavelengths[:, None]
    radial = np.sqrt(sum(_dot(row, frequencies) ** 2 for row in rows))
    exponent = ((radial - 1) / rng.uniform(0.08, 0.3)) ** 2 / 2
    exponent.flat[0] = np.inf  # The mean is no wave.
    # A tiny grid may have no wave within the band, and then the nearest ones stand in.
    gain = np.exp(exponent.min() - exponent)
    return np.asarray(scipy.fft.irfftn(scipy.fft.rfftn(rng.standard_normal(shape)) * gain, shape))


def _side(shape: Shape) -> float:
    return float(math.prod(shape) ** (1 / len(shape)))


def _size(rng: Generator, shape: Shape, *, least_voxels: float, most_of_side: float) -> float:
    """Draw a length in voxels, evenly on a log scale over a factor of at most 3."""
    most = most_of_side * _side(shape)
    least = min(most, max(least_voxels, most / 3))
    return math.exp(rng.uniform(math.log(least), math.log(most)))


def _factor(rng: Generator, spread: float) -> float:
    return math.exp(rng.uniform(-spread, spread))


def _stretches(rng: Generator, shape: Shape, most_aspect: float) -> np.ndarray:
    """Draw a factor for each axis, from rods to plates. Their product is 1."""
    powers = rng.permutation([0, 1, rng.beta(0.5, 0.5)][: len(shape)])
    return np.asarray(most_aspect ** (rng.random() * (powers - powers.mean())))


def _axes(rng: Generator, shape: Shape) -> np.ndarray:
    """Draw perpendicular unit vectors in a random orientation, as rows."""
    return np.linalg.qr(rng.standard_normal((len(shape), len(shape)))).Q.T


def ellipsoid(centre: np.ndarray, axes: np.ndarray, radii: np.ndarray) -> Body:
    """Return an ellipsoid whose radii lie along the rows of `axes`."""
    extent = _REACH * np.sqrt(radii**2 @ axes**2)
    voxels = np.ix_(*map(_between, centre - extent, centre + extent))
    offsets = [along - middle for along, middle in zip(voxels, centre, strict=True)]
    return voxels, np.sqrt(sum(_dot(row, offsets) ** 2 for row in axes / radii[:, None]))


def cylinder(centre: np.ndarray, direction: np.ndarray, radius: float, length: float) -> Body:
    """Return a cylinder in a window that follows it, since a box would be nearly empty."""
    lead = np.abs(direction).argmax()
    slopes = direction / direction[lead]
    extent = _REACH * radius * np.hypot(1, slopes) + 0.5
    extent[lead] = length / 2 * abs(direction[lead])
    window = np.ix_(*map(_between, -extent, extent))
    voxels = [
        np.rint(middle + slope * window[lead]).astype(int) + (0 if axis == lead else window[axis])
        for axis, (middle, slope) in enumerate(zip(centre, slopes, strict=True))
    ]
    offsets = [along - middle for along, middle in zip(voxels, centre, strict=True)]
    squares = sum(offset**2 for offset in offsets) - _dot(direction, offsets) ** 2
    return voxels, np.sqrt(np.abs(squares)) / radius


def _scatter(
    rng: Generator, shape: Shape, count: int, body_at: Callable[[np.ndarray], Body], *, apart: bool
) -> np.ndarray:
    """Scatter bodies until they cover `count` voxels, and return each voxel's lowest level.

    With `apart`, bodies seek free places, and the voxels where two would touch rank last.
    """
    field = np.full(shape, np.inf, np.float32)
    owners = np.zeros(shape, np.int32)
    lowest, number = field.reshape(-1), 0
    # A body that wraps onto itself is counted twice by the inner loop, so the outer one recounts.
    while (missing := count - np.count_nonzero(field <= 1)) > 0:
        while missing > 0:
            places = rng.random((_TRIED_PLACES if apart else 1, len(shape))) * shape
            freest = field[tuple(places.astype(int).T)].argmax()
            voxels, levels = body_at(places[freest] - 0.5)
            near = levels <= _REACH
            indices = _wrapped(voxels, shape)[near]
            levels = levels[near].astype(np.float32)
            missing -= np.count_nonzero((levels <= 1) & (lowest[indices] > 1))
            np.minimum.at(lowest, indices, levels)
            if apart:
                number += 1
                np.put(owners, indices[levels == lowest[indices]], number)
    if apart:
        field[scipy.ndimage.maximum_filter(owners, 3, mode="wrap") > owners] += _REACH
    return field


def _dot(vector: np.ndarray, components: Sequence[np.ndarray]) -> np.ndarray:
    """Return the scalar product with vectors whose components broadcast to a grid."""
    return np.asarray(sum(weight * part for weight, part in zip(vector, components, strict=True)))


def _between(low: float, high: float) -> np.ndarray:
    return np.arange(math.ceil(low), math.floor(high) + 1)


def _wrapped(voxels: Sequence[np.ndarray], shape: Shape) -> np.ndarray:
    """Return the voxels' indices in the flattened periodic grid."""
    indices = np.zeros((), int)
    for along, size in zip(voxels, shape, strict=True):
        indices = indices * size + along % size
    return indices
