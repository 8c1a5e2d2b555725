"""The public function for two-point statistics, of whole samples or within a mask."""

from dataclasses import dataclass, replace

import numpy as np

from mkscale.compute.arrays import (
    Array,
    as_structures,
    is_dask,
    is_on_device,
    map_samples,
    placed_like,
    warn_of_lone_cube,
)
from mkscale.compute.base import Device, namespace_of
from mkscale.compute.dask_internals import empty_block
from mkscale.compute.devices import device_for
from mkscale.errors import InputError
from mkscale.model.indices import check_indices
from mkscale.model.statistics import Correlations, Statistics


def two_point(
    x: Array,
    *,
    correlations: Correlations = ((0, 0),),
    periodic: bool = True,
    cutoff: int | None = None,
    mask: Array | None = None,
) -> Array:
    """Two-point statistics, shaped (samples, *window, correlations).

    The entry for phases (a, b) at shift r is the share of voxel pairs (s, s + r) with a at s
    and b at s + r. Zero shift sits at index `size // 2` of each axis.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array of phase indices, shaped (samples, *grid)
    correlations : pairs of phase indices
    periodic : if False, only pairs that lie inside the grid count
    cutoff : the largest shift. The window is `2 * cutoff + 1` on each axis, or else the grid.
    mask : true inside the specimen, shaped as one sample or as `x`. Only pairs with both voxels
        inside count, whatever `x` holds elsewhere. A shift that has no such pair gives NaN.
    """
    x = as_structures(x)
    warn_of_lone_cube(x)
    statistics = Statistics.checked(x.shape[1:], correlations, periodic, cutoff)
    whole = not is_dask(x) or x.npartitions == 1
    count = _TwoPoint(statistics, device_for(x), whole, masked=mask is not None)
    return map_samples(count, x if mask is None else _with_mask(x, mask), statistics.shape)


def _with_mask(x: Array, mask: Array) -> Array:
    """Each sample is followed by its mask along the first axis, so that both reach one task."""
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


@dataclass(frozen=True)
class _TwoPoint:
    statistics: Statistics
    device: Device
    whole: bool  # whether one block is all of `x`
    masked: bool

    __name__ = "two_point"  # Dask names the tasks after it.

    def __call__(self, block: Array) -> Array:
        statistics, device, xp = self.statistics, self.device, self.device.xp
        of_batch = self._within_mask if self.masked else statistics.of_batch
        with device.working():
            shape = (block.shape[0], *statistics.shape)
            result, highest = xp.empty(shape, dtype=xp.float64, device=device.handle), 0
            for rows, batch in statistics.batches(block, device, statistics.exact_type):
                result[rows, ...] = of_batch(batch, device)
                highest = max(highest, int(xp.max(batch)))
            occur = [bool(xp.any(result[..., index] > 0)) for index in range(shape[-1])]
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
