"""Reading our own stores without zarr's habit of passing off a missing chunk as zeros."""

import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.compute.stopwatch import timed
from mkscale.errors import InputError


@dataclass(frozen=True)
class Undecoded:
    """Consecutive rows of an array, which stay on disk when sliced, until NumPy asks for them.

    Slices share the chunk that was decoded last, so taking them in turn decodes each chunk once.
    """

    array: Any
    rows: range
    remedy: str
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
        """Only the first axis may be sliced."""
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
                self.last[first] = read_region(self.array, (span,), self.remedy)
        return self.last[first]


def read_region(array: Any, index: tuple[slice, ...], remedy: str) -> np.ndarray:
    """`array[index]`, or an error that ends in `remedy` if a chunk is missing or damaged."""
    folder = Path(array.store.root) / array.path
    parts = (*index, *[slice(None)] * (array.ndim - len(index)))
    spans = [part.indices(total) for total, part in zip(array.shape, parts, strict=True)]
    chunks = (
        range(start // size, -(-stop // size))
        for (start, stop, _), size in zip(spans, array.chunks, strict=True)
    )
    for position in itertools.product(*chunks):
        file = folder / array.metadata.encode_chunk_key(position)
        if not file.is_file():
            raise InputError(f"The chunk file {file} is missing. {remedy}")
    try:
        return np.asarray(array[index])
    except MemoryError:
        raise
    except Exception as error:  # each codec has errors of its own
        start, stop, _ = spans[0]
        raise InputError(
            f"{folder} has a damaged chunk in rows {start} to {stop - 1} ({error}). {remedy}"
        ) from None
