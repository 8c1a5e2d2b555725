"""Error against time, with the best trade-offs marked."""

import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.analysis.engines import cause_of_poor_accuracy
from mkscale.analysis.settings import params_in, pipeline_in_words, settings_in
from mkscale.analysis.trade_offs import best_trade_offs
from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, log_scale, look

_TIMES = ["median_seconds", "seconds_low", "seconds_high"]
_MOST_NAMED = 10


def error_against_time(results: Results) -> Figure:
    cells = results.cells[(results.cells["status"] == "ok") & (results.cells["mae"] > 0)].copy()
    if cells.empty:
        raise facets.NothingToDraw
    # More samples buy a fit its accuracy, but only make a prediction longer.
    is_fit = results.spec["stage"] == "fit"
    cells[_TIMES] = cells[_TIMES].div(1 if is_fit else cells["samples"] / 1000, axis=0)
    figure = Figure((9, 4.6), layout="constrained")
    axes = figure.add_subplot()
    pipelines = facets.split(cells, ["engine", *params_in(cells)])
    by_params = len(pipelines) <= _MOST_NAMED
    for index, own in enumerate(pipelines if by_params else facets.split(cells, ["engine"])):
        label = pipeline_in_words(own.iloc[0]) if by_params else own["engine"].iloc[0]
        style = {"label": textwrap.fill(label, 44), "linestyle": "", **look(index)}
        facets.error_line(axes, own["mae"], own[_TIMES], own["flag"], sideways=True, **style)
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
    notes += [facets.interval_note(cells), cause_of_poor_accuracy(cells)]
    notes += facets.footnotes(cells, results.cells)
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
        label = textwrap.fill(f"{row + 1}. {facets.describe(cell, names)}", 44)
        axes.plot([], [], linestyle="", label=label)
