"""Values that follow one another in a file, perhaps compressed, as most formats have them."""

import io
import math
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from mkscale.data.formats.base import Index, SourceArray, Take, padded, version_of
from mkscale.errors import InputError

CHUNK_BYTES = 2**21
MOST_IN_MEMORY = 2**27  # More is unpacked into a temporary file.
_UNPACKING = threading.Lock()


@dataclass(frozen=True)
class Binary:
    """It is mapped anew for each read, so that what was read leaves memory."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0
    order: Literal["C", "F"] = "C"
    # It yields the unpacked bytes, given the path and these arguments. `offset` is within those.
    unpacker: tuple[Any, ...] = ()

    def __call__(self, index: Index) -> np.ndarray:
        if not self.unpacker:
            return self.mapped(self.path, index)
        if self.end <= CHUNK_BYTES:
            return _unpack(self)(index)
        with _UNPACKING:
            take = _unpacked_lately(self, version_of(self.path))
        return take(index)

    def mapped(self, file: Any, index: Index) -> np.ndarray:
        """Only a part is mapped, since some clusters limit the address space too."""
        slowest = 0 if self.order == "C" else -1
        parts, shape = list(padded(index, len(self.shape))), list(self.shape)
        rows = range(shape[slowest])[parts[slowest]]
        start = self.offset + rows.start * (self.end - self.offset) // shape[slowest]
        parts[slowest], shape[slowest] = slice(None), len(rows)
        return np.memmap(file, self.dtype, "r", start, tuple(shape), self.order)[tuple(parts)]

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def as_array(self, name: str) -> SourceArray:
        if not self.unpacker:
            require_bytes(self.path, self.path.stat().st_size, self.end)
        return SourceArray(name, self.shape, self.dtype, self)


def require_bytes(path: Path, found: int, wanted: int, *, exactly: bool = False) -> None:
    if found < wanted:
        raise ValueError(f"{path.name} is cut short, at {found:,} bytes of {wanted:,}")
    if exactly and found > wanted + len("\r\n"):
        raise InputError(
            f"{path} has {found:,} bytes, but its header accounts for {wanted:,}. "
            "Correct the sizes or the type there."
        )


def chunks_of(stream: IO[bytes] | io.BufferedIOBase) -> Iterator[bytes]:
    with stream:
        yield from iter(partial(stream.read, CHUNK_BYTES), b"")


@lru_cache(maxsize=4)  # Dask goes back and forth between neighbouring files.
def _unpacked_lately(binary: Binary, _version: object) -> Take:
    return _unpack(binary)


def _unpack(binary: Binary) -> Take:
    """A compressed stream cannot be entered in the middle. Reading all of it checks its sum."""
    unpack, *arguments = binary.unpacker
    small = binary.end <= MOST_IN_MEMORY
    scratch = io.BytesIO() if small else tempfile.TemporaryFile()  # noqa: SIM115
    with ExitStack() as on_failure:
        on_failure.enter_context(scratch)  # A disk that it has filled is freed at once.
        for chunk in unpack(binary.path, *arguments):
            scratch.write(chunk)
            if scratch.tell() > binary.end + CHUNK_BYTES:
                raise ValueError("it unpacks to far more than its header accounts for")
        scratch.flush()
        require_bytes(binary.path, scratch.tell(), binary.end, exactly=True)
        on_failure.pop_all()
    if isinstance(scratch, io.BytesIO):
        values = np.frombuffer(
            scratch.getvalue(), binary.dtype, math.prod(binary.shape), binary.offset
        )
        return values.reshape(binary.shape, order=binary.order).__getitem__
    mapper = partial(binary.mapped, scratch)
    weakref.finalize(mapper, scratch.close)
    return mapper
