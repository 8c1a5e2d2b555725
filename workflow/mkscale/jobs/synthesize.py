from pathlib import Path

import numpy as np

from mkscale.data.store import write_dataset
from mkscale.data.synthesis import Synthesizer
from mkscale.jobs.runner import run_job
from mkscale.study.spec import Spec


def synthesize(spec: Spec, header: Path) -> None:
    """Synthesise a dataset into a zarr store."""
    family = spec.get("family", "blobs")
    maker = Synthesizer(tuple(spec["shape"]), spec["seed"], tuple(spec["volume_fraction"]), family)
    categories = np.array([maker.category(index) for index in range(spec["samples"])])
    attributes = {"phases": [0, 1], "categories": maker.category_names}
    write_dataset(
        header.parent, lambda rows: maker.make(rows.tolist()), maker.shape, categories, attributes
    )


if __name__ == "__main__":
    run_job(synthesize, [], ["header"])
