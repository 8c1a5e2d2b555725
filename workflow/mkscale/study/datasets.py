"""What planning needs to know of each dataset, checked before any job starts."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.errors import InputError
from mkscale.files import overlaps, replacing
from mkscale.io.options import Reading
from mkscale.io.phases import PhaseMap, refuse_lossy
from mkscale.io.source import Source, keeping, open_source, places_of
from mkscale.io.targets import Samples, holds_arrays, read_targets
from mkscale.io.tiling import VolumeOrStack
from mkscale.physics.properties import MATERIAL_KEYS, components, phase_index
from mkscale.study.config import Config, Dataset, Model, Target
from mkscale.study.layout import CACHE, Layout
from mkscale.study.provenance import code_of, content_hash, digest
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
            with _blaming(f"{key}.source"):
                source, facts = look_at_source(dataset, layout)
        training = facts["samples"] - round(config.holdout * facts["samples"])
        info = DatasetInfo(name, dataset, training=training, **facts)
        _check_target(f"{key}.target", info)
        if dataset.target and not dataset.target.property:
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


def look_at_source(dataset: Dataset, layout: Layout) -> tuple[Source, dict[str, Any]]:
    """The source, and what a `DatasetInfo` holds of it."""
    reading, path = Reading.of(dataset.model_dump()), Path(str(dataset.source))
    table = dataset.target and dataset.target.table
    context: dict[str, Any] = {
        "other_keys": dataset.target_keys,
        "ignored": [Path(table)] if table else [],
    }
    try:
        source = open_source(path, reading, **context)
    except VolumeOrStack as either:  # One volume would make no study.
        warnings.warn(f"{either} It is read as images.", stacklevel=1)
        source = open_source(path, reading := replace(reading, shape=either.image), **context)
    paths = [*source.paths, *filter(None, [reading.grain_table])]
    _refuse_overlap(paths, layout)
    content = content_hash(paths)
    if reading.outside is not None:
        source = keeping(
            source, _places(source, reading, reading.outside, content), reading.outside
        )
    source.require_several()
    if reading.phases is not None:
        PhaseMap.of(source, reading)
    elif reading.threshold is None:
        refuse_lossy(source)
    files, spacing = source.listing.files, source.spacing
    return source, {
        "samples": source.samples,
        "grid": source.grid,
        "shape": reading.shape and list(reading.shape),
        "spacing": list(spacing.proportions) if spacing and not spacing.is_cubic else None,
        "files": {name: str(file) for name, file in files.items()},
        "parts": [str(part) for part in paths[len(files) :]],
        "content": content,
    }


def look_at_targets(
    dataset: Dataset, source: Source | None, samples: int, layout: Layout
) -> dict[str, Any]:
    """What a `DatasetInfo` holds of measured targets."""
    assert dataset.target
    path = Path(str(dataset.target.table or dataset.source))
    if dataset.target.key and not holds_arrays(path):
        raise InputError(f"{path} is not one file of arrays, so it has no key. Use a table.")
    _refuse_overlap([path], layout)
    column = str(dataset.target.column or dataset.target.key)
    targets = read_targets(
        path, column, Samples.of(source) if source else Samples.numbered(samples)
    )
    # An array in the source's own file is covered by the source's hash.
    files = [path, *targets.parts] if dataset.target.table else targets.parts
    return {"table_content": content_hash(files)} if files else {}


def _places(source: Source, reading: Reading, outside: float, content: str) -> np.ndarray:
    """Finding out takes a pass over the data, which a dry run should not repeat."""
    code = code_of("io/")
    note = CACHE / "inside" / digest([content, source.all_names, repr(reading), code])
    if not note.exists():
        places = places_of(source, outside)
        with replacing(note) as partial:
            partial.write_bytes(places.tobytes())
    return np.frombuffer(note.read_bytes(), np.uint8)


def _refuse_overlap(inputs: Iterable[Path], layout: Layout) -> None:
    for path in (path for path in inputs if overlaps(path, layout.root)):
        for output in layout.owned():
            if overlaps(path, output):
                raise InputError(
                    f"{path} overlaps {output}, which the study overwrites. "
                    "Move it, or change results_dir."
                )
