"""Reading zarr without its habit of passing off a missing chunk as zeros."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.errors import InputError


def read_region(array: Any, index: tuple[slice, ...], remedy: str) -> np.ndarray:
    """`array[index]`, or an error that ends in `remedy` if a chunk is missing or damaged."""
    folder = Path(array.store.root) / array.path
    sizes = array.shards or array.chunks
    parts = (*index, *[slice(None)] * (array.ndim - len(index)))
    spans = [part.indices(total) for total, part in zip(array.shape, parts, strict=True)]
    chunks = (
        range(start // size, -(-stop // size))
        for (start, stop, _), size in zip(spans, sizes, strict=True)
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
