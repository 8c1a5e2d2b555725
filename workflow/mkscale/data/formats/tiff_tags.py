"""What a TIFF's tags say of its axes and its voxels, in the dialects of its writers."""

import math
import warnings
from numbers import Real
from typing import Any
from xml.etree import ElementTree

from mkscale.data.formats.axes import AxisSizes
from mkscale.data.formats.base import Unsuitable
from mkscale.data.formats.choice import Choice, picks_in
from mkscale.data.formats.turns import Turn
from mkscale.errors import InputError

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


def axes_of(name: str, series: Any, letters: str, shape: tuple[int, ...], choice: Choice) -> str:
    """tifffile's letters as those of axes.py."""
    page = series.keyframe
    # Microscopes have axes of positions, angles and the like, which are no more depth than time is.
    other = "?" if "Z" in letters or series.kind == "shaped" else "c" if "T" in letters else "t"
    known = {letter: letter.lower() for letter in "TZYXCS"} | {"I": "?", "Q": "?"}
    axes = "".join(known.get(letter, other) for letter in letters)
    if "s" in axes and page.photometric not in (0, 1, 2) and page.compression != 7:  # 7 is JPEG.
        raise Unsuitable(f"its colours are {page.photometric.name}. Save it as grey or RGB")
    if "c" in picks_in(choice.key) or ("s" in axes and "c" in picks_in(choice.fallback)):
        return axes if "c" in axes else axes.replace("s", "c")
    long = [(letter, size) for letter, size in zip(axes, shape, strict=True) if size > 1]
    if choice.shape == tuple(size for _, size in long) and axes.endswith("yxs"):
        return axes[:-3] + "?yx"  # tifffile takes a last axis of 3 or 4 for colours.
    if series.kind == "shaped" and axes.endswith("syx"):
        if not (choice.shape or choice.usual_shape):
            warnings.warn(
                f"{name} has {shape[-3]} planes of colour, but tifffile also saves slices so. "
                f"They are read as slices: set `shape` to {','.join(map(str, shape[-3:]))} to "
                "confirm that, or `key` to channel=0 for one colour.",
                stacklevel=2,
            )
        return axes.replace("s", "?")
    if dict(long).get("s", 0) > _MOST_CHANNELS:
        return axes.replace("s", "c")
    if "c" in dict(long) and _channels_are_depth(name, series, long, choice):
        return axes.replace("z", "?").replace("c", "?")
    return axes


def _channels_are_depth(
    name: str, series: Any, long: list[tuple[str, int]], choice: Choice
) -> bool:
    """Given no axes, tifffile calls a volume's first axis channels in ImageJ and OME files."""
    letters = "".join(letter for letter, _ in long).removesuffix("s")
    count, *page = grid = [size for _, size in long[letters.index("c") : len(letters)]]
    if letters == "cyx" and (choice.shape or choice.usual_shape) == tuple(grid):
        return True
    if letters == "cyx" and choice.shape == tuple(page):
        return True
    named = _has_real_channels(series)
    if letters == "cyx" and (named or count <= _MOST_CHANNELS):
        if "c" in picks_in(choice.fallback):
            return False
        raise InputError(
            f"{name} says that it has {count} channels. Set `key` to channel=0 or another, for the "
            f"one with the phases; or if they are slices, `shape` to {','.join(map(str, grid))}."
        )
    stacked = choice.shape == tuple(grid) and letters.endswith("cyx") and count > _MOST_CHANNELS
    return letters == "cyx" or (stacked and not named)


def _has_real_channels(series: Any) -> bool:
    """Channels that someone meant have names or colours."""
    notes = series.parent.imagej_metadata or {}
    # The mode "composite" proves nothing, since it is tifffile's default. ImageJ adds Ranges to it.
    if "LUTs" in notes or "Ranges" in notes or notes.get("mode") == "color":
        return True
    return any("Name" in channel.attrib for channel in _ome_pixels(series).findall("{*}Channel"))


def is_inverted(page: Any) -> bool:
    if page.photometric == 3 and page.colormap is not None:  # It has a palette.
        red, green, blue = page.colormap
        return bool((red == green).all() and (red == blue).all() and red[0] == red.max() > 0)
    return page.photometric == 0


def turn_of(page: Any) -> Turn:
    directions = _ORIENTATIONS.get(page.tags.valueof("Orientation"))
    return Turn.of(directions) if directions else Turn()


def rows_above_data_bar(file: Any) -> int | None:
    """An FEI microscope draws its settings and a scale bar below the rows that it scanned."""
    image, page = (file.fei_metadata or {}).get("Image", {}), file.pages.first
    rows, columns = image.get("ResolutionY", 0), image.get("ResolutionX")
    return rows if columns == page.imagewidth and 0 < rows < page.imagelength else None


def voxel_sizes(series: Any) -> AxisSizes:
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
    """ImageJ's `notes` add the unit and the depth."""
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
