"""Whether times differ: between two settings, or between the cells of two studies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, stdtrit

from mkscale.study.analysis.columns import DISTURBED, settings_in
from mkscale.study.records import CONFIDENCE, median_interval

# Whether two settings differ in time. Every conclusion, advice and comparison asks this module.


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


# The cells of two studies, each against its match.


_MACHINE = ["site", "cpu_model", "gpu_model"]
REGRESSIONS = ("slower", "less accurate", "no longer finishes")
_POOLED_FREEDOM = 20  # how far the other cells' noise steadies one cell's estimate
_LEAST_CELLS = 5  # for the differences between cells to say anything
_DOUBT = 2.5  # what the differences may multiply the variance by, even if they all point one way
_MIRRORED = 8  # one side holds half of the variance, and the smaller side of a few cells much less
_SIDES = ("old", "new")
_TIMING = ["repeats", "median_seconds", "seconds_low", "seconds_high", "spread"]
_EXACT, _ERROR_GROWTH, _R2_LOSS = 1e-4, 3, 0.01


def matching_keys(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """The settings of both, less those that only say where a study ran."""
    keys = [name for name in settings_in(old) if name in new]
    plain = [name for name in keys if name not in _MACHINE]

    def tells_apart(name: str) -> bool:
        groups = (runs.groupby(plain, dropna=False)[name] for runs in (old, new))
        return any(group.nunique().max() > 1 for group in groups)

    return [name for name in keys if name in plain or tells_apart(name)]


def compared(old: pd.DataFrame, new: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """A row for each cell of either study, with the `ratio` of new time to old, and `findings`."""
    keys = matching_keys(old, new)
    before, after = (_cells(runs, keys) for runs in (old, new))
    cells = before.merge(after, how="outer", on=keys, suffixes=("_old", "_new"))
    sides = [cells[[f"{n}_{side}" for n in _TIMING]].set_axis(_TIMING, axis=1) for side in _SIDES]
    times = differences(*sides, least=threshold, margin=_margins(*sides))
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
    disturbed = {side: cells[f"disturbed_{side}"].eq(True) for side in _SIDES}
    found = {
        "slower": (times["verdict"] == "slower") & ~disturbed["new"],
        "faster": (times["verdict"] == "faster") & ~disturbed["old"],
        "disturbed": (disturbed["old"] | disturbed["new"]) & cells["ratio"].notna(),
        "less accurate": lost_r2 | (cells["error_least_new"] > allowed),
        "no longer finishes": cells["seconds_old"].notna()
        & (cells["broken_new"] > cells["broken_old"]),
        "more memory": cells["memory_ratio"] > MORE_MEMORY,
    }
    cells["findings"] = [[name for name in found if found[name][row]] for row in cells.index]
    return cells


def _cells(runs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    broken = ~runs["status"].isin(["ok", "skipped", "untimed"])
    disturbed = runs.reindex(columns=["flag"])["flag"].map(str).str.contains(DISTURBED)
    groups = runs.assign(broken=broken, disturbed=disturbed).groupby(keys, dropna=False)
    cells = groups.agg(
        broken=("broken", "mean"),
        disturbed=("disturbed", "any"),
        memory=("peak_memory_bytes", "median"),
        r2_least=("r2", "min"),
        r2_most=("r2", "max"),
        baseline=("r2_volume_fraction", "max"),
        error_least=("singular_value_error", "min"),
        error_most=("singular_value_error", "max"),
    )
    cells[_TIMING] = timings_by(runs, keys)[_TIMING].to_numpy()
    cells = cells.reset_index()
    return cells.astype({name: "string" for name in keys if runs[name].dtype.kind != "i"})


def _margins(old: pd.DataFrame, new: pd.DataFrame) -> pd.Series:
    """Many pairs tell more of the noise than one does, and give chance more tries.

    A job is taken to vary at least as much as the cells' ratios differ from each other. But real
    changes differ too, so that counts only as far as the ratios stray in both directions.
    """
    both = old["median_seconds"].notna() & new["median_seconds"].notna()
    old, new, count = old[both], new[both], int(both.sum())
    within, freedom = _repeat_variances(*(part.to_numpy() for part in pooled_squares(old, new)))
    variance = ratio_variance(old, new, within)
    if count >= _LEAST_CELLS:
        logs = np.log(new["median_seconds"] / old["median_seconds"]).to_numpy()
        both_ways = min(np.mean(logs.clip(max=0) ** 2), np.mean(logs.clip(min=0) ** 2))
        ceiling = np.maximum(_DOUBT * variance, _MIRRORED * both_ways)  # NaN without repeats
        scatter = np.fmin(_robust_deviation(logs) ** 2, ceiling)
        # A few ratios tell their scatter only roughly, however often each cell was repeated.
        freedom = np.where(scatter > _DOUBT * variance, np.minimum(freedom, 2 * count), freedom)
        variance = np.fmax(variance, scatter)
        freedom = np.where(freedom > 0, freedom, count / 2)
    return margin_of(variance, freedom, max(1, count)).reindex(both.index)


def _repeat_variances(squares: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's own, drawn toward that of a typical cell; and their degrees of freedom."""
    if not (repeated := own > 0).any():
        return np.full(len(own), np.nan), own
    typical = np.median(squares[repeated] / chdtri(own[repeated], 0.5))
    borrowed = np.minimum(_POOLED_FREEDOM, own.sum() - own)
    return (squares + borrowed * typical) / (own + borrowed), own + borrowed


def _robust_deviation(values: np.ndarray) -> float:
    """Rousseeuw and Croux's Qn, which a real change in up to half of the cells hardly moves."""
    first, second = np.triu_indices(len(values := values[:: 1 + len(values) // 2000]), 1)
    return float(2.219 * np.quantile(abs(values[first] - values[second]), 0.25))


# The cells that no other beats in both time and error.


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


def speedups(summary: pd.DataFrame, axis: str) -> pd.DataFrame:
    """Each timed cell against the one that has the least of `axis` and is otherwise the same."""
    timed = summary[summary["status"] == "ok"].sort_values(axis)
    others = settings_in(summary, axis)
    # One cell alone says nothing of speed-up, unless it is the natural baseline.
    alone = timed.groupby(others, dropna=False)["cell"].transform("size") == 1
    timed = timed[~alone | (timed[axis] == 1)]
    times = ["median_seconds", "best_seconds", "seconds_low", "seconds_high"]
    baseline = timed.groupby(others, dropna=False)[["cell", axis, *times]].transform(
        "first", skipna=False
    )
    compared = timed["cell"] != baseline["cell"]
    return pd.DataFrame(
        {
            "speedup": baseline["median_seconds"] / timed["median_seconds"],
            "speedup_low": (baseline["seconds_low"] / timed["seconds_high"]).where(compared, 1.0),
            "speedup_high": (baseline["seconds_high"] / timed["seconds_low"]).where(compared, 1.0),
            "best_speedup": baseline["best_seconds"] / timed["best_seconds"],
            f"baseline_{axis}": baseline[axis].astype(
                "Int64" if summary[axis].dtype.kind == "i" else float
            ),
        }
    )
