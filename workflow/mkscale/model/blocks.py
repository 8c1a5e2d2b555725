"""The work done on blocks of samples, on any device. Workers import this, so it stays light."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.base import Device
from mkscale.compute.stopwatch import note_flops, timed
from mkscale.model.features import Features
from mkscale.model.rows import Rows, new_rows, tiles_in_turn

_CENTRED_ROWS = 8


class Description(NamedTuple):
    """The little of a block that the client holds."""

    levels: np.ndarray
    sizes: np.ndarray  # the length of each sample's detail, before centring
    squares: float  # the sum of their squares, more exactly
    highest_phase: int
    fractions: np.ndarray  # of the phases in the correlations


@dataclass(frozen=True)
class Block:
    """The features of consecutive samples. The detail is less an `offset` near its own mean.

    That needs no other block, and leaves nothing to change later, so Dask may copy or
    recompute a block freely.
    """

    description: Description
    detail: Rows
    offset: Array
    mean_rest: Array  # what the mean adds to the offset

    def __sizeof__(self) -> int:
        return self.description.levels.nbytes + self.detail.host_bytes + 8 * self.detail.width


class _Centring:
    """It takes a few rows at a time, while they are still in the cache."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.offset: Array = None
        self.total: Array = 0
        self.squares: Array = 0

    def take(self, rows: Array) -> None:
        device, xp = self._device, self._device.xp
        if self.offset is None:
            self.offset = xp.mean(rows, axis=0)
        rows -= self.offset
        self.total = self.total + device.cast(xp.sum(rows, axis=0), np.float64)
        self.squares = self.squares + xp.sum(device.squares(rows), dtype=xp.float64)


def featurize(
    samples: Array, features: Features, device: Device, memory_limit: int | None
) -> Block:
    with device.working():
        xp, count, statistics = device.xp, samples.shape[0], features.statistics
        detail = new_rows(device, count, features.width, count * statistics.voxels, memory_limit)
        levels, sizes, highest, counts, centring = [], [], [], [], _Centring(device)
        for span, tile in detail.tiles(read=False, write=True):
            centred = 0
            for rows, batch in statistics.batches(samples[span, ...], device):
                with device.timed("fft"):
                    found = features.of_batch(batch, device)
                    tile[rows, :] = found.detail
                with device.timed("reduce"):
                    levels.append(found.levels)
                    sizes.append(device.squares(found.detail))
                    highest.append(xp.max(batch))
                    counts.append(statistics.voxel_counts(batch, device))
                    if rows.stop >= min(centred + _CENTRED_ROWS, tile.shape[0]):
                        centring.take(tile[centred : rows.stop, :])
                        centred = rows.stop
        offset = device.cast(centring.offset, np.float64)
        squares = centring.squares + xp.sum(offset * (2 * centring.total + count * offset))
        description = Description(
            device.download(xp.concat(levels)),
            np.sqrt(device.download(xp.concat(sizes)), dtype=np.float64),
            float(device.download(squares)),
            int(device.download(xp.max(xp.stack(highest)))),
            device.download(xp.concat(counts)) / statistics.voxels,
        )
        rest = device.cast(centring.total / count, np.float32)
        return Block(description, detail, centring.offset, rest)


def describe(blocks: Sequence[Block]) -> Description:
    descriptions = (block.description for block in blocks)
    levels, sizes, squares, phases, fractions = zip(*descriptions, strict=True)
    join = np.concatenate
    return Description(join(levels), join(sizes), sum(squares), max(phases), join(fractions))


def sum_detail(blocks: Sequence[Block], device: Device) -> np.ndarray:
    with device.working():
        means = (device.cast(block.offset, np.float64) + block.mean_rest for block in blocks)
        counts = (block.detail.count for block in blocks)
        return device.download(sum(count * mean for count, mean in zip(counts, means, strict=True)))


def combine(
    blocks: Sequence[Block], weights: np.ndarray, dtype: type, device: Device, travels: bool
) -> Array:
    """`weights.T @ detail`, where `weights` has a row for each sample of these blocks.

    It stays on the device unless it `travels` to be added to those of other blocks.
    """
    sums = np.add.reduceat(weights, np.cumsum([0] + [block.detail.count for block in blocks[:-1]]))
    with device.working():
        whole = device.upload(sums.sum(axis=0)[:, None])
        by_block, by_row = (device.upload(values.astype(dtype)) for values in (sums, weights))
        with device.timed("matmul"):
            first, differences = _offsets(blocks, dtype, device)
            total = whole * first
            device.add_combinations(total, by_block, differences)
        for rows, tile in _tiles(blocks, weights.shape[1]):
            with device.timed("matmul"):
                device.add_combinations(total, by_row[rows, :], device.cast(tile, dtype))
        return device.download(total) if travels else device.cast(total, dtype)


def project(blocks: Sequence[Block], directions: Array, dtype: type, device: Device) -> np.ndarray:
    """`detail @ directions.T`, with a row for each sample of these blocks."""
    with device.working():
        directions, centred = device.cast(device.upload(directions), dtype), []
        for _, tile in _tiles(blocks, directions.shape[0]):
            with device.timed("matmul"):
                centred.append(device.projections(device.cast(tile, dtype), directions))
        with device.timed("matmul"):
            first, differences = _offsets(blocks, dtype, device)
            of_offsets = device.cast(directions, np.float64) @ first
            of_offsets = of_offsets + device.projections(differences, directions)
        rows = [block.detail.count for block in blocks]
        found = device.download(device.xp.concat(centred))
        return found + device.download(of_offsets).repeat(rows, 0)


def _offsets(blocks: Sequence[Block], dtype: type, device: Device) -> tuple[Array, Array]:
    """The first, and how each differs from it. Only the first is large enough to need float64."""
    differences = device.cast(device.xp.stack([block.offset for block in blocks]), dtype)
    differences -= blocks[0].offset
    return device.cast(blocks[0].offset, np.float64), differences


def fetch(values: Array, device: Device) -> np.ndarray:
    with device.working():
        return device.download(values)


def add(parts: Sequence[np.ndarray], dtype: type) -> np.ndarray:
    with timed("reduce"):
        return sum(parts[1:], start=parts[0]).astype(dtype, copy=False)


def _tiles(blocks: Sequence[Block], vectors: int) -> Iterator[tuple[slice, Array]]:
    """For a product with that many vectors."""
    note_flops(2 * vectors * sum(block.detail.count * block.detail.width for block in blocks))
    return tiles_in_turn([block.detail for block in blocks])
