"""From sweeps to the cells that they ask for."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from mkscale.config.schema import ConfigError
from mkscale.config.study import Axes, Config, Sweep
from mkscale.study.axes import Cell
from mkscale.study.datasets import DatasetInfo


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
    requests: dict[str, Request] = {}
    for index, sweep in enumerate(config.sweeps):
        key = f"sweeps[{index}]"
        cells = dict.fromkeys(_cells(sweep, site))
        if not cells:
            raise ConfigError(f"{key}.exclude leaves no cell. Remove an entry, or the sweep.")
        for cell in cells:
            samples_key = f"{key}.samples" + ("" if sweep.samples else "_per_worker")
            _check_samples(samples_key, cell, datasets[cell.dataset], config.model.n_components)
            request = requests.setdefault(cell.name, Request(cell, sweep.repeats, sweep.timeout))
            request.repeats = max(request.repeats, sweep.repeats)
            if request.timeout is not None:
                request.timeout = sweep.timeout and max(request.timeout, sweep.timeout)
            request.sweeps.append(sweep.name or key)
    return requests


def _cells(sweep: Sweep, site: str) -> Iterator[Cell]:
    axes = {axis: getattr(sweep, axis) for axis in Axes.model_fields if getattr(sweep, axis)}
    for values in itertools.product(*axes.values()):
        point: dict[str, Any] = dict(zip(axes, values, strict=True))
        for axis in ("samples", "chunks"):
            if axis not in point:
                point[axis] = point[f"{axis}_per_worker"] * point["workers"]
                del point[f"{axis}_per_worker"]
        if any(matches(entry, point) for entry in sweep.exclude):
            continue
        if point["device"] == "cpu":
            point["gpus"] = 0
        yield Cell(**point, site=site)


def matches(entry: Axes, point: Mapping[str, Any]) -> bool:
    """Whether a cell's axes agree with every key that `entry` gives."""
    shares = {f"{n}_per_worker": point[n] / point["workers"] for n in ("samples", "chunks")}
    values = {**point, **shares}
    return all(values[axis] in getattr(entry, axis) for axis in entry.model_fields_set)


def _check_samples(key: str, cell: Cell, dataset: DatasetInfo, components: int) -> None:
    if cell.samples > dataset.training:
        raise ConfigError(
            f"{key} asks for {cell.samples}, but dataset '{cell.dataset}' has "
            f"{dataset.training} after the holdout."
        )
    if cell.samples <= components:
        raise ConfigError(
            f"{key} asks for {cell.samples}, but model.n_components of {components} needs at "
            f"least {components + 1}."
        )
