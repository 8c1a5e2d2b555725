"""The steps of a PCA that each thread takes on its own blocks of samples.

A step takes and returns NumPy arrays, so it waits for a GPU only once. Dask workers import this
module, so it stays light.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.backend import Device
from mkscale.compute.stopwatch import note_flops
from mkscale.model.features import Features, SpectrumFeatures, WindowFeatures, sketched_columns
from mkscale.model.storage import JoinedRows, Rows, new_rows
from mkscale.model.two_point import Statistics

_OFFSET_ROWS = 8  # A block's offset is the mean of its first few rows.
# Neighbouring voxels of a smooth structure differ at most this often, relative to shuffled ones.
_SMOOTH = 0.7
# The mean squares of float16's rounding: relative to a value, and for the smallest values.
_RELATIVE_BLUR, _LEAST_BLUR = 2.0**-22 / 3, 2.0**-48 / 12


class Keeping(NamedTuple):
    """The way in which blocks keep their features."""

    columns: int  # of the sketch
    may_round: bool  # whether the other columns may be rounded to float16
    memory_limit: int | None


@dataclass(frozen=True)
class Block:
    """The features of consecutive samples. The detail is less an `offset` near its own mean.

    That needs no other block, and leaves nothing to change later, so Dask may copy or
    recompute a block freely.
    """

    levels: Array
    detail: Rows
    offset: Array
    columns: Array  # the places of the sketch in the detail
    sketch: Array  # those columns, without the offset
    blur: float  # the squared error of a detail in float16, which leaves them to the sketch; or 0
    squares: Array  # of each sample's detail, with and less the offset
    total: Array  # of the detail less the offset, in float64
    fractions: Array
    highest: Array

    def __sizeof__(self) -> int:
        return self.detail.host_bytes + 12 * self.detail.width


def featurize(samples: Array, features: Features, keeping: Keeping, device: Device) -> Block:
    """Compute the features of some samples."""
    if (grid := samples.shape[1:]) != features.statistics.grid:
        features = WindowFeatures(Statistics.checked(grid, *astuple(features.statistics)[1:]))
    count, statistics, width = samples.shape[0], features.statistics, features.width
    rounds = keeping.may_round and device.has_float16(width) and _is_smooth(samples, features)
    with device.working():
        xp, dtype = device.xp, np.float16 if rounds else np.float32
        size = count * statistics.voxels
        detail = new_rows(device, count, width, dtype, size, keeping.memory_limit)
        columns = device.constant(sketched_columns, features, keeping.columns)
        total = xp.zeros(width, dtype=xp.float64, device=device.handle)
        offset, found = None, []
        for span, tile in detail.tiles(read=False, write=True):
            for rows, batch in statistics.batches(samples[span, ...], device, features.dtype):
                with device.timed("fft"):
                    masks = device.masks(batch, statistics.phases)
                    levels, values = features.of_masks(masks, device)
                with device.timed("reduce"):
                    if offset is None:
                        offset = xp.mean(values[: min(_OFFSET_ROWS, rows.stop), :], axis=0)
                    squares = device.centre(values, offset, tile[rows, :], total)
                    if rounds:
                        tile[rows, columns] = 0
                    sketch = xp.take(values, columns, axis=1)
                    found.append((levels, sketch, squares, masks.counts, masks.highest))
        levels, sketch, squares, counts, highest = map(xp.concat, zip(*found, strict=True))
        blur = _blur(squares[:, 1], sketch - xp.take(offset, columns), width) if rounds else 0
        fractions = counts / statistics.voxels
        return Block(
            levels, detail, offset, columns, sketch, blur, squares, total, fractions, highest
        )


def _is_smooth(samples: Array, features: Features) -> bool:
    """Tell by the first sample whether the long waves of the sketch will hold most variance."""
    mask = np.asarray(samples[:1]) == features.statistics.phases[0]
    share = np.count_nonzero(mask) / mask.size
    changes = np.count_nonzero(mask[..., 1:] != mask[..., :-1]) / mask.size
    return isinstance(features, SpectrumFeatures) and changes <= _SMOOTH * 2 * share * (1 - share)


def _blur(squares: np.ndarray, sketch: np.ndarray, width: int) -> float:
    rounded = abs(squares - np.vecdot(sketch, sketch)).sum()
    return float(_RELATIVE_BLUR * rounded + _LEAST_BLUR * len(squares) * width)


class Summary(NamedTuple):
    """The facts about some groups of blocks, from which the sketch is built."""

    # These have a row for each sample.
    levels: np.ndarray
    squares: np.ndarray  # of the detail, before centring
    fractions: np.ndarray  # of the phases in the correlations
    # These have one for each group.
    counts: np.ndarray
    highest: np.ndarray  # phase
    all_squares: np.ndarray  # the sum of `squares`, more exactly
    blur: np.ndarray
    centres: np.ndarray  # the mean of the levels and of the sketch's columns
    # These columns less their group's centre: as rows, or as the lower half of their Gram matrix.
    rows: np.ndarray
    gram: np.ndarray
    total: np.ndarray  # of the detail


def summarize(blocks: Sequence[Block], as_gram: bool, device: Device) -> Summary:
    with device.working(), device.timed("reduce"):
        xp, count = device.xp, 0
        total: Array = 0
        all_squares: Array = 0
        for block in blocks:
            shift = device.cast(block.offset, np.float64)
            own = block.total + block.detail.count * shift
            all_squares += xp.sum(block.squares[:, 1]) + xp.sum(shift * (block.total + own))
            count, total = count + block.detail.count, total + own
        levels, squares, fractions, highest = (
            xp.concat([getattr(block, name) for block in blocks])
            for name in ("levels", "squares", "fractions", "highest")
        )
        centre = xp.concat([xp.sum(levels.T, axis=1), xp.take(total, blocks[0].columns)]) / count
        sketch = _centred_sketch(blocks, centre, device)
        sketch = sketch.T @ sketch if as_gram else sketch
        levels, squares, fractions, highest, all_squares, centre, sketch, total = (
            device.download_all(
                [levels, squares, fractions, highest, all_squares, centre, sketch, total]
            )
        )
    return Summary(
        levels=levels,
        squares=squares[:, 0],
        fractions=fractions,
        counts=np.array([count]),
        highest=highest.max(keepdims=True),
        all_squares=all_squares[None],
        blur=np.array([sum(block.blur for block in blocks)]),
        centres=centre[None],
        rows=sketch[:0] if as_gram else sketch,
        gram=sketch[np.tri(len(sketch), dtype=bool)] if as_gram else np.empty(0),
        total=total,
    )


def merge(summaries: Sequence[Summary]) -> Summary:
    if len(summaries) == 1:
        return summaries[0]
    *stacked, grams, totals = zip(*summaries, strict=True)
    return Summary._make([*map(np.concatenate, stacked), _summed(grams), _summed(totals)])


class Share(NamedTuple):
    """Some groups' part of a pass: a row for each of their samples, and a sum over them."""

    rows: np.ndarray
    total: np.ndarray


def add(shares: Sequence[Share]) -> Share:
    rows, totals = zip(*shares, strict=True)
    return Share(np.concatenate(rows), _summed(totals))


def _summed(parts: Sequence[np.ndarray]) -> np.ndarray:
    total = parts[0].copy()
    for part in parts[1:]:
        total += part
    return total


class Trial(NamedTuple):
    """Components of the sketch: the wanted ones as columns, and then the next, for the gap."""

    centre: np.ndarray  # of the sketch's columns
    vectors: np.ndarray
    values: np.ndarray


class Outside(NamedTuple):
    """Orthonormal directions of the detail outside the sketch, along which it gains columns."""

    centre: np.ndarray  # of the sketch's columns
    directions: np.ndarray
    means: np.ndarray  # of the new columns


def combine_guess(blocks: Sequence[Block], trial: Trial, device: Device) -> Share:
    """Sum the detail, weighted by the scores on the trial's wanted components."""
    with device.working():
        scores = _scores(blocks, trial.centre, trial.vectors[:, :-1], device)
        return Share(np.empty(0), device.download(_combined(blocks, scores, np.float32, device)))


def extend(blocks: Sequence[Block], outside: Outside, device: Device) -> Share:
    """Return the sketch's new columns, and their products with its old and its new ones."""
    with device.working():
        centre, directions, means = map(device.upload, outside)
        new = device.cast(_projected(blocks, directions, np.float32, device) - means, np.float32)
        with device.timed("matmul"):
            products = [_centred_sketch(blocks, centre, device).T @ new, new.T @ new]
        return Share(*device.download_all([new, device.xp.concat(products)]))


def combine_better(blocks: Sequence[Block], trial: Trial, device: Device, own: Share) -> Share:
    """Return the scores on a trial of the extended sketch, and the detail's sum with these."""
    with device.working():
        old, new = np.split(trial.vectors, [len(trial.centre)])
        scores = _scores(blocks, trial.centre, old, device) + device.upload(own.rows @ new)
        detail = _combined(blocks, scores[:, :-1], np.float32, device)
        return Share(*device.download_all([scores, detail]))


def combine(
    blocks: Sequence[Block], vectors: np.ndarray, dtype: type, device: Device, own: np.ndarray
) -> Share:
    """Return `vectors[own].T @ detail`, where `own` numbers these blocks' samples."""
    with device.working():
        detail = _combined(blocks, device.upload(vectors[own]), dtype, device)
        return Share(np.empty(0), device.download(detail))


def project(blocks: Sequence[Block], combined: Share, dtype: type, device: Device) -> np.ndarray:
    """Return `detail @ combined.total.T`, with a row for each sample of these blocks."""
    with device.working():
        return device.download(_projected(blocks, device.upload(combined.total), dtype, device))


def _centred_sketch(blocks: Sequence[Block], centre: Array, device: Device) -> Array:
    """Return the levels and the sketch's columns, less their `centre`, in float32."""
    first, spans = blocks[0].levels.shape[1], _spans(blocks)
    sketch, shift = device.empty(spans[-1].stop, centre.shape[0]), device.cast(centre, np.float32)
    for rows, block in zip(spans, blocks, strict=True):
        sketch[rows, :first] = device.cast(block.levels - centre[:first], np.float32)
        sketch[rows, first:] = block.sketch - shift[first:]
    return sketch


def _scores(
    blocks: Sequence[Block], centre: np.ndarray, vectors: np.ndarray, device: Device
) -> Array:
    """Return the scores in float64. In float32, the levels would round away the detail's part."""
    middle, weights = device.upload(centre), device.upload(vectors)
    first = blocks[0].levels.shape[1]
    with device.timed("matmul"):
        levels = device.xp.concat([block.levels for block in blocks]) - middle[:first]
        columns = _centred_sketch(blocks, middle, device)[:, first:]
        detail = columns @ device.cast(weights[first:, :], np.float32)
        return levels @ weights[:first, :] + device.cast(detail, np.float64)


def _combined(blocks: Sequence[Block], weights: Array, dtype: type, device: Device) -> Array:
    """Return `weights.T @ detail`, which is summed in float64 and then cast."""
    with device.timed("matmul"):
        xp = device.xp
        # CuPy takes seconds to compile a sum down contiguous columns, but not one of a transpose.
        sums = xp.stack([xp.sum(weights[rows, :].T, axis=1) for rows in _spans(blocks)])
        first, differences = _offsets(blocks, dtype, device)
        total = xp.sum(sums.T, axis=1)[:, None] * first
        device.add_combinations(total, device.cast(sums, dtype), differences)
        weights = device.cast(weights, dtype)
        for rows, columns, exact in _left_to_sketch(blocks, dtype):
            total[:, columns] += weights[rows].T @ exact
    for rows, tile in _tiles(blocks, weights.shape[1]):
        with device.timed("matmul"):
            device.add_combinations(total, weights[rows, :], tile)
    return device.cast(total, dtype)


def _projected(blocks: Sequence[Block], directions: Array, dtype: type, device: Device) -> Array:
    """Return `detail @ directions.T` in float64."""
    xp, centred = device.xp, []
    for _, tile in _tiles(blocks, directions.shape[0]):
        with device.timed("matmul"):
            centred.append(device.cast(device.projections(tile, directions), np.float64))
    with device.timed("matmul"):
        found = xp.concat(centred)
        for rows, columns, exact in _left_to_sketch(blocks, dtype):
            found[rows] += exact @ directions[:, columns].T
        first, differences = _offsets(blocks, dtype, device)
        shifts = device.cast(directions, np.float64) @ first
        shifts = shifts + device.projections(differences, directions)
        return xp.concat([found[rows, :] + shifts[n, :] for n, rows in enumerate(_spans(blocks))])


def _spans(blocks: Sequence[Block]) -> list[slice]:
    edges = accumulate((block.detail.count for block in blocks), initial=0)
    return [slice(*span) for span in pairwise(edges)]


def _offsets(blocks: Sequence[Block], dtype: type, device: Device) -> tuple[Array, Array]:
    """Return the first offset, which alone needs float64, and how each differs from it."""
    differences = device.cast(device.xp.stack([block.offset for block in blocks]), dtype)
    differences -= blocks[0].offset
    return device.cast(blocks[0].offset, np.float64), differences


def _left_to_sketch(blocks: Sequence[Block], dtype: type) -> Iterator[tuple[slice, Array, Array]]:
    """Yield the rows, the columns and the values that each detail in float16 lacks."""
    for rows, block in zip(_spans(blocks), blocks, strict=True):
        if block.blur:
            yield rows, block.columns, block.sketch - block.offset[block.columns].astype(dtype)


def _tiles(blocks: Sequence[Block], vectors: int) -> Iterator[tuple[slice, Array]]:
    """Return the blocks' tiles, and count the flops of a product with that many vectors."""
    note_flops(2 * vectors * sum(block.detail.count * block.detail.width for block in blocks))
    return JoinedRows([block.detail for block in blocks]).tiles()
