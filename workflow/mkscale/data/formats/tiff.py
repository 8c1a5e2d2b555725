"""TIFF images and stacks, as tifffile's series and axes describe them."""

import logging
import math
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.data.formats import tiff_pages
from mkscale.data.formats.axes import by_axes
from mkscale.data.formats.base import Index, SourceArray, Unsuitable, check_size, decoded, padded
from mkscale.data.formats.binary import Binary
from mkscale.data.formats.choice import Choice
from mkscale.data.formats.tiff_tags import (
    axes_of,
    is_inverted,
    rows_above_data_bar,
    turn_of,
    voxel_sizes,
)


def open_tiff(path: Path, choice: Choice) -> SourceArray:
    with _open(path) as file:
        # tifffile sorts unlike pages into series in a time that grows with their count squared.
        file.is_uniform = tiff_pages.is_uniform(file)
        stacks = _stacks(file)
        key = _chosen(path, stacks, choice.without_picks())
        name = str(path) if len(stacks) == 1 else f"Series {key} of {path}"
        series, *appended = stacks[key]
        if appended or (series.kind == "generic" and len(series) > 1 and len(stacks) > 1):
            array = _of_pages(name, file, stacks[key])
            letters = f"I{series.keyframe.axes}"
        else:
            array, letters = _of_series(name, file, series), series.axes
        array = replace(array, inverted=is_inverted(series.keyframe), turn=turn_of(series.keyframe))
        array = replace(array, is_calibrated="cf" in (file.imagej_metadata or {}))
        axes = axes_of(name, series, letters, array.shape, choice)
        tiff_pages.check_pages(stacks[key], has_channels="c" in axes)
        tiff_pages.warn_of_smaller_pages(name, series)
        array = by_axes(array, axes, choice, voxel_sizes(series))
        rows, wanted = rows_above_data_bar(file), choice.shape or choice.usual_shape or ()
        if rows and wanted[-2:] != array.shape[-2:]:
            array = array.cropped((*array.shape[:-2], rows, array.shape[-1]))
        return array


def _stacks(file: Any) -> dict[str, list[Any]]:
    """The series by number, less thumbnails. Pages that were saved one at a time make one stack."""
    own = [series for series in file.series if _lies_in(file, series)] or file.series
    largest = max(map(_pixels, own))
    grouped = defaultdict(list)
    for number, series in enumerate(own):
        page = series.keyframe
        loose = series.kind == "generic" or series.shape == page.shape
        if _pixels(series) == largest or not page.is_reduced:
            grouped[page.shape if loose else number].append(series)
    return {str(file.series.index(group[0])): group for group in grouped.values()}


def _lies_in(file: Any, series: Any) -> bool:
    """Each file of an OME set also lists the images of the others."""
    return series.kind != "ome" or any(plane is None or plane.parent is file for plane in series)


def _chosen(path: Path, stacks: dict[str, list[Any]], choice: Choice) -> str:
    """The first, unless another is as large."""
    sizes = {key: sum(map(_voxels, group)) for key, group in stacks.items()}
    widest = max(_pixels(group[0]) for group in stacks.values())
    first, *others = [key for key, size in sizes.items() if size >= widest / 2]
    if choice.key is not None or any(sizes[key] >= sizes[first] for key in others):
        return choice.among(path, list(stacks))
    if choice.fallback in others:
        return choice.fallback
    if others:
        warnings.warn(
            f"Only series {first} of {path} is read. For a smaller one, set `key` to "
            f"{' or '.join(others)}.",
            stacklevel=2,
        )
    return first


def _pixels(series: Any) -> int:
    return series.keyframe.imagelength * series.keyframe.imagewidth


def _voxels(series: Any) -> int:
    return series.size // series.keyframe.samplesperpixel


def _of_series(name: str, file: Any, series: Any) -> SourceArray:
    path, page, shape = Path(file.filehandle.path), series.keyframe, tuple(series.shape)
    if page.parent is file and tiff_pages.is_one_block(series):
        dtype = series.dtype.newbyteorder(file.byteorder)
        return Binary(path, shape, dtype, series.dataoffset).as_array(name)
    check_size(f"A page of {name}", page.shape, series.dtype, "Save it without compression.")
    if any(plane is None for plane in series):
        raise ValueError("planes that its metadata lists are missing")
    # The axes that count pages come first.
    counting = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) == page.size)
    within, numbers = file.series.index(series), np.arange(len(series))
    if series.kind in tiff_pages.PLAIN and not any(plane.is_subifd for plane in series):
        # To find this series again, each piece would compare all pages of the file.
        within, numbers = None, np.array([plane.index for plane in series])
    take = partial(_take, path, within, numbers.reshape(shape[:counting]), shape[counting:])
    parts = {Path(plane.parent.filehandle.path) for plane in series}
    return SourceArray(name, shape, series.dtype, take, parts=tuple(sorted(parts - {path})))


def _of_pages(name: str, file: Any, group: list[Any]) -> SourceArray:
    page = group[0].keyframe
    numbers = sorted(plane.index for series in group for plane in series)
    for number in set(range(numbers[0], numbers[-1])) - set(numbers):
        if not file.pages[number].aspage().is_reduced:
            raise ValueError(f"its page {number + 1} differs in size or colours from the others")
    check_size(f"A page of {name}", page.shape, page.dtype, "Save smaller pages.")
    take = partial(_take, Path(file.filehandle.path), None, np.array(numbers), page.shape)
    dtype = np.result_type(*(series.dtype for series in group))
    return SourceArray(name, (len(numbers), *page.shape), dtype, take)


def _take(
    path: Path, series: int | None, numbers: np.ndarray, page: tuple[int, ...], index: Index
) -> np.ndarray:
    index = padded(index, numbers.ndim + len(page))
    wanted = numbers[index[: numbers.ndim]]
    keys = tuple(wanted.ravel().tolist())
    # A large lone page is cut into several pieces, so it is kept between them.
    pages = _pages(path, series, keys) if numbers.ndim else decoded(_pages, path, series, keys)
    within = (*padded((), numbers.ndim), *index[numbers.ndim :])
    return pages.reshape(*wanted.shape, *page)[within]


def _pages(path: Path, series: int | None, keys: tuple[int, ...]) -> np.ndarray:
    with _open(path) as file:
        pages = file.pages if series is None else file.series[series]
        planes = [pages[key] for key in keys]
        for key, plane in zip(keys, planes, strict=True):
            tiff_pages.require_whole(plane, key + 1)
        if series is None or pages.kind in tiff_pages.EDITABLE:
            return tiff_pages.decode_each(planes)
        return file.asarray(key=keys, series=series, maxworkers=1)


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    """Of a stack that is cut short, tifffile only logs an error and gives the first pages."""
    import tifffile

    faults: list[str] = []
    thread = threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.thread != thread:
            return True
        # A bad tag of a microscope's own harms no pixel.
        if "TiffTag" not in (message := record.getMessage()) and (
            record.levelno >= logging.ERROR or "fail" in message or "missing" in message
        ):
            faults.append(message.rpartition("> ")[2].partition(". Missing data")[0])
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(note)
    try:
        with tifffile.TiffFile(path) as file:
            if not len(file.pages):
                raise ValueError("it has no page")
            # The program around us may have turned that log off.
            file.filehandle.seek(file.pages.next_page_offset or 0)
            if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
                raise ValueError("its list of pages is cut short")
            yield file
    except RuntimeError as error:
        if "incompatible keyframe" not in str(error):
            raise
        raise Unsuitable(tiff_pages.UNLIKE.format("a page", "size or layout")) from None
    finally:
        logger.removeFilter(note)
    if faults:
        raise ValueError(faults[0])
