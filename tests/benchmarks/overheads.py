"""What could stop `fit` from scaling: bytes moved, serial steps and Dask's cost for each task.

It reads the dataset that speed.py made. Bytes do not depend on cores, so any machine will do.
"""

import argparse
import contextlib
import io
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from mkscale import PropertyModel
from mkscale.data.store import Store, rechunk
from mkscale.measure.cluster import local_cluster
from mkscale.measure.environment import cell_environment
from mkscale.model import pca, property_model

sys.path.insert(0, str(Path(__file__).parents[1]))
from traffic import rounds

SAMPLES, CHUNKS = 8000, (8, 48, 512)


def fit(copy):
    start = time.perf_counter()
    PropertyModel().fit(copy.lazy(0, SAMPLES, packed=True), np.arange(SAMPLES))
    return start, time.perf_counter()


def count_bytes(client, copies):
    print("Array MB: to workers, to the client, between workers")
    for chunks, copy in copies.items():
        with rounds(client) as rows:
            fit(copy)
        names = ["features", *(f"pass {n}" for n in range(1, len(rows)))]
        for name, row in zip(names, rows, strict=True):
            sizes = (f"{row[key] / 1e6:7.2f}" for key in ("sent", "returned", "between"))
            print(f"{chunks:>4} chunks, {name:<9}", *sizes, flush=True)


def time_serial_steps(client, copy):
    steps = {}

    def timing(name, work):
        def timed(*arguments):
            start, result = time.perf_counter(), work(*arguments)
            steps[name] = time.perf_counter() - start
            return result

        return timed

    fit(copy)
    start, end = fit(copy)
    with (
        mock.patch.object(pca, "signed_components", timing("components", pca.signed_components)),
        mock.patch.object(
            property_model, "fit_targets", timing("regression", property_model.fit_targets)
        ),
        rounds(client) as rows,
    ):
        finished = fit(copy)[1]
    steps["the last SVD and the rest"] = finished - rows[-1]["left"] - sum(steps.values())
    gaps = [after["arrived"] - before["left"] for before, after in itertools.pairwise(rows)]
    steps["the longest step between passes"] = max(gaps)
    print(f"fit on one worker: {end - start:.2f} s. Serial steps (goal: 1 % each):")
    for name, seconds in steps.items():
        print(f"  {name:<32}{seconds * 1e3:6.1f} ms {seconds / (end - start):6.2%}")


def time_empty_tasks(client, count=1000):
    start = time.perf_counter()
    client.gather(client.map(abs, range(count), pure=False))
    print(f"An empty Dask task: {(time.perf_counter() - start) / count * 1e3:.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("results-benchmark"), help="for data")
    parser.add_argument("--workers", type=int, default=8, help="for counting bytes")
    options = parser.parse_args()
    if any(os.getenv(name) != value for name, value in cell_environment(1).items()):
        os.execve(sys.executable, sys.orig_argv, os.environ | cell_environment(1))
    store = Store(options.folder / "results/datasets/composites/structures.zarr")
    with tempfile.TemporaryDirectory() as folder:
        copies = {}
        for chunks in CHUNKS:
            with contextlib.redirect_stdout(io.StringIO()):
                rechunk(store, path := Path(folder, str(chunks)), SAMPLES, chunks)
            copies[chunks] = Store(path)
        with local_cluster(1, 1, None, Path(folder)) as client:
            time_serial_steps(client, copies[48])
            time_empty_tasks(client)
        with local_cluster(options.workers, 1, None, Path(folder)) as client:
            count_bytes(client, copies)


if __name__ == "__main__":
    main()
