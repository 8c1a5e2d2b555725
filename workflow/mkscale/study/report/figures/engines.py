"""Engines, devices, layouts, params and grids against each other."""

import math
import textwrap
from contextlib import suppress

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.csv_files import PARAM
from mkscale.plotting.style import caption, log_scale, look, panel_grid
from mkscale.study.analysis.columns import (
    USUAL_MODEL,
    cause_of_poor_accuracy,
    engine_pairs,
    params_in,
    pipeline_in_words,
    r2_text,
    settings_in,
)
from mkscale.study.analysis.comparison import best_trade_offs, difference
from mkscale.study.report import panels
from mkscale.study.report import panels as facets
from mkscale.study.report.panels import Results

# Two engines, devices or layouts against each other, on the settings that both ran.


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


# What each axis under `params` does to the time, the memory and the error.


_MOST_LINES, _MOST_PARAMS, _LONGEST_TICK = 6, 6, 14


def cost_against_params(results: Results) -> Figure:
    varied = {}
    for param in params_in(results.cells):
        with suppress(facets.NothingToDraw):
            # These two columns only repeat the params of the same names.
            own = results.cells.dropna(subset=param).assign(**USUAL_MODEL)
            varied[param] = facets.comparable(own, param)
    if not varied:
        raise facets.NothingToDraw
    drawn = dict(list(varied.items())[:_MOST_PARAMS])
    columns = 3 if results.cells["mae"].notna().any() else 2
    figure, grid = panel_grid(columns * len(drawn), columns)
    figure.set_figwidth(figure.get_figwidth() + 2)
    for row, (param, cells) in enumerate(drawn.items()):
        _row(grid[columns * row : columns * (row + 1)], results, cells, param)
    cells = pd.concat(drawn.values())
    notes = [facets.interval_note(cells), "For memory and error, they span all repeats."]
    if any(len(facets.split(own, settings_in(own, n))) > _MOST_LINES for n, own in drawn.items()):
        notes.append(f"A panel shows only the {_MOST_LINES} lines of the most samples.")
    notes += [f"{len(drawn)} of {len(varied)} params are drawn."] * (len(varied) > len(drawn))
    notes += facets.footnotes(cells, results.cells)
    caption(figure, results.title("The effect of each param"), notes)
    return figure


def _row(panels: list[Axes], results: Results, cells: pd.DataFrame, param: str) -> None:
    values = _ordered(cells[param])
    cells = cells.assign(place=cells[param].map(values.index)).sort_values("place")
    are_numbers = pd.to_numeric(cells[param], errors="coerce").notna().all()
    others = settings_in(cells, param)
    lines = sorted(facets.split(cells, others), key=lambda line: -line["samples"].iloc[0])
    names = [name for name in others if cells[name].nunique(dropna=False) > 1]
    for index, line in enumerate(lines[:_MOST_LINES]):
        label = facets.describe(line, names or ["engine", "samples"]).replace(", ", ",\n")
        style = {"label": label, "linestyle": "-" if are_numbers else "", **look(index)}
        measures = [
            line[["median_seconds", "seconds_low", "seconds_high"]],
            results.spread(line, "peak_memory_bytes") / 1e9,
            results.spread(line, "mae"),
        ]
        for axes, measure in zip(panels, measures, strict=False):
            facets.error_line(axes, line["place"], measure, line["flag"], **style)
            facets.mark_unfinished(axes, line, "place", index, look(index)["color"])
    ticks = [text if len(text) <= _LONGEST_TICK else f"{text[:_LONGEST_TICK]}…" for text in values]
    step = 1 + len(ticks) // 12
    for axes, label in zip(panels, ["Time (s)", "Peak memory (GB)", "Held-out MAE"], strict=False):
        axes.set_xticks(range(0, len(ticks), step), ticks[::step])
        axes.tick_params("x", labelrotation=30 if len("".join(ticks[::step])) > 28 else 0)
        axes.set(xlabel=param.removeprefix(PARAM), ylabel=label, xlim=(-0.4, len(ticks) - 0.6))
        if label.endswith("MAE") and cells["mae"].max() > 20 * cells["mae"].min() > 0:
            log_scale(axes, "y")
        else:
            axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))


def _ordered(texts: pd.Series) -> list[str]:
    """Numbers by their size, and then the rest by their spelling."""
    values = pd.DataFrame({"text": texts.unique()})
    values["number"] = pd.to_numeric(values["text"], errors="coerce")
    return values.sort_values(["number", "text"])["text"].tolist()


# Error against time, with the best trade-offs marked.


_TIMES = ["median_seconds", "seconds_low", "seconds_high"]
_MOST_NAMED = 10


def error_against_time(results: Results) -> Figure:
    cells = results.cells[(results.cells["status"] == "ok") & (results.cells["mae"] > 0)].copy()
    if cells.empty:
        raise panels.NothingToDraw
    # More samples buy a fit its accuracy, but only make a prediction longer.
    is_fit = results.spec["stage"] == "fit"
    cells[_TIMES] = cells[_TIMES].div(1 if is_fit else cells["samples"] / 1000, axis=0)
    figure = Figure((9, 4.6), layout="constrained")
    axes = figure.add_subplot()
    pipelines = panels.split(cells, ["engine", *params_in(cells)])
    by_params = len(pipelines) <= _MOST_NAMED
    for index, own in enumerate(pipelines if by_params else panels.split(cells, ["engine"])):
        label = pipeline_in_words(own.iloc[0]) if by_params else own["engine"].iloc[0]
        style = {"label": textwrap.fill(label, 44), "linestyle": "", **look(index)}
        panels.error_line(axes, own["mae"], own[_TIMES], own["flag"], sideways=True, **style)
    names = [name for name in settings_in(cells) if cells[name].nunique(dropna=False) > 1]
    _mark(axes, best_trade_offs(cells), names or ["engine"])
    axes.set(xlabel="Time (s)" if is_fit else "Time for 1,000 samples (s)", ylabel="Held-out MAE")
    axes.set(xscale="log", yscale="log")
    axes.margins(0.12)
    log_scale(axes, "x")
    log_scale(axes, "y")
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), labelspacing=0.7)
    notes = ["No cell is clearly faster than a ringed one without being less accurate."]
    notes += ["Of cells that tie in time, the more accurate or else the cheaper is ringed."]
    notes += [panels.interval_note(cells), cause_of_poor_accuracy(cells)]
    notes += panels.footnotes(cells, results.cells)
    caption(figure, results.title("Error against time"), notes)
    return figure


def _mark(axes: Axes, best: pd.DataFrame, names: list[str]) -> None:
    places = best["median_seconds"], best["mae"]
    axes.plot(*places, drawstyle="steps-post", color="0.6", lw=0.9, zorder=0)
    axes.plot(*places, "ko", ms=13, mfc="none", label="best trade-offs:", gid="best")
    for row in range(min(len(best), _MOST_NAMED)):
        cell = best.iloc[[row]]
        place = cell["median_seconds"].item(), cell["mae"].item()
        axes.annotate(str(row + 1), place, (-12, -14), textcoords="offset points")
        label = textwrap.fill(f"{row + 1}. {panels.describe(cell, names)}", 44)
        axes.plot([], [], linestyle="", label=label)


# What the grid's shape does to the cost of a voxel.


def cost_against_shape(results: Results) -> Figure:
    grids = results.spec["grids"]
    cells = facets.comparable(results.cells[results.cells["dataset"].isin(grids)], "dataset")
    names = [name for name in grids if name in set(cells["dataset"])]
    figure, panels = facets.panels(cells, "dataset")
    for axes, panel in panels:
        voxels = panel["samples"] * [math.prod(grids[name]) for name in panel["dataset"]]
        costs = panel[["median_seconds", "seconds_low", "seconds_high"]].div(voxels / 1e9, axis=0)
        rows = panel["dataset"].map(names.index)
        facets.error_line(axes, rows, costs, panel["flag"], sideways=True, linestyle="", **look(0))
        for row, status in zip(rows, panel["status"], strict=True):
            if status != "ok":
                axes.text(0.02, row, facets.in_words(status), transform=axes.get_yaxis_transform())
        axes.set_yticks(range(len(names)), [f"{n}\n{'×'.join(map(str, grids[n]))}" for n in names])
        axes.set(xlabel="Time for each voxel (ns)", ylim=(len(names) - 0.5, -0.5))
        axes.set_xlim(0, axes.get_xlim()[1] * 1.05)
    notes = [facets.interval_note(cells), *facets.footnotes(cells, results.cells)]
    caption(figure, results.title("Time against the input's shape"), notes)
    return figure
