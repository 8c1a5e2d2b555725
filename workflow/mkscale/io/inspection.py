"""Planes through the first structures of a source, to look at."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mkscale.io.phases import PhaseMap, is_outside
from mkscale.io.source import Source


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
