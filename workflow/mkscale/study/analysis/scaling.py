"""The scaling model: time and peak memory as sums of terms, with a cross-validated error."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mkscale.study.analysis.columns import (
    SIZES,
    engine_order,
    is_disturbed,
    series_settings,
    with_timing,
)
from mkscale.study.analysis.comparison import timings_of

CONFIDENCE = 0.9
_DEVIATIONS = 1.645  # of a normal distribution, for that confidence
_FOLDS = 10
# No cell shows what lies beyond the cells, so these are assumptions: the error's standard
# deviation for each doubling outside them, and the margin of a model that no cell could check.
_DRIFT = {"samples": 0.05, "chunks": 0.05, "workers": 0.1}
_UNCHECKED = 0.3
_WIDEST = 20  # in logarithms, so that an interval that says nothing does not overflow
_LEAST_NOISE = 0.03  # counts as one more cell's misfit, so that no fit passes for perfect
# The log of the odds against a term. These grow faster than the size, so noise taken for one
# would ruin a far forecast.
_POWERS = {f"shared N^{power}": power for power in (1.5, 2)}  # of a command
_DOUBT = dict.fromkeys(["large chunks", *_POWERS], 4.0)
_VARIED = 0.1  # in logarithms: 990 and 1,000 samples are one size
_TOLERANCE = 0.01
# A count of chunks stands for whatever rounds to it, as when their size was fixed.
_ROUNDINGS = np.linspace(-0.5, 0.5, 11)
_CELL = [*SIZES, "threads", "nodes"]


class ScalingModel:
    """The time and peak memory of runs that differ in nothing but their sizes and nodes."""

    def __init__(self, runs: pd.DataFrame) -> None:
        self.too_large = runs[runs["status"].isin(["timeout", "out_of_memory"])]
        runs = with_timing(runs)
        self.settings: dict[Any, Any] = runs[series_settings(runs)].iloc[0].dropna().to_dict()
        self.threads = int(runs["threads"].iloc[0])
        self.gpus = max(
            int(self.settings.get("gpus", 0)), int(self.settings.get("device") == "gpu")
        )
        groups = runs.assign(disturbed=is_disturbed(runs)).groupby(_CELL)
        more = groups.agg({"peak_memory_bytes": "median", "disturbed": "any"})
        self.cells = timings_of(groups).join(more).reset_index()
        self.has_chunks = bool(self.cells["chunks"].all())
        terms = _label_terms if self.settings.get("stage") == "label" else _time_terms
        self.time = Curve(runs, "seconds", terms if self.has_chunks else _command_terms)
        weighed = runs[runs["peak_memory_bytes"].fillna(0) > 0]
        self.memory = Curve(weighed, "peak_memory_bytes", _memory_terms) if len(weighed) else None

    def placed(self, sizes: pd.DataFrame, cores_per_node: int | None = None) -> pd.DataFrame:
        """Add threads and nodes to the sizes. By default, nodes are as full as in the runs."""
        per_node = math.inf  # where no run spanned nodes
        if cores_per_node:
            per_node = max(1, cores_per_node // self.threads)
        elif self.cells["nodes"].max() > 1:
            per_node = np.ceil(self.cells["workers"] / self.cells["nodes"]).max()
        nodes = np.ceil(sizes["workers"].to_numpy() / per_node).clip(min=1).astype(int)
        return sizes[SIZES].assign(threads=self.threads, nodes=nodes)


def models_of(runs: pd.DataFrame, fewest_cells: int = 2) -> list[ScalingModel]:
    """Fit a model for each stage, engine, device and other setting that has enough cells.

    Fits come first, and among them the one that has the most samples and cells.
    """

    def order(model: ScalingModel) -> tuple[Any, ...]:
        kind = len(model.cells) == 1, model.settings["stage"] != "fit"
        sizes = -model.cells["samples"].max(), -len(model.cells)
        return *kind, *sizes, engine_order(model.settings["engine"])

    models = [
        ScalingModel(group)
        for _, group in runs.groupby(series_settings(runs), dropna=False, sort=False)
        if len(with_timing(group).drop_duplicates(_CELL)) >= fewest_cells
    ]
    return sorted(models, key=order)


class Curve:
    """One measure, as a positive sum of terms of a cell's sizes.

    `error` is its margin of error: the share by which it may miss a run in the measured range.
    """

    def __init__(
        self, runs: pd.DataFrame, column: str, terms: Callable[[pd.DataFrame], pd.DataFrame]
    ) -> None:
        self.cells = runs.groupby(_CELL)[column].median().astype(float).reset_index()
        self.column, self._terms = column, terms
        self.coefficients, self._covariance = _fit(terms(self.cells), self.cells[column].to_numpy())
        checked = self.cells[_CELL].assign(unseen=self._held_out_forecasts()).dropna()
        repeats = runs.merge(checked)
        ratios = repeats["unseen"] / repeats[column].astype(float)
        errors = (ratios.groupby([repeats[name] for name in _CELL]).median() - 1).abs()
        self.median_error = float(errors.median()) if len(errors) else None
        self.worst_error = float(errors.max()) if len(errors) else None
        missed_by = np.quantile(abs(np.log(ratios)), CONFIDENCE) if len(errors) else 0
        self._margin = max(missed_by, _UNCHECKED / math.sqrt(1 + len(checked)))
        self.error = math.expm1(self._margin)

    def __call__(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Return each cell's forecast as `middle`, and `low` and `high` for one run."""
        design = self._terms(cells).to_numpy()
        middle = design @ self.coefficients.to_numpy()
        variance = abs(np.sum(design @ self._covariance * design, axis=1)) / middle**2
        beyond = {name: extrapolation(self.cells[name], cells[name]) for name in SIZES}
        at_work = extrapolation(_busy_threads(self.cells), _busy_threads(cells))
        beyond["workers"] = np.maximum(beyond["workers"], at_work)
        for name, drift in _DRIFT.items():
            variance += (drift * np.log2(beyond[name])) ** 2
        factor = np.exp(np.sqrt(self._margin**2 + _DEVIATIONS**2 * variance).clip(max=_WIDEST))
        ends = {"middle": middle, "low": middle / factor, "high": middle * factor}
        return pd.DataFrame(ends, index=cells.index)

    def parts(self, cell: pd.DataFrame) -> dict[str, float]:
        """Return what each term adds to a forecast. Terms that no cell tells apart share a name."""
        amounts = (self._terms(cell).iloc[0] * self.coefficients).to_dict()
        measured = self._terms(self.cells)
        alike: dict[bytes, list[str]] = {}
        for name, values in zip(measured.columns, measured.to_numpy().T, strict=True):
            if values.any():
                alike.setdefault((values / values.max()).round(9).tobytes(), []).append(name)
        found = {
            " or ".join(names) if len(alike) > 1 else "unknown": sum(amounts[n] for n in names)
            for names in alike.values()
        }
        return dict(sorted(found.items(), key=lambda pair: -pair[1]))

    def _held_out_forecasts(self) -> np.ndarray:
        """Forecast each cell from others. Its repeats leave together, since they are much alike."""
        terms, values = self._terms(self.cells), self.cells[self.column].to_numpy()
        # Shuffled, or a grid's period could put all cells of one setting in one fold.
        folds = np.random.RandomState(0).permutation(len(values)) % _FOLDS
        forecasts = np.full(len(values), np.nan)
        for fold in np.unique(folds) if len(values) > 1 else []:
            kept = folds != fold
            asked = ~kept & covers(self.cells[kept], self.cells)
            coefficients, _ = _fit(terms[kept], values[kept])
            forecasts[asked] = terms.to_numpy()[asked] @ coefficients.to_numpy()
        return forecasts


def _time_terms(cells: pd.DataFrame) -> pd.DataFrame:
    samples, chunks, workers, threads, nodes = (cells[name].to_numpy(float) for name in _CELL)
    waves, size = np.ceil(chunks / (workers * threads)), samples / chunks
    terms = {
        "fixed": 1.0,
        "serial": samples,
        "shared": samples / _busy_threads(cells),
        "waves": waves * size,
        "per wave": waves,
        "per chunk": chunks,
        "communication": np.log2(np.minimum(chunks, workers)),
        "per worker": workers,
        "between nodes": np.log2(nodes),
        "large chunks": waves * size**2,
    }
    return pd.DataFrame(terms)


def _label_terms(cells: pd.DataFrame) -> pd.DataFrame:
    return _time_terms(cells).drop(columns="large chunks")  # Each sample is solved by itself.


def _command_terms(cells: pd.DataFrame) -> pd.DataFrame:
    samples, _, workers, threads, nodes = (cells[name].to_numpy(float) for name in _CELL)
    terms = {
        "fixed": 1.0,
        "serial": samples,
        "shared": samples / (workers * threads),
        **{name: samples**power / (workers * threads) for name, power in _POWERS.items()},
        "communication": np.log2(workers),
        "per worker": workers,
        "between nodes": np.log2(nodes),
    }
    return pd.DataFrame(terms)


def _memory_terms(cells: pd.DataFrame) -> pd.DataFrame:
    samples, chunks, workers = (cells[name].to_numpy(float) for name in SIZES)
    terms = pd.DataFrame({"fixed": 1.0, "per worker": workers, "per sample": samples})
    if not chunks.all():  # Each process of a command may hold the whole problem.
        return terms.assign(**{"per sample and worker": samples * workers})
    in_work = samples / chunks * _busy_threads(cells)
    return terms.assign(**{"chunks in work": in_work, "per chunk": chunks})


def _busy_threads(cells: pd.DataFrame) -> np.ndarray:
    chunks, workers, threads = (cells[n].to_numpy(float) for n in ("chunks", "workers", "threads"))
    return np.minimum(np.where(chunks, chunks, np.inf), workers * threads)


def _fit(terms: pd.DataFrame, values: np.ndarray) -> tuple[pd.Series, np.ndarray]:
    """Return the terms' coefficients and covariance, by least squares of the relative errors.

    They are averaged, with BIC weights, over every choice of terms whose fit is positive. A few
    cells rarely tell all terms apart. One best fit would hide that; the average keeps it as
    uncertainty, which grows wherever the choices disagree.
    """
    design, count = terms.to_numpy() / values[:, None], len(values)
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1
    design /= lengths
    # All choices are solved at once: each is a row of 0s and 1s, which masks the normal equations.
    options = [(0.0, 1.0) if term.any() else (0.0,) for term in design.T]
    chosen = np.array(list(itertools.product(*options)))[1:]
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
    evidence -= chosen @ [_DOUBT.get(name, 0) for name in terms.columns]
    weights = np.exp(evidence - evidence.max())
    weights /= weights.sum()
    mean = weights @ solutions
    within = np.tensordot(weights * misfit / (count + 1 - sizes), inverses, 1)
    between = (solutions - mean).T * weights @ (solutions - mean)
    return pd.Series(mean / lengths, terms.columns), (within + between) / np.outer(lengths, lengths)


def extrapolation(measured: Any, asked: Any) -> np.ndarray:
    """Return how many times each value lies outside the measured range, or 1 within it."""
    measured, asked = np.asarray(measured).clip(min=1), np.asarray(asked).clip(min=1)
    return np.maximum(asked / measured.max(), measured.min() / asked).clip(min=1)


def covers(measured: pd.DataFrame, cells: pd.DataFrame) -> np.ndarray:
    """Return whether each cell differs from the measured ones only in ways that they differed.

    That is more than a column with one value: if chunks were always twice the workers, nothing
    is known of three chunks for each.
    """
    roundings = _ROUNDINGS[:, None, None] * np.equal(SIZES, "chunks")
    offsets = _unvaried_offsets(measured, _sizes_of(cells) + roundings)
    return abs(offsets).max(axis=-1).min(axis=0) <= _TOLERANCE


def _sizes_of(cells: pd.DataFrame) -> np.ndarray:
    return cells[SIZES].to_numpy(float).clip(min=1)  # The 0 chunks of a command have no logarithm.


def _unvaried_offsets(measured: pd.DataFrame, sizes: np.ndarray) -> np.ndarray:
    """Return how far the sizes' logarithms lie from the cells', in directions never varied."""
    known = np.log(_sizes_of(measured))
    centred = known - known.mean(axis=0)
    directions = np.linalg.eigh(centred.T @ centred)[1]
    unvaried = directions[:, np.ptp(known @ directions, axis=0) < _VARIED]
    seen, asked = known @ unvaried, np.log(sizes) @ unvaried
    return (asked - asked.clip(seen.min(axis=0), seen.max(axis=0))) @ unvaried.T


def cells_to_run(measured: pd.DataFrame, wanted: dict[str, int]) -> list[dict[str, int]]:
    """Return a few small cells, after which the setting `wanted` is covered."""
    ordered = measured.sort_values(SIZES, ascending=[True, False, False])
    base = {name: int(ordered[name].iloc[0]) for name in SIZES}
    known, target = measured[SIZES], pd.DataFrame([base | wanted])
    for _ in SIZES:
        if not covers(known, target)[0]:
            name = SIZES[abs(_unvaried_offsets(known, _sizes_of(target))[0]).argmax()]
            steps = _steps(name, base[name], int(target[name].iloc[0]))
            added = pd.DataFrame([_workable(base | {name: step}, name) for step in steps])
            known = pd.concat([known, added])
    added = known.iloc[len(measured) :].drop_duplicates()
    return [dict(zip(SIZES, row, strict=True)) for row in added.to_numpy().tolist()]


def _steps(name: str, start: int, goal: int) -> list[int]:
    """Return two values toward the goal. Samples go on in a line, so they need not reach it."""
    factor = max(2, goal / start, start / goal)
    factor = min(factor, 4) if name == "samples" else factor
    factor = factor if goal >= start else 1 / factor
    return sorted({max(1, round(start * step)) for step in (math.sqrt(factor), factor)} - {start})


def _workable(cell: dict[str, int], changed: str) -> dict[str, int]:
    """Give every worker a chunk and every chunk a sample, without undoing the `changed` size."""
    chunks = cell["chunks"]
    if chunks and changed == "workers":
        chunks = max(chunks, cell["workers"])
    if changed == "samples":
        return cell | {"chunks": min(chunks, cell["samples"])}
    return cell | {"chunks": chunks, "samples": max(cell["samples"], chunks)}
