"""The rule by which `boundary="auto"` tells periodic structures from those cut out of a scan."""

from typing import Any

import numpy as np

from mkscale.compute.arrays import Array, is_dask, map_samples, to_host

DECIDING_SAMPLES = 32
_SEAM_FACTOR, _SEAM_VOXELS = 1.25, 2


def boundary_of(x: Array, boundary: str) -> Any:
    """Return "periodic" or "faces" for all of `x`. For a Dask array, "auto" is decided lazily."""
    if boundary != "auto":
        return boundary
    chosen = deciding_samples(x.shape[0])
    if not is_dask(x):
        return by_seams(np.concatenate([seam_counts(x[n : n + 1, ...]) for n in chosen]))
    from dask.delayed import delayed

    return delayed(by_seams)(map_samples(seam_counts, x[chosen], (x.ndim - 1, 2)))


def deciding_samples(count: int) -> list[int]:
    """Return the few evenly spaced samples that decide for all."""
    return np.linspace(0, count - 1, min(count, DECIDING_SAMPLES)).round().astype(int).tolist()


def seam_counts(structures: Array) -> np.ndarray:
    """Count the voxels that differ between neighbouring slices, shaped (sample, axis, 2).

    The first count is between the last slice and the first, and the second the largest other one.
    """
    counts = np.zeros((structures.shape[0], structures.ndim - 1, 2))
    for own, structure in zip(counts, to_host(structures), strict=True):
        for axis in range(structure.ndim):
            slices = np.moveaxis(structure, axis, 0)
            changes = [np.count_nonzero(slices[n] != slices[n - 1]) for n in range(len(slices))]
            own[axis] = changes[0], max(changes[1:], default=0)
    return counts


def by_seams(counts: Array) -> str:
    """Return "faces" if along any axis the mean seam stands out from the inner changes."""
    seams, inner = to_host(counts).mean(axis=0).T
    return "faces" if (seams > _SEAM_FACTOR * inner + _SEAM_VOXELS).any() else "periodic"
