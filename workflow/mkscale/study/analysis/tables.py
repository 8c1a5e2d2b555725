"""runs.csv, summary.csv and profile.csv, from the cells' records."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mkscale.csv_files import PARAM
from mkscale.study.analysis.columns import (
    DISTURBED,
    NOISY,
    SETTINGS,
    SIZES,
    USUAL_MODEL,
    counted,
    params_in,
    series_settings,
    settings_in,
)
from mkscale.study.analysis.comparison import cheapest, speedups, tied_with_fastest, timings_by
from mkscale.study.analysis.lost_time import (
    PARTS,
    Run,
    account,
    area_bound,
    critical_path,
    diagnose,
    outliers,
    what_changed,
)
from mkscale.study.analysis.scaling import models_of
from mkscale.study.analysis.traces import read_trace
from mkscale.study.layout import Layout
from mkscale.study.records import Outcome, Record, is_within

# runs.csv: a row for each repeat, and one for each cell that has no timing.


MEASURES = [
    "seconds",
    "peak_memory_bytes",
    "peak_gpu_memory_bytes",
    "r2",
    "mae",
    "r2_volume_fraction",
    "singular_value_error",
]
_COLUMNS = ["cell", *SETTINGS, "repeat", "status", "reason", *MEASURES]
_COLUMNS += ["converged", "flag", "hosts", "mps", "sweeps", "foreign_load"]
_HIGH_LOAD = 0.1  # of the cores, in a repeat that counts as disturbed
_TICK_SECONDS = 0.01  # The system counts CPU time in these steps.
_MANY_DISTURBED = 0.25  # of the repeats; fewer hardly move the median


def runs_table(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    mixed = _mixed_conditions(outcomes)
    params = dict.fromkeys(PARAM + name for one in outcomes for name in one.entry["params"])
    rows = [
        {"cell": cell["cell"], **cell["axes"], "sweeps": "; ".join(cell["sweeps"]), **row}
        | {PARAM + name: text for name, text in cell["params"].items()}
        for outcome, cell in ((outcome, outcome.entry) for outcome in outcomes)
        for row in _rows(outcome, mixed.get(_comparable(outcome), []))
    ]
    types = dict.fromkeys([*MEASURES, "foreign_load"], "float64") | dict.fromkeys(params, "string")
    types |= {"converged": "boolean", "mps": "boolean", "exclusive": "boolean"}
    types |= dict.fromkeys(
        ["repeat", "peak_memory_bytes", "peak_gpu_memory_bytes", "hosts"], "Int64"
    )
    return pd.DataFrame(rows, columns=[*_COLUMNS, *params, "exclusive"]).astype(types)


def _rows(outcome: Outcome, mixed: list[str]) -> Iterator[dict[str, Any]]:
    record = outcome.record or {}
    shared = {key: record.get(key) for key in ("cpu_model", "gpu_model", "hosts", "mps")}
    shared["exclusive"] = record.get("exclusive")
    shared |= {"status": outcome.status, "reason": outcome.reason, **_model_of(outcome)}
    flags = [f"stale: {outcome.stale}"] if outcome.stale else []
    if not record.get("repeats"):
        yield {**shared, "flag": "; ".join(flags) or None}
        return
    flags += [*mixed, *_flags_of_cell(outcome.entry["axes"], record)]
    for number, repeat in enumerate(record["repeats"], 1):
        flag = "; ".join([*flags, *_flags_of_repeat(repeat)]) or None
        yield {**shared, **repeat, "repeat": number, "flag": flag}


def _model_of(outcome: Outcome) -> dict[str, str]:
    """A kept record may be of another model than the config's."""
    settings = outcome.record["settings"] if outcome.record else outcome.entry["settings"]
    model = settings["model"] if settings else {}
    return {key: model.get(key, usual) for key, usual in USUAL_MODEL.items()}


def _comparable(outcome: Outcome) -> tuple[str, ...]:
    """Ratios are formed within these. An engine's own environment differs on purpose."""
    made_with = (outcome.record or {}).get("settings", {}).get("made_with", {})
    environment = made_with.get("python") or made_with.get("conda") or ""
    return (*(outcome.entry["axes"][name] for name in ("site", "dataset", "stage")), environment)


def _mixed_conditions(outcomes: Sequence[Outcome]) -> dict[tuple[str, ...], list[str]]:
    """The flags of each group of comparable cells whose packages or sharing of nodes differ."""
    versions, exclusive, flags = defaultdict(set), defaultdict(set), defaultdict(list)
    for outcome in outcomes:
        if outcome.record and outcome.record["repeats"]:
            exclusive[_comparable(outcome)].add(outcome.record.get("exclusive"))
            for package, version in outcome.record.get("versions", {}).items():
                versions[_comparable(outcome), package].add(version)
    for (group, package), found in versions.items():
        if len(found) > 1:
            flags[group].append(f"mixed versions of {package} ({', '.join(sorted(found))})")
    for group, kinds in exclusive.items():
        if kinds >= {True, False}:
            flags[group].append("mixed exclusive and shared nodes")
    return flags


def _flags_of_cell(axes: Mapping[str, Any], record: Record) -> Iterator[str]:
    if record.get("wrapper"):
        yield f"timed under {Path(record['wrapper'][0]).name}"
    cores = [node.get("physical_cores", math.inf) for node in record.get("nodes", [])]
    if cores and sum(cores) < axes["workers"] * axes["threads"]:
        yield "workers shared cores, as hardware threads"
    repeats = record["repeats"]
    if sum(map(_was_disturbed, repeats)) >= _MANY_DISTURBED * len(repeats):
        yield DISTURBED
    aim = record["settings"].get("repeat_until")
    if aim and not is_within([repeat["seconds"] for repeat in repeats], aim["within"]):
        yield f"interval not within {100 * aim['within']:g}%"


def _was_disturbed(repeat: Mapping[str, Any]) -> bool:
    """A short repeat needs more, since a few ticks are rounding."""
    return (repeat.get("foreign_load") or 0) > _HIGH_LOAD + 3 * _TICK_SECONDS / repeat["seconds"]


def _flags_of_repeat(repeat: Mapping[str, Any]) -> Iterator[str]:
    """Why this timing is of a model that is not worth having."""
    if repeat["converged"] is False:
        yield "PCA did not converge"
    baseline = repeat["r2_volume_fraction"]
    # Without the margin, rounding would decide for a target that follows the volume fraction.
    if baseline is not None and (repeat["r2"] is None or repeat["r2"] <= baseline + 1e-9):
        yield "no better than volume fraction"
    if baseline is not None and repeat["mae"] is None:
        yield "predictions are not finite"


# summary.csv: a row for each cell, with medians, intervals and speed-ups.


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


def _any_flags(flags: pd.Series) -> str | None:
    return "; ".join(sorted({flag for text in flags.dropna() for flag in text.split("; ")})) or None


# profile.csv: a row for each section of each worker's time, in each timed cell.


_PROFILE_COLUMNS = ["cell", "worker", "node", "gpu", "section", "share", "calls", "seconds"]
_PROFILE_COLUMNS += ["mean_seconds", "least_seconds", "greatest_seconds"]


def profile_table(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    rows = []
    for outcome in outcomes:
        cell = outcome.entry
        for number, worker in enumerate((outcome.record or {}).get("workers", [])):
            gpu = (worker["gpu"] or {}).get("id")
            place = {"cell": cell["cell"], "worker": number, "node": worker["node"], "gpu": gpu}
            rows += [place | section for section in worker["profile"]]
    return pd.DataFrame(rows, columns=_PROFILE_COLUMNS)


# scaling.csv, with strong and weak scaling, and model.csv.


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


# traces.csv: a row for each traced cell, with its bounds, its lost time and the main cause.


_TRACE_COLUMNS = ["cell", "tasks", "makespan", "area_bound", "critical_path", "outliers", *PARTS]
_TRACE_COLUMNS += ["task_slowdown", "cause", "diagnosis"]
_SIZES = ["workers", "threads", "nodes", "gpus"]


def traces_table(summary: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    timed = summary[summary["status"] == "ok"].sort_values(["workers", "threads"])
    rows = []
    for _, alike in timed.groupby(settings_in(timed, *_SIZES), dropna=False):
        alone = None  # the tasks' seconds on one worker of one thread, which comes first
        first: tuple[Run, str] | None = None  # the run on the fewest threads, and its cause
        for cell in alike.to_dict("records"):
            if not (path := layout.trace(cell["cell"]) / "tasks.csv").exists():
                continue
            trace = read_trace(path)
            spent = account(trace)
            busy, whole = spent.seconds["computing"], sum(spent.seconds.values())
            alone = busy if trace.threads == 1 else alone
            slowdown = busy / alone if alone else None
            bounds = [trace.makespan, area_bound(trace)[0], critical_path(trace)[0]]
            shares = [seconds / whole for seconds in spent.seconds.values()]
            cause, sentence = diagnose(trace, spent, cell["chunks"], slowdown)
            run = Run(_name(cell), trace.threads, trace.makespan, spent)
            first = first or (run, cause)
            if run.threads > first[0].threads:
                # The client's steps take as long on any number of workers, which is no news.
                news = "" if cause in ("none", "client", first[1]) else f" {sentence}"
                sentence = what_changed(first[0], run) + news
            if DISTURBED in str(cell["flag"]):
                sentence += " Other work disturbed this cell, which may be the real cause."
            verdict = cause, sentence
            counts = len(trace.tasks), int(outliers(trace).sum())
            rows.append([cell["cell"], counts[0], *bounds, counts[1], *shares, slowdown, *verdict])
    return summary[["cell"]].merge(pd.DataFrame(rows, columns=_TRACE_COLUMNS).astype({"cell": str}))


def _name(cell: dict[Any, Any]) -> str:
    threads = f" of {cell['threads']} threads" if cell["threads"] > 1 else ""
    return counted(cell["workers"], "workers") + threads
