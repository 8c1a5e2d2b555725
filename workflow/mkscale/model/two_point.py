"""Two-point statistics in real space, of whole samples or within a mask."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import scipy.fft

from mkscale.compute.arrays import (
    Array,
    as_structures,
    check_phase_indices,
    computed,
    is_dask,
    is_on_device,
    map_samples,
    parts_of,
    placed_like,
    warn_of_lone_cube,
)
from mkscale.compute.backend import Device, device_for, namespace_of, weighted
from mkscale.compute.dask_internals import empty_block
from mkscale.compute.stopwatch import note_flops
from mkscale.errors import InputError
from mkscale.model.spec import FLOAT32_VOXELS, ModelSpec

Correlations = Sequence[Sequence[int]]

# Few structures have this many phases, and it is safe to say that none has the second number.
_MANY_PHASES, _TOO_MANY_PHASES = 32, 64
_REMEDY = (
    "read_structures turns stored values and grey levels into indices; or for an array, pass "
    "x > threshold."
)


def two_point(
    x: Array,
    *,
    correlations: Correlations = ((0, 0),),
    periodic: bool = True,
    cutoff: int | None = None,
    mask: Array | None = None,
) -> Array:
    """Return each sample's two-point statistics.

    The entry for phases (a, b) at shift r is the share of voxel pairs (s, s + r) with a at s
    and b at s + r. Zero shift sits at index `size // 2` of each axis.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array of shape (samples, *grid)
        The phase indices.
    correlations : sequence of (int, int)
        The pairs of phase indices to correlate.
    periodic : bool
        If False, only pairs that lie inside the grid count.
    cutoff : int, optional
        The largest shift. The window is `2 * cutoff + 1` on each axis, or else the grid.
    mask : array shaped as one sample or as `x`, optional
        True inside the specimen. Only pairs with both voxels inside count, whatever `x` holds
        elsewhere. A shift that has no such pair gives NaN.

    Returns
    -------
    array of shape (samples, *window, correlations)
        The statistics in float64, in the library of `x`.

    Examples
    --------
    >>> import numpy as np
    >>> from mkscale import two_point
    >>> stripes = np.array([[[0, 0, 1, 1]] * 4])
    >>> two_point(stripes, cutoff=1)[0, 1, :, 0].tolist()
    [0.25, 0.5, 0.25]
    """
    x = as_structures(x)
    warn_of_lone_cube(x)
    statistics = Statistics.checked(x.shape[1:], correlations, periodic, cutoff)
    whole = not is_dask(x) or x.npartitions == 1
    count = _TwoPoint(statistics, device_for(x), whole, masked=mask is not None)
    return map_samples(count, x if mask is None else _with_mask(x, mask), statistics.shape)


@dataclass(frozen=True)
class Statistics:
    """A choice of two-point statistics on one grid, and the arithmetic that gives them."""

    grid: tuple[int, ...]
    correlations: tuple[tuple[int, int], ...]
    periodic: bool
    cutoff: int | None

    @classmethod
    def checked(
        cls, grid: Sequence[int], correlations: Correlations, periodic: bool, cutoff: int | None
    ) -> Statistics:
        spec = ModelSpec.checked(correlations=correlations, periodic=periodic, cutoff=cutoff)
        largest = (min(grid) - 1) // 2
        if spec.cutoff is not None and spec.cutoff > largest:
            raise InputError(
                f"cutoff {cutoff} does not fit the grid {tuple(grid)}: "
                f"the largest cutoff is {largest}."
            )
        return cls(tuple(grid), spec.correlations, spec.periodic, spec.cutoff)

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
        """The type in which a transform gives exact counts of pairs."""
        return np.float32 if self.voxels <= FLOAT32_VOXELS else np.float64

    def batches(self, block: Array, device: Device, dtype: type) -> Iterator[tuple[slice, Array]]:
        """Yield the rows and the samples of each batch, sized for transforms of that type."""
        voxels = math.prod(self.padded) * len(self.correlations)
        note_flops(block.shape[0] * 2.5 * voxels * math.log2(math.prod(self.padded)))
        multiple = device.batch_multiple(self.grid, self.padded) if dtype is np.float32 else 1
        return device.batches(block, multiple * math.ceil(device.batch_size(voxels) / multiple))

    def products(
        self, masks: dict[int, Array], dtype: type, device: Device, weights: Array | None = None
    ) -> Iterator[Array]:
        """Yield each correlation's half spectrum, which is real for a phase with itself."""
        crossed = {phase for a, b in self.correlations if a != b for phase in (a, b)}
        spectra = {phase: device.spectrum(masks[phase], self.padded, dtype) for phase in crossed}
        for a, b in self.correlations:
            if a != b:
                yield weighted(device.xp.conj(spectra[a]) * spectra[b], weights)
            elif a in crossed:
                yield device.squared(spectra[a], weights)
            else:
                yield device.power(masks[a], self.padded, dtype, weights)

    def of_masks(self, masks: dict[int, Array], device: Device) -> Array:
        """Return the statistics of a few samples, from exact counts of voxel pairs."""
        pairs = self.voxels if self.periodic else device.constant(_overlaps, self.grid, self.window)
        return device.xp.stack([counts / pairs for counts in self.counts(masks, device)], axis=-1)

    def counts(self, masks: dict[int, Array], device: Device) -> Iterator[Array]:
        """Yield for each correlation how many pairs have its phases at each shift, as float64."""
        xp, padded = device.xp, self.padded
        for product in self.products(masks, self.exact_type, device):
            counts = xp.abs(xp.round(device.inverse(product, padded, self.window)))
            yield device.cast(counts, np.float64)


def check_indices(
    correlations: Sequence[tuple[int, int]], occur: Array, highest: int, *, whole: bool
) -> None:
    """Refuse, or warn of, samples that hold stored values such as 255 and not phase indices.

    `occur` says for each correlation whether any pair of voxels has its phases. Unless the samples
    are the `whole` of `x`, others may have the phase 0 that these lack.
    """
    absent = [pair for pair, found in zip(correlations, occur, strict=True) if not found]
    start = f"x holds the value {highest}"
    if highest >= _MANY_PHASES:
        for pair in absent:
            if highest >= _TOO_MANY_PHASES and (whole or pair != (0, 0)):
                raise InputError(
                    f"{start}, but no voxels with the phases {pair} that correlations asks for, so "
                    f"its values are not phase indices 0, 1, …. {_REMEDY}"
                )
        warnings.warn(
            f"{start}, which is hardly a phase index 0, 1, …. Only voxels that equal a phase in "
            f"correlations are counted. {_REMEDY}",
            stacklevel=2,
        )
    elif highest > 1 and (skipped := [a for a, b in absent if a == b < highest]):
        warnings.warn(
            f"{start}, but no phase {skipped[0]}, whose statistics are therefore zero. Phase "
            f"indices count 0, 1, …. {_REMEDY}",
            stacklevel=2,
        )


def count_phases(x: Array) -> int:
    """Return one more than the highest index, and at least two. This reads a Dask array."""
    xp = namespace_of(parts_of(x)[0])  # NumPy hands a Dask array on to Dask.
    ends = computed(xp.stack([end(one) for one in parts_of(x) for end in (xp.min, xp.max)]))
    check_phase_indices(ends)
    lowest, highest = ends.min(), ends.max()
    start = f"x holds the value {int(highest)}, which is hardly a phase index 0, 1, …."
    if highest >= _TOO_MANY_PHASES:
        raise InputError(f"{start} {_REMEDY}")
    if highest >= _MANY_PHASES:
        warnings.warn(f"{start} {_REMEDY}", stacklevel=3)
    elif lowest > 0 and highest > 1:
        warnings.warn(f"x holds no phase 0, but indices count 0, 1, …. {_REMEDY}", stacklevel=3)
    return max(2, int(highest) + 1)


@dataclass(frozen=True)
class _TwoPoint:
    """The task that turns a block of samples into their statistics."""

    statistics: Statistics
    device: Device
    whole: bool  # whether one block is all of `x`
    masked: bool

    __name__ = "two_point"  # Dask names the tasks after it.

    def __call__(self, block: Array) -> Array:
        statistics, device, xp = self.statistics, self.device, self.device.xp
        with device.working():
            shape = (block.shape[0], *statistics.shape)
            result, highest = xp.empty(shape, dtype=xp.float64, device=device.handle), 0
            for rows, batch in statistics.batches(block, device, statistics.exact_type):
                if self.masked:
                    result[rows, ...] = self._within_mask(batch, device)
                else:
                    masks = device.masks(batch, statistics.phases).by_phase
                    result[rows, ...] = statistics.of_masks(masks, device)
                highest = max(highest, int(xp.max(batch)))
            positive = (device.cast(result[..., n] > 0, np.uint8) for n in range(shape[-1]))
            occur = [bool(xp.max(found)) for found in positive]
        check_indices(statistics.correlations, occur, highest, whole=self.whole)
        return result

    def _within_mask(self, batch: Array, device: Device) -> Array:
        statistics, xp = self.statistics, device.xp
        side = statistics.grid[0]
        samples, inside = batch[:, :side, ...], batch[:, side:, ...] == 1
        (pairs,) = replace(statistics, correlations=((0, 0),)).counts({0: inside}, device)
        pairs = xp.where(pairs > 0, pairs, xp.full_like(pairs, np.nan))
        masks = {phase: (samples == phase) & inside for phase in statistics.phases}
        return xp.stack([counts / pairs for counts in statistics.counts(masks, device)], axis=-1)


def _with_mask(x: Array, mask: Array) -> Array:
    """Append its mask to each sample along the first axis, so that both reach one task."""
    if not (is_dask(mask) or is_on_device(mask)):
        mask = np.asarray(mask)
    if mask.shape not in (x.shape, x.shape[1:], (1, *x.shape[1:])):
        raise InputError(
            f"mask has the shape {mask.shape}, but needs that of x, {x.shape}, or of one sample."
        )
    if not is_dask(x):
        return _joined(x, placed_like(mask.compute() if is_dask(mask) else mask, x))
    import dask.array as da

    rows = x.chunks[0] if mask.shape == x.shape else 1
    mask = da.asarray(mask).reshape(-1, *x.shape[1:]).rechunk((rows, *x.shape[1:]))
    chunks = (x.chunks[0], (2 * x.shape[1],), *x.chunks[2:])
    return da.map_blocks(_joined, x, mask, chunks=chunks, meta=_joined(*[empty_block(x)] * 2))


def _joined(x: Array, mask: Array) -> Array:
    xp = namespace_of(x)
    inside = xp.broadcast_to(xp.astype(placed_like(mask, x), xp.bool), x.shape)
    return xp.concat([xp.where(inside, x, xp.zeros_like(x)), xp.astype(inside, x.dtype)], axis=1)


def _overlaps(grid: tuple[int, ...], window: tuple[int, ...]) -> np.ndarray:
    """Count the pairs that lie inside the grid at each shift."""
    sides = zip(grid, window, strict=True)
    along = [size - abs(np.arange(side, dtype=float) - side // 2) for size, side in sides]
    return reduce(np.multiply.outer, along)
