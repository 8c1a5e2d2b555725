"""Values that follow one another in a file, perhaps compressed, as most formats have them."""

import io
import math
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from mkscale.data.formats.base import Index, SourceArray, decoded
from mkscale.errors import InputError
from mkscale.files import naming

CHUNK_BYTES = 2**21
MOST_IN_MEMORY = 2**27  # More is unpacked into a temporary file.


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
        if self.unpacker:
            return decoded(_unpack, self.path, self, large=self.end > CHUNK_BYTES)()[index]
        return np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)[index]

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


def _unpack(path: Path, binary: Binary) -> Callable[[], np.ndarray]:
    """A compressed stream cannot be entered in the middle. Reading all of it checks its sum."""
    unpack, *arguments = binary.unpacker
    layout: dict[str, Any] = {"shape": binary.shape, "offset": binary.offset, "order": binary.order}
    small = binary.end <= MOST_IN_MEMORY
    scratch = io.BytesIO() if small else tempfile.TemporaryFile()  # noqa: SIM115
    for chunk in unpack(path, *arguments):
        with naming(tempfile.gettempdir()):
            scratch.write(chunk)
            scratch.flush()
        if scratch.tell() > binary.end + CHUNK_BYTES:
            raise ValueError("it unpacks to far more than its header accounts for")
    require_bytes(path, scratch.tell(), binary.end, exactly=True)
    if isinstance(scratch, io.BytesIO):
        content = scratch.getvalue()
        return lambda: np.ndarray(dtype=binary.dtype, buffer=content, **layout)
    mapper = partial(np.memmap, scratch, binary.dtype, "r", **layout)
    weakref.finalize(mapper, scratch.close)
    return mapper
