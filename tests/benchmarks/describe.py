"""Time `describe` on the electrode, compare it with PoreSpy and TauFactor, and test its errors."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from goals import report

from mkscale.compute.machine import default_threads
from mkscale.descriptors.description import fraction_error
from mkscale.descriptors.thickness import size_counts

sys.path.insert(0, str(Path(__file__).parents[1]))

from random_fields import random_structure

# Its first call compiles, and is not timed. It gives radii.
PORESPY = """
import json, sys, time
import numpy as np, porespy

x, found = np.load(sys.argv[1]), {"seconds": 0}
porespy.filters.local_thickness(x[:40, :40, :40] == 0)
for p in range(3):
    start = time.perf_counter()
    radii = porespy.filters.local_thickness(own := x == p)
    found["seconds"] += time.perf_counter() - start
    found |= {f"size{p}_d{n}": 2 * np.percentile(radii[own], n) for n in (10, 50, 90)}
    kept = porespy.filters.trim_nonpercolating_paths(own, axis=0, conn="min")
    found |= {f"percolating{p}_1": kept.sum() / own.sum(), f"fraction{p}": own.mean()}
print(json.dumps(found))
"""
# Its triple lines are a share of the edges, of which each voxel has three.
TAUFACTOR = """
import json, sys
import numpy as np
from taufactor import metrics

x = np.load(sys.argv[1]).astype(np.int16)
found = {"line012": 3 * float(metrics.triple_phase_boundary(x))}
for (p, q), area in metrics.interfacial_areas(x, device="cpu").items():
    found[f"area{p}{q}"] = float(area)
for p, area in metrics.specific_surface_area(x, device="cpu").items():
    found[f"surface{p}"] = area
    found[f"percolating{p}_1"] = metrics.extract_through_feature(x, int(p), "x")[1][0]
print(json.dumps(found))
"""
FIELDS = [
    ((192, 192), "gaussian", (2, 4, 8, 12, 24)),
    ((192, 192), "exponential", (2, 4, 8, 16)),
    ((192, 192), "spheres", (3, 6, 12, 24)),
    ((192, 192), "two scales", (1, 2, 4, 8)),
    ((48, 48, 48), "gaussian", (1.5, 3, 5)),
    ((48, 48, 48), "exponential", (1.5, 3)),
    ((48, 48, 48), "spheres", (3, 6)),
]


def by_another(python, script, file):
    return json.loads(subprocess.check_output([python, "-c", script, file]).splitlines()[-1])


def seconds_for_sizes(x):
    with ThreadPoolExecutor(threads := default_threads()) as pool:
        start = time.perf_counter()
        size_counts(x, 3, np.ones(3), threads, pool.map)
        return time.perf_counter() - start


def on_the_electrode(electrode, porespy, taufactor, folder):
    command = [sys.executable, "-m", "mkscale", "describe", electrode, "--shape=256,256,256"]
    start = time.perf_counter()
    subprocess.run([*command, "-o", folder / "a.csv", "--plot", folder / "a.png"], check=True)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    yield "seconds of the command, with its figure", seconds, "<=", 60
    yield "its peak memory, GB", peak, "<=", 2
    np.save(file := folder / "x.npy", x := tifffile.imread(electrode) // 85)
    ours = dict(pd.read_csv(folder / "a.csv").select_dtypes("number").iloc[0])
    for p in "012":
        ours[f"surface{p}"] = sum(ours[f"area{pair}"] for pair in ("01", "02", "12") if p in pair)
    others = {"TauFactor": by_another(taufactor, TAUFACTOR, file)} if taufactor else {}
    if porespy:
        turns = [(seconds_for_sizes(x), by_another(porespy, PORESPY, file)) for _ in range(5)]
        own, theirs = np.median([(own, found.pop("seconds")) for own, found in turns], axis=0)
        print(f"The sizes take {own:.2f} s, and PoreSpy's {theirs:.2f} s.")
        yield "time of the sizes ÷ PoreSpy's", own / theirs, "<=", 0.5
        others["PoreSpy"] = turns[0][1]
    table = pd.DataFrame(others)
    print(table.assign(mkscale=pd.Series(ours)).sort_index().to_string(na_rep=""))


def coverage(trials):
    """Print how often an image gives an error, and how often two of those cover the truth."""
    rng = np.random.default_rng(1)
    for grid, kind, lengths in FIELDS:
        for length in lengths:
            images = (random_structure(rng, grid, length, kind) == 1 for _ in range(trials))
            off = np.array([abs(x.mean() - 0.3) / fraction_error(x, None).error for x in images])
            told = off[~np.isnan(off)]
            covered = f"{np.mean(told < 2):.1%} covered" if told.size else ""
            print(f"{grid} {kind} {length}: {len(told) / trials:.1%} tell, {covered}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("electrode", help="the path of electrode.tiff")
    parser.add_argument("--porespy", metavar="PYTHON", help="a Python that has PoreSpy")
    parser.add_argument("--taufactor", metavar="PYTHON", help="a Python that has TauFactor")
    parser.add_argument("--trials", type=int, default=1000, help="of each kind of random field")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = list(
            on_the_electrode(given.electrode, given.porespy, given.taufactor, Path(folder))
        )
    coverage(given.trials)
    return 0 if report(found) else 1


if __name__ == "__main__":
    sys.exit(main())
