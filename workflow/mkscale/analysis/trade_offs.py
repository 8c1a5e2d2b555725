"""The cells that no other beats in both time and error."""

import numpy as np
import pandas as pd

from mkscale.analysis.difference import cheapest, difference, tied_with_fastest

_EQUAL_ERROR = 1.01


def best_trade_offs(cells: pd.DataFrame) -> pd.DataFrame:
    """From the most accurate on, each is clearly faster than the one before.

    Of cells that tie in both, such as one model in other chunks, the cheapest stands for all.
    """
    left, best = cells[np.isfinite(cells["mae"])], list[pd.Series]()
    while len(left):
        is_as_accurate = left["mae"] <= _EQUAL_ERROR * left["mae"].min()
        cell = cheapest(tied_with_fastest(left[is_as_accurate]))
        if not best or _is_faster(cell, best[-1]):
            best.append(cell)
        left = left[~is_as_accurate]
    return cells.loc[[cell.name for cell in best]]


def _is_faster(cell: pd.Series, other: pd.Series) -> bool:
    found = difference(other, cell)
    return found["verdict"] == "faster" or (found["verdict"] == "unknown" and found["ratio"] < 1)
