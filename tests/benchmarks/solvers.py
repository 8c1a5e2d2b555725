"""Time the solvers beside those of an earlier commit, FANS and TauFactor, and check the goals."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from fans import MATERIAL as ELASTIC
from fans import against_fans
from goals import report
from taufactor_speed import against_taufactor

import mkscale
from mkscale.compute.machine import usable_cores
from mkscale.study.measure.pool import cell_environment

ROOT = Path(__file__).parents[2]
RELEASE = "98c0ab7"
POISSON = [0.3] * 3
# It runs in a process of its own, so that it can import any version. Samples go one at a time.
TIMER = """
import json, sys, time, numpy as np, mkscale
name, file, options, warm = json.loads(sys.argv[1])
solve, x = getattr(mkscale, name), np.load(file)
def value(sample):
    try:
        return solve(sample[None], **options)[0].tolist()
    except RuntimeError:  # Its time still counts, which flatters the solver that gave up.
        return float("nan")
if warm:
    value(x[0])
start = time.perf_counter()
values = list(map(value, x))
seconds = (time.perf_counter() - start) / len(x)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(json.dumps({"values": values, "seconds": seconds, "gb": int(peak) * 1024e-9}))
"""


def run(source, name, file, options, *, warm=True, threads=1):
    environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": str(threads)}
    command = [sys.executable, "-c", TIMER, json.dumps([name, str(file), options, warm])]
    return json.loads(subprocess.check_output(command, env=environment))


def in_turn(*jobs, rounds=5):
    """The median seconds and the values of each job. Taking turns evens out the machine's drift."""
    results = [[run(*job) for job in jobs] for _ in range(rounds)]
    seconds = np.median([[one["seconds"] for one in row] for row in results], axis=0)
    return seconds, [np.array(one["values"]) for one in results[0]]


def stiffness_goals(folder, ours, theirs):
    np.save(file := folder / "composites.npy", mkscale.synthesize(8))
    (new, old, tensor), values = in_turn(
        (ours, "effective_stiffness", file, ELASTIC),
        (theirs, "effective_stiffness", file, ELASTIC),
        (ours, "stiffness_tensor", file, ELASTIC),
    )
    print(f"C11 of 51³: {new:.4f} s; earlier: {old:.4f} s; the tensor: {tensor:.4f} s", flush=True)
    return [
        ("C11, times as fast as earlier", old / new, ">=", 0.9),
        ("C11, difference", abs(values[0] / values[1] - 1).max(), "<=", 1e-4),
    ]


def pore_goals(folder, ours, theirs, electrode):
    volume = np.unique(tifffile.imread(electrode), return_inverse=True)[1].astype(np.uint8)
    corners = np.random.default_rng(0).integers(0, np.subtract(volume.shape, 47), (8, 3))
    tiles = [volume[tuple(slice(start, start + 48) for start in corner)] for corner in corners]
    np.save(file := folder / "tiles.npy", tiles)
    two_solids = {"young": [0, 140, 2], "poisson": POISSON}
    for what, name, options, goal in [
        ("k of pores", "conductivity", {"conductivity": [1, 0, 0]}, 1),
        ("C11, one solid", "stiffness", {"young": [0, 1, 1], "poisson": POISSON}, 5),
        ("C11, two solids", "stiffness", two_solids, 10),
        ("C11, no voids", "stiffness", {"young": [2.4, 120, 10], "poisson": POISSON}, 0),
    ]:
        job = f"effective_{name}", file
        (new, periodic, old), values = in_turn(
            (ours, *job, options),
            (ours, *job, options | {"boundary": "periodic"}),
            (theirs, *job, options),
            rounds=1 if options is two_solids else 3,
        )
        failures = f"gave up on {np.isnan(values[2]).sum()}"
        print(f"{what}: {new:.4f} s; periodic: {periodic:.4f} s; earlier: {old:.4f} s, {failures}")
        assert not np.isnan(values[:2]).any()
        if goal:
            yield f"{what}, times as fast as earlier", old / new, ">=", goal
        yield f"{what}, faces over periodic", new / periodic, "<=", 1.5
    np.save(file := folder / "electrode.npy", volume[None])
    whole = run(ours, "effective_stiffness", file, two_solids, warm=False, threads=usable_cores())
    print(f"C11 of the whole electrode: {whole['values'][0]:.4f}", flush=True)
    yield "minutes for the whole electrode", whole["seconds"] / 60, "<=", 15
    yield "GB for it", whole["gb"], "<=", 4


def memory_goals(folder, ours, cores):
    np.save(file := folder / "large.npy", mkscale.synthesize(1, shape=(256, 256, 256)))
    alone = run(ours, "effective_stiffness", file, ELASTIC, warm=False)
    shared = run(ours, "effective_stiffness", file, ELASTIC, warm=False, threads=cores)
    tensor = run(ours, "stiffness_tensor", file, ELASTIC, warm=False, threads=cores)
    print(
        f"C11 of 256³: {alone['seconds']:.1f} s on one core, {shared['seconds']:.1f} s on {cores}"
    )
    print(f"Its tensor: {tensor['seconds']:.1f} s on {cores}", flush=True)
    return [
        ("GB for C11 of 256³", shared["gb"], "<=", 1.5),
        ("GB for its tensor", tensor["gb"], "<=", 1.5),
    ]


def fans_goals(program):
    ours, theirs, error = against_fans(program)
    print(f"C11 of 48³: {ours:.4f} s; FANS: {theirs:.4f} s", flush=True)
    return [
        ("C11, times as fast as FANS", theirs / ours, ">=", 5),
        ("C11, difference from FANS", error, "<=", 1e-4),
    ]


def tortuosity_goals(python, electrode):
    race = against_taufactor(python, electrode)
    for sweeps, seconds, error in race.their_checks:
        print(f"TauFactor: {seconds:.1f} s for {sweeps} sweeps, error {error:.1e}")
    print(f"Tortuosity of 256³: {race.our_seconds:.2f} s, error {race.our_error:.1e}", flush=True)
    roughly = next(seconds for _, seconds, error in race.their_checks if error <= 5e-3)
    return [
        ("tortuosity, against TauFactor to 0.5 %", roughly / race.our_seconds, ">=", 3),
        ("tortuosity, times as fast as TauFactor", race.their_seconds / race.our_seconds, ">=", 3),
        ("tortuosity, error", race.our_error, "<=", 1e-4),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=RELEASE, help="default: %(default)s")
    parser.add_argument("--electrode", type=Path, help="TauFactor's electrode.tiff")
    parser.add_argument("--fans", default=shutil.which("FANS"), help="default: FANS on the PATH")
    parser.add_argument("--taufactor", metavar="PYTHON", help="a Python that has TauFactor")
    options = parser.parse_args()
    if options.taufactor and not options.electrode:
        parser.error("--taufactor needs --electrode")
    if any(os.getenv(name) != value for name, value in cell_environment(1).items()):
        # These allocator settings spare the earlier solver many page faults.
        os.execve(sys.executable, sys.orig_argv, os.environ | cell_environment(1))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = subprocess.check_output(["git", "archive", options.commit, "workflow"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        sources = ROOT / "workflow", folder / "workflow"
        rows = stiffness_goals(folder, *sources)
        rows += fans_goals(options.fans) if options.fans else []
        rows += pore_goals(folder, *sources, options.electrode) if options.electrode else []
        rows += memory_goals(folder, sources[0], usable_cores())
    os.environ["OMP_NUM_THREADS"] = str(usable_cores())
    rows += tortuosity_goals(options.taufactor, options.electrode) if options.taufactor else []
    for name in ("fans", "electrode", "taufactor"):
        if not getattr(options, name):
            print(f"Without --{name}, the goals that need it were left out.")
    sys.exit(not report(rows))


if __name__ == "__main__":
    main()
