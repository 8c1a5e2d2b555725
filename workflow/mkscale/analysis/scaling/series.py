"""scaling.csv, with strong and weak scaling, and model.csv."""

import pandas as pd

from mkscale.analysis.difference import cheapest, tied_with_fastest
from mkscale.analysis.scaling.model import models_of, series_settings
from mkscale.analysis.scaling.terms import SIZES
from mkscale.analysis.settings import SETTINGS, params_in

_SERIES = [name for name in SETTINGS if name not in (*SIZES, "nodes")]
_SCALING = ["scaling", "series", "cell", *_SERIES, "nodes", "workers", "cores", "samples", "chunks"]
_SCALING += ["median_seconds", "seconds_low", "seconds_high", "confidence", "speedup"]
_SCALING += ["ideal_speedup", "efficiency", "core_hours", "peak_memory_bytes", "flag"]
_MODEL = [*_SERIES, "measure", "cells", "median_error", "worst_error", "term", "coefficient"]


def scaling_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Each count of workers and nodes stands with the chunks that would be advised for it."""
    timed = summary[summary["status"] == "ok"]
    series: list[pd.DataFrame] = []
    sizes = {"strong": timed["samples"], "weak": timed["samples"] / timed["workers"]}
    for scaling, size in sizes.items():
        for _, cells in timed.assign(size=size).groupby(
            [*series_settings(timed), "size"], dropna=False
        ):
            if cells["workers"].nunique() > 1:
                counts = cells.groupby(["workers", "nodes"])
                rows = [cheapest(tied_with_fastest(alike)).name for _, alike in counts]
                best = _against_first(cells.loc[rows])
                series.append(best.assign(scaling=scaling, series=len(series) + 1))
    columns = [*_SCALING, *params_in(summary)]
    return pd.concat(series)[columns] if series else pd.DataFrame(columns=columns)


def _against_first(cells: pd.DataFrame) -> pd.DataFrame:
    """Speed is samples in a second, so the speed-up of weak scaling is the scaled one."""
    speed, cores = cells["samples"] / cells["median_seconds"], cells["workers"] * cells["threads"]
    speedup, ideal = speed / speed.iloc[0], cores / cores.iloc[0]
    return cells.assign(
        cores=cores,
        speedup=speedup,
        ideal_speedup=ideal,
        efficiency=speedup / ideal,
        core_hours=cores * cells["median_seconds"] / 3600,
    )


def model_table(runs: pd.DataFrame) -> pd.DataFrame:
    rows = [
        model.settings
        | {"measure": measure, "cells": len(curve.cells), "term": term, "coefficient": value}
        | {"median_error": curve.median_error, "worst_error": curve.worst_error}
        for model in models_of(runs)
        for measure, curve in {"seconds": model.time, "peak_memory_bytes": model.memory}.items()
        if curve
        for term, value in curve.coefficients.items()
    ]
    return pd.DataFrame(rows, columns=[*_MODEL, *params_in(runs)])
