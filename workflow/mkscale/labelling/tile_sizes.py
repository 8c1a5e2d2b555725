"""How a property's mean and spread change with the size of the tiles."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mkscale.labelling.table import LabelTable
from mkscale.quantities import components

_COLUMNS = ["tile", "size", "quantity", "samples", "left_out", "mean", "std", "spread"]


def tile_name(tile: Sequence[int]) -> str:
    return "x".join(map(str, tile))


def summarize(tables: Sequence[LabelTable]) -> pd.DataFrame:
    """A row for each size and quantity. A value that is missing or infinite is left out."""
    rows = []
    for table in tables:
        grid, problem = table.inventory.source.grid, table.problem
        size = round(math.prod(grid) ** (1 / len(grid)), 6)
        columns = table.quantities().filter(list(components(problem.name, problem.dims)))
        for name, column in columns.items():
            values = column[np.isfinite(column)]
            mean, std = values.mean(), values.std()
            counts = len(values), len(column) - len(values)
            spread = std / abs(mean) if mean else math.nan
            rows.append((tile_name(grid), size, name, *counts, mean, std, spread))
    return pd.DataFrame(rows, columns=_COLUMNS)
