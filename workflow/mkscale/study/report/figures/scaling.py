"""Speed-up, strong and weak scaling, and the scaling model over its measurements."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mkscale.plotting.style import caption, count_axis, legend_above, log_scale, look, panel_grid
from mkscale.study.analysis.advice import subject
from mkscale.study.analysis.comparison import speedups
from mkscale.study.analysis.scaling import (
    CONFIDENCE,
    SIZES,
    Curve,
    ScalingModel,
    models_of,
    series_settings,
)
from mkscale.study.report import panels
from mkscale.study.report import panels as facets
from mkscale.study.report.panels import Lines, Results

# The scaling model, over the measurements that it was fitted to.


_MOST_LINES, _MOST_MODELS = 4, 3


def scaling_model(results: Results) -> Figure:
    models = [model for model in models_of(results.runs) if len(model.cells) > 2]
    count, models = len(models), sorted(models, key=lambda model: -len(model.cells))[:_MOST_MODELS]
    if not models:
        raise panels.NothingToDraw
    rows = [
        (model, curve, label, unit)
        for model in models
        for curve, label, unit in ((model.time, "time (s)", 1), (model.memory, "memory (GB)", 1e9))
        if curve
    ]
    columns = 1 + max(len(_varied(model.cells)) for model in models)
    figure, grid = panel_grid(columns * len(rows), columns)
    for index, (model, curve, label, unit) in enumerate(rows):
        whole, *slices = grid[columns * index : columns * (index + 1)]
        _against_measured(whole, curve, label, unit)
        named = {n: v for n, v in model.settings.items() if n not in ("dataset", "stage")}
        whole.set_title(f"{subject(named)}\n{_error(curve)}", wrap=True)
        for axis in _varied(model.cells):
            _along(axes := slices.pop(0), model, curve, axis, unit)
            axes.set_ylabel(label[0].upper() + label[1:])
        for unused in slices:
            unused.set_visible(False)
    notes = [f"Points are medians, lines the model, and bands its {CONFIDENCE:.0%} intervals."]
    notes += [f"A panel shows at most {_MOST_LINES} lines.", panels.untimed_note(results.cells)]
    notes += [f"{len(models)} of {count} models; model.csv has all."] * (count > len(models))
    caption(figure, results.title("The scaling model"), notes)
    return figure


def _others(axis: str) -> list[str]:
    return [name for name in SIZES if name != axis]


def _varied(cells: pd.DataFrame) -> list[str]:
    return [axis for axis in SIZES if cells.groupby(_others(axis))[axis].nunique().max() > 1]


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
    lines = [line for line in panels.split(curve.cells, _others(axis)) if len(line) > 1]
    lines = sorted(lines, key=len)[-_MOST_LINES:]
    for index, line in enumerate(lines):
        style, label = look(index), panels.describe(line, _others(axis))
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


# Speed-up against workers and against chunks.


def speedup_by_workers(results: Results) -> Figure:
    return speedup_against("workers", results)


def speedup_by_chunks(results: Results) -> Figure:
    return speedup_against("chunks", results)


def speedup_by_gpus(results: Results) -> Figure:
    return speedup_by_gpu("gpus", results)


def speedup_by_sharing(results: Results) -> Figure:
    return speedup_by_gpu("workers", results)


def strong_scaling(results: Results) -> Figure:
    return scaling("strong", results)


def weak_scaling(results: Results) -> Figure:
    return scaling("weak", results)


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


# Strong and weak scaling, as proposals for computing time show them.


def scaling(kind: str, results: Results) -> Figure:
    table = results.scaling[results.scaling["scaling"] == kind]
    if table.empty:
        raise panels.NothingToDraw
    if kind == "weak":
        table = table.assign(samples=(table["samples"] / table["workers"]).round(1))
    shared, unit = series_settings(table), " per worker" * (kind == "weak")
    groups = panels.at_most(panels.split(table, shared), panels.MOST_PANELS // 2)
    figure, grid = panel_grid(2 * len(groups), 2)
    lines = Lines(table, ["samples"])
    for group, time, efficiency in zip(groups, grid[::2], grid[1::2], strict=True):
        for index, line in enumerate(panels.split(group, ["series"])):
            cores, style = line["cores"], lines.style(time, line, unit)
            seconds = line[["median_seconds", "seconds_low", "seconds_high"]]
            panels.error_line(time, cores, seconds, line["flag"], **style)
            ideal = line["median_seconds"] * line["efficiency"]
            time.plot(cores, ideal, "--", color="0.5", label=None if index else "ideal")
            panels.error_line(efficiency, cores, seconds.rdiv(ideal, axis=0), line["flag"], **style)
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
    notes += panels.footnotes(table, results.cells)
    caption(figure, results.title(f"{kind.capitalize()} scaling"), notes)
    return figure
