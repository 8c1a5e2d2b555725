"""How memory, accuracy and time depend on the number of chunks."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from mkscale.plotting.style import caption, count_axis, legend, legend_above, log_scale, panel_grid
from mkscale.study.analysis.columns import settings_in
from mkscale.study.analysis.comparison import tied_with_fastest
from mkscale.study.report import panels as facets
from mkscale.study.report.panels import Lines, Results

_RANGE_NOTE = "Medians of repeats; bars span the least to the greatest."
_LINES = ["engine", "samples"]


def memory_against_chunks(results: Results) -> Figure:
    cells = facets.comparable(results.cells, "chunks")
    figure, panels = facets.panels(cells, "chunks", *_LINES)
    lines = Lines(cells, _LINES)
    for axes, panel in panels:
        _lines(axes, results, lines, panel, "peak_memory_bytes", unit=1e9)
        axes.set_ylabel("Peak memory of all processes (GB)")
        axes.set_ylim(0, axes.get_ylim()[1] * 1.25)
        legend(axes)
    lines.add_scale(figure)
    notes = [_RANGE_NOTE, *facets.footnotes(cells, results.cells)]
    caption(figure, results.title("Memory against chunks"), notes)
    return figure


def time_against_ratio(results: Results) -> Figure:
    cells = facets.comparable(results.cells, "chunks")
    cells = cells.assign(ratio=(cells["chunks"] / cells["workers"]).round(2))
    figure, panels = facets.panels(cells, "chunks", "workers", "samples")
    lines = Lines(cells, ["samples", "workers"])
    for axes, panel in panels:
        for row, line in enumerate(facets.split(panel, lines.by)):
            style, least = lines.style(axes, line, _best_ratios(line)), line["median_seconds"].min()
            values = line[["median_seconds", "seconds_low", "seconds_high"]] / least
            facets.error_line(axes, line["ratio"], values, line["flag"], **style)
            facets.mark_unfinished(axes, line, "ratio", row, style["color"])
        count_axis(axes, "Chunks per worker", panel["ratio"], log=True)
        axes.set_ylabel("Time ÷ that of the best chunks")
        legend_above(axes)
    lines.add_scale(figure)
    notes = ["Best is the fastest, with those that tie with it."] * (not lines.are_many)
    notes.append(facets.interval_note(cells))
    notes += facets.footnotes(cells, results.cells)
    caption(figure, results.title("The best ratio of chunks to workers"), notes)
    return figure


def _best_ratios(line: pd.DataFrame) -> str:
    if (timed := line[line["status"] == "ok"]).empty:
        return ""
    ties = tied_with_fastest(timed)["ratio"]
    ends = dict.fromkeys(f"{ratio:g}" for ratio in (ties.min(), ties.max()))
    return f": best at {' to '.join(ends)}"


def accuracy_against_chunks(results: Results) -> Figure:
    cells = facets.comparable(results.cells, "chunks")
    by, lines = settings_in(cells, "chunks", *_LINES), Lines(cells, _LINES)
    parts = facets.at_most(facets.split(cells, by), facets.MOST_PANELS // 2)
    measures = ["singular_value_error"] if (cells["features"] == "two_point").any() else []
    measures += ["r2"] if cells["r2"].notna().any() else []
    if not measures:
        raise facets.NothingToDraw
    figure, grid = panel_grid(len(measures) * len(parts), len(measures))
    for axes, (panel, measure) in zip(grid, product(parts, measures), strict=True):
        _lines(axes, results, lines, panel, measure)
        if measure == "r2":
            _volume_fraction_lines(axes, panel)
        elif panel[measure].isna().all():
            axes.set_visible(False)
        else:
            axes.set_ylim(min(1e-9, max(panel[measure].min() / 3, 1e-17)), 1)
            log_scale(axes, "y")
            axes.set_ylabel("Relative error of singular values")
        axes.set_title(facets.describe(panel, facets.shown_settings(cells, by)))
        legend(axes)
    lines.add_scale(figure)
    notes = [_RANGE_NOTE]
    notes.append(facets.left_out_note(parts, cells))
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
    lines: Lines,
    panel: pd.DataFrame,
    column: str,
    unit: float = 1,
) -> None:
    for row, line in enumerate(facets.split(panel, lines.by)):
        values, style = results.spread(line, column) / unit, lines.style(axes, line)
        facets.error_line(axes, line["chunks"], values, line["flag"], **style)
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
            assert bar.solids
            bar.solids.set_rasterized(False)  # Each would keep a canvas of the whole PDF.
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
