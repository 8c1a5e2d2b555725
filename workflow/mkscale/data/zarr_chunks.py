"""Reading zarr without its habit of passing off a missing chunk as zeros."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.errors import InputError


def read_rows(array: Any, start: int, stop: int, remedy: str) -> np.ndarray:
    """`array[start:stop]`, or an error that ends in `remedy` if a chunk is missing or damaged."""
    folder = Path(array.store.root) / array.path
    sizes = array.shards or array.chunks
    counts = [-(-total // size) for total, size in zip(array.shape, sizes, strict=True)]
    rows = range(start // sizes[0], -(-stop // sizes[0]))
    for position in itertools.product(rows, *map(range, counts[1:])):
        file = folder / array.metadata.encode_chunk_key(position)
        if not file.is_file():
            raise InputError(f"The chunk file {file} is missing. {remedy}")
    try:
        return np.asarray(array[start:stop])
    except MemoryError:
        raise
    except Exception as error:  # each codec has errors of its own
        raise InputError(
            f"{folder} has a damaged chunk in rows {start} to {stop - 1} ({error}). {remedy}"
        ) from None
