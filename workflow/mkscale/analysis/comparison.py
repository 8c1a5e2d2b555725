"""The cells of two studies, each against its match."""

import numpy as np
import pandas as pd
from scipy import stats

from mkscale.analysis.timings import settings_in

CONFIDENCE = 0.95  # that all the intervals hold together
_MACHINE = ["site", "cpu_model", "gpu_model"]
REGRESSIONS = ("slower", "less accurate", "no longer finishes")
_POOLED_FREEDOM = 20  # how far the other cells' noise steadies one cell's estimate
_LEAST_CELLS = 5  # for the differences between cells to say anything
_DOUBT = 1.5  # what the differences may multiply the variance by, even if they all point one way
_MIRRORED = 8  # one side holds half of the variance, and the smaller side of a few cells much less
_MEMORY_GROWTH = 1.25
_EXACT, _ERROR_GROWTH, _R2_LOSS = 1e-4, 3, 0.01


def matching_keys(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """The settings of both, less those that only say where a study ran."""
    keys = [name for name in settings_in(old) if name in new]
    plain = [name for name in keys if name not in _MACHINE]

    def tells_apart(name: str) -> bool:
        groups = (runs.groupby(plain, dropna=False)[name] for runs in (old, new))
        return any(group.nunique().max() > 1 for group in groups)

    return [name for name in keys if name in plain or tells_apart(name)]


def compared(old: pd.DataFrame, new: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """A row for each cell of either study, with the `ratio` of new time to old, and `findings`."""
    keys = matching_keys(old, new)
    before, after = (_cells(runs, keys) for runs in (old, new))
    cells = before.merge(after, how="outer", on=keys, suffixes=("_old", "_new"))
    cells["ratio"] = cells["seconds_new"] / cells["seconds_old"]
    cells["memory_ratio"] = cells["memory_new"] / cells["memory_old"].replace(0, np.nan)
    factor = _interval_factors(cells[cells["ratio"].notna()])
    cells["ratio_low"], cells["ratio_high"] = cells["ratio"] / factor, cells["ratio"] * factor
    # Predictions that are not finite leave no R², but the other measures of accuracy.
    others = cells[["error_most_new", "baseline_new"]]
    unscored = cells["r2_most_new"].isna() & others.notna().any(axis=1)
    # A model that explains nothing has an R² that changes wildly from run to run.
    lost_r2 = (cells["r2_least_old"] > 0) & (
        unscored | (cells["r2_most_new"] < cells["r2_least_old"] - _R2_LOSS)
    )
    allowed = (_ERROR_GROWTH * cells["error_most_old"]).clip(lower=_EXACT)
    found = {
        "slower": (cells["ratio_low"] > 1) & (cells["ratio"] > 1 + threshold),
        "faster": (cells["ratio_high"] < 1) & (cells["ratio"] < 1 / (1 + threshold)),
        "less accurate": lost_r2 | (cells["error_least_new"] > allowed),
        "no longer finishes": cells["seconds_old"].notna()
        & (cells["broken_new"] > cells["broken_old"]),
        "more memory": cells["memory_ratio"] > _MEMORY_GROWTH,
    }
    cells["findings"] = [[name for name in found if found[name][row]] for row in cells.index]
    return cells


def _cells(runs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    broken = ~runs["status"].isin(["ok", "skipped", "untimed"])
    groups = runs.assign(log=np.log(runs["seconds"]), broken=broken).groupby(keys, dropna=False)
    cells = groups.agg(
        broken=("broken", "mean"),
        repeats=("seconds", "count"),
        seconds=("seconds", "median"),
        variance=("log", "var"),
        memory=("peak_memory_bytes", "median"),
        r2_least=("r2", "min"),
        r2_most=("r2", "max"),
        baseline=("r2_volume_fraction", "max"),
        error_least=("singular_value_error", "min"),
        error_most=("singular_value_error", "max"),
    ).reset_index()
    return cells.astype({name: "string" for name in keys if runs[name].dtype.kind != "i"})


def _interval_factors(cells: pd.DataFrame) -> pd.Series:
    """Repeats share their job's luck, so their own spread is too small a measure of the noise.

    A job as a whole is taken to vary as much as a repeat within it does, or as much as the
    cells' ratios differ from each other, whichever is more. But real changes differ too, so
    that counts only as far as the ratios stray in both directions, as noise does.
    """
    counts = cells[["repeats_old", "repeats_new"]].to_numpy(float)
    within, freedom = _repeat_variances(cells[["variance_old", "variance_new"]], counts - 1)
    variance = within * np.sum(1 + np.pi / 2 / counts, axis=1)  # a median's is π/2 of a mean's
    if len(cells) >= _LEAST_CELLS:
        logs = np.log(cells["ratio"].to_numpy())
        both_ways = min(np.mean(logs.clip(max=0) ** 2), np.mean(logs.clip(min=0) ** 2))
        ceiling = np.maximum(_DOUBT * variance, _MIRRORED * both_ways)  # NaN without repeats
        variance = np.fmax(variance, np.fmin(_robust_deviation(logs) ** 2, ceiling))
        freedom = np.where(freedom > 0, freedom, len(cells) / 2)
    quantile = stats.t.isf((1 - CONFIDENCE) / 2 / max(1, len(cells)), freedom)  # Bonferroni
    return pd.Series(np.exp(quantile * np.sqrt(variance)), cells.index)


def _repeat_variances(variances: pd.DataFrame, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's own, drawn toward that of a typical cell; and their degrees of freedom."""
    squares, own = np.sum(variances.fillna(0).to_numpy() * counts, axis=1), counts.sum(axis=1)
    if not (repeated := own > 0).any():
        return np.full(len(own), np.nan), own
    typical = np.median(squares[repeated] / stats.chi2.median(own[repeated]))
    borrowed = np.minimum(_POOLED_FREEDOM, own.sum() - own)
    return (squares + borrowed * typical) / (own + borrowed), own + borrowed


def _robust_deviation(values: np.ndarray) -> float:
    """Rousseeuw and Croux's Qn, which a real change in up to half of the cells hardly moves."""
    first, second = np.triu_indices(len(values := values[:: 1 + len(values) // 2000]), 1)
    return float(2.219 * np.quantile(abs(values[first] - values[second]), 0.25))
