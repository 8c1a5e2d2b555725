"""What the grid's shape does to the cost of a voxel."""

import math

from matplotlib.figure import Figure

from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, look


def cost_against_shape(results: Results) -> Figure:
    grids = results.spec["grids"]
    cells = facets.comparable(results.cells[results.cells["dataset"].isin(grids)], "dataset")
    names = [name for name in grids if name in set(cells["dataset"])]
    figure, panels = facets.panels(cells, "dataset")
    for axes, panel in panels:
        voxels = panel["samples"] * [math.prod(grids[name]) for name in panel["dataset"]]
        costs = panel[["median_seconds", "seconds_low", "seconds_high"]].div(voxels / 1e9, axis=0)
        rows = panel["dataset"].map(names.index)
        facets.error_line(axes, rows, costs, panel["flag"], sideways=True, linestyle="", **look(0))
        for row, status in zip(rows, panel["status"], strict=True):
            if status != "ok":
                axes.text(0.02, row, facets.in_words(status), transform=axes.get_yaxis_transform())
        axes.set_yticks(range(len(names)), [f"{n}\n{'×'.join(map(str, grids[n]))}" for n in names])
        axes.set(xlabel="Time for each voxel (ns)", ylim=(len(names) - 0.5, -0.5))
        axes.set_xlim(0, axes.get_xlim()[1] * 1.05)
    notes = [facets.interval_note(cells), *facets.footnotes(cells, results.cells)]
    caption(figure, results.title("Time against the input's shape"), notes)
    return figure
