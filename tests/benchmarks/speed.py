"""Time spectral, PyMKS, and plain SciPy and scikit-learn side by side, and check the goals.

The first run synthesises and labels 8,900 structures of 51³. Every run times everything anew.
"""

import argparse
import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import fits
import numpy as np
import pandas as pd
import scipy.fft
import yaml
from goals import report
from sklearn.decomposition import PCA

from mkscale import TwoPointPCA
from mkscale.files import read_json
from mkscale.study import resources
from mkscale.study.machine import Machine
from mkscale.study.measure.cluster import forget_results, release_memory

sys.path.insert(0, str(Path(__file__).parents[1]))
from in_process import Study
from traffic import rounds

FEW, SAMPLES, MANY = 800, 2000, 8000
THEIRS, PAUSE = "pymks-lstsq", 3
GRIDS = [(51, 51, 51), (364, 364), (17, 17, 459), (67, 67, 67)]


def study(pymks_repeats):
    full = yaml.safe_load((Path(__file__).parents[2] / "config/full.yaml").read_text())
    theirs = {"engine": THEIRS, "chunks": 5, "repeats": pymks_repeats}
    sweeps = [
        {"stage": "fit", "samples": SAMPLES, "chunks": [1, 2, 8, 40]},
        {"stage": "fit", "samples": SAMPLES, "chunks": [2, 8], "workers": 2},
        {"stage": "fit", "samples": SAMPLES, "chunks": [2, 8], "layout": "stored"},
        {"stage": "predict", "samples": SAMPLES, "chunks": [2, 8], "workers": [1, 2]},
        {"stage": ["fit", "predict"], "samples": SAMPLES, **theirs},
        {"stage": "fit", "samples": FEW, "chunks": 5},  # as large as those below
        {"stage": "fit", "samples": MANY, "chunks": 48, "workers": [1, 2]},
    ]
    return {
        "datasets": {"composites": full["datasets"]["composites"]},
        "holdout": full["holdout"],
        "trace": False,
        "sweeps": [{"dataset": "composites", "workers": 1, "repeats": 9} | one for one in sweeps],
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


def across_grids():
    """Each grid's time for a voxel over that of the first, for `transform` and for `fit`."""
    samples = [fits.structures(400, grid) for grid in GRIDS]
    ratios = []
    for method in ("transform", "fit"):
        works = [partial(getattr(TwoPointPCA().fit(x), method), x) for x in samples]
        each = np.divide(fits.median_seconds(*works, repeats=9), [x.size for x in samples])
        print(f"{method}, ns for each voxel:", *(f"{own * 1e9:.2f}" for own in each), flush=True)
        for grid, own in zip(GRIDS[1:], each[1:], strict=True):
            ratios.append(
                (f"{method} of {'×'.join(map(str, grid))} over 51³", own / each[0], "<=", 2)
            )
    return ratios


def traffic(store, y):
    """Bytes do not depend on cores, so any machine will do."""
    with fits.cluster(8) as client, rounds(client) as rows:
        fits.fit(store, y)
    return [
        ("rounds through the client", 1 + len(rows), "<=", 3),  # The features are the first.
        ("MB between 8 workers", sum(row["between"] for row in rows) / 1e6, "<=", 60),
    ]


def after_pauses(store, y, x):
    """Median seconds by name. Clusters of one and two workers take turns, with the baselines."""
    with fits.cluster(1) as one, fits.cluster(2) as two:

        def on(client, work, *arguments):
            with client.as_current():
                return work(*arguments)

        def rest():
            for client in one, two:
                forget_results(client, set())
                client.run(release_memory)
            release_memory()
            time.sleep(PAUSE)  # A virtual machine hands idle memory back, so all start cold.

        quick = {
            "fit": partial(on, one, fits.fit, store, y),
            "predict": partial(on, one, fits.predict, on(one, fits.fit, store, y), store),
            "fit on two": partial(on, two, fits.fit, store, y),
            "plain": partial(plain_baseline, x),
            "ffts": partial(bare_ffts, x),
        }
        slow = {
            "label": partial(on, one, fits.label, store, y),
            "label on two": partial(on, two, fits.label, store, y),
        }
        found = {}
        for works, repeats in (quick, 9), (slow, 3):
            medians = fits.median_seconds(*works.values(), repeats=repeats, before=rest)
            found |= zip(works, medians, strict=True)
    print("After pauses:", *(f"{name} {own:.2f} s" for name, own in found.items()), sep="\n  ")
    return [
        ("fit over predict", found["fit"] / found["predict"], "<=", 1.4),
        ("fit, times as fast as plain", found["plain"] / found["fit"], ">=", 10),
        ("fit over the bare FFTs", found["fit"] / found["ffts"], "<=", 2),
        ("fit, two workers against one", found["fit"] / found["fit on two"], ">=", 1.7),
        ("label, two workers against one", found["label"] / found["label on two"], ">=", 1.9),
    ]


def requests_over_peaks(folder):
    """By cell. A peak is of the whole cell, with such untimed parts as the fit before predict."""
    planned, ratios = Study(json.loads((folder / "study.json").read_text())), {}
    for name, request in planned.plan.requests.items():
        if (record := folder / f"results/cells/{name}/record.json").exists():
            asked = resources.cell(request, planned.datasets[request.cell.dataset]).memory_mb
            ratios[name] = asked * 2**20 / read_json(record, "record")["usage"]["node_bytes"]
    return ratios


def goals(cells):
    """Each as (name, value, sign, goal). A cell counts at the chunking that suits it best."""
    usual = cells[cells["samples"] == SAMPLES]
    best = usual.groupby(["stage", "engine", "workers", "layout"])["median_seconds"].min()

    def seconds(stage="fit", engine="spectral", workers=1, layout="rechunked"):
        return best[stage, engine, workers, layout]

    fit, predict = seconds(), seconds("predict")
    ours = cells[cells["engine"] == "spectral"]
    by_size = ours[ours["stage"] == "fit"].set_index(["samples", "workers"]).sort_index()
    few, many, shared = (by_size.loc[[key]].iloc[0] for key in [(FEW, 1), (MANY, 1), (MANY, 2)])
    growth = {name: many[name] / MANY / (few[name] / FEW) for name in ("median_seconds", "gb")}
    return [
        (f"fit, times as fast as {THEIRS}", seconds(engine=THEIRS) / fit, ">=", 150),
        (f"predict, times as fast as {THEIRS}", seconds("predict", THEIRS) / predict, ">=", 30),
        (
            "two workers against one, for 8,000",
            many["median_seconds"] / shared["median_seconds"],
            ">=",
            1.7,
        ),
        ("layout stored over rechunked", seconds(layout="stored") / fit, "<=", 1.2),
        ("time for each sample, 8,000 over 800", growth["median_seconds"], "<=", 1.15),
        ("memory for each sample, 8,000 over 800", growth["gb"], "<=", 1.15),
        ("GB for fit, at the worst chunking", by_size.loc[(SAMPLES, 1), "gb"].max(), "<=", 0.7),
        ("memory request over peak, least", cells["request_over_peak"].min(), ">=", 1),
        ("memory request over peak, most", cells["request_over_peak"].max(), "<=", 1.6),
        ("singular value error", ours["singular_value_error"].max(), "<=", 1e-4),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("results-benchmark"), help="for data")
    parser.add_argument("--pymks-repeats", type=int, default=1, help="each takes four minutes")
    options = parser.parse_args()
    if "pymks" in Machine.here().missing_engines:
        sys.exit("The benchmark needs the extra 'pymks', which installs only on Python 3.11.")
    fits.enter_cell_environment()  # for the baselines

    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / "study.json").write_text(json.dumps(study(options.pymks_repeats)))
    command = [sys.executable, "-m", "mkscale", "run", "results/summary.csv"]
    command += ["--configfile", "study.json", "--forcerun", "run_cpu"]
    if subprocess.run(command, cwd=options.folder, check=False).returncode:
        sys.exit(1)
    cells = pd.read_csv(options.folder / "results/summary.csv")
    cells["gb"] = cells["peak_memory_bytes"] / 1e9
    cells["request_over_peak"] = cells["cell"].map(requests_over_peaks(options.folder))
    columns = ["stage", "engine", "layout", "samples", "chunks", "workers", "median_seconds"]
    columns += ["best_seconds", "gb", "request_over_peak", "r2", "singular_value_error"]
    print(cells[columns].to_string(index=False, float_format="{:.3g}".format), flush=True)

    store, y = fits.stored(options.folder, SAMPLES, 8)
    paused = after_pauses(store, y, store.read(0, SAMPLES))
    counted = traffic(*fits.stored(options.folder, SAMPLES, 16))
    sys.exit(not report([*paused, *goals(cells), *counted, *across_grids()]))


if __name__ == "__main__":
    main()
