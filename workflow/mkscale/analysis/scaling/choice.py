"""Which of the possible settings to advise. report/page/advice.js follows the same steps."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mkscale.analysis.difference import cheapest, differences, tied_with_fastest
from mkscale.analysis.scaling.model import ScalingModel
from mkscale.analysis.scaling.terms import SIZES

PLACED = [*SIZES, "nodes"]
_LEAST_MENTIONED = 0.02  # of a gain that is not advised


@dataclass(frozen=True)
class Choice:
    setting: pd.DataFrame  # one of the options
    usual: pd.DataFrame | None = None  # the best that was run, if another is forecast to beat it
    withheld: pd.DataFrame | None = None  # one that the model prefers, by less than its error
    gain: float = 0  # of the model's favourite over the best that was run


def measured_ties(model: ScalingModel, cells: pd.DataFrame) -> pd.DataFrame:
    """Of measured cells of one size. Without repeats, the model's error stands for the noise."""
    return tied_with_fastest(cells, fallback_margin(model, cells))


def fallback_margin(model: ScalingModel, cells: pd.DataFrame) -> float | None:
    return None if cells["repeats"].max() > 1 else 1 + model.time.error


def nearest_cells(measured: pd.DataFrame, samples: int) -> pd.DataFrame:
    """Those of the size nearest to `samples` by ratio, and of two such sizes the larger."""
    sizes = sorted(measured["samples"].unique(), reverse=True)
    nearest = min(sizes, key=lambda size: max(size / samples, samples / size))
    return measured[measured["samples"] == nearest]


def choose(
    model: ScalingModel, options: pd.DataFrame, measured: pd.DataFrame, *, by_cores: bool
) -> Choice:
    """The best of the `measured` cells stands, unless the model's gain exceeds its error.

    `options` are of one size. `by_cores` counts core-seconds in place of seconds.
    """
    samples, margin = int(options["samples"].iloc[0]), 1 + model.time.error
    options = options.assign(
        median_seconds=model.time.middle(options) * (options["workers"] if by_cores else 1),
        peak_memory_bytes=model.memory.middle(options) if model.memory else np.nan,
    )
    carried = options[:0]
    if len(measured) and not by_cores:
        best = cheapest(measured_ties(model, nearest_cells(measured, samples)))
        alike = [best["chunks"], np.floor(best["chunks"] * samples / best["samples"] + 0.5)]
        is_placed_alike = (options[["workers", "nodes"]] == best[["workers", "nodes"]]).all(axis=1)
        carried = options[is_placed_alike & options["chunks"].isin(alike)]
    if carried.empty:
        return Choice(_settled(model, options, margin))
    usual = _settled(model, carried, margin)
    # A forecast does not overrule what was measured at this very size.
    rivals = options[~is_among(options, model.cells, PLACED)]
    if rivals.empty:
        return Choice(usual)
    found = differences(usual.iloc[0], rivals, margin=margin)
    if len(faster := rivals[found["verdict"] == "faster"]):
        setting = _settled(model, faster, margin)
        return Choice(setting, usual, gain=1 / found["ratio"][setting.index].item() - 1)
    favourite, gain = rivals.loc[[found["ratio"].idxmin()]], 1 / found["ratio"].min() - 1
    is_in_doubt = _LEAST_MENTIONED <= gain <= model.time.error
    return Choice(usual, withheld=favourite if is_in_doubt else None, gain=gain)


def is_among(cells: pd.DataFrame, others: pd.DataFrame, names: list[str]) -> np.ndarray:
    return pd.MultiIndex.from_frame(cells[names]).isin(pd.MultiIndex.from_frame(others[names]))


def _settled(model: ScalingModel, options: pd.DataFrame, margin: float) -> pd.DataFrame:
    """The cheapest that ties with the best forecast, and if possible one that was run."""
    tied = tied_with_fastest(options, margin)
    run = tied[is_among(tied, model.cells, ["chunks", "workers", "nodes"])]
    return options.loc[[cheapest(run if len(run) else tied).name]]
