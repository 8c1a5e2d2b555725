"""Whether two settings differ in time. Every conclusion, advice and comparison asks this module."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mkscale.medians import CONFIDENCE, median_interval

LEAST_CHANGE = 0.1  # A smaller one is a tie, however sure it is.
MORE_MEMORY = 1.25
_JOB_VARIANCE = 0.25  # of a repeat's: the luck that all repeats of one job share
_FEWEST_TO_CLIP, _WILD = 8, 3 * 1.4826  # three standard deviations, in median deviations

Cells = pd.DataFrame | pd.Series  # with the columns that `timings_by` gives


def timings_by(runs: pd.DataFrame, keys: Sequence[str], *, sort: bool = True) -> pd.DataFrame:
    """What the repeats say of each cell's time, indexed by `keys`."""
    seconds = runs.groupby(list(keys), dropna=False, sort=sort)["seconds"]
    cells = pd.DataFrame({"repeats": seconds.count(), "median_seconds": seconds.median()})
    found = seconds.agg(_interval_and_spread)
    cells[["seconds_low", "seconds_high", "confidence", "spread"]] = found.tolist()
    return cells


def differences(
    first: Cells, second: pd.DataFrame, *, least: float = LEAST_CHANGE, margin: Any = None
) -> pd.DataFrame:
    """For each of `second`, the `ratio` of its time to the first's, `low`, `high` and `verdict`.

    The verdict is faster, slower, tie, or unknown where nothing tells the noise. The ratio's
    interval holds 1 if the two cells' intervals overlap, and is at least the factor `margin` wide
    on each side. That comes from the cells' repeats, unless the caller knows more.
    """
    ratio = second["median_seconds"] / first["median_seconds"]
    margin = margin_of(*noise_of(first, second)) if margin is None else margin
    low, high = ratio / margin, ratio * margin
    if "seconds_low" in second:
        low = np.fmin(low, second["seconds_low"] / first["seconds_high"])
        high = np.fmax(high, second["seconds_high"] / first["seconds_low"])
    cases = {
        "unknown": low.isna(),
        "slower": (low > 1) & (ratio > 1 + least),
        "faster": (high < 1) & (ratio < 1 / (1 + least)),
    }
    verdict = np.select(list(cases.values()), list(cases), "tie")
    return pd.DataFrame({"ratio": ratio, "low": low, "high": high, "verdict": verdict})


def difference(first: pd.Series, second: pd.Series, margin: float | None = None) -> pd.Series:
    """The same for one pair."""
    return differences(first, pd.DataFrame([second]), margin=margin).iloc[0]


def noise_of(first: Cells, second: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The variance of the logarithm of a ratio, and its degrees of freedom."""
    squares, freedom = pooled_squares(first, second)
    return ratio_variance(first, second, squares / freedom.where(freedom > 0)), freedom


def pooled_squares(first: Cells, second: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The squared deviations of both cells' repeats, and their degrees of freedom."""
    one, other = (np.nan_to_num(c["spread"]) ** 2 * (c["repeats"] - 1) for c in (first, second))
    return one + other, first["repeats"] + second["repeats"] - 2


def ratio_variance(first: Cells, second: pd.DataFrame, of_repeat: Any) -> pd.Series:
    """A median varies π/2 times as much as a mean does, and more repeats do not undo luck."""
    return of_repeat * sum(_JOB_VARIANCE + np.pi / 2 / c["repeats"] for c in (first, second))


def margin_of(variance: Any, freedom: Any, family: int = 1) -> Any:
    """The intervals of a whole `family` of ratios hold together, by Bonferroni's correction."""
    return np.exp(stdtrit(freedom, 1 - (1 - CONFIDENCE) / 2 / family) * np.sqrt(variance))


def tied_with_fastest(cells: pd.DataFrame, margin: Any = None) -> pd.DataFrame:
    """Less any that another cell clearly beats, as it may where the fastest is noisy.

    Where the noise is unknown, only the fastest itself is left.
    """
    fastest = cells.iloc[cells["median_seconds"].argmin()]
    verdicts = differences(fastest, cells, margin=margin)["verdict"]
    tied = cells[(verdicts == "tie") | (cells.index == fastest.name)]
    if margin is not None:  # All are equally noisy.
        return tied
    rivals = (differences(cell, cells)["verdict"] for _, cell in tied.iterrows())
    return tied[[not (verdicts == "faster").any() for verdicts in rivals]]


def cheapest(cells: pd.DataFrame) -> pd.Series:
    """The fewest cores, then clearly less memory, and then the fewest nodes and chunks."""
    cores = cells["workers"] * cells["threads"]
    cells = cells[cores == cores.min()]
    memory = cells["peak_memory_bytes"].astype(float)
    lean = cells[~(memory > MORE_MEMORY * memory.min())]
    return lean.sort_values(["nodes", "chunks"], kind="stable").iloc[0]


def _interval_and_spread(seconds: pd.Series) -> Any:
    return (*median_interval(seconds.dropna()), _spread(seconds.dropna()))


def _spread(seconds: pd.Series) -> float:
    """The standard deviation of the logarithms. Among many repeats, one hiccup hardly moves it."""
    logs = np.log(seconds.to_numpy(float))
    if len(logs) >= _FEWEST_TO_CLIP:
        logs -= np.median(logs)
        logs = logs.clip(-(limit := _WILD * np.median(abs(logs))), limit)
    return float(logs.std(ddof=1)) if len(logs) > 1 else np.nan
