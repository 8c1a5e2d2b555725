"""A study's tables, from the records and traces of its cells."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from mkscale.csv_files import PARAM
from mkscale.study.analysis import lost_time
from mkscale.study.analysis.columns import (
    DISTURBED,
    NOISY,
    SETTINGS,
    SIZES,
    TIMES,
    USUAL_MODEL,
    params_in,
    series_settings,
    settings_in,
    with_timing,
    workers_in_words,
)
from mkscale.study.analysis.comparison import cheapest, speedups, tied_with_fastest, timings_of
from mkscale.study.analysis.scaling import models_of
from mkscale.study.analysis.traces import read_trace
from mkscale.study.cells import COMMAND
from mkscale.study.layout import Layout
from mkscale.study.records import CellResult, Record, is_within

_BYTES = ["peak_memory_bytes", "peak_gpu_memory_bytes"]
_MEASURES = [*_BYTES, "r2", "mae", "r2_volume_fraction", "singular_value_error"]
_SERIES = [name for name in SETTINGS if name not in (*SIZES, "nodes")]
_HIGH_LOAD = 0.1  # of the cores, in a repeat that counts as disturbed
_TICK_SECONDS = 0.01  # The system counts CPU time in these steps.
_LEAK = 1.1  # the last repeat's peak memory over the first's
_MANY_DISTURBED = 0.25  # of the repeats; fewer hardly move the median


def runs_table(results: Sequence[CellResult]) -> pd.DataFrame:
    """Return runs.csv: a row for each repeat, and one for each cell that has no timing."""
    mixed = _mixed_conditions(results)
    rows = [row for result in results for row in _rows(result, mixed)]
    params = dict.fromkeys(PARAM + name for result in results for name in result.entry["params"])
    columns = ["cell", *SETTINGS, "repeat", "status", "reason", "seconds", *_MEASURES, "converged"]
    columns += ["flag", "hosts", "mps", "sweeps", "foreign_load", *params, "exclusive"]
    types = dict.fromkeys(["seconds", *_MEASURES, "foreign_load"], "float64")
    types |= dict.fromkeys(["converged", "mps", "exclusive"], "boolean")
    types |= dict.fromkeys(["repeat", *_BYTES, "hosts"], "Int64") | dict.fromkeys(params, "string")
    return pd.DataFrame(rows, columns=[*columns, "usual_params"]).astype(types)


def _rows(result: CellResult, mixed: Mapping[Any, list[str]]) -> Iterator[dict[str, Any]]:
    entry, record = result.entry, result.record
    # A kept record may be of another model than the config's.
    settings = (record or entry)["settings"]
    model = settings["model"] if settings else USUAL_MODEL
    row = {"cell": entry["cell"], **entry["axes"], "sweeps": "; ".join(entry["sweeps"])}
    row |= {"status": result.status, "reason": result.reason}
    row |= {key: model[key] for key in USUAL_MODEL}
    row |= {PARAM + name: text for name, text in entry["params"].items()}
    row["usual_params"] = not entry["axes"]["params"]
    if record:
        row |= {key: record[key] for key in ("cpu_model", "gpu_model", "hosts", "mps", "exclusive")}
    flags = [f"stale: {result.stale}"] if result.stale else []
    if not (record and record["repeats"]):
        yield {**row, "flag": "; ".join(flags) or None}
        return
    flags += [*mixed[_group(entry["axes"], record)], *_flags_of_cell(entry["axes"], record)]
    for number, repeat in enumerate(record["repeats"], 1):
        flag = "; ".join([*flags, *_flags_of_repeat(repeat)]) or None
        yield {**row, **repeat, "repeat": number, "flag": flag}


def _group(axes: Mapping[str, Any], record: Record) -> tuple[str, ...]:
    """Return what the cells of a ratio share. An engine's own environment differs on purpose."""
    made_with = record["settings"]["made_with"]
    return axes["site"], axes["dataset"], axes["stage"], made_with["python"] or made_with["conda"]


def _mixed_conditions(results: Sequence[CellResult]) -> dict[tuple[str, ...], list[str]]:
    """Return the flags of each group of cells whose packages or sharing of nodes differ."""
    versions, exclusive, flags = defaultdict(set), defaultdict(set), defaultdict(list)
    for result in results:
        if (record := result.record) and record["repeats"]:
            group = _group(result.entry["axes"], record)
            exclusive[group].add(record["exclusive"])
            for package, version in record["versions"].items():
                versions[group, package].add(version)
    for (group, package), found in versions.items():
        if len(found) > 1:
            flags[group].append(f"mixed versions of {package} ({', '.join(sorted(found))})")
    for group, kinds in exclusive.items():
        if kinds >= {True, False}:
            flags[group].append("mixed exclusive and shared nodes")
    return flags


def _flags_of_cell(axes: Mapping[str, Any], record: Record) -> Iterator[str]:
    if record["wrapper"]:
        yield f"timed under {Path(record['wrapper'][0]).name}"
    nodes, repeats = record["nodes"], record["repeats"]  # A command's are only its first node.
    cores = sum(node["physical_cores"] for node in nodes) * axes["nodes"] / len(nodes)
    if cores < axes["workers"] * axes["threads"]:
        yield "workers shared cores, as hardware threads"
    if None in (peaks := [repeat["peak_memory_bytes"] for repeat in repeats]):
        yield f"memory unknown{' on several nodes' if axes['nodes'] > 1 else ''}"
    elif axes["stage"] != COMMAND and _is_leaking(peaks):  # A command starts afresh.
        yield "memory grew with each repeat, as in a leak"
    if sum(map(_was_disturbed, repeats)) >= _MANY_DISTURBED * len(repeats):
        yield DISTURBED
    aim = record["settings"]["repeat_until"]
    if aim and not is_within([repeat["seconds"] for repeat in repeats], aim["within"]):
        yield f"interval not within {100 * aim['within']:g}%"


def _is_leaking(peaks: list[int]) -> bool:
    always_grew = len(peaks) > 2 and all(before < after for before, after in pairwise(peaks))
    return always_grew and peaks[-1] > _LEAK * peaks[0]


def _was_disturbed(repeat: Mapping[str, Any]) -> bool:
    # A short repeat needs more load, since a few ticks are rounding.
    return (repeat["foreign_load"] or 0) > _HIGH_LOAD + 3 * _TICK_SECONDS / repeat["seconds"]


def _flags_of_repeat(repeat: Mapping[str, Any]) -> Iterator[str]:
    """Yield why the model that was timed is not worth having."""
    if repeat["converged"] is False:
        yield "PCA did not converge"
    baseline = repeat["r2_volume_fraction"]
    # Without the margin, rounding would decide for a target that follows the volume fraction.
    if baseline is not None and (repeat["r2"] is None or repeat["r2"] <= baseline + 1e-9):
        yield "no better than volume fraction"
    if baseline is not None and repeat["mae"] is None:
        yield "predictions are not finite"


def summary_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Return summary.csv: a row for each cell, with medians, intervals and speed-ups."""
    cells = runs.groupby("cell", sort=False)
    # The first repeat speaks for what all share. The columns in which they differ follow.
    summary = cells.first().join(timings_of(cells))
    summary[[*_MEASURES, "foreign_load"]] = cells[[*_MEASURES, "foreign_load"]].median()
    summary[_BYTES] = summary[_BYTES].round().astype("Int64")
    summary["best_seconds"] = cells["seconds"].min()
    summary["variation"] = cells["seconds"].std() / cells["seconds"].mean()
    summary["noisy"] = (summary["variation"].astype("Float64") > NOISY).astype("boolean")
    summary["converged"], summary["flag"] = cells["converged"].min(), cells["flag"].agg(_any_flags)
    summary = summary.reset_index()
    summary = summary.join(ratios := speedups(summary, "workers"))
    summary["baseline_workers"] = summary["baseline_workers"].astype("Int64")
    summary["efficiency"] = summary["speedup"] * summary["baseline_workers"] / summary["workers"]
    columns = ["cell", *SETTINGS, "status", "reason", "repeats", "median_seconds", "best_seconds"]
    columns += ["seconds_low", "seconds_high", "confidence", "variation", "noisy", *ratios.columns]
    columns += ["efficiency", *_MEASURES, "converged", "flag", "hosts", "mps", "sweeps", "spread"]
    return summary[[*columns, "foreign_load", *params_in(runs), "exclusive", "usual_params"]]


def _any_flags(flags: pd.Series) -> str | None:
    return "; ".join(sorted({flag for text in flags.dropna() for flag in text.split("; ")})) or None


def profile_table(results: Sequence[CellResult]) -> pd.DataFrame:
    """Return profile.csv: a row for each section of each worker's time, in each timed cell."""
    rows = []
    for result in results:
        for number, worker in enumerate(result.record["workers"] if result.record else []):
            place = {"cell": result.entry["cell"], "worker": number, "node": worker["node"]}
            place["gpu"] = worker["gpu"] and worker["gpu"]["id"]
            rows += [place | section for section in worker["profile"]]
    columns = ["cell", "worker", "node", "gpu", "section", "share", "calls", "seconds"]
    return pd.DataFrame(
        rows, columns=[*columns, "mean_seconds", "least_seconds", "greatest_seconds"]
    )


def scaling_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Return scaling.csv, where each count of workers and nodes has its advised chunks."""
    timed, series = with_timing(summary), list[pd.DataFrame]()
    sizes = {"strong": timed["samples"], "weak": timed["samples"] / timed["workers"]}
    for scaling, size in sizes.items():
        for _, cells in timed.groupby([*series_settings(timed), size], dropna=False):
            if cells["workers"].nunique() > 1:
                counts = cells.groupby(["workers", "nodes"])
                rows = [cheapest(tied_with_fastest(alike)).name for _, alike in counts]
                best = _against_first(cells.loc[rows])
                series.append(best.assign(scaling=scaling, series=len(series) + 1))
    columns = ["scaling", "series", "cell", *_SERIES, "nodes", "workers", "cores", "samples"]
    columns += ["chunks", *TIMES, "confidence", "speedup", "ideal_speedup", "efficiency"]
    columns += ["core_hours", "peak_memory_bytes", "flag", *params_in(summary)]
    return pd.concat(series)[columns] if series else pd.DataFrame(columns=columns)


def _against_first(cells: pd.DataFrame) -> pd.DataFrame:
    # Speed is samples in a second, so the speed-up of weak scaling is the scaled one.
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
    """Return model.csv: a row for each term of each scaling model."""
    rows = [
        model.settings
        | {"measure": curve.column, "cells": len(curve.cells), "term": term, "coefficient": value}
        | {"median_error": curve.median_error, "worst_error": curve.worst_error}
        for model in models_of(runs)
        for curve in filter(None, [model.time, model.memory])
        for term, value in curve.coefficients.items()
    ]
    columns = [*_SERIES, "measure", "cells", "median_error", "worst_error", "term", "coefficient"]
    return pd.DataFrame(rows, columns=[*columns, *params_in(runs)])


def traces_table(summary: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Return traces.csv: a row for each traced cell, with its bounds, lost time and diagnosis."""
    timed = with_timing(summary).sort_values(["workers", "threads"])
    traced = timed.loc[[(layout.trace(cell) / "tasks.csv").exists() for cell in timed["cell"]]]
    groups = traced.groupby(
        settings_in(traced, "workers", "threads", "nodes", "gpus"), dropna=False
    )
    rows = [row for _, cells in groups for row in _trace_rows(cells, layout)]
    columns = ["cell", "tasks", "makespan", "area_bound", "critical_path", "outliers"]
    columns += [*lost_time.PARTS, "task_slowdown", "cause", "diagnosis"]
    return summary[["cell"]].merge(pd.DataFrame(rows, columns=columns).astype({"cell": str}))


def _trace_rows(cells: pd.DataFrame, layout: Layout) -> Iterator[list[Any]]:
    """Analyse the traces of the same work, each against the first, which has the fewest threads."""
    accounts, causes = [], []
    for _, cell in cells.iterrows():
        trace = read_trace(layout.trace(cell["cell"]))
        accounts.append(spent := lost_time.account(trace))
        first = accounts[0]
        alone = first.seconds["computing"] if first.threads == 1 else None
        slowdown = spent.seconds["computing"] / alone if alone else None
        cause, sentence = lost_time.diagnose(
            trace, spent, cell["chunks"], slowdown, cell["median_seconds"]
        )
        causes.append(cause)
        if spent.threads > first.threads and "outside" not in (cause, causes[0]):
            # The client's steps take as long on any number of workers, which is no news.
            news = "" if cause in ("none", "client", causes[0]) else f" {sentence}"
            sentence = lost_time.what_changed(first, spent, workers_in_words(cells.iloc[0])) + news
        if DISTURBED in str(cell["flag"]):
            sentence += " Other work disturbed the timing, which may be the real cause."
        row = [cell["cell"], len(trace.tasks), trace.makespan, lost_time.area_bound(trace)[0]]
        row += [lost_time.critical_path(trace)[0], int(lost_time.outliers(trace).sum())]
        shares = [seconds / sum(spent.seconds.values()) for seconds in spent.seconds.values()]
        yield [*row, *shares, slowdown, cause, sentence]
