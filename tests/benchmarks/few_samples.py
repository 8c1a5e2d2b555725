"""Measure what `PropertyModel()` claims from few labels, against how it does on new samples."""

import argparse
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from goals import report
from threadpoolctl import threadpool_limits

import mkscale
from mkscale import PropertyModel

KINDS = ["stress", "electrode", "contrast", "decades", "fraction", "temperature"]
NEW_SAMPLES = 400
CONTRASTS, UNSEEN_CONTRASTS = [2, 4, 10, 25, 50, 100], [3, 6, 16, 35, 70]


@cache
def dataset(kind, folder):
    """Structures, their noisy targets, and any inputs."""
    noise = np.random.default_rng(1).normal(size=1000)
    if kind == "stress":
        with np.load(folder / "plates-500.npz") as plates:
            return plates["x_data"], plates["y_data"].ravel() * (1 + 0.05 * noise[:500]), None
    if kind == "electrode":
        x = mkscale.read_structures(folder / "electrode.tiff", tile=(24, 24, 24)).x.compute()
        y = mkscale.effective_conductivity(x, conductivity=[1, 0, 0.1])
        return x, y * np.exp(0.1 * noise), None
    if kind == "fraction":  # The baseline is the best that any model can do.
        x = mkscale.synthesize(1000, shape=(32, 32))
        fractions = x.mean(axis=(1, 2))
        return x, 10 + fractions / fractions.std() + 0.7 * noise, None
    x = mkscale.synthesize(1000, shape=(32, 32), family="mixed")
    y = mkscale.effective_conductivity(x, conductivity=[1, 50])
    if kind == "temperature":
        kelvin = np.random.default_rng(2).uniform(300, 600, 1000)
        return x, y * np.exp(0.1 * noise - 900 / kelvin), pd.DataFrame({"kelvin": kelvin})
    return x, y * np.exp(0.1 * noise) if kind == "contrast" else y**3 * np.exp(0.2 * noise), None


def draw(kind, folder, labels, seed):
    x, y, inputs = dataset(kind, folder)
    order = np.random.default_rng([labels, seed]).permutation(len(y))
    known, new = order[:labels], order[labels : labels + NEW_SAMPLES]
    given, later = (None if inputs is None else inputs.iloc[rows] for rows in (known, new))
    with warnings.catch_warnings(record=True, action="always") as warned, threadpool_limits(1):
        model = PropertyModel().fit(x[known], y[known], inputs=given)
        error = abs(model.predict(x[new], inputs=later) - y[new]).mean()
        low, high = model.predict_interval(x[new], inputs=later)
    # The better of the mean and a line, by least squares of its own.
    columns = [(x == phase).reshape(len(x), -1).mean(axis=1) for phase in range(x.max())]
    table = np.column_stack([np.ones(len(x)), *columns, *([] if inputs is None else [inputs])])
    line = table[new] @ np.linalg.lstsq(table[known], y[known])[0]
    simple = min(abs(line - y[new]).mean(), abs(y[known].mean() - y[new]).mean())
    scores, texts = model.training_["scores"][0], [str(one.message) for one in warned]
    least, most = scores["held_out"]["mae_range"]
    held = np.mean((low <= y[new]) & (y[new] <= high))
    return {
        "held": held,
        "under 70": held < 0.7,
        "in range": least <= error <= most,
        "called better": scores["standing"] == "better",
        "wrongly": scores["standing"] == "better" and error > simple,
        "mispaired": any("mispaired" in text for text in texts),
        "mistyped": any("Check that value" in text for text in texts),
        "error": error / y.mean(),
        "of a line": simple / y.mean(),
    }


def few_label_goals(folder, kinds, draws):
    with ProcessPoolExecutor() as pool:
        for kind in kinds:
            for labels, most_under in (10, 8), (20, 4):
                rows = pool.map(partial(draw, kind, folder, labels), range(draws))
                found, name = 100 * pd.DataFrame(rows).mean(), f"{kind}, {labels}"
                print(f"{name}: {', '.join(f'{k} {v:.1f}' for k, v in found.items())}", flush=True)
                yield f"{name}: held, %", found["held"], ">=", 88
                yield f"{name}: held, %", found["held"], "<=", 95
                yield f"{name}: under 70 %, draws", found["under 70"], "<=", most_under
                yield f"{name}: wrongly better", found["wrongly"], "<=", 5
                yield f"{name}: called mispaired", found["mispaired"], "<=", 2
            yield f"{name}: error in range", found["in range"], ">=", 85


def region_goals(folder):
    """A model of some tiles from one end of a scan predicts the other end."""
    for file, tile, conductivity in [
        ("electrode.tiff", (32, 32, 32), [1, 0, 0.1]),
        ("micrograph.tiff", (51, 51), [1, 50]),
    ]:
        scan = mkscale.read_structures(folder / file, tile=tile)
        y = mkscale.effective_conductivity(x := scan.x.compute(), conductivity=conductivity)
        corners = np.array([name.split("@")[1].split("_") for name in scan.names], int)
        for labels in 40, 200:
            held = []
            for places in [*corners.T, *-corners.T]:
                is_new = places > np.quantile(places, 0.7)
                known = np.random.default_rng(0).choice(np.flatnonzero(~is_new), labels, False)
                model = PropertyModel().fit(x[known], y[known], groups=scan.groups[known])
                low, high = model.predict_interval(x[is_new])
                held.append(100 * np.mean((low <= y[is_new]) & (y[is_new] <= high)))
            print(f"{file}, {labels} labels, at each end: {np.round(held)}", flush=True)
            yield f"{file}, {labels}: held, %", np.mean(held), ">=", 85


def contrast_goals():
    """One model serves contrasts that it has not seen, on new structures."""

    def solved(x, moduli):
        pairs = zip(x[:, None], moduli, strict=True)
        solve = partial(mkscale.effective_stiffness, poisson=[0.3, 0.3])
        return np.concatenate([solve(one, young=[1, modulus]) for one, modulus in pairs])

    for family, shape in ("blobs", (31, 31, 31)), ("mixed", (31, 31, 31)), ("mixed", (51, 51)):
        x, moduli = mkscale.synthesize(700, shape=shape, family=family), np.repeat(CONTRASTS, 100)
        model = PropertyModel().fit(x[:600], solved(x[:600], moduli), inputs={"modulus": moduli})
        errors = []
        for modulus in UNSEEN_CONTRASTS:
            y = solved(x[600:], [modulus] * 100)
            predicted = model.predict(x[600:], inputs={"modulus": modulus})
            errors.append(100 * abs(predicted - y).mean() / y.mean())
        print(f"{family} {shape} at {UNSEEN_CONTRASTS}: {np.round(errors, 2)} %", flush=True)
        yield f"{family}, {len(shape)}-D: worst contrast, %", max(errors), "<=", 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    about = "the folder of test data, as in docs/development.md (default: $MKSCALE_TEST_DATA)"
    data = os.environ.get("MKSCALE_TEST_DATA")
    parser.add_argument("--data", type=Path, default=data, required=not data, help=about)
    parts = [*KINDS, "regions", "contrasts"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--draws", type=int, default=100)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    kinds = [kind for kind in KINDS if kind in given.only]
    rows = list(few_label_goals(given.data, kinds, given.draws))
    if "regions" in given.only:
        rows += region_goals(given.data)
    if "contrasts" in given.only:
        rows += contrast_goals()
    return 0 if report(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
