"""The columns that say what was timed: their defaults, their words, and matching cells by them."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import pandas as pd

from mkscale.csv_files import PARAM
from mkscale.study.cells import AXES, BUILT_IN, COMMAND, FITTING, NO_MODEL, OWN, Cell

CellRow: TypeAlias = Mapping[str, Any] | pd.Series

USUAL_MODEL = {"features": "two_point", "regressor": "polynomial"}
UNNAMED_MODELS = (OWN, NO_MODEL)  # for which the engine or the stage says all
STAGES = ["fit", "predict", "pca", "label", COMMAND]  # the weightiest first
USUAL_WORK = {"stage": "fit", "engine": "spectral"}  # what `advise` takes from among several
# Cells are comparable when they agree on all of these and the params, but for the one under study.
SETTINGS = [*AXES, "site", "cpu_model", "gpu_model", *USUAL_MODEL]
SIZES = ["samples", "chunks", "workers"]
TIMES = ["median_seconds", "seconds_low", "seconds_high"]
NOISY = 0.1  # the variation of repeats above which a cell is marked
DISTURBED = "disturbed by other work"  # a flag that conclusions and advice heed
_WORDS = {
    "two_point": "two-point statistics",
    "response": "response features",
    "polynomial": "a polynomial",
    "gp": "a Gaussian process",
}
_PYMKS_CAUSE = (
    "pymks keeps the 2021 study's regression, a penalised solver on unscaled terms, which does "
    "not reach the least-squares fit; pymks-lstsq does."
)


def default_of(setting: str, otherwise: Any = None) -> Any:
    return USUAL_MODEL.get(setting, getattr(Cell, setting, otherwise))


def params_in(columns: Iterable[Any]) -> list[str]:
    return [name for name in columns if name.startswith(PARAM)]


def settings_in(table: pd.DataFrame, *but: str) -> list[str]:
    """Return the table's columns of settings, less those named."""
    # The params come before the two columns of the model, which they may decide.
    names = [*SETTINGS[: -len(USUAL_MODEL)], *params_in(table), *USUAL_MODEL]
    return [name for name in names if name in table and name not in but]


def series_settings(table: pd.DataFrame) -> list[str]:
    """Return the settings that the cells of one scaling model, or of one series, share."""
    return settings_in(table, *SIZES, "nodes")


def common_settings(cells: pd.DataFrame) -> list[str]:
    """Return the settings that mean the same to every engine."""
    return settings_in(cells, "engine", *USUAL_MODEL, *params_in(cells))


def varied(cells: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """Return those of the columns that have several values, of which a gap is one."""
    return [name for name in names if cells[name].nunique(dropna=False) > 1]


def with_timing(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["status"] == "ok"]


def with_model(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["stage"].isin(FITTING)]


def is_disturbed(table: pd.DataFrame) -> pd.Series:
    return table["flag"].astype("string").str.contains(DISTURBED, na=False).astype(bool)


def engine_order(name: str) -> tuple[int, str]:
    """Sort mkscale's engines first, which makes `spectral` the one that others are set against."""
    return (list(BUILT_IN).index(name) if name in BUILT_IN else len(BUILT_IN)), name


def engine_pairs(cells: pd.DataFrame) -> list[pd.DataFrame]:
    """Pair the first engine of each setting with each other. A param counts where both have it."""
    pairs = []
    for _, alike in cells.groupby(common_settings(cells), dropna=False):
        if alike["engine"].nunique() == 1:
            continue
        is_first = alike["engine"] == min(alike["engine"], key=engine_order)
        params, is_usual = alike[params_in(alike)].astype("string"), alike["usual_params"]
        for first in alike.index[is_first]:
            agrees = (params == params.loc[first].astype("string")).fillna(True).all(axis=1)
            # Two engines may differ in their own values, which is then what the study compares.
            agrees |= is_usual & is_usual[first]
            pairs += [alike.loc[[first, other]] for other in alike.index[agrees & ~is_first]]
    return pairs


def counted(count: Any, plural: str) -> str:
    return f"{int(count):,} {plural.removesuffix('s') if count == 1 else plural}"


def workers_in_words(cell: CellRow) -> str:
    threads = f" of {int(cell['threads'])} threads" if cell["threads"] != 1 else ""
    return counted(cell["workers"], "workers") + threads


def setting_in_words(cell: CellRow) -> str:
    """Return words such as "4 workers on 2 nodes and 8 chunks"."""
    nodes = f" on {int(cell['nodes'])} nodes" if cell["nodes"] != 1 else ""
    chunks = f" and {counted(cell['chunks'], 'chunks')}" if cell["chunks"] else ""
    return f"{workers_in_words(cell)}{nodes}{chunks}"


def series_in_words(settings: Mapping[Any, Any]) -> str:
    """List the settings that are not at their defaults, as in "plates, fit, threads 2"."""
    bare = ("dataset", "stage", "engine", "cpu_model", "gpu_model")
    phrases = (
        f"{value}" if name in bare else f"{name.removeprefix(PARAM)} {value}"
        for name, value in settings.items()
        if str(value) != str(default_of(name))
        and not (name in USUAL_MODEL and value in UNNAMED_MODELS)
    )
    return ", ".join(dict.fromkeys(phrases))


def params_in_words(cell: CellRow, names: Iterable[str]) -> str:
    given = (name for name in names if pd.notna(cell[name]))
    return ", ".join(f"{name.removeprefix(PARAM)} {cell[name]}" for name in given)


def pipeline_in_words(cell: CellRow) -> str:
    """Return the engine's name, with its values on the axes under `params`."""
    values = params_in_words(cell, params_in(cell.keys()))
    return f"{cell['engine']} ({values})" if values else cell["engine"]


def model_in_words(features: object, regressor: object) -> str:
    """Return a model in words. A regressor that has none here goes by its name."""
    return " with ".join(_WORDS.get(str(name), str(name)) for name in (features, regressor))


def r2_text(r2: float) -> str:
    if pd.isna(r2):
        return "undefined"
    return format(r2, ".3f" if r2 > -10 else ",.0f" if r2 > -1e6 else ".2g")


def cause_of_poor_accuracy(cells: pd.DataFrame) -> str:
    """Return why one of the cells is no better than the volume fraction, or "" if unknown."""
    is_poor = ~(cells["r2"] > cells["r2_volume_fraction"]) & cells["r2_volume_fraction"].notna()
    return _PYMKS_CAUSE if (is_poor & (cells["engine"] == "pymks")).any() else ""
