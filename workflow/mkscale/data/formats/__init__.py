"""One array from a file of any format. Opening it reads as little as the format allows."""

from collections.abc import Callable
from pathlib import Path

from mkscale.data.formats.base import Choice, SourceArray, reading
from mkscale.data.formats.hdf5 import open_hdf5
from mkscale.data.formats.images import open_picture
from mkscale.data.formats.matlab import open_matlab
from mkscale.data.formats.numpy_files import open_npy, open_npz
from mkscale.data.formats.text import TEXT_SUFFIXES, open_text
from mkscale.data.formats.tiff import open_tiff
from mkscale.data.formats.zarr_files import is_zarr, open_zarr
from mkscale.errors import InputError

_SINGLE_ARRAYS: dict[str, Callable[[Path], SourceArray]] = {
    ".npy": open_npy,
    **dict.fromkeys([".tif", ".tiff"], open_tiff),
    **dict.fromkeys([".png", ".bmp"], open_picture),
    **dict.fromkeys(TEXT_SUFFIXES, open_text),
}
_CONTAINERS: dict[str, Callable[[Path, Choice], SourceArray]] = {
    ".npz": open_npz,
    ".zarr": open_zarr,
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".dream3d"], open_hdf5),
    ".mat": open_matlab,
}
SUFFIXES = [*_SINGLE_ARRAYS, *_CONTAINERS]


def reader_of(path: Path) -> Callable[..., SourceArray]:
    suffix = ".zarr" if is_zarr(path) else path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is of no known format. The formats are {' '.join(SUFFIXES)}.")
    return _CONTAINERS[suffix] if suffix in _CONTAINERS else _SINGLE_ARRAYS[suffix]


def open_array(path: Path, choice: Choice) -> SourceArray:
    if not path.exists():
        raise InputError(f"{path} does not exist. Paths start from the working folder.")
    reader = reader_of(path)
    with reading(str(path)):
        if path.is_file() and not path.stat().st_size:
            raise ValueError("it is empty")
        if reader in _CONTAINERS.values():
            array = reader(path, choice)
        else:
            choice.refuse_key(path)
            array = reader(path)
    if array.dtype.kind not in "buif" or not array.shape or 0 in array.shape:
        raise InputError(
            f"{array.name} holds no numbers: its type is {array.dtype} and its shape {array.shape}."
        )
    return array
