"""How the samples lie in one stored array: stacks, volumes and tiles."""

import math
import threading
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mkscale.errors import InputError
from mkscale.io.formats.base import SourceArray, check_size, squeezed
from mkscale.io.options import Grid
from mkscale.spacing import Spacing

# Where the tiles lie in one structure.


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


# The rows of an array that are read at once, and the samples that are cut from them.


_READING = threading.Lock()


@dataclass(frozen=True)
class Slab:
    array: SourceArray = field(compare=False)
    start: int
    stop: int
    tiling: Tiling  # of each structure in it, or of its part of one
    structures: int
    # By this, a worker knows the slab again when another of its pieces arrives.
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    @property
    def samples(self) -> int:
        return self.structures * self.tiling.count

    def tiles(self) -> np.ndarray:
        values = self.array.rows(self.start, self.stop)
        if self.array.is_matlab:  # MATLAB flattens with the first axis fastest.
            return self.tiling.view(values.reshape(-1, *self.tiling.grid, order="F"))
        return self.tiling.view(values.reshape(-1, *self.tiling.grid))


@lru_cache(maxsize=3)  # Dask goes back and forth between neighbouring slabs.
def _tiles_lately(slab: Slab) -> np.ndarray:
    return slab.tiles()


@dataclass(frozen=True)
class Piece:
    """A run of a slab's tiles, which is all of them unless they are cut with a stride."""

    label: str
    slab: Slab
    first: int
    length: int
    kept: np.ndarray | None = None  # for each of its tiles, if some are dropped

    @property
    def array(self) -> SourceArray:
        return self.slab.array

    @property
    def samples(self) -> int:
        return self.length if self.kept is None else int(np.count_nonzero(self.kept))

    def read(self) -> np.ndarray:
        """The stored values, shaped (samples, *tile)."""
        slab = self.slab
        if self.length < slab.samples:
            with _READING:
                tiles = _tiles_lately(slab)
        elif self.kept is None:
            return slab.tiles().reshape(-1, *slab.tiling.tile)
        else:
            tiles = slab.tiles()
        chosen = np.arange(self.length) if self.kept is None else np.flatnonzero(self.kept)
        return tiles[np.unravel_index(self.first + chosen, (slab.structures, *slab.tiling.counts))]


# How the samples lie in one stored array, and the pieces in which they are read.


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


# Whether an array is one structure or a stack of them, which its shape alone may not say.


@dataclass(frozen=True)
class Expected:
    """How a model's training samples were read. It decides only what the options leave open."""

    grid: Grid
    flat: bool = False
    key: str | None = None
    dtype: str | None = None


class VolumeOrStack(InputError):
    """A lone 3-D array is either, unless `shape` or `tile` says which."""

    def __init__(self, array: SourceArray) -> None:
        self.volume, last = array.shape, _counts_last(array)
        self.image, count = (
            (array.shape[:-1], array.shape[-1]) if last else (array.shape[1:], array.shape[0])
        )
        super().__init__(
            f"{array.name} has the shape {array.shape}, so it could be one volume or a stack of "
            f"{count} images. Set `shape` to {spelled(self.image)} for images, or to "
            f"{spelled(array.shape)} for one volume; or cut it into samples with `tile`."
        )

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)


def arranged(
    label: str,
    array: SourceArray,
    shape: Grid | None,
    tile: Grid | None,
    expected: Expected | None,
    *,
    lone: bool,
) -> Arrangement:
    one = as_one(label, array, shape)
    if shape:
        found = _either(label, array, shape) if lone else one
    elif not lone or array.is_structure:
        found = one
    elif expected and not tile and (fit := _either(label, array, expected.grid, expected.flat)):
        found = fit
    elif array.ndim == 3 and 1 not in array.shape and not tile:
        if not expected:
            raise VolumeOrStack(array)
        found = one if len(expected.grid) == 3 else _as_stack(label, array, None)
    elif array.ndim == 4 and array.shape[-1] > 1 and _counts_last(array):
        raise InputError(
            f"{array.name} has the shape {array.shape}, so its samples could lie along the last "
            f"axis or the first. Set `shape` to {spelled(array.shape[:-1])} or "
            f"{spelled(array.shape[1:])}."
        )
    else:
        found = _as_stack(label, array, None) if array.ndim > 3 and array.shape[0] > 1 else one
    if found:
        return found
    start = f"{array.name} has the shape {array.shape}"
    among = "" if lone else " Each of several files is one structure, or one slice of a volume."
    if shape:
        raise InputError(
            f"{start}, so its samples cannot have the shape {list(shape)}. Correct `shape`.{among}"
        )
    raise InputError(f"{start}, which is no 2-D or 3-D grid. If it is flat, set `shape`.{among}")


def as_one(label: str, array: SourceArray, shape: Grid | None) -> Arrangement | None:
    if shape is None:
        return Arrangement(label, array, array.grid, False) if len(array.grid) in (2, 3) else None
    ways = [squeezed(shape), (math.prod(shape),)]
    if array.is_structure and not array.is_image:  # Text has the slices one below the other.
        ways.append((math.prod(shape[:-1]), shape[-1]))
    return Arrangement(label, array, shape, False) if array.grid in ways else None


def _as_stack(
    label: str, array: SourceArray, shape: Grid | None, flat: bool = True
) -> Arrangement | None:
    if shape is None:
        grid = squeezed(array.shape[1:])
        return Arrangement(label, array, grid, True) if len(grid) in (2, 3) else None
    ways = [array]
    if array.is_matlab:  # Its users tend to count samples on the last axis.
        ways.append(array.transposed([array.ndim - 1, *range(array.ndim - 1)]))
    for way in ways:
        row = squeezed(way.shape[1:])
        if row == squeezed(shape) or (flat and not array.is_image and row == (math.prod(shape),)):
            return Arrangement(label, way, shape, True)
    return None


def _either(label: str, array: SourceArray, shape: Grid, flat: bool = True) -> Arrangement | None:
    return as_one(label, array, shape) or _as_stack(label, array, shape, flat)


def _counts_last(array: SourceArray) -> bool:
    """Whether it looks like MATLAB's habit: square or cubic samples, counted on the last axis."""
    return array.is_matlab and len(set(array.shape[:-1])) == 1 and len(set(array.shape)) > 1
