"""The columns that say what was timed, their defaults, and the words for them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from mkscale.csv_files import PARAM
from mkscale.study.axes import AXES, BUILT_IN, Cell

# A record or a table that does not name these keys of `model` is of their defaults.
USUAL_MODEL = {"features": "two_point", "regressor": "polynomial"}
# Cells are comparable when they agree on all of these and the params, but for the one under study.
SETTINGS = [*AXES, "site", "cpu_model", "gpu_model", *USUAL_MODEL]
DISTURBED = "disturbed by other work"  # a flag that conclusions and advice heed
_WORDS = {
    "two_point": "two-point statistics",
    "response": "response features",
    "polynomial": "a polynomial",
    "gp": "a Gaussian process",
}


def default_of(setting: str, otherwise: Any = None) -> Any:
    return USUAL_MODEL.get(setting, getattr(Cell, setting, otherwise))


def model_in_words(features: object, regressor: object) -> str:
    return f"{_WORDS[str(features)]} with {_WORDS[str(regressor)]}"


def params_in(columns: Iterable[Any]) -> list[str]:
    return [name for name in columns if name.startswith(PARAM)]


def settings_in(table: pd.DataFrame, *but: str) -> list[str]:
    """The params come before the two columns of the model, which they may decide."""
    names = [*SETTINGS[: -len(USUAL_MODEL)], *params_in(table), *USUAL_MODEL]
    return [name for name in names if name in table and name not in but]


def has_usual_params(cells: pd.Series) -> pd.Series:
    """Whether the cells of these names have their engines' own values, which no sweep has moved."""
    return ~cells.str.contains(rf"_n\d+_c\d+_w\d+.*_{PARAM}")


def pipeline_in_words(cell: Mapping[str, Any] | pd.Series) -> str:
    """The engine, with its values on the axes under `params`."""
    names = [name for name in params_in(cell.keys()) if pd.notna(cell[name])]
    values = ", ".join(f"{name.removeprefix(PARAM)} {cell[name]}" for name in names)
    return f"{cell['engine']} ({values})" if values else cell["engine"]


def counted(count: Any, plural: str) -> str:
    return f"{int(count):,} {plural.removesuffix('s') if count == 1 else plural}"


def setting_in_words(cell: Mapping[str, Any] | pd.Series) -> str:
    threads = f" of {int(cell['threads'])} threads" * int(cell["threads"] != 1)
    nodes = f" on {int(cell['nodes'])} nodes" * int(cell["nodes"] != 1)
    workers, chunks = (counted(cell[name], name) for name in ("workers", "chunks"))
    return f"{workers}{threads}{nodes} and {chunks}"


def r2_text(r2: float) -> str:
    if pd.isna(r2):
        return "undefined"
    return format(r2, ".3f" if r2 > -10 else ",.0f" if r2 > -1e6 else ".2g")


# Cells of two engines that agree on every other setting.


_PYMKS_CAUSE = (
    "pymks keeps the 2021 study's regression, a penalised solver on unscaled terms, which does "
    "not reach the least-squares fit."
)


def common_settings(cells: pd.DataFrame) -> list[str]:
    """Those that mean the same to every engine."""
    return settings_in(cells, "engine", *USUAL_MODEL, *params_in(cells))


def engine_order(name: str) -> tuple[int, str]:
    """mkscale's own first, which makes `spectral` the one that others are set against."""
    return (BUILT_IN.index(name) if name in BUILT_IN else len(BUILT_IN)), name


def engine_pairs(cells: pd.DataFrame) -> list[pd.DataFrame]:
    """The first engine of each setting, with each other one. A param counts where both have it."""
    groups = (alike for _, alike in cells.groupby(common_settings(cells), dropna=False))
    return [pair for alike in groups if alike["engine"].nunique() > 1 for pair in _pairs(alike)]


def cause_of_poor_accuracy(cells: pd.DataFrame) -> str:
    """Empty unless a cause is known for one of the cells."""
    is_poor = ~(cells["r2"] > cells["r2_volume_fraction"]) & cells["r2_volume_fraction"].notna()
    return _PYMKS_CAUSE if (is_poor & (cells["engine"] == "pymks")).any() else ""


def _pairs(alike: pd.DataFrame) -> Iterator[pd.DataFrame]:
    is_first = alike["engine"] == min(alike["engine"], key=engine_order)
    params, is_usual = alike[params_in(alike)].astype("string"), has_usual_params(alike["cell"])
    for first in alike.index[is_first]:
        agrees = (params == params.loc[first].astype("string")).fillna(True).all(axis=1)
        # Two engines may differ in their own values, which is then what the study compares.
        agrees |= is_usual & is_usual[first]
        for other in alike.index[agrees & ~is_first]:
            yield alike.loc[[first, other]]


NOISY = 0.1  # the variation of repeats above which a cell is marked


def series_settings(table: pd.DataFrame) -> list[str]:
    """What the cells of one model, or of one series, share."""
    return settings_in(table, *SIZES, "nodes")


SIZES = ["samples", "chunks", "workers"]
