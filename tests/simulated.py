"""Timings of made-up machines, whose true laws are known."""

import itertools
from functools import cache

import numpy as np
import pandas as pd

GRID = {"samples": [500, 1000, 2000], "chunks": [2, 6, 16, 48], "workers": [1, 2, 4, 16]}


@cache
def true_seconds(samples, chunks, workers, serial=0.002, work=0.05, per_chunk=0.1):
    """Deal out the chunks one by one, to whichever worker is free first."""
    free_at = np.zeros(workers)
    for _ in range(chunks):
        free_at[free_at.argmin()] += work * samples / chunks
    return 1 + serial * samples + per_chunk * chunks + free_at.max()


def true_memory(samples, chunks, workers):
    return 3e8 + 2e8 * workers + 1e6 * samples + 5e6 * samples / chunks * min(chunks, workers)


def grid(**sizes):
    sizes = GRID | sizes
    return pd.DataFrame(itertools.product(*sizes.values()), columns=list(sizes))


def simulated_runs(cells, seed=0, repeats=3, noise=0.03, job_noise=0.0, **law):
    rng, sizes = np.random.default_rng(seed), cells[list(GRID)].to_numpy().tolist()
    luck = rng.lognormal(0, job_noise, len(cells))
    columns = {name: cells[name].to_numpy() for name in cells}
    columns["seconds"] = [true_seconds(*size, **law) for size in sizes] * luck
    columns["peak_memory_bytes"] = [round(true_memory(*size)) for size in sizes]
    runs = {name: np.repeat(values, repeats) for name, values in columns.items()}
    runs["seconds"] *= rng.lognormal(0, noise, repeats * len(cells))
    return pd.DataFrame(runs)


def completed(runs):
    """Add the columns that reading a file adds."""
    usual = {"threads": 1, "nodes": 1, "gpus": 0, "status": "ok", "flag": ""}
    measures = ["peak_memory_bytes", "r2", "r2_volume_fraction", "singular_value_error"]
    usual |= dict.fromkeys(measures, np.nan)
    return pd.DataFrame(usual | {name: runs[name].to_numpy() for name in runs})
