"""runs.csv, summary.csv and profile.csv, from the cells' records."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mkscale.csv_files import PARAM
from mkscale.study.analysis.columns import DISTURBED, SETTINGS, USUAL_MODEL, params_in, settings_in
from mkscale.study.analysis.comparison import timings_by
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
