"""The job that synthesises a dataset."""

from pathlib import Path

import numpy as np

from mkscale.compute.machine import Team, default_threads
from mkscale.io.store import write_dataset
from mkscale.study.jobs.runner import run_job
from mkscale.study.layout import Spec
from mkscale.synthesis import Synthesizer


def synthesize(spec: Spec, header: Path) -> None:
    """Synthesise a dataset into a zarr store."""
    shape, fractions = tuple(spec["shape"]), tuple(spec["volume_fraction"])
    maker = Synthesizer(shape, spec["seed"], fractions, spec["family"])
    categories = np.array([maker.category(index) for index in range(spec["samples"])])
    attributes = {"phases": [0, 1], "categories": maker.category_names}

    def samples_at(rows: np.ndarray) -> np.ndarray:
        structures = np.empty((len(rows), *maker.shape), np.uint8)

        def make(_: int, start: int, stop: int) -> None:
            structures[start:stop] = maker.make(rows[start:stop].tolist())

        team.share(len(rows), make)
        return structures

    with Team(default_threads()) as team:
        write_dataset(header.parent, samples_at, maker.shape, categories, attributes)


if __name__ == "__main__":
    run_job(synthesize, [], ["header"])
