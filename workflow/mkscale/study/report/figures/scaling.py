"""Figures of how time, memory and accuracy change with workers, chunks and samples."""

import math
from functools import partial
from itertools import product
from operator import itemgetter

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from mkscale.plotting.style import count_axis, legend, legend_above, log_scale, look, panel_grid
from mkscale.study.analysis.columns import (
    SIZES,
    TIMES,
    series_in_words,
    series_settings,
    settings_in,
    with_timing,
)
from mkscale.study.analysis.comparison import speedups, tied_with_fastest
from mkscale.study.analysis.scaling import CONFIDENCE, Curve, ScalingModel, models_of
from mkscale.study.records import read_record
from mkscale.study.report import panels
from mkscale.study.report.panels import Lines, Results

_MOST_LINES, _MOST_MODELS = 4, 3
_RANGE_NOTE = "Medians of repeats; bars span the least to the greatest."
_LINE_SETTINGS = ["engine", "samples"]
_SPEEDUPS = ["speedup", "speedup_low", "speedup_high"]


def speedup_by_workers(results: Results) -> Figure:
    return _speedup(results, results.cells, "workers", "workers")


def best_speedup_by_workers(results: Results) -> Figure:
    best = results.cells["best_seconds"]
    cells = results.cells.assign(**dict.fromkeys(TIMES, best), confidence=np.nan)
    return _speedup(results, cells, "workers", "workers", by_best=True)


def speedup_by_chunks(results: Results) -> Figure:
    return _speedup(results, results.cells, "chunks", "chunks")


def speedup_by_gpus(results: Results) -> Figure:
    return _speedup(results, _by_gpu(results.cells), "gpus", "GPUs")


def speedup_by_sharing(results: Results) -> Figure:
    return _speedup(results, _by_gpu(results.cells), "workers", "workers per GPU")


def _by_gpu(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the GPU cells, with the GPUs of all nodes and the workers of each GPU."""
    cells = cells[cells["device"] == "gpu"]
    gpus = cells["gpus"] * cells["nodes"]
    return cells.assign(gpus=gpus, nodes=1, workers=cells["workers"] / gpus)


def _speedup(
    results: Results, cells: pd.DataFrame, axis: str, subject: str, *, by_best: bool = False
) -> Figure:
    cells = panels.comparable(cells, axis)
    ratios = speedups(cells, axis)
    cells = cells.drop(columns=ratios.columns, errors="ignore").join(ratios)
    lines = Lines(cells, ["samples"])
    figure, grid = panels.grid(cells, axis, "samples")
    for axes, panel in grid:
        lines.draw(axes, panel, axis, itemgetter(_SPEEDUPS), partial(_baseline_remark, axis))
        for index, (start, alike) in enumerate(panel.groupby(f"baseline_{axis}")):
            counts = np.arange(float(str(start)), alike[axis].max() + 0.01)
            # More chunks help only until every thread has one.
            threads = (alike["workers"] * alike["threads"]).iloc[0]
            busy = np.minimum(counts, threads) if axis == "chunks" else counts
            axes.plot(counts, busy / busy[0], "--", color="0.5", label=None if index else "ideal")
        count_axis(axes, subject[0].upper() + subject[1:], panel[axis], log=axis == "chunks")
        axes.set_ylabel("Speed-up (baseline time ÷ time)")
        legend_above(axes)
    lines.add_scale(figure)
    notes = ["Each line's baseline is its first point."] if lines.are_many else []
    notes.append(panels.interval_note(cells))
    if by_best:
        counts = with_timing(cells)["repeats"].unique()
        subject += f", by the best of {' or '.join(map(str, sorted(counts)))} repeats"
        notes.pop()
    return results.captioned(figure, f"Speed-up against {subject}", notes, cells)


def speedup_by_shape(results: Results) -> Figure:
    """Draw the speed-up against the features, with a line for each size."""
    cells = results.cells[results.cells["dataset"].isin(results.spec["grids"])]
    cells = panels.needed(cells[cells["workers"] > cells["baseline_workers"]])
    cells = cells.assign(width=[_features_of(results, cell) for _, cell in cells.iterrows()])
    # The dataset and the cutoff only give the features.
    cells = cells.assign(dataset="").drop(columns="param_cutoff", errors="ignore")
    alike = cells.groupby(settings_in(cells, "samples"), dropna=False)
    cells = panels.needed(cells[alike["width"].transform("nunique") > 1]).sort_values("width")
    lines, (figure, grid) = Lines(cells, ["samples"]), panels.grid(cells, "samples")
    for axes, panel in grid:
        lines.draw(axes, panel, "width", itemgetter(_SPEEDUPS))
        ideal = (panel["workers"] / panel["baseline_workers"]).max()
        axes.axhline(ideal, linestyle="--", color="0.5", label="ideal")
        count_axis(axes, "Features of each sample", panel["width"], log=True)
        axes.set_ylabel("Speed-up over the fewest workers")
        legend_above(axes)
    lines.add_scale(figure)
    title = "Speed-up against the input's shape, samples × features"
    return results.captioned(figure, title, [panels.interval_note(cells)], cells)


def _features_of(results: Results, cell: pd.Series) -> int:
    model = read_record(results.layout.record(cell["cell"]))["settings"]["model"]
    grid = results.spec["grids"][cell["dataset"]]
    window = grid if model["cutoff"] is None else [2 * model["cutoff"] + 1] * len(grid)
    return math.prod(window) * len(model["correlations"])


def _baseline_remark(axis: str, line: pd.DataFrame) -> str:
    if (timed := with_timing(line)).empty:
        return ""
    first = timed.iloc[0]
    role = "baseline" if pd.notna(first["speedup"]) else "only"
    return f" ({role} {panels.phrase(axis, first[axis])}: {first['median_seconds']:.3g} s)"


def strong_scaling(results: Results) -> Figure:
    return _scaling(results, "strong")


def weak_scaling(results: Results) -> Figure:
    return _scaling(results, "weak")


def _scaling(results: Results, kind: str) -> Figure:
    table = results.own_rows(results.layout.scaling)
    table = panels.needed(table[table["scaling"] == kind])
    if kind == "weak":
        table = table.assign(samples=(table["samples"] / table["workers"]).round(1))
    shared, unit = series_settings(table), " per worker" if kind == "weak" else ""
    groups = panels.at_most(panels.split(table, shared), panels.MOST_PANELS // 2)
    figure, rows = panels.rows(len(groups), 2)
    lines = Lines(table, ["samples"])
    for group, (time, efficiency) in zip(groups, rows, strict=True):
        for index, line in enumerate(panels.split(group, ["series"])):
            style = lines.style(time, line, unit)
            ideal = line["median_seconds"] * line["efficiency"]
            panels.error_line(time, line, "cores", line[TIMES], **style)
            time.plot(line["cores"], ideal, "--", color="0.5", label=None if index else "ideal")
            panels.error_line(efficiency, line, "cores", line[TIMES].rdiv(ideal, axis=0), **style)
        efficiency.axhline(1, linestyle="--", color="0.5")
        efficiency.set(ylabel="Parallel efficiency", ylim=(0, max(1.1, efficiency.get_ylim()[1])))
        efficiency.yaxis.set_major_formatter(PercentFormatter(1))
        time.set_ylabel("Time (s)")
        log_scale(time, "y")
        for axes in (time, efficiency):
            count_axis(axes, "Cores", group["cores"], log=True)
            axes.set_title(panels.describe(group, panels.shown_settings(table, shared)), wrap=True)
        efficiency.legend(*time.get_legend_handles_labels(), loc="best")
    lines.add_scale(figure, f"Samples{unit}")
    notes = ["Each line counts from its first point."]
    notes += ["Each point has the chunks that are advised for it."] if table["chunks"].any() else []
    notes += [panels.left_out_note(groups, table), panels.interval_note(table)]
    return results.captioned(figure, f"{kind.capitalize()} scaling", notes, table)


def memory_against_chunks(results: Results) -> Figure:
    cells = panels.comparable(results.cells, "chunks")
    figure, grid = panels.grid(cells, "chunks", *_LINE_SETTINGS)
    lines = Lines(cells, _LINE_SETTINGS)
    for axes, panel in grid:
        lines.draw(axes, panel, "chunks", partial(results.measure, column="peak_memory_bytes"))
        count_axis(axes, "Chunks", panel["chunks"], log=True)
        axes.set_ylabel("Peak memory of all processes (GB)")
        axes.set_ylim(0, axes.get_ylim()[1] * 1.25)
        legend(axes)
    lines.add_scale(figure)
    return results.captioned(figure, "Memory against chunks", [_RANGE_NOTE], cells)


def time_against_ratio(results: Results) -> Figure:
    cells = panels.comparable(results.cells, "chunks")
    cells = cells.assign(ratio=(cells["chunks"] / cells["workers"]).round(2))
    figure, grid = panels.grid(cells, "chunks", "workers", "samples")
    lines = Lines(cells, ["samples", "workers"])
    for axes, panel in grid:
        lines.draw(axes, panel, "ratio", _times_over_best, _best_ratios)
        count_axis(axes, "Chunks per worker", panel["ratio"], log=True)
        axes.set_ylabel("Time ÷ that of the best chunks")
        legend_above(axes)
    lines.add_scale(figure)
    notes = [] if lines.are_many else ["Best is the fastest, with those that tie with it."]
    notes.append(panels.interval_note(cells))
    return results.captioned(figure, "The best ratio of chunks to workers", notes, cells)


def _times_over_best(line: pd.DataFrame) -> pd.DataFrame:
    return line[TIMES] / line["median_seconds"].min()


def _best_ratios(line: pd.DataFrame) -> str:
    if (timed := with_timing(line)).empty:
        return ""
    ties = tied_with_fastest(timed)["ratio"]
    ends = dict.fromkeys(f"{ratio:g}" for ratio in (ties.min(), ties.max()))
    return f": best at {' to '.join(ends)}"


def accuracy_against_chunks(results: Results) -> Figure:
    cells = panels.comparable(results.cells, "chunks")
    by, lines = settings_in(cells, "chunks", *_LINE_SETTINGS), Lines(cells, _LINE_SETTINGS)
    parts = panels.at_most(panels.split(cells, by), panels.MOST_PANELS // 2)
    measures = [name for name in ("singular_value_error", "r2") if cells[name].count()]
    figure, grid = panel_grid(len(panels.needed(measures)) * len(parts), len(measures))
    for axes, (panel, measure) in zip(grid, product(parts, measures), strict=True):
        lines.draw(axes, panel, "chunks", partial(results.measure, column=measure))
        count_axis(axes, "Chunks", panel["chunks"], log=True)
        if measure == "r2":
            _volume_fraction_lines(axes, panel)
        elif panel[measure].isna().all():
            axes.set_visible(False)
        else:
            axes.set_ylim(min(1e-9, max(panel[measure].min() / 3, 1e-17)), 1)
            log_scale(axes, "y")
            axes.set_ylabel("PCA error (of the singular values)")
        axes.set_title(panels.describe(panel, panels.shown_settings(cells, by)))
        legend(axes)
    lines.add_scale(figure)
    notes = [_RANGE_NOTE, panels.left_out_note(parts, cells)]
    if "singular_value_error" in measures:
        notes.append("Errors are against a dense float64 PCA, if the samples are few enough.")
    return results.captioned(figure, "Accuracy against chunks", notes, cells)


def _volume_fraction_lines(axes: Axes, panel: pd.DataFrame) -> None:
    for index, value in enumerate(panel["r2_volume_fraction"].dropna().unique()):
        label = None if index else "volume fraction alone"
        axes.axhline(value, color="0.5", linestyle="--", label=label)
    axes.set_ylabel("Held-out R²")
    bottom = axes.get_ylim()[0]
    if bottom < -2:  # a failed regression must not flatten the others
        axes.set_yscale("symlog", linthresh=1)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_ylim(bottom * 2, 1.5)
    else:
        axes.set_ylim(bottom - 0.02, 1 + (1.02 - bottom) * 0.03)


def time_grid(results: Results) -> Figure:
    cells = panels.comparable(results.cells, "chunks", "workers")
    figure, grid = panels.grid(cells, "chunks", "workers")
    for axes, panel in grid:
        seconds = panel.pivot(index="workers", columns="chunks", values="median_seconds")
        timed = panel["median_seconds"].dropna().tolist()
        low, high = min(timed, default=1), max(timed, default=1) * 1.001
        scale = LogNorm(low, high)
        shades = seconds.to_numpy(float, na_value=np.nan)
        image = axes.imshow(shades, norm=scale, cmap="viridis_r", origin="lower", aspect="auto")
        for _, cell in panel.iterrows():
            dark = cell["status"] == "ok" and scale(cell["median_seconds"]) > 0.45
            x, y = list(seconds).index(cell["chunks"]), list(seconds.index).index(cell["workers"])
            text, ink = _tile_text(cell, roomy=seconds.shape[1] <= 4), "white" if dark else "black"
            axes.text(x, y, text, ha="center", va="center", fontsize=7, color=ink)
        axes.set_xticks(range(seconds.shape[1]), map(str, seconds.columns))
        axes.set_yticks(range(seconds.shape[0]), map(str, seconds.index))
        axes.set(xlabel="Chunks", ylabel="Workers")
        if timed:
            ticks = np.geomspace(low, high, 4)
            bar = figure.colorbar(image, ax=axes, label="Time (s)", ticks=ticks, format="%.3g")
            assert bar.solids
            bar.solids.set_rasterized(False)  # Each would keep a canvas of the whole PDF.
            bar.ax.yaxis.set_minor_locator(NullLocator())
    notes = [panels.interval_note(cells).replace("bars", "ranges")]
    title = "Time over chunks and workers"
    return results.captioned(figure, title, notes, cells, flag_mark="Starred")


def _tile_text(cell: pd.Series, *, roomy: bool) -> str:
    if cell["status"] != "ok":
        return panels.in_words(cell["status"]).replace(" m", "\nm")
    text = f"{cell['median_seconds']:.3g}{'*' if pd.notna(cell['flag']) else ''}"
    if roomy and pd.notna(cell["seconds_low"]):
        text += f"\n{cell['seconds_low']:.3g}–{cell['seconds_high']:.3g}"
    return text


def scaling_model(results: Results) -> Figure:
    """Draw a row for each curve: modelled against measured, and then along each swept size."""
    every = panels.needed(models_of(results.runs, fewest_cells=3))
    models = sorted(every, key=lambda model: -len(model.cells))[:_MOST_MODELS]
    curves = [
        (model, curve, label, unit)
        for model in models
        for curve, label, unit in ((model.time, "time (s)", 1), (model.memory, "memory (GB)", 1e9))
        if curve
    ]
    columns = 1 + max(len(_swept_sizes(model.cells)) for model in models)
    figure, rows = panels.rows(len(curves), columns)
    for (whole, *slices), (model, curve, label, unit) in zip(rows, curves, strict=True):
        _against_measured(whole, curve, label, unit)
        named = {n: v for n, v in model.settings.items() if n not in ("dataset", "stage")}
        whole.set_title(f"{series_in_words(named)}\n{_error(curve)}", wrap=True)
        for axis in _swept_sizes(model.cells):
            _along(axes := slices.pop(0), model, curve, axis, unit)
            axes.set_ylabel(label[0].upper() + label[1:])
        for unused in slices:
            unused.set_visible(False)
    notes = [f"Points are medians, lines the forecast, and bands its {CONFIDENCE:.0%} intervals."]
    notes += [f"A panel shows at most {_MOST_LINES} lines.", results.untimed_note()]
    if len(every) > len(models):
        notes.append(f"{len(models)} of {len(every)} forecasts; model.csv has all.")
    return results.captioned(figure, "The forecast against the measurements", notes)


def _other_sizes(axis: str) -> list[str]:
    return [name for name in SIZES if name != axis]


def _swept_sizes(cells: pd.DataFrame) -> list[str]:
    return [axis for axis in SIZES if cells.groupby(_other_sizes(axis))[axis].nunique().max() > 1]


def _error(curve: Curve) -> str:
    if curve.median_error is None:
        return "too few trials to cross-validate"
    return f"cross-validated error {curve.median_error:.1%}, at worst {curve.worst_error:.0%}"


def _against_measured(axes: Axes, curve: Curve, label: str, unit: float) -> None:
    measured, fitted = curve.cells[curve.column] / unit, curve(curve.cells)["middle"] / unit
    axes.scatter(measured, fitted, s=14, **look(0))
    ends = measured.min(), measured.max()
    axes.plot(ends, ends, "--", color="0.5", zorder=0)
    axes.set(xlabel=f"Measured {label}", ylabel=f"Forecast {label}")
    log_scale(axes, "x")
    log_scale(axes, "y")


def _along(axes: Axes, model: ScalingModel, curve: Curve, axis: str, unit: float) -> None:
    """Draw the cells and the forecast along one size, with a line for each of the other two."""
    lines = [line for line in panels.split(curve.cells, _other_sizes(axis)) if len(line) > 1]
    lines = sorted(lines, key=len)[-_MOST_LINES:]
    for index, line in enumerate(lines):
        style, label = look(index), panels.describe(line, _other_sizes(axis))
        axes.plot(line[axis], line[curve.column] / unit, linestyle="", label=label, **style)
        counts = np.unique(np.geomspace(line[axis].min(), line[axis].max(), 100).round())
        sizes = line[SIZES].iloc[[0] * len(counts)].assign(**{axis: counts})
        forecast = curve(model.placed(sizes.reset_index())) / unit
        axes.plot(counts, forecast["middle"], color=style["color"])
        band = forecast["low"], forecast["high"]
        axes.fill_between(counts, *band, color=style["color"], alpha=0.12, linewidth=0)
    if lines:
        count_axis(axes, axis.capitalize(), pd.concat(lines)[axis], log=True)
        high = axes.get_ylim()[1]
        low = min(line[curve.column].min() for line in lines) / unit / 1.3
        axes.set_ylim(low, high * (high / low) ** (0.13 * len(lines)))  # room for the legend
        log_scale(axes, "y")
        axes.legend(loc="upper left")
