"""Slices of a scan for `mkscale info`, or of a map for `mkscale predict`."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mkscale.data.sections import Section
from mkscale.report.style import RC_PARAMS, save

_OUTSIDE = "#f2c4c4"
_MOST_PIXELS, _MOST_IN_LEGEND = 1500, 16


def save_sections(
    path: Path,
    sections: Sequence[Section],
    phases: Sequence[str] | None,
    quantity: str | None = None,
) -> None:
    """Without the names of `phases`, the values are of that `quantity`, or else grey levels."""
    if phases:
        colours = matplotlib.colormaps["viridis"](np.linspace(0, 1, len(phases)))
        palette, limits = ListedColormap(colours), (-0.5, len(phases) - 0.5)
        patches = [Patch(color=c, label=name) for c, name in zip(colours, phases, strict=True)]
    else:
        values = np.concatenate([section.values.compressed() for section in sections])
        palette, patches = matplotlib.colormaps["magma" if quantity else "gray"], []  # type: ignore[assignment]
        limits = (float(values.min()), float(values.max())) if values.size else (0, 1)
    if any(np.ma.is_masked(section.values) for section in sections):
        patches.insert(0, Patch(color=_OUTSIDE, label="outside"))
    with matplotlib.rc_context(RC_PARAMS):
        figure = Figure((max(5.2, 3.6 * len(sections)), 4.2), layout="constrained")
        for index, section in enumerate(sections):
            axes = figure.add_subplot(1, len(sections), index + 1)
            step = math.ceil(max(section.values.shape) / _MOST_PIXELS)
            (top, left), (height, width) = section.corner, section.extent
            image = axes.imshow(
                section.values[::step, ::step],
                palette.with_extremes(bad=_OUTSIDE),
                clim=limits,
                extent=(left, left + width, top + height, top),
                interpolation="nearest",
            )
            title = textwrap.fill(section.title, 45)
            axes.set(title=title, ylabel=section.axes[0], xlabel=section.axes[1])
        if not phases:
            figure.colorbar(image, ax=figure.axes, label=quantity or "stored value", shrink=0.8)
        if patches:
            figure.legend(handles=patches[:_MOST_IN_LEGEND], loc="outside lower center", ncols=4)
        save(figure, path)
