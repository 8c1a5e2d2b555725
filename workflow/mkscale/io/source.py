"""The way from a file, folder or pattern to samples.

`open_source` opens each file as a StoredArray (formats/, listing.py) and sees it as a Scan
(tiling.py). A Source is those scans. Its Pieces read the voxels, and a PhaseMap (phases.py) turns
their stored values into phase indices.
"""

import itertools
import math
import os
import reprlib
import uuid
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mkscale.errors import InputError
from mkscale.io import listing
from mkscale.io.formats.base import StoredArray
from mkscale.io.options import PIECE_VOXELS, Expected, Grid, Phases, ReadOptions, Threshold
from mkscale.io.phases import PhaseMap, is_outside
from mkscale.io.tiling import Piece, Scan, scan_of, spelled
from mkscale.progress import with_progress
from mkscale.shuffling import shuffled
from mkscale.spacing import Sizes, Spacing

_MOST_SAMPLE_VOXELS = 512**3
_MOST_SAMPLES = 2_000_000
_MOST_VOXELS = 2**40


@dataclass(frozen=True)
class Structures:
    """The samples that `read_structures` returns."""

    x: Any  # a Dask array of uint8, shaped (samples, *grid); or a list, if they differ in size
    names: list[str] = field(repr=False)
    phases: list[float]  # the stored value of each index
    spacing: Spacing | None = None
    groups: np.ndarray | None = field(default=None, repr=False)
    threshold: float | list[float] | None = None  # in numbers, even if it was "otsu"


def read_structures(
    source: str | os.PathLike[str],
    *,
    shape: Sequence[int] | None = None,
    key: str | None = None,
    tile: Sequence[int] | None = None,
    threshold: Threshold | None = None,
    phases: Phases | None = None,
    spacing: Sizes | None = None,
    dtype: DTypeLike | None = None,
    outside: float | None = None,
) -> Structures:
    """Read structures from a file, a folder or a glob pattern, as a lazy array of phase indices.

    Parameters
    ----------
    source : str or path
        Images, volumes or arrays, in any format that `mkscale info --help` lists. Of several
        files, each is one structure, in natural order.
    shape : sequence of int, optional
        One structure's grid. It tells a stack of images from a volume, and unfolds flat rows.
        With three sizes, a folder of 2-D images is one volume.
    key : str, optional
        The array's name, in a file that holds several; or "channel=1" or "time=0".
    tile : sequence of int, optional
        Cut each structure into samples of this shape, and drop what is left at the far edges.
    threshold : float, sequence of float or "otsu", optional
        Values above it become phase 1, and the rest phase 0. Several rising values give more
        phases. With "otsu", the data is read now to find one value for all of the source.
    phases : sequence, dict or path, optional
        The stored value of each phase. With neither this nor `threshold`, the data is read once
        now to find its sorted distinct values, of which there may be 16. For grain numbers, give
        a dict from grain to phase, or a table with those two columns.
    spacing : float, sequence or str, optional
        The voxel's size, in place of the file's, such as (50, 10, 10) or "50,10,10 nm".
    dtype : dtype, optional
        The type of the values in a .raw file; by default, uint8.
    outside : float, optional
        The stored value that marks what is not specimen. Samples that touch it are dropped, and
        the data is read once now to find them.

    Returns
    -------
    Structures
        `x` is a Dask array of phase indices, shaped (samples, *grid). `names` names the samples,
        and `phases` has the stored value of each index. `spacing` is the voxel's size along each
        grid axis, in `spacing.unit`, or None if nothing states it. For tiles, `groups` numbers
        the file or the layer of each, for `PropertyModel.fit`. `threshold` has the value that
        "otsu" found. If the files differ in size, `x` is a list with an array for each.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import numpy as np
    >>> from mkscale import read_structures
    >>> with TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/scan.npy", [[0, 0, 255, 0], [0, 255, 255, 255]])
    ...     scan = read_structures(f"{folder}/scan.npy", tile=(2, 2))
    ...     scan.names, scan.phases, scan.x[1].compute().tolist()
    (['scan.npy@0_0', 'scan.npy@0_2'], [0, 255], [[1, 0], [1, 1]])
    """
    options = ReadOptions.of(locals())  # Each keyword is one of its fields.
    if not isinstance(source, str | os.PathLike):
        given = reprlib.repr(source)
        raise InputError(f"`source` must be one path or pattern, such as 'a/*.tif', not {given}.")
    found = read_source(Path(source).expanduser(), options)
    x = lazy_indices(found, phase_map := found.phase_map)
    groups = found.groups(found.natural_grouping)
    return Structures(x, found.names, phase_map.values, found.spacing, groups, phase_map.threshold)


def read_source(
    path: Path,
    options: ReadOptions,
    *,
    other_keys: Collection[str] = (),
    ignored: Collection[Path] = (),
    check: Callable[["Source"], object] | None = None,
) -> "Source":
    """Open a source and drop what is outside. Its `phase_map` then finds the phases on first use.

    `check` sees the source before any voxel is read, so that a mistake costs no time.
    """
    source = open_source(path, options, other_keys=other_keys, ignored=ignored)
    if check:
        check(source)
    return within_specimen(source)


def open_source(
    path: Path,
    options: ReadOptions,
    *,
    other_keys: Collection[str] = (),
    ignored: Collection[Path] = (),
    expected: Expected | None = None,
    stride: Sequence[int] | None = None,
) -> "Source":
    """Open a source without reading a voxel, and warn of all that is doubtful about it.

    The arrays `other_keys` and the files `ignored` are known to hold no structures.
    """
    options = replace(options, other_keys=tuple(other_keys), expected=expected or Expected())
    source = survey(path, options, ignored)
    if stride:
        source = source.tiled(options.tile, _on_each_axis(stride, options.tile))
    source.require_small_samples()
    source.require_limited_total()
    for piece in source.pieces:
        piece.array.require_written()
    if not expected:  # A model may know which kind it was fitted on.
        source.warn_if_inverted()
    return source


def survey(
    path: Path, options: ReadOptions, ignored: Collection[Path] = (), *, quiet: bool = False
) -> "Source":
    """List a source's samples, however large. Unless `quiet`, warn of files that are not read."""
    arrays, passed_over = listing.open_files(path, options, ignored)
    listing.warn_of_doubtful_values(arrays.values(), options)
    if options.spacing:  # What the files say of it no longer counts, even if they disagree.
        arrays = {name: replace(array, spacing=None) for name, array in arrays.items()}
    lone = listing.is_lone(path)
    try:
        structures = arrays if lone else listing.stack_slices(arrays, passed_over, options)
        scans = [scan_of(label, array, options, lone=lone) for label, array in structures.items()]
    finally:  # What is passed over may explain an error.
        if passed_over and not quiet:
            warnings.warn(f"Passed over {listing.count_passed_over(passed_over)}.", stacklevel=2)
    if not options.tile:
        listing.require_alike(scans, len)
    source = Source(str(path), options, arrays, passed_over, scans, *_spacings(scans, options))
    return source.tiled(options.tile)


def _spacings(scans: list[Scan], options: ReadOptions) -> tuple[Spacing | None, Spacing | None]:
    """Return the voxel's size along a sample's axes, and along those of the first structure."""
    first, given = scans[0], options.spacing
    axes, scan_axes = len(options.tile or first.grid), len(first.grid)
    if not given:
        return listing.common_spacing(scans, axes), first.spacing(scan_axes)
    of_scan = given.for_grid(scan_axes) if len(given) in (1, scan_axes) else None
    if len(given) == 3 == len(first.array.grid if first.stacked else first.grid):
        given = given.last(axes)  # The samples may be its slices.
    return given.for_grid(axes), of_scan


def _on_each_axis(stride: Sequence[int], tile: Grid | None) -> Grid:
    if not tile:
        raise InputError("`stride` is the step from one tile to the next. Give `tile` too.")
    if 1 < len(stride) < len(tile):
        raise InputError(
            f"`stride` {spelled(stride)} has fewer axes than the tile {spelled(tile)}. Give one "
            "number for each axis, or one for all."
        )
    return tuple(stride) * len(tile) if len(stride) == 1 else tuple(stride)


@dataclass(frozen=True)
class Source:
    """The samples of a file, folder or pattern, which its `pieces` read."""

    name: str
    options: ReadOptions
    arrays: dict[str, StoredArray]  # by as much of each file's path as tells it from the others
    passed_over: dict[Path, str]  # with the reason
    scans: list[Scan]  # one for each file, or each folder of slices
    spacing: Spacing | None
    scan_spacing: Spacing | None  # along all axes of the first structure, unlike a 2-D tile
    tile: Grid | None = None
    stride: Grid | None = None  # from one tile to the next, if that is not the tile
    kept: np.ndarray | None = None  # for each sample, if some are dropped
    touching: int = 0  # how many of the dropped ones touch the outside

    def tiled(self, tile: Grid | None, stride: Grid | None = None) -> "Source":
        """Return the source cut into these tiles. No sample may have been dropped yet."""
        scans = [scan.tiled(tile, stride) for scan in self.scans]
        return replace(self, scans=scans, tile=tile, stride=stride)

    def only(self, mask: np.ndarray) -> "Source":
        """Return the source with just those of its present samples that `mask` marks."""
        kept = np.ones(self.samples, bool) if self.kept is None else self.kept.copy()
        kept[np.flatnonzero(kept)] = mask
        return replace(self, kept=kept)

    @cached_property
    def phase_map(self) -> PhaseMap:
        """The phases. Unless the options state them, finding them reads all samples."""
        return PhaseMap.of(self)

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces = [piece for scan in self.scans for piece in scan.pieces()]
        if self.kept is None:
            return pieces
        masks = np.split(self.kept, np.cumsum([piece.samples for piece in pieces[:-1]], dtype=int))
        pieces = [replace(piece, kept=mask) for piece, mask in zip(pieces, masks, strict=True)]
        return [piece for piece in pieces if piece.samples]

    @cached_property
    def grids(self) -> list[Grid]:
        """The samples' distinct grids, from the smallest. Only whole files may differ in theirs."""
        return sorted(dict.fromkeys(self.tile or scan.grid for scan in self.scans), key=math.prod)

    @property
    def grid(self) -> Grid:
        """The grid of the samples, or of the largest."""
        return self.grids[-1]

    def indices(self, piece: Piece, phase_map: PhaseMap) -> np.ndarray:
        """Read a piece's phase indices, shaped (samples, *grid)."""
        return phase_map.indices(piece).reshape(-1, *(self.tile or piece.scan.grid))

    @property
    def inverted(self) -> bool:
        return all(array.inverted for array in self.arrays.values())

    @property
    def files(self) -> dict[str, Path]:
        return {name: array.path for name, array in self.arrays.items()}

    @cached_property
    def inputs(self) -> list[Path]:
        """All that is read: the files, what their headers and links name, and a table of grains."""
        parts = (part for array in self.arrays.values() for part in array.parts)
        paths = [*self.files.values(), *parts, self.options.grain_table]
        return list(dict.fromkeys(filter(None, paths)))

    @cached_property
    def samples(self) -> int:
        if self.kept is not None:
            return int(self.kept.sum())
        return sum(scan.structures * scan.tiles for scan in self.scans)

    @property
    def left_out(self) -> int:
        """The number of samples that are dropped though they do not touch the outside."""
        return 0 if self.kept is None else len(self.kept) - self.samples - self.touching

    @cached_property
    def names(self) -> list[str]:
        if self.kept is None:
            return self.all_names
        return list(itertools.compress(self.all_names, self.kept))

    @cached_property
    def all_names(self) -> list[str]:
        """Every sample's name, even if dropped: a file or an index, and @ a tile's corner."""
        names = []
        for scan in self.scans:
            corners = ["@" + "_".join(map(str, corner)) for corner in scan.corners().tolist()]
            for start in range(scan.structures) if scan.stacked else [scan.label]:
                names += [f"{start}{corner}" for corner in corners] if self.tile else [str(start)]
        return names

    @cached_property
    def origins(self) -> np.ndarray:
        """The number of the file, or of the entry of a stack, that each sample comes from."""
        tiles = np.concatenate([np.full(scan.structures, scan.tiles) for scan in self.scans])
        origins = np.repeat(np.arange(len(tiles)), tiles)
        return origins if self.kept is None else origins[self.kept]

    @cached_property
    def corners(self) -> np.ndarray:
        """Each sample's first voxel, shaped (samples, axes). Beside volumes, an image has z = 0."""
        axes = max(len(scan.grid) for scan in self.scans)
        each = [np.tile(scan.corners(), (scan.structures, 1)) for scan in self.scans]
        corners = np.concatenate([np.pad(one, [(0, 0), (axes - one.shape[1], 0)]) for one in each])
        return corners if self.kept is None else corners[self.kept]

    @cached_property
    def layer_axis(self) -> int:
        """The axis of `corners` that has the most layers of tiles."""
        return int(np.argmax([len(np.unique(starts)) for starts in self.corners.T]))

    def groups(self, by: str) -> np.ndarray | None:
        """Number the samples by "file" or by "region". The highest numbers get held out."""
        if by == "sample":
            return None
        if by == "region":
            return np.unique(self.corners[:, self.layer_axis], return_inverse=True)[1]
        return shuffled(self.origins)

    @property
    def natural_grouping(self) -> str:
        """The way to keep neighbouring tiles together, such that no group has half of them."""
        if len(np.unique(self.origins)) < self.samples:
            for by in "file", "region":
                if np.unique_counts(np.asarray(self.groups(by))).counts.max() < self.samples / 2:
                    return by
        return "sample"

    @property
    def description(self) -> str:
        noun = "sample" if self.samples == 1 else "samples"
        ends = ("×".join(map(str, grid)) for grid in dict.fromkeys([self.grids[0], self.grid]))
        text = f"{self.samples:,} {noun} of {' to '.join(ends)}"
        text += f" at a stride of {spelled(self.stride)}" if self.stride else ""
        notes = [f"{self.touching:,} more touch the outside"] if self.touching else []
        if self.left_out:
            notes.append(f"{self.left_out:,} more {'is' if self.left_out == 1 else 'are'} left out")
        stored = sum(scan.structures * math.prod(scan.grid) for scan in self.scans)
        if cut_off := 1 - sum(scan.structures * scan.covered for scan in self.scans) / stored:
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

    def require_small_samples(self) -> None:
        if math.prod(self.grid) > _MOST_SAMPLE_VOXELS:
            raise InputError(
                f"A sample of {self.name} has the grid {spelled(self.grid)}, but the limit is "
                f"{_MOST_SAMPLE_VOXELS:,} voxels (512³). Cut it into smaller samples with `tile`."
            )

    def require_limited_total(self) -> None:
        voxels = math.prod(self.grid)
        if self.samples > _MOST_SAMPLES or self.samples * voxels > _MOST_VOXELS:
            raise InputError(
                f"{self.name} has {self.samples:,} samples of {voxels:,} voxels, but the limits "
                f"are {_MOST_SAMPLES:,} samples and {_MOST_VOXELS:.1e} voxels in all. "
                + ("Use a larger `stride`, or a part." if self.stride else "Use a part.")
            )


class NoSampleInside(InputError):
    """A source whose samples all touch the outside, though its specimen can be described."""


class _Place(IntEnum):
    """Where a sample lies in the specimen."""

    INSIDE = 0
    EDGE = 1
    AROUND_A_MARK = 2  # Its specimen encloses a voxel that is marked as outside.
    OUTSIDE = 3


def within_specimen(
    source: Source, *, places: np.ndarray | None = None, quiet: bool = False, masked: bool = False
) -> Source:
    """Drop the samples that touch the value `outside`, as those in the corners of a core do.

    This reads all samples, unless `places` has what `places_of` found. Unless `quiet`, it warns if
    nothing is outside, since the value may then be wrong. If the caller has the outside `masked`,
    only samples without any specimen are dropped.
    """
    if (outside := source.options.outside) is None:
        return source
    places = places_of(source) if places is None else places
    kept = places != _Place.OUTSIDE if masked else places == _Place.INSIDE
    counts = np.bincount(places, minlength=len(_Place))
    pierced = counts[_Place.AROUND_A_MARK]
    # A rough surface encloses a few marks too.
    if pierced > (pierced + counts[_Place.EDGE]) / 10:
        warnings.warn(
            f"The value {outside:g}, which `outside` marks, also lies within the specimen in "
            f"{pierced:,} of the samples{'' if masked else ', so they are dropped'}. "
            "That may be a rough surface. But if the value is a phase too, such as pores, the "
            "results are biased: give the outside a value of its own.",
            stacklevel=2,
        )
    if masked and not kept.any():
        raise InputError(f"`outside` marks every voxel of {source.name}. Check its value.")
    if not kept.any():
        raise NoSampleInside(
            f"Every sample of {source.name} touches the value {outside:g}, which `outside` marks. "
            + ("Use a smaller `tile`." if source.tile else "Cut it into samples with `tile`.")
        )
    if not (places.any() or quiet):
        warnings.warn(
            f"No sample of {source.name} holds the value {outside:g}, which `outside` marks. "
            "Check it against the stored values.",
            stacklevel=2,
        )
    elif not (kept.all() or source.tile or masked):
        warnings.warn(
            f"{np.count_nonzero(~kept):,} whole structures of {source.name} touch the outside, "
            "and are dropped. To keep their inner parts, cut them with `tile`.",
            stacklevel=2,
        )
    return replace(source.only(kept), touching=int(np.count_nonzero(~kept)))


def places_of(source: Source) -> np.ndarray:
    """Read all samples, and return where each lies in the specimen, as codes in uint8."""
    found, outside = [], source.options.outside
    assert outside is not None
    for piece in with_progress(source.pieces, "Finding the specimen"):
        marked = is_outside(piece.read(), outside)
        counts = np.count_nonzero(marked.reshape(piece.samples, -1), axis=1)
        places = np.full(piece.samples, _Place.EDGE, np.uint8)
        places[counts == 0], places[counts == marked[0].size] = _Place.INSIDE, _Place.OUTSIDE
        if not math.isnan(outside):  # NaN is never a phase.
            edge = np.flatnonzero(places == _Place.EDGE)
            places[edge[_enclose_a_mark(marked[edge])]] = _Place.AROUND_A_MARK
        found.append(places)
    return np.concatenate(found)


def _enclose_a_mark(marked: np.ndarray) -> np.ndarray:
    """Tell for each sample whether a marked voxel has specimen on both sides along every axis."""
    enclosed, grid_axes = marked.copy(), tuple(range(1, marked.ndim))
    for axis in grid_axes:
        if marked.shape[axis] > 1:
            enclosed &= np.logical_or.accumulate(~marked, axis)
            enclosed &= np.flip(np.logical_or.accumulate(np.flip(~marked, axis), axis), axis)
    return np.asarray(enclosed.any(axis=grid_axes))


def lazy_indices(source: Source, phase_map: PhaseMap) -> Any:
    """Return the samples' phase indices as a Dask array, or as a list if they differ in size."""
    if len(source.grids) > 1:
        return [_lazy([piece], piece.scan.grid, phase_map)[0] for piece in source.pieces]
    return _lazy(source.pieces, source.grid, phase_map)


def _lazy(pieces: Sequence[Piece], grid: Grid, phase_map: PhaseMap) -> Any:
    import dask.array as da

    # Small files share a chunk, since a task costs more than reading one.
    most = PIECE_VOXELS // math.prod(grid)
    groups: list[list[Piece]] = []
    rows: list[int] = []
    for piece in pieces:
        if not groups or rows[-1] + piece.samples > most:
            groups.append([])
            rows.append(0)
        groups[-1].append(piece)
        rows[-1] += piece.samples
    # As an array's elements, each group goes only to the task that reads it.
    held = np.fromiter(groups, object).reshape(-1, *(1 for _ in grid))
    token = uuid.uuid4().hex
    return da.from_array(held, chunks=1, name=f"files-{token}").map_blocks(
        partial(_read_chunk, phase_map, grid),
        chunks=(tuple(rows), *grid),
        meta=np.empty((0,) * held.ndim, np.uint8),
        name=f"read-{token}",
    )


def _read_chunk(phase_map: PhaseMap, grid: Grid, held: np.ndarray) -> np.ndarray:
    return np.concatenate([phase_map.indices(piece).reshape(-1, *grid) for piece in held.item()])
