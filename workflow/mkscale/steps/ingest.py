import tempfile
from pathlib import Path

import numpy as np

from mkscale.data.phases import PhaseMap
from mkscale.data.sources import open_array
from mkscale.data.store import write_dataset
from mkscale.errors import InputError
from mkscale.files import overlaps
from mkscale.study.job import Spec, run_job


def ingest(spec: Spec, header: Path) -> None:
    """Copy a .npy, .npz or zarr array of structures into a zarr store."""
    source, store = Path(spec["source"]), header.parent
    if overlaps(source, store):
        raise InputError(f"The output {store} would overwrite its input {source}.")
    array = open_array(source, spec["key"], spec["other_keys"])
    phases = PhaseMap.of(array, spec["threshold"], spec["phases"])
    samples, grid = array.shape[0], spec["grid"]
    store.parent.mkdir(parents=True, exist_ok=True)
    # Shuffling straight from the source would decode each of its chunks again and again.
    with tempfile.TemporaryFile(dir=store.parent) as scratch:
        for batch in array.batches():
            scratch.write(phases.indices(batch).tobytes())
        scratch.flush()
        indices = np.memmap(scratch, np.uint8, "r", shape=(samples, *grid))
        attributes = {"phases": phases.values, "categories": ["all samples"]}
        write_dataset(store, indices.__getitem__, grid, np.zeros(samples, int), attributes)


if __name__ == "__main__":
    run_job(ingest, "header")
