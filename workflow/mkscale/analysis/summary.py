"""summary.csv: a row for each cell, with medians, intervals and speed-ups."""

import math
from collections.abc import Iterable

import pandas as pd

from mkscale.analysis.runs import MEASURES
from mkscale.analysis.settings import SETTINGS

_CONFIDENCE = 0.95
NOISY = 0.1  # the variation of repeats above which a cell is marked


def median_interval(values: Iterable[float]) -> tuple[float, float, float]:
    """(low, high, confidence) for the median, whatever the distribution.

    It is the narrowest symmetric pair of sorted values that reaches 95 %. Fewer than six values
    cannot reach that, and give their range with the confidence that it has.
    """
    ordered = sorted(values)
    count = len(ordered)
    if count < 2:
        return math.nan, math.nan, math.nan

    def confidence(dropped: int) -> float:
        return 1 - sum(math.comb(count, below) for below in range(dropped + 1)) / (1 << (count - 1))

    dropped = 0
    while confidence(dropped + 1) >= _CONFIDENCE:
        dropped += 1
    return ordered[dropped], ordered[-1 - dropped], confidence(dropped)


def summary_table(runs: pd.DataFrame) -> pd.DataFrame:
    cells = runs.groupby("cell", sort=False)
    summary = cells[[*SETTINGS, "status", "reason"]].first()
    summary["repeats"] = cells["seconds"].count()
    summary["median_seconds"] = cells["seconds"].median()
    summary["best_seconds"] = cells["seconds"].min()
    intervals = [median_interval(seconds.dropna()) for _, seconds in cells["seconds"]]
    summary[["seconds_low", "seconds_high", "confidence"]] = intervals
    summary["variation"] = cells["seconds"].std() / cells["seconds"].mean()
    summary["noisy"] = (summary["variation"].astype("Float64") > NOISY).astype("boolean")
    summary = summary.reset_index()
    summary = summary.join(speedups(summary, "workers"))
    summary["efficiency"] = summary["speedup"] * summary["baseline_workers"] / summary["workers"]

    rest = cells[[name for name in MEASURES if name != "seconds"]].median()
    for name in ("peak_memory_bytes", "peak_gpu_memory_bytes"):
        rest[name] = rest[name].round().astype("Int64")
    rest["converged"] = cells["converged"].min()
    rest["flag"] = cells["flag"].agg(_any_flags)
    return summary.join(rest.join(cells[["hosts", "mps", "sweeps"]].first()), on="cell")


def speedups(summary: pd.DataFrame, axis: str) -> pd.DataFrame:
    """Each timed cell against the one that has the least of `axis` and is otherwise the same."""
    timed = summary[summary["status"] == "ok"].sort_values(axis)
    others = [name for name in SETTINGS if name != axis]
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


def engine_ratios(summary: pd.DataFrame) -> dict[str, str]:
    """For each stage, the range of pymks's time ÷ spectral's on the same settings."""
    timed = summary[summary["status"] == "ok"]
    ours, theirs = (timed[timed["engine"] == engine] for engine in ("spectral", "pymks"))
    pairs = ours.merge(theirs, on=[name for name in SETTINGS if name != "engine"])
    stages = (pairs["median_seconds_y"] / pairs["median_seconds_x"]).groupby(pairs["stage"])
    return {
        str(stage): " to ".join(dict.fromkeys(f"{end:.3g}" for end in (ratios.min(), ratios.max())))
        for stage, ratios in stages
    }


def _any_flags(flags: pd.Series) -> str | None:
    return "; ".join(sorted({flag for text in flags.dropna() for flag in text.split("; ")})) or None
