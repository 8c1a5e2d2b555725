"""Time both engines and plain SciPy and scikit-learn side by side, and check the goals.

The first run synthesises and labels 8,900 structures of 51³. Every run times everything anew.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.fft
import yaml
from goals import report
from sklearn.decomposition import PCA

from mkscale.data.store import Store
from mkscale.measure.environment import cell_environment
from mkscale.study.machine import Machine

FEW, SAMPLES, MANY = 800, 2000, 8000


def study(pymks_repeats):
    full = yaml.safe_load((Path(__file__).parents[2] / "config/full.yaml").read_text())
    # dask-ml's regression costs seconds for each chunk, so pymks gets few.
    theirs = {"engine": "pymks", "chunks": 5, "repeats": pymks_repeats}
    sweeps = [
        {"stage": "fit", "samples": SAMPLES, "chunks": [1, 2, 4, 8, 10, 20, 40]},
        {"stage": "predict", "samples": SAMPLES, "chunks": [2, 8]},
        {"stage": ["fit", "predict"], "samples": SAMPLES, **theirs},
        {"stage": "fit", "samples": FEW, "chunks": 5},  # as large as those below
        {"stage": "fit", "samples": MANY, "chunks": 48, "workers": [1, 2]},
    ]
    return {
        "datasets": {"composites": full["datasets"]["composites"]},
        "holdout": full["holdout"],
        "sweeps": [{"dataset": "composites", "workers": 1, "repeats": 5} | one for one in sweeps],
    }


def plain_baseline(x):
    """Float32 real FFTs there and back, then randomized PCA, all in memory."""
    features = np.empty((len(x), x[0].size), np.float32)
    for row, structure in zip(features, x, strict=True):
        spectrum = scipy.fft.rfftn((structure == 0).astype(np.float32))
        power = spectrum.real**2 + spectrum.imag**2
        row[:] = scipy.fft.irfftn(power, structure.shape).ravel() / structure.size
    PCA(3, svd_solver="randomized", copy=False).fit_transform(features)


def bare_ffts(x):
    for structure in x:
        scipy.fft.rfftn(structure.astype(np.float32))


def baselines(x, repeats=3):
    times = {plain_baseline: [], bare_ffts: []}
    for work in [*times] * (repeats + 1):
        start = time.perf_counter()
        work(x)
        times[work].append(time.perf_counter() - start)
    return [statistics.median(seconds[1:]) for seconds in times.values()]  # after a warm-up


def goals(cells, plain, ffts):
    """Each as (name, value, sign, goal). An engine counts at the chunking that suits it best."""
    best = cells[cells["samples"] == SAMPLES].groupby(["stage", "engine"])["median_seconds"].min()
    fit, predict = best["fit", "spectral"], best["predict", "spectral"]
    ours = cells[cells["engine"] == "spectral"]
    fits = ours[ours["stage"] == "fit"].set_index(["samples", "workers"]).sort_index()
    few, many, shared = (fits.loc[[key]].iloc[0] for key in [(FEW, 1), (MANY, 1), (MANY, 2)])
    growth = {name: many[name] / MANY / (few[name] / FEW) for name in ("median_seconds", "gb")}
    return [
        ("fit, times as fast as pymks", best["fit", "pymks"] / fit, ">=", 40),
        ("predict, times as fast as pymks", best["predict", "pymks"] / predict, ">=", 30),
        ("fit, times as fast as plain", plain / fit, ">=", 3.5),
        ("fit over the bare FFTs", fit / ffts, "<=", 2),
        ("two workers against one", many["best_seconds"] / shared["best_seconds"], ">=", 1.7),
        ("time for each sample, 8,000 over 800", growth["median_seconds"], "<=", 1.15),
        ("memory for each sample, 8,000 over 800", growth["gb"], "<=", 1.15),
        ("GB for fit, at the worst chunking", fits.loc[SAMPLES, "gb"].max(), "<=", 1.1),
        ("singular value error", ours["singular_value_error"].max(), "<=", 1e-4),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("results-benchmark"), help="for data")
    parser.add_argument("--pymks-repeats", type=int, default=1, help="each takes four minutes")
    options = parser.parse_args()
    if "pymks" in Machine.here().missing_engines:
        sys.exit("The benchmark needs the extra 'pymks', which installs only on Python 3.11.")
    if any(os.getenv(name) != value for name, value in cell_environment(1).items()):
        # The baselines get the one thread and the allocator settings that the engines get.
        os.execve(sys.executable, sys.orig_argv, os.environ | cell_environment(1))

    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / "study.json").write_text(json.dumps(study(options.pymks_repeats)))
    command = [sys.executable, "-m", "mkscale", "run", "results/summary.csv"]
    command += ["--configfile", "study.json", "--forcerun", "run_cpu"]
    if subprocess.run(command, cwd=options.folder, check=False).returncode:
        sys.exit(1)
    cells = pd.read_csv(options.folder / "results/summary.csv")
    cells["gb"] = cells["peak_memory_bytes"] / 1e9
    columns = ["stage", "engine", "samples", "chunks", "workers", "median_seconds", "seconds_low"]
    columns += ["seconds_high", "gb", "r2", "singular_value_error"]
    print(cells[columns].to_string(index=False, float_format="{:.3g}".format), flush=True)

    store = Store(options.folder / "results/datasets/composites/structures.zarr")
    plain, ffts = baselines(store.read(0, SAMPLES))
    print(f"Plain baseline: {plain:.2f} s; the forward FFTs alone: {ffts:.2f} s", flush=True)
    sys.exit(not report(goals(cells, plain, ffts)))


if __name__ == "__main__":
    main()
