"""Two engines, devices or layouts against each other, on the settings that both ran."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.analysis.difference import difference
from mkscale.analysis.engines import cause_of_poor_accuracy, engine_pairs
from mkscale.analysis.settings import USUAL_MODEL, params_in, r2_text, settings_in
from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, log_scale, look

_MOST_ROWS = 30
_STAGES = ["pca", "fit", "predict"]


def engine_against_engine(results: Results) -> Figure:
    pairs = engine_pairs(facets.tried(results.cells))
    return _side_by_side(results, pairs, "engine", "Engine against engine, on equal settings")


def stored_against_rechunked(results: Results) -> Figure:
    cells = facets.comparable(results.cells, "layout")
    pairs = facets.split(cells, settings_in(cells, "layout"))
    return _side_by_side(results, pairs, "layout", "The stored layout against a rechunked copy")


def cpu_against_gpu(results: Results) -> Figure:
    by = settings_in(results.cells, "device", "gpus", "cpu_model", "gpu_model")
    tried = results.cells[results.cells["status"] != "skipped"]
    cells = tried[tried.groupby(by, dropna=False)["device"].transform("nunique") > 1]
    names = [facets.phrase("gpus", count) if count else "CPU" for count in cells["gpus"]]
    pairs = facets.split(cells.assign(device=names), by)
    return _side_by_side(results, pairs, "device", "CPU against GPU")


def _side_by_side(results: Results, every: list[pd.DataFrame], axis: str, title: str) -> Figure:
    if not every:
        raise facets.NothingToDraw
    shown = facets.at_most(every, _MOST_ROWS)
    pairs = sorted(shown, key=lambda pair: _STAGES.index(pair["stage"].iloc[0]))
    cells = pd.concat([pair.assign(row=row) for row, pair in enumerate(pairs)], ignore_index=True)
    widths = {"median_seconds": 1.4, "peak_memory_bytes": 1.0}
    if axis == "engine" and cells["mae"].notna().any():
        widths["mae"] = 1.3
    if (cells["features"] == "two_point").sum() > len(pairs):
        widths["singular_value_error"] = 1.1
    figure = Figure((4 + 1.5 * sum(widths.values()), 2.1 + 0.6 * len(pairs)), layout="constrained")
    grid = figure.subplots(1, len(widths), sharey=True, width_ratios=list(widths.values()))
    panels: dict[str, Axes] = dict(zip(widths, grid, strict=True))
    for index, line in enumerate(facets.split(cells, ["gpus", axis][axis != "device" :])):
        style = {"label": line[axis].iloc[0], "linestyle": "", **look(index)}
        for column, axes in panels.items():
            values = _values(results, line, column)
            facets.error_line(axes, line["row"], values, line["flag"], sideways=True, **style)
    for row, pair in enumerate(pairs):
        _annotate(panels, pair, axis, row)
    grid[0].set_yticks(range(len(pairs)), _row_labels(pairs, cells, axis))
    grid[0].set_ylim(len(pairs) - 0.4, -0.7)
    _label_axes(panels, cells, axis)
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center")
    notes = [facets.interval_note(cells), "For memory and errors, they span all repeats."]
    notes += [cause_of_poor_accuracy(cells), facets.left_out_note(pairs, pd.concat(every))]
    caption(figure, results.title(title), [*notes, *facets.footnotes(cells, results.cells)])
    return figure


def _values(results: Results, line: pd.DataFrame, column: str) -> pd.DataFrame:
    if column == "median_seconds":
        return line[[column, "seconds_low", "seconds_high"]]
    return results.spread(line, column) / (1e9 if column == "peak_memory_bytes" else 1)


def _annotate(panels: dict[str, Axes], pair: pd.DataFrame, axis: str, row: int) -> None:
    time, memory = panels["median_seconds"], panels["peak_memory_bytes"]
    if len(missing := pair[pair["status"] != "ok"]):
        text = ", ".join(missing[axis] + ": " + missing["status"].map(facets.in_words))
        _write(time, row, text)
        return
    ordered = pair.sort_values("median_seconds")
    found = difference(ordered.iloc[0], ordered.iloc[-1])
    tie = ", a tie" * (found["verdict"] == "tie")
    _write(time, row, f"{ordered[axis].iloc[-1]} {found['ratio']:.3g}×{tie}")
    peaks = pair["peak_memory_bytes"].to_numpy(float) / 1e9
    _write(memory, row, f"{pair[axis].iloc[peaks.argmax()]} {peaks.max() / peaks.min():.2g}×")
    for axes, ends in ((time, pair["median_seconds"].to_numpy()), (memory, peaks)):
        axes.plot([ends.min(), ends.max()], [row, row], color="0.8", zorder=0)
    if "mae" in panels:
        _write(panels["mae"], row, f"R² {' and '.join(map(r2_text, pair['r2']))}")


def _write(axes: Axes, row: int, text: str) -> None:
    axes.text(0.5, row - 0.12, text, transform=axes.get_yaxis_transform(), ha="center", va="bottom")


def _row_labels(pairs: list[pd.DataFrame], cells: pd.DataFrame, axis: str) -> list[str]:
    unsaid = [axis, "stage", *(["gpus", "cpu_model", "gpu_model"] if axis == "device" else [])]
    params = params_in(cells)
    names = facets.shown_settings(cells, settings_in(cells, *unsaid, *USUAL_MODEL, *params))
    labels = []
    for pair in pairs:
        lines = [f"{pair['stage'].iloc[0]}, {facets.describe(pair, names[:1])}"]
        lines += [facets.describe(pair, names[1:]), facets.describe(pair.bfill(), params)]
        labels.append("\n".join(filter(None, lines)))
    return labels


def _label_axes(panels: dict[str, Axes], cells: pd.DataFrame, axis: str) -> None:
    labels = {
        "median_seconds": "Time (s)",
        "peak_memory_bytes": "Peak host memory (GB)" if axis == "device" else "Peak memory (GB)",
        "mae": "Held-out MAE",
        "singular_value_error": "Relative error of\nsingular values",
    }
    for column, axes in panels.items():
        axes.set_xlabel(labels[column])
        if column == "peak_memory_bytes":
            axes.set_xlim(0, axes.get_xlim()[1] * 1.1)
            continue
        if not (np.nan_to_num(cells[column].to_numpy(float)) > 0).any():
            axes.set_xlim(1, 10)
        elif column == "singular_value_error":  # Within a decade, the labels would collide.
            axes.set_xlim(axes.dataLim.minposx / 4, axes.dataLim.x1 * 4)
        log_scale(axes, "x", most_ticks=4)
