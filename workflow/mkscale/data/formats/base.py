"""What the formats share: an array that has been opened, but not read."""

import errno
import math
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.data.formats.turns import Turn
from mkscale.errors import InputError
from mkscale.spacing import Spacing

MOST_BYTES_AT_ONCE = 2**32
_LOADING = threading.Lock()

Index = tuple[slice, ...]  # It may leave out the last axes.
Take = Callable[[Index], np.ndarray]


@dataclass(frozen=True)
class SourceArray:
    """`take` holds no open file, so that Dask can send it to its workers."""

    name: str  # for messages
    shape: tuple[int, ...]
    dtype: np.dtype
    take: Take
    chunks: tuple[int, ...] | None = None
    axes: str | None = None  # letters as in axes.py, if the file states them
    spacing: Spacing | None = None  # of the last axes
    turn: Turn | None = None  # if its format can state one
    parts: tuple[Path, ...] = ()  # other files that hold its data
    unwritten: str | None = None  # what it lacks, which its library would fill in
    absent_chunks: int = 0  # which its format defines to hold the fill value
    is_structure: bool = False  # as an image is; a plain array may hold many
    is_image: bool = False  # so its rows are never flattened samples
    is_matlab: bool = False
    is_lossy: bool = False
    inverted: bool = False  # shown with 0 as white
    is_calibrated: bool = False  # shown with other values than those stored
    colour_dtype: np.dtype | None = None  # of the stored colours, whose brightness is a float

    def rows(self, start: int, stop: int) -> np.ndarray:
        self.require_written()
        with reading(self.name):
            return np.asarray(self.take((slice(start, stop),)))

    def require_written(self) -> None:
        if self.unwritten:
            raise InputError(
                f"{self.name} is not whole: {self.unwritten}. What is missing would pass for a "
                "phase, so save or copy it again, with all of its data."
            )

    def transposed(self, order: Sequence[int], at: Mapping[int, int] = {}) -> "SourceArray":
        """An axis that `order` leaves out is fixed `at` a position, or else at 0."""
        fixed = tuple(slice(at.get(axis, 0), at.get(axis, 0) + 1) for axis in range(self.ndim))
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in order),
            chunks=self.chunks and tuple(self.chunks[axis] for axis in order),
            take=partial(_transposed, self.take, fixed, tuple(order)),
        )

    def cropped(self, shape: tuple[int, ...]) -> "SourceArray":
        """To the first positions along each axis."""
        return replace(self, shape=shape, take=partial(_cropped, self.take, shape))

    @property
    def grid(self) -> tuple[int, ...]:
        return squeezed(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)


def _transposed(take: Take, fixed: Index, order: tuple[int, ...], index: Index) -> np.ndarray:
    wanted = dict(zip(order, padded(index, len(order)), strict=True))
    values = take(tuple(wanted.get(axis, part) for axis, part in enumerate(fixed)))
    values = np.moveaxis(values, order, range(len(order)))
    return values.reshape(values.shape[: len(order)])


def _cropped(take: Take, shape: tuple[int, ...], index: Index) -> np.ndarray:
    return take(tuple(slice(part.start, part.stop, part.step) for part in ranges(index, shape)))


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def padded(index: Index, axes: int) -> Index:
    return (*index, *[slice(None)] * (axes - len(index)))


def ranges(index: Index, shape: Sequence[int]) -> list[range]:
    return [range(size)[part] for size, part in zip(shape, padded(index, len(shape)), strict=True)]


class Unsuitable(Exception):
    """A file is sound, but of no use as it is. The message says why, and what to do."""


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except Unsuitable as problem:
        raise InputError(f"{name} cannot be used: {problem}.") from None
    except Exception as error:  # each library and codec has errors of its own
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"{name} cannot be read ({cause}). {_remedy(error)}") from None


def _remedy(error: Exception) -> str:
    """Return the advice for an error, whose cause may be the machine and not the file."""
    match error.errno if isinstance(error, OSError) else None:
        case errno.ENOSPC | errno.EDQUOT | errno.EFBIG:
            return f"It is unpacked into {tempfile.gettempdir()}. Free space there, or set TMPDIR."
        case errno.EACCES | errno.EPERM:
            return "Check the permissions."
        case errno.EMFILE | errno.ENOMEM:
            return "Raise the limit that `ulimit -a` shows for that."
        case _:
            return "Save or copy it again."


def check_size(name: str, shape: Sequence[int], dtype: np.dtype, remedy: str) -> None:
    size = math.prod(shape) * dtype.itemsize
    if size > MOST_BYTES_AT_ONCE:
        raise InputError(
            f"{name} would need {size / 2**30:,.1f} GiB to be read at once, but the limit is "
            f"{MOST_BYTES_AT_ONCE // 2**30} GiB. {remedy}"
        )


def at_once(load: Callable[..., np.ndarray], path: Path, *arguments: Hashable) -> Take:
    """For a format that can only be decoded whole."""
    return partial(_take_decoded, load, path.absolute(), arguments)


def _take_decoded(load: Any, path: Path, arguments: tuple[Hashable, ...], index: Index) -> Any:
    return decoded(load, path, *arguments)[index]


def decoded(load: Callable[..., Any], path: Path, *arguments: Hashable) -> Any:
    """`load(path, *arguments)`, kept for the file's next piece if the file is large."""
    if path.stat().st_size < 2**16:
        return load(path, *arguments)
    with _LOADING:
        return _latest(load, path, arguments, version_of(path))


@lru_cache(maxsize=1)
def _latest(load: Any, path: Path, arguments: tuple[Hashable, ...], _version: object) -> Any:
    return load(path, *arguments)


def version_of(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_size, stat.st_ctime_ns
