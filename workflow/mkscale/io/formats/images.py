"""PNG, BMP and JPEG."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import BmpImagePlugin, Image, ImageOps, JpegImagePlugin, PngImagePlugin

from mkscale.io.formats.base import (
    StoredArray,
    Unsuitable,
    at_once,
    brightness,
    by_axes,
    check_size,
)
from mkscale.io.options import ReadOptions, picks_in

_GREY_TYPES = {"1": "u1", "L": "u1", "I;16": "u2"}
_ORIENTATION, _ON_ITS_SIDE = 0x0112, (5, 6, 7, 8)  # in EXIF


def open_picture(path: Path, options: ReadOptions) -> StoredArray:
    options.without_picks().refuse_key(path)
    with _open(path) as image:
        if getattr(image, "n_frames", 1) > 1:
            raise Unsuitable("it is an animation. Save its frames as a TIFF stack")
        turned = image.format == "JPEG" and image.getexif().get(_ORIENTATION) in _ON_ITS_SIDE
        shape = image.size if turned else image.size[::-1]
        dtype, inverted = np.dtype(_GREY_TYPES.get(image.mode, "f8")), _is_inverted(image)
        colours = np.dtype("u2" if _has_16_bit_colours(image) else "u1")
        bands = len(image.getbands()) if image.mode in ("RGB", "RGBA") else 0
    check_size(str(path), shape, dtype, "Save it as TIFF without compression, or in parts.")
    array = StoredArray(str(path), shape, dtype, at_once(_grey, path), inverted=inverted)
    if dtype == "f8":
        array = replace(array, colour_dtype=colours)
    if bands and "c" in picks_in(options.key) | picks_in(options.expected.key):
        array = replace(array, shape=(*shape, bands), take=at_once(_load, path))
    return by_axes(array, "yxc"[: array.ndim], options, {})


def _is_inverted(image: Any) -> bool:
    """Tell whether it has the palette of ImageJ's masks, which store what its TIFFs do."""
    ramp = bytes(level for level in range(255, -1, -1) for _ in range(3))
    return image.mode == "P" and bytes(image.palette.palette) == ramp


def _has_16_bit_colours(image: Any) -> bool:
    return image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in image.tile[0][3]


def _open(path: Path) -> Any:
    # Image.open would refuse a large mosaic by a limit of its own.
    with path.open("rb") as file:
        start = file.read(2)
    kinds: dict[bytes, Any] = {
        b"\x89P": PngImagePlugin.PngImageFile,
        b"BM": BmpImagePlugin.BmpImageFile,
        b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    }
    return kinds.get(start, Image.open)(path)


def _grey(path: Path) -> np.ndarray:
    pixels = _load(path)
    return pixels if pixels.ndim == 2 else brightness(pixels)


def _load(path: Path) -> np.ndarray:
    with _open(path) as image:
        if _has_16_bit_colours(image):  # Pillow would keep only 8 bits of each.
            import imagecodecs

            return np.asarray(imagecodecs.png_decode(path.read_bytes()))
        if image.format == "JPEG":
            ImageOps.exif_transpose(image, in_place=True)
        # A palette's order can differ from file to file, so its colours count.
        mode = {"1": "L", "P": "RGBA", "PA": "RGBA", "CMYK": "RGB"}.get(image.mode)
        return np.asarray(image.convert(mode) if mode and not _is_inverted(image) else image)
