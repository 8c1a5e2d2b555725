"""Figures that set engines, devices, layouts, params and grids against each other."""

import math
import textwrap
from contextlib import suppress

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.csv_files import PARAM
from mkscale.plotting.style import log_scale, look
from mkscale.study.analysis.columns import (
    STAGES,
    TIMES,
    USUAL_MODEL,
    cause_of_poor_accuracy,
    engine_pairs,
    params_in,
    pipeline_in_words,
    r2_text,
    settings_in,
    varied,
    with_timing,
)
from mkscale.study.analysis.comparison import best_trade_offs, difference
from mkscale.study.report import panels
from mkscale.study.report.panels import Results

_MOST_ROWS, _MOST_LINES, _MOST_PARAMS, _MOST_NAMED, _LONGEST_TICK = 30, 6, 6, 10, 14
_SPAN_NOTE = "For the other measures, they span all repeats."
_LABELS = {
    "median_seconds": "Time (s)",
    "peak_memory_bytes": "Peak memory (GB)",
    "mae": "Held-out MAE",
    "singular_value_error": "PCA error",
}


def engine_against_engine(results: Results) -> Figure:
    pairs = engine_pairs(panels.tried(results.cells))
    return _side_by_side(results, pairs, "engine", "Engine against engine, on equal settings")


def stored_against_rechunked(results: Results) -> Figure:
    cells = panels.comparable(results.cells, "layout")
    pairs = panels.split(cells, settings_in(cells, "layout"))
    return _side_by_side(results, pairs, "layout", "The stored layout against a rechunked copy")


def cpu_against_gpu(results: Results) -> Figure:
    by = settings_in(results.cells, "device", "gpus", "cpu_model", "gpu_model")
    tried = results.cells[results.cells["status"] != "skipped"]
    cells = tried[tried.groupby(by, dropna=False)["device"].transform("nunique") > 1]
    names = [panels.phrase("gpus", count) if count else "CPU" for count in cells["gpus"]]
    pairs = panels.split(cells.assign(device=names), by)
    return _side_by_side(results, pairs, "device", "CPU against GPU")


def _side_by_side(results: Results, every: list[pd.DataFrame], axis: str, title: str) -> Figure:
    """Draw a row for each group of cells that differ only in `axis`, across several measures."""
    shown = panels.at_most(panels.needed(every), _MOST_ROWS)
    pairs = sorted(shown, key=lambda pair: STAGES.index(pair["stage"].iloc[0]))
    cells = pd.concat([pair.assign(row=row) for row, pair in enumerate(pairs)], ignore_index=True)
    widths = {"median_seconds": 1.4, "peak_memory_bytes": 1.0}
    if axis == "engine" and cells["mae"].notna().any():
        widths["mae"] = 1.3
    if cells["singular_value_error"].count() > len(pairs):
        widths["singular_value_error"] = 1.1
    figure = Figure((4 + 1.5 * sum(widths.values()), 2.1 + 0.6 * len(pairs)), layout="constrained")
    time, *others = figure.subplots(1, len(widths), sharey=True, width_ratios=list(widths.values()))
    grid: dict[str, Axes] = dict(zip(widths, [time, *others], strict=True))
    order = ["gpus", axis] if axis == "device" else [axis]
    for index, line in enumerate(panels.split(cells, order)):
        style = {"label": line[axis].iloc[0], "linestyle": "", **look(index)}
        for column, axes in grid.items():
            values = results.measure(line, column)
            panels.error_line(axes, line, "row", values, sideways=True, **style)
    for row, pair in enumerate(pairs):
        _annotate(grid, pair, axis, row)
    time.set_yticks(range(len(pairs)), _row_labels(pairs, cells, axis))
    time.set_ylim(len(pairs) - 0.4, -0.7)
    _label_axes(grid, cells, axis)
    figure.legend(*time.get_legend_handles_labels(), loc="outside right center")
    notes = [panels.interval_note(cells), _SPAN_NOTE]
    notes += [cause_of_poor_accuracy(cells), panels.left_out_note(pairs, pd.concat(every))]
    return results.captioned(figure, title, notes, cells)


def _annotate(grid: dict[str, Axes], pair: pd.DataFrame, axis: str, row: int) -> None:
    """Write the row's ratios and R² above it, or else which cells have no timing."""
    time, memory = grid["median_seconds"], grid["peak_memory_bytes"]
    if len(missing := pair[pair["status"] != "ok"]):
        text = ", ".join(missing[axis] + ": " + missing["status"].map(panels.in_words))
        _write(time, row, text)
        return
    ordered = pair.sort_values("median_seconds")
    found = difference(ordered.iloc[0], ordered.iloc[-1])
    tie = ", a tie" if found["verdict"] == "tie" else ""
    _write(time, row, f"{ordered[axis].iloc[-1]} {found['ratio']:.3g}×{tie}")
    peaks = pair["peak_memory_bytes"].to_numpy(float, na_value=np.nan) / 1e9
    ratio = f"{pair[axis].iloc[peaks.argmax()]} {peaks.max() / peaks.min():.2g}×"
    _write(memory, row, "unknown" if np.isnan(peaks).any() else ratio)
    for axes, ends in ((time, pair["median_seconds"].to_numpy()), (memory, peaks)):
        axes.plot([ends.min(), ends.max()], [row, row], color="0.8", zorder=0)
    if "mae" in grid and pair["r2_volume_fraction"].notna().any():
        _write(grid["mae"], row, f"R² {' and '.join(map(r2_text, pair['r2']))}")


def _write(axes: Axes, row: int, text: str) -> None:
    axes.text(0.5, row - 0.12, text, transform=axes.get_yaxis_transform(), ha="center", va="bottom")


def _row_labels(pairs: list[pd.DataFrame], cells: pd.DataFrame, axis: str) -> list[str]:
    params = params_in(cells)
    unsaid = [axis, "gpus", "cpu_model", "gpu_model"] if axis == "device" else [axis]
    others = settings_in(cells, "stage", *unsaid, *USUAL_MODEL, *params)
    names = panels.shown_settings(cells, others)
    labels = []
    for pair in pairs:
        lines = [f"{pair['stage'].iloc[0]}, {panels.describe(pair, names[:1])}"]
        lines += [panels.describe(pair, names[1:]), panels.describe(pair.bfill(), params)]
        labels.append("\n".join(filter(None, lines)))
    return labels


def _label_axes(grid: dict[str, Axes], cells: pd.DataFrame, axis: str) -> None:
    for column, axes in grid.items():
        axes.set_xlabel(_LABELS[column])
        if column == "peak_memory_bytes":
            if axis == "device":
                axes.set_xlabel("Peak host memory (GB)")
            axes.set_xlim(0, axes.get_xlim()[1] * 1.1)
            continue
        if not (np.nan_to_num(cells[column].to_numpy(float)) > 0).any():
            axes.set_xlim(1, 10)
        elif column == "singular_value_error":  # Within a decade, the labels would collide.
            axes.set_xlim(axes.dataLim.minposx / 4, axes.dataLim.x1 * 4)
        log_scale(axes, "x", most_ticks=4)


def cost_against_params(results: Results) -> Figure:
    swept = {}
    for param in params_in(results.cells):
        with suppress(panels.NothingToDraw):
            # These two columns only repeat the params of the same names.
            own = results.cells.dropna(subset=param).assign(**USUAL_MODEL)
            swept[param] = panels.comparable(own, param)
    drawn = dict(list(panels.needed(swept).items())[:_MOST_PARAMS])
    figure, rows = panels.rows(len(drawn), 3 if results.cells["mae"].notna().any() else 2)
    figure.set_figwidth(figure.get_figwidth() + 2)
    for row, (param, cells) in zip(rows, drawn.items(), strict=True):
        _param_row(row, results, cells, param)
    cells = pd.concat(drawn.values())
    notes = [panels.interval_note(cells), _SPAN_NOTE]
    if any(len(panels.split(own, settings_in(own, n))) > _MOST_LINES for n, own in drawn.items()):
        notes.append(f"A panel shows only the {_MOST_LINES} lines of the most samples.")
    if len(swept) > len(drawn):
        notes.append(f"{len(drawn)} of {len(swept)} params are drawn.")
    return results.captioned(figure, "The effect of each param", notes, cells)


def _param_row(grid: list[Axes], results: Results, cells: pd.DataFrame, param: str) -> None:
    """Draw the first measures of _LABELS against the param, whose values are evenly spaced."""
    values = _ordered(cells[param])
    cells = cells.assign(place=cells[param].map(values.index)).sort_values("place")
    are_numbers = pd.to_numeric(cells[param], errors="coerce").notna().all()
    others = settings_in(cells, param)
    lines = sorted(panels.split(cells, others), key=lambda line: -line["samples"].iloc[0])
    names = varied(cells, others) or ["engine", "samples"]
    for index, line in enumerate(lines[:_MOST_LINES]):
        label = panels.describe(line, names).replace(", ", ",\n")
        style = {"label": label, "linestyle": "-" if are_numbers else "", **look(index)}
        for axes, column in zip(grid, _LABELS, strict=False):
            panels.error_line(axes, line, "place", results.measure(line, column), **style)
            panels.mark_unfinished(axes, line, "place", index, look(index)["color"])
    ticks = [text if len(text) <= _LONGEST_TICK else f"{text[:_LONGEST_TICK]}…" for text in values]
    step = 1 + len(ticks) // 12
    for axes, label in zip(grid, _LABELS.values(), strict=False):
        axes.set_xticks(range(0, len(ticks), step), ticks[::step])
        axes.tick_params("x", labelrotation=30 if len("".join(ticks[::step])) > 28 else 0)
        axes.set(xlabel=param.removeprefix(PARAM), ylabel=label, xlim=(-0.4, len(ticks) - 0.6))
        if label.endswith("MAE") and cells["mae"].max() > 20 * cells["mae"].min() > 0:
            log_scale(axes, "y")
        else:
            axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    grid[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _ordered(texts: pd.Series) -> list[str]:
    """Sort the distinct values: numbers by their size, and then the rest by their spelling."""
    values = pd.DataFrame({"text": texts.unique()})
    values["number"] = pd.to_numeric(values["text"], errors="coerce")
    return values.sort_values(["number", "text"])["text"].tolist()


def error_against_time(results: Results) -> Figure:
    cells = panels.needed(with_timing(results.cells[results.cells["mae"] > 0]).copy())
    # More samples buy a fit its accuracy, but only make a prediction longer.
    is_fit = results.spec["stage"] == "fit"
    cells[TIMES] = cells[TIMES].div(1 if is_fit else cells["samples"] / 1000, axis=0)
    figure = Figure((9, 4.6), layout="constrained")
    axes = figure.add_subplot()
    pipelines = panels.split(cells, ["engine", *params_in(cells)])
    by_params = len(pipelines) <= _MOST_NAMED
    for index, own in enumerate(pipelines if by_params else panels.split(cells, ["engine"])):
        label = pipeline_in_words(own.iloc[0]) if by_params else own["engine"].iloc[0]
        style = {"label": textwrap.fill(label, 44), "linestyle": "", **look(index)}
        panels.error_line(axes, own, "mae", own[TIMES], sideways=True, **style)
    _ring(axes, best_trade_offs(cells), varied(cells, settings_in(cells)) or ["engine"])
    axes.set(xlabel="Time (s)" if is_fit else "Time for 1,000 samples (s)", ylabel="Held-out MAE")
    axes.set(xscale="log", yscale="log")
    axes.margins(0.12)
    log_scale(axes, "x")
    log_scale(axes, "y")
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), labelspacing=0.7)
    notes = ["No trial is clearly faster than a ringed one without being less accurate."]
    notes += ["Of trials that tie in time, the more accurate or else the cheaper is ringed."]
    notes += [panels.interval_note(cells), cause_of_poor_accuracy(cells)]
    return results.captioned(figure, "Error against time", notes, cells)


def _ring(axes: Axes, best: pd.DataFrame, names: list[str]) -> None:
    places = best["median_seconds"], best["mae"]
    axes.plot(*places, drawstyle="steps-post", color="0.6", lw=0.9, zorder=0)
    axes.plot(*places, "ko", ms=13, mfc="none", label="best trade-offs:", gid="best")
    for row in range(min(len(best), _MOST_NAMED)):
        cell = best.iloc[[row]]
        place = cell["median_seconds"].item(), cell["mae"].item()
        axes.annotate(str(row + 1), place, (-12, -14), textcoords="offset points")
        label = textwrap.fill(f"{row + 1}. {panels.describe(cell, names)}", 44)
        axes.plot([], [], linestyle="", label=label)


def cost_against_shape(results: Results) -> Figure:
    grids = results.spec["grids"]
    cells = panels.comparable(results.cells[results.cells["dataset"].isin(grids)], "dataset")
    names = [name for name in grids if name in set(cells["dataset"])]
    figure, grid = panels.grid(cells.assign(row=cells["dataset"].map(names.index)), "dataset")
    for axes, panel in grid:
        voxels = panel["samples"] * [math.prod(grids[name]) for name in panel["dataset"]]
        costs = panel[TIMES].div(voxels / 1e9, axis=0)
        panels.error_line(axes, panel, "row", costs, sideways=True, linestyle="", **look(0))
        for row, status in zip(panel["row"], panel["status"], strict=True):
            if status != "ok":
                axes.text(0.02, row, panels.in_words(status), transform=axes.get_yaxis_transform())
        axes.set_yticks(range(len(names)), [f"{n}\n{'×'.join(map(str, grids[n]))}" for n in names])
        axes.set(xlabel="Time for each voxel (ns)", ylim=(len(names) - 0.5, -0.5))
        axes.set_xlim(0, axes.get_xlim()[1] * 1.05)
    notes = [panels.interval_note(cells)]
    return results.captioned(figure, "Time against the input's shape", notes, cells)
