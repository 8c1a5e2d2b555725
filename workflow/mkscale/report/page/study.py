"""The report of a study."""

import base64
import json
from itertools import islice
from pathlib import Path

import pandas as pd

from mkscale.analysis.cautions import cautions
from mkscale.analysis.conclusions import conclusions
from mkscale.analysis.scaling.model import models_of
from mkscale.analysis.settings import USUAL_MODEL, model_in_words
from mkscale.analysis.traces.reading import read_trace
from mkscale.csv_files import read_table
from mkscale.factory_names import OWN
from mkscale.files import read_json
from mkscale.report.page import write_page
from mkscale.report.page.cells import cell_label, cell_table, telling_settings
from mkscale.report.page.guidance import forecast_data, scaling_tables
from mkscale.report.page.pictures import pictures_by_section
from mkscale.report.page.trace_data import ShownTrace, shown_trace
from mkscale.study.layout import Layout
from mkscale.study.spec import Spec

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
