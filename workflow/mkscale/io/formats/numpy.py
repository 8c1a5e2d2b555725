"""NumPy's .npy and .npz. No pickle is ever loaded."""

import math
import struct
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from mkscale.io.formats.base import MOST_IN_MEMORY, Binary, StoredArray, chunks_of
from mkscale.io.options import ReadOptions


def open_npy(path: Path, options: ReadOptions) -> StoredArray:
    options.refuse_key(path)
    with path.open("rb") as file:
        return _after_header(path, file).as_array(str(path))


def open_npz(path: Path, options: ReadOptions) -> StoredArray:
    with zipfile.ZipFile(path) as archive:
        key = options.choose_key(path, _keys(archive))
        entry = archive.getinfo(f"{key}.npy")
        with archive.open(entry) as member:
            binary = _after_header(path, member)
    if entry.compress_type == zipfile.ZIP_STORED and binary.end > MOST_IN_MEMORY:
        binary = replace(binary, offset=_start_of(path, entry) + binary.offset)
    else:
        binary = replace(binary, unpacker=(_member, entry.filename))
    return binary.as_array(f"'{key}' in {path}")


def read_by_size(path: Path, size: int, wanted: Callable[[str, np.dtype], bool]) -> dict[str, Any]:
    """Read the arrays of `size` values that are `wanted` for their key and type."""
    found = {}
    with zipfile.ZipFile(path) as archive:
        for key in _keys(archive):
            shape, _, dtype = _header(archive.open(f"{key}.npy"))
            if math.prod(shape) != size or not wanted(key, dtype):
                continue
            if dtype.hasobject:
                warnings.warn(
                    f"'{key}' in {path} is a pickle, so it is not read and pairs no targets. "
                    "If it holds the samples' names, save it with .astype(str).",
                    stacklevel=2,
                )
            else:
                found[key] = np.lib.format.read_array(archive.open(f"{key}.npy"))
    return found


def _keys(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether the order is Fortran's, and the type."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _after_header(path: Path, file: IO[bytes]) -> Binary:
    shape, fortran, dtype = _header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects")
    return Binary(path.absolute(), shape, dtype, file.tell(), "F" if fortran else "C")


def _member(path: Path, name: str) -> Iterator[bytes]:
    with zipfile.ZipFile(path) as archive:
        yield from chunks_of(archive.open(name))


def _start_of(path: Path, entry: zipfile.ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(entry.header_offset + 26)  # the lengths of the name and the extra field
        return entry.header_offset + 30 + int(sum(struct.unpack("<2H", file.read(4))))
