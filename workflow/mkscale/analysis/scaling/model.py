"""The scaling model of one group of runs, with its cross-validated error."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mkscale.analysis.difference import timings_by
from mkscale.analysis.engines import engine_order
from mkscale.analysis.scaling.averaging import Average
from mkscale.analysis.scaling.coverage import covers, extrapolation
from mkscale.analysis.scaling.terms import SIZES, busy_threads, memory_terms, time_terms
from mkscale.analysis.settings import DISTURBED, settings_in

CONFIDENCE = 0.9
DEVIATIONS = 1.645  # of a normal distribution, for that confidence
_FOLDS = 10
# No cell shows what lies beyond the cells, so these are assumptions: the error's standard
# deviation for each doubling outside them, and the margin of a model that no cell could check.
DRIFT = {"samples": 0.05, "chunks": 0.05, "workers": 0.1}
_UNCHECKED = 0.3
_WIDEST = 20  # in logarithms, so that an interval that says nothing does not overflow
_CELL = [*SIZES, "threads", "nodes"]


class Curve:
    """One measure, as a function of a cell's sizes."""

    def __init__(
        self, runs: pd.DataFrame, column: str, terms: Callable[[pd.DataFrame], pd.DataFrame]
    ) -> None:
        self.cells = runs.groupby(_CELL)[column].median().astype(float).reset_index()
        self.column, self._terms = column, terms
        self.average = Average.fit(terms(self.cells), self.cells[column].to_numpy())
        checked = self.cells[_CELL].assign(unseen=self._held_out_forecasts()).dropna()
        repeats = runs.merge(checked)
        ratios = repeats["unseen"] / repeats[column].astype(float)
        errors = (ratios.groupby([repeats[name] for name in _CELL]).median() - 1).abs()
        self.median_error = float(errors.median()) if len(errors) else None
        self.worst_error = float(errors.max()) if len(errors) else None
        missed_by = np.quantile(abs(np.log(ratios)), CONFIDENCE) if len(errors) else 0
        self.margin = max(missed_by, _UNCHECKED / math.sqrt(1 + len(checked)))

    def _held_out_forecasts(self) -> np.ndarray:
        """Of each cell from others. Its repeats leave together, since they are much alike."""
        terms, values = self._terms(self.cells), self.cells[self.column].to_numpy()
        # Shuffled, or a grid's period could put all cells of one setting in one fold.
        folds = np.random.RandomState(0).permutation(len(values)) % _FOLDS
        forecasts = np.full(len(values), np.nan)
        for fold in np.unique(folds) if len(values) > 1 else []:
            kept = folds != fold
            asked = ~kept & covers(self.cells[kept], self.cells)
            forecasts[asked] = Average.fit(terms[kept], values[kept])(terms[asked])
        return forecasts

    @property
    def error(self) -> float:
        """Its margin of error: the share by which it may miss a run in the measured range."""
        return math.expm1(self.margin)

    def middle(self, cells: pd.DataFrame) -> np.ndarray:
        return self.average(self._terms(cells))

    def __call__(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The forecast, and an interval for one run."""
        terms = self._terms(cells)
        beyond = {name: extrapolation(self.cells[name], cells[name]) for name in SIZES}
        at_work = extrapolation(busy_threads(self.cells), busy_threads(cells))
        beyond["workers"] = beyond["workers"].clip(lower=at_work)
        variance = self.average.relative_deviation(terms) ** 2
        for name, drift in DRIFT.items():
            variance += (drift * np.log2(beyond[name].to_numpy())) ** 2
        middle = self.average(terms)
        factor = np.exp(np.sqrt(self.margin**2 + DEVIATIONS**2 * variance).clip(max=_WIDEST))
        ends = {"middle": middle, "low": middle / factor, "high": middle * factor}
        return pd.DataFrame(ends, index=cells.index)

    @property
    def coefficients(self) -> dict[str, float]:
        names = self._terms(self.cells).columns
        return dict(zip(names, self.average.coefficients.tolist(), strict=True))

    def parts(self, cell: pd.DataFrame) -> dict[str, float]:
        """What each term adds to one forecast. Those that no cell tells apart share a name."""
        amounts = self._terms(cell).iloc[0] * self.average.coefficients
        measured = self._terms(self.cells)
        shapes = (measured / measured.max()).dropna(axis=1).round(9)
        twins: dict[bytes, list[str]] = {}
        for name in shapes.columns:
            twins.setdefault(shapes[name].to_numpy().tobytes(), []).append(name)
        found = {
            " or ".join(names) if len(twins) > 1 else "unknown": float(amounts[names].sum())
            for names in twins.values()
        }
        return dict(sorted(found.items(), key=lambda pair: -pair[1]))


class ScalingModel:
    """`runs` differ in nothing but their sizes and nodes."""

    def __init__(self, runs: pd.DataFrame) -> None:
        self.too_large = runs[runs["status"].isin(["timeout", "out_of_memory"])]
        runs = runs[runs["status"] == "ok"]
        self.settings: dict[Any, Any] = runs[series_settings(runs)].iloc[0].dropna().to_dict()
        self.threads = int(runs["threads"].iloc[0])
        self.gpus = max(
            int(self.settings.get("gpus", 0)), int(self.settings.get("device") == "gpu")
        )
        self.time = Curve(runs, "seconds", time_terms)
        self.cells = self.time.cells
        peaks = runs.groupby(_CELL)["peak_memory_bytes"].median().astype(float)
        flags = runs.reindex(columns=["flag"])["flag"].map(str)
        disturbed = flags.str.contains(DISTURBED).groupby([runs[n] for n in _CELL]).any()
        self.measured = (
            timings_by(runs, _CELL).join(peaks).assign(disturbed=disturbed).reset_index()
        )
        weighed = runs[runs["peak_memory_bytes"].fillna(0) > 0]
        self.memory = Curve(weighed, "peak_memory_bytes", memory_terms) if len(weighed) else None

    @property
    def fullest_node(self) -> float:
        """The most workers on a node. Nothing limits them if no run spanned nodes."""
        if self.cells["nodes"].max() == 1:
            return math.inf
        return float(np.ceil(self.cells["workers"] / self.cells["nodes"]).max())

    def placed(self, sizes: pd.DataFrame, cores_per_node: int | None = None) -> pd.DataFrame:
        """With threads and nodes. Nodes are filled as the measured ones were, if there were any."""
        per_node = max(1, cores_per_node // self.threads) if cores_per_node else self.fullest_node
        nodes = (sizes["workers"] / per_node).apply(np.ceil).clip(lower=1).astype(int)
        return sizes[SIZES].assign(threads=self.threads, nodes=nodes)


def series_settings(table: pd.DataFrame) -> list[str]:
    """What the cells of one model, or of one series, share."""
    return settings_in(table, *SIZES, "nodes")


def models_of(runs: pd.DataFrame, fewest_cells: int = 2) -> list[ScalingModel]:
    """One for each stage, engine, device and other setting that has enough cells.

    Fits come first, and among them the one that has the most samples and cells.
    """
    models = [
        ScalingModel(group)
        for _, group in runs.groupby(series_settings(runs), dropna=False, sort=False)
        if len(group[group["status"] == "ok"].drop_duplicates(_CELL)) >= fewest_cells
    ]
    return sorted(models, key=_weight)


def _weight(model: ScalingModel) -> tuple[Any, ...]:
    sizes = -model.cells["samples"].max(), -len(model.cells)
    kind = len(model.cells) == 1, model.settings["stage"] != "fit"
    return *kind, *sizes, engine_order(model.settings["engine"])
