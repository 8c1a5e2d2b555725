"""Cells of two engines that agree on every other setting."""

from collections.abc import Iterator

import pandas as pd

from mkscale.analysis.settings import USUAL_MODEL, has_usual_params, params_in, settings_in
from mkscale.factory_names import BUILT_IN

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
