"""A TIFF's pages by their own tags, which tifffile often takes to be those of the first."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from mkscale.data.formats.base import Unsuitable
from mkscale.data.formats.tiff_tags import is_inverted, turn_of

PLAIN = ("generic", "uniform")
# People replace single pages in these kinds of series. Of a microscope's own, tifffile knows best.
EDITABLE = (*PLAIN, "imagej", "ome", "shaped")
UNLIKE = (
    "{} differs from the first in {}, though the description calls them alike. "
    "Save all pages in one way"
)


def is_uniform(file: Any) -> bool:
    """tifffile's own answer compares only three pages with the first."""
    if file.is_imagej or file.is_ome or file.is_shaped or not file.is_uniform:
        return False
    file.pages.cache = True  # Their tags are needed again.
    return all(page.hash == file.pages.first.hash for page in _tagged(file.pages))


def is_one_block(series: Any) -> bool:
    """tifffile guesses that from the first two pages, which a long tag between them misleads."""
    if series.dataoffset is None or series.is_multifile:
        return False
    last = series[-1]
    return last.dataoffsets[0] == series.dataoffset + (len(series) - 1) * series.keyframe.nbytes


def check_pages(group: list[Any], *, has_channels: bool) -> None:
    """`group` has the series that make one stack."""
    usual, odd_pages = _traits(group[0].keyframe, has_channels), dict[str, str]()
    for series in group:
        # One block of values was written at once, so its pages are alike.
        may_differ = series.kind in EDITABLE and not is_one_block(series)
        for page in _tagged(series if may_differ else [series.keyframe]):
            place = f"{page.index + 1} of {page.parent.filename}"
            if (page.shape, page.dtype) != (series.keyframe.shape, series.keyframe.dtype):
                raise Unsuitable(UNLIKE.format(f"page {place}", "size or type"))
            for trait, value in _traits(page, has_channels).items():
                if value != usual[trait]:
                    odd_pages.setdefault(trait, place)
    for trait, place in odd_pages.items():
        warnings.warn(
            f"Page {place} differs from the first in {trait}. All are read as stored, so check "
            "that they fit together, with the same value for each phase.",
            stacklevel=2,
        )


def warn_of_smaller_pages(name: str, series: Any) -> None:
    """tifffile takes pages of a half, a third or a quarter of the size for a pyramid's."""
    for level in series.levels[1:]:
        page = level.keyframe
        if series.kind == "generic" and not (page.is_reduced or page.is_subifd):
            warnings.warn(
                f"Page {page.index + 1} of {name} is smaller than the first, so it and any like "
                "it are left out as previews. If they are slices, resample them to one size.",
                stacklevel=2,
            )


def require_whole(plane: Any, number: int) -> None:
    spans = list(zip(plane.dataoffsets, plane.databytecounts, strict=True))
    if not all(map(all, spans)):
        raise ValueError(f"part of its page {number} was never written")
    if max(map(sum, spans)) > plane.parent.filehandle.size:
        raise ValueError(f"it is cut short in its page {number}")


def decode_each(planes: Iterable[Any]) -> np.ndarray:
    # A fault that tifffile logs in a thread of its own would not be traced to this file.
    arrays = [page.asarray(maxworkers=1) for page in _tagged(planes)]
    return np.stack(arrays) if len(arrays) > 1 else arrays[0]  # A lone page may be huge.


def _traits(page: Any, has_channels: bool) -> dict[str, object]:
    has_palette = page.photometric == 3 and not has_channels  # Channels have their own.
    return {
        "whether 0 is shown as white": is_inverted(page),
        "its palette": np.asarray(page.colormap).tolist() if has_palette else None,
        "its type of values": page.dtype,
        "its Orientation tag": turn_of(page),
    }


def _tagged(planes: Iterable[Any]) -> Iterator[Any]:
    """Until the next, each one's file is open, even if it is another of an OME set."""
    for plane in planes:
        handle = plane.parent.filehandle
        with handle if handle.closed else nullcontext():
            handle.open()
            yield plane if plane.is_virtual else plane.aspage()
