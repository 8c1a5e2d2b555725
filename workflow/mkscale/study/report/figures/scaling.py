"""Speed-up, strong and weak scaling, and the scaling model over its measurements."""

from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mkscale.plotting.style import count_axis, legend_above, log_scale, look
from mkscale.study.analysis.columns import (
    SIZES,
    TIMES,
    series_in_words,
    series_settings,
    with_timing,
)
from mkscale.study.analysis.comparison import speedups
from mkscale.study.analysis.scaling import CONFIDENCE, Curve, ScalingModel, models_of
from mkscale.study.report import panels
from mkscale.study.report.panels import Lines, Results

_MOST_LINES, _MOST_MODELS = 4, 3
_SPEEDUPS = ["speedup", "speedup_low", "speedup_high"]


def speedup_by_workers(results: Results) -> Figure:
    return _speedup(results, results.cells, "workers", "workers")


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


def _speedup(results: Results, cells: pd.DataFrame, axis: str, subject: str) -> Figure:
    cells = panels.comparable(cells, axis)
    ratios = speedups(cells, axis)
    cells = cells.drop(columns=ratios.columns, errors="ignore").join(ratios)
    lines = Lines(cells, ["samples"])
    figure, grid = panels.grid(cells, axis, "samples")
    for axes, panel in grid:
        lines.draw(axes, panel, axis, itemgetter(_SPEEDUPS), partial(_baseline, axis))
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
    return results.captioned(figure, f"Speed-up against {subject}", notes, cells)


def _baseline(axis: str, line: pd.DataFrame) -> str:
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
    notes = ["Each point has its best chunks, and each line counts from its first point."]
    notes += [panels.left_out_note(groups, table), panels.interval_note(table)]
    return results.captioned(figure, f"{kind.capitalize()} scaling", notes, table)


def scaling_model(results: Results) -> Figure:
    models = [model for model in models_of(results.runs) if len(model.cells) > 2]
    count = len(panels.needed(models))
    models = sorted(models, key=lambda model: -len(model.cells))[:_MOST_MODELS]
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
    notes = [f"Points are medians, lines the model, and bands its {CONFIDENCE:.0%} intervals."]
    notes += [f"A panel shows at most {_MOST_LINES} lines.", results.untimed_note()]
    if count > len(models):
        notes.append(f"{len(models)} of {count} models; model.csv has all.")
    return results.captioned(figure, "The scaling model", notes)


def _other_sizes(axis: str) -> list[str]:
    return [name for name in SIZES if name != axis]


def _swept_sizes(cells: pd.DataFrame) -> list[str]:
    return [axis for axis in SIZES if cells.groupby(_other_sizes(axis))[axis].nunique().max() > 1]


def _error(curve: Curve) -> str:
    if curve.median_error is None:
        return "too few cells to cross-validate"
    return f"cross-validated error {curve.median_error:.1%}, at worst {curve.worst_error:.0%}"


def _against_measured(axes: Axes, curve: Curve, label: str, unit: float) -> None:
    measured, fitted = curve.cells[curve.column] / unit, curve(curve.cells)["middle"] / unit
    axes.scatter(measured, fitted, s=14, **look(0))
    ends = measured.min(), measured.max()
    axes.plot(ends, ends, "--", color="0.5", zorder=0)
    axes.set(xlabel=f"Measured {label}", ylabel=f"Modelled {label}")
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
