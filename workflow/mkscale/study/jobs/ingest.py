"""The job that copies a user's structures into a store."""

import tempfile
from pathlib import Path

import numpy as np

from mkscale.errors import InputError
from mkscale.files import naming, overlaps
from mkscale.io.options import ReadOptions
from mkscale.io.source import Source, read_source
from mkscale.io.store import write_dataset
from mkscale.progress import with_progress
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Spec
from mkscale.study.provenance import content_hash


def source_of(spec: Spec) -> Source:
    path, ignored = Path(spec["source"]), [Path(spec["table"])] if spec["table"] else []
    return read_source(path, ReadOptions.of(spec), other_keys=spec["other_keys"], ignored=ignored)


def ingest(spec: Spec, header: Path) -> None:
    """Copy a user's structures into a zarr store."""
    source, store = source_of(spec), header.parent
    for file in source.inputs:
        if overlaps(file, store):
            raise InputError(f"The output {store} would overwrite its input {file}.")
    if content_hash(source.inputs) != spec["content"]:
        raise InputError(f"{spec['source']} has changed since this run began. Run again.")
    phases, samples, grid = source.phase_map, source.samples, source.grid
    print(f"Reading {source.name} with {phases.description}.")
    store.parent.mkdir(parents=True, exist_ok=True)
    # Shuffling straight from the source would decode each of its chunks again and again.
    with naming(store.parent), tempfile.TemporaryFile(dir=store.parent) as scratch:
        for piece in with_progress(source.pieces, "Reading"):
            scratch.write(phases.indices(piece).tobytes())
        scratch.flush()

        def samples_at(rows: np.ndarray) -> np.ndarray:
            # Mapped anew each time, so that what was read leaves memory.
            return np.memmap(scratch, np.uint8, "r", shape=(samples, *grid))[rows]

        attributes = {"phases": phases.values, "categories": ["all samples"]}
        write_dataset(store, samples_at, grid, np.zeros(samples, int), attributes)


if __name__ == "__main__":
    run_job(ingest, [], ["header"])
