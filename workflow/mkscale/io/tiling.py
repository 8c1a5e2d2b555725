"""How samples lie in a stored array (stacks, volumes, tiles), and the pieces that are read."""

import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mkscale.errors import InputError
from mkscale.io.formats.base import Recent, StoredArray, check_size, squeezed
from mkscale.io.options import PIECE_VOXELS, Grid, ReadOptions
from mkscale.spacing import Spacing

_SLABS = Recent(3)  # Dask goes back and forth between neighbouring slabs.


class TileTooLarge(InputError):
    """A tile that does not fit, which a caller explains otherwise if it was only a default."""


class VolumeOrStack(InputError):
    """A lone 3-D array that could be one volume or a stack of images."""

    def __init__(self, array: StoredArray) -> None:
        self.volume = array.shape
        if _counts_last(array):
            self.image, count = array.shape[:-1], array.shape[-1]
        else:
            self.image, count = array.shape[1:], array.shape[0]
        super().__init__(
            f"{array.name} has the shape {array.shape}, so it could be one volume or a stack of "
            f"{count} images. Set `shape` to {spelled(self.image)} for images, or to "
            f"{spelled(array.shape)} for one volume; or cut it into samples with `tile`."
        )

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)


@dataclass(frozen=True)
class Scan:
    """A stored array as one structure or a stack of them, and the tiles that cut each."""

    label: str  # which names its samples
    array: StoredArray
    grid: Grid  # of each structure
    stacked: bool  # whether the array's first axis counts structures
    # `tiled` sets these two, with as many axes as the grid.
    tile: Grid = ()
    stride: Grid = ()

    def tiled(self, tile: Grid | None, stride: Grid | None = None) -> "Scan":
        """Return the scan cut into tiles. By default a tile is the grid, and a stride the tile."""
        axes, tile = len(self.grid), tile or self.grid
        tile = (1,) * (axes - len(tile)) + tile  # A 2-D tile cuts every slice of a volume.
        if len(tile) > axes or any(np.greater(tile, self.grid)):
            raise TileTooLarge(
                f"`tile` does not fit into the grid {spelled(self.grid)} of {self.array.name}. "
                f"It is {spelled(tile)}. Give one with no more axes, and no longer sides."
            )
        stride = stride or tile
        if len(stride) > axes:
            raise InputError(
                f"`stride` {spelled(stride)} has more axes than {self.array.name}, whose grid is "
                f"{spelled(self.grid)}. Give one number for each axis, or one for all."
            )
        return replace(self, tile=tile, stride=(1,) * (axes - len(stride)) + stride)

    def in_slices(self) -> "Scan":
        """Return the whole scan as 2-D samples, since a volume may not fit in memory."""
        return self.tiled(self.grid[-2:])

    @property
    def structures(self) -> int:
        return self.array.shape[0] if self.stacked else 1

    @property
    def is_flat(self) -> bool:
        return self.stacked and len(squeezed(self.array.shape[1:])) == 1

    @property
    def tiles_by_axis(self) -> Grid:
        sizes = zip(self.grid, self.tile, self.stride, strict=True)
        return tuple((size - side) // step + 1 for size, side, step in sizes)

    @property
    def tiles(self) -> int:
        """The number of tiles in each structure."""
        return math.prod(self.tiles_by_axis)

    @property
    def covered(self) -> int:
        """The number of each structure's voxels that lie in at least one tile."""
        sizes = zip(self.tiles_by_axis, self.tile, self.stride, strict=True)
        return math.prod((count - 1) * min(side, step) + side for count, side, step in sizes)

    def corners(self) -> np.ndarray:
        """Return the first voxel of each tile of a structure, shaped (tiles, axes)."""
        return np.indices(self.tiles_by_axis).reshape(len(self.grid), -1).T * np.array(self.stride)

    def spacing(self, axes: int) -> Spacing | None:
        """Return the stated spacing of the last `axes` axes, if they are axes of the file too."""
        stated, grid = self.array.spacing, squeezed(self.grid)
        fits = stated and len(stated) >= axes and self.array.grid[-len(grid) :] == grid
        return stated.last(axes) if stated and fits else None

    def pieces(self) -> Iterator["Piece"]:
        """Yield the samples in order, in pieces of about PIECE_VOXELS. Nothing is read yet."""
        for slab, rows in self._slabs():
            tiles = range(slab.tiles * (len(rows) if self.stacked else 1))
            most = max(1, PIECE_VOXELS // math.prod(self.tile))
            if self.stride == self.tile or len(tiles) <= most:
                yield Piece(slab, rows, tiles)
            else:  # Tiles that overlap hold far more voxels than their rows do.
                token = uuid.uuid4()
                for first in tiles[::most]:
                    yield Piece(slab, rows, tiles[first : first + most], token)

    def _slabs(self) -> Iterator[tuple["Scan", range]]:
        """Yield the scan in slabs of whole layers of tiles, each with its rows of the array."""
        array = self.array
        rows, row_voxels = array.shape[0], math.prod(array.shape[1:])
        # One structure is read in parts only if the array's rows are the first axis of its grid.
        is_split = not self.stacked and rows == self.grid[0] and array.shape[1:2] != (1,)
        # A layer of tiles is so many rows thick, and the next one begins so many rows on.
        if is_split:
            thick, apart = self.tile[0], self.stride[0]
        else:
            thick = apart = 1 if self.stacked else rows
        # Stored chunks are decoded whole, so slabs are no smaller unless those are huge.
        least = min(array.chunks[0] if array.chunks else 1, 16 * PIECE_VOXELS // row_voxels) or 1
        wanted_rows = least * max(1, PIECE_VOXELS // (least * row_voxels))
        layers = max(1, wanted_rows // apart)
        shape = (min((layers - 1) * apart + thick, rows), row_voxels)
        check_size(f"A piece of {array.name}", shape, array.dtype, "Split it into smaller files.")
        starts = range(0, rows - thick + 1, apart)
        for first in range(0, len(starts), layers):
            span = range(starts[first], starts[first : first + layers][-1] + thick)
            yield replace(self, grid=(len(span), *self.grid[1:])) if is_split else self, span


@dataclass(frozen=True)
class Piece:
    """The samples of a scan that are read at once: some rows of its array, cut into tiles."""

    scan: Scan  # If the rows are only part of a structure, its grid is that part.
    rows: range
    tiles: range  # among those in the rows; all of them, unless there is a stride
    token: uuid.UUID | None = None  # which is the same for pieces that share their rows
    kept: np.ndarray | None = None  # for each of `tiles`, if some are dropped

    @property
    def array(self) -> StoredArray:
        return self.scan.array

    @property
    def samples(self) -> int:
        return len(self.tiles) if self.kept is None else int(np.count_nonzero(self.kept))

    def read(self) -> np.ndarray:
        """Return the stored values, shaped (samples, *tile)."""
        tiles = _SLABS.get(self.token, self._all_tiles) if self.token else self._all_tiles()
        if not self.token and self.kept is None:
            return tiles.reshape(-1, *self.scan.tile)
        chosen = np.arange(len(self.tiles)) if self.kept is None else np.flatnonzero(self.kept)
        counts = tiles.shape[: -len(self.scan.tile)]
        return tiles[np.unravel_index(self.tiles.start + chosen, counts)]

    def _all_tiles(self) -> np.ndarray:
        """Read the rows, and return a view of them shaped (structures, *tiles_by_axis, *tile)."""
        scan, values = self.scan, self.array.rows(self.rows.start, self.rows.stop)
        # MATLAB flattens with the first axis fastest.
        structures = values.reshape(-1, *scan.grid, order="F" if self.array.is_matlab else "C")
        windows = sliding_window_view(structures, (1, *scan.tile)).squeeze(structures.ndim)
        return windows[tuple(slice(None, None, step) for step in (1, *scan.stride))]


def scan_of(label: str, array: StoredArray, options: ReadOptions, *, lone: bool) -> Scan:
    """Decide whether an array is one structure or a stack. Only a `lone` file may be a stack."""
    shape = options.structure_shape
    found = as_structure(label, array, shape)
    if lone and shape:
        found = found or _as_stack(label, array, shape)
    elif lone and not array.is_structure:
        found = _as_expected(label, array, options) or _by_shape_alone(label, array, options)
    if found:
        return found
    start = f"{array.name} has the shape {array.shape}"
    among = "" if lone else " Each of several files is one structure, or one slice of a volume."
    if shape:
        raise InputError(
            f"{start}, so its samples cannot have the shape {list(shape)}. Correct `shape`.{among}"
        )
    raise InputError(f"{start}, which is no 2-D or 3-D grid. If it is flat, set `shape`.{among}")


def _as_expected(label: str, array: StoredArray, options: ReadOptions) -> Scan | None:
    """Arrange a plain array that is not to be cut, if it fits the grid of a model."""
    grid, flat = options.expected.grid, options.expected.flat
    if not grid or options.tile:
        return None
    return as_structure(label, array, grid) or _as_stack(label, array, grid, flat)


def _by_shape_alone(label: str, array: StoredArray, options: ReadOptions) -> Scan | None:
    """Arrange a plain array, unless its shape has two readings."""
    if array.ndim == 4 and array.shape[-1] > 1 and _counts_last(array):
        raise InputError(
            f"{array.name} has the shape {array.shape}, so its samples could lie along the last "
            f"axis or the first. Set `shape` to {spelled(array.shape[:-1])} or "
            f"{spelled(array.shape[1:])}."
        )
    stacked = array.ndim > 3 and array.shape[0] > 1
    if array.ndim == 3 and 1 not in array.shape and not options.tile:
        if not options.expected.grid:
            raise VolumeOrStack(array)
        stacked = len(options.expected.grid) == 2
    return _as_stack(label, array, None) if stacked else as_structure(label, array, None)


def as_structure(label: str, array: StoredArray, shape: Grid | None) -> Scan | None:
    """Return the array as one structure of this shape, or None if it cannot be one."""
    if shape is None:
        return Scan(label, array, array.grid, False) if len(array.grid) in (2, 3) else None
    ways = [squeezed(shape), (math.prod(shape),)]
    if array.is_structure and not array.is_image:  # Text has the slices one below the other.
        ways.append((math.prod(shape[:-1]), shape[-1]))
    return Scan(label, array, shape, False) if array.grid in ways else None


def _as_stack(label: str, array: StoredArray, shape: Grid | None, flat: bool = True) -> Scan | None:
    """Return the array as a stack of structures of this shape, which may be `flat` rows."""
    if shape is None:
        grid = squeezed(array.shape[1:])
        return Scan(label, array, grid, True) if len(grid) in (2, 3) else None
    ways = [array]
    if array.is_matlab:  # Its users tend to count samples on the last axis.
        ways.append(array.view([array.ndim - 1, *range(array.ndim - 1)]))
    for way in ways:
        row = squeezed(way.shape[1:])
        if row == squeezed(shape) or (flat and not array.is_image and row == (math.prod(shape),)):
            return Scan(label, way, shape, True)
    return None


def _counts_last(array: StoredArray) -> bool:
    """Tell whether it follows MATLAB's habit: square or cubic samples along the last axis."""
    return array.is_matlab and len(set(array.shape[:-1])) == 1 and len(set(array.shape)) > 1


def spelled(grid: Sequence[int]) -> str:
    """Return a grid as the command line takes it."""
    return ",".join(map(str, grid))
