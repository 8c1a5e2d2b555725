"""The tortuosity of the electrode's pores against TauFactor, on the same cores."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

import mkscale
from mkscale.compute.machine import default_threads

# TauFactor checks after each 100 sweeps, and goes on from where it stopped. With a criterion of 0
# it never stops by itself.
SCRIPT = """
import json, sys, time
import numpy, taufactor, torch

file, exact, accuracy, sweeps, threads = json.loads(sys.argv[1])
torch.set_num_threads(threads)
pores = numpy.load(file)
start = time.perf_counter()
solver = taufactor.Solver(pores, device="cpu")
for limit in range(100, sweeps + 1, 100):
    solver.solve(iter_limit=limit, verbose=False, conv_crit=0)
    seconds, error = time.perf_counter() - start, abs(float(solver.tau[0]) / exact - 1)
    print("check", json.dumps([limit, seconds, error]), flush=True)
    if error <= accuracy:
        break
"""


class Race(NamedTuple):
    our_seconds: float
    their_seconds: float
    our_error: float
    their_error: float
    their_checks: list  # the sweeps, the seconds and the error at each


def run_taufactor(python, pores, exact, accuracy, sweeps=10_000):
    """Its checks until it is accurate enough. The seconds leave out its imports and the file."""
    threads = default_threads()
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "pores.npy"), pores.astype(np.uint8))
        order = json.dumps([str(file), exact, accuracy, sweeps, threads])
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        log = subprocess.check_output([python, "-c", SCRIPT, order], env=environment, text=True)
    lines = [line.removeprefix("check") for line in log.splitlines() if line.startswith("check")]
    return list(map(json.loads, lines))


def against_taufactor(python, electrode, accuracy=1e-4, size=256, repeats=3):
    """Both times and both relative errors, for phase 0 along axis 0.

    TauFactor is stopped at the first check that is good enough, which it could not know itself.
    """
    pores = tifffile.imread(electrode)[:size, :size, :size] == 0
    exact = float(mkscale.tortuosity(pores[None], phase=1, tol=accuracy / 1000)[0])
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        (found,) = mkscale.tortuosity(pores[None], phase=1, tol=accuracy)
        times.append(time.perf_counter() - start)
    checks = run_taufactor(python, pores, exact, accuracy)
    _, seconds, error = checks[-1]
    return Race(float(np.median(times)), seconds, abs(found / exact - 1), error, checks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python that has TauFactor")
    parser.add_argument("electrode", help="the path of electrode.tiff")
    parser.add_argument("--accuracy", type=float, default=1e-4, help="the relative error to reach")
    parser.add_argument("--size", type=int, default=256, help="use only a corner of this size")
    parser.add_argument("--repeats", type=int, default=3, help="of our own run")
    race = against_taufactor(**vars(parser.parse_args()))
    for sweeps, seconds, error in race.their_checks:
        print(f"TauFactor: {seconds:7.2f} s, error {error:.1e}, after {sweeps} sweeps")
    print(f"mkscale:   {race.our_seconds:7.2f} s, error {race.our_error:.1e}")
    print(f"mkscale is {race.their_seconds / race.our_seconds:.1f} times as fast.")


if __name__ == "__main__":
    main()
