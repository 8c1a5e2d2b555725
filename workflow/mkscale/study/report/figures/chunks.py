"""How memory, accuracy and time depend on the number of chunks."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from mkscale.plotting.style import count_axis, legend, legend_above, log_scale, panel_grid
from mkscale.study.analysis.columns import TIMES, settings_in, with_timing
from mkscale.study.analysis.comparison import tied_with_fastest
from mkscale.study.report import panels
from mkscale.study.report.panels import Lines, Results

_RANGE_NOTE = "Medians of repeats; bars span the least to the greatest."
_LINES = ["engine", "samples"]


def memory_against_chunks(results: Results) -> Figure:
    cells = panels.comparable(results.cells, "chunks")
    figure, grid = panels.grid(cells, "chunks", *_LINES)
    lines = Lines(cells, _LINES)
    for axes, panel in grid:
        _against_chunks(axes, results, lines, panel, "peak_memory_bytes")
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
        lines.draw(
            axes,
            panel,
            "ratio",
            lambda line: line[TIMES] / line["median_seconds"].min(),
            _best_ratios,
        )
        count_axis(axes, "Chunks per worker", panel["ratio"], log=True)
        axes.set_ylabel("Time ÷ that of the best chunks")
        legend_above(axes)
    lines.add_scale(figure)
    notes = [] if lines.are_many else ["Best is the fastest, with those that tie with it."]
    notes.append(panels.interval_note(cells))
    return results.captioned(figure, "The best ratio of chunks to workers", notes, cells)


def _best_ratios(line: pd.DataFrame) -> str:
    if (timed := with_timing(line)).empty:
        return ""
    ties = tied_with_fastest(timed)["ratio"]
    ends = dict.fromkeys(f"{ratio:g}" for ratio in (ties.min(), ties.max()))
    return f": best at {' to '.join(ends)}"


def accuracy_against_chunks(results: Results) -> Figure:
    cells = panels.comparable(results.cells, "chunks")
    by, lines = settings_in(cells, "chunks", *_LINES), Lines(cells, _LINES)
    parts = panels.at_most(panels.split(cells, by), panels.MOST_PANELS // 2)
    measures = ["singular_value_error"] if (cells["features"] == "two_point").any() else []
    measures += ["r2"] if cells["r2"].notna().any() else []
    figure, grid = panel_grid(len(panels.needed(measures)) * len(parts), len(measures))
    for axes, (panel, measure) in zip(grid, product(parts, measures), strict=True):
        _against_chunks(axes, results, lines, panel, measure)
        if measure == "r2":
            _volume_fraction_lines(axes, panel)
        elif panel[measure].isna().all():
            axes.set_visible(False)
        else:
            axes.set_ylim(min(1e-9, max(panel[measure].min() / 3, 1e-17)), 1)
            log_scale(axes, "y")
            axes.set_ylabel("Relative error of singular values")
        axes.set_title(panels.describe(panel, panels.shown_settings(cells, by)))
        legend(axes)
    lines.add_scale(figure)
    notes = [_RANGE_NOTE, panels.left_out_note(parts, cells)]
    if "singular_value_error" in measures:
        notes.append("Errors are against a dense float64 PCA.")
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


def _against_chunks(
    axes: Axes, results: Results, lines: Lines, panel: pd.DataFrame, column: str
) -> None:
    lines.draw(axes, panel, "chunks", lambda line: results.measure(line, column))
    count_axis(axes, "Chunks", panel["chunks"], log=True)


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
    return results.captioned(
        figure, "Time over chunks and workers", notes, cells, flag_mark="Starred"
    )


def _tile_text(cell: pd.Series, *, roomy: bool) -> str:
    if cell["status"] != "ok":
        return panels.in_words(cell["status"]).replace(" m", "\nm")
    text = f"{cell['median_seconds']:.3g}{'*' if pd.notna(cell['flag']) else ''}"
    if roomy and pd.notna(cell["seconds_low"]):
        text += f"\n{cell['seconds_low']:.3g}–{cell['seconds_high']:.3g}"
    return text
