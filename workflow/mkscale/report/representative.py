"""The figure of `mkscale label` that shows whether a tile is representative."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import pandas as pd

from mkscale.report.style import RC_PARAMS, caption, count_axis, look, panel_grid, save

_SHIFT = 0.025  # between the quantities' error bars, which would hide each other


def save_tile_sizes(path: Path, summary: pd.DataFrame, names: Sequence[str], title: str) -> None:
    """`summary` is from `labelling.tile_sizes`, and `names` are the quantities to draw."""
    with matplotlib.rc_context(RC_PARAMS):
        figure, (means, spreads) = panel_grid(2)
        for index, name in enumerate(names):
            rows = summary[summary["quantity"] == name]
            shifted = rows["size"] * (1 + _SHIFT * (index - (len(names) - 1) / 2))
            means.errorbar(shifted, rows["mean"], rows["std"], label=name, **look(index))
            spreads.plot(rows["size"], 100 * rows["spread"], label=name, **look(index))
        for axes in (means, spreads):
            count_axis(axes, "Edge of a tile (voxels)", summary["size"].round(1), log=True)
        means.set_ylabel("Mean ± standard deviation")
        spreads.set_ylabel("Standard deviation (% of the mean)")
        spreads.set_ylim(bottom=0)
        spreads.legend(ncols=2 if len(names) > 3 else 1)
        notes = _notes(summary[summary["quantity"].isin(names)])
        caption(figure, f"{title} against the size of the tiles", notes)
        save(figure, path)


def _notes(drawn: pd.DataFrame) -> list[str]:
    totals = (drawn["samples"] + drawn["left_out"]).groupby(drawn["tile"], sort=False).max()
    counts = ", ".join(f"{count:,} of {tile}" for tile, count in totals.items())
    notes = [
        f"Tiles: {counts.replace('x', '×')}.",
        "A size is representative once the mean has settled and the spread is small enough.",
    ]
    if left_out := drawn["left_out"].sum():
        notes.append(f"Left out, as infinite or not converged: {left_out:,} values.")
    return notes
