"""What `mkscale info` finds out about a source, even one that a fit would refuse."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode

import numpy as np

from mkscale.errors import InputError
from mkscale.io.listing import strays
from mkscale.io.options import Grid, ReadOptions
from mkscale.io.phases import PhaseMap, is_outside
from mkscale.io.source import NoSampleInside, Source, survey, within_specimen
from mkscale.io.tiling import Scan, VolumeOrStack
from mkscale.progress import with_progress

_Plane = tuple[Scan, str, np.ndarray, tuple[int, int]]  # with its title, values and two axes


@dataclass(frozen=True)
class Slice:
    """A plane through a scan or a map, ready to be drawn."""

    title: str
    values: np.ma.MaskedArray  # phase indices, or else stored values; masked outside the specimen
    axes: tuple[str, str]  # down and across
    extent: tuple[float, float]  # likewise
    corner: tuple[float, float] = (0, 0)


def inspect_source(path: Path, options: ReadOptions, check: Callable[[Source], object]) -> Source:
    """Do as `read_source` does, but only warn where that would ask for a further option."""
    try:
        source = survey(path, options, quiet=True)
    except VolumeOrStack as either:
        warnings.warn(f"{either} It is shown as one volume.", stacklevel=1)
        source = survey(path, replace(options, shape=either.volume), quiet=True)
    check(source)
    source.require_limited_total()
    try:
        source.require_small_samples()
    except InputError as limit:
        warnings.warn(str(limit), stacklevel=1)
        return source
    try:
        return within_specimen(source)
    except NoSampleInside as problem:
        warnings.warn(f"{problem} The shares are of all the specimen.", stacklevel=1)
        return source


def shape_if_stacked(source: Source) -> Grid | None:
    """Return the `shape` that would stack a folder's images, if they may be slices of one scan."""
    paths, grid = source.files.values(), source.scans[0].grid
    if len(grid) != 2 or len(paths) <= 2 or source.tile or len(source.grids) > 1:
        return None
    folder = mode(path.parent for path in paths)
    names = [path.name for path in paths if path.parent == folder]
    return (len(names) - len(strays(names)), *grid)


def phase_shares(source: Source) -> tuple[PhaseMap, np.ndarray]:
    """Return the phases and the share of the specimen that each has, or raise NotPhases."""
    if source.kept is None and not source.tile and len(source.grid) == 3:
        source = replace(source, scans=[scan.in_slices() for scan in source.scans])
    counts = np.zeros(len(source.phase_map.values), int)
    for piece in with_progress(source.pieces, "Counting"):
        indices = source.phase_map.indices(piece, source.options.outside)
        for index in range(len(counts)):
            counts[index] += np.count_nonzero(indices == index)
    if not counts.any():
        raise InputError(f"`outside` marks every voxel of {source.name}. Check its value.")
    return source.phase_map, counts / counts.sum()


def first_slices(source: Source, phase_map: PhaseMap | None) -> list[Slice]:
    """Return the first volume's middle slice along each axis, or else the first three images."""
    first, outside = source.scans[0], source.options.outside
    planes = _through_volume(first) if len(first.grid) == 3 else _first_images(source)
    spacing = source.spacing if len(source.grid) == len(first.grid) else None
    steps, unit = spacing or (1, 1, 1), (spacing.unit or "units") if spacing else "voxels"
    names = [f"axis {axis}" for axis in range(len(first.grid))]
    if first.array.axes:
        names = [f"{name}, {a}" for name, a in zip(names, "zyx"[-len(names) :], strict=True)]
    slices = []
    for scan, title, stored, axes in planes:
        hidden = np.isnan(stored) if outside is None else is_outside(stored, outside)
        values, known = phase_map.look_up(stored, scan.label) if phase_map else (stored, np.True_)
        down, across = (f"{names[axis]} ({unit})" for axis in axes)
        height, width = (size * steps[axis] for size, axis in zip(stored.shape, axes, strict=True))
        masked = np.ma.masked_array(values, hidden | ~known)
        slices.append(Slice(title, masked, (down, across), (height, width)))
    return slices


def _through_volume(scan: Scan) -> Iterator[_Plane]:
    """Yield the three middle planes, from one pass over a volume that may not fit in memory."""
    depth, height, width = scan.grid
    middle, rows, columns, done = None, [], [], 0
    for piece in scan.in_slices().pieces():
        slab = piece.read()[: depth - done, 0]  # A stack goes on with its next volume.
        if done <= depth // 2 < done + len(slab):
            middle = slab[depth // 2 - done].copy()
        rows.append(slab[:, height // 2].copy())
        columns.append(slab[:, :, width // 2].copy())
        if (done := done + len(slab)) == depth:
            break
    name = "sample 0" if scan.stacked else scan.label
    for axis, plane in enumerate([middle, np.concatenate(rows), np.concatenate(columns)]):
        down, across = (other for other in range(3) if other != axis)
        title = f"{name}, slice {scan.grid[axis] // 2} along axis {axis}"
        yield scan, title, np.asarray(plane), (down, across)


def _first_images(source: Source) -> Iterator[_Plane]:
    pieces = (piece for scan in source.scans for piece in scan.tiled(None).pieces())
    images = ((piece.scan, image) for piece in pieces for image in piece.read())
    for number, (scan, image) in enumerate(itertools.islice(images, 3)):
        yield scan, f"sample {number}" if scan.stacked else scan.label, image, (0, 1)
