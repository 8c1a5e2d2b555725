"""TIFF images and stacks, in the dialects of ImageJ, OME and several microscopes.

tifffile often takes a page's tags to be those of the first, so each page is checked by its own.
"""

import logging
import math
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from mkscale.errors import InputError
from mkscale.io.formats.base import (
    AxisSizes,
    Binary,
    Index,
    Orientation,
    StoredArray,
    Unsuitable,
    by_axes,
    check_size,
    decoded,
    padded,
)
from mkscale.io.options import ReadOptions, picks_in

_MOST_CHANNELS = 4
# Programs write these for a screen or a printer, whatever the picture shows.
_DOTS_PER_INCH = (1, 25.4, 72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200)
_RESOLUTION_UNITS = {2: ("mm", 25.4), 3: ("µm", 1e4), 4: ("µm", 1e3), 5: ("µm", 1)}
# For each value of the Orientation tag, where the stored x and y run in the picture as shown.
_ORIENTATIONS = {
    2: [(-1, 0), (0, 1)],
    3: [(-1, 0), (0, -1)],
    4: [(1, 0), (0, -1)],
    5: [(0, 1), (1, 0)],
    6: [(0, 1), (-1, 0)],
    7: [(0, -1), (-1, 0)],
    8: [(0, -1), (1, 0)],
}
_PLAIN = ("generic", "uniform")
# People replace single pages in these kinds of series. Of a microscope's own, tifffile knows best.
_EDITABLE = (*_PLAIN, "imagej", "ome", "shaped")
_UNLIKE = (
    "{} differs from the first in {}, though the description calls them alike. "
    "Save all pages in one way"
)


def open_tiff(path: Path, options: ReadOptions) -> StoredArray:
    with _open(path) as file:
        # tifffile sorts unlike pages into series in a time that grows with their count squared.
        file.is_uniform = _is_uniform(file)
        stacks = _stacks(file)
        key = _chosen(path, stacks, options.without_picks())
        name = str(path) if len(stacks) == 1 else f"Series {key} of {path}"
        series, *appended = stacks[key]
        if appended or (series.kind == "generic" and len(series) > 1 and len(stacks) > 1):
            array = _of_pages(name, file, stacks[key])
            letters = f"I{series.keyframe.axes}"
        else:
            array, letters = _of_series(name, file, series), series.axes
        array = replace(
            array,
            inverted=_is_inverted(series.keyframe),
            orientation=_orientation_of(series.keyframe),
            is_calibrated="cf" in (file.imagej_metadata or {}),
        )
        axes = _axes_of(name, series, letters, array.shape, options)
        _check_pages(stacks[key], has_channels="c" in axes)
        _warn_of_smaller_pages(name, series)
        array = by_axes(array, axes, options, _voxel_sizes(series))
        if (rows := _rows_above_data_bar(file)) and options.known_shape[-2:] != array.shape[-2:]:
            return array.view(range(array.ndim), {array.ndim - 2: range(rows)})
        return array


def _stacks(file: Any) -> dict[str, list[Any]]:
    """Return the series by number, less thumbnails. Pages saved one by one make one stack."""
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
    # Each file of an OME set also lists the images of the others.
    return series.kind != "ome" or any(plane is None or plane.parent is file for plane in series)


def _chosen(path: Path, stacks: dict[str, list[Any]], options: ReadOptions) -> str:
    """Choose the first stack, unless another is as large or the options name one."""
    sizes = {key: sum(map(_voxels, group)) for key, group in stacks.items()}
    widest = max(_pixels(group[0]) for group in stacks.values())
    first, *others = [key for key, size in sizes.items() if size >= widest / 2]
    if options.key is not None or any(sizes[key] >= sizes[first] for key in others):
        return options.choose_key(path, list(stacks))
    if options.expected.key in others:
        return options.expected.key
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


def _of_series(name: str, file: Any, series: Any) -> StoredArray:
    """Return one series as an array, which is mapped if it is stored in one block."""
    path, page, shape = Path(file.filehandle.path), series.keyframe, tuple(series.shape)
    if page.parent is file and _is_one_block(series):
        dtype = series.dtype.newbyteorder(file.byteorder)
        return Binary(path, shape, dtype, series.dataoffset).as_array(name)
    check_size(f"A page of {name}", page.shape, series.dtype, "Save it without compression.")
    if any(plane is None for plane in series):
        raise ValueError("planes that its metadata lists are missing")
    # The axes that count pages come first.
    counting = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) == page.size)
    within, numbers = file.series.index(series), np.arange(len(series))
    if series.kind in _PLAIN and not any(plane.is_subifd for plane in series):
        # To find this series again, each piece would compare all pages of the file.
        within, numbers = None, np.array([plane.index for plane in series])
    take = partial(_take, path, within, numbers.reshape(shape[:counting]), shape[counting:])
    parts = {Path(plane.parent.filehandle.path) for plane in series}
    return StoredArray(name, shape, series.dtype, take, parts=tuple(sorted(parts - {path})))


def _of_pages(name: str, file: Any, group: list[Any]) -> StoredArray:
    """Return the pages of several series as one stack, in their order in the file."""
    page = group[0].keyframe
    numbers = sorted(plane.index for series in group for plane in series)
    for number in set(range(numbers[0], numbers[-1])) - set(numbers):
        if not file.pages[number].aspage().is_reduced:
            raise ValueError(f"its page {number + 1} differs in size or colours from the others")
    check_size(f"A page of {name}", page.shape, page.dtype, "Save smaller pages.")
    take = partial(_take, Path(file.filehandle.path), None, np.array(numbers), page.shape)
    dtype = np.result_type(*(series.dtype for series in group))
    return StoredArray(name, (len(numbers), *page.shape), dtype, take)


def _take(
    path: Path, series: int | None, numbers: np.ndarray, page: tuple[int, ...], index: Index
) -> np.ndarray:
    """Read pages by their `numbers`, which count within a `series`, or else within the file."""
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
            _require_whole(plane, key + 1)
        # A fault that tifffile logs in a thread of its own would not be traced to this file.
        if series is not None and pages.kind not in _EDITABLE:
            return file.asarray(key=keys, series=series, maxworkers=1)
        arrays = [page.asarray(maxworkers=1) for page in _tagged(planes)]
        return np.stack(arrays) if len(arrays) > 1 else arrays[0]  # A lone page may be huge.


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    """Open a file, and raise what tifffile only logs, as it does for a stack that is cut short."""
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
        raise Unsuitable(_UNLIKE.format("a page", "size or layout")) from None
    finally:
        logger.removeFilter(note)
    if faults:
        raise ValueError(faults[0])


def _is_uniform(file: Any) -> bool:
    """Tell whether all pages are alike. tifffile compares only three with the first."""
    if file.is_imagej or file.is_ome or file.is_shaped or not file.is_uniform:
        return False
    file.pages.cache = True  # Their tags are needed again.
    return all(page.hash == file.pages.first.hash for page in _tagged(file.pages))


def _is_one_block(series: Any) -> bool:
    """Tell whether the pages' values follow one another without a gap."""
    if series.dataoffset is None or series.is_multifile:
        return False
    last = series[-1]  # tifffile looks at only two pages, and a long tag between them misleads it.
    return last.dataoffsets[0] == series.dataoffset + (len(series) - 1) * series.keyframe.nbytes


def _check_pages(group: list[Any], *, has_channels: bool) -> None:
    """Refuse or warn of unlike pages in the series that make one stack."""
    usual, odd_pages = _traits(group[0].keyframe, has_channels), dict[str, str]()
    for series in group:
        # One block of values was written at once, so its pages are alike.
        may_differ = series.kind in _EDITABLE and not _is_one_block(series)
        for page in _tagged(series if may_differ else [series.keyframe]):
            place = f"{page.index + 1} of {page.parent.filename}"
            if (page.shape, page.dtype) != (series.keyframe.shape, series.keyframe.dtype):
                raise Unsuitable(_UNLIKE.format(f"page {place}", "size or type"))
            for trait, value in _traits(page, has_channels).items():
                if value != usual[trait]:
                    odd_pages.setdefault(trait, place)
    for trait, place in odd_pages.items():
        warnings.warn(
            f"Page {place} differs from the first in {trait}. All are read as stored, so check "
            "that they fit together, with the same value for each phase.",
            stacklevel=2,
        )


def _warn_of_smaller_pages(name: str, series: Any) -> None:
    # tifffile takes pages of a half, a third or a quarter of the size for a pyramid's.
    for level in series.levels[1:]:
        page = level.keyframe
        if series.kind == "generic" and not (page.is_reduced or page.is_subifd):
            warnings.warn(
                f"Page {page.index + 1} of {name} is smaller than the first, so it and any like "
                "it are left out as previews. If they are slices, resample them to one size.",
                stacklevel=2,
            )


def _require_whole(plane: Any, number: int) -> None:
    spans = list(zip(plane.dataoffsets, plane.databytecounts, strict=True))
    if not all(map(all, spans)):
        raise ValueError(f"part of its page {number} was never written")
    if max(map(sum, spans)) > plane.parent.filehandle.size:
        raise ValueError(f"it is cut short in its page {number}")


def _traits(page: Any, has_channels: bool) -> dict[str, object]:
    has_palette = page.photometric == 3 and not has_channels  # Channels have their own.
    return {
        "whether 0 is shown as white": _is_inverted(page),
        "its palette": np.asarray(page.colormap).tolist() if has_palette else None,
        "its type of values": page.dtype,
        "its Orientation tag": _orientation_of(page),
    }


def _tagged(planes: Iterable[Any]) -> Iterator[Any]:
    """Yield each page with its own tags, and keep its file open, even another of an OME set."""
    for plane in planes:
        handle = plane.parent.filehandle
        with handle if handle.closed else nullcontext():
            handle.open()
            yield plane if plane.is_virtual else plane.aspage()


def _axes_of(
    name: str, series: Any, letters: str, shape: tuple[int, ...], options: ReadOptions
) -> str:
    """Translate tifffile's letters for the axes into those of AXIS_NAMES."""
    page = series.keyframe
    # Microscopes have axes of positions, angles and the like, which are no more depth than time is.
    other = "?" if "Z" in letters or series.kind == "shaped" else "c" if "T" in letters else "t"
    known = {letter: letter.lower() for letter in "TZYXCS"} | {"I": "?", "Q": "?"}
    axes = "".join(known.get(letter, other) for letter in letters)
    if "s" in axes and page.photometric not in (0, 1, 2) and page.compression != 7:  # 7 is JPEG.
        raise Unsuitable(f"its colours are {page.photometric.name}. Save it as grey or RGB")
    if "c" in picks_in(options.key) or ("s" in axes and "c" in picks_in(options.expected.key)):
        return axes if "c" in axes else axes.replace("s", "c")
    long = [(letter, size) for letter, size in zip(axes, shape, strict=True) if size > 1]
    if options.shape == tuple(size for _, size in long) and axes.endswith("yxs"):
        return axes[:-3] + "?yx"  # tifffile takes a last axis of 3 or 4 for colours.
    if series.kind == "shaped" and axes.endswith("syx"):
        if not options.known_shape:
            warnings.warn(
                f"{name} has {shape[-3]} planes of colour, but tifffile also saves slices so. "
                f"They are read as slices: set `shape` to {','.join(map(str, shape[-3:]))} to "
                "confirm that, or `key` to channel=0 for one colour.",
                stacklevel=2,
            )
        return axes.replace("s", "?")
    if dict(long).get("s", 0) > _MOST_CHANNELS:
        return axes.replace("s", "c")
    if "c" in dict(long) and _channels_are_depth(name, series, long, options):
        return axes.replace("z", "?").replace("c", "?")
    return axes


def _channels_are_depth(
    name: str, series: Any, long: list[tuple[str, int]], options: ReadOptions
) -> bool:
    """Tell whether the channels are slices, which tifffile saves so if it is given no axes."""
    letters = "".join(letter for letter, _ in long).removesuffix("s")
    count, *page = grid = [size for _, size in long[letters.index("c") : len(letters)]]
    look_real = count <= _MOST_CHANNELS or _has_real_channels(series)
    if letters != "cyx":  # It may be a stack of such volumes.
        return letters.endswith("cyx") and options.shape == tuple(grid) and not look_real
    if options.known_shape == tuple(grid) or options.shape == tuple(page) or not look_real:
        return True
    if "c" in picks_in(options.expected.key):
        return False
    raise InputError(
        f"{name} says that it has {count} channels. Set `key` to channel=0 or another, for the "
        f"one with the phases; or if they are slices, `shape` to {','.join(map(str, grid))}."
    )


def _has_real_channels(series: Any) -> bool:
    """Tell whether the channels have names or colours, as those that someone meant do."""
    notes = series.parent.imagej_metadata or {}
    # The mode "composite" proves nothing, since it is tifffile's default. ImageJ adds Ranges to it.
    if "LUTs" in notes or "Ranges" in notes or notes.get("mode") == "color":
        return True
    return any("Name" in channel.attrib for channel in _ome_pixels(series).findall("{*}Channel"))


def _is_inverted(page: Any) -> bool:
    if page.photometric == 3 and page.colormap is not None:  # It has a palette.
        red, green, blue = page.colormap
        return bool((red == green).all() and (red == blue).all() and red[0] == red.max() > 0)
    return page.photometric == 0


def _orientation_of(page: Any) -> Orientation:
    directions = _ORIENTATIONS.get(page.tags.valueof("Orientation"))
    return Orientation.of(directions) if directions else Orientation()


def _rows_above_data_bar(file: Any) -> int | None:
    """Return how many rows an FEI microscope scanned, if it drew its settings below them."""
    image, page = (file.fei_metadata or {}).get("Image", {}), file.pages.first
    rows, columns = image.get("ResolutionY", 0), image.get("ResolutionX")
    return rows if columns == page.imagewidth and 0 < rows < page.imagelength else None


def _voxel_sizes(series: Any) -> AxisSizes:
    file, page = series.parent, series.keyframe
    if series.kind == "ome":
        pixels = _ome_pixels(series).attrib
        fields = {axis: f"PhysicalSize{axis.upper()}" for axis in "zyx"}
        return {
            axis: (float(pixels[field]), pixels.get(f"{field}Unit", "µm"))
            for axis, field in fields.items()
            if field in pixels
        }
    if scan := (file.fei_metadata or {}).get("Scan", {}):
        sides = {"y": "PixelHeight", "x": "PixelWidth"}
        return {axis: (scan.get(side, 0) * 1e9, "nm") for axis, side in sides.items()}
    if zeiss := (file.sem_metadata or {}).get("ap_image_pixel_size"):
        return dict.fromkeys("yx", zeiss[1:])
    return _by_resolution(page, file.imagej_metadata or (file.shaped_metadata or [{}])[0])


def _by_resolution(page: Any, notes: dict[str, Any]) -> AxisSizes:
    """Return the voxel's size from the resolution. ImageJ's `notes` add the unit and the depth."""
    across, down = page.resolution
    # A script may have saved anything under these names.
    notes = {key: note for key, note in notes.items() if isinstance(note, str) or "unit" not in key}
    unit, scale = notes.get("unit"), 1.0
    # Micro-Manager gives ImageJ a unit, but its resolution in centimetres.
    if page.resolutionunit in _RESOLUTION_UNITS and (not unit or page.resolutionunit == 3):
        unit, scale = _RESOLUTION_UNITS[page.resolutionunit]
    if not (across and down) or (across == down and _is_for_print(across / scale, unit, notes)):
        return {}
    sizes = {"x": (scale / across, unit), "y": (scale / down, notes.get("yunit", unit))}
    # ImageJ leaves out a depth of 1, but also has that where none was ever set.
    depth = notes.get("spacing", 1 if unit and across == down == 1 else None)
    if isinstance(depth, Real) and (scale == 1 or "unit" in notes):
        sizes["z"] = abs(float(depth)), notes.get("zunit", notes.get("unit", unit))
    return sizes


def _is_for_print(per_unit: float, unit: str | None, notes: dict[str, Any]) -> bool:
    if "unit" in notes:
        return unit == "inch" and "spacing" not in notes  # A printed page has no depth.
    if not unit:
        return "spacing" not in notes
    dots = per_unit * (25.4 if unit == "mm" else 25_400)
    return any(math.isclose(dots, usual, rel_tol=0.01) for usual in _DOTS_PER_INCH)


def _ome_pixels(series: Any) -> ElementTree.Element:
    file = series.parent
    if series.kind != "ome":
        return ElementTree.Element("Pixels")
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
    return images[file.series.index(series)]
