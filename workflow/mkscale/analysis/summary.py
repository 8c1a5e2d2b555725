"""summary.csv: a row for each cell, with medians, intervals and speed-ups."""

import pandas as pd

from mkscale.analysis.difference import timings_by
from mkscale.analysis.runs import MEASURES
from mkscale.analysis.settings import SETTINGS, params_in, settings_in

NOISY = 0.1  # the variation of repeats above which a cell is marked


def summary_table(runs: pd.DataFrame) -> pd.DataFrame:
    cells = runs.groupby("cell", sort=False)
    summary = cells[[*SETTINGS, "status", "reason"]].first()
    timings = timings_by(runs, ["cell"], sort=False)
    summary = summary.join(timings.drop(columns="spread"))
    summary.insert(len(summary.columns) - 3, "best_seconds", cells["seconds"].min())
    summary["variation"] = cells["seconds"].std() / cells["seconds"].mean()
    summary["noisy"] = (summary["variation"].astype("Float64") > NOISY).astype("boolean")
    # These come last, so that the released columns keep their places.
    later = timings[["spread"]].assign(foreign_load=cells["foreign_load"].median())
    later = later.join(cells[[*params_in(runs), "exclusive"]].first())
    summary = summary.reset_index()
    summary = summary.join(speedups(summary.join(later, on="cell"), "workers"))
    summary["efficiency"] = summary["speedup"] * summary["baseline_workers"] / summary["workers"]

    rest = cells[[name for name in MEASURES if name != "seconds"]].median()
    for name in ("peak_memory_bytes", "peak_gpu_memory_bytes"):
        rest[name] = rest[name].round().astype("Int64")
    rest["converged"] = cells["converged"].min()
    rest["flag"] = cells["flag"].agg(_any_flags)
    return summary.join(rest.join(cells[["hosts", "mps", "sweeps"]].first()).join(later), on="cell")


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


def _any_flags(flags: pd.Series) -> str | None:
    return "; ".join(sorted({flag for text in flags.dropna() for flag in text.split("; ")})) or None
