"""Arrays in .npy, .npz and zarr files. Opening one reads only its header."""

import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from mkscale.data.zarr_chunks import read_rows
from mkscale.errors import InputError

_BATCH_VALUES = 2**24
_ZARR_REMEDY = (
    "Copy the source again. If zarr left out a chunk because it held only the fill value, "
    "save it with config={'write_empty_chunks': True}."
)


@dataclass(frozen=True)
class SourceArray:
    name: str  # for messages
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int, int], np.ndarray]
    chunk_rows: int = 1

    def batches(self) -> Iterator[np.ndarray]:
        chunks = _BATCH_VALUES // (self.chunk_rows * math.prod(self.shape[1:]))
        size = self.chunk_rows * max(1, chunks)
        for start in range(0, self.shape[0], size):
            yield self.read(start, min(start + size, self.shape[0]))

    def grid(self, shape: Sequence[int] | None) -> tuple[int, ...]:
        """One sample's grid, given the user's `shape` if there is one."""
        stored = self.shape[1:]
        if shape is None:
            if len(stored) not in (2, 3):
                raise InputError(
                    f"{self.name} has the shape {self.shape}, not (samples, *grid) with a 2-D or "
                    "3-D grid. If its samples are flat, set shape to one sample's grid."
                )
            return stored
        if stored not in (tuple(shape), (*shape, 1), (math.prod(shape),)):
            raise InputError(
                f"{self.name} has the shape {self.shape}, so its samples cannot have the shape "
                f"{list(shape)}. Correct shape."
            )
        return tuple(shape)


def open_array(path: Path, key: str | None, other_keys: Collection[str] = ()) -> SourceArray:
    """The array named `key`, or else the only one that is not in `other_keys`."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Paths start from the working folder.")
    with _reading(path):
        if path.is_dir():
            array = _open_zarr(path, key, other_keys)
        elif path.suffix.lower() == ".npz":
            array = _open_npz(path, key, other_keys)
        elif path.suffix.lower() == ".npy":
            _refuse_key(path, key)
            mapped = np.lib.format.open_memmap(path, mode="r")
            array = SourceArray(str(path), mapped.shape, mapped.dtype, lambda a, b: mapped[a:b])
        else:
            raise InputError(f"{path} is not a .npy file, a .npz file or a zarr folder.")
    if array.dtype.kind not in "buif" or not array.shape or 0 in array.shape:
        raise InputError(
            f"{array.name} holds no numbers: its type is {array.dtype} and its shape {array.shape}."
        )
    return array


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Save or copy it again.") from None


def _open_npz(path: Path, key: str | None, other_keys: Collection[str]) -> SourceArray:
    with zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        chosen = _choose(path, keys, key, other_keys)
        with archive.open(f"{chosen}.npy") as member:
            shape, _, dtype = _npy_header(member)

    @cache
    def load() -> np.ndarray:
        with _reading(path), np.load(path) as arrays:
            return np.asarray(arrays[chosen])

    return SourceArray(f"'{chosen}' in {path}", shape, dtype, lambda a, b: load()[a:b])


def _npy_header(file: IO[bytes]) -> Any:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _open_zarr(path: Path, key: str | None, other_keys: Collection[str]) -> SourceArray:
    import zarr

    if not any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup")):
        raise InputError(f"{path} is a folder, but not a zarr array or group.")
    node: Any = zarr.open(path, mode="r")
    name = str(path)
    if isinstance(node, zarr.Group):
        members = node.members(max_depth=None)
        keys = sorted(name for name, member in members if isinstance(member, zarr.Array))
        chosen = _choose(path, keys, key, other_keys)
        node, name = node[chosen], f"'{chosen}' in {path}"
    else:
        _refuse_key(path, key)
    read = partial(read_rows, node, remedy=_ZARR_REMEDY)
    return SourceArray(name, node.shape, node.dtype, read, node.chunks[0] if node.ndim else 1)


def _choose(path: Path, keys: list[str], key: str | None, other_keys: Collection[str]) -> str:
    candidates = [name for name in keys if name == key or (key is None and name not in other_keys)]
    if len(candidates) != 1:
        problem = "Set key to one of them." if key is None else f"It has no key '{key}'."
        raise InputError(f"{path} holds the arrays {keys}. {problem}")
    return candidates[0]


def _refuse_key(path: Path, key: str | None) -> None:
    if key is not None:
        raise InputError(f"{path} is a single array, so it has no key '{key}'.")
