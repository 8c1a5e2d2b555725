"""A user's files as a lazy array of phase indices."""

import itertools
import math
import os
import reprlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from mkscale.compute.arrays import Array
from mkscale.errors import InputError
from mkscale.io.options import Grid, Phases, Reading
from mkscale.io.phases import PhaseMap
from mkscale.io.source import Source, is_outside, open_source, within_specimen
from mkscale.io.tiling import PIECE_VOXELS, Piece
from mkscale.spacing import Sizes, Spacing


@dataclass(frozen=True)
class Structures:
    x: Array  # Dask, uint8, shaped (samples, *grid)
    names: list[str] = field(repr=False)
    phases: list[float]  # the stored value of each index
    spacing: Spacing | None = None


def read_structures(
    source: str | os.PathLike[str],
    *,
    shape: Sequence[int] | None = None,
    key: str | None = None,
    tile: Sequence[int] | None = None,
    threshold: float | None = None,
    phases: Phases | None = None,
    spacing: Sizes | None = None,
    dtype: DTypeLike | None = None,
    outside: float | None = None,
) -> Structures:
    """Read a file, a folder or a glob pattern.

    The formats are TIFF, PNG, BMP, JPEG, raw, NRRD, MetaImage, NIfTI, VTK's .vti, NumPy, zarr,
    HDF5, DREAM.3D, MATLAB and text. Of several files, each is one structure, in natural order.

    The result has `x`, a Dask array of phase indices shaped (samples, *grid); the samples'
    `names`; `phases`, the stored value of each index; and `spacing`, a tuple of the voxel's size
    along each grid axis, in `spacing.unit`, or None if nothing states it.

    Parameters
    ----------
    shape : one structure's grid. It tells a stack of images from a volume, and unfolds flat rows.
        With three sizes, a folder of 2-D images is one volume.
    key : the array's name, in a file that holds several; or "channel=1" or "time=0"
    tile : cut each structure into samples of this shape. What is left at the far edges is dropped.
    threshold : values above it become phase 1, and the rest phase 0
    phases : the stored value of each phase. With neither this nor `threshold`, the data is read
        once now to find its sorted distinct values, of which there may be 16. For grain numbers,
        it is a dict from grain to phase, or the path of a table with those two columns.
    spacing : the voxel's size, in place of the file's, such as (50, 10, 10) or "50,10,10 nm"
    dtype : the type of the values in a .raw file; by default, uint8
    outside : the stored value that marks what is not specimen. Samples that touch it are dropped,
        and the data is read once now to find them.
    """
    if not isinstance(source, str | os.PathLike):
        given = reprlib.repr(source)
        raise InputError(f"`source` must be one path or pattern, such as 'a/*.tif', not {given}.")
    layout = {"shape": shape, "key": key, "tile": tile, "dtype": dtype, "spacing": spacing}
    reading = Reading.of(layout | {"threshold": threshold, "phases": phases, "outside": outside})
    opened = within_specimen(open_source(Path(source).expanduser(), reading), reading.outside)
    phase_map = PhaseMap.of(opened, reading)
    x = lazy_indices(opened, phase_map)
    return Structures(x, opened.names, phase_map.values, opened.spacing)


def lazy_indices(source: Source, phase_map: PhaseMap) -> Array:
    import dask.array as da

    # Small files share a chunk, since a task costs more than reading one.
    most = PIECE_VOXELS // math.prod(source.grid)
    groups: list[list[Piece]] = []
    rows: list[int] = []
    for piece in source.pieces:
        if not groups or rows[-1] + piece.samples > most:
            groups.append([])
            rows.append(0)
        groups[-1].append(piece)
        rows[-1] += piece.samples
    # As an array's elements, each group goes only to the task that reads it.
    held = np.fromiter(map(_Group, groups), object).reshape(-1, *(1 for _ in source.grid))
    token = uuid.uuid4().hex
    return da.from_array(held, chunks=1, name=f"files-{token}").map_blocks(
        _Reader(phase_map, source.grid),
        chunks=(tuple(rows), *source.grid),
        meta=np.empty((0,) * held.ndim, np.uint8),
        name=f"read-{token}",
    )


@dataclass(frozen=True)
class _Group:
    pieces: list[Piece]


@dataclass(frozen=True)
class _Reader:
    phase_map: PhaseMap
    grid: Grid

    def __call__(self, held: np.ndarray) -> np.ndarray:
        parts = [self.phase_map.indices(piece) for piece in held.item().pieces]
        return np.concatenate([part.reshape(-1, *self.grid) for part in parts])


# Planes through the first structures of a source, to look at.


@dataclass(frozen=True)
class Section:
    title: str
    values: np.ma.MaskedArray  # phase indices, or else stored values; masked outside the specimen
    axes: tuple[str, str]  # down and across
    extent: tuple[float, float]  # likewise
    corner: tuple[float, float] = (0, 0)


def in_slices(source: Source) -> Source:
    """The same voxels, in pieces that fit in memory even if a whole volume does not."""
    if source.tile or len(source.grid) == 2:
        return source
    return replace(source, tile=(1, *source.grid[1:]))


def sections_of(source: Source, phase_map: PhaseMap | None, outside: float | None) -> list[Section]:
    """Through the middle of the first volume along each axis, or the first three images."""
    first = source.arrangements[0]
    planes = _through_volume(source) if len(first.grid) == 3 else _first_images(source)
    spacing = source.spacing if len(source.grid) == len(first.grid) else None
    steps, unit = spacing or (1, 1, 1), (spacing.unit or "units") if spacing else "voxels"
    names = [f"axis {axis}" for axis in range(len(first.grid))]
    if first.array.axes:
        names = [f"{name}, {a}" for name, a in zip(names, "zyx"[-len(names) :], strict=True)]
    sections = []
    for label, title, stored, axes in planes:
        hidden = np.isnan(stored) if outside is None else is_outside(stored, outside)
        values, known = phase_map.look_up(stored, label) if phase_map else (stored, np.True_)
        down, across = (f"{names[axis]} ({unit})" for axis in axes)
        height, width = (size * steps[axis] for size, axis in zip(stored.shape, axes, strict=True))
        masked = np.ma.masked_array(values, hidden | ~known)
        sections.append(Section(title, masked, (down, across), (height, width)))
    return sections


Plane = tuple[str, str, np.ndarray, tuple[int, int]]  # its structure, a title, values, and axes


def _through_volume(source: Source) -> Iterator[Plane]:
    first = source.arrangements[0]
    depth, height, width = first.grid
    middle, rows, columns, done = None, [], [], 0
    for piece in first.pieces((1, height, width)):
        slab = piece.read()[: depth - done, 0]  # A stack goes on with its next volume.
        if done <= depth // 2 < done + len(slab):
            middle = slab[depth // 2 - done].copy()
        rows.append(slab[:, height // 2].copy())
        columns.append(slab[:, :, width // 2].copy())
        if (done := done + len(slab)) == depth:
            break
    name = "sample 0" if first.stacked else first.label
    for axis, plane in enumerate([middle, np.concatenate(rows), np.concatenate(columns)]):
        down, across = (other for other in range(3) if other != axis)
        title = f"{name}, slice {first.grid[axis] // 2} along axis {axis}"
        yield first.label, title, np.asarray(plane), (down, across)


def _first_images(source: Source) -> Iterator[Plane]:
    images = (
        (one, image)
        for one in source.arrangements
        for piece in one.pieces(None)
        for image in piece.read()
    )
    for number, (one, image) in enumerate(itertools.islice(images, 3)):
        yield one.label, f"sample {number}" if one.stacked else one.label, image, (0, 1)
