"""The scaling model, over the measurements that it was fitted to."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.analysis.scaling.model import CONFIDENCE, Curve, ScalingModel, models_of
from mkscale.analysis.scaling.terms import SIZES
from mkscale.analysis.scaling.wording import subject
from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, count_axis, log_scale, look, panel_grid

_MOST_LINES, _MOST_MODELS = 4, 3


def model_over_measurements(results: Results) -> Figure:
    models = [model for model in models_of(results.runs) if len(model.cells) > 2]
    count, models = len(models), sorted(models, key=lambda model: -len(model.cells))[:_MOST_MODELS]
    if not models:
        raise facets.NothingToDraw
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
    notes += [f"A panel shows at most {_MOST_LINES} lines.", facets.untimed_note(results.cells)]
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
    lines = [line for line in facets.split(curve.cells, _others(axis)) if len(line) > 1]
    lines = sorted(lines, key=len)[-_MOST_LINES:]
    for index, line in enumerate(lines):
        style, label = look(index), facets.describe(line, _others(axis))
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
