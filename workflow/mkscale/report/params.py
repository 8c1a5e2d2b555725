"""What each axis under `params` does to the time, the memory and the error."""

from contextlib import suppress

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.analysis.settings import USUAL_MODEL, params_in, settings_in
from mkscale.csv_files import PARAM
from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, log_scale, look, panel_grid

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
