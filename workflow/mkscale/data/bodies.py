"""Ellipsoids and cylinders, scattered over a periodic grid."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import scipy.ndimage

# A body's voxels along each axis, not yet wrapped, and its level at each of them. The level is 0
# at the body's core and 1 on its surface.
Body: TypeAlias = tuple[Sequence[np.ndarray], np.ndarray]

# Bodies are drawn up to this level, so that they can grow to make up for the gaps between them.
_REACH = 1.3
_TRIED_PLACES = 30


def ellipsoid(centre: np.ndarray, axes: np.ndarray, radii: np.ndarray) -> Body:
    """The rows of `axes` are the directions of the radii."""
    extent = _REACH * np.sqrt(radii**2 @ axes**2)
    voxels = np.ix_(*map(_between, centre - extent, centre + extent))
    offsets = [along - middle for along, middle in zip(voxels, centre, strict=True)]
    return voxels, np.sqrt(sum(dot(row, offsets) ** 2 for row in axes / radii[:, None]))


def cylinder(centre: np.ndarray, direction: np.ndarray, radius: float, length: float) -> Body:
    """Its window follows it layer by layer, since a box around it would be nearly empty."""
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
    squares = sum(offset**2 for offset in offsets) - dot(direction, offsets) ** 2
    return voxels, np.sqrt(np.abs(squares)) / radius


def scatter(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    count: int,
    body_at: Callable[[np.ndarray], Body],
    *,
    apart: bool,
) -> np.ndarray:
    """The lowest level at every voxel, once the bodies cover at least `count` voxels.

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


def dot(vector: np.ndarray, components: Sequence[np.ndarray]) -> np.ndarray:
    """The scalar product with vectors whose components broadcast to a grid."""
    return np.asarray(sum(weight * part for weight, part in zip(vector, components, strict=True)))


def _between(low: float, high: float) -> np.ndarray:
    return np.arange(math.ceil(low), math.floor(high) + 1)


def _wrapped(voxels: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The voxels' indices in the flattened periodic grid."""
    indices = np.zeros((), int)
    for along, size in zip(voxels, shape, strict=True):
        indices = indices * size + along % size
    return indices
