"""Measure the models' errors, intervals and speed, and check the goals."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from goals import report
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from threadpoolctl import threadpool_limits

import mkscale
from mkscale import PropertyModel, ResponseFeatures
from mkscale.model.gaussian_process import GaussianProcess
from mkscale.model.regression import Regression
from mkscale.model.spec import ModelSpec
from mkscale.model.validation import calibration_folds

ELASTIC = {"young": [2.4, 120], "poisson": [0.3, 0.3]}
GP = ModelSpec(regressor="gp")
TRAINING, SPLITS = 400, 5
MODELS = {
    "classic": PropertyModel(3, 4),
    "chosen": PropertyModel(),
    "two_point, gp": PropertyModel(10, regressor="gp", cutoff=5),
    "response, polynomial": PropertyModel(5, 2, features="response"),
    "response, gp": PropertyModel(features="response", regressor="gp"),
    "response, gp, 4 steps": PropertyModel(features="response", regressor="gp", steps=4),
}


def goal_datasets(folder):
    """Each is a name, structures, targets, and the goal for the error in per cent."""
    with np.load(folder / "plates-500.npz") as plates:
        yield "plates", plates["x_data"], plates["y_data"], 3.1
    x = electrode(folder)
    yield "electrode", x, mkscale.effective_conductivity(x, conductivity=[1, 0, 0]), 1.5
    diffusivity = (x == 0).mean(axis=(1, 2, 3)) / mkscale.tortuosity(x, phase=0)
    yield "electrode, diffusivity", x, diffusivity, 3
    x = mkscale.synthesize(500, shape=(31, 31, 31), family="mixed")
    yield "mixed shapes", x, mkscale.effective_stiffness(x, **ELASTIC), 2


def other_datasets(folder):
    x = mkscale.synthesize(500, shape=(31, 31, 31), family="mixed", seed=1)
    yield "mixed shapes, another seed", x, mkscale.effective_stiffness(x, **ELASTIC)
    x = mkscale.synthesize(500, shape=(31, 31, 31))
    yield "blobs", x, mkscale.effective_stiffness(x, **ELASTIC)
    x = electrode(folder)
    stiffness = mkscale.effective_stiffness(x, young=[2.4, 120, 10], poisson=[0.3] * 3)
    yield "electrode, C11", x, stiffness
    x = mkscale.read_structures(folder / "micrograph.tiff", tile=(51, 51)).x.compute()
    yield "micrograph, C11", x, mkscale.effective_stiffness(x, **ELASTIC)


def electrode(folder, side=31):
    return mkscale.read_structures(folder / "electrode.tiff", tile=(side,) * 3).x.compute()


def trial(model, x, y):
    """The mean error in per cent, and whether its interval holds each held-out sample."""
    errors, held = [], []
    for seed in range(SPLITS):
        training, test = np.split(np.random.default_rng(seed).permutation(len(y)), [TRAINING])
        fitted = clone(model).fit(x[training], y[training])
        errors.append(100 * abs(fitted.predict(x[test]) - y[test]).mean() / y[test].mean())
        low, high = fitted.predict_interval(x[test])
        held += list((low <= y[test]) & (y[test] <= high))
    return np.mean(errors), held


def accuracy_goals(folder):
    pooled = {name: [] for name in MODELS}
    for data, x, y, goal in goal_datasets(folder):
        for name, model in MODELS.items():
            error, held = trial(model, x, y)
            pooled[name] += held
            print(f"{data}; {name}: {error:.2f} %; intervals hold {np.mean(held):.1%}", flush=True)
            if name == "chosen":
                yield f"error on {data}, %", error, "<=", goal
    for name, held in pooled.items():
        yield f"held, %: {name}", 100 * np.mean(held), ">=", 87
        yield f"held, %: {name}", 100 * np.mean(held), "<=", 93
    for data, x, y in other_datasets(folder):
        for name in ("classic", "chosen"):
            error, held = trial(MODELS[name], x, y)
            print(f"{data}; {name}: {error:.2f} %; intervals hold {np.mean(held):.1%}", flush=True)


def other_grids(folder):
    """The larger tiles hold the training ones, but have other labels."""
    x, conductor = electrode(folder)[:TRAINING], {"conductivity": [1, 0, 0]}
    model = clone(MODELS["response, gp"]).fit(x, mkscale.effective_conductivity(x, **conductor))
    for side in (20, 64):
        x = electrode(folder, side)[-300:]
        y, (low, high) = mkscale.effective_conductivity(x, **conductor), model.predict_interval(x)
        error, held = abs(model.predict(x) - y).mean() / y.mean(), np.mean((low <= y) & (y <= high))
        print(f"electrode, from 31³ to {side}³: {error:.2%}; intervals hold {held:.1%}", flush=True)


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def feature_goals():
    """Features and labels take turns, after a first round that compiles."""
    x = mkscale.synthesize(32)
    features = ResponseFeatures().fit(x)
    for name, batches in ("32 at once", [x]), ("one at a time", x[:, None]):
        rounds = [
            [
                sum(seconds(features.transform, batch) for batch in batches),
                sum(seconds(mkscale.effective_stiffness, batch, **ELASTIC) for batch in batches),
            ]
            for _ in range(8)
        ]
        ours, label = np.median(rounds[1:], axis=0) / len(x)
        print(f"51³, {name}: features {1000 * ours:.1f} ms, C11 {1000 * label:.1f} ms", flush=True)
        yield f"features ÷ C11, {name}", ours / label, "<=", 0.25


def command_goals():
    """With noise, no design drops out of the race early."""
    x = mkscale.synthesize(1000, family="mixed")
    y = mkscale.effective_stiffness(x, **ELASTIC)
    noisy = y + y.std() * np.random.default_rng(0).normal(size=len(y))
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), x)
        pd.DataFrame({"exact": y, "noisy": noisy}).to_csv(Path(folder, "y.csv"), index=False)
        for column in ("exact", "noisy"):
            command = [sys.executable, "-m", "mkscale", "fit", "x.npy", "--targets", "y.csv"]
            command += ["--column", column, "-o", "y.model"]
            taken = seconds(subprocess.run, command, cwd=folder, check=True)
            yield f"mkscale fit of 1,000, {column} labels, s", taken, "<=", 60


def compare_with_scikit_learn(folder):
    with np.load(folder / "plates-500.npz") as plates:
        inputs, y = ResponseFeatures().fit_transform(plates["x_data"]), plates["y_data"]
    inputs, y = ((inputs - inputs.mean(0)) / inputs.std(0))[:TRAINING], y[:TRAINING]
    kernel = 1.0 * Matern(np.full(inputs.shape[1], 10.0), nu=2.5) + WhiteKernel(1e-3)
    theirs = seconds(GaussianProcessRegressor(kernel, normalize_y=True).fit, inputs, np.log(y))
    ours = seconds(GaussianProcess.fit, inputs, y, GP)
    print(f"One Gaussian process on the plates: {ours:.2f} s; scikit-learn's: {theirs:.1f} s")


def many_samples():
    x = mkscale.synthesize(102_000, shape=(24, 24), family="mixed")
    inputs, y = ResponseFeatures().fit_transform(x), mkscale.effective_stiffness(x, **ELASTIC)
    for count in (2000, 100_000):
        start, folds = time.perf_counter(), calibration_folds(np.arange(count))
        fitted, _ = Regression.fit(GP, inputs[:count], y[:count], folds)
        taken, measured = time.perf_counter() - start, y[-2000:]
        _, low, high, _ = fitted.estimates(inputs[-2000:], 0.9)
        error = abs(fitted(inputs[-2000:]) - measured).mean() / y.mean()
        held = np.mean((low <= measured) & (measured <= high))
        print(f"{count:,} samples: {taken:.0f} s; error {error:.2%}; held {held:.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    about = "the folder of test data, as in docs/development.md (default: $MKSCALE_TEST_DATA)"
    data = os.environ.get("MKSCALE_TEST_DATA")
    parser.add_argument("--data", type=Path, default=data, required=not data, help=about)
    parts = ["accuracy", "features", "command", "gp"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    given, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")  # The classic model is weak on some of these.
    with threadpool_limits(1):
        if "accuracy" in given.only:
            rows += accuracy_goals(given.data)
            other_grids(given.data)
        if "features" in given.only:
            rows += feature_goals()
        if "command" in given.only:
            rows += command_goals()
        if "gp" in given.only:
            compare_with_scikit_learn(given.data)
            many_samples()
    return 0 if report(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
