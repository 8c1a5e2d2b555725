"""Bare values, whose layout only the user knows."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from mkscale.errors import InputError
from mkscale.io.formats.base import Binary, StoredArray
from mkscale.io.options import ReadOptions

_TYPES_BY_BYTES = {1: "uint8", 2: "uint16", 4: "float32", 8: "float64"}


def open_raw(path: Path, options: ReadOptions) -> StoredArray:
    """Open a file whose length must fit exactly, since nothing else can show a wrong option."""
    options.refuse_key(path)
    size, dtype = path.stat().st_size, np.dtype(options.dtype or options.expected.dtype or np.uint8)
    if not (given := options.known_shape):
        raise InputError(
            f"{path} has {size:,} bytes and no header. Set `shape` to its z,y,x, in which x "
            "changes fastest, and `dtype` unless it is uint8."
        )
    ways = [given, given[-2:]]  # It may be one slice of the volume.
    for shape in ways:
        if size == math.prod(shape) * dtype.itemsize:
            array = Binary(path.absolute(), shape, dtype).as_array(str(path))
            return replace(array, is_structure=True, is_image=True)
    voxels = math.prod(given)
    likely = None if size % voxels else _TYPES_BY_BYTES.get(size // voxels)
    raise InputError(
        f"{path} has {size:,} bytes, but {'×'.join(map(str, given))} values of {dtype} take "
        f"{voxels * dtype.itemsize:,}. Correct `shape` or `dtype`"
        + (f": {likely} would fit." if likely else ", or copy it again if it is cut short.")
    )
