"""Comparisons of times: between two settings, or between the cells of two studies.

Every conclusion, advice and comparison asks `differences`, so that they never disagree.
"""

from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import chdtri, stdtrit

from mkscale.errors import InputError
from mkscale.study.analysis.columns import TIMES, is_disturbed, settings_in, with_timing
from mkscale.study.analysis.timings import matchable_runs, read_timings
from mkscale.study.records import CONFIDENCE, median_interval

Cells: TypeAlias = pd.DataFrame | pd.Series  # with the columns that `timings_of` gives

LEAST_CHANGE = 0.1  # A smaller one is a tie, however sure it is.
MORE_MEMORY = 1.25
_EQUAL_ERROR = 1.01  # a ratio of two models' errors that is still a tie
_JOB_VARIANCE = 0.25  # of a repeat's: the luck that all repeats of one job share
_FEWEST_TO_CLIP, _CLIPPED_AT = 8, 3 * 1.4826  # three standard deviations, in median deviations
_POOLED_FREEDOM = 20  # how far the other cells' noise steadies one cell's estimate
_LEAST_CELLS = 5  # for the differences between cells to say anything
_DOUBT = 2.5  # what the differences may multiply the variance by, even if they all point one way
_MIRRORED = 8  # one side holds half of the variance, and the smaller side of a few cells much less
_EXACT, _ERROR_GROWTH, _R2_LOSS = 1e-4, 3, 0.01  # the limits of the finding "less accurate"
_REGRESSIONS = ("slower", "less accurate", "no longer finishes")
_MACHINE = ["site", "cpu_model", "gpu_model"]
_TIMING = ["repeats", *TIMES, "confidence", "spread"]


def timings_of(runs_by_cell: Any) -> pd.DataFrame:
    """Return the count, median, interval and spread of the seconds in each group of runs."""
    found = runs_by_cell["seconds"].agg(_timing)
    return pd.DataFrame(found.tolist(), found.index, _TIMING)


def differences(
    first: Cells, second: pd.DataFrame, *, least: float = LEAST_CHANGE, margin: Any = None
) -> pd.DataFrame:
    """Return the `ratio` of each time in `second` to the first's, `low`, `high` and `verdict`.

    The verdict is on the second: faster, slower, tie, or unknown where nothing tells the noise.
    The ratio's interval holds 1 if the two cells' intervals overlap, and is at least the factor
    `margin` wide on each side. That comes from the cells' repeats, unless the caller knows more.
    """
    ratio = _column(second, "median_seconds") / _column(first, "median_seconds")
    if margin is None:
        squares, freedom = _pooled_squares(first, second)
        of_repeat = squares / np.where(freedom > 0, freedom, np.nan)
        margin = _margin(_ratio_variance(first, second, of_repeat), freedom)
    low, high = ratio / margin, ratio * margin
    if "seconds_low" in second:
        low = np.fmin(low, _column(second, "seconds_low") / _column(first, "seconds_high"))
        high = np.fmax(high, _column(second, "seconds_high") / _column(first, "seconds_low"))
    cases = {
        "unknown": np.isnan(low),
        "slower": (low > 1) & (ratio > 1 + least),
        "faster": (high < 1) & (ratio < 1 / (1 + least)),
    }
    verdict = np.select(list(cases.values()), list(cases), "tie")
    return pd.DataFrame(
        {"ratio": ratio, "low": low, "high": high, "verdict": verdict}, second.index
    )


def difference(first: pd.Series, second: pd.Series, margin: float | None = None) -> pd.Series:
    """Return the `differences` of one pair."""
    return differences(first, pd.DataFrame([second]), margin=margin).iloc[0]


def tied_with_fastest(cells: pd.DataFrame, margin: Any = None) -> pd.DataFrame:
    """Return the cells that tie with the fastest, and that no other cell clearly beats.

    One may be beaten where the fastest is noisy. Where the noise is unknown, none ties.
    """
    fastest = cells.iloc[cells["median_seconds"].argmin()]
    verdicts = differences(fastest, cells, margin=margin)["verdict"]
    tied = cells[(verdicts == "tie") | (cells.index == fastest.name)]
    if margin is not None:  # All are equally noisy.
        return tied
    rivals = (differences(cell, cells)["verdict"] for _, cell in tied.iterrows())
    return tied[[not (verdicts == "faster").any() for verdicts in rivals]]


def cheapest(cells: pd.DataFrame) -> pd.Series:
    """Return the cell of fewest cores, then of clearly less memory, fewest nodes and chunks."""
    cores = cells["workers"] * cells["threads"]
    cells = cells[cores == cores.min()]
    memory = cells["peak_memory_bytes"].astype(float)
    lean = cells[~(memory > MORE_MEMORY * memory.min())]
    return lean.sort_values(["nodes", "chunks"], kind="stable").iloc[0]


def speedups(summary: pd.DataFrame, axis: str) -> pd.DataFrame:
    """Set each timed cell against the one with the least of `axis` that is otherwise the same."""
    timed = with_timing(summary).sort_values(axis)
    others = settings_in(summary, axis)
    # One cell alone says nothing of speed-up, unless it is the natural baseline.
    alone = timed.groupby(others, dropna=False)["cell"].transform("size") == 1
    timed = timed[~alone | (timed[axis] == 1)]
    groups = timed.groupby(others, dropna=False)[["cell", axis, *TIMES, "best_seconds"]]
    baseline = groups.transform("first", skipna=False)
    is_other = timed["cell"] != baseline["cell"]
    return pd.DataFrame(
        {
            "speedup": baseline["median_seconds"] / timed["median_seconds"],
            "speedup_low": (baseline["seconds_low"] / timed["seconds_high"]).where(is_other, 1.0),
            "speedup_high": (baseline["seconds_high"] / timed["seconds_low"]).where(is_other, 1.0),
            "best_speedup": baseline["best_seconds"] / timed["best_seconds"],
            f"baseline_{axis}": baseline[axis],
        }
    )


def best_trade_offs(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the cells that no other beats in both time and error, the most accurate first.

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


def _timing(repeats: pd.Series) -> tuple[float, ...]:
    seconds = repeats.to_numpy(float)
    seconds = seconds[~np.isnan(seconds)]
    logs = np.log(seconds)
    if len(logs) >= _FEWEST_TO_CLIP:  # so that one hiccup hardly moves the spread
        logs -= np.median(logs)
        limit = _CLIPPED_AT * np.median(abs(logs))
        logs = logs.clip(-limit, limit)
    spread = logs.std(ddof=1) if len(logs) > 1 else np.nan
    median = np.median(seconds) if len(seconds) else np.nan
    return len(seconds), median, *median_interval(seconds), spread


def _column(cells: Cells, name: str) -> np.ndarray:
    return np.asarray(cells[name], float)


def _pooled_squares(first: Cells, second: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared deviations of both cells' repeats, and their degrees of freedom."""
    freedom = [_column(cells, "repeats") - 1 for cells in (first, second)]
    one, other = (np.nan_to_num(_column(cells, "spread")) ** 2 for cells in (first, second))
    return one * freedom[0] + other * freedom[1], freedom[0] + freedom[1]


def _ratio_variance(first: Cells, second: Cells, of_repeat: np.ndarray) -> np.ndarray:
    """Return the variance of the logarithm of a ratio of medians, from that of one repeat."""
    # A median varies π/2 times as much as a mean does, and more repeats do not undo luck.
    shares = (_JOB_VARIANCE + np.pi / 2 / _column(cells, "repeats") for cells in (first, second))
    return of_repeat * sum(shares)


def _margin(variance: np.ndarray, freedom: np.ndarray, family: int = 1) -> np.ndarray:
    """Return an interval's factor. A `family` of them hold together, by Bonferroni's rule."""
    return np.exp(stdtrit(freedom, 1 - (1 - CONFIDENCE) / 2 / family) * np.sqrt(variance))


class Comparison(NamedTuple):
    """The cells of two studies that both timed, or that have a finding."""

    keys: list[str]  # the settings on which cells were matched
    cells: pd.DataFrame
    unmatched: int
    regressed: bool


def compare_tables(
    old_path: Path, new_path: Path, where: Mapping[str, str], threshold: float
) -> Comparison:
    """Read two tables of timings, and judge each cell against its match."""
    old, new = read_timings(old_path, where), read_timings(new_path, where)
    old, new = matchable_runs(old_path, old, new), matchable_runs(new_path, new, old)
    keys, every = _matching_keys(old, new), compared(old, new, threshold)
    cells = every[every["ratio"].notna() | every["findings"].map(bool)]
    if cells.empty:
        apart = [name for name in keys if not old[name].isin(new[name]).any()]
        raise InputError(
            f"{old_path} and {new_path} have no timed cell in common. Cells must agree on "
            f"{', '.join(apart or keys)}{', and none do' if apart else ''}."
        )
    regressed = bool(cells["findings"].explode().isin(_REGRESSIONS).any())
    return Comparison(keys, cells, len(every) - len(cells), regressed)


def compared(old: pd.DataFrame, new: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Return each cell of either study, with the `ratio` of new time to old, and `findings`."""
    keys = _matching_keys(old, new)
    before, after = (_cells(runs, keys) for runs in (old, new))
    cells = before.merge(after, how="outer", on=keys, suffixes=("_old", "_new"))
    times = joint_differences(_timings_on(cells, "old"), _timings_on(cells, "new"), threshold)
    cells[["seconds_old", "seconds_new"]] = cells[["median_seconds_old", "median_seconds_new"]]
    cells[["ratio", "ratio_low", "ratio_high"]] = times[["ratio", "low", "high"]]
    cells["memory_ratio"] = cells["memory_new"] / cells["memory_old"].replace(0, np.nan)
    # Predictions that are not finite leave no R², but the other measures of accuracy.
    others = cells[["error_most_new", "baseline_new"]]
    unscored = cells["r2_most_new"].isna() & others.notna().any(axis=1)
    # A model that explains nothing has an R² that changes wildly from run to run.
    lost_r2 = (cells["r2_least_old"] > 0) & (
        unscored | (cells["r2_most_new"] < cells["r2_least_old"] - _R2_LOSS)
    )
    allowed = (_ERROR_GROWTH * cells["error_most_old"]).clip(lower=_EXACT)
    # Other work only ever adds time, so it can explain only the slower side of a pair.
    disturbed = {side: cells[f"disturbed_{side}"].eq(True) for side in ("old", "new")}
    found = {
        "slower": (times["verdict"] == "slower") & ~disturbed["new"],
        "faster": (times["verdict"] == "faster") & ~disturbed["old"],
        "disturbed": (disturbed["old"] | disturbed["new"]) & cells["ratio"].notna(),
        "less accurate": lost_r2 | (cells["error_least_new"] > allowed),
        "no longer finishes": cells["seconds_old"].notna()
        & (cells["broken_new"] > cells["broken_old"]),
        "more memory": cells["memory_ratio"] > MORE_MEMORY,
    }
    rows = zip(*found.values(), strict=True)
    cells["findings"] = [list(compress(found, row)) for row in rows]
    return cells


def _timings_on(cells: pd.DataFrame, side: str) -> pd.DataFrame:
    return cells[[f"{name}_{side}" for name in _TIMING]].set_axis(_TIMING, axis=1)


def _matching_keys(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """Return the settings of both, less those that only say where a study ran."""
    keys = [name for name in settings_in(old) if name in new]
    plain = [name for name in keys if name not in _MACHINE]

    def tells_apart(name: str) -> bool:
        groups = (runs.groupby(plain, dropna=False)[name] for runs in (old, new))
        return any(group.nunique().max() > 1 for group in groups)

    return [name for name in keys if name in plain or tells_apart(name)]


def _cells(runs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Sum up each cell's repeats, in keys of types that match between any two tables."""
    runs = runs.assign(**{n: runs[n].astype("string") for n in keys if runs[n].dtype.kind != "i"})
    broken = ~runs["status"].isin(["ok", "skipped", "untimed"])
    groups = runs.assign(broken=broken, disturbed=is_disturbed(runs)).groupby(keys, dropna=False)
    cells = {
        "broken": groups["broken"].mean(),
        "disturbed": groups["disturbed"].any(),
        "memory": groups["peak_memory_bytes"].median(),
        "r2_least": groups["r2"].min(),
        "r2_most": groups["r2"].max(),
        "baseline": groups["r2_volume_fraction"].max(),
        "error_least": groups["singular_value_error"].min(),
        "error_most": groups["singular_value_error"].max(),
    }
    return pd.DataFrame(dict(timings_of(groups)) | cells).reset_index()


def joint_differences(old: pd.DataFrame, new: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Return the `differences` of many pairs, row by row, with intervals that hold together."""
    both = old["median_seconds"].notna() & new["median_seconds"].notna()
    margins = np.full(len(both), np.nan)
    margins[both] = _joint_margins(old[both], new[both])
    return differences(old, new, least=threshold, margin=margins)


def _joint_margins(old: pd.DataFrame, new: pd.DataFrame) -> np.ndarray:
    """Return each pair's margin. Many pairs tell more of the noise, but give chance more tries.

    A job is taken to vary at least as much as the cells' ratios differ from each other. But real
    changes differ too, so that counts only as far as the ratios stray in both directions.
    """
    count = len(old)
    within, freedom = _repeat_variances(*_pooled_squares(old, new))
    variance = _ratio_variance(old, new, within)
    if count >= _LEAST_CELLS:
        logs = np.log(new["median_seconds"] / old["median_seconds"]).to_numpy()
        both_ways = min(np.mean(logs.clip(max=0) ** 2), np.mean(logs.clip(min=0) ** 2))
        ceiling = np.maximum(_DOUBT * variance, _MIRRORED * both_ways)  # NaN without repeats
        scatter = np.fmin(_robust_deviation(logs) ** 2, ceiling)
        # A few ratios tell their scatter only roughly, however often each cell was repeated.
        freedom = np.where(scatter > _DOUBT * variance, np.minimum(freedom, 2 * count), freedom)
        variance = np.fmax(variance, scatter)
        freedom = np.where(freedom > 0, freedom, count / 2)
    return _margin(variance, freedom, max(1, count))


def _repeat_variances(squares: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's variance, drawn toward a typical cell's, and its degrees of freedom."""
    if not (repeated := own > 0).any():
        return np.full(len(own), np.nan), own
    typical = np.median(squares[repeated] / chdtri(own[repeated], 0.5))
    borrowed = np.minimum(_POOLED_FREEDOM, own.sum() - own)
    return (squares + borrowed * typical) / (own + borrowed), own + borrowed


def _robust_deviation(values: np.ndarray) -> float:
    """Return Rousseeuw and Croux's Qn, which a change in up to half of the cells hardly moves."""
    values = values[:: 1 + len(values) // 2000]  # since the pairs grow with the square
    first, second = np.triu_indices(len(values), 1)
    return float(2.219 * np.quantile(abs(values[first] - values[second]), 0.25))
