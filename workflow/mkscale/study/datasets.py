"""What planning needs to know of each dataset, checked before any job starts."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from mkscale.errors import InputError
from mkscale.physics.properties import MATERIAL_KEYS, components, phase_index
from mkscale.study.config import Config, Dataset, Model, Target
from mkscale.study.layout import Layout
from mkscale.study.schema import ConfigError

# This is a few seconds of solving, which is little to lose to an interruption.
_LABEL_VOXELS = 50 * 51**3
_MOST_LABELS, _MOST_LABEL_JOBS = 2000, 20_000


@dataclass(frozen=True)
class DatasetInfo:
    """Plain values, so that a run can hand them to its jobs."""

    name: str
    settings: Dataset
    samples: int
    training: int  # the rest is held out
    grid: tuple[int, ...]
    shape: list[int] | None = None  # with which the source is read
    spacing: list[float] | None = None  # the proportions of its voxels, unless they are cubes
    doubts: list[str] = field(default_factory=list)  # whether it is read as the user means
    files: dict[str, str] = field(default_factory=dict)  # of the source, by their samples' names
    parts: list[str] = field(default_factory=list)  # other files that are read with those
    content: str | None = None  # a hash of the files
    table_content: str | None = None

    @property
    def phases(self) -> int | None:
        """How many there are, if that is known without reading the structures."""
        if self.settings.synthesize or self.settings.threshold is not None:
            return 2
        return len(self.settings.phases) if isinstance(self.settings.phases, list) else None

    @property
    def held_out(self) -> int:
        return self.samples - self.training

    @property
    def load_cases(self) -> int:
        """How many solves a label takes."""
        target = self.settings.target
        return len(target.load_cases(len(self.grid))) if target and target.property else 1

    @property
    def label_starts(self) -> range:
        """The first row of each label job. Its step is the number of rows that a job solves."""
        target = self.settings.target
        size = min(_MOST_LABELS, max(1, _LABEL_VOXELS // (self.load_cases * math.prod(self.grid))))
        return range(0, self.samples if target and target.property else 0, size)


def describe_datasets(config: Config, layout: Layout) -> dict[str, DatasetInfo]:
    """The datasets that a sweep uses."""
    for index, sweep in enumerate(config.sweeps):
        for key, axes in [("", sweep), *((".exclude", entry) for entry in sweep.exclude)]:
            for name in set(axes.dataset) - set(config.datasets):
                raise ConfigError(
                    f"sweeps[{index}]{key}.dataset names '{name}', "
                    f"but datasets has only {', '.join(config.datasets)}."
                )
    used = dict.fromkeys(name for sweep in config.sweeps for name in sweep.dataset)
    return {name: _describe(name, config, layout) for name in used}


def _describe(name: str, config: Config, layout: Layout) -> DatasetInfo:
    dataset, key = config.datasets[name], f"datasets.{name}"
    facts: dict[str, Any]
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as doubts:
        source = None
        if dataset.synthesize:
            facts = {"samples": dataset.synthesize.samples, "grid": tuple(dataset.synthesize.shape)}
        else:
            from mkscale.study.sources import look_at_source

            with _blaming(f"{key}.source"):
                source, facts = look_at_source(dataset, layout)
        training = facts["samples"] - round(config.holdout * facts["samples"])
        info = DatasetInfo(name, dataset, training=training, **facts)
        _check_target(f"{key}.target", info)
        if dataset.target and not dataset.target.property:
            from mkscale.study.sources import look_at_targets

            with _blaming(f"{key}.target"):
                facts = look_at_targets(dataset, source, info.samples, layout)
            info = replace(info, **facts)
    ours = [doubt.message for doubt in doubts or [] if doubt.category is UserWarning]
    return replace(info, doubts=list(dict.fromkeys(f"{key}: {message}" for message in ours)))


def _check_target(key: str, info: DatasetInfo) -> None:
    target = info.settings.target
    if target is None:
        return
    if info.held_out < 2:
        raise ConfigError(
            f"holdout keeps {info.held_out} of the {info.samples} samples of dataset "
            f"'{info.name}', but scoring needs at least 2. Raise it."
        )
    if target.property:
        _check_property(key, target, info)
        if len(starts := info.label_starts) > _MOST_LABEL_JOBS:
            raise ConfigError(
                f"{key} asks for {info.samples:,} labels, but a dataset on this grid can have "
                f"{starts.step * _MOST_LABEL_JOBS:,}. Use fewer samples."
            )


def _check_property(key: str, target: Target, info: DatasetInfo) -> None:
    name, dims = MATERIAL_KEYS[str(target.property)][0], len(info.grid)
    if info.phases and target.phase is not None:
        try:
            phase_index(target.phase, info.settings.phases or range(info.phases), f"{key}.phase")
        except InputError as error:
            raise ConfigError(str(error)) from None
    elif info.phases and (listed := len(getattr(target, name))) < info.phases:
        raise ConfigError(
            f"{key}.{name} lists {listed} values, but there are {info.phases} phases."
        )
    if target.axis >= dims:
        raise ConfigError(
            f"{key}.axis is {target.axis}, but the grid has the axes 0 to {dims - 1}."
        )
    if target.quantity() not in (known := components(str(target.property), dims)):
        raise ConfigError(
            f"{key}.component is '{target.component}', but {target.property} in {dims}-D has only "
            f"{', '.join(known)}."
        )


def check_statistics(info: DatasetInfo, model: Model, owners: Mapping[str, str]) -> None:
    """`owners` says where a key was given, if that was not under `model`."""
    key = {name: f"{owners.get(name, 'model')}.{name}" for name in Model.model_fields}
    largest = (min(info.grid) - 1) // 2
    if model.cutoff is not None and model.cutoff > largest:
        raise ConfigError(
            f"{key['cutoff']} is {model.cutoff}, but the largest cutoff for dataset '{info.name}' "
            f"with the grid {list(info.grid)} is {largest}."
        )
    if model.n_components > math.prod(info.grid) * len(model.correlations):
        raise ConfigError(
            f"{key['n_components']} is {model.n_components}, more than the statistics that the "
            f"grid {list(info.grid)} of dataset '{info.name}' has."
        )
    highest = max(map(max, model.correlations))
    if info.phases and highest >= info.phases:
        raise ConfigError(
            f"{key['correlations']} names phase {highest}, but dataset '{info.name}' has only the "
            f"phases 0 to {info.phases - 1}."
        )


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ConfigError(f"{key}: {error}") from None
