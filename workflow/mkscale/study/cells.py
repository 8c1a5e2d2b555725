"""From sweeps to the cells that they ask for."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from mkscale.config.schema import ConfigError
from mkscale.config.study import Axes, Config, Model, Sweep
from mkscale.study.axes import Cell
from mkscale.study.datasets import DatasetInfo

_MOST_CELLS = 50_000  # a dry run of as many takes minutes and gigabytes
# The roster knows these two in stored files by their words.
ONLY_CLASSIC = "engine pymks has only two_point features with the polynomial regressor"
NO_PCA = "stage pca has nothing to time, since response features need no PCA"


@dataclass
class Request:
    """A cell, with the most that any of its sweeps asks of it."""

    cell: Cell
    repeats: int
    timeout: float | None
    sweeps: list[str] = field(default_factory=list)


def requested_cells(
    config: Config, datasets: Mapping[str, DatasetInfo], site: str
) -> dict[str, Request]:
    count = sum(math.prod(map(len, _axes(sweep).values())) for sweep in config.sweeps)
    if count > _MOST_CELLS:
        raise ConfigError(
            f"sweeps make {count:,} cells, but a study can have {_MOST_CELLS:,}. "
            "Give their axes fewer values."
        )
    requests: dict[str, Request] = {}
    for index, sweep in enumerate(config.sweeps):
        key = f"sweeps[{index}]"
        cells = dict.fromkeys(_cells(sweep, site))
        if not cells:
            raise ConfigError(f"{key}.exclude leaves no cell. Remove an entry, or the sweep.")
        for cell in cells:
            samples_key = f"{key}.samples" + ("" if sweep.samples else "_per_worker")
            _check_samples(samples_key, cell, datasets[cell.dataset], config.model)
            request = requests.setdefault(cell.name, Request(cell, sweep.repeats, sweep.timeout))
            request.repeats = max(request.repeats, sweep.repeats)
            if request.timeout is not None:
                request.timeout = sweep.timeout and max(request.timeout, sweep.timeout)
            request.sweeps.append(sweep.name or key)
    return requests


def _axes(sweep: Sweep) -> dict[str, list[Any]]:
    return {axis: getattr(sweep, axis) for axis in Axes.model_fields if getattr(sweep, axis)}


def _cells(sweep: Sweep, site: str) -> Iterator[Cell]:
    axes = _axes(sweep)
    for values in itertools.product(*axes.values()):
        point: dict[str, Any] = dict(zip(axes, values, strict=True))
        for axis in ("samples", "chunks"):
            if axis not in point:
                point[axis] = point[f"{axis}_per_worker"] * point["workers"]
                del point[f"{axis}_per_worker"]
        if any(entry.matches(point) for entry in sweep.exclude):
            continue
        if point["device"] == "cpu":
            point["gpus"] = 0
        yield Cell(**point, site=site)


def why_impossible(cell: Cell, dataset: DatasetInfo, model: Model) -> str | None:
    """Why no machine could run the cell."""
    gpus = cell.gpus * cell.nodes
    if cell.chunks > cell.samples:
        return f"{cell.samples} samples cannot fill {cell.chunks} chunks"
    if cell.nodes > cell.workers:
        return f"{cell.nodes} nodes need at least {cell.nodes} workers"
    if gpus > cell.workers:
        return f"{gpus} GPUs need at least {gpus} workers"
    if gpus and cell.engine != "spectral":
        return f"engine {cell.engine} runs only on CPUs"
    if cell.engine == "pymks" and not (model.has_pca and model.is_polynomial):
        return ONLY_CLASSIC
    if cell.stage == "pca" and not model.has_pca:
        return NO_PCA
    if cell.stage != "pca" and not dataset.settings.target:
        return f"stage {cell.stage} needs a target, and the dataset has none"
    return None


def _check_samples(key: str, cell: Cell, dataset: DatasetInfo, model: Model) -> None:
    if cell.samples > dataset.training:
        raise ConfigError(
            f"{key} asks for {cell.samples}, but dataset '{cell.dataset}' has "
            f"{dataset.training} after the holdout."
        )
    if model.has_pca and cell.samples <= (components := model.n_components):
        raise ConfigError(
            f"{key} asks for {cell.samples}, but model.n_components of {components} needs at "
            f"least {components + 1}."
        )
    if cell.samples < 2:
        raise ConfigError(f"{key} asks for {cell.samples}, but a fit needs at least 2.")
