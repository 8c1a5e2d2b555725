"""What a thread does with its own samples, on any device. Workers import this, so it is light."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.base import Device
from mkscale.compute.stopwatch import note_flops
from mkscale.model.features import Features, sketched_columns
from mkscale.model.rows import Rows, new_rows, tiles_in_turn

_OFFSET_ROWS = 8


class Summary(NamedTuple):
    """The little of some samples that leaves their worker. The first four have a row each."""

    levels: Array
    sketch: Array  # a few columns of the detail
    squares: Array  # the sum of the detail's squares, before centring
    fractions: Array  # of the phases in the correlations
    highest_phase: int
    all_squares: float  # the sum of `squares`, more exactly
    total: Array  # of the detail, in float64


@dataclass(frozen=True)
class Block:
    """The features of consecutive samples. The detail is less an `offset` near its own mean.

    That needs no other block, and leaves nothing to change later, so Dask may copy or
    recompute a block freely.
    """

    summary: Summary
    detail: Rows
    offset: Array

    def __sizeof__(self) -> int:
        return self.detail.host_bytes + 12 * self.detail.width


def featurize(
    samples: Array, features: Features, columns: int, device: Device, memory_limit: int | None
) -> Block:
    """The sketch gets that many `columns`."""
    with device.working():
        xp, count, statistics = device.xp, samples.shape[0], features.statistics
        detail = new_rows(device, count, features.width, count * statistics.voxels, memory_limit)
        sketched = device.constant(sketched_columns, features, columns)
        total = xp.zeros(features.width, dtype=xp.float64, device=device.handle)
        offset, found = None, []
        for span, tile in detail.tiles(read=False, write=True):
            for rows, batch in features.batches(samples[span, ...], device):
                with device.timed("fft"):
                    masks = device.masks(batch, statistics.phases)
                    levels, values = features.of_masks(masks, device)
                with device.timed("reduce"):
                    if offset is None:
                        offset = xp.mean(values[: min(_OFFSET_ROWS, rows.stop), :], axis=0)
                    squares = device.centre(values, offset, tile[rows, :], total)
                    sketch = xp.take(values, sketched, axis=1)
                    found.append((levels, sketch, squares, masks.counts, masks.highest))
        levels, sketch, squares, counts, highest = map(xp.concat, zip(*found, strict=True))
        shift = device.cast(offset, np.float64)
        all_squares = xp.sum(squares[:, 1]) + xp.sum(shift * (2 * total + count * shift))
        summary = Summary(
            levels,
            sketch,
            squares[:, 0],
            counts / statistics.voxels,
            int(xp.max(highest)),
            float(all_squares),
            total + count * shift,
        )
        return Block(summary, detail, offset)


def summarize(blocks: Sequence[Block], device: Device) -> Summary:
    with device.working():
        return merged([block.summary for block in blocks], device)


def merged(summaries: Sequence[Summary], device: Device) -> Summary:
    if len(summaries) == 1:
        return summaries[0]
    *by_row, phases, squares, totals = zip(*summaries, strict=True)
    levels, sketch, sizes, fractions = map(device.xp.concat, by_row)
    return Summary(levels, sketch, sizes, fractions, max(phases), sum(squares), sum(totals))


def upload(vectors: Array, device: Device) -> Array:
    """As a step of its own, it also spares the client sending a copy to each thread."""
    with device.working():
        return device.upload(vectors)


def combine(
    blocks: Sequence[Block], vectors: Array, dtype: type, device: Device, own: np.ndarray
) -> Array:
    """`vectors[own].T @ detail` in float64, where `own` are the numbers of these samples."""
    with device.working():
        xp, weights = device.xp, vectors
        if len(own) < vectors.shape[0]:
            weights = xp.take(vectors, device.upload(own), axis=0)
        with device.timed("matmul"):
            sums = xp.stack([xp.sum(weights[rows, :], axis=0) for rows in _spans(blocks)])
            first, differences = _offsets(blocks, dtype, device)
            total = xp.sum(sums, axis=0)[:, None] * first
            device.add_combinations(total, device.cast(sums, dtype), differences)
        weights = device.cast(weights, dtype)
        for rows, tile in _tiles(blocks, weights.shape[1]):
            with device.timed("matmul"):
                device.add_combinations(total, weights[rows, :], device.cast(tile, dtype))
        return total


def add(parts: Sequence[Array], is_last: bool, dtype: type, device: Device) -> Array:
    """Only the total, which every worker fetches, is rounded."""
    with device.working(), device.timed("reduce"):
        total = sum(parts[1:], start=parts[0])
        return device.cast(total, dtype) if is_last else total


def project(blocks: Sequence[Block], directions: Array, dtype: type, device: Device) -> Array:
    """`detail @ directions.T` in float64, with a row for each sample of these blocks."""
    with device.working():
        xp, directions, centred = device.xp, device.cast(directions, dtype), []
        for _, tile in _tiles(blocks, directions.shape[0]):
            with device.timed("matmul"):
                centred.append(device.projections(device.cast(tile, dtype), directions))
        with device.timed("matmul"):
            first, differences = _offsets(blocks, dtype, device)
            shifts = device.cast(directions, np.float64) @ first
            shifts = shifts + device.projections(differences, directions)
            found = xp.concat(centred)
            parts = [found[rows, :] + shifts[n, :] for n, rows in enumerate(_spans(blocks))]
            return xp.concat(parts)


def _spans(blocks: Sequence[Block]) -> list[slice]:
    edges = accumulate((block.detail.count for block in blocks), initial=0)
    return [slice(*span) for span in pairwise(edges)]


def _offsets(blocks: Sequence[Block], dtype: type, device: Device) -> tuple[Array, Array]:
    """The first, and how each differs from it. Only the first is large enough to need float64."""
    differences = device.cast(device.xp.stack([block.offset for block in blocks]), dtype)
    differences -= blocks[0].offset
    return device.cast(blocks[0].offset, np.float64), differences


def _tiles(blocks: Sequence[Block], vectors: int) -> Iterator[tuple[slice, Array]]:
    """For a product with that many vectors."""
    note_flops(2 * vectors * sum(block.detail.count * block.detail.width for block in blocks))
    return tiles_in_turn([block.detail for block in blocks])
