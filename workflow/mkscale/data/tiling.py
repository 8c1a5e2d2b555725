"""Where the tiles lie in one structure."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mkscale.data.options import Grid


@dataclass(frozen=True)
class Tiling:
    """All three have the structure's axes."""

    grid: Grid
    tile: Grid
    stride: Grid

    @property
    def counts(self) -> Grid:
        """How many tiles fit along each axis."""
        sizes = zip(self.grid, self.tile, self.stride, strict=True)
        return tuple((size - side) // step + 1 for size, side, step in sizes)

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    @property
    def covered(self) -> int:
        """How many voxels lie in at least one tile."""
        sizes = zip(self.counts, self.tile, self.stride, strict=True)
        return math.prod((count - 1) * min(side, step) + side for count, side, step in sizes)

    def corners(self) -> np.ndarray:
        """The first voxel of each tile, shaped (tiles, axes)."""
        return np.indices(self.counts).reshape(len(self.grid), -1).T * np.array(self.stride)

    def view(self, structures: np.ndarray) -> np.ndarray:
        """The tiles without a copy, shaped (structures, *counts, *tile)."""
        windows = sliding_window_view(structures, (1, *self.tile)).squeeze(structures.ndim)
        return windows[tuple(slice(None, None, step) for step in (1, *self.stride))]
