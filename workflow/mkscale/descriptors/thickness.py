"""Local thickness: for each voxel, the diameter of the largest ball in its phase that covers it.

One distance transform gives the ball around every voxel of all phases. The balls of each diameter
are then drawn together, as a dilation of their centres with 64 voxels in a word.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

import edt
import numpy as np
from scipy import ndimage

Mapper = Callable[..., Iterable]  # `map`, or that of a pool of threads

_CLASS_WIDTH = 1.025  # Diameters over 40 voxels share classes that are this far apart.
_MOST_DRAWN_RADIUS = 48  # in a volume; beyond it, a distance transform is quicker and smaller
_SLAB_VOXELS = 2**18
_NO_WALL = 2**16 - 1


def size_counts(
    structure: np.ndarray, phases: int, steps: np.ndarray, threads: int, mapper: Mapper
) -> list[Counter[float]]:
    """Return for each phase how many voxels have each local thickness.

    Lengths are in the voxel's shortest side, as its `steps` are. The sample's faces are no walls,
    and neither are voxels with the value `phases`, which are outside the specimen.
    """
    if (outside := structure == phases).any():
        diameters = np.full(structure.shape, _NO_WALL, np.uint16)
        for phase in range(phases):
            own = structure == phase
            np.copyto(diameters, _diameters(own | outside, steps, threads, mapper), where=own)
    else:
        diameters = _diameters(structure + np.uint8(1), steps, threads, mapper)
    wholes = [_packed(structure == phase) for phase in range(phases)]

    def balls(sizes: range) -> list[np.ndarray]:
        centres = _packed((sizes.start <= diameters) & (diameters < sizes.stop))
        # A ball is centred on a voxel, so without a margin it would miss the rim of a sphere.
        return [_dilated(centres & whole, sizes[-1] / 2 + 0.25, steps) for whole in wholes]

    classes = _classes(int(diameters.max(initial=0, where=diameters < _NO_WALL)))
    counts, uncovered = [Counter[float]() for _ in wholes], np.stack(wholes)
    for sizes, drawn in zip(classes, mapper(balls, classes), strict=True):
        for count, left, own in zip(counts, uncovered, drawn, strict=True):
            left ^= (covered := left & own)
            count[(sizes[0] + sizes[-1]) / 2] = int(np.bitwise_count(covered).sum())
    return [+count for count in counts]


def _diameters(labels: np.ndarray, steps: np.ndarray, threads: int, mapper: Mapper) -> np.ndarray:
    """Return the rounded diameter of the largest ball around each voxel that has only its label."""
    radii = edt.edt(labels, anisotropy=tuple(steps), parallel=threads)
    diameters = _rounded(np.multiply(radii, 2, out=radii))
    for axis, step in enumerate(steps):
        count = min(len(labels.swapaxes(axis, -1)), math.ceil(labels.size / _SLAB_VOXELS))
        slabs = (np.array_split(one.swapaxes(axis, -1), count) for one in (diameters, labels))
        list(mapper(partial(_limit_to_runs, step), *slabs))
    return diameters


def _rounded(lengths: np.ndarray) -> np.ndarray:
    return np.fmin(np.rint(lengths, out=lengths), _NO_WALL, out=lengths).astype(np.uint16)


def _limit_to_runs(step: float, diameters: np.ndarray, labels: np.ndarray) -> None:
    """Make no ball wider than the run of its label along the last axis.

    Distances are to the centres of voxels, so the middle of a layer of 5 would hold a ball of 6.
    """
    is_first = np.ones(labels.shape, bool)
    np.not_equal(labels[..., 1:], labels[..., :-1], out=is_first[..., 1:])
    starts = np.flatnonzero(is_first)
    runs, is_cut = np.diff(starts, append=labels.size), starts % labels.shape[-1] == 0
    odd = np.flatnonzero((runs & 1).astype(bool) & ~is_cut & ~np.roll(is_cut, -1))
    middles = np.unravel_index(starts[odd] + runs[odd] // 2, labels.shape)
    diameters[middles] = np.minimum(diameters[middles], _rounded(step * runs[odd]))


def _classes(largest: int) -> list[range]:
    """Return the diameters in each class, from the largest class down."""
    classes = [range(1)]
    while (least := classes[-1].stop) <= largest:
        classes.append(range(least, min(largest + 1, math.ceil(least * _CLASS_WIDTH))))
    return classes[:0:-1]


def _packed(mask: np.ndarray) -> np.ndarray:
    """Return a mask as words along its last axis, which becomes the second."""
    packed = np.packbits(mask, axis=-1, bitorder="little")
    padded = np.zeros((*mask.shape[:-1], 8 * math.ceil(mask.shape[-1] / 64)), np.uint8)
    padded[..., : packed.shape[-1]] = packed
    return np.ascontiguousarray(np.moveaxis(padded.view("<u8"), -1, 1))


def _dilated(centres: np.ndarray, radius: float, steps: np.ndarray) -> np.ndarray:
    """Return the packed voxels that are less than `radius` from any of the packed centres."""
    if centres.ndim == 2:  # An image is a volume whose rows are one voxel high.
        return _dilated(centres[..., None], radius, np.insert(steps, 1, radius))[..., 0]
    balls = np.zeros_like(centres)
    # The largest balls cost the most, but are few, so most slices are out of their reach.
    near = ndimage.maximum_filter1d(centres.any(axis=(1, 2)), 2 * int(radius / steps[0]) + 1)
    for (part,) in ndimage.find_objects(ndimage.label(near)[0]):
        is_large = radius > _MOST_DRAWN_RADIUS * steps[1]
        balls[part] = (_by_distance if is_large else _drawn)(centres[part], radius, steps)
    return balls


def _by_distance(centres: np.ndarray, radius: float, steps: np.ndarray) -> np.ndarray:
    words = np.ascontiguousarray(np.moveaxis(~centres, 1, -1))
    others = np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little")
    return _packed(edt.edtsq(others, anisotropy=tuple(steps)) < radius**2)


def _drawn(centres: np.ndarray, radius: float, steps: np.ndarray) -> np.ndarray:
    """Draw the balls as discs across x. The smaller a disc, the further it is dilated along x."""
    z, y, x = (np.arange(0, radius, step) ** 2 for step in steps)
    lines = [centres]  # dilated along y by 0, 1, … voxels
    for shift in range(1, len(y)):
        lines.append(_add_shifted(lines[-1].copy(), centres, shift, 2))
    balls, before = np.zeros_like(centres), np.zeros(len(z), int)
    for across in x[::-1]:
        highest, lowest = balls[:, :-1] >> 63, balls[:, 1:] << 63  # They cross to the next word.
        balls |= balls << 1 | balls >> 1
        balls[:, 1:] |= highest
        balls[:, :-1] |= lowest
        heights = np.searchsorted(y, radius**2 - across - z)
        for shift in np.flatnonzero(heights > before).tolist():
            _add_shifted(balls, lines[heights[shift] - 1], shift, 0)
        before = heights
    return balls


def _add_shifted(total: np.ndarray, words: np.ndarray, shift: int, axis: int) -> np.ndarray:
    """Set in `total` the bits of `words`, moved both ways along an axis."""
    to, source = total.swapaxes(0, axis), words.swapaxes(0, axis)
    to[shift:] |= source[: -shift or None]
    if shift:
        to[:-shift] |= source[shift:]
    return total
