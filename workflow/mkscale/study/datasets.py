"""What planning needs to know of each dataset, checked before any job starts."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from mkscale.config.schema import ConfigError
from mkscale.config.study import MATERIAL_KEYS, Config, Dataset
from mkscale.errors import InputError
from mkscale.files import overlaps
from mkscale.study.hashing import content_hash
from mkscale.study.layout import Layout

if TYPE_CHECKING:
    from mkscale.data.sources import Source

# About ten seconds of solving: little to lose to an interruption, and much beside start-up.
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
    doubt: str | None = None  # whether that is what the user means
    files: dict[str, str] = field(default_factory=dict)  # of the source, by their samples' names
    readers: tuple[str, ...] = ()  # the modules that open those files
    content: str | None = None  # a hash of the files
    table_content: str | None = None

    @property
    def phases(self) -> int | None:
        """How many there are, if that is known without reading the structures."""
        if self.settings.synthesize or self.settings.threshold is not None:
            return 2
        return len(self.settings.phases) if self.settings.phases else None

    @property
    def held_out(self) -> int:
        return self.samples - self.training

    @property
    def label_starts(self) -> range:
        """The first row of each label job. Its step is the number of rows that a job solves."""
        target = self.settings.target
        size = min(_MOST_LABELS, max(1, _LABEL_VOXELS // math.prod(self.grid)))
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
    source, shape, doubt = None, dataset.shape, None
    if dataset.synthesize:
        samples, grid = dataset.synthesize.samples, tuple(dataset.synthesize.shape)
    else:
        from mkscale.data.sources import VolumeOrStack

        with _blaming(f"{key}.source"):
            try:
                source = _open(dataset, shape, layout)
            except VolumeOrStack as either:  # one volume would make no study
                shape, doubt = list(either.image), f"{key}: {either} It is read as images."
                source = _open(dataset, shape, layout)
        samples, grid = source.samples, source.grid
    training = samples - round(config.holdout * samples)
    info = DatasetInfo(name, dataset, samples, training, grid, shape, doubt)
    _check_target(f"{key}.target", info, source, layout)
    _check_model(info, config)
    if dataset.target and dataset.target.table:
        info = replace(info, table_content=content_hash([Path(dataset.target.table)]))
    if source:
        from mkscale.data.formats import reader_of

        paths = list(source.files.values())
        files = {name: str(path) for name, path in source.files.items()}
        readers = tuple(sorted({reader_of(path).__module__ for path in paths}))
        info = replace(info, files=files, readers=readers, content=content_hash(paths))
    return info


def _open(dataset: Dataset, shape: list[int] | None, layout: Layout) -> "Source":
    from mkscale.data.formats.base import Choice
    from mkscale.data.sources import open_source

    target = dataset.target
    source = open_source(
        Path(str(dataset.source)),
        Choice(dataset.key, [target.key] if target and target.key else []),
        shape=shape,
        tile=dataset.tile,
        ignored=[Path(target.table)] if target and target.table else [],
    )
    _refuse_overlap(source.files.values(), layout)
    source.require_several()
    return source


def _check_target(key: str, info: DatasetInfo, source: "Source | None", layout: Layout) -> None:
    target = info.settings.target
    if target is None:
        return
    if info.held_out < 2:
        raise ConfigError(
            f"holdout keeps {info.held_out} of the {info.samples} samples of dataset "
            f"'{info.name}', but scoring needs at least 2. Raise it."
        )
    if target.property:
        name = MATERIAL_KEYS[target.property][0]
        if info.phases and (listed := len(getattr(target, name))) < info.phases:
            raise ConfigError(
                f"{key}.{name} lists {listed} values, but there are {info.phases} phases."
            )
        if target.axis >= len(info.grid):
            raise ConfigError(
                f"{key}.axis is {target.axis}, but the grid has the axes 0 to {len(info.grid) - 1}."
            )
        if len(starts := info.label_starts) > _MOST_LABEL_JOBS:
            raise ConfigError(
                f"{key} asks for {info.samples:,} labels, but a dataset on this grid can have "
                f"{starts.step * _MOST_LABEL_JOBS:,}. Use fewer samples."
            )
        return
    from mkscale.data.targets import read_array_targets, read_table_targets

    with _blaming(key):
        if target.key:
            read_array_targets(Path(str(info.settings.source)), target.key, info.samples)
        else:
            _refuse_overlap([Path(str(target.table))], layout)
            names = source.names if source else list(map(str, range(info.samples)))
            read_table_targets(Path(str(target.table)), str(target.column), names)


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


def _refuse_overlap(inputs: Iterable[Path], layout: Layout) -> None:
    for path in (path for path in inputs if overlaps(path, layout.root)):
        for output in layout.owned():
            if overlaps(path, output):
                raise InputError(
                    f"{path} overlaps {output}, which the study overwrites. "
                    "Move it, or change results_dir."
                )


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ConfigError(f"{key}: {error}") from None
