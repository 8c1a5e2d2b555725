"""Where the threads' time went, across a sweep."""

import textwrap

from matplotlib.figure import Figure

from mkscale.plotting.style import caption, look
from mkscale.study.analysis.columns import settings_in
from mkscale.study.analysis.lost_time import PARTS
from mkscale.study.report import panels
from mkscale.study.report.panels import Results

_MOST_ROWS = 40


def lost_time(results: Results) -> Figure:
    traced = results.cells.merge(results.traces, on="cell")
    if traced.empty:
        raise panels.NothingToDraw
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
    names = panels.shown_settings(cells, settings_in(cells))
    labels = [
        textwrap.fill(panels.describe(cells[row : row + 1], names), 44)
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
    notes += panels.footnotes(cells.assign(flag=None), results.cells)
    caption(figure, results.title("Where the time went"), notes)
    return figure


# Where a GPU cell's time went: copying against computing.


_LABELS = {
    "read": "reading",
    "host_to_device": "host to device",
    "device_to_host": "device to host",
    "fft": "FFT",
    "matmul": "matrix products",
    "reduce": "reduction",
}
_KINDS = {"copying": ["host_to_device", "device_to_host"], "computing": ["fft", "matmul", "reduce"]}
_MOST_GPU_ROWS = 60


def copying_against_computing(results: Results) -> Figure:
    timed = results.cells[(results.cells["device"] == "gpu") & (results.cells["status"] == "ok")]
    if timed.empty:
        raise panels.NothingToDraw
    cells = timed.sort_values(["samples", "chunks", "gpus", "workers"]).tail(_MOST_GPU_ROWS)
    totals = results.profile.pivot_table("seconds", "cell", "section", "sum").loc[cells["cell"]]
    seconds = totals.div((cells["repeats"] * cells["workers"]).to_numpy(), axis=0)
    figure = Figure((9, 2.1 + 0.4 * len(cells)), layout="constrained")
    axes, rows, left = figure.add_subplot(), range(len(cells)), 0 * seconds["read"]
    for index, (section, label) in enumerate(_LABELS.items()):
        axes.barh(rows, seconds[section], 0.6, left, label=label, color=look(index)["color"])
        left = left + seconds[section]
    whole = cells["median_seconds"].to_numpy()
    axes.plot(whole, rows, "|", color="black", ms=16, label="whole repeat")
    copying, computing = (seconds[sections].sum(axis=1) for sections in _KINDS.values())
    for row, (end, ratio) in enumerate(
        zip(left.clip(lower=whole), copying / computing, strict=True)
    ):
        axes.text(end, row, f"  copying ÷ computing: {ratio:.2g}", va="center", fontsize=7)
    names = [
        name
        for name in panels.shown_settings(cells, settings_in(cells))
        if name not in ("device", "engine")
    ]
    axes.set_yticks(rows, [panels.describe(cells.iloc[[row]], names) for row in rows])
    axes.set(xlabel="Seconds of one worker in one repeat", ylim=(len(cells) - 0.5, -0.5))
    axes.set_xlim(0, 1.5 * max(left.max(), whole.max()))
    figure.legend(loc="outside right center")
    notes = ["Means over workers and repeats. Reading overlaps work, so a bar can pass the whole."]
    notes += [f"The largest {_MOST_GPU_ROWS} of {len(timed)} cells."] * (
        len(timed) > _MOST_GPU_ROWS
    )
    caption(
        figure,
        results.title("Copying against computing"),
        [*notes, *panels.footnotes(cells.assign(flag=None), results.cells)],
    )
    return figure
