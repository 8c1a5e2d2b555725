"""The areas of the interfaces between phases, and the lengths of the lines where three meet.

The voxels' faces across one axis add up to the interface's shadow along that axis. A flat patch's
area is the Euclidean norm of its shadows, where counting faces would take their sum. So the shadows
are gathered in a small window around each voxel, and the windows' norms are added. The edges of
voxels give a line's length in the same way.
"""

import math
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from scipy import ndimage

# The window's standard deviation for faces and for edges, in the voxel's longest sides. A narrower
# one would see the steps of a tilted plane, and a wider one would flatten small spheres.
_WINDOWS = {1: 0.75, 2: 1.5}


def area(structure: np.ndarray, pair: tuple[int, ...], spacing: Sequence[float]) -> float:
    """Return the area between two phases, or in 2-D the length."""
    one, other = (structure == phase for phase in pair)

    def faces(axes: tuple[int, ...]) -> np.ndarray:
        (low, high), (before, after) = _sides(one, *axes), _sides(other, *axes)
        return (low & after) | (high & before)

    return _smooth_size(faces, 1, structure.shape, spacing)


def triple_line(structure: np.ndarray, triple: tuple[int, ...], spacing: Sequence[float]) -> float:
    """Return the length of the line where three phases meet, or in 2-D the number of points."""
    masks = [structure == phase for phase in triple]

    def edges(axes: tuple[int, ...]) -> np.ndarray:
        rings = []  # for each phase, the four voxels around each edge, in turn
        for mask in masks:
            (a, b), (d, c) = (_sides(half, axes[1]) for half in _sides(mask, axes[0]))
            rings.append((a, b, c, d))
        # All three interfaces end on such an edge. Voxels on its diagonal share no face.
        found = np.ones(a.shape, bool)
        for (a, b, c, d), (e, f, g, h) in combinations(rings, 2):
            found &= ((a | c) & (f | h)) | ((b | d) & (e | g))
        return found

    return _smooth_size(edges, 2, structure.shape, spacing)


def _sides(values: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the voxels before and after each inner face across an axis."""
    before = (slice(None),) * axis
    return values[*before, :-1], values[*before, 1:]


def _smooth_size(
    cells: Callable[[tuple[int, ...]], np.ndarray],
    crossed: int,
    grid: tuple[int, ...],
    spacing: Sequence[float],
) -> float:
    """Measure the faces or edges that `cells(axes)` marks between the voxels along those axes."""
    widths = _WINDOWS[crossed] * max(spacing) / np.array(spacing)
    squares = np.zeros(grid, np.float32)
    for axes in combinations(range(len(grid)), crossed):
        if not (marked := cells(axes)).any():
            continue
        shadow = marked.view(np.uint8)
        for axis in axes:
            # Each voxel takes half of the cells on its two sides. Repeating the outermost ones
            # stands for those on the sample's faces, without which a tile of 32³ would lack 3 %.
            padding = [(along == axis,) * 2 for along in range(len(grid))]
            shadow = np.add(*_sides(np.pad(shadow, np.array(padding, int), "edge"), axis))
        smooth = ndimage.gaussian_filter(shadow, widths, output=np.float32, truncate=3)
        smooth *= math.prod(spacing) / math.prod(2 * spacing[axis] for axis in axes)
        squares += np.square(smooth, out=smooth)
    return float(np.sqrt(squares, out=squares).sum(dtype=float))
