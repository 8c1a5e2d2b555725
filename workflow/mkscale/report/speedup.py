"""Speed-up against workers and against chunks."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mkscale.analysis.summary import speedups
from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, count_axis, look


def speedup_against(axis: str, results: Results) -> Figure:
    cells = facets.comparable(results.cells, axis)
    ratios = speedups(cells, axis)
    cells = cells.drop(columns=ratios.columns, errors="ignore").join(ratios)
    sizes = sorted(cells["samples"].unique())
    figure, panels = facets.panels(cells, axis, "samples")
    for axes, panel in panels:
        for line in facets.split(panel, ["samples"]):
            first = line.iloc[0]
            baseline = f"{facets.phrase(axis, first[axis])}: {first['median_seconds']:.3g} s"
            facets.error_line(
                axes,
                line[axis],
                line[["speedup", "speedup_low", "speedup_high"]],
                line["flag"],
                label=f"{facets.describe(line, ['samples'])} (baseline {baseline})",
                **look(sizes.index(first["samples"])),
            )
        for index, (start, lines) in enumerate(panel.groupby(f"baseline_{axis}")):
            counts = np.arange(int(str(start)), lines[axis].max() + 1)
            label = None if index else "ideal"
            axes.plot(counts, _ideal(axis, counts, lines.iloc[0]), "--", color="0.5", label=label)
        count_axis(axes, axis.capitalize(), panel[axis], log=axis == "chunks")
        axes.set_ylabel("Speed-up (baseline time ÷ time)")
        headroom = 1.1 + 0.12 * panel["samples"].nunique()  # for the legend
        axes.set_ylim(0, axes.get_ylim()[1] * headroom)
        axes.legend(loc="upper left")
    notes = [facets.interval_note(cells), *facets.footnotes(cells, results.cells)]
    caption(figure, results.title(f"Speed-up against {axis}"), notes)
    return figure


def _ideal(axis: str, counts: np.ndarray, cell: pd.Series) -> np.ndarray:
    # More chunks help only until every thread has one.
    busy = np.minimum(counts, cell["workers"] * cell["threads"]) if axis == "chunks" else counts
    return np.asarray(busy / busy[0])
