"""The colours, markers and legend of a figure's lines, however many sample counts it has."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from mkscale.report import facets
from mkscale.report.style import look

_MOST_NAMED = 7  # as many as there are colours
_SCALE = ListedColormap(colormaps["viridis"](range(230)))  # Its yellow end is too pale for a line.


class Lines:
    """A few lines are named in a legend. Among many, a colour scale gives the samples."""

    def __init__(self, cells: pd.DataFrame, by: Sequence[str]) -> None:
        """`by` has the settings that tell the lines apart, `samples` among them."""
        self.by, self._sizes = list(by), sorted(cells["samples"].unique())
        self.are_many = len(self._sizes) > 1 and len(facets.split(cells, by)) > _MOST_NAMED
        self._named = [name for name in by if name != "samples" or not self.are_many]
        parts = facets.split(cells, self._named) if self._named else [cells]
        self._names = [facets.describe(part, self._named) for part in parts]
        self._scale = ScalarMappable(LogNorm(self._sizes[0], self._sizes[-1]), _SCALE)

    def style(self, axes: Axes, line: pd.DataFrame, remark: str = "") -> dict[str, Any]:
        """With a label. The `remark` follows the line's name, where there is room for it."""
        name = facets.describe(line, self._named)
        style = look(self._names.index(name))
        if not self.are_many:
            return {**style, "label": name + remark}
        if name and name not in axes.get_legend_handles_labels()[1]:
            axes.plot([], [], color="0.3", marker=style["marker"], label=name)
        colour = self._scale.to_rgba(line["samples"].iloc[0])
        return {**style, "color": colour, "markersize": 3.5, "linewidth": 1}

    def add_scale(self, figure: Figure, label: str = "Samples") -> None:
        if not self.are_many:
            return
        figure.set_figwidth(figure.get_figwidth() + 0.9)
        places = [(self._sizes[-1] / self._sizes[0]) ** (step / 4) for step in range(5)]
        ticks = [float(f"{self._sizes[0] * place:.2g}") for place in places[1:-1]]
        ticks = sorted({self._sizes[0], *ticks, self._sizes[-1]})
        bar = figure.colorbar(
            self._scale, ax=figure.axes, label=label, ticks=ticks, format="{x:,.10g}", aspect=30
        )
        bar.ax.yaxis.set_minor_locator(NullLocator())
