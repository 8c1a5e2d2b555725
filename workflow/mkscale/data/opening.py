"""From a path and the options to a source. Opening one reads no voxel."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from mkscale.data import agreement
from mkscale.data.arrangement import Arrangement, spelled
from mkscale.data.formats import suffix_of
from mkscale.data.formats.choice import Choice
from mkscale.data.layouts import Expected, arranged, as_one
from mkscale.data.listing import Listing, count_passed_over, is_lone, open_files
from mkscale.data.options import Grid, Reading
from mkscale.data.slices import volumes_of
from mkscale.data.sources import Source
from mkscale.errors import InputError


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
