"""Dropping the samples that are not all specimen, as those in the corners around a core are."""

import math
import warnings
from dataclasses import replace
from enum import IntEnum

import numpy as np

from mkscale.data.sources import Source
from mkscale.errors import InputError
from mkscale.progress import with_progress


class NoSampleInside(InputError):
    """The specimen can still be described as a whole."""


class Place(IntEnum):
    """Where a sample lies."""

    INSIDE = 0
    EDGE = 1
    AROUND_A_MARK = 2  # Its specimen encloses a voxel that is marked as outside.
    OUTSIDE = 3


def is_outside(stored: np.ndarray, outside: float) -> np.ndarray:
    return np.isnan(stored) if math.isnan(outside) else stored == outside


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
