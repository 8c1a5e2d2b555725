"""NumPy's .npy and .npz. No pickle is ever loaded."""

import shutil
import struct
import tempfile
import weakref
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from mkscale.data.formats.base import Choice, SourceArray, decoded
from mkscale.files import naming

# A smaller member is unpacked into memory, which also checks its checksum.
_MEMORY_BYTES = 2**27


def open_npy(path: Path) -> SourceArray:
    mapped = np.lib.format.open_memmap(path, mode="r")
    return SourceArray(str(path), mapped.shape, mapped.dtype, partial(_npy_rows, path.absolute()))


def _npy_rows(path: Path, start: int, stop: int) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")[start:stop]


def open_npz(path: Path, choice: Choice) -> SourceArray:
    with zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        key = choice.among(path, keys)
        with archive.open(f"{key}.npy") as member:
            shape, _, dtype = _header(member)
    read = partial(_npz_rows, path.absolute(), f"{key}.npy")
    return SourceArray(f"'{key}' in {path}", shape, dtype, read)


def _npz_rows(path: Path, name: str, start: int, stop: int) -> np.ndarray:
    return decoded(_unpack, path, name)()[start:stop]


def _unpack(path: Path, name: str) -> Callable[[], np.ndarray]:
    """A large member is mapped anew for each read, so that what was read leaves memory."""
    with zipfile.ZipFile(path) as archive, archive.open(name) as member:
        entry = archive.getinfo(name)
        if entry.file_size <= _MEMORY_BYTES:
            array = np.lib.format.read_array(member, allow_pickle=False)
            return lambda: array
        shape, fortran, dtype = _header(member)
        layout: dict[str, Any] = {"shape": shape, "order": "F" if fortran else "C"}
        if entry.compress_type == zipfile.ZIP_STORED:
            offset = _data_offset(path, entry) + member.tell()
            return partial(np.memmap, path, dtype, "r", offset, **layout)
        # A compressed stream cannot be entered in the middle.
        with naming(tempfile.gettempdir()):
            scratch = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(member, scratch, 2**22)
            scratch.flush()
    mapper = partial(np.memmap, scratch, dtype, "r", **layout)
    weakref.finalize(mapper, scratch.close)
    return mapper


def _data_offset(path: Path, entry: zipfile.ZipInfo) -> int:
    with path.open("rb") as file:
        file.seek(entry.header_offset + 26)  # the lengths of the name and the extra field
        return entry.header_offset + 30 + int(sum(struct.unpack("<2H", file.read(4))))


def _header(file: IO[bytes]) -> Any:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)
