"""A first look at a dataset's own files, so that a mistake shows before any job starts."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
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
from mkscale.study.config import Dataset
from mkscale.study.layout import CACHE, Layout
from mkscale.study.provenance import code_of, content_hash, digest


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
