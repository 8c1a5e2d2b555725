"""Timing fits of synthetic structures on clusters like a cell's, without a study around them."""

import contextlib
import gc
import io
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from mkscale.compute.arrays import map_samples
from mkscale.compute.machine import usable_cores
from mkscale.study.measure.pool import cell_environment
from mkscale.synthesis import Synthesizer

sys.path.insert(0, str(Path(__file__).parents[1]))


def enter_cell_environment():
    """Start this script again with the one thread and the allocator settings that cells get."""
    if any(os.getenv(name) != value for name, value in cell_environment(1).items()):
        os.execve(sys.executable, sys.orig_argv, os.environ | cell_environment(1))


def structures(count, grid=(51, 51, 51), start=0):
    """Those of `synthesize`, made on all cores."""
    make = Synthesizer(tuple(grid), 0, (0.25, 0.75)).make
    with ThreadPoolExecutor(usable_cores()) as threads:
        parts = np.array_split(range(start, start + count), -(-count // 50))
        return np.concatenate(list(threads.map(make, parts)))


def targets(x):
    """The fit takes as long for any, so these spare the labelling."""
    return np.array([np.count_nonzero(one[2:] & one[:-2]) / one.size for one in x])


def stored(folder, samples, chunks, grid=(51, 51, 51)):
    """A rechunked store and its targets, which are made unless the folder already has them."""
    from mkscale.io.store import Store, rechunk

    path, found = Path(folder, f"n{samples}_c{chunks}"), []

    def read(start, stop):
        found.append(targets(x := structures(stop - start, grid, start)))
        return x

    if not (saved := path.with_suffix(".npy")).exists():
        source = SimpleNamespace(path=saved, grid=grid, rows=[500] * samples, read=read)
        source.attributes = {"phases": [0, 1]}
        with contextlib.redirect_stdout(io.StringIO()):
            rechunk(source, path, samples, chunks)
        np.save(saved, np.concatenate(found))
    return Store(path), np.load(saved)


@contextlib.contextmanager
def cluster(workers, gpus=0):
    from clusters import local_cluster

    with (
        tempfile.TemporaryDirectory() as folder,
        local_cluster(workers, 1, None, Path(folder), gpus=gpus, factory="spectral") as client,
    ):
        yield client


def fit(store, y, device=None):
    from mkscale import PropertyModel

    return PropertyModel(3, 4, device=device).fit(store.lazy(0, len(y), packed=True), y)


def predict(model, store):
    from mkscale.study.engines.base import gathered

    return gathered(model.predict(store.lazy(0, len(store), packed=True)))


def label(store, y):
    """What stage `label` times, for the studies' stiffness."""
    from mkscale.study.engines.base import gathered
    from mkscale.study.engines.solver import TargetSolver

    material = {"young": [2.4, 120], "poisson": [0.3, 0.3], "axis": 0, "boundary": "periodic"}
    material |= {"component": None, "spacing": None}
    solve = TargetSolver(store, {"property": "stiffness", "material": material})
    return gathered(map_samples(solve, store.lazy(0, len(y)), (1, 1, 1)))


def median_seconds(*works, repeats=5, before=lambda: None):
    """Of each. They take turns, after a round that warms up. `before` runs off the clock."""
    times = [[] for _ in works]
    for number in range(repeats + 1):
        for work, own in zip(works, times, strict=True):
            before()
            start = time.perf_counter()
            work()
            own.append(time.perf_counter() - start)
        if not number:
            gc.collect()
            gc.freeze()  # As in a cell, later collections pass over all that was imported.
    return [statistics.median(own[1:]) for own in times]
