"""Folders of 2-D images, each as one volume."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import PurePosixPath

import numpy as np

from mkscale.data.formats.base import Index, SourceArray, Take, reading
from mkscale.data.listing import Listing
from mkscale.data.options import Grid
from mkscale.data.ordering import counters, disputed, some
from mkscale.errors import InputError


def volumes_of(listing: Listing, depth: int | None) -> dict[str, SourceArray]:
    """Each is named after its folder. `depth` is how many slices the user says it has."""
    folders = defaultdict(list)
    for name in listing.arrays:
        folders[str(PurePosixPath(name).parent)].append(name)
    volumes = {}
    for folder, names in folders.items():
        for name in strays(names) if len(names) != depth else []:
            listing.pass_over(name, "not named as the slices are")
            names.remove(name)
        place = listing.files[names[0]].parent
        label = place.resolve().name if folder == "." else folder
        _check_order(str(place), [listing.files[name].name for name in names], depth)
        volumes[label] = _stacked(str(place), [listing.arrays[name] for name in names])
    return volumes


def strays(names: Sequence[str]) -> list[str]:
    """Scanners save a preview beside the numbered slices."""
    patterns = {name: re.sub("-?[0-9]+", "0", name.casefold()) for name in names}
    counts = Counter(patterns.values())
    if max(counts.values()) <= len(names) / 2 or len(names) == 1:
        return []
    return [name for name in names if counts[patterns[name]] == 1]


def _check_order(folder: str, names: list[str], depth: int | None) -> None:
    if dispute := disputed(names):
        raise InputError(
            f"The order of the slices in {folder} is unclear: {dispute}. Number them 1, 2, 3, …"
        )
    doubt = _doubt_of_order(names)
    if depth not in (None, len(names)):
        raise InputError(
            f"{folder} has {len(names)} slices, but `shape` or the model's grid says {depth}. "
            + (f"{doubt} " if doubt else "")
            + "Correct `shape`, cut them with `tile`, or choose the slices by a pattern."
        )
    if doubt and depth is None:
        raise InputError(
            f"{folder}: {doubt} Choose one scan's slices by a pattern, or if these are right, "
            f"give their number, {len(names)}, as the first of `shape`."
        )
    if doubt:
        warnings.warn(f"{folder}: {doubt} They are stacked as {some(names)}.", stacklevel=2)


def _doubt_of_order(names: list[str]) -> str | None:
    if len(names) < 2:
        return None
    if not (numbers := counters(names)):
        odd = f" Check {some(unlike)}." if (unlike := strays(names)) else ""
        return f"The slices' names are not one numbered series.{odd}"
    steps = [after - before for before, after in pairwise(numbers)]
    least = min(filter(None, steps), default=0)
    for index, step in enumerate(steps):
        if not step:
            return f"{names[index]} and {names[index + 1]} have the same number."
        if step > least:
            return f"A slice seems to be missing between {names[index]} and {names[index + 1]}."
    return None


def _stacked(folder: str, slices: list[SourceArray]) -> SourceArray:
    first = slices[0]
    for other in slices:
        if other.grid != first.grid or len(other.grid) != 2:
            raise InputError(
                f"{other.name} has the shape {other.shape}, but the first slice, {first.name}, has "
                f"{first.shape}. Choose the slices by a pattern."
            )
        if (
            first.spacing
            and other.spacing
            and not first.spacing.last(2).is_like(other.spacing.last(2))
        ):
            raise InputError(
                f"{other.name} has pixels of {other.spacing}, but the first slice, {first.name}, "
                f"has {first.spacing}. Choose one scan's slices by a pattern, or if the files are "
                "wrong about it, set `spacing`."
            )
    takes = [(one.name, one.take) for one in slices]
    return replace(
        first,
        name=folder,
        shape=(len(slices), *first.grid),
        dtype=np.result_type(*{one.dtype for one in slices}),
        take=partial(_take, takes, first.grid),
        chunks=None,
        axes="zyx",
        unwritten=next(
            (f"in {one.name}, {one.unwritten}" for one in slices if one.unwritten), None
        ),
        is_structure=True,
        is_image=True,
        is_matlab=False,
    )


def _take(slices: Sequence[tuple[str, Take]], grid: Grid, index: Index) -> np.ndarray:
    planes = []
    for name, take in slices[index[0]]:
        with reading(name):
            planes.append(np.array(take(()).reshape(grid)[index[1:]]))  # A map holds a file open.
    return np.stack(planes)
