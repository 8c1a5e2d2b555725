"""Splitting cells into panels and lines, so that only like is drawn with like."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.analysis.runs import SETTINGS
from mkscale.report.style import panel_grid
from mkscale.study.axes import Cell

_COUNTS = {"samples", "chunks", "workers", "threads", "nodes", "gpus"}
_WORDING = {"stage": "stage {}", "layout": "{} layout", "memory_limit": "limit {}"}


class NothingToDraw(Exception):
    """The cells that the figure needs have no timing."""


def comparable(cells: pd.DataFrame, *varied: str) -> pd.DataFrame:
    """The timed cells that differ from others in each of `varied`, and in nothing else."""
    timed = cells[cells["status"] == "ok"]
    groups = timed.groupby(other_settings(*varied), dropna=False)
    kept = timed[(groups[list(varied)].transform("nunique") > 1).all(axis=1)]
    if kept.empty:
        raise NothingToDraw
    return kept.sort_values(list(varied))


def other_settings(*taken: str) -> list[str]:
    return [name for name in SETTINGS if name not in taken]


def split(cells: pd.DataFrame, by: Sequence[str]) -> list[pd.DataFrame]:
    # Ours first, then the baseline.
    ordered = cells.sort_values(
        list(by), ascending=[name != "engine" for name in by], kind="stable"
    )
    return [part for _, part in ordered.groupby(list(by), dropna=False, sort=False)]


def panels(cells: pd.DataFrame, *within: str) -> tuple[Figure, Iterator[tuple[Axes, pd.DataFrame]]]:
    """A titled panel for each combination of the settings that are not `within` one."""
    by = other_settings(*within)
    parts = split(cells, by)
    figure, grid = panel_grid(len(parts))
    for axes, part in zip(grid, parts, strict=True):
        axes.set_title(describe(part, shown_settings(cells, by)), wrap=True)
    return figure, zip(grid, parts, strict=True)


def shown_settings(cells: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those worth naming: not what the title or the notes say, and not a default."""
    shown = []
    for name in names:
        value = cells[name].iloc[0]
        default = getattr(Cell, name, None)
        usual = name in ("dataset", "stage", "cpu_model") or pd.isna(value) or value == default
        if cells[name].nunique(dropna=False) > 1 or not usual:
            shown.append(name)
    return shown


def describe(cells: pd.DataFrame, names: Sequence[str]) -> str:
    first = cells.iloc[0]
    return ", ".join(phrase(name, first[name]) for name in names if pd.notna(first[name]))


def phrase(name: str, value: Any) -> str:
    if name in _COUNTS:
        return f"{value:,} {name.removesuffix('s') if value == 1 else name}"
    return _WORDING.get(name, "{}").format(value)


def footnotes(drawn: pd.DataFrame, cells: pd.DataFrame, flag_mark: str = "Hollow") -> list[str]:
    """The machine, what is flagged, and what is missing."""
    notes = [f"CPU: {', '.join(drawn['cpu_model'].dropna().unique())}."]
    if flags := sorted(drawn["flag"].dropna().unique()):
        notes.append(f"{flag_mark}: {' or '.join(flags)}.")
    return [*notes, untimed_note(cells)]


def untimed_note(cells: pd.DataFrame) -> str:
    counts = cells["status"][cells["status"] != "ok"].value_counts()
    listed = ", ".join(f"{count} {status}".replace("_", " ") for status, count in counts.items())
    return f"Cells without a timing: {listed} (see summary.csv)." if listed else ""


def interval_note(drawn: pd.DataFrame) -> str:
    levels = drawn["confidence"].dropna()
    if levels.empty:
        return "One repeat each, so no error bars."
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
    axes.plot(x[flagged], y[flagged], linestyle="", zorder=3, **hollow)
