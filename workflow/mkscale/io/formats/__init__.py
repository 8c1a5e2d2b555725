"""One array from a file of any format. Opening it reads as little as the format allows."""

import re
from collections.abc import Callable
from pathlib import Path

from mkscale.errors import InputError
from mkscale.io.formats.base import SourceArray, reading
from mkscale.io.formats.hdf5 import open_hdf5
from mkscale.io.formats.images import JPEG_SUFFIXES, open_picture
from mkscale.io.formats.matlab import open_matlab
from mkscale.io.formats.metaimage import open_metaimage
from mkscale.io.formats.nifti import open_nifti
from mkscale.io.formats.nrrd import open_nrrd
from mkscale.io.formats.numpy import open_npy, open_npz
from mkscale.io.formats.raw import open_raw
from mkscale.io.formats.text import TEXT_SUFFIXES, open_text
from mkscale.io.formats.tiff import open_tiff
from mkscale.io.formats.vti import open_vti
from mkscale.io.formats.zarr import is_zarr, open_zarr
from mkscale.io.options import Choice

Reader = Callable[[Path, Choice], SourceArray]

# These hold any arrays, and so perhaps targets.
ARRAY_FORMATS: dict[str, Reader] = {
    ".npy": open_npy,
    ".npz": open_npz,
    ".zarr": open_zarr,
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".dream3d"], open_hdf5),
    ".mat": open_matlab,
}
# Beside files of the other formats, these are often previews or copies for another program.
EXPORT_FORMATS: dict[str, Reader] = {
    **dict.fromkeys(JPEG_SUFFIXES, open_picture),
    ".raw": open_raw,
    **dict.fromkeys([".nrrd", ".nhdr"], open_nrrd),
    **dict.fromkeys([".mha", ".mhd"], open_metaimage),
    **dict.fromkeys([".nii", ".nii.gz"], open_nifti),
    ".vti": open_vti,
}
READERS: dict[str, Reader] = {
    **dict.fromkeys([".tif", ".tiff"], open_tiff),
    **dict.fromkeys([".png", ".bmp"], open_picture),
    **EXPORT_FORMATS,
    **ARRAY_FORMATS,
    **dict.fromkeys(TEXT_SUFFIXES, open_text),
}
SUFFIX_PATTERN = f"({'|'.join(map(re.escape, READERS))})"


def suffix_of(path: Path) -> str:
    if path.is_dir() and is_zarr(path):
        return ".zarr"
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def open_array(path: Path, choice: Choice) -> SourceArray:
    if not path.exists():
        raise InputError(f"{path} does not exist. Paths start from the working folder.")
    if suffix_of(path) not in READERS:
        raise InputError(
            f"{path} is of no known format ({' '.join(READERS)}). If it is bare values or HDF5, "
            "give it the suffix .raw or .h5."
        )
    with reading(str(path)):
        if path.is_file() and not path.stat().st_size:
            raise ValueError("it is empty")
        array = READERS[suffix_of(path)](path, choice)
    if array.dtype.kind not in "buif" or not array.shape or 0 in array.shape:
        raise InputError(
            f"{array.name} holds no numbers: its type is {array.dtype} and its shape {array.shape}."
        )
    return array
