"""The columns that say what was timed, their defaults, and the words for them."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from mkscale.csv_files import PARAM
from mkscale.study.axes import AXES, Cell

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
