"""Two-point statistics in real space."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy.fft

from mkscale.arrays import Array, as_structures, check_phase_indices, map_samples
from mkscale.errors import InputError, require_whole

Correlations = Sequence[Sequence[int]]

# About one 51³ sample: a batch and its spectrum then stay in the processor's cache.
_BATCH_VOXELS = 2**17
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
    def axes(self) -> tuple[int, ...]:
        return tuple(range(1, len(self.grid) + 1))

    @property
    def phases(self) -> set[int]:
        return {phase for pair in self.correlations for phase in pair}

    @property
    def batch_size(self) -> int:
        return max(1, _BATCH_VOXELS // self.voxels)

    def batches(self, block: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for start in range(0, len(block), self.batch_size):
            rows = slice(start, start + self.batch_size)
            check_phase_indices(block[rows])
            yield rows, block[rows]

    def of_batch(self, batch: np.ndarray) -> np.ndarray:
        """The statistics of a few samples, from exact counts of voxel pairs."""
        shifts = [np.arange(size) - size // 2 for size in self.window]
        padded = self.grid
        pairs: float | np.ndarray = self.voxels
        if not self.periodic:
            padded = tuple(
                scipy.fft.next_fast_len(size + window // 2, real=True)
                for size, window in zip(self.grid, self.window, strict=True)
            )
            overlaps = [size - abs(shift) for size, shift in zip(self.grid, shifts, strict=True)]
            pairs = reduce(np.multiply.outer, overlaps)
        dtype = np.float32 if self.voxels <= _FLOAT32_VOXELS else np.float64
        spectra = {
            phase: scipy.fft.rfftn((batch == phase).astype(dtype), padded, self.axes)
            for phase in self.phases
        }
        result = np.empty((len(batch), *self.shape))
        for index, (a, b) in enumerate(self.correlations):
            counts = scipy.fft.irfftn(spectra[a].conj() * spectra[b], padded, self.axes)
            for axis, shift in zip(self.axes, shifts, strict=True):
                counts = counts.take(shift, axis=axis)
            np.divide(np.abs(np.rint(counts)), pairs, out=result[..., index], dtype=np.float64)
        return result

    def two_point(self, block: np.ndarray) -> np.ndarray:
        result = np.empty((len(block), *self.shape))
        for rows, batch in self.batches(block):
            result[rows] = self.of_batch(batch)
        return result


def two_point(
    x: Array,
    *,
    correlations: Correlations = ((0, 0),),
    periodic: bool = True,
    cutoff: int | None = None,
) -> Array:
    """Two-point statistics, shaped (samples, *window, correlations).

    The entry for phases (a, b) at shift r is the share of voxel pairs (s, s + r) with a at s
    and b at s + r. Zero shift sits at index `size // 2` of each axis.

    Parameters
    ----------
    x : NumPy or Dask array of phase indices, shaped (samples, *grid)
    correlations : pairs of phase indices
    periodic : if False, only pairs that lie inside the grid count
    cutoff : the largest shift. The window is `2 * cutoff + 1` on each axis, or else the grid.
    """
    x = as_structures(x)
    statistics = Statistics.checked(x.shape[1:], correlations, periodic, cutoff)
    return map_samples(statistics.two_point, x, statistics.shape)
