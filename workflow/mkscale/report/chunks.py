"""How memory, accuracy and time depend on the number of chunks."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, count_axis, legend_above, log_scale, look, panel_grid

_RANGE_NOTE = "Medians of repeats; bars span the least to the greatest."
_TIE = 1.05
_LINES = ["engine", "samples"]


def memory_against_chunks(results: Results) -> Figure:
    cells = facets.comparable(results.cells, "chunks")
    figure, panels = facets.panels(cells, "chunks", *_LINES)
    for axes, panel in panels:
        _lines(axes, results, cells, panel, "peak_memory_bytes", unit=1e9)
        axes.set_ylabel("Peak memory of all processes (GB)")
        axes.set_ylim(0, axes.get_ylim()[1] * 1.25)
        axes.legend(loc="best")
    notes = [_RANGE_NOTE, *facets.footnotes(cells, results.cells)]
    caption(figure, results.title("Memory against chunks"), notes)
    return figure


def time_against_ratio(results: Results) -> Figure:
    cells = facets.comparable(results.cells, "chunks")
    cells = cells.assign(ratio=(cells["chunks"] / cells["workers"]).round(2))
    figure, panels = facets.panels(cells, "chunks", "workers", "samples")
    for axes, panel in panels:
        for row, line in enumerate(facets.split(panel, ["samples", "workers"])):
            least, label = (
                line["median_seconds"].min(),
                facets.describe(line, ["samples", "workers"]),
            )
            if len(ties := line["ratio"][line["median_seconds"] <= _TIE * least]):
                ends = dict.fromkeys(f"{ratio:g}" for ratio in (ties.min(), ties.max()))
                label += f": best at {' to '.join(ends)}"
            values = line[["median_seconds", "seconds_low", "seconds_high"]] / least
            facets.error_line(axes, line["ratio"], values, line["flag"], label=label, **look(row))
            facets.mark_unfinished(axes, line, "ratio", row, look(row)["color"])
        count_axis(axes, "Chunks per worker", panel["ratio"], log=True)
        axes.set_ylabel("Time ÷ that of the best chunks")
        legend_above(axes)
    notes = [f"Best is within {_TIE - 1:.0%} of the least time.", facets.interval_note(cells)]
    notes += facets.footnotes(cells, results.cells)
    caption(figure, results.title("The best ratio of chunks to workers"), notes)
    return figure


def accuracy_against_chunks(results: Results) -> Figure:
    cells = facets.comparable(results.cells, "chunks")
    by = facets.other_settings("chunks", *_LINES)
    parts = facets.split(cells, by)
    measures = ["singular_value_error"] if (cells["features"] == "two_point").any() else []
    measures += ["r2"] if cells["r2"].notna().any() else []
    if not measures:
        raise facets.NothingToDraw
    figure, grid = panel_grid(len(measures) * len(parts), len(measures))
    for axes, (panel, measure) in zip(grid, product(parts, measures), strict=True):
        _lines(axes, results, cells, panel, measure)
        if measure == "r2":
            _volume_fraction_lines(axes, panel)
        else:
            axes.set_ylim(min(1e-9, max(panel[measure].min() / 3, 1e-17)), 1)
            log_scale(axes, "y")
            axes.set_ylabel("Relative error of singular values")
        axes.set_title(facets.describe(panel, facets.shown_settings(cells, by)))
        axes.legend(loc="best")
    notes = [_RANGE_NOTE]
    notes += ["Errors are against a dense float64 PCA."] * ("singular_value_error" in measures)
    notes += facets.footnotes(cells, results.cells)
    caption(figure, results.title("Accuracy against chunks"), notes)
    return figure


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


def _lines(
    axes: Axes,
    results: Results,
    cells: pd.DataFrame,
    panel: pd.DataFrame,
    column: str,
    unit: float = 1,
) -> None:
    labels = [facets.describe(line, _LINES) for line in facets.split(cells, _LINES)]
    for row, line in enumerate(facets.split(panel, _LINES)):
        label = facets.describe(line, _LINES)
        values = results.spread(line, column) / unit
        style = look(labels.index(label))
        facets.error_line(axes, line["chunks"], values, line["flag"], label=label, **style)
        facets.mark_unfinished(axes, line, "chunks", row, style["color"])
    count_axis(axes, "Chunks", panel["chunks"], log=True)


def time_grid(results: Results) -> Figure:
    cells = facets.comparable(results.cells, "chunks", "workers")
    figure, panels = facets.panels(cells, "chunks", "workers")
    for axes, panel in panels:
        seconds = panel.pivot(index="workers", columns="chunks", values="median_seconds")
        timed = panel["median_seconds"].dropna().tolist()
        low, high = min(timed, default=1), max(timed, default=1) * 1.001
        scale = LogNorm(low, high)
        shades = seconds.to_numpy(float, na_value=np.nan)
        image = axes.imshow(shades, norm=scale, cmap="viridis_r", origin="lower", aspect="auto")
        for _, cell in panel.iterrows():
            dark = cell["status"] == "ok" and scale(cell["median_seconds"]) > 0.45
            axes.text(
                list(seconds.columns).index(cell["chunks"]),
                list(seconds.index).index(cell["workers"]),
                _tile_text(cell, roomy=seconds.shape[1] <= 4),
                ha="center",
                va="center",
                fontsize=7,
                color="white" if dark else "black",
            )
        axes.set_xticks(range(seconds.shape[1]), map(str, seconds.columns))
        axes.set_yticks(range(seconds.shape[0]), map(str, seconds.index))
        axes.set(xlabel="Chunks", ylabel="Workers")
        if timed:
            ticks = np.geomspace(low, high, 4)
            bar = figure.colorbar(image, ax=axes, label="Time (s)", ticks=ticks, format="%.3g")
            bar.ax.yaxis.set_minor_locator(NullLocator())
    notes = [facets.interval_note(cells).replace("bars", "ranges")]
    notes += facets.footnotes(cells, results.cells, flag_mark="Starred")
    caption(figure, results.title("Time over chunks and workers"), notes)
    return figure


def _tile_text(cell: pd.Series, *, roomy: bool) -> str:
    if cell["status"] != "ok":
        return facets.in_words(cell["status"]).replace(" m", "\nm")
    text = f"{cell['median_seconds']:.3g}" + "*" * pd.notna(cell["flag"])
    if roomy and pd.notna(cell["seconds_low"]):
        text += f"\n{cell['seconds_low']:.3g}–{cell['seconds_high']:.3g}"
    return text
