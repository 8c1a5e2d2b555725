"""The look that all figures share, and helpers for their axes and files."""

import math
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from mkscale.files import printable, replacing

RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "errorbar.capsize": 2.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 5,
    "pdf.fonttype": 42,  # journals ask for real fonts
    "text.parse_math": False,  # a $ in a dataset's name is text
}
# Okabe and Ito's colours, which stay apart for colour-blind readers; markers do so in grey.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_MARKERS = "osD^vPX<"
_CHARACTERS_PER_INCH, _CHARACTERS_PER_AXIS = 13, 36
_DOTS_PER_INCH, _MOST_DOTS, _MOST_PIXELS = 200, 8000, 10e6


def look(index: int) -> dict[str, Any]:
    """Return the colour and the marker of the series with this index."""
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def panel_grid(count: int, columns: int | None = None) -> tuple[Figure, list[Axes]]:
    columns = columns or (count if count <= 3 else math.ceil(math.sqrt(count)))
    rows = math.ceil(count / columns)
    figure = Figure((max(5.2, 3.6 * columns), 3.0 * rows + 0.9), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def caption(figure: Figure, title: str, notes: Iterable[str] = ()) -> None:
    """Put a title above the figure, and notes below it."""
    width = figure.get_figwidth() * _CHARACTERS_PER_INCH
    figure.suptitle("\n".join(textwrap.fill(line, int(width * 0.9)) for line in title.split("\n")))
    if text := " ".join(filter(None, notes)):
        figure.supxlabel(textwrap.fill(text, int(width * 1.3)), fontsize=7, color="0.3")


def set_title(axes: Axes, text: str, otherwise: str) -> None:
    """Title the axes with a user's text, in any installed font that has its letters."""
    text = printable(text)
    families, lacking = [], {ord(letter) for letter in text if not letter.isspace()}
    for font in [font_manager.findfont(FontProperties()), *sorted(_installed_fonts())]:
        face = font_manager.get_font(font)
        if lacking & (known := face.get_charmap().keys()):
            families.append(face.family_name)
            lacking -= known
        if not lacking:
            axes.set_title(textwrap.fill(text, 45, max_lines=3), family=families or None)
            return
    axes.set_title(otherwise)


def _installed_fonts() -> set[str]:
    # The last resort has a box for every letter.
    return {one.fname for one in font_manager.fontManager.ttflist if "Last Resort" not in one.name}


def save(figure: Figure, *paths: Path) -> None:
    inches = figure.get_size_inches()
    dpi = min(_DOTS_PER_INCH, _MOST_DOTS / max(inches), math.sqrt(_MOST_PIXELS / math.prod(inches)))
    for path in paths:
        with replacing(path) as temporary:
            # The mark keeps a picture that lands among scans from being read as one.
            mark = {"Software": "mkscale"} if path.suffix.lower() == ".png" else None
            figure.savefig(temporary, dpi=dpi, metadata=mark)
        # Laying it out takes as long as drawing it, and even the engine "none" costs a rehearsal.
        with rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
            figure.set_layout_engine(None)


def count_axis(axes: Axes, label: str, values: Iterable[int], *, log: bool = False) -> None:
    """Put the x axis's ticks at these values, less those that would collide."""
    ticks = sorted(set(values))
    if log:
        axes.set_xscale("log")
        axes.minorticks_off()
    place = math.log if log else float
    character = (place(ticks[-1]) - place(ticks[0])) / _CHARACTERS_PER_AXIS
    texts = {tick: f"{tick:.10g}" for tick in ticks}
    kept = ticks[:1]
    for tick in ticks[1:]:
        needed = len(texts[kept[-1]] + texts[tick]) / 2 + 1
        if place(tick) - place(kept[-1]) >= needed * character:
            kept.append(tick)
    axes.set_xticks(kept, [texts[tick] for tick in kept])
    axes.set_xlabel(label)


def legend_above(axes: Axes) -> None:
    """Start a ratio's axis at zero, and put its legend above the lines."""
    share_below = max(0.25, 0.98 - 0.067 * len(axes.get_legend_handles_labels()[1]))
    axes.set_ylim(0, max(1, axes.get_ylim()[1]) / share_below)
    legend(axes, "upper left")


def legend(axes: Axes, place: Any = "best") -> None:
    """Add a legend if any line has a label. Lines that a colour scale explains have none."""
    if axes.get_legend_handles_labels()[1]:
        axes.legend(loc=place)


def log_scale(axes: Axes, name: str, most_ticks: int | None = None) -> None:
    """Make the axis x or y logarithmic, with plain numbers for its labels."""
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    low, high = axis.get_view_interval()
    decades = LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=most_ticks)
    axis.set_major_locator(
        decades if high > 5 * low else MaxNLocator(most_ticks or 5, steps=[1, 2, 5, 10])
    )
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: _tick(value, powers=low < 1e-3 and high > 5 * low))
    )
    axis.set_minor_formatter(NullFormatter())


def _tick(value: float, *, powers: bool) -> str:
    if not powers:
        return f"{value:g}"
    digits, exponent = f"{value:.0e}".split("e")
    return (
        digits if int(exponent) == 0 else f"{digits}e{int(exponent)}".replace("-", "\N{MINUS SIGN}")
    )
