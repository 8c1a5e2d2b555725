"""Splitting cells into panels and lines, so that only like is drawn with like."""

import itertools
import textwrap
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from mkscale.csv_files import PARAM, read_table
from mkscale.io.store import Store
from mkscale.plotting.style import look, panel_grid
from mkscale.study.analysis.columns import USUAL_MODEL, engine_order, model_in_words, settings_in
from mkscale.study.axes import OWN, Cell
from mkscale.study.layout import Layout, Spec, input_of

MOST_PANELS = 16
_COUNTS = {"samples", "chunks", "workers", "threads", "nodes", "gpus"}
_UNFINISHED_MARKERS = {"timeout": "1", "out_of_memory": "+", "failed": "x"}
_WORDING = {"stage": "stage {}", "layout": "{} layout", "memory_limit": "limit {}"}
_WORDING |= {"worker_saturation": "saturation {}", "work_stealing": "stealing {}"}
_WORDING |= {"features": "features {}", "regressor": "regressor {}"}


class NothingToDraw(Exception):
    """The cells that the figure needs have no result."""


def comparable(cells: pd.DataFrame, *varied: str) -> pd.DataFrame:
    """The cells that were tried, and differ from others in each of `varied` and nothing else."""
    cells = tried(cells)
    groups = cells.groupby(settings_in(cells, *varied), dropna=False)
    kept = cells[(groups[list(varied)].transform("nunique") > 1).all(axis=1)]
    if kept.empty:
        raise NothingToDraw
    return kept.sort_values(list(varied))


def tried(cells: pd.DataFrame) -> pd.DataFrame:
    """A failed cell names no hardware, so it is drawn with the commonest."""
    cells = cells[cells["status"] != "skipped"]
    for name, (_, like) in itertools.product(["cpu_model", "gpu_model"], cells.groupby("device")):
        if not (usual := like[name].mode()).empty:
            cells = cells.fillna({name: pd.Series(usual.iloc[0], like.index)})
    return cells


def split(cells: pd.DataFrame, by: Sequence[str]) -> list[pd.DataFrame]:
    ordered = cells.sort_values(list(by), key=_sort_key, kind="stable")
    return [part for _, part in ordered.groupby(list(by), dropna=False, sort=False)]


def _sort_key(column: pd.Series) -> pd.Series:
    if column.name == "engine":
        return column.map(sorted(column.unique(), key=engine_order).index)
    if str(column.name).startswith(PARAM):
        numbers = pd.to_numeric(column, errors="coerce")
        return numbers if numbers.count() == column.count() else column
    return column


def at_most(parts: list[pd.DataFrame], count: int) -> list[pd.DataFrame]:
    """Those of the most samples, in their order. More would be unreadable, and fill the memory."""
    largest = sorted(range(len(parts)), key=lambda index: -parts[index]["samples"].max())[:count]
    return [parts[index] for index in sorted(largest)]


def left_out_note(drawn: Sequence[pd.DataFrame], cells: pd.DataFrame) -> str:
    count = len(set(cells["cell"]).difference(*(part["cell"] for part in drawn)))
    return f"For lack of room, {count:,} smaller cells are only in summary.csv." if count else ""


def panels(cells: pd.DataFrame, *within: str) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A titled panel for each combination of the settings that are not `within` one."""
    by = settings_in(cells, *within)
    parts = at_most(split(cells, by), MOST_PANELS)
    figure, grid = panel_grid(len(parts))
    for axes, part in zip(grid, parts, strict=True):
        axes.set_title(textwrap.fill(describe(part, shown_settings(cells, by)), 48))
    if note := left_out_note(parts, cells):
        figure.supylabel(note, fontsize=7, color="0.3")
    return figure, list(zip(grid, parts, strict=True))


def shown_settings(cells: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those worth naming: not what the title or the notes say, and not a default."""
    shown = []
    for name in names:
        value = cells[name].iloc[0]
        default = getattr(Cell, name, None)
        usual = (
            name in ("dataset", "stage", "cpu_model", "gpu_model", *USUAL_MODEL)
            or pd.isna(value)
            or value == default
        )
        # The engine's name already says that a model is the user's own.
        values = cells[name][cells[name] != OWN] if name in USUAL_MODEL else cells[name]
        if values.nunique(dropna=False) > 1 or not usual:
            shown.append(name)
    return shown


def describe(cells: pd.DataFrame, names: Sequence[str]) -> str:
    first = {name: cells[name].iloc[0] for name in names}  # a whole row would turn counts to floats
    said = [name for name in names if pd.notna(first[name])]
    said = [name for name in said if not (name in USUAL_MODEL and first[name] == OWN)]
    return ", ".join(dict.fromkeys(phrase(name, first[name]) for name in said))


def phrase(name: str, value: Any) -> str:
    if name in _COUNTS:
        noun = (name.removesuffix("s") if value == 1 else name).replace("gpu", "GPU")
        # Only the figures that divide the workers by the GPUs have them as floats.
        return f"{value:,.10g} {noun}" + " per GPU" * (
            name == "workers" and isinstance(value, float)
        )
    if name.startswith(PARAM):
        return f"{name.removeprefix(PARAM)} {value if len(value) <= 40 else f'…{value[-39:]}'}"
    return _WORDING.get(name, "{}").format(value)


def footnotes(drawn: pd.DataFrame, cells: pd.DataFrame, flag_mark: str = "Hollow") -> list[str]:
    """The model, the machine, what is flagged, and what is missing."""
    hardware = {kind: drawn[f"{kind.lower()}_model"].dropna().unique() for kind in ("CPU", "GPU")}
    notes = model_notes(drawn)
    notes += [f"{kind}: {', '.join(models)}." for kind, models in hardware.items() if len(models)]
    if flags := sorted({flag for text in drawn["flag"].dropna() for flag in text.split("; ")}):
        notes.append(f"{flag_mark}: {' or '.join(flags)}.")
    return [*notes, untimed_note(cells)]


def model_notes(drawn: pd.DataFrame) -> list[str]:
    """The default model goes without saying."""
    counts = drawn.groupby(list(USUAL_MODEL)).size()
    return [
        f"Model{f' of {count} of these cells' * (len(counts) > 1)}: {model_in_words(*model)}."
        for model, count in zip(counts.index, counts, strict=True)
        if model not in (tuple(USUAL_MODEL.values()), (OWN, OWN))
    ]


def untimed_note(cells: pd.DataFrame) -> str:
    counts = cells["status"][cells["status"] != "ok"].value_counts()
    listed = ", ".join(f"{count} {in_words(str(status))}" for status, count in counts.items())
    return f"Cells without a timing: {listed} (see summary.csv)." if listed else ""


def interval_note(drawn: pd.DataFrame) -> str:
    levels = drawn["confidence"].dropna()
    if levels.empty:
        return "One repeat each, so no error bars." if drawn["median_seconds"].notna().any() else ""
    least = "at least " if levels.nunique() > 1 else ""
    return f"Medians of repeats; bars from {least}{levels.min():.0%} confidence intervals."


def error_line(
    axes: Axes,
    places: pd.Series,
    values: pd.DataFrame,
    flags: pd.Series,
    *,
    sideways: bool = False,
    **style: Any,
) -> None:
    """`values` has the columns middle, low and high, in that order. Flagged points are hollow."""
    middle, low, high = values.to_numpy(float, na_value=np.nan).T
    x, y = (middle, places.to_numpy()) if sideways else (places.to_numpy(), middle)
    errors: dict[str, Any] = {"xerr" if sideways else "yerr": np.abs([middle - low, high - middle])}
    axes.errorbar(x, y, **errors, **style)
    flagged = flags.notna().to_numpy()
    hollow = {"color": style["color"], "marker": style["marker"], "markerfacecolor": "white"}
    hollow["markersize"] = style.get("markersize")
    axes.plot(x[flagged], y[flagged], linestyle="", zorder=3, **hollow)


def mark_unfinished(axes: Axes, line: pd.DataFrame, axis: str, row: int, colour: Any) -> None:
    """Cells without a timing go along the foot of the panel, in a row for each line."""
    for status, marker in _UNFINISHED_MARKERS.items():
        places = line.loc[line["status"] == status, axis].to_numpy(float)
        if not len(places):
            continue
        style: dict[str, Any] = {"marker": marker, "ms": 8, "mew": 1.6, "linestyle": ""}
        heights = [0.04 + 0.06 * (row % 7)] * len(places)
        foot = axes.get_xaxis_transform()
        axes.plot(places, heights, transform=foot, color=colour, gid=status, **style)
        label = f"{in_words(status)} (no value)"
        if label not in axes.get_legend_handles_labels()[1]:
            axes.plot([], [], color="black", label=label, **style)


def in_words(status: str) -> str:
    return status.replace("_", " ")


# The colours, markers and legend of a figure's lines, however many sample counts it has.


_MOST_NAMED = 7  # as many as there are colours
_SCALE = ListedColormap(colormaps["viridis"](range(230)))  # Its yellow end is too pale for a line.


class Lines:
    """A few lines are named in a legend. Among many, a colour scale gives the samples."""

    def __init__(self, cells: pd.DataFrame, by: Sequence[str]) -> None:
        """`by` has the settings that tell the lines apart, `samples` among them."""
        self.by, self._sizes = list(by), sorted(cells["samples"].unique())
        self.are_many = len(self._sizes) > 1 and len(split(cells, by)) > _MOST_NAMED
        self._named = [name for name in by if name != "samples" or not self.are_many]
        parts = split(cells, self._named) if self._named else [cells]
        self._names = [describe(part, self._named) for part in parts]
        self._scale = ScalarMappable(LogNorm(self._sizes[0], self._sizes[-1]), _SCALE)

    def style(self, axes: Axes, line: pd.DataFrame, remark: str = "") -> dict[str, Any]:
        """With a label. The `remark` follows the line's name, where there is room for it."""
        name = describe(line, self._named)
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


# What a figure may read.


class Results:
    """The results of the dataset and the stage that a figure is about, where it is about one."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @cached_property
    def cells(self) -> pd.DataFrame:
        return self._own_rows(self._layout.summary)

    @cached_property
    def runs(self) -> pd.DataFrame:
        return self._own_rows(self._layout.runs)

    @cached_property
    def scaling(self) -> pd.DataFrame:
        return self._own_rows(self._layout.scaling)

    @cached_property
    def store(self) -> Store:
        return Store(input_of(self.spec, "structures").parent)

    @cached_property
    def profile(self) -> pd.DataFrame:
        return read_table(self._layout.profile)

    @cached_property
    def traces(self) -> pd.DataFrame:
        return read_table(self._layout.traces)

    def spread(self, cells: pd.DataFrame, column: str) -> pd.DataFrame:
        """The median, least and greatest of each cell's repeats."""
        values = self.runs.groupby("cell")[column].agg(["median", "min", "max"])
        return values.loc[cells["cell"]]

    def holdout(self, cell: str) -> pd.DataFrame:
        return pd.read_csv(self._layout.holdout(cell))

    def title(self, subject: str) -> str:
        stage = f", stage {self.spec['stage']}" if self.spec["stage"] else ""
        if not self.spec["dataset"]:
            return f"{subject}\nall datasets{stage}"
        grid = "×".join(map(str, self.store.grid))
        return f"{subject}\n{self.spec['dataset']} ({grid}){stage}"

    def _own_rows(self, path: Path) -> pd.DataFrame:
        table = read_table(path)
        for name in ("dataset", "stage"):
            table = table[table[name] == self.spec[name]] if self.spec[name] else table
        return table

    @property
    def _layout(self) -> Layout:
        return Layout(Path(self.spec["results"]))
