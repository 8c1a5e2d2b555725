"""The comparison of tile sizes: each quantity's mean and spread, and the whole scan's error bar.

Neighbouring tiles are alike, and a few tiles cannot show how much. But a property mostly follows
the fractions, which are known within the tiles too. So that part of it gets its error bar from a
finer image of the fractions, and only the rest from the tiles.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mkscale.descriptors.error_bars import ErrorBar, error_of_mean
from mkscale.labelling.table import LabelTable, tile_name

LEAST_TILES = 8  # for an error bar
_BLOCKS = 4096  # in the finer image, at least


def compare_sizes(tables: Sequence[LabelTable], within: float) -> pd.DataFrame:
    """Return a row for each tile size and quantity. `within` is the relative error to reach."""
    rows = []
    for table in tables:
        source, solver, tile = table.source, table.solver, table.source.scans[0].tile
        size = round(math.prod(source.grid) ** (1 / solver.dims), 6)
        places, blocks = _places(source.corners, source.origins), _block_fractions(table)
        counts, is_one_scan = places.max(axis=1) + 1, np.ptp(source.origins) == 0
        columns = table.quantities().filter(list(solver.record.components(solver.dims)))
        for name, column in columns.assign(**table.fraction_columns()).items():
            values = column[np.isfinite(column)]
            mean, std = values.mean(), values.std()
            scale = abs(mean) or math.nan
            bar = error_of_tiles(column.to_numpy(), places, blocks)
            # More files are more volume, whichever way they are laid together.
            axes = bar.axes if is_one_scan else range(len(tile))
            growth = len(values) / counts.prod() * (bar.error / (within * scale)) ** 2
            needed = (growth * (counts * tile)[list(axes)].prod()) ** (1 / max(1, len(axes)))
            rows.append(
                {"tile": tile_name(source.grid), "size": size, "quantity": name}
                | {"samples": len(values), "left_out": len(column) - len(values)}
                | {"mean": mean, "std": std, "spread": std / scale, "error": bar.error}
                | {"size_needed": needed, "along": "".join("zyx"[a - len(tile)] for a in axes)}
            )
    return pd.DataFrame(rows)


def _places(corners: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Return each tile's index along each axis. The structures follow one another on the first."""
    first, *others = corners.T
    starts = [origins * 2**32 + first, *others]
    return np.array([np.unique_inverse(along).inverse_indices for along in starts])


def _block_fractions(table: LabelTable) -> np.ndarray:
    """Cut each tile into blocks, and return their fractions, shaped (tiles, *blocks, phases)."""
    count, phases = table.fractions.shape
    tile = table.source.scans[0].tile
    parts = np.minimum(math.ceil((_BLOCKS / count) ** (1 / table.solver.dims)), tile)
    if parts.max() == 1:
        return table.fractions.reshape(count, *parts, phases)
    starts = [np.arange(many) * size // many for many, size in zip(parts, tile, strict=True)]
    blocks = np.empty((count, *parts, phases))
    for row, structure in table.read(np.ones(count, bool)):
        for phase in range(phases):
            counts = structure.reshape(tile) == phase
            for axis, own in enumerate(starts):
                counts = np.add.reduceat(counts, own, axis, np.int32)
            blocks[row, ..., phase] = counts
    return blocks / blocks.sum(axis=-1, keepdims=True)


def error_of_tiles(values: np.ndarray, places: np.ndarray, blocks: np.ndarray) -> ErrorBar:
    """Return the error bar of the mean of the tiles' finite values."""
    if (counted := np.isfinite(values)).sum() < LEAST_TILES:
        return ErrorBar()
    values, places, blocks = values[counted], places[:, counted], blocks[counted]
    fractions = blocks.reshape(len(blocks), -1, blocks.shape[-1]).mean(axis=1)
    slopes = np.linalg.lstsq(fractions - fractions.mean(axis=0), values, rcond=1e-6)[0]
    rest = (values - fractions @ slopes).reshape(-1, *[1] * len(places))
    following = error_of_mean(*_image(blocks @ slopes, places))
    # What rounding leaves of a quantity that is itself a fraction has no error.
    is_left = np.ptp(rest) > 1e-9 * np.ptp(values)
    other = error_of_mean(*_image(rest, places)).error if is_left else 0
    return following._replace(error=math.hypot(following.error, other))


def _image(tiles: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay the tiles out as one image, and return it with a mask of where they are."""
    counts, dims = places.max(axis=1) + 1, len(places)
    image = np.full((*counts, *tiles.shape[1:]), math.nan)
    image[*places] = tiles
    image = image.transpose(np.arange(2 * dims).reshape(2, dims).T.ravel())
    image = image.reshape(counts * tiles.shape[1:])
    return image, ~np.isnan(image)
