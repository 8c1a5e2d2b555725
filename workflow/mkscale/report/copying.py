"""Where a GPU cell's time went: copying against computing."""

from matplotlib.figure import Figure

from mkscale.analysis.settings import settings_in
from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, look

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
        raise facets.NothingToDraw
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
        for name in facets.shown_settings(cells, settings_in(cells))
        if name not in ("device", "engine")
    ]
    axes.set_yticks(rows, [facets.describe(cells.iloc[[row]], names) for row in rows])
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
        [*notes, *facets.footnotes(cells.assign(flag=None), results.cells)],
    )
    return figure
