"""Strong and weak scaling, as proposals for computing time show them."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mkscale.analysis.scaling.series import SERIES
from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, count_axis, log_scale, look, panel_grid

_MOST_LINES = 6


def scaling(kind: str, results: Results) -> Figure:
    table = results.scaling[results.scaling["scaling"] == kind]
    if table.empty:
        raise facets.NothingToDraw
    groups = facets.split(table, SERIES)
    figure, grid = panel_grid(2 * len(groups), 2)
    for group, time, efficiency in zip(groups, grid[::2], grid[1::2], strict=True):
        longest = sorted(facets.split(group, ["series"]), key=len)[-_MOST_LINES:]
        for index, line in enumerate(longest):
            first, cores = line.iloc[0], line["cores"]
            size = round(first["samples"] / (first["workers"] if kind == "weak" else 1), 1)
            style = look(index)
            style["label"] = f"{size:,.10g} samples" + " per worker" * (kind == "weak")
            seconds = line[["median_seconds", "seconds_low", "seconds_high"]]
            facets.error_line(time, cores, seconds, line["flag"], **style)
            ideal = line["median_seconds"] * line["efficiency"]
            time.plot(cores, ideal, "--", color="0.5", label=None if index else "ideal")
            facets.error_line(efficiency, cores, seconds.rdiv(ideal, axis=0), line["flag"], **style)
        efficiency.axhline(1, linestyle="--", color="0.5")
        efficiency.set(ylabel="Parallel efficiency", ylim=(0, max(1.1, efficiency.get_ylim()[1])))
        efficiency.yaxis.set_major_formatter(PercentFormatter(1))
        time.set_ylabel("Time (s)")
        log_scale(time, "y")
        for axes in (time, efficiency):
            count_axis(axes, "Cores", group["cores"], log=True)
            axes.set_title(facets.describe(group, facets.shown_settings(table, SERIES)), wrap=True)
        efficiency.legend(*time.get_legend_handles_labels(), loc="best")
    notes = ["Each point has its fastest chunks, and each line counts from its first point."]
    notes += [f"A panel shows at most {_MOST_LINES} series.", facets.interval_note(table)]
    notes += facets.footnotes(table, results.cells)
    caption(figure, results.title(f"{kind.capitalize()} scaling"), notes)
    return figure
