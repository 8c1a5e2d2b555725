"""Which of a source's samples to label, if not all."""

import hashlib
from collections.abc import Sequence

import numpy as np

from mkscale.data.arrangement import Arrangement, spelled
from mkscale.data.sources import Source
from mkscale.errors import InputError

Region = Sequence[slice]  # a range of voxels along each axis of a scan


def within_region(source: Source, region: Region) -> Source:
    """The tiles that lie wholly inside it, in each structure."""
    for arrangement in source.arrangements:
        _require_in_scan(region, arrangement)
    starts = np.array([part.start or 0 for part in region])
    stops = np.array([part.stop or np.inf for part in region])
    tile = source.tiling(source.arrangements[0]).tile
    inside = ((source.corners >= starts) & (source.corners + tile <= stops)).all(axis=1)
    if not inside.any():
        place = (
            f"{_region_text(region)} and the specimen" if source.touching else _region_text(region)
        )
        raise InputError(
            f"No tile of {spelled(source.grid)} lies wholly inside `region` {place}. "
            f"Tiles begin at multiples of {spelled(tile)}, so widen it or use a smaller `tile`."
        )
    return source.only(inside)


def _require_in_scan(region: Region, scan: Arrangement) -> None:
    about = f"{scan.array.name}, whose grid is {spelled(scan.grid)}"
    if len(region) != len(scan.grid):
        raise InputError(
            f"`region` {_region_text(region)} needs one range for each axis of {about}. "
            "Write : for all of an axis."
        )
    for axis, (part, size) in enumerate(zip(region, scan.grid, strict=True)):
        if (part.start or 0) >= size or (part.stop or 0) > size:
            raise InputError(
                f"`region` {_region_text(region)} goes past the end of {about}. "
                f"Along axis {axis}, keep within 0:{size}."
            )


def _region_text(region: Region) -> str:
    ends = (["" if end is None else str(end) for end in (part.start, part.stop)] for part in region)
    return ",".join(map(":".join, ends))


def some_of(source: Source, count: int) -> Source:
    """The first of a fixed shuffle, so that a larger choice includes a smaller one."""
    if count > source.samples:
        raise InputError(
            f"`samples` is {count:,}, but {source.name} gives only {source.description}. "
            "Lower it, or leave it out to label them all."
        )
    # A digest of its place shuffles a sample alike on any machine, and whichever others there are.
    places = np.column_stack([source.origins, source.corners]).astype("<i8")
    order = np.argsort([hashlib.sha256(place.tobytes()).hexdigest()[:16] for place in places])
    return source.only(np.isin(np.arange(source.samples), order[:count]))
