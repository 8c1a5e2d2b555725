"""Pictures of structures: slices of a scan or a map, and a property against the tiles' size."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mkscale.compute.arrays import Array, as_samples, check_phase_indices, computed
from mkscale.errors import InputError, require_whole
from mkscale.io.inspection import Slice
from mkscale.plotting.style import RC_PARAMS, caption, count_axis, look, panel_grid, save, set_title

_OUTSIDE = "#f2c4c4"
_MOST_PIXELS, _MOST_IN_LEGEND, _COLUMNS = 1500, 16, 4
_SHIFT = 0.025  # between the quantities' error bars, which would hide each other


def plot_structures(x: Array, *, names: Sequence[str] | None = None, most: int = 8) -> Figure:
    """Draw the first few structures. Of a volume, it draws the middle slice along the first axis.

    Parameters
    ----------
    x : array of phase indices, shaped (samples, *grid)
        Or a list of structures of different sizes.
    names : sequence of str, optional
        A title for each sample, such as the `names` that `read_structures` gives.
    most : int
        How many to draw. Only those are read.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import mkscale
    >>> len(mkscale.plot_structures(mkscale.synthesize(3, shape=(12, 12))).axes)
    3
    """
    from matplotlib import pyplot  # Only its figures show in a window or a notebook.

    x, slices = as_samples(x), []
    if names is not None and len(names) != x.shape[0]:
        raise InputError(f"names lists {len(names)}, but x holds {x.shape[0]} samples.")
    for row in range(min(require_whole("most", most, 1), x.shape[0])):
        one, title = x[row, ...], f"sample {row}" if names is None else str(list(names)[row])
        if one.ndim == 3:
            one, title = one[one.shape[0] // 2, ...], f"{title}, slice {one.shape[0] // 2}"
        axes = f"axis {x.ndim - 3}", f"axis {x.ndim - 2}"
        slices.append(Slice(title, np.ma.masked_array(computed(one)), axes, one.shape))
    check_phase_indices(values := np.concatenate([one.values.ravel() for one in slices]))
    phases = [f"phase {index}" for index in range(max(2, int(values.max()) + 1))]
    with matplotlib.rc_context(RC_PARAMS):
        return _slices(pyplot.figure, slices, phases if len(phases) <= _MOST_IN_LEGEND else None)


def save_slices(
    path: Path, slices: Sequence[Slice], phases: Sequence[str] | None, quantity: str | None = None
) -> None:
    """Draw slices side by side: of the named `phases`, of a `quantity`, or else of grey levels."""
    with matplotlib.rc_context(RC_PARAMS):
        save(_slices(Figure, slices, phases, quantity), path)


def _slices(
    new: Callable[..., Figure],
    slices: Sequence[Slice],
    phases: Sequence[str] | None,
    quantity: str | None = None,
) -> Figure:
    if phases:
        colours = matplotlib.colormaps["viridis"](np.linspace(0, 1, len(phases)))
        palette, limits = ListedColormap(colours), (-0.5, len(phases) - 0.5)
        patches = [Patch(color=c, label=name) for c, name in zip(colours, phases, strict=True)]
    else:
        values = np.concatenate([one.values.compressed() for one in slices])
        palette, patches = matplotlib.colormaps["magma" if quantity else "gray"], []  # type: ignore[assignment]
        limits = (float(values.min()), float(values.max())) if values.size else (0, 1)
    if any(np.ma.is_masked(one.values) for one in slices):
        patches.insert(0, Patch(color=_OUTSIDE, label="outside"))
    columns, rows = min(len(slices), _COLUMNS), math.ceil(len(slices) / _COLUMNS)
    figure = new(figsize=(max(5.2, 3.6 * columns), 3.6 * rows + 0.6), layout="constrained")
    for index, one in enumerate(slices, 1):
        axes = figure.add_subplot(rows, columns, index)
        step = math.ceil(max(one.values.shape) / _MOST_PIXELS)
        (top, left), (height, width) = one.corner, one.extent
        image = axes.imshow(
            one.values[::step, ::step],
            palette.with_extremes(bad=_OUTSIDE),
            clim=limits,
            extent=(left, left + width, top + height, top),
            interpolation="nearest",
        )
        axes.set(ylabel=one.axes[0], xlabel=one.axes[1])
        set_title(axes, one.title, f"Picture {index}")
    if not phases:
        figure.colorbar(image, ax=figure.axes, label=quantity or "stored value", shrink=0.8)
    if patches:
        figure.legend(handles=patches[:_MOST_IN_LEGEND], loc="outside lower center", ncols=4)
    return figure


def save_tile_sizes(path: Path, summary: pd.DataFrame, names: Sequence[str], title: str) -> None:
    """Draw the quantities `names` against the tiles' size, to show which is representative."""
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
