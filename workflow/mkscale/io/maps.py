"""Maps: a value for each tile of one scan, as a TIFF that ImageJ shows at the scan's scale."""

import warnings
from collections.abc import Mapping
from fractions import Fraction
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.errors import InputError
from mkscale.io.inspection import Slice
from mkscale.io.outputs import MAP_MARK
from mkscale.io.source import Source
from mkscale.io.tiling import Scan, spelled
from mkscale.spacing import Spacing

_MOST_IN_FRACTION = 2**31 - 1  # A TIFF's resolution is a ratio of two 32-bit numbers.
_SHOWN_PERCENTILES = (1, 99)  # A few wild values must not wash out the rest.


def require_mappable(source: Source) -> None:
    """Refuse a source that can have no map, before the work starts."""
    first = source.scans[0]
    if (count := sum(scan.structures for scan in source.scans)) > 1:
        stacking = ""
        if len(first.grid) == 2:
            stacking = f" If they are its slices, set `shape` to {spelled((count, *first.grid))}."
        raise InputError(
            f"A map is of one scan, but {source.name} holds {count:,} structures. Name one, or "
            f"write a .csv file.{stacking}"
        )
    pixel = _pixel(source)
    if not all(1 / _MOST_IN_FRACTION < size < _MOST_IN_FRACTION for size in pixel):
        raise InputError(f"A TIFF cannot state pixels of {pixel}. Give `spacing` in another unit.")
    if source.spacing and len(source.spacing) < len(first.grid) and not source.scan_spacing:
        warnings.warn(
            f"{source.name} has pixels of {source.spacing}, but no depth, so the map takes its "
            "slices to be as thick as a pixel is wide. Set `spacing` to the size along z, y and x.",
            stacklevel=2,
        )


def write_map(path: Path, source: Source, layers: Mapping[str, np.ndarray]) -> None:
    """Write a map. Each layer has a value for each sample, and becomes a channel of its name."""
    import tifffile

    scan, pixel = source.scans[0], _pixel(source)
    depth, height, width = (1, *scan.tiles_by_axis)[-3:]
    channels = np.stack([_on_tiles(source, values) for values in layers.values()])
    ranges = [_display_range(channel) for channel in channels]
    metadata = {
        MAP_MARK[0]: MAP_MARK[1],
        "axes": "ZCYXS",  # Without S, tifffile would take a width of 1 for one colour.
        "mode": "grayscale",  # One layer is shown at a time, and not an overlay of all.
        **_calibration(scan, pixel),
        "min": ranges[0][0],
        "max": ranges[0][1],
        "Labels": list(layers) * depth,
    }
    if len(layers) > 1:
        metadata["Ranges"] = [end for ends in ranges for end in ends]
    tifffile.imwrite(
        path,
        channels.reshape(-1, depth, height, width, 1).swapaxes(0, 1),
        imagej=True,
        ome=False,
        photometric="minisblack",
        resolution=(_per_unit(pixel[-1]), _per_unit(pixel[-2])),
        metadata=metadata,
    )


def map_slices(source: Source, values: np.ndarray) -> list[Slice]:
    """Return an image's map, or a volume's middle slices, in the scan's coordinates."""
    scan, pixel = source.scans[0], _pixel(source)
    image, unit = np.ma.masked_invalid(_on_tiles(source, values)), pixel.unit or "units"
    sizes, names = np.multiply(scan.tiles_by_axis, pixel), "zyx"[-image.ndim :]
    starts = (np.divide(scan.tile, scan.stride) - 1) / 2 * pixel
    slices = []
    for down, across in reversed(list(combinations(range(image.ndim), 2))):
        title, plane = "", image
        for axis in set(range(image.ndim)) - {down, across}:
            plane = image.take(middle := image.shape[axis] // 2, axis)
            title = f"{names[axis]} = {starts[axis] + (middle + 0.5) * pixel[axis]:.4g} {unit}"
        labels = f"{names[down]} ({unit})", f"{names[across]} ({unit})"
        extent, corner = (sizes[down], sizes[across]), (starts[down], starts[across])
        slices.append(Slice(title, plane, labels, extent, corner))
    return slices


def describe_map(source: Source) -> str:
    """Return the number and the size of the map's pixels, in words."""
    return f"{'×'.join(map(str, source.scans[0].tiles_by_axis))} pixels of {_pixel(source)}"


def _on_tiles(source: Source, values: np.ndarray) -> np.ndarray:
    """Arrange the samples' values as their tiles lie, with NaN for a tile that is dropped."""
    scan = source.scans[0]
    image = np.full(scan.tiles, np.nan, np.float32)
    image[slice(None) if source.kept is None else source.kept] = values
    return image.reshape(scan.tiles_by_axis)


def _pixel(source: Source) -> Spacing:
    """Return the size of the map's pixel along each of the scan's axes."""
    stride = source.scans[0].stride
    voxel = source.scan_spacing or source.spacing or Spacing([1, 1], "voxels")
    sizes = (voxel[-1], *voxel)[-len(stride) :]
    return Spacing((float(f"{size:.12g}") for size in np.multiply(sizes, stride)), voxel.unit)


def _calibration(scan: Scan, pixel: Spacing) -> dict[str, Any]:
    # The description is ASCII, and only some versions of tifffile escape other letters.
    unit = (pixel.unit or "unknown").replace("µ", "u").replace("Å", "angstrom")
    notes: dict[str, Any] = {"unit": unit.encode("ascii", "replace").decode()}
    if len(pixel) == 3:
        notes["spacing"] = pixel[0]
    # ImageJ has pixel i begin at (i - origin) pixels, and its middle is to be the tile's.
    for axis, side, step in zip("xyz", scan.tile[::-1], scan.stride[::-1], strict=False):
        notes[f"{axis}origin"] = (step - side) / (2 * step)
    return notes


def _per_unit(size: float) -> tuple[int, int]:
    ratio = (1 / Fraction(size)).limit_denominator(int(_MOST_IN_FRACTION * min(1, size)))
    return ratio.numerator, ratio.denominator


def _display_range(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0, 1
    low, high = map(float, np.percentile(finite, _SHOWN_PERCENTILES, method="nearest"))
    if low == high:  # Nearly all are alike, so the few others are what there is to see.
        low, high = float(finite.min()), float(finite.max())
    if low < high:
        return low, high
    margin = (abs(low) or 1) / 2
    return low - margin, high + margin
