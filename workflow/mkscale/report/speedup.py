"""Speed-up against workers and against chunks."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mkscale.analysis.summary import speedups
from mkscale.report import facets
from mkscale.report.lines import Lines
from mkscale.report.results import Results
from mkscale.report.style import caption, count_axis, legend_above


def speedup_by_gpu(axis: str, results: Results) -> Figure:
    """Against the GPUs of all nodes, or against the workers of each GPU."""
    cells = results.cells[results.cells["device"] == "gpu"]
    gpus = cells["gpus"] * cells["nodes"]
    cells = cells.assign(gpus=gpus, nodes=1, workers=cells["workers"] / gpus)
    return speedup_against(axis, results, cells, "GPUs" if axis == "gpus" else "workers per GPU")


def speedup_against(
    axis: str, results: Results, tried: pd.DataFrame | None = None, subject: str | None = None
) -> Figure:
    cells = facets.comparable(results.cells if tried is None else tried, axis)
    subject = subject or axis
    ratios = speedups(cells, axis)
    cells = cells.drop(columns=ratios.columns, errors="ignore").join(ratios)
    lines = Lines(cells, ["samples"])
    figure, panels = facets.panels(cells, axis, "samples")
    for axes, panel in panels:
        for row, line in enumerate(facets.split(panel, ["samples"])):
            style = lines.style(axes, line, _baseline(line, axis))
            values = line[["speedup", "speedup_low", "speedup_high"]]
            facets.error_line(axes, line[axis], values, line["flag"], **style)
            facets.mark_unfinished(axes, line, axis, row, style["color"])
        for index, (start, alike) in enumerate(panel.groupby(f"baseline_{axis}")):
            counts = np.arange(float(str(start)), alike[axis].max() + 0.01)
            label = None if index else "ideal"
            axes.plot(counts, _ideal(axis, counts, alike.iloc[0]), "--", color="0.5", label=label)
        count_axis(axes, subject[0].upper() + subject[1:], panel[axis], log=axis == "chunks")
        axes.set_ylabel("Speed-up (baseline time ÷ time)")
        legend_above(axes)
    lines.add_scale(figure)
    notes = ["Each line's baseline is its first point."] * lines.are_many
    notes += [facets.interval_note(cells), *facets.footnotes(cells, results.cells)]
    caption(figure, results.title(f"Speed-up against {subject}"), notes)
    return figure


def _baseline(line: pd.DataFrame, axis: str) -> str:
    timed = line[line["status"] == "ok"]
    if timed.empty:
        return ""
    first = timed.iloc[0]
    role = "baseline" if pd.notna(first["speedup"]) else "only"
    return f" ({role} {facets.phrase(axis, first[axis])}: {first['median_seconds']:.3g} s)"


def _ideal(axis: str, counts: np.ndarray, cell: pd.Series) -> np.ndarray:
    # More chunks help only until every thread has one.
    busy = np.minimum(counts, cell["workers"] * cell["threads"]) if axis == "chunks" else counts
    return np.asarray(busy / busy[0])
