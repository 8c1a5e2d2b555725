"""The comparison of tile sizes: each quantity's mean and spread, and the whole scan's error bar."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mkscale.descriptors.error_bars import error_of_mean
from mkscale.io.source import Source
from mkscale.labelling.table import LabelTable, tile_name

LEAST_TILES = 8  # for an error bar


def compare_sizes(tables: Sequence[LabelTable], within: float) -> pd.DataFrame:
    """Return a row for each tile size and quantity. `within` is the relative error to reach."""
    rows = []
    for table in tables:
        grid, solver = table.source.grid, table.solver
        size = round(math.prod(grid) ** (1 / len(grid)), 6)
        columns = table.quantities().filter(list(solver.record.components(solver.dims)))
        for name, column in columns.assign(**table.fraction_columns()).items():
            values = column[np.isfinite(column)]
            mean, std, error = (
                values.mean(),
                values.std(),
                error_of_tiles(table.source, column.to_numpy()),
            )
            scale = abs(mean) or math.nan
            tiles_needed = len(values) * (error / (within * scale)) ** 2
            rows.append(
                {"tile": tile_name(grid), "size": size, "quantity": name}
                | {"samples": len(values), "left_out": len(column) - len(values)}
                | {"mean": mean, "std": std, "spread": std / scale, "error": error}
                | {"size_needed": size * tiles_needed ** (1 / len(grid))}
            )
    return pd.DataFrame(rows)


def error_of_tiles(source: Source, values: np.ndarray) -> float:
    """Return the standard error of the mean of the tiles' finite values.

    Neighbouring tiles are alike, so the values are taken as the voxels of a coarse image. The
    structures follow one another along its first axis.
    """
    if (counted := np.isfinite(values)).sum() < LEAST_TILES:
        return math.nan
    corners = source.corners[counted].T
    places = np.array([np.unique_inverse(along).inverse_indices for along in corners])
    places[0] = np.unique_inverse(source.origins[counted] * 2**32 + places[0]).inverse_indices
    image = np.full(places.max(axis=1) + 1, math.nan)
    image[*places] = values[counted]
    return error_of_mean(image, ~np.isnan(image)).error
