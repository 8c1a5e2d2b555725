import tempfile
from pathlib import Path

import numpy as np

from mkscale.data.formats.base import Choice
from mkscale.data.phases import PhaseMap
from mkscale.data.sources import Source, open_source
from mkscale.data.store import write_dataset
from mkscale.errors import InputError
from mkscale.files import naming, overlaps
from mkscale.jobs.runner import run_job
from mkscale.progress import with_progress
from mkscale.study.hashing import content_hash
from mkscale.study.spec import Spec


def source_of(spec: Spec) -> Source:
    return open_source(
        Path(spec["source"]),
        Choice(spec["key"], spec["other_keys"]),
        shape=spec["shape"],
        tile=spec["tile"],
        ignored=[Path(spec["table"])] if spec["table"] else [],
    )


def ingest(spec: Spec, header: Path) -> None:
    """Copy a user's structures into a zarr store."""
    source, store = source_of(spec), header.parent
    for file in source.files.values():
        if overlaps(file, store):
            raise InputError(f"The output {store} would overwrite its input {file}.")
    if content_hash(list(source.files.values())) != spec["content"]:
        raise InputError(f"{spec['source']} has changed since this run began. Run again.")
    phases = PhaseMap.of(source, spec["threshold"], spec["phases"])
    samples, grid = source.samples, source.grid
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
