"""The zarr store that holds a dataset, or a rechunked part of one.

It is a group whose array `x` holds uint8 phase indices. A rechunked copy has them packed, as
`bits`. zarr has no uneven chunks, so shorter ones are padded, and the attribute `rows` says how
many samples each chunk really holds.
"""

import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from mkscale.compute.arrays import Array
from mkscale.compute.packing import Packed, pack, planes_for
from mkscale.compute.stopwatch import timed
from mkscale.errors import InputError
from mkscale.files import check_format, format_header, overlaps, replacing
from mkscale.io import STORED_CHUNK_VOXELS
from mkscale.shuffling import shuffled_order

_EVERY_CHUNK = {"write_empty_chunks": True}  # so that a missing file always means damage
_REMEDY = "Delete the store and run again to rebuild it."


def even_rows(samples: int, chunks: int) -> list[int]:
    """Return exactly `chunks` sizes that differ by at most one."""
    if not 1 <= chunks <= samples:
        raise InputError(f"{samples} samples cannot fill {chunks} chunks.")
    size, longer = divmod(samples, chunks)
    return [size + 1] * longer + [size] * (chunks - longer)


class Store:
    """A store that is open for reading."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._group = cast(Any, zarr.open_group(path, mode="r"))
            self.attributes: dict[str, Any] = dict(self._group.attrs)
            self._x = self._group["bits" if "grid" in self.attributes else "x"]
        except (OSError, ValueError, KeyError):
            raise InputError(f"{path} is not a complete store. {_REMEDY}") from None
        check_format(self.attributes, "structures", path)
        self.rows: list[int] = self.attributes["rows"]
        self.grid: tuple[int, ...] = tuple(self.attributes.get("grid", self._x.shape[1:]))

    def __len__(self) -> int:
        return sum(self.rows)

    def column(self, name: str) -> np.ndarray:
        """Return a dataset's `sample` (its index in the source) or `category`, for every row."""
        return read_region(self._group[name], slice(len(self)))

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the samples from `start` to `stop`."""
        spans = self._spans(start, stop)
        return np.concatenate([_read_span(self._x, self.grid, False, span) for span in spans])

    def lazy(
        self, start: int, stop: int, most_rows: int | None = None, *, packed: bool = False
    ) -> Array:
        """Return a Dask array in the stored chunks, cut to `most_rows`, under a new name.

        With `packed`, a rechunked copy's blocks are `Packed`, for a reader that takes a few
        samples at a time.
        """
        step = most_rows or max(self.rows)
        spans = [
            slice(row, min(row + step, span.stop))
            for span in self._spans(start, stop)
            for row in range(span.start, span.stop, step)
        ]
        return self._array(partial(_read_span, self._x, self.grid, packed), spans)

    def regrouped(self, rows: Sequence[int], *, piecemeal: bool = False) -> Array:
        """Return a dataset's first samples as a Dask array whose chunks have these `rows`.

        With `piecemeal`, a block is decoded only as it is sliced, one stored chunk at a time.
        """
        self._spans(0, sum(rows))
        spans = [slice(*ends) for ends in pairwise([0, *accumulate(rows)])]
        return self._array(partial(_regroup_span, self._x, piecemeal), spans)

    def _array(self, read: Callable[[slice], Array], spans: list[slice]) -> Array:
        from mkscale.compute.dask_internals import array_of_blocks

        chunks = (tuple(span.stop - span.start for span in spans), *((size,) for size in self.grid))
        meta, name = np.empty((0,) * len(chunks), "u1"), f"read-{uuid.uuid4().hex}"
        return array_of_blocks(partial(_read_block, read, spans), name, chunks, meta)

    def _spans(self, start: int, stop: int) -> list[slice]:
        """Return where samples `start` to `stop` lie in the padded array, chunk by chunk."""
        if not 0 <= start < stop <= len(self):
            raise InputError(f"{self.path} has {len(self)} samples, not {start} to {stop}.")
        spans = []
        for index, (first, last) in enumerate(pairwise([0, *accumulate(self.rows)])):
            if first < stop and start < last:
                shift = index * self._x.chunks[0] - first
                spans.append(slice(max(first, start) + shift, min(last, stop) + shift))
        return spans


def _read_block(
    read: Callable[[slice], Array], spans: list[slice], block: tuple[int, ...]
) -> Array:
    return read(spans[block[0]])


def _read_span(array: Any, grid: tuple[int, ...], packed: bool, span: slice) -> Array:
    with timed("read"):
        values = read_region(array, span)
    if array.basename == "x":
        return values
    return Packed(values, grid) if packed else np.asarray(Packed(values, grid))


def _regroup_span(array: Any, piecemeal: bool, span: slice) -> Array:
    block = Undecoded(array, range(span.start, span.stop))
    return block if piecemeal else np.asarray(block)


@dataclass(frozen=True)
class Undecoded:
    """Consecutive rows of an array, which stay on disk when sliced, until NumPy asks for them.

    Slices share the chunk that was decoded last, so taking them in turn decodes each chunk once.
    """

    array: Any
    rows: range
    last: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.array.shape[1:])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | tuple[slice, Any]) -> "Undecoded":
        """Slice the first axis. No other may be sliced."""
        return replace(self, rows=self.rows[index[0] if isinstance(index, tuple) else index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        start, stop, size = self.rows.start, self.rows.stop, self.array.chunks[0]
        parts = [
            self._chunk(first)[max(start - first, 0) : stop - first]
            for first in range(start - start % size, stop, size)
        ]
        return np.asarray(parts[0] if len(parts) == 1 else np.concatenate(parts), dtype)

    def _chunk(self, first: int) -> np.ndarray:
        if first not in self.last:
            self.last.clear()
            with timed("read"):
                span = slice(first, first + self.array.chunks[0])
                self.last[first] = read_region(self.array, span)
        return self.last[first]


def read_region(array: Any, rows: slice) -> np.ndarray:
    """Return `array[rows]`, or refuse a damaged chunk, or a missing one, which zarr reads as 0."""
    folder, (start, stop, _) = Path(array.store.root) / array.path, rows.indices(array.shape[0])
    along_rows = range(start // array.chunks[0], math.ceil(stop / array.chunks[0]))
    for position in itertools.product(along_rows, *map(range, array.cdata_shape[1:])):
        file = folder / array.metadata.encode_chunk_key(position)
        if not file.is_file():
            raise InputError(f"The chunk file {file} is missing. {_REMEDY}")
    try:
        return np.asarray(array[rows])
    except MemoryError:
        raise
    except Exception as error:  # each codec has errors of its own
        raise InputError(
            f"{folder} has a damaged chunk in rows {start} to {stop - 1} ({error}). {_REMEDY}"
        ) from None


def write_dataset(
    path: Path,
    samples_at: Callable[[np.ndarray], np.ndarray],
    grid: Sequence[int],
    categories: np.ndarray,
    attributes: Mapping[str, Any],
) -> None:
    """Store a dataset in shuffled order. `samples_at` and `categories` use the source's order."""
    order = shuffled_order(len(categories))
    size = max(1, STORED_CHUNK_VOXELS // math.prod(grid))
    rows = [min(size, len(order) - start) for start in range(0, len(order), size)]
    # LZ4 reads twice as fast as zstd here.
    codecs = [BloscCodec(cname="lz4hc", clevel=5, shuffle="noshuffle"), Crc32cCodec()]
    with _new_store(path, attributes, rows) as group:
        _fill(group, "x", lambda start, stop: samples_at(order[start:stop]), rows, grid, codecs)
        for name, values in {"sample": order, "category": categories[order]}.items():
            group.create_array(name, data=values, compressors=codecs, config=_EVERY_CHUNK)


def rechunk(source: Store, path: Path, samples: int, chunks: int) -> None:
    """Copy the first `samples` of `source` into exactly `chunks` chunks."""
    if overlaps(source.path, path):
        raise InputError(f"The output {path} would overwrite its input {source.path}.")
    rows, planes = even_rows(samples, chunks), planes_for(len(source.attributes["phases"]))

    def packed(start: int, stop: int) -> np.ndarray:
        # Only one stored chunk at a time is held unpacked.
        edges = [start, *(edge for edge in accumulate(source.rows) if start < edge < stop), stop]
        return np.concatenate([pack(source.read(*span), planes) for span in pairwise(edges)])

    with _new_store(path, {**source.attributes, "grid": source.grid}, rows) as group:
        sample = planes, math.ceil(math.prod(source.grid) / 8)
        _fill(group, "bits", packed, rows, sample, [Crc32cCodec()])


@contextmanager
def _new_store(path: Path, attributes: Mapping[str, Any], rows: list[int]) -> Iterator[Any]:
    with replacing(path) as scratch:
        header = {**attributes, **format_header("structures"), "rows": rows}
        yield zarr.create_group(scratch, attributes=header)


def _fill(
    group: Any,
    name: str,
    read: Callable[[int, int], np.ndarray],
    rows: list[int],
    sample: Sequence[int],
    codecs: Sequence[Any],
) -> None:
    """Add an array to a group, in chunks of these `rows`. Each comes from `read(start, stop)`."""
    size = max(rows)
    sizes = {"shape": ((len(rows) - 1) * size + rows[-1], *sample), "chunks": (size, *sample)}
    array = group.create_array(
        name, **sizes, dtype="uint8", compressors=codecs, config=_EVERY_CHUNK
    )
    for index, (start, stop) in enumerate(pairwise([0, *accumulate(rows)])):
        array[index * size : index * size + stop - start] = read(start, stop)
        print(f"{stop} of {sum(rows)} samples stored", flush=True)
