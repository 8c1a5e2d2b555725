"""Figures of the samples: their structures, their PCA scores and their predictions."""

import textwrap
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mkscale.plotting.style import look, panel_grid
from mkscale.study.analysis.columns import (
    cause_of_poor_accuracy,
    common_settings,
    engine_pairs,
    pipeline_in_words,
    r2_text,
    with_model,
    with_timing,
)
from mkscale.study.report import panels
from mkscale.study.report.panels import Results

_SHOWN_SAMPLES, _MOST_PARITY_ROWS, _MOST_PARITY_COLUMNS = 4, 3, 5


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
    notes = ["Sections through the centre."] if len(planes) > 1 else []
    return results.captioned(figure, "Sample structures", notes)


def scores(results: Results) -> Figure:
    timed = _current(results.cells[results.cells["features"] == "two_point"])
    cell = panels.split(timed, ["engine"])[0].nlargest(1, "samples").iloc[0]
    holdout = pd.read_csv(results.layout.holdout(cell["cell"]))
    shown = [name for name in ("score_1", "score_2", "score_3") if name in holdout]
    pairs = list(pairwise(shown)) or [("sample", "score_1")]
    figure, grid = panel_grid(len(pairs))
    names = results.store.attributes["categories"]
    for axes, pair in zip(grid, pairs, strict=True):
        _scatter(axes, holdout, names, *pair)
        x, y = (side.replace("score_", "Score on component ").capitalize() for side in pair)
        axes.set(xlabel=x, ylabel=y)
    if len(names) > 1:
        figure.set_figwidth(figure.get_figwidth() + 1.6)
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside right center")
    note = f"{len(holdout):,} held-out samples; scores have no unit. Model: {_model(cell)}."
    title = "PCA scores by category" if len(names) > 1 else "PCA scores"
    return results.captioned(figure, title, [note, results.untimed_note()])


def parity(results: Results) -> Figure:
    """Draw a row for each setting. Engines share a row only if they ran on the same one."""
    rows = _equal_settings(_current(with_model(results.cells)))
    figure, grid = panels.rows(len(rows), max(map(len, rows)))
    for own, cells in zip(grid, rows, strict=True):
        for axes, (_, cell) in zip(own, cells.iterrows(), strict=False):
            count = _draw_parity(axes, results, cell)
        for unused in own[len(cells) :]:
            unused.set_visible(False)
    figure.set_size_inches(figure.get_size_inches() + np.array([1.8, 0.5 + 0.5 * len(rows)]))
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside right center")
    drawn = pd.concat(rows)
    notes = [
        f"The points are {count:,} held-out samples, as the last repeat predicted them. R² and MAE "
        "are the medians of all repeats, as in the table.",
        cause_of_poor_accuracy(drawn),
        *panels.model_notes(drawn),
        results.untimed_note(),
    ]
    return results.captioned(figure, "Predicted against true", notes)


def _draw_parity(axes: Axes, results: Results, cell: pd.Series) -> int:
    """Draw one cell's predictions, and return their number."""
    holdout, quantity = pd.read_csv(results.layout.holdout(cell["cell"])), results.spec["quantity"]
    _scatter(axes, holdout, results.store.attributes["categories"], "target", "prediction")
    ends = holdout["target"].min(), holdout["target"].max()
    axes.plot(ends, ends, "--", color="0.5", zorder=0, label="ideal")
    axes.set_title(
        f"{textwrap.fill(_model(cell), 44)}\nR² {r2_text(cell['r2'])}, MAE {cell['mae']:.4g}\n"
        f"volume fraction alone: R² {r2_text(cell['r2_volume_fraction'])}"
    )
    axes.set(xlabel=f"True {quantity}", ylabel=f"Predicted {quantity}")
    return len(holdout)


def _scatter(axes: Axes, holdout: pd.DataFrame, categories: list[str], x: str, y: str) -> None:
    for index, name in enumerate(categories):
        points = holdout[holdout["category"] == index]
        axes.scatter(points[x], points[y], s=14, lw=0, label=name, **look(index))


def _current(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the timed cells, less the stale ones if any others are left."""
    timed = panels.needed(with_timing(cells))
    stale = timed["flag"].str.contains("stale: ", na=False)
    return timed if stale.all() else timed[~stale]


def _equal_settings(cells: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the largest setting that the most engines share, and more until all are shown."""
    groups = panels.split(cells, common_settings(cells))
    rows: list[pd.DataFrame] = []
    unseen = set(cells["engine"])
    while unseen and len(rows) < _MOST_PARITY_ROWS:
        best = max(groups, key=lambda g: (len(unseen & set(g["engine"])), g["samples"].iloc[0]))
        rows.append(_one_of_each_engine(best.sort_values("mae", kind="stable")))
        unseen -= set(best["engine"])
    return rows


def _one_of_each_engine(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the first cell that the most others can be set against, and those others."""
    rivals = defaultdict(list)
    for pair in engine_pairs(cells):
        rivals[pair.index[0]].append(pair.index[1])
    first = max(rivals, key=lambda row: len(rivals[row]), default=cells.index[0])
    return cells.loc[[first, *rivals[first]]].drop_duplicates("engine")[:_MOST_PARITY_COLUMNS]


def _model(cell: pd.Series) -> str:
    return f"{pipeline_in_words(cell)}, trained on {panels.phrase('samples', cell['samples'])}"
