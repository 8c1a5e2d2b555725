"""The rule by which `boundary="auto"` tells periodic structures from those cut out of a scan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array, is_dask, lazily_for, map_samples, to_host

DECIDING_SAMPLES = 32
_SEAM_FACTOR, _SEAM_VOXELS = 1.25, 2


def boundary_of(x: Array, boundary: str) -> Any:
    """Return "periodic" or "faces" for all of `x`. For a Dask array, "auto" is decided lazily."""
    if boundary != "auto":
        return boundary
    chosen = deciding_samples(x.shape[0])
    parts = [x[chosen]] if is_dask(x) else [x[n, ...][None, ...] for n in chosen]
    grids = [part.shape[1:] for part in parts]
    changes = [map_samples(slice_changes, part, (sum(part.shape[1:]),)) for part in parts]
    return lazily_for(parts[0], by_seams)(changes, grids)


def deciding_samples(count: int) -> list[int]:
    """Return the few evenly spaced samples that decide for all."""
    return np.linspace(0, count - 1, min(count, DECIDING_SAMPLES)).round().astype(int).tolist()


def slice_changes(structures: Array) -> np.ndarray:
    """Count the voxels in which each slice differs from the one before, for each axis in turn.

    The first count of an axis is that of its seam, between the last slice and the first.
    """
    rows: list[list[Any]] = [[] for _ in range(structures.shape[0])]
    for row, structure in zip(rows, to_host(structures), strict=True):
        for axis in range(structure.ndim):
            slices = np.ascontiguousarray(structure.swapaxes(0, axis))
            seam = np.count_nonzero(slices[0] != slices[-1])
            inner = list(map(np.count_nonzero, slices[1:] != slices[:-1]))
            # A seam that equals the largest inner count is a flat interface like that one.
            row += [0 if seam == max(inner, default=0) else seam, *inner]
    return np.array(rows, float)


def by_seams(changes: Sequence[Array], grids: Sequence[tuple[int, ...]]) -> str:
    """Return "faces" if along any axis the seam stands out, in the sum of all `slice_changes`."""
    totals: dict[tuple[int, ...], np.ndarray] = {}
    for block, grid in zip(changes, grids, strict=True):
        totals[grid] = totals.get(grid, 0) + to_host(block).sum(axis=0)
    seams_and_inner = [
        [(counts[0], counts[1:].max(initial=0)) for counts in np.split(total, np.cumsum(grid)[:-1])]
        for grid, total in totals.items()
    ]
    seams, inner = np.sum(seams_and_inner, axis=0).T
    return "faces" if (seams > _SEAM_FACTOR * inner + _SEAM_VOXELS).any() else "periodic"
