"""The drawers' shared parts: results, panels and lines of like cells, and notes."""

import textwrap
from collections.abc import Callable, Iterable, Sequence, Sized
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from mkscale.csv_files import PARAM
from mkscale.io.store import Store
from mkscale.plotting.style import caption, look, panel_grid
from mkscale.study.analysis.columns import (
    TIMES,
    UNNAMED_MODELS,
    USUAL_MODEL,
    engine_order,
    model_in_words,
    settings_in,
)
from mkscale.study.analysis.timings import read_results
from mkscale.study.cells import COMMAND, Cell
from mkscale.study.layout import Layout, Spec, input_of

MOST_PANELS = 16
_MOST_NAMED = 7  # lines, which is as many as there are colours
_SCALE = ListedColormap(colormaps["viridis"](range(230)))  # Its yellow end is too pale for a line.
_COUNTS = {"samples", "chunks", "workers", "threads", "nodes", "gpus"}
_UNFINISHED_MARKERS = {"timeout": "1", "out_of_memory": "+", "failed": "x"}
_WORDING = {"stage": "stage {}", "layout": "{} layout", "memory_limit": "limit {}"}
_WORDING |= {"worker_saturation": "saturation {}", "work_stealing": "stealing {}"}
_WORDING |= {"features": "features {}", "regressor": "regressor {}"}
_Data = TypeVar("_Data", bound=Sized)


class NothingToDraw(Exception):
    """The cells that the figure needs have no result."""


class Results:
    """A drawer's input: the results of its figure's dataset and stage, if it has those."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.layout = spec, Layout(Path(spec["results"]))

    @cached_property
    def cells(self) -> pd.DataFrame:
        return self.own_rows(self.layout.summary)

    @cached_property
    def runs(self) -> pd.DataFrame:
        return self.own_rows(self.layout.runs)

    @cached_property
    def store(self) -> Store:
        return Store(input_of(self.spec, "structures").parent)

    def own_rows(self, path: Path) -> pd.DataFrame:
        """Read one of the study's tables, less the rows of other datasets and stages."""
        table = read_results(path)
        for name in ("dataset", "stage"):
            if self.spec[name]:
                table = table[table[name] == self.spec[name]]
        return table

    def measure(self, cells: pd.DataFrame, column: str) -> pd.DataFrame:
        """Return the cells' medians and ends: a time's interval, or else the range of repeats."""
        if column == "median_seconds":
            return cells[TIMES]
        values = self.runs.groupby("cell")[column].agg(["median", "min", "max"]).loc[cells["cell"]]
        return values / 1e9 if column == "peak_memory_bytes" else values  # in GB

    def captioned(
        self,
        figure: Figure,
        title: str,
        notes: Iterable[str],
        drawn: pd.DataFrame | None = None,
        flag_mark: str = "Hollow",
    ) -> Figure:
        """Add the title and notes, and those on the `drawn` cells' model, machine and flags."""
        notes, scope = list(notes), "all datasets"
        if drawn is not None:
            notes += model_notes(drawn)
            for kind in ("CPU", "GPU"):
                if len(models := drawn[f"{kind.lower()}_model"].dropna().unique()):
                    notes.append(f"{kind}: {', '.join(models)}.")
            if flags := {flag for text in drawn["flag"].dropna() for flag in text.split("; ")}:
                notes.append(f"{flag_mark}: {' or '.join(sorted(flags))}.")
            notes.append(self.untimed_note())
        if self.spec["dataset"]:
            scope = f"{self.spec['dataset']} ({'×'.join(map(str, self.store.grid))})"
        if stage := self.spec["stage"]:
            scope = "commands" if stage == COMMAND else f"{scope}, stage {stage}"
        caption(figure, f"{title}\n{scope}", notes)
        return figure

    def untimed_note(self) -> str:
        counts = self.cells["status"][self.cells["status"] != "ok"].value_counts()
        listed = ", ".join(f"{count} {in_words(str(status))}" for status, count in counts.items())
        return f"Trials without a timing: {listed} (see summary.csv)." if listed else ""


class Lines:
    """The looks of a figure's lines. A legend names a few; among many, colours give the samples."""

    def __init__(self, cells: pd.DataFrame, by: Sequence[str]) -> None:
        """Tell the lines apart `by` these settings, of which `samples` is one."""
        self._by, self._sizes = list(by), sorted(cells["samples"].unique())
        self.are_many = len(self._sizes) > 1 and len(split(cells, by)) > _MOST_NAMED
        self._named = [name for name in by if name != "samples" or not self.are_many]
        # A line's place among these names gives it the same look in every panel.
        parts = split(cells, self._named) if self._named else [cells]
        self._names = [describe(part, self._named) for part in parts]
        self._scale = ScalarMappable(LogNorm(self._sizes[0], self._sizes[-1]), _SCALE)

    def draw(
        self,
        axes: Axes,
        panel: pd.DataFrame,
        axis: str,
        values: Callable[[pd.DataFrame], pd.DataFrame],
        remark: Callable[[pd.DataFrame], str] = lambda line: "",
    ) -> None:
        """Draw each line's `values` along `axis`, and mark its cells that have none."""
        for row, line in enumerate(split(panel, self._by)):
            style = self.style(axes, line, remark(line))
            error_line(axes, line, axis, values(line), **style)
            mark_unfinished(axes, line, axis, row, style["color"])

    def style(self, axes: Axes, line: pd.DataFrame, remark: str) -> dict[str, Any]:
        """Return a line's look and label. The `remark` follows its name, where there is room."""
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
        least, *between, most = np.geomspace(self._sizes[0], self._sizes[-1], 5)
        ticks = sorted({least, *(float(f"{size:.2g}") for size in between), most})
        bar = figure.colorbar(
            self._scale, ax=figure.axes, label=label, ticks=ticks, format="{x:,.10g}", aspect=30
        )
        bar.ax.yaxis.set_minor_locator(NullLocator())


def needed(data: _Data) -> _Data:
    """Return the data, or give the figure up if there is none."""
    if not len(data):
        raise NothingToDraw
    return data


def comparable(cells: pd.DataFrame, *varied: str) -> pd.DataFrame:
    """Return the tried cells that differ from others in each of `varied`, and in nothing else."""
    cells = tried(cells)
    groups = cells.groupby(settings_in(cells, *varied), dropna=False)
    kept = cells[(groups[list(varied)].transform("nunique") > 1).all(axis=1)]
    return needed(kept).sort_values(list(varied))


def tried(cells: pd.DataFrame) -> pd.DataFrame:
    """Drop the skipped cells. A failed one names no hardware, so it is given the commonest."""
    cells = cells[cells["status"] != "skipped"]
    for _, alike in cells.groupby("device"):
        for name in ("cpu_model", "gpu_model"):
            if len(commonest := alike[name].mode()):
                cells = cells.fillna({name: pd.Series(commonest.iloc[0], alike.index)})
    return cells


def split(cells: pd.DataFrame, by: Sequence[str]) -> list[pd.DataFrame]:
    """Group the cells by these settings, with the engines and numbers in their natural order."""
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
    """Keep the parts of the most samples, in order. More would be unreadable, and fill memory."""
    largest = sorted(range(len(parts)), key=lambda index: -parts[index]["samples"].max())[:count]
    return [parts[index] for index in sorted(largest)]


def grid(cells: pd.DataFrame, *within: str) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """Make a titled panel for each combination of the settings that do not vary `within` one."""
    by = settings_in(cells, *within)
    parts, shown = at_most(split(cells, by), MOST_PANELS), shown_settings(cells, by)
    figure, every = panel_grid(len(parts))
    for axes, part in zip(every, parts, strict=True):
        axes.set_title(textwrap.fill(describe(part, shown), 48))
    if note := left_out_note(parts, cells):
        figure.supylabel(note, fontsize=7, color="0.3")
    return figure, list(zip(every, parts, strict=True))


def rows(count: int, columns: int) -> tuple[Figure, list[list[Axes]]]:
    """Make a figure with `count` rows of untitled panels."""
    figure, every = panel_grid(count * columns, columns)
    return figure, [every[start : start + columns] for start in range(0, len(every), columns)]


def error_line(
    axes: Axes,
    line: pd.DataFrame,
    axis: str,
    values: pd.DataFrame,
    *,
    sideways: bool = False,
    **style: Any,
) -> None:
    """Draw the three columns of `values` as middles, lows and highs. Flagged cells are hollow."""
    middle, low, high = values.to_numpy(float, na_value=np.nan).T
    x, y = (middle, line[axis].to_numpy()) if sideways else (line[axis].to_numpy(), middle)
    errors: dict[str, Any] = {"xerr" if sideways else "yerr": np.abs([middle - low, high - middle])}
    axes.errorbar(x, y, **errors, **style)
    flagged = line["flag"].notna().to_numpy()
    hollow: dict[str, Any] = {name: style.get(name) for name in ("color", "marker", "markersize")}
    axes.plot(x[flagged], y[flagged], linestyle="", zorder=3, markerfacecolor="white", **hollow)


def mark_unfinished(axes: Axes, line: pd.DataFrame, axis: str, row: int, colour: Any) -> None:
    """Mark the cells without a timing along the foot of the panel, in a row for each line."""
    for status, marker in _UNFINISHED_MARKERS.items():
        if len(places := line.loc[line["status"] == status, axis].to_numpy(float)):
            style: dict[str, Any] = {"marker": marker, "ms": 8, "mew": 1.6, "linestyle": ""}
            heights, foot = [0.04 + 0.06 * (row % 7)] * len(places), axes.get_xaxis_transform()
            axes.plot(places, heights, transform=foot, color=colour, gid=status, **style)
            label = f"{in_words(status)} (no value)"
            if label not in axes.get_legend_handles_labels()[1]:
                axes.plot([], [], color="black", label=label, **style)


def shown_settings(cells: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Return the settings worth naming: not what the title or the notes say, and no default."""
    shown = []
    for name in names:
        is_said = name in ("dataset", "stage", "cpu_model", "gpu_model", *USUAL_MODEL)
        is_usual = pd.isna(value := cells[name].iloc[0]) or value == getattr(Cell, name, None)
        # The engine's name already says that a model is the user's own.
        values = cells[name]
        if name in USUAL_MODEL:
            values = values[~values.isin(UNNAMED_MODELS)]
        if values.nunique(dropna=False) > 1 or not (is_said or is_usual):
            shown.append(name)
    return shown


def describe(cells: pd.DataFrame, names: Sequence[str]) -> str:
    """Put these settings of the first cell into words."""
    first = {name: cells[name].iloc[0] for name in names}  # a whole row would turn counts to floats
    said = [name for name in names if pd.notna(first[name])]
    said = [name for name in said if not (name in USUAL_MODEL and first[name] in UNNAMED_MODELS)]
    said = [name for name in said if name != "chunks" or first[name]]  # A command has none.
    return ", ".join(dict.fromkeys(phrase(name, first[name]) for name in said))


def phrase(name: str, value: Any) -> str:
    if name in _COUNTS:
        noun = (name.removesuffix("s") if value == 1 else name).replace("gpu", "GPU")
        # Only the figures that divide the workers by the GPUs have them as floats.
        is_per_gpu = name == "workers" and isinstance(value, float)
        return f"{value:,.10g} {noun}{' per GPU' if is_per_gpu else ''}"
    if name.startswith(PARAM):
        return f"{name.removeprefix(PARAM)} {value if len(value) <= 40 else f'…{value[-39:]}'}"
    return _WORDING.get(name, "{}").format(value)


def in_words(status: str) -> str:
    return status.replace("_", " ")


def model_notes(drawn: pd.DataFrame) -> list[str]:
    """Name the cells' models, but for the default one and a user's own."""
    counts, notes = drawn.groupby(list(USUAL_MODEL)).size(), []
    for model, count in zip(counts.index, counts, strict=True):
        if model != tuple(USUAL_MODEL.values()) and model[0] not in UNNAMED_MODELS:
            share = f" of {count} of these trials" if len(counts) > 1 else ""
            notes.append(f"Model{share}: {model_in_words(*model)}.")
    return notes


def interval_note(drawn: pd.DataFrame) -> str:
    if (levels := drawn["confidence"].dropna()).empty:
        return "One repeat each, so no error bars." if drawn["median_seconds"].notna().any() else ""
    least = "at least " if levels.nunique() > 1 else ""
    return f"Medians of repeats; bars from {least}{levels.min():.0%} confidence intervals."


def left_out_note(drawn: Sequence[pd.DataFrame], cells: pd.DataFrame) -> str:
    count = len(set(cells["cell"]).difference(*(part["cell"] for part in drawn)))
    return f"For lack of room, {count:,} smaller trials are only in summary.csv." if count else ""
