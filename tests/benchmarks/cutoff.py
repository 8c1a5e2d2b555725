"""Time statistics with cutoff 15 against PyMKS, on 51³ and one thread, turn and turn about."""

import argparse
import os
import sys
import time
import warnings
from functools import partial

import dask
import dask.array as da
import numpy as np

import mkscale
from mkscale.study.measure.pool import cell_environment

GOAL, CUTOFF, SAMPLES = 8, 15, 60
CASES = [
    (2, [(0, 0)], True),
    (2, [(0, 0), (1, 1)], True),
    (2, [(0, 0), (0, 1)], True),
    (3, [(0, 0), (0, 1), (0, 2)], True),
    (3, [(0, 1)], True),
    (2, [(0, 0)], False),
    (2, [(0, 0), (0, 1)], False),
]


def by_pymks(x, phases, pairs, periodic):
    with warnings.catch_warnings(action="ignore"):
        from pymks import PrimitiveTransformer, TwoPointCorrelation

    lazy = da.from_array(x, chunks=(10, -1, -1, -1))
    states = PrimitiveTransformer(n_state=phases, min_=0, max_=phases - 1).transform(lazy)
    return TwoPointCorrelation(pairs, periodic, cutoff=CUTOFF).transform(states).compute()


def compare(phases, pairs, periodic, repeats):
    x = sum(mkscale.synthesize(SAMPLES, seed=seed) for seed in range(phases - 1))
    ours = partial(mkscale.two_point, x, correlations=pairs, periodic=periodic, cutoff=CUTOFF)
    routes, times = [ours, partial(by_pymks, x, phases, pairs, periodic)], [[], []]
    difference = abs(routes[0]() - routes[1]()).max()  # also the warm-up
    for _ in range(repeats):
        for route, taken in zip(routes, times, strict=True):
            start = time.perf_counter()
            route()
            taken.append(1000 * (time.perf_counter() - start) / SAMPLES)
    fast, slow = np.median(times, axis=1)
    print(
        f"{phases} phases, {pairs}, periodic {periodic}: {fast:.2f} against {slow:.1f} ms a "
        f"sample, {slow / fast:.1f}× (goal {GOAL}×); they differ by {difference:.0e}",
        flush=True,
    )
    return slow / fast >= GOAL and difference < 1e-12


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="timed runs after the warm-up")
    repeats = parser.parse_args().repeats
    if any(os.getenv(name) != value for name, value in cell_environment(1).items()):
        os.execve(sys.executable, sys.orig_argv, os.environ | cell_environment(1))
    dask.config.set(scheduler="sync")
    met = [compare(*case, repeats) for case in CASES]
    sys.exit(not all(met))
