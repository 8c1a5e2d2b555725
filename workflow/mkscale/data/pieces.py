"""The rows of an array that are read at once, and the samples that are cut from them."""

import threading
import uuid
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from mkscale.data.formats.base import SourceArray
from mkscale.data.tiling import Tiling

_READING = threading.Lock()


@dataclass(frozen=True)
class Slab:
    array: SourceArray = field(compare=False)
    start: int
    stop: int
    tiling: Tiling  # of each structure in it, or of its part of one
    structures: int
    # By this, a worker knows the slab again when another of its pieces arrives.
    token: uuid.UUID = field(default_factory=uuid.uuid4)

    @property
    def samples(self) -> int:
        return self.structures * self.tiling.count

    def tiles(self) -> np.ndarray:
        values = self.array.rows(self.start, self.stop)
        if self.array.is_matlab:  # MATLAB flattens with the first axis fastest.
            return self.tiling.view(values.reshape(-1, *self.tiling.grid, order="F"))
        return self.tiling.view(values.reshape(-1, *self.tiling.grid))


@lru_cache(maxsize=3)  # Dask goes back and forth between neighbouring slabs.
def _tiles_lately(slab: Slab) -> np.ndarray:
    return slab.tiles()


@dataclass(frozen=True)
class Piece:
    """A run of a slab's tiles, which is all of them unless they are cut with a stride."""

    label: str
    slab: Slab
    first: int
    length: int
    kept: np.ndarray | None = None  # for each of its tiles, if some are dropped

    @property
    def array(self) -> SourceArray:
        return self.slab.array

    @property
    def samples(self) -> int:
        return self.length if self.kept is None else int(np.count_nonzero(self.kept))

    def read(self) -> np.ndarray:
        """The stored values, shaped (samples, *tile)."""
        slab = self.slab
        if self.length < slab.samples:
            with _READING:
                tiles = _tiles_lately(slab)
        elif self.kept is None:
            return slab.tiles().reshape(-1, *slab.tiling.tile)
        else:
            tiles = slab.tiles()
        chosen = np.arange(self.length) if self.kept is None else np.flatnonzero(self.kept)
        return tiles[np.unravel_index(self.first + chosen, (slab.structures, *slab.tiling.counts))]
