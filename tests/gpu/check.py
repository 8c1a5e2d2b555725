"""Check the GPU's answers against the CPU's, and time `fit` against bare cuFFT.

The first part needs only NumPy, SciPy, CuPy and array-api-compat, and no installation. The
estimators and a study over all GPUs are checked if the rest of mkscale's dependencies are there.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

SOURCES = str(Path(__file__).parents[2] / "workflow")
sys.path.insert(0, SOURCES)

import mkscale  # noqa: E402
from mkscale.compute import gpus, stopwatch  # noqa: E402
from mkscale.compute.arrays import is_cupy, to_host  # noqa: E402
from mkscale.compute.devices import Cuda, Host  # noqa: E402
from mkscale.model.components import signed_components  # noqa: E402
from mkscale.model.krylov import decompose  # noqa: E402
from mkscale.model.matrix import FeatureMatrix  # noqa: E402
from mkscale.model.regression import Polynomial  # noqa: E402
from mkscale.model.statistics import Statistics  # noqa: E402

TOLERANCE, GOAL = 1e-4, 3
PLAIN = {"correlations": [(0, 0)], "periodic": True, "cutoff": None}
SETTINGS = [{}, {"correlations": [(0, 1), (1, 1)]}, {"cutoff": 3}, {"periodic": False}]


@dataclass(frozen=True)
class Cramped(Cuda):
    """As if the data were larger than the GPU."""

    def has_room(self, size):
        return False

    def batch_size(self, voxels):
        return 7


def fit(x, y, device, **settings):
    """The steps of `PropertyModel.fit`, without scikit-learn's wrapping."""
    matrix = FeatureMatrix(x, Statistics.checked(x.shape[1:], **PLAIN | settings), device)
    result = decompose(matrix, 3, 1e-4, 200, np.random.RandomState(0))
    components = signed_components(matrix, result)
    regression = Polynomial.fit(components.scores, y, 4)
    return result.singular_values, lambda new: regression(components.projection.on(device)(new))


def judged(name, error, limit=TOLERANCE):
    print(f"{'ok    ' if error <= limit else 'FAILED'} {name}: {error:.1e}", flush=True)
    return error <= limit


def answers(cupy, x, y):
    routes = {"from the host": (x, Cuda()), "on the GPU": (cupy.asarray(x), Cuda())}
    routes["larger than the GPU"] = (x, Cramped())
    for settings in SETTINGS:
        values, predict = fit(x, y, Host(), **settings)
        expected = predict(x)
        for name, (samples, device) in routes.items():
            found, predict = fit(samples, y, device, **settings)
            yield judged(f"singular values, {name}, {settings}", abs(found / values - 1).max())
            missed = abs(predict(samples) - expected).max() / np.ptp(y)
            yield judged(f"predictions, {name}, {settings}", missed)
        there = mkscale.two_point(cupy.asarray(x[:9]), **settings)
        apart = abs(to_host(there) - mkscale.two_point(x[:9], **settings)).max()
        yield judged(f"two_point, {settings}", apart, 1e-12) and is_cupy(there)


def estimators(cupy, x, y):
    there = cupy.asarray(x)
    predicted = mkscale.PropertyModel().fit(there, cupy.asarray(y)).predict(there)
    missed = abs(to_host(predicted) - mkscale.PropertyModel().fit(x, y).predict(x)).max()
    return judged("PropertyModel on CuPy arrays", missed / np.ptp(y)) and is_cupy(predicted)


def benchmark(cupy, x, y, repeats=5):
    device, there = Cuda(), cupy.asarray(x)

    size = device.batch_size(x[0].size)
    ready = [device.cast(batch, np.float32) for _, batch in device.batches(there, size)]

    def bare():
        with device.working():
            for batch in ready:
                device.fft.rfftn(batch, axes=(1, 2, 3))

    def median_seconds(work, *arguments):
        times = []
        for _ in range(repeats + 1):
            start = time.perf_counter()
            work(*arguments)
            times.append(time.perf_counter() - start)
        return np.median(times[1:])

    for name, samples in {"from the host": x, "on the GPU": there}.items():
        whole, ffts = median_seconds(fit, samples, y, device), median_seconds(bare)
        verdict = "met" if whole <= GOAL * ffts else "MISSED"
        print(
            f"{len(x)} samples {name}: fit {whole:.4f} s, bare cuFFT {ffts:.4f} s, "
            f"{whole / ffts:.1f}× (the goal of {GOAL}× is {verdict})"
        )
    stopwatch.start()
    fit(x, y, device)
    for section, calls in stopwatch.stop().items():
        print(f"  {section:<15}{sum(calls):9.4f} s in {len(calls)} calls")


def study(count, samples, size):
    import pandas as pd

    sweep = {"dataset": "all", "stage": "pca", "samples": samples, "chunks": 4 * count}
    spread = [(1, 1), (1, 2), (count, count)]
    config = {
        "datasets": {"all": {"synthesize": {"samples": samples, "shape": [size] * 3}}},
        "holdout": 0,
        "sweeps": [sweep | {"device": "gpu", "gpus": g, "workers": w} for g, w in spread],
    }
    paths = os.pathsep.join([SOURCES, os.environ.get("PYTHONPATH", "")])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.json").write_text(json.dumps(config))
        command = [sys.executable, "-m", "mkscale", "run", "--configfile", "study.json"]
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, check=True)
        cells = pd.read_csv(Path(folder, "results/summary.csv"))
    print(cells[["gpus", "workers", "status", "median_seconds", "reason"]].to_string(index=False))
    refused = cells["reason"].fillna("").str.contains("compute mode is exclusive")
    errors = cells["singular_value_error"][~refused]
    return judged("a study's singular values", errors.max(skipna=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2000, help="for the benchmark")
    parser.add_argument("--size", type=int, default=51, help="of each axis of the grid")
    parser.add_argument("--no-study", action="store_true", help="skip the part with many workers")
    options = parser.parse_args()
    if (found := gpus.find()).problem:
        sys.exit(f"Nothing was checked: {found.problem}.")
    import cupy

    print(f"CuPy {cupy.__version__}; {found}")
    x = mkscale.synthesize(options.samples, shape=(options.size,) * 3)
    y = x.mean(axis=(1, 2, 3)) ** 2 + (x & np.roll(x, 2, 1)).mean(axis=(1, 2, 3))
    passed = []
    whole = all(map(find_spec, ["sklearn", "distributed", "snakemake"]))
    if whole and not options.no_study:  # first, while this process holds no GPU
        passed.append(study(len(found.devices), min(options.samples, 1000), options.size))
    else:
        print("The study is not run.")
    passed += answers(cupy, x[:200], y[:200])
    if find_spec("sklearn"):
        passed.append(estimators(cupy, x[:200], y[:200]))
    benchmark(cupy, x, y)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
