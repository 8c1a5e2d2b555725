"""The report of a study."""

import base64
import io
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from mkscale.csv_files import read_table
from mkscale.files import read_json
from mkscale.study.analysis import advice as requests
from mkscale.study.analysis import advice as wording
from mkscale.study.analysis import scaling as coverage
from mkscale.study.analysis.advice import (
    PLACED,
    WIDEST_INTERVAL,
    Question,
    advice_for,
    measured_ties,
    subject,
)
from mkscale.study.analysis.columns import (
    NOISY,
    USUAL_MODEL,
    counted,
    model_in_words,
    r2_text,
    settings_in,
)
from mkscale.study.analysis.comparison import LEAST_CHANGE, MORE_MEMORY, cheapest
from mkscale.study.analysis.conclusions import cautions, conclusions
from mkscale.study.analysis.scaling import (
    DEVIATIONS,
    DRIFT,
    SIZES,
    Curve,
    ScalingModel,
    busy_threads,
    models_of,
    series_settings,
)
from mkscale.study.analysis.traces import read_trace
from mkscale.study.axes import OWN
from mkscale.study.figures import KINDS, declaration_of
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Layout, Spec
from mkscale.study.records import CONFIDENCE
from mkscale.study.report.trace_page import ShownTrace, shown_trace, write_page

# The page's table of timed cells.


_ALWAYS = ("stage", "engine", "samples", "chunks", "workers")


@dataclass(frozen=True)
class Row:
    cell: str
    shown: list[str]
    flags: str
    diagnosis: str


@dataclass(frozen=True)
class CellTable:
    headers: list[str]
    rows: list[Row]


def telling_settings(timed: pd.DataFrame) -> list[str]:
    """The engine and the params say which model it is, so its two columns are left out."""
    names = settings_in(timed, *USUAL_MODEL)
    return [name for name in names if name in _ALWAYS or timed[name].nunique(dropna=False) > 1]


def cell_label(cell: pd.Series, names: list[str]) -> str:
    others = subject(cell[[name for name in names if name not in SIZES]].dropna().to_dict())
    return ", ".join([others, *(counted(cell[name], name) for name in SIZES)])


def cell_table(timed: pd.DataFrame) -> CellTable:
    """`timed` has the columns of the summary and of the traces. An empty column is dropped."""
    cells = timed.to_dict("records")
    columns = {
        name.replace("_", " "): _texts(timed[name], "{}") for name in telling_settings(timed)
    }
    columns |= {
        "seconds": _texts(timed["median_seconds"], "{:.3g}"),
        "interval": [_interval(cell) for cell in cells],
        "repeats": _texts(timed["repeats"], "{}"),
        "speed-up": _texts(timed["speedup"], "{:.2f}"),
        "efficiency": _texts(timed["efficiency"], "{:.0%}"),
        "peak GB": _texts(timed["peak_memory_bytes"] / 1e9, "{:.3g}"),
        "R²": ["" if pd.isna(r2) else r2_text(r2) for r2 in timed["r2"]],
        "MAE": _texts(timed["mae"], "{:.4g}"),
        "PCA error": _texts(timed["singular_value_error"], "{:.2g}"),
        "foreign load": _texts(timed["foreign_load"], "{:.0%}"),
    }
    columns = {header: texts for header, texts in columns.items() if any(texts)}
    diagnoses = _texts(timed["diagnosis"], "{}")
    rows = [
        Row(cell["cell"], [texts[row] for texts in columns.values()], _flags(cell), diagnoses[row])
        for row, cell in enumerate(cells)
    ]
    return CellTable(list(columns), rows)


def _texts(values: pd.Series, form: str) -> list[str]:
    return ["" if pd.isna(value) else form.format(value) for value in values]


def _interval(cell: dict[Any, Any]) -> str:
    if pd.isna(cell["confidence"]):
        return ""
    level = min(CONFIDENCE, cell["confidence"])
    return f"{cell['seconds_low']:.3g} to {cell['seconds_high']:.3g} ({level:.0%})"


def _flags(cell: dict[Any, Any]) -> str:
    flags = ["noisy"] if cell["variation"] > NOISY else []
    flags += [cell["flag"]] if pd.notna(cell["flag"]) else []
    return f"Flagged: {'; '.join(flags)}." if flags else ""


# What to request, and the scaling tables, as the page takes them.


_SCALING_COLUMNS = {
    "nodes": ("nodes", "d"),
    "cores": ("cores", "d"),
    "samples": ("samples", ",d"),
    "chunks": ("chunks", "d"),
    "median_seconds": ("seconds", ".3g"),
    "speedup": ("speed-up", ".2f"),
    "ideal_speedup": ("ideal", ".3g"),
    "efficiency": ("efficiency", ".0%"),
    "core_hours": ("core-hours", ".3g"),
}


def forecast_data(model: ScalingModel, summary: pd.DataFrame, layout: Layout) -> dict[str, Any]:
    """What advice.js needs, and the notes of `mkscale advise` for the largest size that was run."""
    advice = advice_for(model, Question(int(model.cells["samples"].max())))
    by_size = [cells for _, cells in model.measured.groupby("samples")]
    best = pd.DataFrame([cheapest(measured_ties(model, cells)) for cells in reversed(by_size)])
    return {
        "subject": wording.subject(model.settings),
        "command": wording.advise_command(layout.runs, model.settings, summary),
        "samples": advice.samples,
        "notes": " ".join(advice.notes + ["Run these cells next:"] * bool(advice.run_next)),
        "next": "\n".join(wording.next_cells(advice)),
        "cells": _sizes(model.cells),
        "failed": _sizes(model.too_large),
        "best": _sizes(best),
        "threads": model.threads,
        "gpus": model.gpus,
        "fullestNode": model.fullest_node if math.isfinite(model.fullest_node) else None,
        "time": _curve(model.time),
        "memory": model.memory and _curve(model.memory),
        "tie": 1 + max(LEAST_CHANGE, model.time.error),
        "widestInterval": WIDEST_INTERVAL,
        "moreMemory": MORE_MEMORY,
        "drift": DRIFT,
        "deviations": DEVIATIONS,
        "roundings": coverage.ROUNDINGS.tolist(),
        "tolerance": coverage.TOLERANCE,
        "requestMargin": requests.MARGIN,
        "startMinutes": requests.START_MINUTES,
    }


def _sizes(cells: pd.DataFrame) -> list[dict[Any, Any]]:
    return cells[PLACED].astype(int).to_dict("records")


def _curve(curve: Curve) -> dict[str, Any]:
    sizes = curve.cells[SIZES].assign(busy=busy_threads(curve.cells)).astype(float)
    directions, lows, highs = coverage.unvaried_directions(curve.cells)
    return {
        "coefficients": curve.average.coefficients.tolist(),
        "covariance": curve.average.covariance.tolist(),
        "margin": float(curve.margin),
        "ranges": {name: [sizes[name].min(), sizes[name].max()] for name in sizes.columns},
        "unvaried": [
            {"direction": direction, "low": low, "high": high}
            for direction, low, high in zip(directions.T.tolist(), lows, highs, strict=True)
        ],
    }


def scaling_tables(scaling: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for _, series in scaling.groupby("series"):
        subject = wording.subject(series[series_settings(series)].iloc[0].dropna().to_dict())
        yield {
            "title": f"{series['scaling'].iloc[0].capitalize()} scaling: {subject}",
            "headers": [header for header, _ in _SCALING_COLUMNS.values()],
            "rows": [
                [format(row[name], form) for name, (_, form) in _SCALING_COLUMNS.items()]
                for row in series.to_dict("records")
            ],
        }


# A study's figures as the page embeds them, by the question that each answers.


_FIGURE_BYTES = 5e6
_MOST_MAIN = 3


@dataclass(frozen=True)
class Picture:
    caption: str
    image: str  # a PNG, in base64
    width: int  # on the page
    is_main: bool
    true_colours: bool  # whether a dark theme must leave them as they are


def pictures_by_section(names: list[str], layout: Layout) -> dict[str, list[Picture]]:
    drawn = [name for name in names if layout.figure(name).exists()]
    drawn.sort(key=lambda name: not name.endswith("_fit"))
    sections: dict[str, list[Picture]] = defaultdict(list)
    for kind in KINDS.values():
        shown = sections[kind.section]
        for index, name in enumerate(name for name in drawn if declaration_of(name) is kind):
            has_room = sum(picture.is_main for picture in shown) < _MOST_MAIN
            image = _image(layout.figure(name), _FIGURE_BYTES / len(drawn))
            is_main = kind.in_view and index == 0 and has_room
            shown.append(Picture(kind.caption, *image, is_main, kind.true_colours))
    return sections


def _image(path: Path, most_bytes: float) -> tuple[str, int]:
    with Image.open(path) as opened:
        dots_per_inch = opened.info.get("dpi", [200])[0]
        image, width = opened.convert("RGB"), round(100 * opened.width / dots_per_inch)
    while True:
        image.quantize(128, Image.Quantize.FASTOCTREE).save(buffer := io.BytesIO(), "png")
        text = base64.b64encode(buffer.getvalue()).decode()
        if len(text) <= most_bytes or image.width < 300:
            return text, width
        size = image.width * 3 // 4, image.height * 3 // 4
        image = image.resize(size, Image.Resampling.LANCZOS)


# With Plotly, the figures and the table, these keep the page under a mail server's 25 MB.
_TRACE_BYTES, _MOST_DOWNLOAD_BYTES = 10e6, 1e6
_MOST_CONCLUSIONS, _MOST_FORECASTS = 12, 40  # of one topic
_PROVENANCE = ["cpu_model", "gpu_model", "system", "tls", "code_hash"]


def write_report(spec: Spec, page: Path) -> None:
    """Gather the conclusions, figures, tables and traces into one page."""
    layout = Layout(Path(spec["results"]))
    summary, runs = read_table(layout.summary), read_table(layout.runs)
    cells = summary.merge(read_table(layout.traces), on="cell", how="left")
    timed, every_model = cells[cells["status"] == "ok"], models_of(runs, fewest_cells=1)
    models = [model for model in every_model if len(model.cells) > 1]
    found = {
        topic: list(islice(own, _MOST_CONCLUSIONS))
        for topic, own in conclusions(summary, models).items()
    }
    figures, traces = pictures_by_section(spec["figures"], layout), _traces(timed, layout)
    forecasts = [forecast_data(model, summary, layout) for model in every_model[:_MOST_FORECASTS]]
    sections = {
        "conclusions": "Conclusions",
        "request": forecasts and "What to request",
        "workers": (figures["workers"] or found["Setting"][1:]) and "Workers and chunks",
        "pipelines": (figures["pipelines"] or found["Engines"][1:]) and "Pipelines",
        "traces": (traces or figures["traces"]) and "Traces",
        "table": "Cells",
        "terms": "Terms",
        "provenance": "Provenance",
    }
    write_page(
        page,
        "study.html",
        ["table.js", *(["advice.js", "request.js"] if forecasts else [])],
        title=f"Scaling study of {', '.join(summary['dataset'].unique())}",
        scope=_scope(summary),
        sections={name: title for name, title in sections.items() if title},
        leading=[own[0] for own in found.values() if own],
        others={topic: own[1:] for topic, own in found.items()},
        cautions=list(cautions(cells)),
        forecasts=forecasts,
        figures=figures,
        scaling=list(scaling_tables(read_table(layout.scaling))),
        table=cell_table(timed),
        downloads=_downloads(layout),
        untimed=cells[cells["status"] != "ok"].fillna({"reason": ""}).to_dict("records"),
        traces=list(traces.values()),
        trace_numbers={cell: number for number, cell in enumerate(traces)},
        provenance=_provenance(timed, layout),
        config=json.dumps(read_json(layout.study, "study")["config"], indent=1, ensure_ascii=False),
    )


def _scope(summary: pd.DataFrame) -> str:
    counts = summary["status"].value_counts()
    listed = ", ".join(f"{count} {status}".replace("_", " ") for status, count in counts.items())
    hardware = [*summary["cpu_model"].dropna().unique(), *summary["gpu_model"].dropna().unique()]
    said = [f"Cells: {listed}{', on ' * bool(hardware)}{' and '.join(hardware)}."]
    ours = summary[(summary["status"] == "ok") & (summary["features"] != OWN)]
    for model, cells in ours.groupby(list(USUAL_MODEL)):
        said.append(f"Model: {model_in_words(*model)}, in {len(cells)} of the timed cells.")
    return " ".join(said)


def _downloads(layout: Layout) -> dict[str, str]:
    """The summary always, and the repeats if they are few enough."""
    paths = [layout.summary]
    if layout.runs.stat().st_size <= _MOST_DOWNLOAD_BYTES:
        paths.append(layout.runs)
    return {path.name: base64.b64encode(path.read_bytes()).decode() for path in paths}


def _traces(timed: pd.DataFrame, layout: Layout) -> dict[str, ShownTrace]:
    """Small traces go first, and leave what they do not need to the large ones."""
    traced, names = timed.dropna(subset="tasks"), telling_settings(timed)
    # The page opens with the trace that has the most to say of scaling.
    order = traced.assign(is_fit=traced["stage"] == "fit")
    first = order.sort_values(["is_fit", "samples", "workers", "chunks"])["cell"].tail(1).tolist()
    left, shown = _TRACE_BYTES, {}
    for index, (_, cell) in enumerate(traced.sort_values("tasks").iterrows()):
        median = f"{cell['median_seconds']:.3g} s"
        shown[cell["cell"]] = shown_trace(
            read_trace(layout.trace(cell["cell"])),
            cell["diagnosis"],
            label=f"{cell_label(cell, names)}: median {median}",
            side="first" if cell["cell"] in first else "",
            timed=f"The timed median is {median}, and the trace is of a separate run.",
            most_bytes=left / (len(traced) - index),
        )
        left -= len(shown[cell["cell"]].packed)
    return {cell: shown[cell] for cell in traced["cell"]}


def _provenance(timed: pd.DataFrame, layout: Layout) -> dict[str, str]:
    records = [read_json(layout.record(cell), "record") for cell in timed["cell"]]
    facts = [{key: r.get(key) for key in _PROVENANCE} | r.get("versions", {}) for r in records]
    table = pd.DataFrame(facts, timed["engine"], dtype=object).dropna(axis=1, how="all")
    started = sorted(record["started"] for record in records if "started" in record)
    found = {"measured": " to ".join(dict.fromkeys([started[0], started[-1]]))} if started else {}
    return found | {name.replace("_", " "): _by_engine(table[name]) for name in table.columns}


def _by_engine(values: pd.Series) -> str:
    """Where they differ, each is followed by the engines that had it."""
    known = values.dropna().astype(str)
    if known.nunique() == 1:
        return known.iloc[0]
    engines = known.groupby(known, sort=False).groups
    return "; ".join(f"{value} ({', '.join(names.unique())})" for value, names in engines.items())


if __name__ == "__main__":
    run_job(write_report, [], ["page"])
