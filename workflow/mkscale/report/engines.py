"""Engine against engine, on the settings that both ran."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, engine_look, log_scale

_STAGES = ["pca", "fit", "predict"]


def engine_against_engine(results: Results) -> Figure:
    cells = facets.comparable(results.cells, "engine")
    by = facets.other_settings("engine")
    pairs = sorted(facets.split(cells, by), key=lambda pair: _STAGES.index(pair["stage"].iloc[0]))
    rows = {cell: row for row, pair in enumerate(pairs) for cell in pair["cell"]}
    figure = Figure((9.5, 1.9 + 0.55 * len(pairs)), layout="constrained")
    time, memory, error = figure.subplots(1, 3, sharey=True, width_ratios=[1.4, 1, 1.2])
    for line in facets.split(cells, ["engine"]):
        places = line["cell"].map(rows)
        _points(time, line, places, line[["median_seconds", "seconds_low", "seconds_high"]])
        _points(memory, line, places, results.spread(line, "peak_memory_bytes") / 1e9)
        _points(error, line, places, results.spread(line, "singular_value_error"))
    for row, pair in enumerate(pairs):
        fast, slow = pair["median_seconds"].min(), pair["median_seconds"].max()
        time.plot([fast, slow], [row, row], color="0.8", zorder=0)
        time.text((fast * slow) ** 0.5, row - 0.08, f"{slow / fast:.3g}×", ha="center", va="bottom")
    names = [name for name in facets.shown_settings(cells, by) if name != "stage"]
    labels = [
        f"{pair['stage'].iloc[0]}, {facets.describe(pair, names[:1])}\n"
        + facets.describe(pair, names[1:])
        for pair in pairs
    ]
    time.set_yticks(range(len(pairs)), labels)
    time.set(xlabel="Time (s)", ylim=(len(pairs) - 0.4, -0.7))
    memory.set(xlabel="Peak memory (GB)", xlim=(0, memory.get_xlim()[1] * 1.1))
    error.set_xlabel("Relative error of singular values")
    log_scale(time, "x")
    log_scale(error, "x")
    error.xaxis.get_major_locator().set_params(numticks=4)
    figure.legend(*time.get_legend_handles_labels(), loc="outside right center")
    notes = [facets.interval_note(cells), "Memory and error bars span all repeats."]
    notes += facets.footnotes(cells, results.cells)
    caption(figure, results.title("Engine against engine"), notes)
    return figure


def _points(axes: Axes, line: pd.DataFrame, places: pd.Series, values: pd.DataFrame) -> None:
    engine = line["engine"].iloc[0]
    style = {"label": engine, "linestyle": "", **engine_look(engine)}
    facets.error_line(axes, places, values, line["flag"], sideways=True, **style)
