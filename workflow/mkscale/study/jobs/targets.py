"""The job that gathers a dataset's labels, or reads its measured targets."""

import math
from pathlib import Path

import numpy as np

from mkscale.compute.arrays import volume_fractions
from mkscale.files import read_json, write_json
from mkscale.io.store import Store
from mkscale.io.targets import Samples, read_targets
from mkscale.study.jobs.ingest import source_of
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Spec, input_of

_ENOUGH_VOXELS = 2**28


def collect_targets(spec: Spec, targets: Path) -> None:
    """Write a dataset's targets in the order of its store."""
    notes = {}
    if "labels" in spec["inputs"]:
        parts = map(Path, spec["inputs"]["labels"])
        values = [value for part in parts for value in read_json(part, "targets")["values"]]
    else:
        store = Store(input_of(spec, "structures").parent)
        order = store.column("sample")
        samples = Samples.of(source_of(spec)) if spec["source"] else Samples.numbered(len(order))
        path, column = Path(spec["table"] or spec["source"]), spec["column"] or spec["target_key"]
        measured = read_targets(path, column, samples)
        print("The first pairs:", measured.first_pairs)
        if measured.fractions:
            measured.fractions.require_same(_fractions(store, len(store))[np.argsort(order)])
        values = measured.values[order].tolist()
        notes["volume_fraction_r2"] = _explained_by_fractions(store, measured.values[order])
    write_json(targets, "targets", {"values": values, **notes})


def _fractions(store: Store, count: int) -> np.ndarray:
    """Return the volume fractions of the store's first `count` samples."""
    phases, step = len(store.attributes["phases"]), store.rows[0]
    blocks = (store.read(start, min(start + step, count)) for start in range(0, count, step))
    return np.concatenate([volume_fractions(block, phases) for block in blocks])


def _explained_by_fractions(store: Store, y: np.ndarray) -> float:
    """Return the adjusted R² of a quadratic in the volume fractions."""
    # These are enough samples to tell it from chance.
    count = min(len(store), 1000, max(30, _ENOUGH_VOXELS // math.prod(store.grid)))
    free, y = _fractions(store, count)[:, 1:], y[:count]
    terms = np.column_stack([np.ones(count), free, free**2])
    weights, _, rank, _ = np.linalg.lstsq(terms, y)
    if count <= rank or not np.ptp(y):
        return 1  # Nothing can be told.
    return float(1 - np.sum((y - terms @ weights) ** 2) / (count - rank) / y.var(ddof=1))


if __name__ == "__main__":
    run_job(collect_targets, ["structures", "labels"], ["targets"])
