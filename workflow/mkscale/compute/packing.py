"""Phase indices as planes of bits: an eighth of the bytes for two phases, and no decompression."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mkscale.compute.machine import Team
from mkscale.compute.stopwatch import timed


def planes_for(phases: int) -> int:
    return max(1, (phases - 1).bit_length())


def pack(samples: np.ndarray, planes: int) -> np.ndarray:
    """Return the samples' bits, shaped (samples, planes, bytes), with the lowest plane first."""
    flat = samples.reshape(len(samples), -1)
    if planes == 1:
        return np.packbits(flat, axis=1)[:, None]
    return np.stack([np.packbits(flat & 1 << plane, axis=1) for plane in range(planes)], axis=1)


@dataclass(frozen=True)
class Packed:
    """Samples that stay packed when sliced, until NumPy asks for them."""

    bits: np.ndarray
    grid: tuple[int, ...]
    dtype = np.dtype(np.uint8)

    @classmethod
    @timed("read")
    def of(cls, samples: np.ndarray, team: Team) -> Self:
        """Pack the samples in as few planes as they need."""
        parts = team.share(len(samples), lambda _, start, stop: samples[start:stop].max())
        planes = planes_for(int(max(parts)) + 1)
        bits = np.empty((len(samples), planes, math.ceil(samples[0].size / 8)), np.uint8)

        def fill(_: int, start: int, stop: int) -> None:
            bits[start:stop] = pack(samples[start:stop], planes)

        team.share(len(samples), fill)
        return cls(bits, samples.shape[1:])

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.grid)

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, index: Any) -> "Packed":
        return Packed(self.bits[index], self.grid)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with timed("read"):
            lowest, *higher = np.unpackbits(self.bits, -1, math.prod(self.grid)).swapaxes(0, 1)
            for plane, bits in enumerate(higher, 1):
                lowest += bits * np.uint8(1 << plane)
            return np.asarray(lowest.reshape(self.shape), dtype)
