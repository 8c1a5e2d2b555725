"""Made-up traces of any size."""

import numpy as np
import pandas as pd


def write_layered_trace(folder, tasks, workers=8, seed=0, kinds=("read", "combine", "project")):
    """Write a trace in rounds, where each task needs two of the round before."""
    rng, rounds = np.random.default_rng(seed), tasks // workers
    seconds = rng.lognormal(-3, 0.3, (rounds, workers))
    starts = np.cumsum([0, *seconds.max(axis=1)[:-1] + 0.002])[:, None] + 0 * seconds
    kinds = np.resize(kinds, rounds).repeat(workers)
    keys = [f"{kind}-{rng.bytes(16).hex()}" for kind in kinds]
    before = [
        (row // workers - 1) * workers + rng.integers(workers, size=2) for row in range(tasks)
    ]
    columns = {"key": keys, "kind": kinds, "worker": np.tile(range(workers), rounds)}
    columns |= {"resource": "cpu", "start": starts.ravel(), "end": (starts + seconds).ravel()}
    columns["depends_on"] = [";".join(keys[row] for row in rows if row >= 0) for rows in before]
    folder.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns).to_csv(folder / "tasks.csv", index=False)
