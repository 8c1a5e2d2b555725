"""The structures themselves, their PCA scores and their predicted property."""

from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mkscale.report import facets
from mkscale.report.results import Results
from mkscale.report.style import caption, look, panel_grid

_SHOWN_SAMPLES = 4


def structures(results: Results) -> Figure:
    store = results.store
    categories, names = store.column("category"), store.attributes["categories"]
    rows = np.unique(categories, return_index=True)[1]
    if len(rows) == 1:
        rows = np.arange(min(_SHOWN_SAMPLES, len(store)))
    planes = [(0, 1)] if len(store.grid) == 2 else [(0, 1), (0, 2), (1, 2)]
    values = store.attributes["phases"]
    colours = colormaps["cividis"].resampled(max(2, len(values)))
    figure = Figure((2.0 * max(3, len(rows)) + 1, 1.9 * len(planes) + 1.3), layout="constrained")
    grid = figure.subplots(len(planes), len(rows), squeeze=False)
    for column, row in zip(grid.T, rows, strict=True):
        structure = store.read(row, row + 1)[0]
        name = f"{names[categories[row]]}\n" if len(names) > 1 else ""
        share = np.mean(structure == 1)
        column[0].set_title(f"{name}sample {store.column('sample')[row]}, {share:.0%} phase 1")
        for axes, plane in zip(column, planes, strict=True):
            cut = [slice(None) if i in plane else n // 2 for i, n in enumerate(store.grid)]
            limits = {"vmin": 0, "vmax": colours.N - 1}
            section = structure[tuple(cut)]
            aspect = "equal" if max(section.shape) <= 5 * min(section.shape) else "auto"
            axes.imshow(section, colours, interpolation="nearest", aspect=aspect, **limits)
            axes.set(ylabel=f"Axis {plane[0]} (voxels)", xlabel=f"Axis {plane[1]} (voxels)")
    keys = [Patch(color=colours(index), label=f"phase {index}") for index in range(len(values))]
    figure.legend(handles=keys[:16], loc="outside right center")
    notes = ["Sections through the centre."] * (len(planes) > 1)
    caption(figure, results.title("Sample structures"), notes)
    return figure


def scores(results: Results) -> Figure:
    cell = _largest_cells(results.cells[results.cells["features"] == "two_point"])[0]
    holdout = results.holdout(cell["cell"])
    shown = [name for name in ("score_1", "score_2", "score_3") if name in holdout]
    pairs = list(pairwise(shown)) or [("sample", "score_1")]
    figure, grid = panel_grid(len(pairs))
    names = results.store.attributes["categories"]
    for axes, pair in zip(grid, pairs, strict=True):
        for index, name in enumerate(names):
            points = holdout[holdout["category"] == index]
            axes.scatter(points[pair[0]], points[pair[1]], s=14, lw=0, label=name, **look(index))
        x, y = (side.replace("score_", "Score on component ").capitalize() for side in pair)
        axes.set(xlabel=x, ylabel=y)
    if len(names) > 1:
        figure.set_figwidth(figure.get_figwidth() + 1.6)
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center")
    note = f"{len(holdout):,} held-out samples; scores have no unit. Model: {_model(cell)}."
    notes = [note, facets.untimed_note(results.cells)]
    caption(figure, results.title("PCA scores" + " by category" * (len(names) > 1)), notes)
    return figure


def parity(results: Results) -> Figure:
    cells = _largest_cells(results.cells)
    figure, grid = panel_grid(len(cells))
    names, quantity = results.store.attributes["categories"], results.spec["quantity"]
    for axes, cell in zip(grid, cells, strict=True):
        holdout = results.holdout(cell["cell"])
        for index, name in enumerate(names):
            points = holdout[holdout["category"] == index]
            axes.scatter(
                points["target"], points["prediction"], s=14, lw=0, label=name, **look(index)
            )
        ends = holdout["target"].min(), holdout["target"].max()
        axes.plot(ends, ends, "--", color="0.5", zorder=0, label="ideal")
        errors = holdout["prediction"] - holdout["target"]
        r2 = 1 - (errors**2).mean() / holdout["target"].var(ddof=0)
        axes.set_title(
            f"{_model(cell)}\nR² {r2:.{3 if r2 > -10 else 0}f}, MAE {errors.abs().mean():.4g}\n"
            f"volume fraction alone: R² {cell['r2_volume_fraction']:.3f}"
        )
        axes.set(xlabel=f"True {quantity}", ylabel=f"Predicted {quantity}")
    figure.set_size_inches(figure.get_size_inches() + np.array([1.2, 0.6]))
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center")
    note = f"{len(holdout):,} held-out samples, predicted by the model of the last repeat."
    notes = [note, *facets.model_notes(pd.DataFrame(cells)), facets.untimed_note(results.cells)]
    caption(figure, results.title("Predicted against true"), notes)
    return figure


def _largest_cells(cells: pd.DataFrame) -> list[pd.Series]:
    """For each engine, the timed cell that was trained on the most samples."""
    timed = cells[cells["status"] == "ok"]
    if timed.empty:
        raise facets.NothingToDraw
    if not (stale := timed["flag"].str.contains("stale: ", na=False)).all():
        timed = timed[~stale]
    return [
        own.sort_values("samples", ascending=False, kind="stable").iloc[0]
        for own in facets.split(timed, ["engine"])
    ]


def _model(cell: pd.Series) -> str:
    return f"{cell['engine']}, trained on {facets.phrase('samples', cell['samples'])}"
