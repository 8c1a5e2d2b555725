"""Figures of where the time went: for the threads of traced cells, and on GPUs."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.csv_files import read_table
from mkscale.plotting.style import look
from mkscale.study.analysis.columns import settings_in, with_timing
from mkscale.study.analysis.lost_time import PARTS
from mkscale.study.report import panels
from mkscale.study.report.panels import Results

_MOST_ROWS, _MOST_GPU_ROWS = 40, 60
_LABELS = {
    "read": "reading",
    "host_to_device": "host to device",
    "device_to_host": "device to host",
    "fft": "FFT",
    "matmul": "matrix products",
    "reduce": "reduction",
}
_COPYING, _COMPUTING = ["host_to_device", "device_to_host"], ["fft", "matmul", "reduce"]


def lost_time(results: Results) -> Figure:
    traced = panels.needed(results.cells.merge(read_table(results.layout.traces), on="cell"))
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
    _stack(bars, 100 * pd.DataFrame(shares), 0.62)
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
    notes = ["From one traced run of each trial, which is not among the timed ones."]
    if len(traced) > len(cells):
        notes.append(f"{len(cells)} of {len(traced)} trials; traces.csv has all.")
    return results.captioned(figure, "Where the time went", notes, cells.assign(flag=None))


def copying_against_computing(results: Results) -> Figure:
    timed = panels.needed(with_timing(results.cells[results.cells["device"] == "gpu"]))
    cells = timed.sort_values(["samples", "chunks", "gpus", "workers"]).tail(_MOST_GPU_ROWS)
    profile = read_table(results.layout.profile)
    totals = profile.pivot_table("seconds", "cell", "section", "sum").loc[cells["cell"]]
    seconds = totals.div((cells["repeats"] * cells["workers"]).to_numpy(), axis=0)
    figure = Figure((9, 2.1 + 0.4 * len(cells)), layout="constrained")
    axes, rows, whole = figure.add_subplot(), range(len(cells)), cells["median_seconds"].to_numpy()
    ends = np.maximum(whole, _stack(axes, seconds[list(_LABELS)].rename(columns=_LABELS), 0.6))
    axes.plot(whole, rows, "|", color="black", ms=16, label="whole repeat")
    ratios = seconds[_COPYING].sum(axis=1) / seconds[_COMPUTING].sum(axis=1)
    for row, ratio in enumerate(ratios):
        axes.text(ends[row], row, f"  copying ÷ computing: {ratio:.2g}", va="center", fontsize=7)
    names = panels.shown_settings(cells, settings_in(cells, "device", "engine"))
    axes.set_yticks(rows, [panels.describe(cells.iloc[[row]], names) for row in rows])
    axes.set(xlabel="Seconds of one worker in one repeat", ylim=(len(cells) - 0.5, -0.5))
    axes.set_xlim(0, 1.5 * ends.max())
    figure.legend(loc="outside right center")
    notes = ["Means over workers and repeats. Reading overlaps work, so a bar can pass the whole."]
    if len(timed) > len(cells):
        notes.append(f"The largest {len(cells)} of {len(timed)} trials.")
    return results.captioned(figure, "Copying against computing", notes, cells.assign(flag=None))


def _stack(axes: Axes, parts: pd.DataFrame, height: float) -> np.ndarray:
    """Draw a bar for each row, with the columns end to end, and return where the bars end."""
    ends = np.zeros(len(parts))
    for index, (label, part) in enumerate(parts.items()):
        axes.barh(range(len(parts)), part, height, ends, label=label, color=look(index)["color"])
        ends = ends + part.to_numpy(float)
    return ends
