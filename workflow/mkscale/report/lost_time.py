"""Where the threads' time went, across a sweep."""

import textwrap

from matplotlib.figure import Figure

from mkscale.analysis.settings import settings_in
from mkscale.analysis.traces.lost_time import PARTS
from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, look

_MOST_ROWS = 40


def lost_time(results: Results) -> Figure:
    traced = results.cells.merge(results.traces, on="cell")
    if traced.empty:
        raise facets.NothingToDraw
    # Of a large sweep, the most samples and chunks show scaling best.
    order = ["samples", "engine", "device", "chunks", "workers"]
    cells = traced.sort_values(order, kind="stable").tail(_MOST_ROWS).reset_index(drop=True)
    slower = cells["computing"] * (1 - 1 / cells["task_slowdown"].fillna(1).clip(lower=1))
    shares = {"computing": cells["computing"] - slower, "tasks slower than on one worker": slower}
    shares |= {label: cells[part] for part, label in PARTS.items() if part != "computing"}
    sentences = [textwrap.wrap(sentence, 84) for sentence in cells["diagnosis"]]
    row_inches = 0.12 * max(5, 1 + max(map(len, sentences)))
    figure = Figure((12.5, 1.9 + row_inches * len(cells)), layout="constrained")
    bars, words = figure.subplots(1, 2, sharey=True, width_ratios=[1, 1.25])
    left = 0 * slower
    for index, (label, share) in enumerate(shares.items()):
        bars.barh(cells.index, 100 * share, 0.62, left, label=label, color=look(index)["color"])
        left = left + 100 * share
    names = facets.shown_settings(cells, settings_in(cells))
    labels = [
        textwrap.fill(facets.describe(cells[row : row + 1], names), 44)
        + f"\ntimed median {median:.3g} s"
        for row, median in enumerate(cells["median_seconds"])
    ]
    bars.set_yticks(cells.index, labels, fontsize=8)
    bars.set(xlabel="Share of threads × makespan (%)", xlim=(0, 100), ylim=(len(cells) - 0.5, -0.5))
    for row, lines in enumerate(sentences):
        words.text(0, row, "\n".join(lines), va="center", fontsize=7)
    words.set_axis_off()
    figure.legend(loc="outside right center")
    notes = ["From one traced run of each cell, which is not among the timed ones."]
    notes += [f"{_MOST_ROWS} of {len(traced)} cells; traces.csv has all."] * (
        len(traced) > _MOST_ROWS
    )
    notes += facets.footnotes(cells.assign(flag=None), results.cells)
    caption(figure, results.title("Where the time went"), notes)
    return figure
