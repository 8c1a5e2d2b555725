"""The report of a study."""

import base64
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from mkscale.analysis.findings import findings
from mkscale.analysis.settings import SETTINGS
from mkscale.analysis.summary import NOISY
from mkscale.analysis.traces.reading import read_trace
from mkscale.csv_files import read_table
from mkscale.files import read_json
from mkscale.report.page import write_page
from mkscale.report.page.guidance import recommendations, scaling_tables
from mkscale.report.page.trace_data import packed_trace
from mkscale.study.figure_kinds import caption_of
from mkscale.study.layout import Layout
from mkscale.study.spec import Spec

# With Plotly's 5 MB and the table, these keep the page under a mail server's 25 MB.
_TRACE_BYTES, _FIGURE_BYTES = 12e6, 5e6
_MEASURES = {
    "median_seconds": "seconds",
    "variation": "variation",
    "speedup": "speed-up",
    "efficiency": "efficiency",
    "peak_gb": "peak GB",
    "r2": "R²",
    "singular_value_error": "σ error",  # noqa: RUF001
    "flag": "flag",
    "diagnosis": "diagnosis",
}
_PROVENANCE = ["cpu_model", "gpu_model", "system", "tls", "code_hash"]


def write_report(spec: Spec, page: Path) -> None:
    """Gather the findings, figures, tables and traces into one page."""
    layout = Layout(Path(spec["results"]))
    summary, traces = read_table(layout.summary), read_table(layout.traces)
    cells = summary.merge(traces, on="cell", how="left")
    timed = cells.assign(peak_gb=cells["peak_memory_bytes"] / 1e9)[cells["status"] == "ok"]
    always = ("dataset", "stage", "engine", "samples", "chunks", "workers")
    axes = [name for name in SETTINGS if name in always or timed[name].nunique(dropna=False) > 1]
    headers = {name: name.replace("_", " ") for name in axes} | _MEASURES
    if not (timed["features"] == "two_point").any():
        del headers["singular_value_error"]
    drawn = [name for name in spec["figures"] if layout.figure(name).exists()]
    write_page(
        page,
        title=f"Scaling study of {', '.join(summary['dataset'].unique())}",
        recommendations=list(recommendations(read_table(layout.runs))),
        runs=layout.runs,
        scaling=list(scaling_tables(read_table(layout.scaling))),
        noisy=set(timed["cell"][timed["variation"] > NOISY]),
        findings=list(findings(summary, traces)),
        figures=[
            (caption_of(n), _image(layout.figure(n), _FIGURE_BYTES / len(drawn))) for n in drawn
        ],
        headers=headers.values(),
        rows=[
            (cell["cell"], [_shown(cell[n]) for n in headers]) for cell in timed.to_dict("records")
        ],
        untimed=cells[cells["status"] != "ok"].fillna({"reason": ""}).to_dict("records"),
        traces=dict(_packed(traces, layout)),
        provenance=_provenance(timed["cell"].tolist(), layout),
        config=json.dumps(read_json(layout.study, "study")["config"], indent=1, ensure_ascii=False),
    )


def _shown(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _packed(traces: pd.DataFrame, layout: Layout) -> Iterator[tuple[str, str]]:
    """Small traces go first, and leave what they do not need to the large ones."""
    left, packed = _TRACE_BYTES, {}
    for index, cell in enumerate(traces.sort_values("tasks").to_dict("records")):
        trace, share = read_trace(layout.trace(cell["cell"])), left / (len(traces) - index)
        packed[cell["cell"]] = packed_trace(trace, cell["diagnosis"], share)
        left -= len(packed[cell["cell"]])
    return ((cell, packed[cell]) for cell in traces["cell"])


def _image(path: Path, most_bytes: float) -> tuple[str, int]:
    """As a PNG in base64, and its width on the page."""
    with Image.open(path) as opened:
        image, width = opened.convert("RGB"), opened.width * 5 // 8
    while True:
        image.quantize(128, Image.Quantize.FASTOCTREE).save(buffer := io.BytesIO(), "png")
        if (
            len(text := base64.b64encode(buffer.getvalue()).decode()) <= most_bytes
            or image.width < 300
        ):
            return text, width
        image = image.resize(
            (image.width * 3 // 4, image.height * 3 // 4), Image.Resampling.LANCZOS
        )


def _provenance(cells: list[str], layout: Layout) -> dict[str, str]:
    records = [read_json(layout.record(cell), "record") for cell in cells]
    facts = [{key: r.get(key) for key in _PROVENANCE} | r.get("versions", {}) for r in records]
    table = pd.DataFrame(facts, dtype=object).dropna(axis=1, how="all")
    found = {
        name.replace("_", " "): ", ".join(map(str, table[name].dropna().unique()))
        for name in table.columns
    }
    started = sorted(record["started"] for record in records if "started" in record)
    return (
        {"measured": " to ".join(dict.fromkeys([started[0], started[-1]]))} if started else {}
    ) | found
