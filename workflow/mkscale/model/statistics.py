"""Two-point statistics in real space."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy.fft

from mkscale.compute.arrays import Array
from mkscale.compute.base import Device, weighted
from mkscale.compute.stopwatch import note_flops
from mkscale.errors import InputError, require_whole

Correlations = Sequence[Sequence[int]]

# Up to here, a float32 transform is off by far less than half a pair, so rounding is exact.
_FLOAT32_VOXELS = 2**18


@dataclass(frozen=True)
class Statistics:
    """Which two-point statistics are wanted on which grid."""

    grid: tuple[int, ...]
    correlations: tuple[tuple[int, int], ...]
    periodic: bool
    cutoff: int | None

    @classmethod
    def checked(
        cls, grid: Sequence[int], correlations: Correlations, periodic: bool, cutoff: int | None
    ) -> "Statistics":
        try:
            pairs = tuple(
                (require_whole("a phase", a, 0), require_whole("a phase", b, 0))
                for a, b in correlations
            )
        except (TypeError, ValueError):
            pairs = ()
        if not pairs:
            raise InputError(
                "correlations must list pairs of phase indices, such as [(0, 0), (0, 1)], "
                f"not {correlations!r}."
            )
        if not isinstance(periodic, bool | np.bool_):
            raise InputError(f"periodic must be True or False, not {periodic!r}.")
        largest = (min(grid) - 1) // 2
        if cutoff is not None and require_whole("cutoff", cutoff, 0) > largest:
            raise InputError(
                f"cutoff {cutoff} does not fit the grid {tuple(grid)}: "
                f"the largest cutoff is {largest}."
            )
        return cls(tuple(grid), pairs, bool(periodic), cutoff)

    @property
    def window(self) -> tuple[int, ...]:
        return self.grid if self.cutoff is None else (2 * self.cutoff + 1,) * len(self.grid)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.window, len(self.correlations))

    @property
    def voxels(self) -> int:
        return math.prod(self.grid)

    @property
    def phases(self) -> list[int]:
        return sorted({phase for pair in self.correlations for phase in pair})

    @property
    def padded(self) -> tuple[int, ...]:
        """The grid of the transforms. Without periodicity, zeros keep pairs from wrapping."""
        if self.periodic:
            return self.grid
        return tuple(
            scipy.fft.next_fast_len(size + window // 2, real=True)
            for size, window in zip(self.grid, self.window, strict=True)
        )

    @property
    def exact_type(self) -> type:
        """Of transforms that are to give exact counts of pairs."""
        return np.float32 if self.voxels <= _FLOAT32_VOXELS else np.float64

    def batches(self, block: Array, device: Device, dtype: type) -> Iterator[tuple[slice, Array]]:
        """For transforms of that type."""
        voxels = math.prod(self.padded) * len(self.correlations)
        note_flops(block.shape[0] * 2.5 * voxels * math.log2(math.prod(self.padded)))
        multiple = device.batch_multiple(self.grid, self.padded) if dtype is np.float32 else 1
        return device.batches(block, multiple * math.ceil(device.batch_size(voxels) / multiple))

    def products(
        self, masks: dict[int, Array], dtype: type, device: Device, weights: Array | None = None
    ) -> Iterator[Array]:
        """Each correlation's half spectrum, which is real for a phase with itself."""
        crossed = {phase for a, b in self.correlations if a != b for phase in (a, b)}
        spectra = {phase: device.spectrum(masks[phase], self.padded, dtype) for phase in crossed}
        for a, b in self.correlations:
            if a != b:
                yield weighted(device.xp.conj(spectra[a]) * spectra[b], weights)
            elif a in crossed:
                yield device.squared(spectra[a], weights)
            else:
                yield device.power(masks[a], self.padded, dtype, weights)

    def of_batch(self, batch: Array, device: Device) -> Array:
        return self.of_masks(device.masks(batch, self.phases).by_phase, device)

    def of_masks(self, masks: dict[int, Array], device: Device) -> Array:
        """The statistics of a few samples, from exact counts of voxel pairs."""
        pairs = self.voxels if self.periodic else device.constant(_overlaps, self.grid, self.window)
        return device.xp.stack([counts / pairs for counts in self.counts(masks, device)], axis=-1)

    def counts(self, masks: dict[int, Array], device: Device) -> Iterator[Array]:
        """For each correlation, how many pairs have its phases at each shift, as float64."""
        xp, padded = device.xp, self.padded
        for product in self.products(masks, self.exact_type, device):
            counts = xp.abs(xp.round(device.inverse(product, padded, self.window)))
            yield device.cast(counts, np.float64)


def _overlaps(grid: tuple[int, ...], window: tuple[int, ...]) -> np.ndarray:
    """How many pairs lie inside the grid at each shift."""
    sides = zip(grid, window, strict=True)
    along = [size - abs(np.arange(side, dtype=float) - side // 2) for size, side in sides]
    return reduce(np.multiply.outer, along)
