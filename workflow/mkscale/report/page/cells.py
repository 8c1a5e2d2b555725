"""The page's table of timed cells."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from mkscale.analysis.scaling.terms import SIZES
from mkscale.analysis.scaling.wording import subject
from mkscale.analysis.settings import USUAL_MODEL, counted, r2_text, settings_in
from mkscale.analysis.summary import NOISY
from mkscale.medians import CONFIDENCE

_ALWAYS = ("stage", "engine", "samples", "chunks", "workers")


@dataclass(frozen=True)
class Row:
    cell: str
    shown: list[str]
    flags: str
    diagnosis: str


@dataclass(frozen=True)
class CellTable:
    headers: list[str]
    rows: list[Row]


def telling_settings(timed: pd.DataFrame) -> list[str]:
    """The engine and the params say which model it is, so its two columns are left out."""
    names = settings_in(timed, *USUAL_MODEL)
    return [name for name in names if name in _ALWAYS or timed[name].nunique(dropna=False) > 1]


def cell_label(cell: pd.Series, names: list[str]) -> str:
    others = subject(cell[[name for name in names if name not in SIZES]].dropna().to_dict())
    return ", ".join([others, *(counted(cell[name], name) for name in SIZES)])


def cell_table(timed: pd.DataFrame) -> CellTable:
    """`timed` has the columns of the summary and of the traces. An empty column is dropped."""
    cells = timed.to_dict("records")
    columns = {
        name.replace("_", " "): _texts(timed[name], "{}") for name in telling_settings(timed)
    }
    columns |= {
        "seconds": _texts(timed["median_seconds"], "{:.3g}"),
        "interval": [_interval(cell) for cell in cells],
        "repeats": _texts(timed["repeats"], "{}"),
        "speed-up": _texts(timed["speedup"], "{:.2f}"),
        "efficiency": _texts(timed["efficiency"], "{:.0%}"),
        "peak GB": _texts(timed["peak_memory_bytes"] / 1e9, "{:.3g}"),
        "R²": ["" if pd.isna(r2) else r2_text(r2) for r2 in timed["r2"]],
        "MAE": _texts(timed["mae"], "{:.4g}"),
        "PCA error": _texts(timed["singular_value_error"], "{:.2g}"),
        "foreign load": _texts(timed["foreign_load"], "{:.0%}"),
    }
    columns = {header: texts for header, texts in columns.items() if any(texts)}
    diagnoses = _texts(timed["diagnosis"], "{}")
    rows = [
        Row(cell["cell"], [texts[row] for texts in columns.values()], _flags(cell), diagnoses[row])
        for row, cell in enumerate(cells)
    ]
    return CellTable(list(columns), rows)


def _texts(values: pd.Series, form: str) -> list[str]:
    return ["" if pd.isna(value) else form.format(value) for value in values]


def _interval(cell: dict[Any, Any]) -> str:
    if pd.isna(cell["confidence"]):
        return ""
    level = min(CONFIDENCE, cell["confidence"])
    return f"{cell['seconds_low']:.3g} to {cell['seconds_high']:.3g} ({level:.0%})"


def _flags(cell: dict[Any, Any]) -> str:
    flags = ["noisy"] if cell["variation"] > NOISY else []
    flags += [cell["flag"]] if pd.notna(cell["flag"]) else []
    return f"Flagged: {'; '.join(flags)}." if flags else ""
