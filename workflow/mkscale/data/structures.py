"""A user's files as a lazy array of phase indices."""

import math
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.data.arrangement import PIECE_VOXELS, Grid, Piece
from mkscale.data.formats.base import Choice
from mkscale.data.phases import PhaseMap
from mkscale.data.sources import Source, open_source


@dataclass(frozen=True)
class Structures:
    x: Array  # Dask, uint8, shaped (samples, *grid)
    names: list[str] = field(repr=False)
    phases: list[float]  # the stored value of each index


def read_structures(
    source: str | os.PathLike[str],
    *,
    shape: Sequence[int] | None = None,
    key: str | None = None,
    tile: Sequence[int] | None = None,
    threshold: float | None = None,
    phases: Sequence[float] | None = None,
) -> Structures:
    """Read a file, a folder or a glob pattern: NumPy, zarr, TIFF, PNG, HDF5, MATLAB or text.

    The result has `x`, a Dask array of phase indices shaped (samples, *grid); the samples'
    `names`; and `phases`, the stored value of each index. Of several files, each is one
    structure, and they come in natural order.

    Parameters
    ----------
    shape : one structure's grid. It tells a stack of images from a volume, and unfolds flat rows.
    key : the array's name, in a file that holds several
    tile : cut each structure into samples of this shape. What is left at the far edges is dropped.
    threshold : values above it become phase 1, and the rest phase 0
    phases : the stored value of each phase. With neither this nor `threshold`, the data is read
        once now to find its sorted distinct values, of which there may be 16.
    """
    opened = open_source(Path(source).expanduser(), Choice(key), shape=shape, tile=tile)
    phase_map = PhaseMap.of(opened, threshold, phases)
    return Structures(lazy_indices(opened, phase_map), opened.names, phase_map.values)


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
