"""A user's files as a lazy array of phase indices."""

import math
import os
import reprlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from mkscale.compute.arrays import Array
from mkscale.data.arrangement import PIECE_VOXELS
from mkscale.data.opening import open_source
from mkscale.data.options import Grid, Phases, Reading
from mkscale.data.outside import within_specimen
from mkscale.data.phases import PhaseMap
from mkscale.data.pieces import Piece
from mkscale.data.sources import Source
from mkscale.errors import InputError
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
