"""Strong and weak scaling, as proposals for computing time show them."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mkscale.analysis.scaling.model import series_settings
from mkscale.report import facets
from mkscale.report.lines import Lines
from mkscale.report.results import Results
from mkscale.report.style import caption, count_axis, log_scale, panel_grid


def scaling(kind: str, results: Results) -> Figure:
    table = results.scaling[results.scaling["scaling"] == kind]
    if table.empty:
        raise facets.NothingToDraw
    if kind == "weak":
        table = table.assign(samples=(table["samples"] / table["workers"]).round(1))
    shared, unit = series_settings(table), " per worker" * (kind == "weak")
    groups = facets.at_most(facets.split(table, shared), facets.MOST_PANELS // 2)
    figure, grid = panel_grid(2 * len(groups), 2)
    lines = Lines(table, ["samples"])
    for group, time, efficiency in zip(groups, grid[::2], grid[1::2], strict=True):
        for index, line in enumerate(facets.split(group, ["series"])):
            cores, style = line["cores"], lines.style(time, line, unit)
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
            axes.set_title(facets.describe(group, facets.shown_settings(table, shared)), wrap=True)
        efficiency.legend(*time.get_legend_handles_labels(), loc="best")
    lines.add_scale(figure, f"Samples{unit}")
    notes = ["Each point has its best chunks, and each line counts from its first point."]
    notes += [facets.left_out_note(groups, table), facets.interval_note(table)]
    notes += facets.footnotes(table, results.cells)
    caption(figure, results.title(f"{kind.capitalize()} scaling"), notes)
    return figure
