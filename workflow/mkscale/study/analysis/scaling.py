"""The scaling model of one group of runs, with its cross-validated error."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mkscale.study.analysis.columns import (
    DISTURBED,
    SIZES,
    engine_order,
    series_settings,
)
from mkscale.study.analysis.comparison import timings_by

# The parts that a run's time and peak memory are sums of.


# It grows with the square of the size, so noise taken for it would ruin a far forecast.
DOUBTFUL = {"large chunks"}


def time_terms(cells: pd.DataFrame) -> pd.DataFrame:
    samples, chunks, workers = (cells[name].astype(float) for name in SIZES)
    waves, size = np.ceil(chunks / (workers * cells["threads"])), samples / chunks
    terms = {
        "fixed": 1.0,
        "serial": samples,
        "shared": samples / busy_threads(cells),
        "waves": waves * size,
        "per wave": waves,
        "per chunk": chunks,
        "communication": np.log2(np.minimum(chunks, workers)),
        "per worker": workers,
        "between nodes": np.log2(cells["nodes"].astype(float)),
        "large chunks": waves * size**2,
    }
    return pd.DataFrame(terms)


def memory_terms(cells: pd.DataFrame) -> pd.DataFrame:
    samples, chunks, workers = (cells[name].astype(float) for name in SIZES)
    terms = {
        "fixed": 1.0,
        "per worker": workers,
        "per sample": samples,
        "chunks in work": samples / chunks * busy_threads(cells),
        "per chunk": chunks,
    }
    return pd.DataFrame(terms)


def busy_threads(cells: pd.DataFrame) -> pd.Series:
    return cells["chunks"].clip(upper=cells["workers"] * cells["threads"]).astype(float)


# A positive sum of terms, averaged over every choice of terms that the measurements allow.
#
# A few cells rarely tell all terms apart. One best fit would hide that; the average keeps it as
# uncertainty, which grows wherever the choices disagree.


_LEAST_NOISE = 0.03  # counts as one more cell's misfit, so that no fit passes for perfect
_DOUBT = 4.0  # the log of the odds against a doubtful term


@dataclass(frozen=True)
class Average:
    coefficients: np.ndarray
    covariance: np.ndarray

    @classmethod
    def fit(cls, terms: pd.DataFrame, values: np.ndarray) -> Self:
        """Least squares of the relative errors, with each choice weighted by its BIC."""
        design, count = terms.to_numpy() / values[:, None], len(values)
        lengths = np.linalg.norm(design, axis=0)
        design /= (lengths := np.where(lengths, lengths, 1))
        chosen = np.array(list(itertools.product((0.0, 1.0), repeat=len(lengths))))[1:]
        pairs = chosen[:, :, None] * chosen[:, None, :]
        normal = design.T @ design * pairs + np.eye(len(lengths)) * (1 - chosen[:, None])
        distinct = np.linalg.eigvalsh(normal)[:, 0] > 1e-9
        inverses = np.linalg.inv(normal[distinct]) * pairs[distinct]
        solutions = inverses @ design.sum(axis=0)
        positive = (solutions >= 0).all(axis=1)
        chosen, inverses, solutions = (a[positive] for a in (chosen[distinct], inverses, solutions))

        misfit = np.sum((solutions @ design.T - 1) ** 2, axis=1) + _LEAST_NOISE**2
        sizes = chosen.sum(axis=1)
        evidence = -((count + 1) * np.log(misfit) + sizes * np.log(count + 1)) / 2
        evidence -= _DOUBT * chosen @ terms.columns.isin(DOUBTFUL)
        weights = np.exp(evidence - evidence.max())
        weights /= weights.sum()
        mean = weights @ solutions
        within = np.tensordot(weights * misfit / (count + 1 - sizes), inverses, 1)
        between = (solutions - mean).T * weights @ (solutions - mean)
        return cls(mean / lengths, (within + between) / np.outer(lengths, lengths))

    def __call__(self, terms: pd.DataFrame) -> np.ndarray:
        return terms.to_numpy() @ self.coefficients

    def relative_deviation(self, terms: pd.DataFrame) -> np.ndarray:
        design = terms.to_numpy()
        return np.sqrt(abs(np.sum(design @ self.covariance * design, axis=1))) / self(terms)


# Which settings the measured cells say anything about, and which cells would add to that.


_VARIED = 0.1  # in logarithms: 990 and 1,000 samples are one size
TOLERANCE = 0.01
# A count of chunks stands for whatever rounds to it, as when their size was fixed.
ROUNDINGS = np.linspace(-0.5, 0.5, 11)


def covers(measured: pd.DataFrame, cells: pd.DataFrame) -> np.ndarray:
    """False where a cell differs from the measured ones in a way that they never differed.

    That is more than a column with one value: if chunks were always twice the workers, nothing
    is known of three chunks for each.
    """
    roundings = ROUNDINGS[:, None, None] * np.equal(SIZES, "chunks")
    distances = abs(_beyond(measured, cells[SIZES].to_numpy(float) + roundings)).max(axis=-1)
    return np.asarray(distances.min(axis=0) <= TOLERANCE)


def _beyond(measured: pd.DataFrame, sizes: np.ndarray) -> np.ndarray:
    unvaried, least, most = unvaried_directions(measured)
    asked = np.log(sizes) @ unvaried
    return (asked - asked.clip(least, most)) @ unvaried.T


def unvaried_directions(measured: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As columns, among the sizes' logarithms; and the narrow range of the cells along each."""
    known = np.log(measured[SIZES].to_numpy(float))
    centred = known - known.mean(axis=0)
    directions = np.linalg.eigh(centred.T @ centred)[1]
    unvaried = directions[:, np.ptp(known @ directions, axis=0) < _VARIED]
    return unvaried, (known @ unvaried).min(axis=0), (known @ unvaried).max(axis=0)


def cells_to_run(measured: pd.DataFrame, wanted: dict[str, int]) -> list[dict[str, int]]:
    """A few small cells, after which the setting `wanted` is covered."""
    ordered = measured.sort_values(SIZES, ascending=[True, False, False])
    base = {name: int(ordered[name].iloc[0]) for name in SIZES}
    known, target = measured[SIZES], pd.DataFrame([base | wanted])
    for _ in SIZES:
        if not covers(known, target)[0]:
            name = SIZES[abs(_beyond(known, target.to_numpy(float))[0]).argmax()]
            steps = _steps(name, base[name], int(target[name].iloc[0]))
            added = pd.DataFrame([_workable(base | {name: step}, name) for step in steps])
            known = pd.concat([known, added])
    added = known.iloc[len(measured) :].drop_duplicates()
    return [dict(zip(SIZES, row, strict=True)) for row in added.to_numpy().tolist()]


def _steps(name: str, start: int, goal: int) -> list[int]:
    """Two values toward the goal. Samples go on in a line, so they need not reach it."""
    factor = max(2, goal / start, start / goal)
    factor = min(factor, 4) if name == "samples" else factor
    factor = factor if goal >= start else 1 / factor
    return sorted({max(1, round(start * step)) for step in (math.sqrt(factor), factor)} - {start})


def _workable(cell: dict[str, int], changed: str) -> dict[str, int]:
    chunks = max(cell["chunks"], cell["workers"]) if changed == "workers" else cell["chunks"]
    if changed == "samples":
        return cell | {"chunks": min(chunks, cell["samples"])}
    return cell | {"chunks": chunks, "samples": max(cell["samples"], chunks)}


def extrapolation(measured: pd.Series, asked: pd.Series) -> pd.Series:
    """How many times above the most, or below the least, that was measured; 1 between them."""
    return (asked / measured.max()).clip(lower=measured.min() / asked).clip(lower=1)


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
