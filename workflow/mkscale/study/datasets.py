"""What planning needs to know of each dataset, so that a mistake shows before any job starts.

The readers are imported only for a user's own files, so that a synthetic study plans quickly.
"""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mkscale.errors import InputError
from mkscale.files import overlaps, replacing
from mkscale.physics.properties import PROPERTIES
from mkscale.study.config import Config, Dataset, Target
from mkscale.study.layout import CACHE, Layout
from mkscale.study.provenance import code_of, content_hash, digest
from mkscale.study.schema import ConfigError

if TYPE_CHECKING:
    from mkscale.io.source import Source

# This is a few seconds of solving, which is little to lose to an interruption.
# A GPU gets more, since each job starts CUDA and tries its kernels first.
_LABEL_VOXELS = {"cpu": 50 * 51**3, "gpu": 800 * 51**3}
_MOST_LABELS, _MOST_LABEL_JOBS = 2000, 20_000


@dataclass(frozen=True)
class DatasetInfo:
    """A dataset's settings, size and files, as plain values that a run can hand to its jobs."""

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
        """The number of phases, if it is known without reading the structures."""
        stored = self.stored_values
        return len(stored) if stored else None

    @property
    def stored_values(self) -> list[float] | None:
        """The stored value of each phase, if they are known without reading the structures."""
        if self.settings.synthesize:
            return [0, 1]
        if (reading := self.settings.reading).threshold is not None:
            return list(range(reading.threshold_phases))
        return list(reading.phases) if isinstance(reading.phases, list | tuple) else None

    @property
    def voxels(self) -> int:
        return math.prod(self.grid)

    @property
    def held_out(self) -> int:
        return self.samples - self.training

    @property
    def load_cases(self) -> int:
        """The number of solves that one label takes."""
        target = self.settings.target
        return len(target.load_cases(len(self.grid))) if target and target.property else 1

    @property
    def label_device(self) -> str:
        return self.settings.target.device if self.settings.target else "cpu"

    @property
    def label_starts(self) -> range:
        """The first row of each label job. The step is the number of rows that a job solves."""
        target, voxels = self.settings.target, _LABEL_VOXELS[self.label_device]
        size = min(_MOST_LABELS, max(1, voxels // (self.load_cases * self.voxels)))
        return range(0, self.samples if target and target.property else 0, size)


def describe_datasets(config: Config, layout: Layout) -> dict[str, DatasetInfo]:
    """Check and describe each dataset that a sweep uses."""
    for index, sweep in enumerate(config.sweeps):
        for key, axes in [("", sweep), *((".exclude", entry) for entry in sweep.exclude)]:
            for name in set(axes.dataset) - set(config.datasets):
                raise ConfigError(
                    f"sweeps[{index}]{key}.dataset names '{name}', "
                    f"but datasets has only {', '.join(config.datasets)}."
                )
    described = {}
    for name in dict.fromkeys(name for sweep in config.sweeps for name in sweep.dataset):
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            info = _describe(name, config, layout)
        ours = dict.fromkeys(str(w.message) for w in caught or [] if w.category is UserWarning)
        described[name] = replace(info, doubts=[f"datasets.{name}: {doubt}" for doubt in ours])
    return described


def _describe(name: str, config: Config, layout: Layout) -> DatasetInfo:
    dataset, key, source = config.datasets[name], f"datasets.{name}", None
    facts: dict[str, Any]
    if dataset.synthesize:
        facts = {"samples": dataset.synthesize.samples, "grid": tuple(dataset.synthesize.shape)}
    else:
        with _blaming(f"{key}.source: "):
            source, facts = _look_at_source(dataset, layout)
    training = facts["samples"] - round(config.holdout * facts["samples"])
    info = DatasetInfo(name, dataset, training=training, **facts)
    if not (target := dataset.target):
        return info
    if info.held_out < 2:
        raise ConfigError(
            f"holdout keeps {info.held_out} of the {info.samples} samples of dataset "
            f"'{info.name}', but scoring needs at least 2. Raise it."
        )
    if target.property:
        _check_property(f"{key}.target", target, info)
        return info
    with _blaming(f"{key}.target: "):
        return replace(info, table_content=_hash_of_targets(target, info, source, layout))


def _check_property(key: str, target: Target, info: DatasetInfo) -> None:
    solved, dims = PROPERTIES[str(target.property)], len(info.grid)
    if stored := info.stored_values:
        with _blaming(""):
            solved.require_phases(vars(target), stored, f"{key}.")
    if target.axis >= dims:
        raise ConfigError(
            f"{key}.axis is {target.axis}, but the grid has the axes 0 to {dims - 1}."
        )
    if target.quantity() not in (known := solved.components(dims)):
        raise ConfigError(
            f"{key}.component is '{target.component}', but {target.property} in {dims}-D has only "
            f"{', '.join(known)}."
        )
    if len(starts := info.label_starts) > _MOST_LABEL_JOBS:
        raise ConfigError(
            f"{key} asks for {info.samples:,} labels, but a dataset on this grid can have "
            f"{starts.step * _MOST_LABEL_JOBS:,}. Use fewer samples."
        )


def _look_at_source(dataset: Dataset, layout: Layout) -> tuple["Source", dict[str, Any]]:
    """Open a dataset's source, and return it with what a `DatasetInfo` holds of it."""
    from mkscale.io.listing import require_alike
    from mkscale.io.phases import PhaseMap, refuse_lossy
    from mkscale.io.source import open_source
    from mkscale.io.tiling import VolumeOrStack

    table = dataset.target and dataset.target.table
    opening = partial(
        open_source,
        Path(str(dataset.source)),
        other_keys=dataset.target_keys,
        ignored=[Path(table)] if table else [],
    )
    try:
        source = opening(dataset.reading)
    except VolumeOrStack as either:  # One volume would make no study.
        warnings.warn(f"{either} It is read as images.", stacklevel=1)
        source = opening(replace(dataset.reading, shape=either.image))
    paths, options = source.inputs, source.options
    _refuse_overlap(paths, layout)
    content = content_hash(paths)
    if options.outside is not None:
        source = _within_specimen(source, content)
    source.require_several()
    if not source.tile:
        require_alike(source.scans, tuple)
    if options.phases is not None:
        PhaseMap.of(source)
    elif options.threshold is None:
        refuse_lossy(source)
    spacing = source.spacing
    return source, {
        "samples": source.samples,
        "grid": source.grid,
        "shape": options.shape and list(options.shape),
        "spacing": list(spacing.proportions) if spacing and not spacing.is_cubic else None,
        "files": {name: str(file) for name, file in source.files.items()},
        "parts": [str(part) for part in paths[len(source.files) :]],
        "content": content,
    }


def _within_specimen(source: "Source", content: str) -> "Source":
    """Drop the samples outside the specimen. Finding them reads all data, so that is cached."""
    import numpy as np

    from mkscale.io.source import places_of, within_specimen

    asked = [content, source.all_names, repr(source.options), code_of("io/")]
    if not (note := CACHE / "inside" / digest(asked)).exists():
        places = places_of(source)
        with replacing(note) as unfinished:
            unfinished.write_bytes(places.tobytes())
    return within_specimen(source, places=np.frombuffer(note.read_bytes(), np.uint8))


def _hash_of_targets(
    target: Target, info: DatasetInfo, source: "Source | None", layout: Layout
) -> str | None:
    """Check measured targets, and hash their files unless the source's hash covers them."""
    from mkscale.io.targets import Samples, holds_arrays, read_targets

    path = Path(str(target.table or info.settings.source))
    if target.key and not holds_arrays(path):
        raise InputError(f"{path} is not one file of arrays, so it has no key. Use a table.")
    _refuse_overlap([path], layout)
    samples = Samples.of(source) if source else Samples.numbered(info.samples)
    parts = read_targets(path, str(target.column or target.key), samples).parts
    files = [path, *parts] if target.table else parts
    return content_hash(files) if files else None


def _refuse_overlap(inputs: Iterable[Path], layout: Layout) -> None:
    for path in (path for path in inputs if overlaps(path, layout.root)):
        for output in layout.owned():
            if overlaps(path, output):
                raise InputError(
                    f"{path} overlaps {output}, which the study overwrites. "
                    "Move it, or change results_dir."
                )


@contextmanager
def _blaming(prefix: str) -> Iterator[None]:
    """Turn an error of the library into one of the config."""
    try:
        yield
    except InputError as error:
        raise ConfigError(f"{prefix}{error}") from None
