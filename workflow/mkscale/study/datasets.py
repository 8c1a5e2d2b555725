"""What planning needs to know of each dataset, checked before any job starts."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mkscale.errors import InputError
from mkscale.files import overlaps
from mkscale.study.config import Config, ConfigError, Dataset
from mkscale.study.layout import Layout


@dataclass(frozen=True)
class DatasetInfo:
    name: str
    settings: Dataset
    samples: int
    training: int  # the rest is held out
    grid: tuple[int, ...]

    @property
    def phases(self) -> int | None:
        """How many there are, if that is known without reading the structures."""
        if self.settings.synthesize or self.settings.threshold is not None:
            return 2
        return len(self.settings.phases) if self.settings.phases else None

    @property
    def held_out(self) -> int:
        return self.samples - self.training


def describe_datasets(config: Config) -> dict[str, DatasetInfo]:
    """The datasets that a sweep uses."""
    for index, sweep in enumerate(config.sweeps):
        for key, axes in [("", sweep), *((".exclude", entry) for entry in sweep.exclude)]:
            for name in set(axes.dataset) - set(config.datasets):
                raise ConfigError(
                    f"sweeps[{index}]{key}.dataset names '{name}', "
                    f"but datasets has only {', '.join(config.datasets)}."
                )
    used = dict.fromkeys(name for sweep in config.sweeps for name in sweep.dataset)
    return {name: _describe(name, config) for name in used}


def _describe(name: str, config: Config) -> DatasetInfo:
    dataset, key = config.datasets[name], f"datasets.{name}"
    if dataset.synthesize:
        samples, grid = dataset.synthesize.samples, tuple(dataset.synthesize.shape)
    else:
        from mkscale.data.sources import open_array

        with _blaming(f"{key}.source"):
            target_keys = [dataset.target.key] if dataset.target and dataset.target.key else []
            array = open_array(_input_path(dataset.source, config), dataset.key, target_keys)
            samples, grid = array.shape[0], array.grid(dataset.shape)
    info = DatasetInfo(name, dataset, samples, samples - round(config.holdout * samples), grid)
    _check_target(f"{key}.target", info, config)
    _check_model(info, config)
    return info


def _check_target(key: str, info: DatasetInfo, config: Config) -> None:
    target = info.settings.target
    if target is None:
        return
    if info.held_out < 2:
        raise ConfigError(
            f"holdout keeps {info.held_out} of the {info.samples} samples of dataset "
            f"'{info.name}', but scoring needs at least 2. Raise it."
        )
    if target.property:
        if info.phases and len(target.young) < info.phases:
            raise ConfigError(
                f"{key}.young lists {len(target.young)} values, but there are {info.phases} phases."
            )
        if target.axis >= len(info.grid):
            raise ConfigError(
                f"{key}.axis is {target.axis}, but the grid has the axes 0 to {len(info.grid) - 1}."
            )
        return
    from mkscale.data.targets import read_array_targets, read_table_targets

    with _blaming(key):
        if target.key:
            read_array_targets(Path(str(info.settings.source)), target.key, info.samples)
        else:
            read_table_targets(_input_path(target.table, config), str(target.column), info.samples)


def _check_model(info: DatasetInfo, config: Config) -> None:
    model, largest = config.model, (min(info.grid) - 1) // 2
    if model.cutoff is not None and model.cutoff > largest:
        raise ConfigError(
            f"model.cutoff is {model.cutoff}, but the largest cutoff for dataset '{info.name}' "
            f"with the grid {list(info.grid)} is {largest}."
        )
    if model.n_components > math.prod(info.grid) * len(model.correlations):
        raise ConfigError(
            f"model.n_components is {model.n_components}, more than the statistics that the grid "
            f"{list(info.grid)} of dataset '{info.name}' has."
        )
    highest = max(map(max, model.correlations))
    if info.phases and highest >= info.phases:
        raise ConfigError(
            f"model.correlations names phase {highest}, but dataset '{info.name}' has only the "
            f"phases 0 to {info.phases - 1}."
        )


def _input_path(name: str | None, config: Config) -> Path:
    path = Path(str(name))
    for output in Layout(Path(config.results_dir)).owned():
        if overlaps(path, output):
            raise InputError(
                f"{path} overlaps {output}, which the study overwrites. "
                "Move it, or change results_dir."
            )
    return path


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ConfigError(f"{key}: {error}") from None
