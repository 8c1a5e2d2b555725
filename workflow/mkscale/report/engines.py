"""Two engines, devices or layouts against each other, on the settings that both ran."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, log_scale, look

_STAGES = ["pca", "fit", "predict"]


def engine_against_engine(results: Results) -> Figure:
    cells = facets.comparable(results.cells, "engine")
    return _side_by_side(
        results, cells, "engine", facets.other_settings("engine"), "Engine against engine"
    )


def stored_against_rechunked(results: Results) -> Figure:
    cells = facets.comparable(results.cells, "layout")
    title = "The stored layout against a rechunked copy"
    return _side_by_side(results, cells, "layout", facets.other_settings("layout"), title)


def cpu_against_gpu(results: Results) -> Figure:
    by = facets.other_settings("device", "gpus", "cpu_model", "gpu_model")
    tried = results.cells[results.cells["status"] != "skipped"]
    cells = tried[tried.groupby(by, dropna=False)["device"].transform("nunique") > 1]
    if cells.empty:
        raise facets.NothingToDraw
    names = [facets.phrase("gpus", count) if count else "CPU" for count in cells["gpus"]]
    return _side_by_side(results, cells.assign(device=names), "device", by, "CPU against GPU")


def _side_by_side(
    results: Results, cells: pd.DataFrame, axis: str, by: list[str], title: str
) -> Figure:
    pairs = sorted(facets.split(cells, by), key=lambda pair: _STAGES.index(pair["stage"].iloc[0]))
    rows = {cell: row for row, pair in enumerate(pairs) for cell in pair["cell"]}
    figure = Figure((9.5, 1.9 + 0.55 * len(pairs)), layout="constrained")
    widths = [1.4, 1, 1.2] if (cells["features"] == "two_point").any() else [1.4, 1]
    time, memory, *errors = figure.subplots(1, len(widths), sharey=True, width_ratios=widths)
    for index, line in enumerate(facets.split(cells, ["gpus", axis][axis != "device" :])):
        style = {"label": line[axis].iloc[0], "linestyle": "", **look(index)}
        for axes, values in (
            (time, line[["median_seconds", "seconds_low", "seconds_high"]]),
            (memory, results.spread(line, "peak_memory_bytes") / 1e9),
            *((error, results.spread(line, "singular_value_error")) for error in errors),
        ):
            facets.error_line(
                axes, line["cell"].map(rows), values, line["flag"], sideways=True, **style
            )
    for row, pair in enumerate(pairs):
        if (pair["status"] != "ok").any():
            _name_unfinished(time, pair, axis, row)
            continue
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
    memory.set(
        xlabel="Peak host memory (GB)" if axis == "device" else "Peak memory (GB)",
        xlim=(0, memory.get_xlim()[1] * 1.1),
    )
    if none_finished := (cells["status"] != "ok").all():
        time.set_xlim(1, 10)
    log_scale(time, "x")
    for error in errors:
        error.set_xlabel("Relative error of singular values")
        if none_finished:
            error.set_xlim(1e-9, 1)
        log_scale(error, "x", most_ticks=4)
    figure.legend(*time.get_legend_handles_labels(), loc="outside right center")
    notes = [facets.interval_note(cells), "The other bars span all repeats."]
    notes += facets.footnotes(cells, results.cells)
    caption(figure, results.title(title), notes)
    return figure


def _name_unfinished(axes: Axes, pair: pd.DataFrame, axis: str, row: int) -> None:
    missing = pair[pair["status"] != "ok"]
    text = ", ".join(missing[axis] + ": " + missing["status"].map(facets.in_words))
    axes.text(0.98, row - 0.12, text, transform=axes.get_yaxis_transform(), ha="right", va="bottom")
