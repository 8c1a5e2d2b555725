"""NIfTI. Its axes i, j, k are x, y, z, however its affine would turn them."""

import gzip
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.data.formats.axes import by_axes
from mkscale.data.formats.base import Index, SourceArray, Take, Unsuitable
from mkscale.data.formats.binary import Binary, chunks_of
from mkscale.data.formats.choice import Choice
from mkscale.data.formats.turns import Turn


def open_nifti(path: Path, choice: Choice) -> SourceArray:
    import nibabel

    choice.without_picks().refuse_key(path)
    image: Any = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Pair):
        raise Unsuitable("it holds values on a surface, as CIFTI does. Export a grid of voxels")
    stored, unit = image.dataobj, image.header.get_xyzt_units()[0]
    unpacker = (_unzipped,) if path.suffix.lower() == ".gz" else ()
    binary = Binary(path.absolute(), stored.shape, stored.dtype, stored.offset, "F", unpacker)
    array = binary.as_array(str(path))
    if (stored.slope, stored.inter) != (1, 0):
        take = partial(_scaled, binary, stored.slope, stored.inter)
        array = replace(array, dtype=np.dtype(float), take=take)
    # Without either form, nibabel makes up an affine that flips x.
    stated = image.header["sform_code"] or image.header["qform_code"]
    array = replace(array, turn=Turn.of(image.affine.T[: array.ndim]) if stated else Turn())
    sizes = {
        axis: (size, unit) for axis, size in zip("xyz", image.header.get_zooms(), strict=False)
    }
    return by_axes(array, "xyztc??"[: array.ndim], choice, sizes)


def _unzipped(path: Path) -> Iterator[bytes]:
    return chunks_of(gzip.open(path))


def _scaled(take: Take, slope: float, intercept: float, index: Index) -> np.ndarray:
    """The header has the slope in float32, by which a label 1 would become 1.00000006."""
    values = take(index).astype(float) * slope + intercept
    rounding = np.minimum(2e-7 * (abs(values) + abs(intercept)), abs(slope) / 10)
    return np.where(abs(values - values.round()) <= rounding, values.round(), values)
