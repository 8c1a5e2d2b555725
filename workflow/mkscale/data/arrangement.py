"""How the samples lie in one stored array, and the pieces in which they are read."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mkscale.data.formats.base import SourceArray, check_size, squeezed
from mkscale.data.options import Grid
from mkscale.errors import InputError
from mkscale.spacing import Spacing

PIECE_VOXELS = 2**22


def spelled(grid: Sequence[int]) -> str:
    """As the command line takes it."""
    return ",".join(map(str, grid))


@dataclass(frozen=True)
class Arrangement:
    label: str  # which names its samples
    array: SourceArray
    grid: Grid  # of each structure
    stacked: bool  # whether the first axis counts structures

    @property
    def count(self) -> int:
        return self.array.shape[0] if self.stacked else 1

    @property
    def is_flat(self) -> bool:
        return self.stacked and len(squeezed(self.array.shape[1:])) == 1

    def spacing(self, axes: int) -> Spacing | None:
        """Of the last `axes` axes, if the file states it and they are axes of the file too."""
        stated, grid = self.array.spacing, squeezed(self.grid)
        fits = stated and len(stated) >= axes and self.array.grid[-len(grid) :] == grid
        return stated.last(axes) if stated and fits else None

    def tiling(self, tile: Grid | None) -> tuple[Grid, Grid]:
        """The tile on the structure's axes, and how many fit along each."""
        tile = (1,) * (len(self.grid) - len(tile)) + tile if tile else self.grid
        if len(tile) > len(self.grid) or any(np.greater(tile, self.grid)):
            raise InputError(
                f"`tile` does not fit into the grid {spelled(self.grid)} of {self.array.name}."
            )
        return tile, tuple(size // side for size, side in zip(self.grid, tile, strict=True))

    def corners(self, tile: Grid | None) -> np.ndarray:
        """The first voxel of each tile of one structure, shaped (tiles, axes)."""
        tile, counts = self.tiling(tile)
        return np.indices(counts).reshape(len(counts), -1).T * np.array(tile)

    def pieces(self, tile: Grid | None) -> Iterator["Piece"]:
        array, (tile, counts) = self.array, self.tiling(tile)
        rows, row_voxels = array.shape[0], math.prod(array.shape[1:])
        in_slabs = not self.stacked and rows == self.grid[0] and array.shape[1:2] != (1,)
        unit = 1 if self.stacked else tile[0] if in_slabs else rows
        # Stored chunks are decoded whole, so pieces are no smaller unless those are huge.
        least = min(array.chunks[0] if array.chunks else 1, 16 * PIECE_VOXELS // row_voxels) or 1
        step = unit * max(1, least * max(1, PIECE_VOXELS // (least * row_voxels)) // unit)
        shape = (min(step, rows), row_voxels)
        check_size(f"A piece of {array.name}", shape, array.dtype, "Split it into smaller files.")
        end = rows - rows % unit
        for start in range(0, end, step):
            stop = min(start + step, end)
            grid = (stop - start, *self.grid[1:]) if in_slabs else self.grid
            samples = (stop - start) // unit * math.prod(counts[in_slabs:])
            yield Piece(self.label, array, start, stop, grid, tile, samples)


@dataclass(frozen=True)
class Piece:
    label: str
    array: SourceArray
    start: int
    stop: int
    grid: Grid
    tile: Grid
    samples: int
    kept: np.ndarray | None = None  # for each of its tiles, if some are dropped

    def read(self) -> np.ndarray:
        """The stored values, shaped (samples, *tile)."""
        values = self.array.rows(self.start, self.stop)
        if self.array.is_matlab:  # MATLAB flattens with the first axis fastest
            structures = values.reshape(-1, *self.grid, order="F")
        else:
            structures = values.reshape(-1, *self.grid)
        counts = np.floor_divide(self.grid, self.tile)
        whole = structures[(slice(None), *map(slice, counts * self.tile))]
        split = whole.reshape(len(whole), *np.column_stack([counts, self.tile]).ravel())
        corners, within = range(1, split.ndim, 2), range(2, split.ndim, 2)
        tiles = split.transpose(0, *corners, *within).reshape(-1, *self.tile)
        return tiles if self.kept is None else tiles[self.kept]
