"""What the readers share: an array that is opened but not read, and the ways to make one.

A reader checks a file's header and returns a StoredArray. Its `take` is a `Binary` if the values
follow one another in the file, comes from `at_once` if they can only be decoded whole, or is a
function of the reader's own. `by_axes` orders the axes of a file that states them. A reader may
raise anything, since `reading` turns it into a message for the user.
"""

import errno
import io
import math
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from mkscale.errors import InputError
from mkscale.io.formats import SUFFIXES, format_of, load_function
from mkscale.io.options import MOST_BYTES_AT_ONCE, ReadOptions, picks_in
from mkscale.spacing import Spacing

CHUNK_BYTES = 2**21
MOST_IN_MEMORY = 2**27  # More is unpacked into a temporary file.
# The axes end up in this order, so one of unknown meaning is depth if there is no z.
AXIS_NAMES = {"t": "time", "?": "unnamed", "z": "z", "y": "y", "x": "x", "c": "channel"}
AXIS_NAMES["s"] = "colour"
_LUMA = (299, 587, 114)  # thousandths, as in ITU-R BT.601
_MOST_COSINE = 0.02  # Axes within about a degree of square count as square.

Index = tuple[slice, ...]  # It may leave out the last axes.
Take = Callable[[Index], np.ndarray]
AxisSizes = Mapping[str, tuple[float, str | None]]  # a voxel's size and unit, by the axis's letter


def open_array(path: Path, options: ReadOptions) -> "StoredArray":
    """Open a file of any format, reading as little as the format allows."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Paths start from the working folder.")
    if not (reader := format_of(path).reader):
        raise InputError(
            f"{path} is of no known format ({' '.join(SUFFIXES)}). If it is bare values or HDF5, "
            "give it the suffix .raw or .h5."
        )
    with reading(str(path)):
        if path.is_file() and not path.stat().st_size:
            raise ValueError("it is empty")
        array = load_function(reader)(path, options)
    if array.dtype.kind not in "buif" or not array.shape or 0 in array.shape:
        raise InputError(
            f"{array.name} holds no numbers: its type is {array.dtype} and its shape {array.shape}."
        )
    return replace(array, path=path)


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, which has been opened but not read."""

    name: str  # for messages
    shape: tuple[int, ...]
    dtype: np.dtype
    take: Take  # It holds no open file, so that Dask can send it to its workers.
    chunks: tuple[int, ...] | None = None
    axes: str | None = None  # letters of AXIS_NAMES, if the file states them
    spacing: Spacing | None = None  # of the last axes
    orientation: "Orientation | None" = None  # if its format can state one
    parts: tuple[Path, ...] = ()  # other files that hold its data
    unwritten: str | None = None  # what it lacks, which its library would fill in
    absent_chunks: int = 0  # which its format defines to hold the fill value
    is_structure: bool = False  # as an image is; a plain array may hold many
    is_image: bool = False  # so its rows are never flattened samples
    is_matlab: bool = False
    inverted: bool = False  # shown with 0 as white
    is_calibrated: bool = False  # shown with other values than those stored
    colour_dtype: np.dtype | None = None  # of the stored colours, whose brightness is a float
    path: Path = Path()  # of its file, which `open_array` fills in

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Read a range of positions along the first axis."""
        self.require_written()
        with reading(self.name):
            return np.asarray(self.take((slice(start, stop),)))

    def require_written(self) -> None:
        if self.unwritten:
            raise InputError(
                f"{self.name} is not whole: {self.unwritten}. What is missing would pass for a "
                "phase, so save or copy it again, with all of its data."
            )

    def view(self, order: Sequence[int], parts: Mapping[int, range] = {}) -> "StoredArray":
        """Return the axes in this `order`, and of some only `parts`.

        An axis that `order` leaves out is fixed at the one position of its part, or else at 0.
        """
        spans = tuple(
            parts.get(axis, range(size if axis in order else 1))
            for axis, size in enumerate(self.shape)
        )
        return replace(
            self,
            shape=tuple(len(spans[axis]) for axis in order),
            chunks=self.chunks and tuple(self.chunks[axis] for axis in order),
            take=partial(_take_view, self.take, spans, tuple(order)),
        )

    @property
    def grid(self) -> tuple[int, ...]:
        return squeezed(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)


def _take_view(take: Take, spans: Sequence[range], order: Sequence[int], index: Index) -> Any:
    asked = dict(zip(order, index, strict=False))
    wanted = [span[asked.get(axis, slice(None))] for axis, span in enumerate(spans)]
    values = take(tuple(slice(part.start, part.stop) for part in wanted))
    values = np.moveaxis(values, order, range(len(order)))
    return values.reshape(values.shape[: len(order)])


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    """Return a shape without its axes of length 1."""
    return tuple(size for size in shape if size != 1)


def padded(index: Index, axes: int) -> Index:
    """Return an index with a whole slice for each axis that it leaves out."""
    return (*index, *[slice(None)] * (axes - len(index)))


class Unsuitable(Exception):
    """A file that is sound, but of no use as it is. The message says why, and what to do."""


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever a library raises into an InputError that names the file and a remedy."""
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
    """Refuse an array that is too large to be read at once."""
    size = math.prod(shape) * dtype.itemsize
    if size > MOST_BYTES_AT_ONCE:
        raise InputError(
            f"{name} would need {size / 2**30:,.1f} GiB to be read at once, but the limit is "
            f"{MOST_BYTES_AT_ONCE // 2**30} GiB. {remedy}"
        )


class Recent:
    """The last few results of slow reads. Threads take turns, so that none repeats a read."""

    def __init__(self, most: int) -> None:
        self._most, self._lock, self._results = most, threading.Lock(), dict[Hashable, Any]()

    def get(self, key: Hashable, read: Callable[[], Any]) -> Any:
        with self._lock:
            # The dict keeps them in the order of their last use.
            self._results[key] = self._results.pop(key) if key in self._results else read()
            if len(self._results) > self._most:
                del self._results[next(iter(self._results))]
            return self._results[key]


_DECODED = Recent(1)
_UNPACKED = Recent(4)  # Dask goes back and forth between neighbouring files.


def at_once(load: Callable[..., np.ndarray], path: Path, *arguments: Hashable) -> Take:
    """Return the `take` of a file that `load(path, *arguments)` can only decode whole."""
    return partial(_take_decoded, load, path.absolute(), arguments)


def _take_decoded(load: Any, path: Path, arguments: tuple[Hashable, ...], index: Index) -> Any:
    return decoded(load, path, *arguments)[index]


def decoded(load: Callable[..., Any], path: Path, *arguments: Hashable) -> Any:
    """Return `load(path, *arguments)`, and keep it for the next piece if the file is large."""
    if path.stat().st_size < 2**16:
        return load(path, *arguments)
    return _DECODED.get((load, path, arguments, _version_of(path)), lambda: load(path, *arguments))


def _version_of(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_size, stat.st_ctime_ns


@dataclass(frozen=True)
class Orientation:
    """How a header would turn the stored grid in space. It is never applied, only reported."""

    moves: tuple[tuple[str, str], ...] = ()  # such as ("x", "-y"), for a stored x along -y
    slanted: bool = False

    @classmethod
    def of(cls, directions: ArrayLike) -> "Orientation":
        """Make one from a row for each of the stored x, y and z, with its direction in space."""
        rows = np.asarray(directions, float)[:3, :3]
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        if not (np.isfinite(lengths).all() and lengths.all()):
            return cls()
        rows = rows / lengths
        moves = []
        for letter, row in zip("xyz", rows, strict=False):
            nearest = abs(row).argmax()
            along = ("-" if row[nearest] < 0 else "") + "xyz"[nearest]
            if along != letter:
                moves.append((letter, along))
        return cls(tuple(moves), bool((abs(np.triu(rows @ rows.T, 1)) > _MOST_COSINE).any()))

    @property
    def only_flips(self) -> bool:
        return not self.slanted and all(along == f"-{letter}" for letter, along in self.moves)

    def __str__(self) -> str:
        parts = [f"{letter} along {along}" for letter, along in self.moves]
        if self.slanted:
            parts.append("axes that are not at right angles")
        return ", ".join(parts) or "no turn"


def by_axes(array: StoredArray, axes: str, options: ReadOptions, sizes: AxisSizes) -> StoredArray:
    """Order an array as samples, z, y, x, given a letter of AXIS_NAMES for each of its axes."""
    lengths = dict(zip(axes, array.shape, strict=True))
    if axes.count("c") > 1:
        raise Unsuitable("several of its axes are neither space nor time. Save one volume of it")
    picks = _picks(array.name, lengths, options)
    long = {letter for letter in axes if lengths[letter] > 1 and letter not in picks}
    wanted = long | set("?yx")
    if long & set("t?"):  # A z of one slice then says that the axis before it counts samples.
        wanted.add("z")
    kept = [axis for axis, letter in enumerate(axes) if letter in wanted]
    kept.sort(key=lambda axis: list(AXIS_NAMES).index(axes[axis]))
    array = array.view(kept, {axes.find(letter): range(at, at + 1) for letter, at in picks.items()})
    letters = "".join(axes[axis] for axis in kept)
    if letters.endswith("s"):
        take, letters = partial(_brightness_of, array.take), letters[:-1]
        array = replace(array, colour_dtype=array.dtype)
        array = replace(array, shape=array.shape[:-1], dtype=np.dtype(float), take=take)
    if letters == "tyx" and not options.shape:
        warnings.warn(
            f"{array.name} says that its first axis is time or the like, but it is read as "
            f"depth. Set `shape` to {array.shape[1]},{array.shape[2]} for images, or to "
            f"{','.join(map(str, array.shape))} for one volume.",
            stacklevel=2,
        )
    spacing = spacing_of(sizes, lengths)
    return replace(array, axes=letters, spacing=spacing, is_structure=array.ndim < 4, is_image=True)


def with_channels(labels: Sequence[object], shape: Sequence[int]) -> str | None:
    """Return a plain array's labels as axes, if it has channels that would pass for samples."""
    axes = "".join(str(label).lower() for label in labels)
    known = len(axes) == len(labels) == len(shape) > 3 and set("yxc") <= set(axes) <= set("tzyxc")
    # Its stored order already makes this a stack of images.
    grey_images = known and axes in ("tyxc", "tcyx") and shape[axes.index("c")] == 1
    return axes if known and not grey_images else None


def _picks(name: str, lengths: Mapping[str, int], options: ReadOptions) -> dict[str, int]:
    """Return the channel and the time that the key picks. The channel may be the model's."""
    picks = picks_in(options.key)
    if lengths.get("c", 1) > 1 and "c" not in picks:
        if "c" not in (remembered := picks_in(options.expected.key)):
            raise InputError(
                f"{name} has {lengths['c']} channels. Set `key` to channel=0 or another, for the "
                "one with the phases."
            )
        picks["c"] = remembered["c"]
    for letter, at in picks.items():
        if at >= lengths.get(letter, 1):
            raise InputError(
                f"`key` asks for {AXIS_NAMES[letter]} {at}, but {name} has "
                f"{lengths.get(letter, 1)}, counted from 0."
            )
    return picks


def spacing_of(sizes: AxisSizes, lengths: Mapping[str, int]) -> Spacing | None:
    """Return the grid's spacing. A slice keeps its thickness, which counts once it is stacked."""
    if not {"y", "x"} <= set(sizes):
        return None
    stated = [sizes[letter] for letter in "yx" if lengths.get(letter, 1) > 1]
    with_depth = [sizes["z"], *stated] if "z" in sizes else stated
    for known in (with_depth, stated):
        if spacing := Spacing.stated([size for size, _ in known], [unit for _, unit in known]):
            return spacing
    return None


def _brightness_of(take: Take, index: Index) -> np.ndarray:
    return brightness(take(index))


def brightness(pixels: np.ndarray) -> np.ndarray:
    """Return the grey levels of pixels whose last axis is grey or colour, perhaps with alpha."""
    if pixels.shape[-1] in (2, 4):
        if pixels[..., -1].min() != pixels[..., -1].max():
            raise Unsuitable("it is partly transparent, which is no phase. Give it a background")
        pixels = pixels[..., :-1]
    if (pixels == pixels[..., :1]).all():
        return pixels[..., 0]
    return pixels @ np.array(_LUMA, float) / 1000


@dataclass(frozen=True)
class Binary:
    """The `take` of values that follow one another in a file, perhaps compressed."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0  # within the unpacked bytes
    order: Literal["C", "F"] = "C"
    # A function that yields the unpacked bytes, then its arguments after the path.
    unpacker: tuple[Any, ...] = ()

    def __call__(self, index: Index) -> np.ndarray:
        if not self.unpacker:
            return self.mapped(self.path, index)
        if self.end <= CHUNK_BYTES:
            return _unpack(self)(index)
        return _UNPACKED.get((self, _version_of(self.path)), lambda: _unpack(self))(index)

    def mapped(self, file: Any, index: Index) -> np.ndarray:
        """Map a part of the file anew, so that what was read before leaves memory."""
        # Only the rows that are wanted are mapped, since some clusters limit the address space.
        slowest = 0 if self.order == "C" else -1
        parts, shape = list(padded(index, len(self.shape))), list(self.shape)
        rows = range(shape[slowest])[parts[slowest]]
        start = self.offset + rows.start * (self.end - self.offset) // shape[slowest]
        parts[slowest], shape[slowest] = slice(None), len(rows)
        return np.memmap(file, self.dtype, "r", start, tuple(shape), self.order)[tuple(parts)]

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def as_array(self, name: str) -> StoredArray:
        if not self.unpacker:
            require_bytes(self.path, self.path.stat().st_size, self.end)
        return StoredArray(name, self.shape, self.dtype, self)


def require_bytes(path: Path, found: int, wanted: int, *, exactly: bool = False) -> None:
    """Refuse a file that is cut short, or with `exactly` one that is too long."""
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


def unzipped(path: Path, start: int, open_stream: Callable[..., Any]) -> Iterator[bytes]:
    """Yield a file's bytes from `start` on, unpacked by a function such as gzip.open."""
    with path.open("rb") as file:
        file.seek(start)
        yield from chunks_of(open_stream(file))


def _unpack(binary: Binary) -> Take:
    """Unpack a whole stream, which cannot be entered in the middle. That also checks its sum."""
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
