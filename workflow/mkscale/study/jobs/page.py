"""The job that writes a study's report, from the templates in report/templates/."""

import base64
import io
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from mkscale.csv_files import read_table
from mkscale.study.analysis.advice import advice_in_words, advise_command, ladder, remarks
from mkscale.study.analysis.columns import (
    NOISY,
    SIZES,
    UNNAMED_MODELS,
    USUAL_MODEL,
    counted,
    model_in_words,
    r2_text,
    series_in_words,
    series_settings,
    settings_in,
    varied,
    with_model,
    with_timing,
)
from mkscale.study.analysis.conclusions import cautions, conclusions
from mkscale.study.analysis.scaling import ScalingModel, models_of
from mkscale.study.analysis.timings import read_results
from mkscale.study.analysis.traces import read_trace
from mkscale.study.cells import COMMAND
from mkscale.study.figures import KINDS, declaration_of
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Layout, Spec
from mkscale.study.records import CONFIDENCE, read_record, read_study
from mkscale.study.report.trace_page import ShownTrace, write_page

# With Plotly, the advice and the table, these keep the page under a mail server's 25 MB.
_TRACE_BYTES, _FIGURE_BYTES, _MOST_DOWNLOAD_BYTES = 10e6, 5e6, 1e6
_MOST_CONCLUSIONS, _MOST_MODELS = 12, 40  # of one topic, and to advise on
_MOST_IN_VIEW = 3  # of a section's figures
_PHONE_WIDTH = 380
_STATUSES = {"failed": "failed", "timeout": "timed out", "out_of_memory": "ran out of memory"}
_ALWAYS_SHOWN = ("stage", "engine", *SIZES)
_PROVENANCE = ["cpu_model", "gpu_model", "system", "tls", "code_hash"]
# The header and the format of each column that a table shows.
_CELL_COLUMNS = {
    "result": ("result", str),
    "median_seconds": ("seconds", "{:.3g}".format),
    "interval": ("interval", str),
    "repeats": ("repeats", str),
    "peak_memory_bytes": ("peak GB", lambda size: f"{size / 1e9:.3g}"),
    "r2": ("R²", r2_text),
    "mae": ("MAE", "{:.4g}".format),
    "singular_value_error": ("PCA error", "{:.2g}".format),
    "foreign_load": ("other load", "{:.0%}".format),
}
_SCALING_COLUMNS = {
    "nodes": ("nodes", str),
    "cores": ("cores", str),
    "samples": ("samples", "{:,}".format),
    "chunks": ("chunks", str),
    "median_seconds": ("seconds", "{:.3g}".format),
    "speedup": ("speed-up", "{:.2f}".format),
    "ideal_speedup": ("ideal", "{:.3g}".format),
    "efficiency": ("efficiency", "{:.0%}".format),
    "core_hours": ("core-hours", "{:.3g}".format),
}


def write_report(spec: Spec, page: Path) -> None:
    """Gather the conclusions, figures, tables and traces into one page."""
    layout = Layout(Path(spec["results"]))
    summary, runs = read_results(layout.summary), read_table(layout.runs)
    cells = summary.merge(read_table(layout.traces), on="cell", how="left")
    timed, models = with_timing(cells), models_of(runs, fewest_cells=1)
    topics = conclusions(summary, [model for model in models if len(model.cells) > 1])
    found = {topic: list(islice(own, _MOST_CONCLUSIONS)) for topic, own in topics.items()}
    traces = _traces(timed, layout)
    subjects = summary["dataset"].fillna(summary["engine"]).unique()
    write_page(
        page,
        "study.html",
        title=f"Scaling study of {', '.join(subjects)}",
        scope=_scope(summary),
        leading=[own[0] for own in found.values() if own],
        others={topic: own[1:] for topic, own in found.items()},
        cautions=list(cautions(cells)),
        ladders=[_ladder(model, summary, layout) for model in models[:_MOST_MODELS]],
        figures=_figures_by_section(spec["figures"], layout),
        scaling=list(_scaling_tables(read_table(layout.scaling))),
        table=_cell_table(cells),
        downloads=_downloads(layout),
        unfinished=cells["status"].map(_STATUSES).value_counts().to_dict(),
        has_models=not with_model(summary).empty,
        has_chunks=summary["chunks"].any(),
        traces=list(traces.values()),
        trace_numbers={cell: number for number, cell in enumerate(traces)},
        provenance=_provenance(timed, layout),
        config=json.dumps(read_study(layout.study)["config"], indent=1, ensure_ascii=False),
    )


def _scope(summary: pd.DataFrame) -> str:
    """Say how many cells there are, of which models and on which hardware."""
    timed = with_timing(summary)
    hardware = [*summary["cpu_model"].dropna().unique(), *summary["gpu_model"].dropna().unique()]
    on = f", on {' and '.join(hardware)}" if hardware else ""
    said = [f"This study timed {len(timed)} of {counted(len(summary), 'trials')}{on}."]
    for model, cells in timed[~timed["features"].isin(UNNAMED_MODELS)].groupby(list(USUAL_MODEL)):
        said.append(f"The model in {len(cells)} of them is {model_in_words(*model)}.")
    return " ".join(said)


def _ladder(model: ScalingModel, summary: pd.DataFrame, layout: Layout) -> dict[str, Any]:
    """Return what `mkscale advise` prints for each size of the model's ladder."""
    rungs = [
        vars(advice)
        | {"rows": advice_in_words(advice) if advice.seconds else {}, "remarks": remarks(advice)}
        for advice in ladder(model)
    ]
    command = advise_command(layout.runs, model.settings, summary)
    return {"work": series_in_words(model.settings), "command": command, "rungs": rungs}


def _figures_by_section(names: list[str], layout: Layout) -> dict[str, list[dict[str, Any]]]:
    drawn = [name for name in names if layout.figure(name).exists()]
    drawn.sort(key=lambda name: not name.endswith("_fit"))
    sections: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for kind in KINDS.values():
        shown = sections[kind.section]
        for index, name in enumerate(name for name in drawn if declaration_of(name) is kind):
            has_room = sum(figure["in_view"] for figure in shown) < _MOST_IN_VIEW
            in_view = kind.in_view and index == 0 and has_room
            picture = _picture(layout.figure(name), _FIGURE_BYTES / len(drawn))
            shown.append({"kind": kind, "in_view": in_view, **picture})
    return sections


def _picture(path: Path, most_bytes: float) -> dict[str, Any]:
    """Return a figure without its notes, those as text, and any legend that a phone would hide."""
    with Image.open(path) as opened:
        parts = json.loads(opened.info.get("Comment", '{"foot": 0, "legend": null}'))
        scale, image = 100 / opened.info.get("dpi", [200])[0], opened.convert("RGB")

    def cut(left: float, bottom: float, right: float, top: float) -> dict[str, Any]:
        width, height = image.size
        part = image.crop((left * width, (1 - top) * height, right * width, (1 - bottom) * height))
        return {"png": _in_base64(part, most_bytes), "width": round(scale * part.width)}

    is_hidden = parts["legend"] and parts["legend"][2] * scale * image.width > _PHONE_WIDTH
    legend = cut(*parts["legend"]) if is_hidden else None
    return parts | {"image": cut(0, parts["foot"], 1, 1), "legend": legend}


def _in_base64(image: Image.Image, most_bytes: float) -> str:
    """Return the image as a PNG, shrunk until it fits."""
    while True:
        image.quantize(128, Image.Quantize.FASTOCTREE).save(buffer := io.BytesIO(), "png")
        text = base64.b64encode(buffer.getvalue()).decode()
        if len(text) <= most_bytes or image.width < 300:
            return text
        size = image.width * 3 // 4, image.height * 3 // 4
        image = image.resize(size, Image.Resampling.LANCZOS)


def _texts(table: pd.DataFrame, columns: Mapping[str, Any]) -> dict[str, list[str]]:
    """Format the columns, by header. An empty column is dropped."""
    for name in table.columns.intersection(["chunks", "repeats"]):  # 0 stands for none.
        table = table.assign(**{name: table[name].astype("Int64").mask(table[name] == 0)})
    return {
        header: ["" if pd.isna(value) else text_of(value) for value in table[name]]
        for name, (header, text_of) in columns.items()
        if table[name].notna().any()
    }


def _scaling_tables(scaling: pd.DataFrame) -> Iterator[tuple[str, dict[str, list[str]]]]:
    for _, series in scaling.groupby("series"):
        work = series_in_words(series[series_settings(series)].iloc[0].dropna().to_dict())
        first = series.iloc[0]
        title = f"{first['scaling'].capitalize()} scaling: {work}"
        title += f", {counted(first['samples'], 'samples')}" if first["scaling"] == "strong" else ""
        yield title, _texts(series, _SCALING_COLUMNS)


def _shown_settings(timed: pd.DataFrame) -> list[str]:
    # The engine and the params say which model it is, so its two columns are left out.
    names = settings_in(timed, *USUAL_MODEL)
    return [name for name in names if name in _ALWAYS_SHOWN or varied(timed, [name])]


def _cell_table(table: pd.DataFrame) -> dict[str, Any]:
    """Return the table of all cells: those that did not finish first, and the skipped ones last."""
    places = dict.fromkeys(_STATUSES, 0) | {"ok": 1, "skipped": 2}
    table = table.sort_values("status", key=lambda status: status.map(places), kind="stable")
    cells = table.fillna({"diagnosis": "", "reason": ""}).to_dict("records")
    for cell in cells:
        flags = ["noisy"] if cell["variation"] > NOISY else []
        cell["flags"] = [*flags, cell["flag"]] if pd.notna(cell["flag"]) else flags
    names = [name for name in _shown_settings(table) if name not in ("cpu_model", "gpu_model")]
    names += varied(with_timing(table), ["cpu_model", "gpu_model"])
    table = table.assign(
        interval=pd.Series(map(_interval, cells), table.index, dtype=object),
        result=table["status"].map(_STATUSES | {"skipped": "skipped"}),
    )
    columns = {name: (name.replace("_", " "), str) for name in names}
    return {"columns": _texts(table, columns | _CELL_COLUMNS), "cells": cells}


def _interval(cell: Mapping[Any, Any]) -> str | None:
    if pd.isna(cell["confidence"]):
        return None
    level = min(CONFIDENCE, cell["confidence"])
    return f"{cell['seconds_low']:.3g} to {cell['seconds_high']:.3g} ({level:.0%})"


def _downloads(layout: Layout) -> dict[str, str]:
    paths = [layout.summary]
    if layout.runs.stat().st_size <= _MOST_DOWNLOAD_BYTES:
        paths.append(layout.runs)
    return {path.name: base64.b64encode(path.read_bytes()).decode() for path in paths}


def _traces(timed: pd.DataFrame, layout: Layout) -> dict[str, ShownTrace]:
    """Pack each traced cell's trace, so that together they fit into the page."""
    traced = timed.dropna(subset="tasks")
    names = [name for name in _shown_settings(timed) if name not in SIZES]
    # The page opens with the trace that has the most to say of scaling.
    order = traced.assign(is_fit=traced["stage"] == "fit")
    first = order.sort_values(["is_fit", "samples", "workers", "chunks"])["cell"].tail(1).tolist()
    left, shown = _TRACE_BYTES, {}
    # Small traces go first, and leave what they do not need to the large ones.
    for index, (_, cell) in enumerate(traced.sort_values("tasks").iterrows()):
        trace, median = read_trace(layout.trace(cell["cell"])), f"{cell['median_seconds']:.3g} s"
        sizes = ", ".join(counted(cell[name], name) for name in SIZES)
        caveat = f"The timed median is {median}, and the trace is of a separate run."
        shown[cell["cell"]] = ShownTrace(
            trace,
            label=f"{series_in_words(cell[names].dropna().to_dict())}, {sizes}: median {median}",
            about=f"{caveat} {cell['diagnosis']}",
            side="first" if cell["cell"] in first else "",
            most_bytes=left / (len(traced) - index),
        )
        left -= len(shown[cell["cell"]].packed)
    return {cell: shown[cell] for cell in traced["cell"]}


def _provenance(timed: pd.DataFrame, layout: Layout) -> dict[str, str]:
    records = [read_record(layout.record(cell)) for cell in timed["cell"]]
    facts = [{key: record[key] for key in _PROVENANCE} | record["versions"] for record in records]
    for fact, record in zip(facts, records, strict=True):
        if record["settings"]["stage"] == COMMAND:
            fact |= {"tls": None, "command": record["settings"]["model"]["factory"]}
    table = pd.DataFrame(facts, timed["engine"], dtype=object).dropna(axis=1, how="all")
    started = sorted(record["started"] for record in records)
    found = {"measured": " to ".join(dict.fromkeys([started[0], started[-1]]))} if started else {}
    return found | {name.replace("_", " "): _by_engine(table[name]) for name in table.columns}


def _by_engine(values: pd.Series) -> str:
    """Return the one value, or else each with the engines that had it."""
    known = values.dropna().astype(str)
    if known.nunique() == 1:
        return known.iloc[0]
    engines = known.groupby(known, sort=False).groups
    return "; ".join(f"{value} ({', '.join(names.unique())})" for value, names in engines.items())


if __name__ == "__main__":
    run_job(write_report, ["summary"], ["page"])
