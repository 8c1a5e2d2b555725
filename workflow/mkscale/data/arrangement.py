"""How the samples lie in one stored array, and the pieces in which they are read."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mkscale.data.formats.base import SourceArray, check_size, squeezed
from mkscale.data.options import Grid
from mkscale.data.pieces import Piece, Slab
from mkscale.data.tiling import Tiling
from mkscale.errors import InputError
from mkscale.spacing import Spacing

PIECE_VOXELS = 2**22


class TileTooLarge(InputError):
    """The tile may be a default, and not the user's."""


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

    def tiling(self, tile: Grid | None, stride: Grid | None = None) -> Tiling:
        """Without a `stride`, each tile begins where the last one ends."""
        tile = self._on_all_axes(tile) if tile else self.grid
        if len(tile) > len(self.grid) or any(np.greater(tile, self.grid)):
            raise TileTooLarge(
                f"`tile` does not fit into the grid {spelled(self.grid)} of {self.array.name}. "
                f"It is {spelled(tile)}. Give one with no more axes, and no longer sides."
            )
        if stride and len(stride) > len(self.grid):
            raise InputError(
                f"`stride` {spelled(stride)} has more axes than {self.array.name}, whose grid is "
                f"{spelled(self.grid)}. Give one number for each axis, or one for all."
            )
        return Tiling(self.grid, tile, self._on_all_axes(stride) if stride else tile)

    def _on_all_axes(self, sizes: Grid) -> Grid:
        """A 2-D tile cuts every slice of a volume."""
        return (1,) * (len(self.grid) - len(sizes)) + sizes

    def pieces(self, tile: Grid | None, stride: Grid | None = None) -> Iterator[Piece]:
        tiling = self.tiling(tile, stride)
        for slab in self._slabs(tiling):
            most = slab.samples
            if tiling.stride != tiling.tile:  # Tiles that overlap hold far more than their slab.
                most = max(1, PIECE_VOXELS // math.prod(tiling.tile))
            for first in range(0, slab.samples, most):
                yield Piece(self.label, slab, first, min(most, slab.samples - first))

    def _slabs(self, tiling: Tiling) -> Iterator[Slab]:
        array = self.array
        rows, row_voxels = array.shape[0], math.prod(array.shape[1:])
        is_split = not self.stacked and rows == self.grid[0] and array.shape[1:2] != (1,)
        # A layer of tiles is so many rows thick, and the next one begins so many rows on.
        thick = 1 if self.stacked else tiling.tile[0] if is_split else rows
        apart = tiling.stride[0] if is_split else thick
        # Stored chunks are decoded whole, so slabs are no smaller unless those are huge.
        least = min(array.chunks[0] if array.chunks else 1, 16 * PIECE_VOXELS // row_voxels) or 1
        each = max(1, least * max(1, PIECE_VOXELS // (least * row_voxels)) // apart)
        shape = (min((each - 1) * apart + thick, rows), row_voxels)
        check_size(f"A piece of {array.name}", shape, array.dtype, "Split it into smaller files.")
        starts = range(0, rows - thick + 1, apart)
        for first in range(0, len(starts), each):
            layers = starts[first : first + each]
            start, stop = layers[0], layers[-1] + thick
            within = replace(tiling, grid=(stop - start, *self.grid[1:])) if is_split else tiling
            yield Slab(array, start, stop, within, len(layers) if self.stacked else 1)
