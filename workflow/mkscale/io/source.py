"""A file, folder or pattern of files, as a list of samples."""

import itertools
import math
import os
import reprlib
import uuid
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from mkscale.compute.arrays import Array
from mkscale.errors import InputError
from mkscale.io import listing as agreement
from mkscale.io.formats import suffix_of
from mkscale.io.listing import Listing, count_passed_over, is_lone, open_files, volumes_of
from mkscale.io.options import Choice, Grid, Phases, Reading
from mkscale.io.phases import PhaseMap, is_outside
from mkscale.io.tiling import (
    PIECE_VOXELS,
    Arrangement,
    Expected,
    Piece,
    Tiling,
    arranged,
    as_one,
    spelled,
)
from mkscale.progress import with_progress
from mkscale.spacing import Sizes, Spacing

_MOST_SAMPLE_VOXELS = 512**3
_MOST_SAMPLES = 2_000_000
_MOST_VOXELS = 2**40


@dataclass(frozen=True)
class Source:
    name: str
    listing: Listing
    arrangements: list[Arrangement]  # one for each file, or each folder of slices
    tile: Grid | None
    spacing: Spacing | None
    kept: np.ndarray | None = None  # for each sample, if some are dropped
    touching: int = 0  # how many of the dropped ones touch the outside
    stride: Grid | None = None  # from one tile to the next, if that is not the tile
    scan_spacing: Spacing | None = None  # along all axes of the first structure, unlike a 2-D tile

    def only(self, mask: np.ndarray) -> "Source":
        """With just those of its present samples that `mask` marks."""
        kept = np.ones(self.samples, bool) if self.kept is None else self.kept.copy()
        kept[np.flatnonzero(kept)] = mask
        return replace(self, kept=kept)

    @property
    def grid(self) -> Grid:
        return self.tile or self.arrangements[0].grid

    @property
    def inverted(self) -> bool:
        return all(array.inverted for array in self.listing.arrays.values())

    @cached_property
    def paths(self) -> list[Path]:
        """All that is read, with the data that a header or a link leads to."""
        parts = (part for array in self.listing.arrays.values() for part in array.parts)
        return list(dict.fromkeys([*self.listing.files.values(), *parts]))

    def tiling(self, arrangement: Arrangement) -> Tiling:
        return arrangement.tiling(self.tile, self.stride)

    @cached_property
    def samples(self) -> int:
        if self.kept is not None:
            return int(self.kept.sum())
        return sum(one.count * self.tiling(one).count for one in self.arrangements)

    @property
    def left_out(self) -> int:
        """How many samples are dropped though they do not touch the outside."""
        return 0 if self.kept is None else len(self.kept) - self.samples - self.touching

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces = [
            piece for one in self.arrangements for piece in one.pieces(self.tile, self.stride)
        ]
        if self.kept is None:
            return pieces
        masks = np.split(self.kept, np.cumsum([piece.samples for piece in pieces[:-1]], dtype=int))
        return [
            replace(piece, kept=mask)
            for piece, mask in zip(pieces, masks, strict=True)
            if mask.any()
        ]

    @cached_property
    def names(self) -> list[str]:
        if self.kept is None:
            return self.all_names
        return list(itertools.compress(self.all_names, self.kept))

    @cached_property
    def all_names(self) -> list[str]:
        """A file's name or an index in a stack, and after @ the corner of a tile."""
        return [
            f"{index if one.stacked else one.label}{ending}"
            for one in self.arrangements
            for index, ending in itertools.product(range(one.count), self._endings(one))
        ]

    def _endings(self, arrangement: Arrangement) -> list[str]:
        corners = self.tiling(arrangement).corners().tolist()
        return ["@" + "_".join(map(str, corner)) for corner in corners] if self.tile else [""]

    @cached_property
    def origins(self) -> np.ndarray:
        """The number of the file, or of the entry of a stack, that each sample comes from."""
        tiles = [self.tiling(one).count for one in self.arrangements]
        tiles_in_each = np.repeat(tiles, [one.count for one in self.arrangements])
        return self._of_kept(np.repeat(np.arange(len(tiles_in_each)), tiles_in_each))

    @cached_property
    def corners(self) -> np.ndarray:
        """Each sample's first voxel, shaped (samples, axes). Beside volumes, an image has z = 0."""
        axes = max(len(one.grid) for one in self.arrangements)
        each = [np.tile(self.tiling(one).corners(), (one.count, 1)) for one in self.arrangements]
        padded = [np.pad(part, [(0, 0), (axes - part.shape[1], 0)]) for part in each]
        return self._of_kept(np.concatenate(padded))

    def _of_kept(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.kept is None else rows[self.kept]

    @property
    def description(self) -> str:
        noun = "sample" if self.samples == 1 else "samples"
        text = f"{self.samples:,} {noun} of {'×'.join(map(str, self.grid))}"
        text += f" at a stride of {spelled(self.stride)}" if self.stride else ""
        stored = sum(one.count * math.prod(one.grid) for one in self.arrangements)
        notes = [f"{self.touching:,} more touch the outside"] if self.touching else []
        if self.left_out:
            notes.append(f"{self.left_out:,} more {'is' if self.left_out == 1 else 'are'} left out")
        covered = sum(one.count * self.tiling(one).covered for one in self.arrangements)
        if cut_off := 1 - covered / stored:
            notes.append(f"the tiles leave out {cut_off:.1%} of the voxels")
        return f"{text} ({'; '.join(notes)})" if notes else text

    def warn_if_inverted(self) -> None:
        if self.inverted:
            warnings.warn(
                f"{self.name} is shown with 0 as white. Its stored values are used, so its phases "
                "are the reverse of those in files that look the same with 0 as black.",
                stacklevel=2,
            )

    def require_several(self) -> None:
        if self.samples == 1:
            raise InputError(
                f"{self.name} is one structure with the grid {spelled(self.grid)}. Cut it into "
                "samples with `tile`, or if it holds several, set `shape` to one sample's grid."
            )

    def require_limits(self) -> None:
        voxels = math.prod(self.grid)
        if voxels > _MOST_SAMPLE_VOXELS:
            raise InputError(
                f"A sample of {self.name} has the grid {spelled(self.grid)}, but the limit is "
                f"{_MOST_SAMPLE_VOXELS:,} voxels (512³). Cut it into smaller samples with `tile`."
            )
        self.require_total_limits()

    def require_total_limits(self) -> None:
        voxels = math.prod(self.grid)
        if self.samples > _MOST_SAMPLES or self.samples * voxels > _MOST_VOXELS:
            raise InputError(
                f"{self.name} has {self.samples:,} samples of {voxels:,} voxels, but the limits "
                f"are {_MOST_SAMPLES:,} samples and {_MOST_VOXELS:.1e} voxels in all. "
                + ("Use a larger `stride`, or a part." if self.stride else "Use a part.")
            )


# From a path and the options to a source. Opening one reads no voxel.


def open_source(
    path: Path,
    reading: Reading,
    *,
    other_keys: Collection[str] = (),
    ignored: Collection[Path] = (),
    expected: Expected | None = None,
    stride: Sequence[int] | None = None,
) -> Source:
    """A source that is ready to read, with a warning of all that is doubtful about it."""
    source = survey(path, reading, other_keys=other_keys, ignored=ignored, expected=expected)
    if stride:
        source = replace(source, stride=_for_tile(tuple(stride), reading.tile))
    source.require_limits()
    for piece in source.pieces:
        piece.array.require_written()
    if not expected:  # A model may know which kind it was fitted on.
        source.warn_if_inverted()
    return source


def _for_tile(stride: Grid, tile: Grid | None) -> Grid:
    """One number stands for each of the tile's axes."""
    if not tile:
        raise InputError("`stride` is the step from one tile to the next. Give `tile` too.")
    if 1 < len(stride) < len(tile):
        raise InputError(
            f"`stride` {spelled(stride)} has fewer axes than the tile {spelled(tile)}. Give one "
            "number for each axis, or one for all."
        )
    return stride * len(tile) if len(stride) == 1 else stride


def survey(
    path: Path,
    reading: Reading,
    *,
    other_keys: Collection[str] = (),
    ignored: Collection[Path] = (),
    expected: Expected | None = None,
    quiet: bool = False,
) -> Source:
    """The samples of a source, however large. A `quiet` caller reports what is passed over."""
    choice = Choice(reading.key, other_keys, shape=reading.shape, dtype=reading.dtype)
    if expected:
        choice = replace(choice, fallback=expected.key, dtype=reading.dtype or expected.dtype)
        choice = replace(choice, usual_shape=None if reading.tile else expected.grid)
    ignored = [*ignored, *filter(None, [reading.grain_table])]
    listing = open_files(path, choice, ignored, lossy=reading.threshold is not None)
    if reading.dtype and ".raw" not in map(suffix_of, listing.files.values()):
        raise InputError(f"`dtype` is for .raw files, but {path} states its own type. Remove it.")
    agreement.warn_of_mixed_values(listing.arrays.values())
    agreement.warn_of_absent_chunks(listing.arrays.values())
    agreement.warn_of_turns(listing)
    if reading.threshold is not None:
        _warn_if_calibrated(listing)
    if reading.spacing:  # What the files say of it no longer counts, even if they disagree.
        listing.arrays = {name: replace(one, spacing=None) for name, one in listing.arrays.items()}
    try:
        arrangements = _arrangements(listing, reading, expected, lone=is_lone(path))
    finally:  # What is passed over may explain an error.
        if listing.passed_over and not quiet:
            warnings.warn(f"Passed over {count_passed_over(listing.passed_over)}.", stacklevel=2)
    if not reading.tile:
        agreement.require_one_grid(arrangements)
    source = Source(str(path), listing, arrangements, reading.tile, None)
    axes, scan_axes = len(source.grid), len(arrangements[0].grid)
    if not (given := reading.spacing):
        spacing = agreement.common_spacing(arrangements, axes)
        return replace(source, spacing=spacing, scan_spacing=arrangements[0].spacing(scan_axes))
    if len(given) in (1, scan_axes):
        source = replace(source, scan_spacing=given.for_grid(scan_axes))
    if len(given) == 3 == len(_stored_grid(arrangements[0])):  # The samples may be its slices.
        given = given.last(axes)
    return replace(source, spacing=given.for_grid(axes))


def _warn_if_calibrated(listing: Listing) -> None:
    if array := next((one for one in listing.arrays.values() if one.is_calibrated), None):
        warnings.warn(
            f"ImageJ shows calibrated values for {array.name}, but `threshold` applies to the "
            "stored ones, which it shows in brackets. For signed 16 bits, those are 32,768 higher.",
            stacklevel=2,
        )


def _stored_grid(arrangement: Arrangement) -> Grid:
    return arrangement.array.grid if arrangement.stacked else arrangement.grid


def _arrangements(
    listing: Listing, reading: Reading, expected: Expected | None, *, lone: bool
) -> list[Arrangement]:
    arrays, tile = listing.arrays, reading.tile
    shape = None if reading.shape == tile else reading.shape
    if not lone:
        ((usual, _),) = Counter(array.grid for array in arrays.values()).most_common(1)
        typical = next(array for array in arrays.values() if array.grid == usual)
        volume = shape
        if expected and not (shape or tile) and expected.grid[1:] == usual:
            volume = expected.grid
        asks_for_depth = len(volume or tile or ()) == 3
        if len(usual) == 2 and asks_for_depth and not (volume and as_one("", typical, volume)):
            arrays = volumes_of(listing, volume[0] if volume else None)
    return [
        arranged(label, array, shape, tile, expected, lone=lone) for label, array in arrays.items()
    ]


# Dropping the samples that are not all specimen, as those in the corners around a core are.


class NoSampleInside(InputError):
    """The specimen can still be described as a whole."""


class Place(IntEnum):
    """Where a sample lies."""

    INSIDE = 0
    EDGE = 1
    AROUND_A_MARK = 2  # Its specimen encloses a voxel that is marked as outside.
    OUTSIDE = 3


def within_specimen(source: Source, outside: float | None, *, quiet: bool = False) -> Source:
    """Unless `quiet`, it warns if nothing is outside, since the value may then be wrong."""
    if outside is None:
        return source
    return keeping(source, places_of(source, outside), outside, quiet=quiet)


def places_of(source: Source, outside: float) -> np.ndarray:
    """Each sample's `Place`, as uint8. This reads all of the source."""
    found = []
    for piece in with_progress(source.pieces, "Finding the specimen"):
        marked = is_outside(piece.read(), outside)
        counts = np.count_nonzero(marked.reshape(piece.samples, -1), axis=1)
        places = np.full(piece.samples, Place.EDGE, np.uint8)
        places[counts == 0], places[counts == marked[0].size] = Place.INSIDE, Place.OUTSIDE
        if not math.isnan(outside):  # NaN is never a phase.
            edge = np.flatnonzero(places == Place.EDGE)
            places[edge[_enclose_a_mark(marked[edge])]] = Place.AROUND_A_MARK
        found.append(places)
    return np.concatenate(found)


def _enclose_a_mark(marked: np.ndarray) -> np.ndarray:
    """For each sample, whether a marked voxel has specimen on both sides along every axis."""
    enclosed, grid_axes = marked.copy(), tuple(range(1, marked.ndim))
    for axis in grid_axes:
        if marked.shape[axis] > 1:
            enclosed &= np.logical_or.accumulate(~marked, axis)
            enclosed &= np.flip(np.logical_or.accumulate(np.flip(~marked, axis), axis), axis)
    return np.asarray(enclosed.any(axis=grid_axes))


def keeping(source: Source, places: np.ndarray, outside: float, *, quiet: bool = False) -> Source:
    kept, counts = places == Place.INSIDE, np.bincount(places, minlength=len(Place))
    pierced = counts[Place.AROUND_A_MARK]
    # A rough surface encloses a few marks too.
    if pierced > (pierced + counts[Place.EDGE]) / 10:
        warnings.warn(
            f"The value {outside:g}, which `outside` marks, also lies within the specimen in "
            f"{pierced:,} samples of {source.name}, so they are dropped. That may be a rough "
            "surface. But if the value is a phase too, such as pores, the rest are biased: give "
            "the outside a value of its own.",
            stacklevel=2,
        )
    if not kept.any():
        raise NoSampleInside(
            f"Every sample of {source.name} touches the value {outside:g}, which `outside` marks. "
            + ("Use a smaller `tile`." if source.tile else "Cut it into samples with `tile`.")
        )
    if kept.all() and not quiet:
        warnings.warn(
            f"No sample of {source.name} holds the value {outside:g}, which `outside` marks. "
            "Check it against the stored values.",
            stacklevel=2,
        )
    elif not (kept.all() or source.tile):
        warnings.warn(
            f"{np.count_nonzero(~kept):,} whole structures of {source.name} touch the outside, "
            "and are dropped. To keep their inner parts, cut them with `tile`.",
            stacklevel=2,
        )
    return replace(source.only(kept), touching=int(np.count_nonzero(~kept)))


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
