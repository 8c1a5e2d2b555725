"""NIfTI. Its axes i, j, k are x, y, z, however its affine would turn them."""

import gzip
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.io.formats.base import (
    Binary,
    Index,
    Orientation,
    StoredArray,
    Take,
    Unsuitable,
    by_axes,
    unzipped,
)
from mkscale.io.options import ReadOptions

_UNITS = {1: "m", 2: "mm", 3: "µm"}


def open_nifti(path: Path, options: ReadOptions) -> StoredArray:
    import nibabel  # Workers load this module for `_scaled`, and need no more.

    options.without_picks().refuse_key(path)
    image: Any = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Pair):
        raise Unsuitable("it holds values on a surface, as CIFTI does. Export a grid of voxels")
    # nibabel's get_xyzt_units refuses a unit of time that it does not know.
    stored, unit = image.dataobj, _UNITS.get(int(image.header["xyzt_units"]) % 8)
    unpacker = (unzipped, 0, gzip.open) if path.suffix.lower() == ".gz" else ()
    binary = Binary(path.absolute(), stored.shape, stored.dtype, stored.offset, "F", unpacker)
    array = binary.as_array(str(path))
    if (stored.slope, stored.inter) != (1, 0):
        take = partial(_scaled, binary, stored.slope, stored.inter)
        array = replace(array, dtype=np.dtype(float), take=take)
    # Without either form, nibabel makes up an affine that flips x.
    stated = image.header["sform_code"] or image.header["qform_code"]
    orientation = Orientation.of(image.affine.T[: array.ndim]) if stated else Orientation()
    array = replace(array, orientation=orientation)
    sizes = {axis: (size, unit) for axis, size in zip("xyz", _voxel(image), strict=False)}
    return by_axes(array, "xyztc??"[: array.ndim], options, sizes)


def _voxel(image: Any) -> np.ndarray:
    """Return the sform's steps, unless they are the ones of a placeholder, and else pixdim."""
    pixdim = np.array(image.header.get_zooms()[:3])
    steps = np.linalg.norm(image.header.get_sform()[:3, : len(pixdim)], axis=0)
    is_stated = image.header["sform_code"] and steps.all() and not np.allclose(steps, 1)
    # Where both agree, pixdim is free of the rounding of a turn.
    return steps if is_stated and not np.allclose(steps, pixdim, atol=0) else pixdim


def _scaled(take: Take, slope: float, intercept: float, index: Index) -> np.ndarray:
    values = take(index).astype(float) * slope + intercept
    # The header has the slope in float32, by which a label 1 would become 1.00000006.
    rounding = np.minimum(2e-7 * (abs(values) + abs(intercept)), abs(slope) / 10)
    return np.where(abs(values - values.round()) <= rounding, values.round(), values)
