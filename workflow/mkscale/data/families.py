"""The families of synthetic structures besides blobs, each with a few kinds.

A kind draws a periodic field. Its lowest `count` voxels are the particles, fibres or walls, and
the others are the matrix. Sizes follow the grid, but keep to a few voxels where there is room.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
import scipy.fft
from numpy.random import Generator

from mkscale.data.bodies import Body, cylinder, dot, ellipsoid, scatter

Shape: TypeAlias = tuple[int, ...]
Kind: TypeAlias = Callable[[Generator, Shape, int], np.ndarray]

# These are ranges for the noise on each body's axes. The last drowns the common direction.
_DISORDER = {"aligned": (0.0, 0.03), "partly aligned": (0.1, 0.5), "isotropic": (1e3, 1e3)}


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
    return scatter(rng, shape, count, fibre, apart=noise < 0.05 and rng.random() < 0.5)


def _spinodal(rng: Generator, shape: Shape, _count: int, most_aspect: float) -> np.ndarray:
    wavelength = _size(rng, shape, least_voxels=6, most_of_side=0.5)
    return _waves(rng, shape, wavelength * _stretches(rng, shape, most_aspect))


def _foam(rng: Generator, shape: Shape, _count: int) -> np.ndarray:
    """The walls of Voronoi cells lie where the two nearest seeds are equally far."""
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
    """Solid particles take up more than `count` voxels, and their outer layers rank first."""
    radius = _size(rng, shape, least_voxels=6, most_of_side=0.28)
    solid = count + round(rng.uniform(0.3, 0.6) * (math.prod(shape) - count))
    field = _ellipsoids(rng, shape, solid, radius, _stretches(rng, shape, 2.5), (0, 1))
    surface = np.partition(field, solid - 1, axis=None)[solid - 1]
    return np.where(field <= surface, -field, np.inf)


def _sheets(rng: Generator, shape: Shape, _count: int) -> np.ndarray:
    """A band around a level set of a spinodal field."""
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

    return scatter(rng, shape, count, particle, apart=rng.random() < 0.6)


def _waves(rng: Generator, shape: Shape, wavelengths: np.ndarray) -> np.ndarray:
    """Noise in a narrow band around these wavelengths, which lie along random axes."""
    frequencies = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
    rows = _axes(rng, shape) * wavelengths[:, None]
    radial = np.sqrt(sum(dot(row, frequencies) ** 2 for row in rows))
    exponent = ((radial - 1) / rng.uniform(0.08, 0.3)) ** 2 / 2
    exponent.flat[0] = np.inf  # The mean is no wave.
    # A tiny grid may have no wave within the band, and then the nearest ones stand in.
    gain = np.exp(exponent.min() - exponent)
    return np.asarray(scipy.fft.irfftn(scipy.fft.rfftn(rng.standard_normal(shape)) * gain, shape))


def _side(shape: Shape) -> float:
    return float(math.prod(shape) ** (1 / len(shape)))


def _size(rng: Generator, shape: Shape, *, least_voxels: float, most_of_side: float) -> float:
    """A length in voxels, drawn evenly on a log scale over a factor of at most 3."""
    most = most_of_side * _side(shape)
    least = min(most, max(least_voxels, most / 3))
    return math.exp(rng.uniform(math.log(least), math.log(most)))


def _factor(rng: Generator, spread: float) -> float:
    return math.exp(rng.uniform(-spread, spread))


def _stretches(rng: Generator, shape: Shape, most_aspect: float) -> np.ndarray:
    """A factor for each axis, from rods to plates. Their product is 1."""
    powers = rng.permutation([0, 1, rng.beta(0.5, 0.5)][: len(shape)])
    return np.asarray(most_aspect ** (rng.random() * (powers - powers.mean())))


def _axes(rng: Generator, shape: Shape) -> np.ndarray:
    """Perpendicular unit vectors in a random orientation, as rows."""
    return np.linalg.qr(rng.standard_normal((len(shape), len(shape)))).Q.T
